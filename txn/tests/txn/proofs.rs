//! What a proof costs, and how it counts the records against the token.

use std::time::Duration;

use fencepost_client::{Client, Outcome, Record};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, Wire, on_every_broker, unique};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use fencepost_txn::{Finding, Resolution, Token, Transaction, resume};

use crate::stage::{Stage, says};

/// Enough for a few small fetches, and far less than one of the others' records.
const CHEAP: u64 = 200_000;
/// The size of a record of which two do not fit in a proof's first fetch.
const LARGE: usize = 20_000;

/// What `status` finds in the token's one partition.
#[derive(Debug)]
struct Look {
    outcome: Outcome,
    finding: Finding,
    missing: u64,
    bytes: u64,
}

async fn look(bootstrap: String, token: &Token) -> Look {
    look_through(&Client::connect(bootstrap).await.unwrap(), token).await
}

async fn look_through(client: &Client, token: &Token) -> Look {
    let status = resume(client, token).status().await;
    let resolution = status.unwrap_or_else(|error| Resolution::from_error(&error).expect("a resolution").clone());
    let [found] = resolution.partitions() else { panic!("{resolution:?}") };
    let bytes = client.metrics().brokers.iter().map(|broker| broker.bytes_received).sum();
    Look { outcome: resolution.outcome(), finding: found.finding(), missing: found.missing_records(), bytes }
}

impl Look {
    #[track_caller]
    fn is(self, finding: Finding, missing: u64) -> Self {
        assert_eq!((self.finding, self.missing), (finding, missing), "{self:?}");
        self
    }

    #[track_caller]
    fn assert_cheaply(self, finding: Finding) {
        assert!(self.bytes < CHEAP, "{self:?}");
        self.is(finding, 0);
    }
}

/// Stores each of `count` records in a batch of its own, in partition 0.
async fn write_batches(stage: &Stage<'_>, txn: &Transaction, count: usize, bytes: usize) {
    for _ in 0..count {
        txn.enqueue(&stage.topic, Record::new(&vec![b'r'; bytes]).partition(0)).await.unwrap();
        txn.flush().await.unwrap();
    }
}

async fn begin(stage: &Stage<'_>, batches: usize, bytes: usize) -> Transaction {
    let txn = stage.producer().await.begin().await.unwrap();
    write_batches(stage, &txn, batches, bytes).await;
    txn
}

async fn prepare(txn: Transaction) -> Token {
    txn.prepare().await.unwrap().token().clone()
}

async fn others_write_much(stage: &Stage<'_>) {
    stage.cluster.write(&stage.topic, (0..3).map(|_| NewRecord::new(vec![b'.'; 600_000]).partition(0))).await;
}

async fn others_write(stage: &Stage<'_>, count: usize) {
    stage.cluster.write(&stage.topic, (0..count).map(|_| NewRecord::new("other").partition(0))).await;
}

/// Ends the transaction at its coordinator, and waits for the markers.
async fn end(stage: &Stage<'_>, token: &Token, commit: bool) {
    stage.impersonate(token).complete(commit).await;
}

/// Writes a marker to partition 0 behind the coordinator's back.
async fn mark(stage: &Stage<'_>, txn: &Transaction, commit: bool) {
    let topic = WritableTxnMarkerTopic::default().name(&stage.topic).partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default().producer_id(txn.producer_id()).producer_epoch(txn.producer_epoch());
    let request =
        WriteTxnMarkersRequest::default().markers(vec![marker.transaction_result(commit).topics(vec![topic])]);
    let answer = Wire::to_leader(&stage.cluster.bootstrap(), &stage.topic, 0).await.call(1, &request).await;
    assert!(answer.markers[0].topics[0].partitions[0].error.is_ok(), "{answer:?}");
}

on_every_broker! {
    async fn a_proof_does_not_read_what_others_wrote_afterwards(cluster) {
        for (commit, finding) in [(true, Finding::Committed), (false, Finding::Aborted)] {
            let stage = Stage::new(cluster).await;
            let token = prepare(begin(&stage, 3, 10).await).await;
            others_write_much(&stage).await;
            look(cluster.bootstrap(), &token).await.assert_cheaply(Finding::Unmarked);
            end(&stage, &token, commit).await;
            // The producer's next transaction ends the other way.
            let mut successor = stage.fence().await;
            successor.add_partition(&stage.topic, 0).await.unwrap();
            successor.produce(&stage.topic, 0, &["next"]).await.unwrap();
            successor.complete(!commit).await;
            look(cluster.bootstrap(), &token).await.assert_cheaply(finding);
        }
    }

    async fn behind_another_open_transaction_only_an_ended_one_is_read_to_its_marker(cluster) {
        let stage = Stage::new(cluster).await;
        let mut blocker = RawProducer::init(&cluster.bootstrap(), &unique("blocker")).await;
        blocker.add_partition(&stage.topic, 0).await.unwrap();
        blocker.produce(&stage.topic, 0, &["open"]).await.unwrap();
        let token = prepare(begin(&stage, 3, 10).await).await;
        others_write_much(&stage).await;

        let open = look(cluster.bootstrap(), &token).await.is(Finding::Unmarked, 0);
        assert!(open.bytes < CHEAP || cluster.flavor() == Flavor::Kafka28, "{open:?}");
        end(&stage, &token, false).await;
        look(cluster.bootstrap(), &token).await.is(Finding::Aborted, 0);
        blocker.complete(true).await;
        look(cluster.bootstrap(), &token).await.assert_cheaply(Finding::Aborted);
    }
}

on_every_broker! {
    [v2, kafka28]
    async fn a_large_transaction_is_counted_by_its_first_and_last_batch(cluster) {
        let stage = Stage::new(cluster).await;
        let token = prepare(begin(&stage, 30, LARGE).await).await;
        look(cluster.bootstrap(), &token).await.assert_cheaply(Finding::Unmarked);
        end(&stage, &token, true).await;
        look(cluster.bootstrap(), &token).await.assert_cheaply(Finding::Committed);

        cluster.delete_records(&stage.topic, 0, 12).await;
        let half = look(cluster.bootstrap(), &token).await.is(Finding::Committed, 12);
        assert!(half.bytes < CHEAP, "{half:?}");
    }

    async fn what_others_wrote_between_the_first_and_last_batch_is_read_only_if_it_must_be(cluster) {
        for (own_batches_between, commit, finding) in [(0, true, Finding::Committed), (2, false, Finding::Aborted)] {
            let stage = Stage::new(cluster).await;
            let txn = begin(&stage, 1, 10).await;
            others_write_much(&stage).await;
            write_batches(&stage, &txn, own_batches_between + 1, 10).await;
            let token = prepare(txn).await;
            end(&stage, &token, commit).await;
            look(cluster.bootstrap(), &token).await.assert_cheaply(finding);
        }
    }

    async fn a_marker_in_the_unread_part_of_a_range_is_found(cluster) {
        let cases = [(&[false][..], true), (&[true], false), (&[true, false], true), (&[false, true], false)];
        for (markers, commit) in cases {
            let stage = Stage::new(cluster).await;
            let txn = begin(&stage, 2, LARGE).await;
            for &marker in markers {
                mark(&stage, &txn, marker).await;
                write_batches(&stage, &txn, 2, LARGE).await;
            }
            let token = prepare(txn).await;
            look(cluster.bootstrap(), &token).await.is(Finding::Torn, 0);
            end(&stage, &token, commit).await;
            look(cluster.bootstrap(), &token).await.is(Finding::Torn, 0);
        }
    }

    async fn deleted_records_and_a_topic_created_anew_count_as_missing(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.producer().await.begin().await.unwrap();
        txn.enqueue_all(&stage.topic, &["a", "b", "c", "d"].map(|value| Record::new(value).partition(0))).await.unwrap();
        let token = prepare(txn).await;
        cluster.delete_records(&stage.topic, 0, 2).await;
        look(cluster.bootstrap(), &token).await.is(Finding::Unmarked, 2);
        end(&stage, &token, true).await;
        look(cluster.bootstrap(), &token).await.is(Finding::Committed, 2);

        cluster.delete_topic(&stage.topic).await;
        cluster.topic_with(2).name(&stage.topic).create().await;
        others_write(&stage, 4).await;
        look(cluster.bootstrap(), &token).await.is(Finding::Gone, 4);
    }
}

#[fencepost_harness::test]
async fn a_high_watermark_that_lags_is_no_truncation() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let stage = Stage::new(cluster).await;
    let token = prepare(begin(&stage, 3, 10).await).await;
    let lag = stage.proxy.on::<FetchRequest>().times(4).rewrite_reply(|response| {
        let data = &mut response.responses[0].partitions[0];
        data.records = None;
        data.high_watermark = 0;
    });
    look(stage.proxy.bootstrap(), &token).await.is(Finding::Unmarked, 0);
    assert_eq!(lag.hits(), 4);
}

#[fencepost_harness::test]
async fn a_proof_does_not_create_a_deleted_topic() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let stage = Stage::new(cluster).await;
    let token = prepare(begin(&stage, 1, 10).await).await;
    cluster.delete_topic(&stage.topic).await;
    let proxy = Proxy::start(cluster).await;
    let client = Client::builder(proxy.bootstrap()).auto_create_topics(true).connect().await.unwrap();
    look_through(&client, &token).await.is(Finding::Gone, 1);
    let mut lookups = proxy.seen::<MetadataRequest>().into_iter().map(|(_, request)| request);
    assert!(!lookups.any(|request| request.allow_auto_topic_creation && names_a_topic(&request)));
}

fn names_a_topic(request: &MetadataRequest) -> bool {
    request.topics.as_ref().is_some_and(|topics| !topics.is_empty())
}

#[fencepost_harness::test(long)]
async fn an_unclean_election_is_found_and_a_deposed_leader_proves_nothing() {
    let cluster = Cluster::pair(Flavor::V2).start().await;
    a_leader_that_no_other_broker_confirms_proves_nothing(&cluster).await;
    a_deposed_leader_proves_nothing(&cluster).await;
    an_unclean_election_cuts_half(&cluster).await;
}

async fn replicated_stage<'a>(cluster: &'a Cluster, replicas: &[i32]) -> Stage<'a> {
    let mut stage = Stage::new(cluster).await;
    stage.topic = cluster.topic_on(&[replicas]).await;
    stage.id = cluster.transactional_id_on(1).await;
    stage
}

async fn an_unclean_election_cuts_half(cluster: &Cluster) {
    let stage = replicated_stage(cluster, &[1, 2]).await;
    let txn = begin(&stage, 2, 10).await;
    cluster.stop_followers(&stage.topic, 0).await;
    write_batches(&stage, &txn, 2, 10).await;
    let token = prepare(txn).await;
    end(&stage, &token, true).await;
    look(cluster.address(1).to_string(), &token).await.is(Finding::Committed, 0);

    cluster.elect_unclean(&stage.topic, 0).await;
    look(cluster.bootstrap(), &token).await.is(Finding::Truncated, 2);
    others_write(&stage, 3).await;
    let filled = look(cluster.bootstrap(), &token).await.is(Finding::Truncated, 2);
    assert_ne!(filled.outcome, Outcome::Committed);
}

async fn a_leader_that_no_other_broker_confirms_proves_nothing(cluster: &Cluster) {
    let stage = replicated_stage(cluster, &[1, 2]).await;
    let token = prepare(begin(&stage, 2, 10).await).await;
    let _silent = stage.proxy.on::<MetadataRequest>().to_node(2).when(names_a_topic).drop_request();
    let status = resume(&stage.client, &token).timeout(Duration::from_secs(8)).status().await.unwrap();
    let found = &status.partitions()[0];
    assert_eq!(found.finding(), Finding::Unreadable);
    says(found.error().unwrap(), "no other broker confirms");
}

/// The deposed leader's log is too short for the first token, and it has never heard of the second token's topic.
async fn a_deposed_leader_proves_nothing(cluster: &Cluster) {
    let mut stage = replicated_stage(cluster, &[2, 1]).await;
    let mut stale_clients = Vec::new();
    for _ in 0..2 {
        let client = Client::connect(cluster.address(2).to_string()).await.unwrap();
        client.topic(&stage.topic).await.unwrap();
        stale_clients.push(client);
    }
    cluster.cut_off(2).await;
    stage.client = Client::connect(cluster.address(1).to_string()).await.unwrap();
    let topics = [stage.topic.clone(), cluster.topic_on(&[&[1]]).await];
    for (topic, client) in topics.into_iter().zip(stale_clients) {
        stage.topic = topic;
        let token = prepare(begin(&stage, 2, 10).await).await;
        look_through(&client, &token).await.is(Finding::Unmarked, 0);
        look(cluster.address(2).to_string(), &token).await.is(Finding::Unmarked, 0);
    }
    cluster.heal(2).await;
    cluster.in_sync().await;
}
