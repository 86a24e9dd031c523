//! Making a token, and asking after its transaction.

use std::time::{Duration, SystemTime};

use fencepost_client::{Client, ErrorClass, ErrorKind, Outcome};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker};
use fencepost_protocol::messages::add_partitions_to_txn::AddPartitionsToTxnRequest;
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_txn::{Evidence, Finding, Token, resume};

use crate::stage::{NOTHING, Stage, fails, says};

on_every_broker! {
    async fn prepare_waits_for_every_record_and_its_token_names_them(cluster) {
        let stage = Stage::new(cluster).await;
        cluster.write(&stage.topic, [NewRecord::new("0").partition(0)]).await;
        let delay = Duration::from_millis(100);
        stage.proxy.on::<AddPartitionsToTxnRequest>().delay_request(delay);
        stage.proxy.on::<ProduceRequest>().delay_request(delay);
        let before = SystemTime::now() - Duration::from_millis(1);
        let token: Token = stage.token(&["a", "b", "c"]).await.to_string().parse().unwrap();
        stage.resume(&token).commit().await.unwrap();
        assert_eq!(stage.committed().await, ["0", "a", "b", "c"]);

        let written: Vec<_> =
            token.partitions().iter().map(|p| (p.topic(), p.partition(), p.offsets(), p.record_count())).collect();
        assert_eq!(written, [(&*stage.topic, 0, Some(1..=2), 2), (&*stage.topic, 1, Some(0..=0), 1)]);
        assert!(token.partitions()[0].topic_id().is_some() && token.prepared_at() >= before && !token.has_offsets());
        assert_eq!((token.transactional_id(), token.timeout()), (&*stage.id, Duration::from_secs(60)));
        assert_eq!(token.cluster_id(), stage.other.cluster_id().await.unwrap());
    }

    async fn status_follows_the_transaction_and_changes_nothing(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.successor().await;
        let status = async |token: &Token| {
            let status = resume(&stage.client, token).status().await.unwrap();
            (status.outcome(), status.partitions().iter().map(|found| found.finding()).collect::<Vec<_>>())
        };
        let prepared = stage.prepare(&producer, &["a", "b"]).await;
        let first = prepared.token().clone();
        assert_eq!(status(&first).await, (Outcome::Open, vec![Finding::Unmarked; 2]));
        assert!(![Outcome::Open, Outcome::Unknown, Outcome::Torn].into_iter().any(Outcome::is_committed));
        prepared.commit().await.unwrap();

        let prepared = stage.prepare(&producer, &["x", "y"]).await;
        let second = prepared.token().clone();
        prepared.abort().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
        assert_eq!(status(&first).await, (Outcome::Committed, vec![Finding::Committed; 2]));
        assert_eq!(status(&second).await, (Outcome::Aborted, vec![Finding::Aborted; 2]));
        assert!(status(&first).await.0.is_committed() && !status(&second).await.0.is_committed());
        stage.assert_nothing_changed();
    }

    async fn waiting_for_markers_ends_only_once_readers_see_the_records(cluster) {
        let stage = Stage::new(cluster).await;
        let producer = stage.producer().await;
        let prepared = stage.prepare(&producer, &["a", "b"]).await;
        let while_open = stage.resume(prepared.token()).timeout(Duration::from_millis(200));
        assert_eq!(while_open.wait_for_markers().await.unwrap_err().kind(), ErrorKind::Timeout);
        let waiting = stage.resume(prepared.token());
        let (waited, committed) = tokio::join!(waiting.wait_for_markers(), prepared.commit());
        waited.and(committed).unwrap();
        assert_eq!(stage.visible().await, ["a", "b"]);

        stage.commit(&producer, &["c"]).await;
        let next = stage.begin(&producer, &["x"]).await;
        producer.wait_for_markers().await.unwrap();
        assert_eq!(stage.visible().await, ["a", "b", "c"]);
        next.abort().await.unwrap();
    }

    async fn an_old_token_leaves_a_successors_transaction_alone(cluster) {
        let stage = Stage::new(cluster).await;
        let old = stage.token(&["x"]).await;
        let new = stage.prepare(&stage.successor().await, &["a", "b"]).await;
        fails(stage.resume(&old).commit().await, ErrorClass::Abortable, Some(Outcome::Aborted));
        assert_eq!(stage.resume(&old).abort().await.unwrap().evidence(), Evidence::Log);
        assert_eq!(stage.visible().await, NOTHING);
        new.commit().await.unwrap();
        assert_eq!(stage.committed().await, ["a", "b"]);
    }

    async fn of_a_commit_and_an_abort_that_race_exactly_one_succeeds(cluster) {
        let stage = Stage::new(cluster).await;
        let token = stage.token(&["a", "b"]).await;
        let (one, another) = (resume(&stage.client, &token), stage.resume(&token));
        let (commit, abort) = tokio::join!(one.commit(), another.abort());
        let outcomes =
            [commit, abort].map(|result| result.map_or_else(|error| error.outcome(), |ended| Some(ended.outcome())));
        let truth = if stage.committed().await == ["a", "b"] { Outcome::Committed } else { Outcome::Aborted };
        assert_eq!(outcomes, [Some(truth); 2]);
    }
}

#[fencepost_harness::test]
async fn waiting_for_markers_outlasts_a_coordinator_that_is_still_writing_them() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let producer = stage.producer().await;
    stage.commit(&producer, &["a"]).await;
    let writing = stage.proxy.on::<DescribeTransactionsRequest>().times(3);
    writing.rewrite_reply(|reply| reply.transaction_states[0].transaction_state = "PrepareCommit".to_owned());
    producer.wait_for_markers().await.unwrap();
    assert!(stage.proxy.seen::<DescribeTransactionsRequest>().len() > 3);
}

#[fencepost_harness::test]
async fn another_clusters_token_is_refused_before_anything_is_changed() {
    let stage = Stage::new(Cluster::shared(Flavor::V2).await).await;
    let token = stage.token(&["a"]).await;
    let elsewhere = Proxy::start(Cluster::shared(Flavor::V1).await).await;
    let astray = resume(&Client::connect(elsewhere.bootstrap()).await.unwrap(), &token);
    elsewhere.forget_seen();
    for result in [astray.commit().await, astray.abort().await, astray.status().await] {
        let error = fails(result, ErrorClass::Fatal, None);
        assert_eq!(error.kind(), ErrorKind::InvalidToken);
        says(error, token.cluster_id());
    }
    assert_eq!(elsewhere.seen_keys(), []);
    stage.resume(&token).commit().await.unwrap();
}
