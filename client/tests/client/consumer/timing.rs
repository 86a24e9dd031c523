//! Starting at a time, and how far behind a consumer is.

use fencepost_client::{Assignment, ErrorKind, Start};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{eventually, on_every_broker};

use super::{all_values, builder, next_values};

on_every_broker! {
    [v2, kafka28]

    async fn a_time_gives_the_first_record_that_late_or_else_the_end(cluster) {
        let topic = cluster.topic(1).await;
        let records = [("a", 100), ("b", 200), ("c", 300)].map(|(value, at)| NewRecord::new(value).timestamp(at));
        cluster.write(&topic, records).await;
        let builder = builder(cluster.bootstrap()).await.until_end(true);
        let late = builder.clone().assign([Assignment::topic(&topic).start(Start::Time(301))]).await.unwrap();
        assert_eq!(late.position(&topic, 0), Some(3));

        let mut consumer = builder.start(Start::Time(101)).assign([&topic]).await.unwrap();
        assert_eq!(all_values(&mut consumer).await, ["b", "c"]);
        consumer.seek(&topic, 0, Start::Time(300)).unwrap();
        assert_eq!(all_values(&mut consumer).await, ["c"]);
        consumer.seek(&topic, 0, Start::Time(301)).unwrap();
        assert_eq!((all_values(&mut consumer).await.len(), consumer.position(&topic, 0)), (0, Some(3)));
        assert_eq!(consumer.seek(&topic, 0, Start::Time(-1)).unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    async fn lag_counts_what_is_readable_and_not_yet_returned(cluster) {
        let topic = cluster.topic(1).await;
        cluster.write(&topic, ["a", "b"]).await;
        let mut consumer = builder(cluster.bootstrap()).await.assign([&topic]).await.unwrap();
        cluster.write(&topic, ["c"]).await;
        eventually("a lag of three", || async { consumer.lag(&topic, 0) == Some(3) }).await;
        assert_eq!(next_values(&mut consumer).await, ["a", "b"]);
        assert_eq!((consumer.lag(&topic, 0), consumer.lag(&topic, 1)), (Some(1), None));
    }
}
