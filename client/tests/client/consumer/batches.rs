//! Batches that are cut off, empty, old or damaged.

use bytes::Bytes;
use fencepost_client::{Assignment, ErrorClass, ErrorKind, Start};
use fencepost_harness::{Reply, batch};
use fencepost_protocol::messages::fetch::{FetchRequest, PartitionData};
use fencepost_protocol::records::{Stamp, marker_batch, set_base_offset, stamp};

use super::scripted::{Scripted, TOPIC, plain, reply};
use super::{all_batches, all_values, assert_says, builder, next_error, next_values};

/// A batch that Kafka's Java classes wrote, moved to an offset.
fn fixture(name: &str, offset: i64) -> Bytes {
    let mut bytes = std::fs::read(format!("{}/../testdata/batches/{name}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap();
    bytes[..8].copy_from_slice(&offset.to_be_bytes());
    bytes.into()
}

fn edited(batch: Bytes, edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_vec();
    edit(&mut bytes);
    bytes.into()
}

#[tokio::test]
async fn a_batch_cut_off_at_any_byte_is_fetched_again_from_its_start() {
    let log = vec![plain(0, &["a"]), plain(1, &["b", "c"]), plain(3, &["d"])];
    let (whole, third) = (log[0].len() + log[1].len(), log[2].len());
    let stub = Scripted::start(1, vec![log, vec![plain(0, &["other"])]]).await;
    for cut in 0..third {
        stub.forget_seen();
        let builder = builder(stub.bootstrap()).await.until_end(true);
        let mut consumer = builder.partition_fetch_bytes(whole + cut).assign([TOPIC]).await.unwrap();
        assert_eq!(all_values(&mut consumer).await, ["a", "b", "c", "other", "d"], "cut at {cut}");
        assert_eq!(stub.asked(), [(0, 0), (1, 0), (0, 3)]);
    }
}

#[tokio::test]
async fn an_emptied_batch_is_stepped_over_alone_between_others_and_last() {
    let emptied = |offset| fixture("emptied", offset);
    let log = vec![emptied(0), plain(5, &["a"]), emptied(6), plain(11, &["b"]), emptied(12)];
    let stub = Scripted::start(1, vec![log]).await;
    let builder = builder(stub.bootstrap()).await.until_end(true);
    for (start, fetch_bytes, asked) in [(0, 1, &[0, 5, 6, 11, 12][..]), (3, 1, &[3, 5, 6, 11, 12]), (0, 9999, &[0])] {
        stub.forget_seen();
        let builder = builder.clone().start(Start::Offset(start)).partition_fetch_bytes(fetch_bytes);
        let mut consumer = builder.assign([TOPIC]).await.unwrap();
        assert_eq!(all_values(&mut consumer).await, ["a", "b"]);
        assert_eq!(stub.asked().iter().map(|(_, offset)| *offset).collect::<Vec<_>>(), asked);
        assert_eq!(consumer.position(TOPIC, 0), Some(17));
    }
}

#[tokio::test]
async fn a_compacted_batch_with_nothing_past_the_position_is_not_returned() {
    // It spans 301 offsets and has records at 2 and 200.
    let stub = Scripted::start(1, vec![vec![fixture("compacted", 0), plain(301, &["next"])]]).await;
    let builder = builder(stub.bootstrap()).await.until_end(true);
    for (start, expected) in [(3, &[(200, 301), (301, 302)][..]), (201, &[(301, 302)])] {
        let mut consumer = builder.clone().start(Start::Offset(start)).assign([TOPIC]).await.unwrap();
        let batches = all_batches(&mut consumer).await;
        let found = batches.iter().map(|batch| (batch.records().next().unwrap().offset(), batch.next_offset()));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn framed_and_raw_snappy_share_a_partition_and_keep_far_apart_timestamps() {
    let stub = Scripted::start(1, vec![vec![fixture("large-snappy", 0), fixture("small-snappy-raw", 6)]]).await;
    let mut consumer = builder(stub.bootstrap()).await.until_end(true).assign([TOPIC]).await.unwrap();
    let batches = all_batches(&mut consumer).await;
    assert_eq!(batches[0].records().map(|record| record.value().unwrap().len() / 1000).collect::<Vec<_>>(), [25; 6]);
    let timestamps: Vec<_> = batches[1].records().map(|record| record.timestamp()).collect();
    assert_eq!(timestamps, [1_700_000_000_000, 0, 1_702_592_000_000, 1_700_000_000_001]);
}

#[tokio::test]
async fn each_entry_in_an_old_format_is_an_error_until_it_is_skipped() {
    let old = [fixture("magic0", 1), fixture("magic1", 2), fixture("magic1-gzip", 3)];
    let log = [&[plain(0, &["before"])][..], &old, &[plain(4, &["after"])]].concat();
    let stub = Scripted::start(1, vec![log]).await;
    let mut consumer = builder(stub.bootstrap()).await.until_end(true).assign([TOPIC]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["before"]);
    for (offset, magic) in [(1, "magic 0"), (2, "magic 1"), (3, "magic 1")] {
        let error = next_error(&mut consumer).await;
        assert_eq!((error.kind(), consumer.position(TOPIC, 0)), (ErrorKind::Unsupported, Some(offset)));
        assert_says(&error, &[TOPIC, "partition 0", &format!("offset {offset}"), magic]);
        consumer.seek(TOPIC, 0, Start::Offset(offset + 1)).unwrap();
    }
    assert_eq!(all_values(&mut consumer).await, ["after"]);
}

#[tokio::test]
async fn an_abort_marker_of_an_unlisted_producer_hides_nothing() {
    let marker = |offset, committed| edited(marker_batch(7, 0, committed, 0, 0).into(), |m| set_base_offset(m, offset));
    let later = batch(1, Stamp { producer_id: 7, transactional: true, ..Stamp::NONE }, ["committed"]);
    let stub = Scripted::start(1, vec![vec![marker(0, false), later, marker(2, true)]]).await;
    let mut consumer = builder(stub.bootstrap()).await.until_end(true).assign([TOPIC]).await.unwrap();
    assert_eq!(all_values(&mut consumer).await, ["committed"]);
}

#[tokio::test]
async fn a_corrupt_batch_is_never_skipped_and_stops_no_other_partition() {
    let corrupt = edited(plain(1, &["bb", "cc"]), |bytes| *bytes.iter_mut().nth_back(1).unwrap() = b'x');
    let logs = vec![vec![plain(0, &["a"]), corrupt, plain(3, &["d"])], vec![plain(0, &["other"])]];
    let stub = Scripted::start(1, logs).await;
    let builder = builder(stub.bootstrap()).await.until_end(true);
    let mut consumer = builder.clone().assign([TOPIC]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["a"]);
    let error = next_error(&mut consumer).await;
    assert_eq!((error.kind(), error.class()), (ErrorKind::Malformed, ErrorClass::Fatal));
    assert_says(&error, &[TOPIC, "partition 0", "at offset 1", "CRC", "seek to offset 3"]);
    assert_eq!(next_values(&mut consumer).await, ["other"]);
    assert_eq!(next_error(&mut consumer).await.to_string(), error.to_string());
    consumer.seek(TOPIC, 0, Start::Offset(3)).unwrap();
    assert_eq!(all_values(&mut consumer).await, ["d"]);

    let mut trusting = builder.check_crcs(false).assign([(TOPIC, 0)]).await.unwrap();
    assert_eq!(all_values(&mut trusting).await, ["a", "bb", "cx", "d"]);
}

#[tokio::test]
async fn no_record_of_a_malformed_batch_shows_even_under_a_valid_crc() {
    let (count, last_offset_delta) = (60, 26);
    for (at, value) in [(count, 3), (count, 1), (last_offset_delta, 0)] {
        let malformed = edited(plain(0, &["a", "b"]), |bytes| {
            bytes[at] = value;
            stamp(bytes, Stamp::NONE);
        });
        let stub = Scripted::start(1, vec![vec![malformed]]).await;
        let mut consumer = builder(stub.bootstrap()).await.assign([TOPIC]).await.unwrap();
        assert_eq!(next_error(&mut consumer).await.kind(), ErrorKind::Malformed);
        assert_eq!(consumer.position(TOPIC, 0), Some(0));
    }
}

#[tokio::test]
async fn a_first_batch_that_is_not_whole_is_an_error_that_can_heal() {
    let stub = Scripted::start(1, vec![vec![plain(0, &["a"])]]).await;
    let mut fragment = Some(plain(0, &["a"]).slice(..40));
    stub.script::<FetchRequest>(move |_, request| match fragment.take() {
        Some(bytes) => Reply::Answer(reply(&request, |_, _| PartitionData::default().records(bytes.clone()))),
        None => Reply::Pass,
    });
    let mut consumer = builder(stub.bootstrap()).await.assign([Assignment::topic(TOPIC).until(1)]).await.unwrap();
    assert_says(&next_error(&mut consumer).await, &["offset 0", "damaged"]);
    assert_eq!(all_values(&mut consumer).await, ["a"]);
}
