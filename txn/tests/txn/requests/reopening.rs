//! Under v1, a request that arrives after its transaction has ended opens the epoch again.

use std::time::Duration;

use fencepost_client::{Client, ErrorKind, Offsets, Outcome, Record};
use fencepost_mock::{ApiKey, Broker, Fault};
use fencepost_protocol::ErrorCode;
use fencepost_txn::{Prepared, Token, TransactionalProducer, resume};

use super::connect;

const LATE: Duration = Duration::from_secs(20);
const LATE_REQUESTS: [ApiKey; 2] = [ApiKey::ADD_PARTITIONS_TO_TXN, ApiKey::ADD_OFFSETS_TO_TXN];

async fn prepare_with_a_late_request(
    broker: &Broker,
    client: &Client,
    late: ApiKey,
) -> (TransactionalProducer, Prepared) {
    let builder = TransactionalProducer::builder(client, "billing").transaction_timeout(LATE * 10);
    let producer = builder.init().await.unwrap();
    broker.on(late).times(1).inject(Fault::StrandRequest(LATE));
    let mut offsets = Offsets::new();
    offsets.insert("orders", 0, 7);
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.send_offsets("readers", &offsets);
    let prepared = txn.prepare().await.unwrap();
    (producer, prepared)
}

#[tokio::test(start_paused = true)]
async fn a_token_with_a_late_request_commits_without_the_right_to_read() {
    for late in LATE_REQUESTS {
        let broker = Broker::builder().topic("orders", 1).transaction_version(1).in_memory().unwrap();
        let client = connect(&broker).await;
        let (_producer, prepared) = prepare_with_a_late_request(&broker, &client, late).await;
        let token: Token = prepared.token().to_string().parse().unwrap();

        tokio::time::sleep(LATE * 2).await;
        broker.on(ApiKey::FETCH).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        for _ in 0..2 {
            assert_eq!(resume(&client, &token).commit().await.unwrap().outcome(), Outcome::Committed, "{late:?}");
        }
        assert_eq!(broker.committed("orders").unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_aborted_token_is_not_called_committed_without_the_right_to_read() {
    for (late, by_writer) in LATE_REQUESTS.into_iter().flat_map(|late| [(late, true), (late, false)]) {
        let broker = Broker::builder().topic("orders", 1).transaction_version(1).in_memory().unwrap();
        let client = connect(&broker).await;
        let (producer, prepared) = prepare_with_a_late_request(&broker, &client, late).await;
        let token = prepared.token().clone();
        if by_writer {
            prepared.abort().await.unwrap();
        } else {
            resume(&client, &token).abort().await.unwrap();
        }

        tokio::time::sleep(LATE * 2).await;
        broker.on(ApiKey::FETCH).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
        for _ in 0..2 {
            let error = resume(&client, &token).commit().await.unwrap_err();
            assert_eq!(error.outcome(), Some(Outcome::Unknown), "{late:?} {by_writer}");
        }
        if by_writer {
            // The writer has not fenced itself.
            producer.begin().await.unwrap().abort().await.unwrap();
        }
    }
}

/// Prepares one value in each partition, the first with a late AddPartitionsToTxn, and takes away its leader.
async fn prepare_to_skip_a_marker(
    values: &[&'static str],
    with_start_time: bool,
) -> (Broker, Client, TransactionalProducer, Prepared) {
    let broker = Broker::builder().topic("orders", 2).transaction_version(1).in_memory().unwrap();
    let client = connect(&broker).await;
    let builder = TransactionalProducer::builder(&client, "billing").transaction_timeout(LATE * 10);
    let producer = builder.init().await.unwrap();
    broker.on(ApiKey::ADD_PARTITIONS_TO_TXN).times(1).inject(Fault::StrandRequest(LATE * 3));
    let txn = producer.begin().await.unwrap();
    for (partition, value) in (0..).zip(values) {
        txn.enqueue("orders", Record::new(*value).partition(partition)).await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    if !with_start_time {
        txn.flush().await.unwrap();
        let denied = Fault::Refuse(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
        broker.on(ApiKey::DESCRIBE_TRANSACTIONS).times(1).inject(denied);
    }
    let prepared = txn.prepare().await.unwrap();
    broker.remove_leader("orders", 0).unwrap();
    (broker, client, producer, prepared)
}

/// Commits "a" and "b". Kafka skips the marker of "a", and a late AddPartitionsToTxn then adopts it.
async fn adopt_a_commit(with_start_time: bool) -> (Broker, Client, TransactionalProducer, Token) {
    let (broker, client, producer, prepared) = prepare_to_skip_a_marker(&["a", "b"], with_start_time).await;
    let token = prepared.token().clone();
    let (committed, ()) = tokio::join!(prepared.commit(), async {
        tokio::time::sleep(Duration::from_secs(8)).await;
        broker.move_leader("orders", 0, 1).unwrap();
    });
    committed.unwrap();
    tokio::time::sleep(LATE * 3).await;
    assert_eq!(broker.committed_values("orders").unwrap(), ["b"]);
    (broker, client, producer, token)
}

/// What readers see once a successor has aborted whatever is open.
async fn left_by_a_successor(broker: &Broker, client: &Client) -> Vec<String> {
    let _successor = TransactionalProducer::builder(client, "billing").init().await.unwrap();
    broker.committed_values("orders").unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_tokens_commit_saves_the_records_that_a_late_request_has_adopted() {
    let (broker, client, _producer, token) = adopt_a_commit(true).await;
    resume(&client, &token).commit().await.unwrap();
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_tokens_abort_does_not_discard_committed_records_that_a_late_request_has_adopted() {
    let (broker, client, _producer, token) = adopt_a_commit(true).await;
    assert_eq!(resume(&client, &token).abort().await.unwrap_err().outcome(), Some(Outcome::Committed));
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn the_next_begin_does_not_discard_committed_records_that_a_late_request_has_adopted() {
    let (broker, client, producer, _) = adopt_a_commit(true).await;
    producer.begin().await.unwrap().abort().await.unwrap();
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_cannot_write_a_lost_commit_marker_shuts_out_its_late_request() {
    let broker = Broker::builder().topic("orders", 1).transaction_version(1).in_memory().unwrap();
    let client = connect(&broker).await;
    let builder = TransactionalProducer::builder(&client, "billing").transaction_timeout(LATE * 10);
    let producer = builder.init().await.unwrap();
    broker.on(ApiKey::ADD_PARTITIONS_TO_TXN).times(1).inject(Fault::StrandRequest(LATE * 3));
    broker.on(ApiKey::DESCRIBE_PRODUCERS).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let txn = producer.begin().await.unwrap();
    txn.enqueue("orders", Record::new("a")).await.unwrap();
    txn.flush().await.unwrap();

    broker.remove_leader("orders", 0).unwrap();
    let (committed, ()) = tokio::join!(txn.commit(), async {
        tokio::time::sleep(Duration::from_secs(8)).await;
        broker.move_leader("orders", 0, 1).unwrap();
    });
    committed.unwrap();
    assert_eq!(producer.wait_for_markers().await.unwrap_err().kind(), ErrorKind::Refused);
    drop(producer);

    // By now the request has arrived, and whatever it opened has timed out.
    tokio::time::sleep(LATE * 20).await;
    assert_eq!(broker.skipped_markers().len(), 1);
    let batches = broker.batches("orders", 0).unwrap();
    assert_eq!(batches.len(), 1, "no abort marker follows the committed record");
}

#[tokio::test(start_paused = true)]
async fn the_next_begin_keeps_an_accepted_commit_that_no_log_could_prove() {
    let (broker, client, producer, prepared) = prepare_to_skip_a_marker(&["a"], true).await;
    assert_eq!(prepared.commit().await.unwrap_err().outcome(), Some(Outcome::Unknown));
    broker.move_leader("orders", 0, 1).unwrap();
    tokio::time::sleep(LATE * 3).await;
    assert_eq!(broker.skipped_markers().len(), 1);

    producer.begin().await.unwrap().abort().await.unwrap();
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn the_abort_of_a_token_without_a_start_time_does_not_discard_adopted_records() {
    let (broker, client, _producer, token) = adopt_a_commit(false).await;
    assert_eq!(resume(&client, &token).abort().await.unwrap_err().outcome(), Some(Outcome::Committed));
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_tokens_abort_without_the_right_to_read_does_not_discard_adopted_records() {
    let (broker, client, _producer, token) = adopt_a_commit(true).await;
    broker.on(ApiKey::FETCH).always().inject(Fault::Refuse(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(resume(&client, &token).abort().await.unwrap_err().outcome(), Some(Outcome::Unknown));
    assert_eq!(broker.batches("orders", 0).unwrap().len(), 1, "no abort marker follows the committed record");
}

#[tokio::test(start_paused = true)]
async fn a_writer_whose_token_was_committed_does_not_take_the_reopened_transaction_for_its_own() {
    let (broker, client, producer, prepared) = prepare_to_skip_a_marker(&["a", "b"], true).await;
    let token = prepared.token().clone();
    drop(prepared);
    // The leader stays away, so that the holder cannot write the marker.
    drop(resume(&client, &token).commit().await);
    broker.move_leader("orders", 0, 1).unwrap();
    tokio::time::sleep(LATE * 3).await;
    assert_eq!(broker.committed_values("orders").unwrap(), ["b"]);

    producer.begin().await.unwrap().abort().await.unwrap();
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_tokens_markers_saves_the_records_that_a_late_request_has_adopted() {
    let (broker, client, _producer, token) = adopt_a_commit(true).await;
    resume(&client, &token).wait_for_markers().await.unwrap();
    assert_eq!(left_by_a_successor(&broker, &client).await, ["a", "b"]);
}
