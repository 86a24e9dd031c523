//! Members of one group that copy a topic exactly once, while they are killed, stall, stop and linger as zombies.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::{
    Assignor, Batch, Client, ConsumerBuilder, Error, ErrorClass, ErrorKind, GroupProtocol, Record, Result,
};
use fencepost_harness::history::Feed;
use fencepost_mock::ErrorCode;
use fencepost_txn::{Pipeline, PipelineSummary, TransactionWriter, TransactionalProducer};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{TRANSACTION_TIMEOUT, calm};
use crate::process::{self, supervise};
use crate::world::{PARTITIONS, TOPIC, World};

pub(crate) const INPUT: &str = "input";
pub(crate) const GROUP: &str = "pipeline";

#[derive(Clone)]
struct Group {
    world: Arc<World>,
    protocol: GroupProtocol,
    assignor: Assignor,
    is_static: bool,
    /// Each life takes a new transactional id, so that nothing but the group fences a zombie.
    forgets_ids: bool,
}

pub(super) async fn run(world: Arc<World>) -> Result<()> {
    let group = Group {
        protocol: world.pick(&[GroupProtocol::Classic, GroupProtocol::Consumer]),
        assignor: world.pick(&[Assignor::Range, Assignor::RoundRobin, Assignor::CooperativeSticky]),
        is_static: world.one_in(3),
        forgets_ids: world.one_in(3),
        world: world.clone(),
    };
    tracing::info!(?group.protocol, ?group.assignor, group.is_static, group.forgets_ids, "a pipeline");
    let feeds = std::array::from_fn(|_| world.history().feed());
    let mut members = JoinSet::new();
    for number in 0..world.pick(&[2, 2, 3]) {
        let group = group.clone();
        members.spawn(async move { supervise(&group.world, |client| group.clone().life(client, number)).await });
    }
    let ends = feed(&world, feeds).await?;
    members.join_all().await;
    calm(&world).await;

    let last = |number| group.pipeline(&process::client(&world).0, number).until_end(true);
    let finish = async |number| last(number).run([INPUT], |batch, output| copy(world.clone(), batch, output)).await;
    let both = async { tokio::try_join!(biased; finish(0), finish(1)) };
    match timeout(Duration::from_secs(20), both).await {
        Ok(summaries) => drop(summaries?),
        Err(_) => world.history().fault("the pipeline did not reach the end of its input in the calm"),
    }
    feeds.into_iter().zip(ends).for_each(|(feed, end)| world.history().fed(feed, end));
    Ok(())
}

impl Group {
    async fn life(self, client: Client, number: u64) {
        let world = &self.world;
        // Some outlive the storm, and so meet the last of its delayed requests.
        let stop = sleep(if world.one_in(4) { world.delay(2048) } else { world.storm_left() + world.delay(2048) });
        let pipeline = self.pipeline(&client, number);
        match pipeline.run_until([INPUT], stop, |batch, output| copy(world.clone(), batch, output)).await {
            Ok(PipelineSummary { records, aborts, .. }) => tracing::info!(number, records, aborts, "a member stopped"),
            Err(error) if is_deserved(world, &error) => tracing::info!(number, %error, "a member failed"),
            Err(error) => world.history().fault(format!("a member gave up: {error:?}")),
        }
    }

    fn pipeline(&self, client: &Client, number: u64) -> Pipeline {
        let world = &self.world;
        let id = if self.forgets_ids { number + 10 * world.below(1 << 30) } else { number };
        Pipeline::new(client, GROUP, format!("writer-{id}"))
            .commit_interval(Duration::from_millis(world.pick(&[0, 50, 300])))
            .commit_records(world.pick(&[2, u64::MAX]))
            .producer(|producer| producer.transaction_timeout(TRANSACTION_TIMEOUT))
            .consumer(|consumer| self.consumer(consumer, number))
    }

    fn consumer(&self, consumer: ConsumerBuilder, number: u64) -> ConsumerBuilder {
        // Under the consumer protocol this is only a guess at the broker's, and a long one leaves a member in the dark.
        let longest = if self.protocol == GroupProtocol::Classic { 900 } else { 45_000 };
        let consumer = consumer
            .group_protocol(self.protocol)
            .assignors([self.assignor])
            .session_timeout(Duration::from_millis(self.world.pick(&[300, 300, longest])))
            .max_poll_interval(Duration::from_millis(self.world.pick(&[500, 3000])))
            .partition_fetch_bytes(self.world.pick(&[1, 1 << 20]));
        if self.is_static { consumer.instance_id(format!("instance-{number}")) } else { consumer }
    }
}

/// A successor has fenced the member, it could not start, Kafka lost a marker, or a fault refused a record for good.
fn is_deserved(world: &World, error: &Error) -> bool {
    let has_lost_a_marker = !world.broker.skipped_markers().is_empty();
    let is_reason = |cause: &Error| {
        cause.code() == Some(ErrorCode::INVALID_RECORD) || has_lost_a_marker && cause.kind() == ErrorKind::Refused
    };
    matches!(error.class(), ErrorClass::Fenced | ErrorClass::Retriable)
        || std::iter::successors(Some(error), |error| error.last_cause()).any(is_reason)
}

async fn copy(world: Arc<World>, batch: Batch, output: TransactionWriter) -> Result<()> {
    for record in batch.records() {
        if world.is_stormy() && world.one_in(12) {
            world.pause(2048).await;
        }
        output.enqueue(TOPIC, Record::new(record.value().unwrap_or_default()).partition(batch.partition())).await?;
    }
    Ok(())
}

/// Writes the input, with aborted transactions among it, and returns how many records each partition has.
async fn feed(world: &World, feeds: [Feed; PARTITIONS as usize]) -> Result<[u64; PARTITIONS as usize]> {
    let (client, _) = process::client(world);
    let builder = TransactionalProducer::builder(&client, "feeder").transaction_timeout(TRANSACTION_TIMEOUT);
    loop {
        // Taking the id again ends the last transaction, after which the log tells whether it was committed.
        let producer = match builder.clone().init().await {
            Ok(producer) => producer,
            Err(error) if error.class() == ErrorClass::Retriable => continue,
            Err(error) => return Err(error),
        };
        let mut next = [0; PARTITIONS as usize];
        let stored = world.broker.committed(INPUT).expect("the topic exists");
        stored.iter().for_each(|record| next[record.partition as usize] += 1);
        if !world.is_stormy() {
            return Ok(next);
        }
        while world.is_stormy() && write(world, &producer, feeds, &mut next).await.is_ok() {
            world.pause(1024).await;
        }
    }
}

async fn write(
    world: &World,
    producer: &TransactionalProducer,
    feeds: [Feed; PARTITIONS as usize],
    next: &mut [u64; PARTITIONS as usize],
) -> Result<()> {
    let (txn, mut after) = (producer.begin().await?, *next);
    for _ in 0..=world.below(6) {
        let index = world.below(PARTITIONS as u64) as usize;
        txn.enqueue(INPUT, Record::new(&feeds[index].value(after[index])).partition(index as i32)).await?;
        after[index] += 1;
    }
    if world.one_in(6) {
        txn.flush().await?;
        return txn.abort().await.map(drop);
    }
    *next = after;
    txn.commit().await.map(drop)
}
