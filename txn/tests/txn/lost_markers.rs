//! Kafka 4.4.0 skips the marker of a partition that has no leader when its transaction ends. The records stay open, and
//! the id's next transaction in that partition would decide them.
//!
//! An outage takes many seconds, so all the cases share one. Each has its own id, and a topic whose partition 0 is on
//! the node that dies.

use std::pin::Pin;
use std::task::Poll;

use fencepost_client::{Client, ErrorClass, ErrorKind, Offsets, Outcome, Record, Result};
use fencepost_harness::{Cluster, Flavor, Operation, RawProducer, Resource, eventually, unique};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use fencepost_txn::{PositionStore, Resolution, SourceWriter, TransactionalProducer, resume, resume_by_id};
use tokio::sync::Barrier;

use crate::stage::{NOTHING, SHORT, Stage, fails, says};

const DYING_NODE: i32 = 2;

type Case<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

struct Outage {
    cluster: Cluster,
    /// Every case and the test itself meet here, before and after the node dies and before and after it returns.
    steps: Barrier,
}

impl Outage {
    /// The coordinator is the node that stays, so that it is never the one that has just started.
    async fn stage(&self) -> Stage<'_> {
        let mut stage = Stage::new(&self.cluster).await;
        stage.id = self.cluster.transactional_id_on(1).await;
        stage.topic = self.cluster.topic_on(&[&[DYING_NODE], &[1]]).await;
        stage
    }

    /// As [`stage`](Self::stage), for a principal that may neither read the topic nor write markers.
    async fn write_only_stage(&self) -> Stage<'_> {
        let stage = self.stage().await;
        self.cluster.deny(Operation::Read, Resource::Topic(&stage.topic)).await;
        deny_markers(&stage);
        stage
    }

    /// A stage whose id is also a group that the dying node coordinates.
    async fn offsets_stage(&self) -> Stage<'_> {
        let mut stage = Stage::new(&self.cluster).await;
        stage.id = self.cluster.group_on(DYING_NODE).await;
        stage
    }

    /// Runs `ending` while the node is down, and returns when the node is back and the marker is certainly lost.
    async fn around<T>(&self, stage: &Stage<'_>, state: &str, ending: impl AsyncFnOnce() -> T) -> T {
        self.steps.wait().await;
        self.steps.wait().await;
        let ended = ending().await;
        stage.reach(state).await;
        self.steps.wait().await;
        self.steps.wait().await;
        self.cluster.leader(&stage.topic, 0).await;
        stage.client.refresh().await.unwrap();
        ended
    }

    async fn happen(&self) {
        let topic = self.cluster.topic_on(&[&[DYING_NODE]]).await;
        self.steps.wait().await;
        self.cluster.kill(DYING_NODE).await;
        self.cluster.leaderless(&topic, 0).await;
        self.steps.wait().await;
        self.steps.wait().await;
        self.cluster.start(DYING_NODE).await;
        self.steps.wait().await;
    }
}

fn deny_markers(stage: &Stage<'_>) {
    stage.proxy.on::<WriteTxnMarkersRequest>().answer(|_, request| {
        let marker = &request.markers[0];
        let partition = WritableTxnMarkerPartitionResult::default()
            .partition_index(marker.topics[0].partition_indexes[0])
            .error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
        let topic = WritableTxnMarkerTopicResult::default().name(&*marker.topics[0].name).partitions(vec![partition]);
        let result = WritableTxnMarkerResult::default().producer_id(marker.producer_id).topics(vec![topic]);
        WriteTxnMarkersResponse::default().markers(vec![result])
    });
}

/// Asserts a failure that names the repair and the first record of partition 0.
#[track_caller]
fn is_held<T: std::fmt::Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Refused, ErrorClass::Fatal), "{error}");
    let held = Resolution::from_error(&error).unwrap().held_partitions();
    assert_eq!(held.iter().map(|held| (held.partition(), held.start_offset())).collect::<Vec<_>>(), [(0, Some(0))]);
    says(error, "fencepost stuck");
}

/// Writes to partition 0 in a transaction that is then aborted.
async fn write_and_abort(stage: &Stage<'_>, producer: &TransactionalProducer) {
    stage.open(producer, &["aborted"]).await.abort().await.unwrap();
}

async fn a_later_abort_does_not_destroy_committed_records(outage: &Outage) {
    let stage = outage.stage().await;
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteCommit", async || txn.commit().await).await.unwrap();
    write_and_abort(&stage, &producer).await;
    assert_eq!(stage.committed().await, ["a0", "a1"]);
    stage.commit(&producer, &["b0"]).await;
    assert_eq!(stage.committed().await, ["a0", "a1", "b0"]);
}

async fn a_retry_does_not_publish_aborted_records(outage: &Outage) {
    let stage = outage.stage().await;
    deny_markers(&stage);
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteAbort", async || txn.abort().await).await.unwrap();
    stage.commit(&producer, &["a0", "a1"]).await;
    assert_eq!(stage.committed().await, ["a0", "a1"]);
}

async fn other_partitions_take_writes_during_the_outage(outage: &Outage) {
    let stage = outage.stage().await;
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    let two_transactions = async || {
        txn.commit().await.unwrap();
        let txn = producer.begin().await.unwrap();
        txn.send(&stage.topic, Record::new("aborted").partition(1)).await.unwrap().await.unwrap();
        txn.abort().await.unwrap();
    };
    outage.around(&stage, "CompleteAbort", two_transactions).await;
    producer.wait_for_markers().await.unwrap();
    assert_eq!(stage.visible().await, ["a0", "a1"]);
}

async fn without_the_right_to_write_a_commit_marker_the_write_is_refused(outage: &Outage) {
    let stage = outage.stage().await;
    deny_markers(&stage);
    let producer = stage.producer().await;
    let prepared = stage.prepare(&producer, &["a0", "a1"]).await;
    let token = prepared.token().clone();
    outage.around(&stage, "CompleteCommit", async || prepared.commit().await).await.unwrap();
    is_held(producer.wait_for_markers().await);
    is_held(stage.begin(&producer, &["refused"]).await.commit().await);
    let txn = stage.begin(&producer, &["refused"]).await;
    is_held(txn.flush().await);
    is_held(txn.enqueue(&stage.topic, Record::new("after the refusal").partition(1)).await);
    txn.abort().await.unwrap();

    // A principal that has the right commits the token again, and the partition takes writes.
    assert!(stage.resume(&token).commit().await.unwrap().held_partitions().is_empty());
    stage.commit(&producer, &["b0"]).await;
    assert_eq!(stage.committed().await, ["a0", "a1", "b0"]);
}

async fn a_writer_that_cannot_read_sees_a_lost_commit_marker_in_the_stable_offset(outage: &Outage) {
    let stage = outage.write_only_stage().await;
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteCommit", async || txn.commit().await).await.unwrap();
    is_held(stage.begin(&producer, &["refused"]).await.commit().await);
    assert_eq!(stage.visible().await, ["a1"]);
}

async fn a_writer_that_cannot_read_has_a_lost_abort_marker_written(outage: &Outage) {
    let stage = outage.write_only_stage().await;
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteAbort", async || txn.abort().await).await.unwrap();
    stage.commit(&producer, &["a0", "a1"]).await;
    assert_eq!(stage.committed().await, ["a0", "a1"]);
}

async fn another_writers_open_transaction_is_no_reason_to_refuse(outage: &Outage) {
    let stage = outage.write_only_stage().await;
    let ten_minutes = std::time::Duration::from_secs(600);
    let mut other = RawProducer::init_with_timeout(&stage.cluster.bootstrap(), &unique("other"), ten_minutes).await;
    other.add_partition(&stage.topic, 0).await.unwrap();
    other.produce(&stage.topic, 0, &["other"]).await.unwrap();
    let producer = stage.producer().await;
    stage.commit(&producer, &["a"]).await;
    stage.commit(&producer, &["b"]).await;
    producer.wait_for_markers().await.unwrap();
    outage.around(&stage, "CompleteCommit", async || ()).await;
    stage.commit(&producer, &["c"]).await;
    producer.wait_for_markers().await.unwrap();
    stage.commit(&stage.producer().await, &["d"]).await;
    other.complete(false).await;
    assert_eq!(stage.committed().await, ["a", "b", "c", "d"]);
}

async fn a_restarted_producer_proves_the_decision_or_refuses(outage: &Outage) {
    let stage = outage.stage().await;
    let txn = stage.open(&stage.producer().await, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteCommit", async || txn.commit().await).await.unwrap();
    let restarted = stage.producer().await;
    if stage.is_v2() {
        write_and_abort(&stage, &restarted).await;
        assert_eq!(stage.committed().await, ["a0", "a1"]);
    } else {
        // Under v1 the open records may as well be a late write, which the commit did not cover.
        is_held(stage.begin(&restarted, &["refused"]).await.commit().await);
        is_held(restarted.recover_markers(&stage.client.topic(&stage.topic).await.unwrap()).await);
        assert_eq!(stage.visible().await, ["a1"]);
    }
}

async fn an_older_lost_marker_is_not_given_the_last_decision(outage: &Outage) {
    let stage = outage.stage().await;
    let producer = stage.producer().await;
    let txn = stage.open(&producer, &["a0", "a1"]).await;
    let two_transactions = async || {
        txn.commit().await.unwrap();
        let txn = producer.begin().await.unwrap();
        txn.send(&stage.topic, Record::new("aborted").partition(1)).await.unwrap().await.unwrap();
        txn.abort().await.unwrap();
    };
    outage.around(&stage, "CompleteAbort", two_transactions).await;
    let restarted = stage.producer().await;
    if stage.is_v2() {
        write_and_abort(&stage, &restarted).await;
        assert_eq!(stage.committed().await, ["a0", "a1"]);
        return;
    }
    is_held(stage.begin(&restarted, &["refused"]).await.commit().await);
    assert!(stage.proxy.seen::<WriteTxnMarkersRequest>().is_empty());
    // The first producer is fenced, and still knows what it decided.
    producer.wait_for_markers().await.unwrap();
    assert_eq!(stage.committed().await, ["a0", "a1"]);
}

async fn a_v1_predecessors_commit_is_not_given_the_abort_of_its_next_transaction(outage: &Outage) {
    let stage = outage.stage().await;
    let ten_minutes = std::time::Duration::from_secs(600);
    let mut old_client = RawProducer::init_with_timeout(&stage.cluster.bootstrap(), &stage.id, ten_minutes).await;
    old_client.add_partition(&stage.topic, 0).await.unwrap();
    old_client.produce(&stage.topic, 0, &["a0"]).await.unwrap();
    outage.around(&stage, "CompleteCommit", async || old_client.complete(true).await).await;
    old_client.add_partition(&stage.topic, 1).await.unwrap();
    is_held(stage.begin(&stage.producer().await, &["refused"]).await.commit().await);
    assert!(stage.proxy.seen::<WriteTxnMarkersRequest>().is_empty());
}

async fn a_successor_finishes_the_abort_that_its_init_began(outage: &Outage) {
    let stage = outage.write_only_stage().await;
    let _crashed = stage.prepare(&stage.successor().await, &["a0", "a1"]).await;
    let successor = outage.around(&stage, "Empty", async || stage.producer().await).await;
    stage.commit(&successor, &["a0", "a1"]).await;
    assert_eq!(stage.committed().await, ["a0", "a1"]);
}

async fn a_restarted_writer_that_cannot_read_refuses_what_nobody_else_holds_open(outage: &Outage) {
    let stage = outage.write_only_stage().await;
    let txn = stage.open(&stage.producer().await, &["a0", "a1"]).await;
    outage.around(&stage, "CompleteCommit", async || txn.commit().await).await.unwrap();
    let impatient = Client::builder(stage.proxy.bootstrap()).timeout(SHORT * 2).build_lazy().unwrap();
    let restarted = TransactionalProducer::builder(&impatient, &stage.id).init().await.unwrap();
    let error = stage.begin(&restarted, &["refused"]).await.commit().await.unwrap_err();
    // The deadline of the commit may come just before that of the check.
    assert_eq!(error.class(), ErrorClass::Abortable, "{error}");
    let error = restarted.recover_markers(&impatient.topic(&stage.topic).await.unwrap()).await.unwrap_err();
    assert_eq!(Resolution::from_error(&error).unwrap().held_partitions()[0].partition(), 0);
    says(error, "fencepost stuck");
    assert_eq!(stage.visible().await, ["a1"]);
}

async fn a_token_finishes_its_commit_after_the_id_has_moved_on(outage: &Outage) {
    let stage = outage.stage().await;
    let token = stage.token(&["a0", "a1"]).await;
    let committing = async || {
        stage.resume(&token).timeout(SHORT * 2).commit().await.unwrap();
        let error = stage.resume(&token).timeout(SHORT).wait_for_markers().await.unwrap_err();
        assert_eq!(Resolution::from_error(&error).unwrap().held_partitions()[0].partition(), 0);
        stage.fence().await;
    };
    outage.around(&stage, "Empty", committing).await;
    assert_eq!(stage.resume(&token).status().await.unwrap().outcome(), Outcome::Committed);
    assert_eq!(stage.visible().await, ["a1"]);
    fails(stage.resume(&token).abort().await, ErrorClass::Fatal, Some(Outcome::Committed));
    stage.resume(&token).wait_for_markers().await.unwrap();
    assert_eq!(stage.visible().await, ["a0", "a1"]);
}

async fn an_abort_by_id_frees_the_readers(outage: &Outage) {
    let stage = outage.stage().await;
    let token = stage.token(&["a0", "a1"]).await;
    let by_id = resume_by_id(&stage.other, &stage.id, token.producer_id(), token.producer_epoch());
    outage.around(&stage, "CompleteAbort", async || by_id.abort().await).await.unwrap();
    by_id.wait_for_markers().await.unwrap();
    stage.cluster.write(&stage.topic, ["later"]).await;
    assert_eq!(stage.committed().await, ["later"]);
}

async fn a_later_abort_does_not_destroy_committed_offsets(outage: &Outage) {
    let stage = outage.offsets_stage().await;
    let producer = stage.producer().await;
    let txn = stage.begin(&producer, &["a"]).await;
    stage.send_offset(&txn, 5);
    let prepared = txn.prepare().await.unwrap();
    outage.around(&stage, "CompleteCommit", async || prepared.commit().await).await.unwrap();
    let txn = producer.begin().await.unwrap();
    stage.send_offset(&txn, 9);
    txn.prepare().await.unwrap().abort().await.unwrap();
    assert_eq!(stage.group_offset().await, Some(5));
}

async fn a_later_commit_does_not_publish_aborted_offsets(outage: &Outage) {
    let stage = outage.offsets_stage().await;
    deny_markers(&stage);
    let producer = stage.producer().await;
    let txn = stage.begin(&producer, &["x"]).await;
    stage.send_offset(&txn, 5);
    let prepared = txn.prepare().await.unwrap();
    outage.around(&stage, "CompleteAbort", async || prepared.abort().await).await.unwrap();
    eventually("a commit of the other partition's offset", || async {
        let txn = producer.begin().await.unwrap();
        let mut offsets = Offsets::new();
        offsets.insert(&stage.topic, 1, 7);
        txn.send_offsets(&stage.id, &offsets);
        txn.commit().await.inspect_err(|error| assert_eq!(error.class(), ErrorClass::Abortable)).is_ok()
    })
    .await;
    assert_eq!(stage.cluster.group_offset(&stage.id, &stage.topic, 1).await, Some(7));
    assert_eq!((stage.group_offset().await, stage.committed().await), (None, NOTHING.map(String::from).to_vec()));
}

async fn a_token_does_not_decide_an_earlier_transactions_offsets_in_another_group(outage: &Outage) {
    let stage = outage.offsets_stage().await;
    let txn = stage.producer().await.begin().await.unwrap();
    stage.send_offset(&txn, 5);
    let prepared = txn.prepare().await.unwrap();
    outage.around(&stage, "CompleteAbort", async || prepared.abort().await).await.unwrap();
    let txn = stage.begin(&stage.producer().await, &["a"]).await;
    let mut offsets = Offsets::new();
    offsets.insert(&stage.topic, 0, 9);
    txn.send_offsets(&stage.cluster.group_on(1).await, &offsets);
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&stage.client, &token).commit().await.unwrap();
    resume(&stage.client, &token).wait_for_markers().await.unwrap();
    assert!(stage.proxy.seen::<WriteTxnMarkersRequest>().is_empty());
}

async fn a_source_writer_does_not_write_over_its_predecessors_records(outage: &Outage) {
    let mut stage = outage.stage().await;
    stage.id = stage.cluster.group_on(1).await;
    let builder = SourceWriter::builder(&stage.client, &stage.id, PositionStore::group(&stage.topic));
    let mut writer = builder.clone().start().await.unwrap();
    writer.send(&stage.topic, Record::new("a0").partition(0)).await.unwrap();
    writer.set_position("file", "1");
    let stored = || async { stage.cluster.batches(&stage.topic, 0).await.len() == 1 };
    eventually("the record to be stored", stored).await;
    outage.around(&stage, "CompleteCommit", async || writer.commit().await).await.unwrap();
    drop(writer);
    match builder.start().await {
        Ok(restarted) => {
            assert_eq!(restarted.positions().collect::<Vec<_>>(), [("file", &b"1"[..])]);
            assert_eq!((stage.is_v2(), stage.visible().await), (true, vec!["a0".to_owned()]));
        }
        refused => {
            assert!(!stage.is_v2());
            is_held(refused);
        }
    }
}

macro_rules! cases {
    ($outage:expr, $($case:ident),+ $(,)?) => { vec![$(Box::pin($case($outage)) as Case<'_>),+] };
}

fn all_cases(outage: &Outage) -> Vec<Case<'_>> {
    cases![
        outage,
        a_later_abort_does_not_destroy_committed_records,
        a_retry_does_not_publish_aborted_records,
        other_partitions_take_writes_during_the_outage,
        without_the_right_to_write_a_commit_marker_the_write_is_refused,
        a_writer_that_cannot_read_sees_a_lost_commit_marker_in_the_stable_offset,
        a_writer_that_cannot_read_has_a_lost_abort_marker_written,
        another_writers_open_transaction_is_no_reason_to_refuse,
        a_restarted_producer_proves_the_decision_or_refuses,
        an_older_lost_marker_is_not_given_the_last_decision,
        a_v1_predecessors_commit_is_not_given_the_abort_of_its_next_transaction,
        a_successor_finishes_the_abort_that_its_init_began,
        a_restarted_writer_that_cannot_read_refuses_what_nobody_else_holds_open,
        a_token_finishes_its_commit_after_the_id_has_moved_on,
        an_abort_by_id_frees_the_readers,
        a_later_abort_does_not_destroy_committed_offsets,
        a_later_commit_does_not_publish_aborted_offsets,
        a_token_does_not_decide_an_earlier_transactions_offsets_in_another_group,
        a_source_writer_does_not_write_over_its_predecessors_records,
    ]
}

async fn no_transaction_decides_the_records_of_an_earlier_one(flavor: Flavor) {
    let cluster = Cluster::pair(flavor).authorizer().start().await;
    let group = cluster.group_on(DYING_NODE).await;
    cluster.move_replicas("__consumer_offsets", cluster.offsets_partition(&group), &[DYING_NODE]).await;
    let mut outage = Outage { cluster, steps: Barrier::new(1) };
    let count = all_cases(&outage).len();
    outage.steps = Barrier::new(count + 1);

    let mut running = all_cases(&outage);
    running.push(Box::pin(outage.happen()));
    std::future::poll_fn(|context| {
        running.retain_mut(|case| case.as_mut().poll(context).is_pending());
        if running.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

#[fencepost_harness::test]
async fn no_transaction_decides_the_records_of_an_earlier_one_under_v2() {
    no_transaction_decides_the_records_of_an_earlier_one(Flavor::V2).await;
}

#[fencepost_harness::test]
async fn no_transaction_decides_the_records_of_an_earlier_one_under_v1() {
    no_transaction_decides_the_records_of_an_earlier_one(Flavor::V1).await;
}
