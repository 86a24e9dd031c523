//! The brokers throttle a program's writes and its reads, and its deadlines stay at their defaults.

use fencepost_harness::java::NewRecord;
use fencepost_harness::{Flavor, unique};

use super::job::{Job, PROGRAMS, Size};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols};

/// A broker allows a burst of about ten seconds' worth, and each partition's share of the input is more than that.
const BYTES_PER_SECOND: f64 = 15_000.0;
const SIZE: Size = Size { padding: 2000, ..Size::SMALL };

under_both_protocols!(throttled_programs_finish);

async fn throttled_programs_finish(flavor: Flavor) {
    let cluster = three_brokers(flavor).start().await;
    let limited_client_id = async || {
        let client_id = unique("limited");
        cluster.set_quota(&client_id, "producer_byte_rate", BYTES_PER_SECOND).await;
        cluster.set_quota(&client_id, "consumer_byte_rate", BYTES_PER_SECOND).await;
        format!("-Xclient.id={client_id}")
    };

    let job = async |program| {
        let output = cluster.topic_on(&[&[2, 3], &[2, 1]]).await;
        let mut job = Job::new(&cluster, program, unique("job"), &output, SIZE).await;
        job.start_with(&[&limited_client_id().await]);
        job.next_commit().await.release().await;
        let commit = job.next_commit().await;
        job.kill().await;
        drop(commit);
        job.start();
        job.assert_succeeds().await;
        assert!(job.was_throttled());
    };
    let resume = async {
        let writer = KilledWriter::new(&cluster, unique("writer"), &cluster.topic(2).await).await;
        // Reading from the writer's records to its markers would take minutes.
        let others = (0..60).map(|number| NewRecord::new("x".repeat(100_000)).partition(number % 2));
        cluster.write(&writer.topic, others).await;
        let client_id = limited_client_id().await;
        for verb in ["commit", "status"] {
            assert_eq!(writer.run(verb, &[&client_id]).await.exits(0).json()["outcome"], "committed");
        }
        writer.assert_each_record_is_visible_once().await;
    };
    tokio::join!(job(PROGRAMS[0]), job(PROGRAMS[1]), resume);
}
