//! An unclean election takes acknowledged records out of open transactions, and another writer fills their offsets.
//!
//! No client can bring those records back, but none may report success.

use fencepost_harness::java::NewRecord;
use fencepost_harness::{Flavor, RawProducer};

use super::job::{Failure, Job, PATIENT, PROGRAMS, Size, assert_failed_with};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols, visible_numbers};

/// Each job's first transaction is committed without the records that were cut, so another run would not mend it.
const LOSS: Failure = Failure { exit: 3, cause: "has lost records of the transaction in an unclean election" };

under_both_protocols!(lost_records_are_never_reported_as_committed);

async fn lost_records_are_never_reported_as_committed(flavor: Flavor) {
    let cluster = three_brokers(flavor).set("min.insync.replicas", 1).start().await;
    for topic in ["__transaction_state", "__consumer_offsets"] {
        for partition in 0..3 {
            cluster.move_replicas(topic, partition, &[1]).await;
        }
    }
    let output = cluster.topic_on(&[&[2, 3], &[1, 3]]).await;
    let mut jobs = Vec::new();
    for program in PROGRAMS {
        jobs.push(Job::new(&cluster, program, cluster.group_on(1).await, &output, Size::SMALL).await);
    }
    cluster.write(&output, [NewRecord::new("replicated").partition(0)]).await;

    cluster.stop_followers(&output, 0).await;
    let writer = KilledWriter::new(&cluster, cluster.transactional_id_on(1).await, &output).await;
    let mut commits = Vec::new();
    for job in &mut jobs {
        job.start_with(PATIENT);
        commits.push(job.next_commit().await);
    }
    cluster.elect_unclean(&output, 0).await;
    let fillers = cluster.write(&output, (0..200).map(|_| NewRecord::new("filler").partition(0))).await;
    assert_eq!(fillers[0].offset, 1);

    for commit in commits {
        commit.release().await;
    }
    let mut endings = Vec::new();
    for job in &mut jobs {
        endings.push(job.end().await);
    }
    for verb in ["commit", "status"] {
        let ran = writer.run(verb, &[]).await;
        let document = ran.exits(3).says("lost 2 of its 4 records").json();
        assert_eq!(document["outcome"], "torn", "{document:#}");
        assert_eq!(document["missing_records"], 2, "{document:#}");
        assert_eq!(document["partitions"][0]["finding"], "truncated", "{document:#}");
    }
    let salvage = writer.run("salvage", &["--yes"]).await.exits(3).says("2 of its 4 records");
    assert_eq!(salvage.json()["outcome"], "lost", "{salvage:#?}");

    // What a failed program has left open would hold Java's consumer back.
    for id in jobs.iter().map(|job| &job.name).chain([&writer.id]) {
        RawProducer::init(&cluster.bootstrap(), id).await;
    }
    assert!(writer.visible().await.iter().all(|number| number % 2 == 1));
    for (job, ran) in jobs.iter().zip(endings) {
        if ran.code == Some(0) {
            job.assert_each_record_is_visible_once().await;
        } else {
            assert_failed_with(&ran, &[LOSS]);
            let visible = visible_numbers(&cluster, &output, &job.name).await;
            assert!(visible.is_sorted_by(|lower, higher| lower < higher), "{visible:?}");
        }
    }
}
