//! The two protocols: what a coordinator answers under each, and which versions are sent at each level.

use std::collections::BTreeSet;
use std::time::Duration;

use fencepost_client::{ErrorClass, Outcome};
use fencepost_harness::{Cluster, Flavor, RawProducer, eventually, on_every_broker, unique};
use fencepost_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use fencepost_protocol::{ApiKey, ErrorCode};
use fencepost_txn::{Protocol, resume, resume_by_id};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::stage::{Stage, fails, reach, says};

/// A cluster at level 2 that the caller has to itself.
async fn private_cluster() -> MutexGuard<'static, Cluster> {
    static CLUSTER: OnceCell<Mutex<Cluster>> = OnceCell::const_new();
    let start = || async { Mutex::new(Cluster::builder(Flavor::V2).quick_timeouts().start().await) };
    let cluster = CLUSTER.get_or_init(start).await.lock().await;
    cluster.set_transaction_version(2).await;
    cluster
}

/// The coordinator's state, against the producer id and epoch that ask.
#[derive(Clone, Copy, Debug)]
enum State {
    Ongoing,
    Empty,
    /// Reached by an EndTxn of this version and decision. Version 5 takes the epoch one further.
    Ended(&'static str, i16, bool),
    TimedOut,
    TwoEpochsOn,
    UnknownId,
    OtherProducerId,
}

async fn producer_facing(cluster: &Cluster, topic: &str, state: State) -> RawProducer {
    let (bootstrap, id) = (cluster.bootstrap(), unique("raw"));
    let timeout = Duration::from_millis(if matches!(state, State::TimedOut) { 1000 } else { 60_000 });
    let mut producer = RawProducer::init_with_timeout(&bootstrap, &id, timeout).await;
    if matches!(state, State::Ongoing | State::Ended(..) | State::TimedOut) {
        producer.add_partition(topic, 0).await.unwrap();
    }
    match state {
        State::Ongoing | State::Empty => {}
        State::Ended(name, version, commit) => {
            producer.clone().end(version, commit).await.unwrap();
            reach(cluster, &id, name).await;
        }
        State::TimedOut => reach(cluster, &id, "CompleteAbort").await,
        State::TwoEpochsOn => {
            RawProducer::init(&bootstrap, &id).await;
            RawProducer::init(&bootstrap, &id).await;
        }
        State::UnknownId => producer.transactional_id = unique("unknown"),
        State::OtherProducerId => producer.producer_id += 1_000_000,
    }
    producer
}

#[fencepost_harness::test]
async fn a_coordinator_answers_end_txn_as_the_rules_assume() {
    const OK: ErrorCode = ErrorCode::NONE;
    const ITS: ErrorCode = ErrorCode::INVALID_TXN_STATE;
    const PF: ErrorCode = ErrorCode::PRODUCER_FENCED;
    const IPM: ErrorCode = ErrorCode::INVALID_PRODUCER_ID_MAPPING;
    const CT: ErrorCode = ErrorCode::CONCURRENT_TRANSACTIONS;
    let requests = [(4, true), (4, false), (5, true), (5, false)];
    let table = [
        (State::Ongoing, [OK, OK, OK, OK]),
        (State::Empty, [ITS, ITS, ITS, OK]),
        (State::Ended("CompleteCommit", 4, true), [OK, ITS, ITS, OK]),
        (State::Ended("CompleteCommit", 5, true), [PF, PF, OK, ITS]),
        (State::Ended("CompleteAbort", 4, false), [ITS, OK, ITS, OK]),
        (State::Ended("CompleteAbort", 5, false), [PF, PF, ITS, OK]),
        (State::TimedOut, [PF, PF, ITS, OK]),
        (State::TwoEpochsOn, [PF; 4]),
        (State::UnknownId, [IPM; 4]),
        (State::OtherProducerId, [IPM; 4]),
        (State::Ended("PrepareCommit", 4, true), [CT; 4]),
        (State::Ended("PrepareCommit", 5, true), [PF, PF, CT, CT]),
        (State::Ended("PrepareAbort", 4, false), [CT; 4]),
        (State::Ended("PrepareAbort", 5, false), [PF, PF, CT, CT]),
    ];
    let cluster = private_cluster().await;
    let (usual, unmarkable) =
        (cluster.topic(1).await, cluster.topic_with(1).set("max.message.bytes", 20).create().await);
    let mut differences = Vec::new();
    for (state, expected) in table {
        let held = matches!(state, State::Ended(name, ..) if name.starts_with("Prepare"));
        let answer = async |(version, commit)| {
            let mut producer = producer_facing(&cluster, if held { &unmarkable } else { &usual }, state).await;
            producer.end(version, commit).await.err().unwrap_or(OK)
        };
        let [a, b, c, d] = requests.map(&answer);
        let answers = <[_; 4]>::from(tokio::join!(a, b, c, d));
        if answers != expected {
            differences.push(format!("{state:?}: {answers:?}"));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

/// Commits a record and an offset, and checks that every request is of the protocol.
async fn commit_under(stage: &Stage<'_>, txn: fencepost_txn::Transaction, protocol: Protocol) {
    assert_eq!(txn.protocol(), protocol);
    stage.send_offset(&txn, 1);
    txn.commit().await.unwrap();
    let expected = match protocol {
        Protocol::V1 => vec![
            (ApiKey::PRODUCE, 3..=11),
            (ApiKey::ADD_PARTITIONS_TO_TXN, 0..=3),
            (ApiKey::ADD_OFFSETS_TO_TXN, 0..=4),
            (ApiKey::TXN_OFFSET_COMMIT, 0..=4),
            (ApiKey::END_TXN, 0..=4),
        ],
        _ => vec![(ApiKey::PRODUCE, 12..=13), (ApiKey::TXN_OFFSET_COMMIT, 5..=5), (ApiKey::END_TXN, 5..=5)],
    };
    for (api, versions) in &expected {
        let sent = versions_of(stage, *api);
        assert!(!sent.is_empty() && sent.iter().all(|version| versions.contains(version)), "{api} {sent:?}");
    }
    for api in [ApiKey::ADD_PARTITIONS_TO_TXN, ApiKey::ADD_OFFSETS_TO_TXN] {
        assert_eq!(versions_of(stage, api).is_empty(), protocol == Protocol::V2);
    }
}

fn versions_of(stage: &Stage<'_>, api: ApiKey) -> BTreeSet<i16> {
    let headers = stage.proxy.requests().into_iter().map(|request| request.header);
    headers.filter(|header| header.api_key == api).map(|header| header.version).collect()
}

on_every_broker! {
    async fn the_versions_sent_are_those_of_the_clusters_protocol(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.begin(&stage.producer().await, &["a"]).await;
        commit_under(&stage, txn, if stage.is_v2() { Protocol::V2 } else { Protocol::V1 }).await;
        assert_eq!((stage.committed().await, stage.group_offset().await), (vec!["a".to_owned()], Some(1)));
    }
}

#[fencepost_harness::test]
async fn a_producer_follows_a_change_of_level_with_a_new_epoch() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    let producer = stage.producer().await;
    let mut last_epoch = -1;
    for (level, protocol) in [(2, Protocol::V2), (1, Protocol::V1), (2, Protocol::V2), (0, Protocol::V1)] {
        cluster.set_transaction_version(level).await;
        eventually("the producer to notice", || async { producer.begin().await.unwrap().protocol() == protocol }).await;
        stage.proxy.forget_seen();
        let txn = stage.begin(&producer, &[&level.to_string()]).await;
        assert!(txn.producer_epoch() > last_epoch);
        last_epoch = txn.producer_epoch();
        commit_under(&stage, txn, protocol).await;
        // At level 0 the coordinator could no longer write down that a v2 transaction is complete.
        stage.reach("CompleteCommit").await;
    }
    assert_eq!(cluster.committed_values(&stage.topic).await, ["2", "1", "2", "0"]);
}

#[fencepost_harness::test]
async fn a_v2_zombie_does_not_take_the_epoch_of_a_successor_that_aborts_under_v1() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let zombie = stage.producer().await;
    stage.commit(&zombie, &["a"]).await;
    let mut successor = stage.fence().await;
    successor.add_partition(&stage.topic, 0).await.unwrap();
    successor.end(3, false).await.unwrap();
    stage.reach("CompleteAbort").await;

    // The coordinator takes the zombie's abort for a retry, and answers with the successor's epoch.
    stage.begin(&zombie, &["refused"]).await.commit().await.unwrap_err();
    fails(zombie.begin().await, ErrorClass::Fenced, None);
    successor.add_partition(&stage.topic, 0).await.unwrap();
    successor.end(3, false).await.unwrap();
    assert_eq!(stage.committed().await, ["a"]);
}

#[fencepost_harness::test]
async fn a_producer_leaves_v2_although_its_empty_transaction_is_refused_unseen() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    let producer = stage.producer().await;
    stage.commit(&producer, &["2"]).await;
    stage.reach("CompleteCommit").await;
    let refusal = stage.proxy.on::<AddPartitionsToTxnRequest>().once().answer(|_, _| Default::default());
    cluster.set_transaction_version(0).await;
    eventually("the producer to notice", || async { producer.begin().await.unwrap().protocol() == Protocol::V1 }).await;
    stage.commit(&producer, &["0"]).await;
    assert_eq!(cluster.committed_values(&stage.topic).await, ["2", "0"]);
    assert_eq!(refusal.hits(), 1);
}

#[fencepost_harness::test]
async fn at_level_0_a_coordinator_cannot_init_an_id_whose_last_transaction_was_v2() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    stage.commit(&stage.producer().await, &["a"]).await;
    stage.reach("CompleteCommit").await;
    cluster.set_transaction_version(0).await;
    says(fails(stage.builder().init().await, ErrorClass::Fatal, None), "transaction.version");
}

#[fencepost_harness::test]
async fn at_level_0_a_v2_token_is_ended_by_version_4() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    let token = stage.token(&["a", "b"]).await;
    assert_eq!(token.protocol(), Protocol::V2);
    cluster.set_transaction_version(0).await;
    for _ in 0..2 {
        resume(&stage.client, &token).commit().await.unwrap();
    }
    assert_eq!(versions_of(&stage, ApiKey::END_TXN), [4].into());
    stage.commit(&stage.successor().await, &["the id is not jammed"]).await;
    assert_eq!(stage.committed().await, ["a", "b", "the id is not jammed"]);
}

#[fencepost_harness::test]
async fn after_a_downgrade_a_successors_commit_is_not_taken_for_an_aborted_v2_transactions() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    let token = stage.token(&["lost"]).await;
    cluster.set_transaction_version(0).await;
    stage.resume(&token).abort().await.unwrap();
    stage.commit(&stage.successor().await, &["later"]).await;
    let by_id = resume_by_id(&stage.other, &stage.id, token.producer_id(), token.producer_epoch());
    assert_eq!(by_id.protocol(Protocol::V2).commit().await.unwrap_err().outcome(), Some(Outcome::Unknown));
    cluster.set_transaction_version(2).await;
    assert_eq!(stage.resume(&token).commit().await.unwrap_err().outcome(), Some(Outcome::Aborted));
    assert_eq!(stage.committed().await, ["later"]);
}

#[fencepost_harness::test]
async fn a_v2_token_that_was_aborted_at_level_0_is_never_committed_once_its_records_are_gone() {
    let cluster = private_cluster().await;
    let stage = Stage::new(&cluster).await;
    let token = stage.token(&["lost"]).await;
    cluster.set_transaction_version(0).await;
    stage.resume(&token).abort().await.unwrap();
    stage.commit(&stage.successor().await, &["later"]).await;
    assert_eq!(stage.committed().await, ["later"]);
    cluster.delete_records(&stage.topic, 0, 2).await;
    for level in [0, 1, 2] {
        cluster.set_transaction_version(level).await;
        assert_eq!(stage.resume(&token).status().await.unwrap().outcome(), Outcome::Unknown);
        fails(stage.resume(&token).commit().await, ErrorClass::OutcomeUnknown, Some(Outcome::Unknown));
    }
}
