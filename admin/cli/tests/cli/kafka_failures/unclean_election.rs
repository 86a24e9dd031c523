//! An unclean election takes acknowledged records out of open transactions, and another writer fills their offsets.
//!
//! No client can bring those records back, but none may report success.

use fencepost_harness::java::NewRecord;
use fencepost_harness::{Flavor, RawProducer};

use super::job::{Job, PATIENT, PROGRAMS, Size};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols, visible_numbers};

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
    for verb in ["commit", "status", "salvage"] {
        let flags: &[&str] = if verb == "salvage" { &["--yes"] } else { &[] };
        let ran = writer.run(verb, flags).await;
        assert!(matches!(ran.code, Some(3 | 4)), "half of the token's records are gone: {ran:#?}");
    }

    // What a failed program has left open would hold Java's consumer back.
    for id in jobs.iter().map(|job| &job.name).chain([&writer.id]) {
        RawProducer::init(&cluster.bootstrap(), id).await;
    }
    assert!(writer.visible().await.iter().all(|number| number % 2 == 1));
    for (job, ran) in jobs.iter().zip(endings) {
        if ran.code == Some(0) {
            job.assert_each_record_is_visible_once().await;
        } else {
            println!("{} failed: {ran:#?}", job.name);
            let visible = visible_numbers(&cluster, &output, &job.name).await;
            assert!(visible.is_sorted_by(|lower, higher| lower < higher), "{visible:?}");
        }
    }
}
