//! A `read_committed` consumer that follows the topic through the storm.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::{Consumer, ErrorClass, Result};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::process;
use crate::world::{PARTITIONS, TOPIC, World};

pub(super) async fn run(world: Arc<World>, mut finished: oneshot::Receiver<()>) -> Result<()> {
    let (client, _) = process::named(&world, process::READER);
    let builder = Consumer::builder(&client)
        .fetch_max_wait(Duration::from_secs(30))
        .partition_fetch_bytes(world.pick(&[1, 1 << 20]));
    let mut consumer = loop {
        match builder.clone().assign([TOPIC]).await {
            Err(error) if error.class() == ErrorClass::Retriable => world.pause(256).await,
            consumer => break consumer?,
        }
    };
    let mut read = vec![Vec::new(); PARTITIONS as usize];
    loop {
        let patience = if world.is_stormy() { world.delay(1024) } else { Duration::from_secs(35) };
        match timeout(patience, consumer.recv()).await {
            Ok(Ok(Some(batch))) => {
                let values = batch
                    .records()
                    .map(|record| String::from_utf8_lossy(record.value().unwrap_or_default()).into_owned());
                read[batch.partition() as usize].extend(values);
            }
            Ok(Err(error)) if error.class() != ErrorClass::Retriable => return Err(error),
            Err(_) if finished.try_recv() == Err(oneshot::error::TryRecvError::Closed) => break,
            _ => {}
        }
    }
    world.history().read(read);
    Ok(())
}
