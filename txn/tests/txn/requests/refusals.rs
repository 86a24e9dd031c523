//! A refusal counts as "not applied" only if a broker cannot give it after the change.

use fencepost_client::seam::Identity;
use fencepost_client::seam::request::{
    Call, Coordinator, DescribeProducers, FanOut, Marker, MarkerResult, OffsetCommit, OffsetFetch, offset_commit,
    offset_fetch, try_init_producer_id, write_txn_marker,
};
use fencepost_client::{Assignment, Consumer, ErrorClass, Offsets, Record, Start};
use fencepost_harness::on_every_broker;
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use fencepost_protocol::messages::offset_commit::OffsetCommitRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;
use fencepost_txn::{PositionStore, SourceWriter, TransactionalProducer, resume, salvage};

use super::{TIMEOUT, connect};
use crate::stage::Stage;

on_every_broker! {
    async fn a_commit_that_was_applied_and_refused_is_not_called_fenced(cluster) {
        let stage = Stage::new(cluster).await;
        let codes = [ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorCode::CONCURRENT_TRANSACTIONS];
        for code in codes {
            let txn = stage.open(&stage.producer().await, &["a"]).await;
            let applied = stage.proxy.on::<EndTxnRequest>().once().rewrite_reply(move |reply| {
                *reply = EndTxnResponse::default().error(code);
            });
            // This is what the retry gets once a successor has taken the id.
            let fenced = stage.refuse_an_end(ErrorCode::PRODUCER_FENCED);
            txn.commit().await.unwrap();
            assert_eq!([applied.hits(), fenced.hits()], [1, 1]);
        }
        assert_eq!(stage.committed().await, ["a", "a"]);
    }

    async fn a_single_init_hands_back_the_refusal_that_follows_its_abort(cluster) {
        let stage = Stage::new(cluster).await;
        let txn = stage.open(&stage.producer().await, &["x"]).await;
        let coordinator = Coordinator::of_transaction(&stage.id);
        let mut call = Call::new(&stage.other);
        let error = try_init_producer_id(&mut call, &coordinator, TIMEOUT, None).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::CONCURRENT_TRANSACTIONS));
        assert!(call.maybe_applied() && !call.unanswered());
        assert!(txn.commit().await.is_err());
        assert!(stage.committed().await.is_empty());
    }

    async fn an_offset_in_a_transaction_is_unstable_in_its_own_partition_only(cluster) {
        let stage = Stage::new(cluster).await;
        let group = Coordinator::of_group(&stage.id);
        let mut stored = Offsets::new();
        stored.insert(&stage.topic, 1, 3).set_metadata("kept");
        let commit = OffsetCommit::new(&stored).retention(TIMEOUT * 1000);
        offset_commit(&mut Call::new(&stage.client), &group, &commit).await.unwrap();
        let (version, sent) = stage.proxy.seen::<OffsetCommitRequest>().pop().unwrap();
        assert_eq!((version, sent.retention_time_ms), (4, 12_000_000));

        let txn = stage.open(&stage.producer().await, &["a"]).await;
        stage.send_offset(&txn, 7);
        let _prepared = txn.prepare().await.unwrap();
        let partitions = [(stage.topic.clone(), 0), (stage.topic.clone(), 1)];
        let fetch = OffsetFetch { partitions: Some(&partitions), stable: true };
        let fetched = offset_fetch(&mut Call::new(&stage.client), &group, &fetch).await.unwrap();
        assert_eq!(fetched.get(&partitions[0]).unwrap_err().code(), Some(ErrorCode::UNSTABLE_OFFSET_COMMIT));
        assert_eq!(fetched.offsets, stored);

        stage.proxy.on::<OffsetFetchRequest>().once().rewrite_reply(|reply| {
            reply.topics.clear();
            reply.groups.iter_mut().for_each(|group| group.topics.clear());
        });
        let silent = offset_fetch(&mut Call::new(&stage.client), &group, &fetch).await.unwrap();
        assert!(silent.get(&partitions[1]).is_err(), "a partition that is left out may well have an offset");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_not_found_has_no_offsets() {
    let broker = Broker::builder().topic("orders", 1).in_memory().unwrap();
    let client = connect(&broker).await;
    let producer = TransactionalProducer::builder(&client, "billing").init().await.unwrap();
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    let token = txn.prepare().await.unwrap().token().clone();
    resume(&client, &token).abort().await.unwrap();

    let not_found = broker.on(ApiKey::OFFSET_FETCH).always().inject(Fault::Refuse(ErrorCode::GROUP_ID_NOT_FOUND));
    assert!(client.committed_offsets("new").await.unwrap().is_empty());
    let source = SourceWriter::builder(&client, "ledger", PositionStore::group("orders"));
    assert!(source.positions().await.unwrap().is_empty());
    salvage(&client, &token).dry_run().await.unwrap();
    not_found.remove();
    salvage(&client, &token).await.unwrap();

    let not_found = broker.on(ApiKey::OFFSET_FETCH).always().inject(Fault::Refuse(ErrorCode::GROUP_ID_NOT_FOUND));
    let builder = || Consumer::builder(&client).group("new").start(Start::Beginning);
    let mut assigned = builder().assign([Assignment::partition("orders", 0)]).await.unwrap();
    assert_eq!(assigned.recv().await.unwrap().unwrap().records().count(), 1);
    let mut subscribed = builder().subscribe(["orders"]).await.unwrap();
    assert_eq!(subscribed.recv().await.unwrap().unwrap().records().count(), 1);
    assert!(not_found.hits() >= 2);
}

#[tokio::test(start_paused = true)]
async fn a_commit_of_offsets_is_in_doubt_after_any_answer_that_can_follow_the_append() {
    let broker = Broker::builder().topic("orders", 1).in_memory().unwrap();
    let client = connect(&broker).await;
    let mut offsets = Offsets::new();
    offsets.insert("orders", 0, 1);
    let cases = [
        (ErrorCode::UNKNOWN_SERVER_ERROR, ErrorClass::OutcomeUnknown),
        (ErrorCode::new(9999), ErrorClass::OutcomeUnknown),
        (ErrorCode::NOT_COORDINATOR, ErrorClass::OutcomeUnknown),
        (ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorClass::Retriable),
        (ErrorCode::GROUP_AUTHORIZATION_FAILED, ErrorClass::Fatal),
    ];
    for (code, class) in cases {
        let rule = broker.on(ApiKey::OFFSET_COMMIT).always().inject(Fault::Refuse(code));
        let mut call = Call::new(&client).changes();
        let result = offset_commit(&mut call, &Coordinator::of_group("g"), &OffsetCommit::new(&offsets)).await;
        assert_eq!(result.unwrap_err().class(), class, "{code}");
        rule.remove();
    }
}

#[tokio::test(start_paused = true)]
async fn a_marker_is_sent_once_and_its_result_says_what_may_have_happened() {
    let broker = Broker::builder().topic("orders", 1).in_memory().unwrap();
    let client = connect(&broker).await;
    let partition = ("orders".to_owned(), 0);
    let producer = Identity { id: 7, epoch: 0 };
    let marker = Marker { partition: partition.clone(), producer, coordinator_epoch: 0, commit: false };
    let send = async |fault| {
        let fan_out = FanOut::new(&client);
        fan_out.ask(&DescribeProducers { replica: None }, vec![partition.clone()]).await;
        let rule = broker.on(ApiKey::WRITE_TXN_MARKERS).always().inject(fault);
        let result = write_txn_marker(&fan_out, &marker).await;
        assert_eq!(rule.hits(), 1);
        rule.remove();
        result
    };
    assert!(matches!(send(Fault::Refuse(ErrorCode::INVALID_PRODUCER_EPOCH)).await, MarkerResult::NotWritten(_)));
    assert!(matches!(send(Fault::FailAfter(ErrorCode::UNKNOWN_SERVER_ERROR)).await, MarkerResult::MaybeWritten(_)));
    assert!(matches!(send(Fault::FailAfter(ErrorCode::NOT_LEADER_OR_FOLLOWER)).await, MarkerResult::MaybeWritten(_)));
    assert!(matches!(send(Fault::StrandRequest(TIMEOUT)).await, MarkerResult::Unanswered(_)));
    assert!(matches!(send(Fault::DelayReply(TIMEOUT / 12)).await, MarkerResult::Written));
}
