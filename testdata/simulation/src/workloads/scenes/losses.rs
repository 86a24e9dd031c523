//! Partition 0 loses records, just before somebody relies on them.

use std::time::Duration;

use fencepost_client::{Consumer, Result};
use fencepost_mock::{ApiKey, Fault, RawBatch};
use fencepost_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use fencepost_txn::{TransactionalProducer, resume};
use tokio::time::sleep;

use super::{ID, open, prepare};
use crate::plan::Loss;
use crate::process::{self, PROCESS, READER};
use crate::raw;
use crate::workloads::foreign::Foreign;
use crate::workloads::tokens::{note_commit, prove};
use crate::world::{NODES, TOPIC, World};

/// Long enough for a coordinator to write its markers, once the faults have stopped.
const MARKER_TIME: Duration = Duration::from_millis(5);

/// A token's holder cannot know of the election, so its commit may go through. No proof may then call it whole.
pub(super) async fn truncate_before_a_resumed_commit(world: &World) -> Result<()> {
    let (client, _) = process::client(world);
    let (unit, token) = prepare(world, &client).await?;
    let [_, last] = last_two_batches(world);
    world.elect_unclean(0, world.some_node(), last.base_offset()).expect("the node runs");
    drop(resume(&client, &token).commit().await);
    prove(world, &client, (unit, token)).await;
    Ok(())
}

/// Kafka takes one of a transaction's two records. The other must not be committed.
pub(super) async fn lose_a_record_before_the_commit(world: &World) -> Result<()> {
    let (client, _) = process::client(world);
    let producer = TransactionalProducer::builder(&client, ID).init().await?;
    let (txn, unit) = open(world, &producer).await?;
    let [first, last] = last_two_batches(world).map(|batch| batch.base_offset());
    let is_retention = world.plan.loss == Loss::Retention;
    let lose_a_record = async || {
        sleep(Duration::from_millis(1 + world.below(500))).await;
        if is_retention {
            world.expire_records(0, last);
        } else {
            world.elect_unclean(0, world.some_node(), last).expect("the node runs");
        }
    };
    if world.one_in(2) {
        lose_a_record().await;
        note_commit(world, unit, &txn.commit().await);
    } else {
        let prepared = txn.prepare().await?;
        lose_a_record().await;
        if is_retention && world.one_in(2) {
            drop(resume(&client, prepared.token()).commit().await);
        } else {
            note_commit(world, unit, &prepared.commit().await);
        }
    }
    sleep(MARKER_TIME).await;
    let kept = if is_retention { last } else { first };
    if world.log(TOPIC, 0).is_committed(kept) == Some(true) {
        world.history().fault(format!("{unit:?} was committed after Kafka had lost one of its records"));
    }
    Ok(())
}

/// The deposed leader still has a committed transaction that its successor never got.
pub(super) async fn ask_the_deposed_leader(world: &World) -> Result<()> {
    let (client, _) = process::client(world);
    let (unit, token) = prepare(world, &client).await?;
    let [first, _] = last_two_batches(world);
    resume(&client, &token).commit().await?;
    sleep(MARKER_TIME).await;
    let deposed = depose_the_leader_and_truncate(world, first.base_offset());
    prove(world, &process::confined(world, PROCESS, deposed), (unit, token)).await;
    world.broker.start_node(deposed).expect("a node");
    Ok(())
}

/// A consumer's metadata names the deposed leader, which has another record at the offset that the group has committed.
pub(super) async fn start_at_an_offset_of_the_next_leader(world: &World) -> Result<()> {
    let broker = &world.broker;
    let (lost, _) = commit_two_records(world, "lost").await;
    broker.move_group_coordinator(ID, node_after(leader(world))).expect("the node runs");
    broker.on(ApiKey::OFFSET_FETCH).client_id(READER).inject(Fault::DelayRequest(Duration::from_millis(100)));
    let (client, _) = process::named(world, READER);
    let assign = Consumer::builder(&client).group(ID).auto_commit(false).assign([(TOPIC, 0)]);
    // By now the consumer has its metadata, and its OffsetFetch is on its way.
    let replace_the_records = async {
        sleep(Duration::from_millis(10)).await;
        let deposed = depose_the_leader_and_truncate(world, lost.base_offset());
        let (read, due) = commit_two_records(world, "kept").await;
        commit_the_offset_after(world, &read).await;
        (deposed, due)
    };
    let (consumer, (deposed, due)) = tokio::join!(biased; assign, replace_the_records);

    let mut consumer = consumer?;
    let batch = consumer.recv().await?.expect("the consumer has no end");
    let got = batch.records().next().and_then(|record| record.value()).map(String::from_utf8_lossy);
    if got.as_deref() != Some(&due) {
        world.history().fault(format!("a consumer got {got:?} at its group's offset, where the log has {due}"));
    }
    broker.start_node(deposed).expect("a node");
    Ok(())
}

/// Returns the batch of the first record, and the value of the second.
async fn commit_two_records(world: &World, id: &str) -> (RawBatch, String) {
    let mut writer = Foreign::start(world, format!("{ID}-{id}")).await.expect("no fault strikes");
    let unit = writer.begin();
    writer.send(unit, 0).await.expect("no fault strikes");
    let second = writer.send(unit, 0).await.expect("no fault strikes");
    let [first, _] = last_two_batches(world);
    writer.commit(unit).await.expect("no fault strikes");
    sleep(MARKER_TIME).await;
    (first, second)
}

async fn commit_the_offset_after(world: &World, read: &RawBatch) {
    let offset = OffsetCommitRequestPartition::default()
        .committed_offset(read.last_offset() + 1)
        .committed_leader_epoch(read.leader_epoch());
    let topic = OffsetCommitRequestTopic::default().name(TOPIC).partitions(vec![offset]);
    let request = OffsetCommitRequest::default().group_id(ID).generation_id_or_member_epoch(-1).topics(vec![topic]);
    raw::ask(&world.broker, world.broker.group_coordinator(ID), 7, &request).await.expect("no fault strikes");
}

/// Returns the deposed node.
fn depose_the_leader_and_truncate(world: &World, end: i64) -> i32 {
    let node = leader(world);
    world.broker.depose_node(node).expect("the node runs");
    world.elect_unclean(0, node_after(node), end).expect("the node runs");
    node
}

fn leader(world: &World) -> i32 {
    world.broker.leader(TOPIC, 0).expect("the topic exists").expect("the nodes run")
}

fn node_after(node: i32) -> i32 {
    node % NODES + 1
}

fn last_two_batches(world: &World) -> [RawBatch; 2] {
    let batches = world.broker.batches(TOPIC, 0).expect("the topic exists");
    batches.last_chunk().expect("two batches were just written").clone()
}
