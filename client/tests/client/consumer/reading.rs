//! We read what Java writes.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use fencepost_client::{Assignment, Batch, Consumer, ErrorClass, ErrorKind, Start};
use fencepost_harness::java::{self, CODECS, JavaRecord, NewRecord};
use fencepost_harness::{Cluster, Flavor, on_every_broker, patiently, unique};

use super::{all_batches, all_values, assert_says, builder, connect, next_error, next_values, values};

/// Goes through the owned form, and checks the borrowed and the shared one against it.
fn as_java_sees(batch: &Batch) -> Vec<JavaRecord> {
    let records = batch.records().map(|view| {
        let record = view.to_owned();
        assert_eq!((view.key_bytes().as_ref(), view.value_bytes().as_ref()), (record.key(), record.value()));
        assert!(view.headers().eq(record.headers()));
        let headers = record.headers().map(|header| (header.key().into(), header.value().map(|v| v.to_vec().into())));
        JavaRecord {
            partition: batch.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().cloned(),
            value: record.value().cloned(),
            headers: headers.collect(),
        }
    });
    records.collect()
}

on_every_broker! {
    async fn every_codec_reads_as_it_does_in_java(cluster) {
        let topic = cluster.topic_with(2).set("retention.ms", -1).create().await;
        for codec in CODECS {
            let odd = [
                NewRecord::new("value").key("key").header("twice", "1").null_header("clé").header("twice", ""),
                NewRecord::default().timestamp(0),
                NewRecord::new("").key(""),
            ];
            // Several blocks in each framed codec.
            let large = (0..12).map(|n| NewRecord::new((0..6000).map(|i| (i * n).to_string()).collect::<String>()));
            let records = odd.map(|record| record.partition(0)).into_iter().chain(large.map(|r| r.partition(1)));
            java::write(&cluster.bootstrap(), &topic, codec, records).await;
        }

        let mut consumer = builder(cluster.bootstrap()).await.until_end(true).assign([&topic]).await.unwrap();
        let mut batches = all_batches(&mut consumer).await;
        batches.sort_by_key(Batch::partition);
        let ours: Vec<_> = batches.iter().flat_map(as_java_sees).collect();
        assert_eq!((ours.len(), batches.iter().map(Batch::len).sum()), (75, 75));
        assert!(ours == cluster.committed(&topic).await);
        assert_eq!((ours[1].timestamp, &ours[1].value, ours[2].value.as_deref()), (0, &None, Some(&[][..])));
        let keys: Vec<_> = ours[0].headers.iter().map(|(key, _)| key).collect();
        assert_eq!(keys, ["twice", "clé", "twice"]);
        assert!(batches.iter().all(|batch| batch.topic() == topic && batch.leader_epoch() == Some(0)));
    }

    async fn records_written_later_arrive(cluster) {
        let topic = cluster.topic(1).await;
        cluster.write(&topic, ["before"]).await;
        let mut consumer = builder(cluster.bootstrap()).await.start(Start::End).assign([&topic]).await.unwrap();
        for value in ["one", "two"] {
            cluster.write(&topic, [value]).await;
            assert_eq!(next_values(&mut consumer).await, [value]);
        }
    }
}

#[fencepost_harness::test]
async fn what_cannot_be_assigned_is_named() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, missing) = (cluster.topic(2).await, unique("missing"));
    let builder = builder(cluster.bootstrap()).await;
    let cases = [
        (Assignment::topic(&missing), ErrorKind::UnknownTopic, "does not exist"),
        (Assignment::partition(&topic, 2), ErrorKind::UnknownTopic, "no partition 2: it has 2"),
        (Assignment::partition(&topic, -1), ErrorKind::UnknownTopic, "no partition -1"),
        (Assignment::topic("two words"), ErrorKind::InvalidInput, "not a topic name"),
        (Assignment::topic(&topic).start(Start::Offset(-2)), ErrorKind::InvalidInput, "-2 is not an offset"),
        (Assignment::topic(&topic).until(-1), ErrorKind::InvalidInput, "-1 is not an offset"),
    ];
    for (assignment, kind, words) in cases {
        let error = builder.clone().assign([assignment]).await.unwrap_err();
        assert_eq!((error.kind(), error.class()), (kind, ErrorClass::Fatal), "{error}");
        assert_says(&error, &[words]);
    }
}

#[fencepost_harness::test]
async fn a_whole_topic_includes_partitions_that_the_client_had_not_seen() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, client) = (cluster.topic(1).await, connect(cluster.bootstrap()).await);
    let topic = client.topic(&name).await.unwrap();
    cluster.grow_topic(&name, 2).await;
    let consumer = Consumer::builder(&client).assign([&topic]).await.unwrap();
    assert_eq!(consumer.partitions(), [(name.clone(), 0), (name, 1)]);
}

#[fencepost_harness::test]
async fn a_batch_over_the_decompression_limit_names_the_setting_and_can_be_skipped() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(1).await;
    java::write(&cluster.bootstrap(), &topic, "zstd", ["x".repeat(200_000), "beside".to_owned()]).await;
    java::write(&cluster.bootstrap(), &topic, "zstd", ["after"]).await;
    let builder = builder(cluster.bootstrap()).await.until_end(true).max_decompressed_bytes(100_000);
    let mut consumer = builder.assign([&topic]).await.unwrap();

    let error = next_error(&mut consumer).await;
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_says(&error, &[&topic, "partition 0", "max_decompressed_bytes", "100000", "seek to offset 2"]);
    consumer.seek(&topic, 0, Start::Offset(2)).unwrap();
    assert_eq!(all_values(&mut consumer).await, ["after"]);
}

#[fencepost_harness::test]
async fn budgets_below_one_batch_still_let_every_batch_through() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let topic = cluster.topic(3).await;
    for round in 0..3 {
        cluster.write(&topic, (0..3).map(|n| NewRecord::new(format!("{n}{round}")).partition(n))).await;
    }
    let builder = builder(cluster.bootstrap()).await.until_end(true);
    let builders = [
        builder.clone().prefetch_bytes(0),
        builder.clone().partition_fetch_bytes(0),
        builder.fetch_max_bytes(100).fetch_min_bytes(usize::MAX).fetch_max_wait(Duration::from_millis(5)),
    ];
    for builder in builders {
        let mut read = all_values(&mut builder.assign([&topic]).await.unwrap()).await;
        read.sort_by_key(|value| value.as_bytes()[0]);
        assert_eq!(read, ["00", "01", "02", "10", "11", "12", "20", "21", "22"]);
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

#[fencepost_harness::test]
async fn a_consumer_works_on_a_thread_with_no_runtime() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, group) = (cluster.topic(1).await, unique("group"));
    cluster.write(&topic, ["a", "b"]).await;
    let assigning = builder(cluster.bootstrap()).await.group(&group).assign([Assignment::topic(&topic)]);
    let (done, result) = tokio::sync::oneshot::channel();
    let work = async move {
        let mut consumer = assigning.await?;
        let batch = consumer.recv().await?.unwrap();
        consumer.mark(&batch);
        consumer.commit().await?;
        consumer.watermarks(batch.topic(), 0).await.map(|watermarks| (values(&batch), watermarks.high()))
    };
    thread::spawn(move || done.send(block_on(work)));
    let (read, high) = patiently("the thread", result).await.unwrap().unwrap();
    assert_eq!((read, high), (vec!["a".to_owned(), "b".to_owned()], 2));
    assert_eq!(cluster.group_offsets(&group).await, [((topic, 0), 2)].into());
}
