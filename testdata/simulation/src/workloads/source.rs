//! A source whose tasks crash, change their count and leave zombies.

use std::sync::Arc;

use fencepost_client::{Client, ErrorClass, Record, Result};
use fencepost_harness::history::Feed;
use fencepost_protocol::messages::create_topics::{CreatableTopic, CreatableTopicConfig, CreateTopicsRequest};
use fencepost_txn::{PositionStore, SourceWriter};

use super::{TRANSACTION_TIMEOUT, calm};
use crate::process::{self, supervise};
use crate::raw;
use crate::world::{PARTITIONS, TOPIC, World};

pub(crate) const POSITIONS: &str = "positions";

#[derive(Clone)]
struct Source {
    world: Arc<World>,
    feeds: [Feed; PARTITIONS as usize],
    store: PositionStore,
    most_tasks: u64,
}

/// A source keeps its positions only in a compacted topic.
pub(super) async fn create_positions(world: &World) {
    let policy = CreatableTopicConfig::default().name("cleanup.policy").value("compact".to_owned());
    let topic = CreatableTopic::default().name(POSITIONS).num_partitions(1).replication_factor(-1);
    let request = CreateTopicsRequest::default().topics(vec![topic.configs(vec![policy])]);
    let created = raw::ask(&world.broker, Some(1), 7, &request).await;
    assert!(created.is_some_and(|response| response.topics[0].error.is_ok()), "no fault has struck yet");
}

pub(super) async fn run(world: Arc<World>) -> Result<()> {
    let (store, most_tasks) = world.pick(&[(PositionStore::group(TOPIC), 1), (PositionStore::topic(POSITIONS), 2)]);
    let source =
        Source { feeds: std::array::from_fn(|_| world.history().feed()), world: world.clone(), store, most_tasks };
    supervise(&world, |client| source.clone().all_tasks(client)).await;
    calm(&world).await;

    let writer = source.task(&process::client(&world).0, 0, 1).await?;
    for (index, feed) in source.feeds.into_iter().enumerate() {
        world.history().fed(feed, position(&writer, index));
    }
    writer.close().await
}

impl Source {
    async fn all_tasks(self, client: Client) {
        let count = 1 + self.world.below(self.most_tasks) as u32;
        let task = async |task| {
            if task < count {
                drop(
                    self.task(&client, task, count).await.inspect_err(|error| tracing::info!(%error, "a task failed")),
                );
            }
        };
        tokio::join!(biased; task(0), task(1));
    }

    /// One task, until it has committed in the calm.
    async fn task(&self, client: &Client, task: u32, count: u32) -> Result<SourceWriter> {
        let builder = SourceWriter::builder(client, "source", self.store.clone()).task(task, count);
        let mut writer = builder.transaction_timeout(TRANSACTION_TIMEOUT).start().await?;
        let own: Vec<_> = (task as usize..PARTITIONS as usize).step_by(count as usize).collect();
        loop {
            let last = !self.world.is_stormy();
            match self.batch(&mut writer, &own).await {
                Ok(()) if last => return Ok(writer),
                Err(error) if last || error.class() != ErrorClass::Abortable => return Err(error),
                Err(_) => writer.abort().await?,
                Ok(()) => {}
            }
            self.world.pause(512).await;
        }
    }

    async fn batch(&self, writer: &mut SourceWriter, own: &[usize]) -> Result<()> {
        for _ in 0..=self.world.below(4) {
            let index = self.world.pick(own);
            let next = position(writer, index);
            writer.send(TOPIC, Record::new(&self.feeds[index].value(next)).partition(index as i32)).await?;
            writer.set_position(&index.to_string(), (next + 1).to_be_bytes());
        }
        if self.world.is_stormy() && self.world.one_in(8) {
            return writer.abort().await;
        }
        self.world.timed("a source's commit", 3, writer.end_batch()).await.map(drop)
    }
}

fn position(writer: &SourceWriter, feed: usize) -> u64 {
    writer.position(&feed.to_string()).map_or(0, |bytes| u64::from_be_bytes(bytes.try_into().expect("eight bytes")))
}
