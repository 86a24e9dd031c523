//! The users of the library. Each works through the storm, and must then succeed in the calm.

mod pipeline;
mod plain;
mod reader;
mod sink;
mod source;
mod tokens;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub(crate) use self::pipeline::{GROUP, INPUT};
pub(crate) use self::source::create_positions;
use crate::world::{TOPIC, World};

const TRANSACTION_TIMEOUT: Duration = Duration::from_millis(1500);

/// Runs the workloads that the dice choose, until nothing that they started can still change a log.
pub(crate) async fn run(world: &Arc<World>, piped: bool) {
    let (finish, finished) = oneshot::channel();
    let reader = world.one_in(4).then(|| tokio::spawn(reader::run(world.clone(), finished)));
    let mut workloads = JoinSet::new();
    let writers = if piped { 0 } else { world.pick(&[0, 0, 0, 1, 1, 1, 1, 2]) };
    for number in 0..writers {
        workloads.spawn(writer::run(world.clone(), number));
    }
    if piped {
        workloads.spawn(pipeline::run(world.clone()));
    } else if writers == 0 {
        match world.below(3) {
            0 => workloads.spawn(plain::run(world.clone())),
            1 => workloads.spawn(sink::run(world.clone())),
            _ => workloads.spawn(source::run(world.clone())),
        };
    } else if world.one_in(8) {
        workloads.spawn(plain::run(world.clone()));
    }
    for result in workloads.join_all().await {
        if let Err(error) = result {
            world.history().fault(format!("work did not go on in the calm: {error:?}"));
        }
    }
    // A salvager that was killed holds its transaction open for a minute.
    sleep(Duration::from_secs(70)).await;
    for number in 0..writers {
        let offset = world.broker.committed_offset(&format!("writer-{number}"), TOPIC, 0);
        world.history().final_offset(number, offset);
    }
    if let Some(reader) = reader {
        drop(finish);
        if let Err(error) = reader.await.expect("the reader does not panic") {
            world.history().fault(format!("the reader failed: {error:?}"));
        }
    }
}

/// Waits until the storm is over, and every delayed request and dead process's retry with it.
async fn calm(world: &World) {
    while world.is_stormy() {
        sleep(Duration::from_millis(500)).await;
    }
    sleep(Duration::from_secs(6)).await;
}
