//! What the coordinator writes to `__transaction_state`.

use fencepost_mock::{Broker, ErrorCode};
use fencepost_protocol::records::Batches;
use fencepost_protocol::transaction_log::{TransactionLogValue as Value, transactional_id};

use crate::requests::{Writer, fetch};
use crate::rig::{Line, TOPIC, start};

#[tokio::test(start_paused = true)]
async fn commit_abort_timeout_and_expiry_are_logged() {
    for (level, end_version, bump) in [(1, 4, 0), (2, 5, 1)] {
        let broker = start(Broker::builder().transaction_version(level));
        let mut line = Line::to(&broker, 1);
        let mut writer = line.init(&Writer::named("a")).await;
        for commit in [true, false] {
            // The second request changes nothing, and so writes nothing.
            line.call(3, &writer.add(TOPIC, &[0])).await;
            line.call(3, &writer.add(TOPIC, &[0])).await;
            assert_eq!(line.call(end_version, &writer.end(commit)).await.error, ErrorCode::NONE);
            writer = writer.shifted(bump);
        }
        line.call(3, &writer.add(TOPIC, &[0])).await;
        broker.expire_transaction("a").unwrap();
        assert_eq!(line.state(&writer).await, "CompleteAbort");
        broker.expire_transactional_id("a").unwrap();

        let mut response = line.call(12, &fetch("__transaction_state", 0, false)).await;
        let mut changes = Vec::new();
        for batch in Batches::new(response.responses[0].partitions[0].records.take().unwrap()).map(Result::unwrap) {
            batch.verify_crc().unwrap();
            let payload = batch.payload();
            for record in batch.records(&payload).map(Result::unwrap) {
                assert_eq!(record.key().and_then(transactional_id), Some(&b"a"[..]));
                changes.push(record.value().map(summary));
            }
        }
        let added = || Some(vec![(TOPIC.to_owned(), vec![0])]);
        let expected = [
            Some((Value::EMPTY, 0, None)),
            Some((Value::ONGOING, 0, added())),
            Some((Value::PREPARE_COMMIT, bump, added())),
            Some((Value::COMPLETE_COMMIT, bump, Some(vec![]))),
            Some((Value::ONGOING, bump, added())),
            Some((Value::PREPARE_ABORT, 2 * bump, added())),
            Some((Value::COMPLETE_ABORT, 2 * bump, Some(vec![]))),
            Some((Value::ONGOING, 2 * bump, added())),
            Some((Value::PREPARE_ABORT, 2 * bump + 1, added())),
            Some((Value::COMPLETE_ABORT, 2 * bump + 1, Some(vec![]))),
            None,
        ];
        assert_eq!(changes, expected, "at level {level}");
    }
}

type Partitions = Vec<(String, Vec<i32>)>;

/// A record's status, epoch and partitions.
fn summary(bytes: &[u8]) -> (i8, i16, Option<Partitions>) {
    let value = Value::from_bytes(&bytes.to_vec().into()).unwrap();
    let topics = value.transaction_partitions;
    let partitions = topics.map(|topics| topics.into_iter().map(|it| (it.topic, it.partition_ids)).collect());
    (value.transaction_status, value.producer_epoch, partitions)
}
