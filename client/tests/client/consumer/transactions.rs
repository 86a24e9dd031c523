//! What each isolation level shows, and where reading ends.

use fencepost_client::{Assignment, Isolation, Start};
use fencepost_harness::java::JavaProducer;
use fencepost_harness::{Cluster, on_every_broker, unique};

use super::{all_values, builder, next_values};

/// One producer commits offsets 0 and 1, aborts 3 and 4, and commits 6. The markers are at 2, 5 and 7.
async fn commit_abort_commit(cluster: &Cluster) -> (String, JavaProducer) {
    let (topic, producer) = (cluster.topic(1).await, JavaProducer::init(&cluster.bootstrap(), &unique("id")).await);
    for (values, commit) in [(&["a", "b"][..], true), (&["lost", "too"], false), (&["c"], true)] {
        producer.begin().await;
        producer.send(&topic, values).await;
        producer.flush().await;
        if commit { producer.commit().await } else { producer.abort().await }
    }
    assert_eq!(cluster.committed_values(&topic).await, ["a", "b", "c"]);
    (topic, producer)
}

on_every_broker! {
    async fn only_uncommitted_readers_see_aborted_and_open_transactions(cluster) {
        let (topic, producer) = commit_abort_commit(cluster).await;
        producer.begin().await;
        producer.send(&topic, ["open"]).await;
        producer.flush().await;
        cluster.write(&topic, ["behind"]).await;

        let builder = builder(cluster.bootstrap()).await;
        let to_the_end = builder.clone().until_end(true);
        let mut committed = to_the_end.clone().assign([&topic]).await.unwrap();
        assert_eq!(all_values(&mut committed).await, ["a", "b", "c"]);
        assert_eq!(committed.position(&topic, 0), Some(8));
        let marks = committed.watermarks(&topic, 0).await.unwrap();
        assert_eq!((marks.log_start(), marks.last_stable(), marks.high()), (0, 8, 10));
        assert_eq!(committed.seen_watermarks(&topic, 0), Some(marks));

        let mut everything = to_the_end.isolation(Isolation::ReadUncommitted).assign([&topic]).await.unwrap();
        assert_eq!(all_values(&mut everything).await, ["a", "b", "lost", "too", "c", "open", "behind"]);

        let mut waiting = builder.start(Start::End).assign([&topic]).await.unwrap();
        producer.commit().await;
        assert_eq!(next_values(&mut waiting).await, ["open"]);
        assert_eq!(next_values(&mut waiting).await, ["behind"]);
    }

    async fn every_range_ends_even_on_markers_and_aborted_records(cluster) {
        let (topic, _producer) = commit_abort_commit(cluster).await;
        // With one batch to a fetch, the list of aborted transactions has to be right from every starting point.
        for fetch_bytes in [1, 1 << 20] {
            for (start, until) in (0..=8).flat_map(|start| (start..=8).map(move |until| (start, until))) {
                let range = Assignment::topic(&topic).start(Start::Offset(start)).until(until);
                let builder = builder(cluster.bootstrap()).await.partition_fetch_bytes(fetch_bytes);
                let mut consumer = builder.assign([range]).await.unwrap();
                let visible = [(0, "a"), (1, "b"), (6, "c")].into_iter();
                let expected: Vec<_> = visible.filter(|(at, _)| (start..until).contains(at)).map(|(_, v)| v).collect();
                assert_eq!(all_values(&mut consumer).await, expected, "{start}..{until}");
                assert_eq!(consumer.position(&topic, 0), Some(until));
            }
        }
    }
}
