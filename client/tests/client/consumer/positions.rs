//! Seeking, pausing, cancelling, and positions that the log does not hold.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use fencepost_client::{Assignment, Consumer, ErrorKind, OutOfRange, Start};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, eventually, on_every_broker, patiently};
use fencepost_protocol::messages::fetch::FetchRequest;

use super::scripted::{Scripted, TOPIC, plain};
use super::{all_values, assert_says, builder, connect, next_batch, next_error, next_values, values};

/// Longer than any test waits, so a test that has to sit out one poll fails.
const FOR_EVER: Duration = Duration::from_secs(600);

async fn topic_of(cluster: &Cluster, batches: &[&[&str]]) -> String {
    let topic = cluster.topic(1).await;
    for batch in batches {
        cluster.write(&topic, *batch).await;
    }
    topic
}

on_every_broker! {
    async fn a_seek_drops_what_was_prefetched_and_does_not_wait_for_the_poll(cluster) {
        let topic = topic_of(cluster, &[&["a", "b", "c"], &["d"], &["e"]]).await;
        let proxy = Proxy::start(cluster).await;
        let mut consumer = builder(proxy.bootstrap()).await.fetch_max_wait(FOR_EVER).assign([&topic]).await.unwrap();
        proxy.wait_for::<FetchRequest>(2).await;
        assert_eq!(consumer.position(&topic, 0), Some(0));
        assert_eq!(next_values(&mut consumer).await, ["a", "b", "c"]);

        let seeks = [Start::Offset(4), Start::Offset(1), Start::Beginning];
        for (to, expected) in seeks.into_iter().zip([&["e"][..], &["b", "c"], &["a", "b", "c"]]) {
            consumer.seek(&topic, 0, to).unwrap();
            assert_eq!(next_values(&mut consumer).await, expected);
        }
        consumer.seek(&topic, 0, Start::End).unwrap();
        eventually("the end to be found", || async { consumer.position(&topic, 0) == Some(5) }).await;
        cluster.write(&topic, ["f"]).await;
        assert_eq!(next_values(&mut consumer).await, ["f"]);
    }

    async fn deleted_offsets_fail_or_reset_as_chosen(cluster) {
        let topic = topic_of(cluster, &[&["a", "b", "c"]]).await;
        cluster.delete_records(&topic, 0, 2).await;
        let builder = builder(cluster.bootstrap()).await.start(Start::Offset(1));

        let mut failing = builder.clone().assign([&topic]).await.unwrap();
        for _ in 0..2 {
            let error = next_error(&mut failing).await;
            assert_eq!((error.kind(), failing.position(&topic, 0)), (ErrorKind::OffsetOutOfRange, Some(1)));
            assert_says(&error, &[&topic, "partition 0", "offset 1", "on_out_of_range"]);
        }
        failing.seek(&topic, 0, Start::Beginning).unwrap();
        assert_eq!(next_values(&mut failing).await, ["c"]);

        for (policy, expected) in [(OutOfRange::Beginning, &["c"][..]), (OutOfRange::End, &[])] {
            let mut consumer = builder.clone().on_out_of_range(policy).until_end(true).assign([&topic]).await.unwrap();
            assert_eq!(all_values(&mut consumer).await, expected);
            assert_eq!(consumer.position(&topic, 0), Some(3));
        }
    }

    async fn a_topic_created_again_is_not_read_from_the_old_position(cluster) {
        let topic = topic_of(cluster, &[&["old"]]).await;
        let client = connect(cluster.bootstrap()).await;
        let builder = Consumer::builder(&client).fetch_max_wait(Duration::from_millis(20));
        let mut failing = builder.clone().assign([&topic]).await.unwrap();
        let mut following = builder.on_out_of_range(OutOfRange::Beginning).assign([&topic]).await.unwrap();
        assert_eq!([next_values(&mut failing).await, next_values(&mut following).await], [["old"], ["old"]]);

        cluster.delete_topic(&topic).await;
        client.refresh().await.unwrap();
        cluster.topic_with(1).name(&topic).create().await;
        assert_eq!(next_error(&mut failing).await.kind(), ErrorKind::OffsetOutOfRange);
        cluster.write(&topic, ["new", "newer"]).await;
        assert_eq!(next_values(&mut following).await, ["new", "newer"]);
        assert_says(&next_error(&mut failing).await, &["created again"]);
        failing.seek(&topic, 0, Start::Offset(0)).unwrap();
        assert_eq!(next_values(&mut failing).await, ["new", "newer"]);
    }
}

#[fencepost_harness::test]
async fn a_reply_that_was_in_flight_during_a_seek_never_shows() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = topic_of(cluster, &[&["a"], &["b"]]).await;
    let proxy = Proxy::start(cluster).await;
    let first = proxy.on::<FetchRequest>().once().hold_reply();
    let mut consumer = builder(proxy.bootstrap()).await.assign([&topic]).await.unwrap();
    let stale = first.held().await;
    consumer.seek(&topic, 0, Start::Offset(1)).unwrap();
    assert_eq!(next_values(&mut consumer).await, ["b"]);
    stale.release();
    cluster.write(&topic, ["c"]).await;
    assert_eq!(next_values(&mut consumer).await, ["c"]);
}

#[fencepost_harness::test]
async fn a_paused_partition_shows_nothing_and_resumes_where_it_was() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(2).await;
    let write = |partition, value| cluster.write(&topic, [NewRecord::new(value).partition(partition)]);
    write(0, "first").await;
    write(0, "prefetched").await;
    let mut consumer = builder(cluster.bootstrap()).await.fetch_max_wait(FOR_EVER).assign([&topic]).await.unwrap();
    assert_eq!(next_values(&mut consumer).await, ["first"]);

    let (handle, name) = (consumer.handle(), topic.clone());
    std::thread::spawn(move || handle.pause(&name, 0)).join().unwrap().unwrap();
    write(1, "other").await;
    assert_eq!(next_values(&mut consumer).await, ["other"]);
    assert_eq!(consumer.position(&topic, 0), Some(1));

    let handle = consumer.handle();
    let (resumed, ()) = tokio::join!(next_values(&mut consumer), async { handle.resume(&topic, 0).unwrap() });
    assert_eq!(resumed, ["prefetched"]);
}

#[fencepost_harness::test]
async fn cancelling_recv_at_every_poll_loses_nothing() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = topic_of(cluster, &[&["a", "b"], &["c"], &["d"], &["e"]]).await;
    let builder = builder(cluster.bootstrap()).await.until_end(true).prefetch_bytes(1);
    let mut consumer = builder.assign([&topic]).await.unwrap();
    let (mut read, mut cancelled) = (Vec::new(), 0);
    let reading = async {
        loop {
            match poll_fn(|context| Poll::Ready(pin!(consumer.recv()).poll(context))).await {
                Poll::Ready(Ok(Some(batch))) => read.extend(values(&batch)),
                Poll::Ready(end) => return end.unwrap(),
                Poll::Pending => cancelled += 1,
            }
            assert_eq!(consumer.position(&topic, 0), Some(read.len() as i64));
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    patiently("the end", reading).await;
    assert_eq!(read, ["a", "b", "c", "d", "e"]);
    assert!(cancelled >= 4);
}

#[fencepost_harness::test]
async fn a_batch_is_trimmed_to_the_range_and_a_later_assignment_wins() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = topic_of(cluster, &[&["a", "b", "c", "d"]]).await;
    let assignments = [Assignment::topic(&topic), Assignment::partition(&topic, 0).start(Start::Offset(1)).until(3)];
    let mut consumer = builder(cluster.bootstrap()).await.until_end(true).assign(assignments).await.unwrap();
    let batch = next_batch(&mut consumer).await;
    assert_eq!(values(&batch), ["b", "c"]);
    assert_eq!((batch.len(), batch.records().len(), batch.next_offset()), (2, 2, 3));
    assert!(all_values(&mut consumer).await.is_empty());

    consumer.seek(&topic, 0, Start::Beginning).unwrap();
    assert_eq!(all_values(&mut consumer).await, ["a", "b", "c"]);
}

#[fencepost_harness::test]
async fn steering_what_is_not_assigned_is_refused() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(2).await;
    let consumer = builder(cluster.bootstrap()).await.assign([(topic.as_str(), 0)]).await.unwrap();
    let refusals = [
        consumer.seek(&topic, 1, Start::End),
        consumer.pause(&topic, 1),
        consumer.resume(&topic, 1),
        consumer.mark_offset(&topic, 1, 0),
    ];
    for refusal in refusals {
        assert_says(&refusal.unwrap_err(), &[&topic, "partition 1", "not assigned"]);
    }
    assert_eq!(consumer.seek(&topic, 0, Start::Offset(-1)).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!((consumer.position(&topic, 0), consumer.position(&topic, 1)), (Some(0), None));
    assert_eq!(consumer.watermarks(&topic, 2).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_mix_of_seeks_pauses_and_cuts_returns_each_partition_from_its_position() {
    const END: i64 = 60;
    let log: Vec<_> = (0..END).step_by(3).map(|offset| plain(offset, &["a", "b", "c"])).collect();
    let stub = Scripted::start(2, vec![log; 4]).await;
    let builder = builder(stub.bootstrap()).await.until_end(true).prefetch_bytes(4000).partition_fetch_bytes(200);
    let mut consumer = builder.assign([TOPIC]).await.unwrap();
    let (mut positions, mut paused, mut seed) = ([0; 4], [false; 4], 1_u64);
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    for _ in 0..3000 {
        let (index, offset) = (random(4) as usize, random(END as u64) as i64);
        let mut seek = |to, position| {
            positions[index] = position;
            consumer.seek(TOPIC, index as i32, to).unwrap();
        };
        match random(100) {
            0 => stub.cut_connections(),
            1..3 => seek(Start::Beginning, 0),
            3..5 => seek(Start::End, END),
            5..15 => seek(Start::Offset(offset), offset),
            15..20 => paused[index] = consumer.pause(TOPIC, index as i32).is_ok(),
            20..35 => paused[index] = consumer.resume(TOPIC, index as i32).is_err(),
            _ if (0..4).any(|index| !paused[index] && positions[index] < END) => {
                let batch = next_batch(&mut consumer).await;
                let index = batch.partition() as usize;
                assert!(!paused[index], "{batch:?}");
                assert!(batch.records().map(|record| record.offset()).eq(positions[index]..batch.next_offset()));
                positions[index] = batch.next_offset();
            }
            _ => {}
        }
    }
}
