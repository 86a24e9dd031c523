//! The broker that leads a program's output and coordinates its id and its group loses its controller.
//!
//! It goes on answering from its old state, and it is first in the bootstrap list. The work must be done without it.

use fencepost_harness::Flavor;

use super::job::{Failure, Job, PROGRAMS, Size};
use super::killed_writer::KilledWriter;
use super::{three_brokers, under_both_protocols};
use crate::program::{run, run_at};

const DEPOSED: i32 = 2;

/// Until the client has noticed, the deposed broker can refuse a write for its newer epoch.
const REFUSED_WRITE: Failure = Failure { exit: 1, cause: "INVALID_PRODUCER_EPOCH" };

under_both_protocols!(programs_move_to_the_healthy_brokers);

async fn programs_move_to_the_healthy_brokers(flavor: Flavor) {
    let cluster = three_brokers(flavor).start().await;
    for topic in ["__transaction_state", "__consumer_offsets"] {
        for partition in 0..3 {
            cluster.move_replicas(topic, partition, &[DEPOSED, 1, 3]).await;
        }
    }
    let new_output = async || cluster.topic_on(&[&[DEPOSED, 3, 1], &[3, 1, DEPOSED]]).await;
    let writer = KilledWriter::new(&cluster, cluster.transactional_id_on(DEPOSED).await, &new_output().await).await;
    let mut jobs = Vec::new();
    let mut commits = Vec::new();
    for is_restarted in [false, true] {
        for program in PROGRAMS {
            let name = cluster.group_on(DEPOSED).await;
            let mut job = Job::new(&cluster, program, name, &new_output().await, Size::SMALL).await;
            job.bootstrap_nodes = vec![DEPOSED, 1, 3];
            job.start_with(&["-Xtransaction.timeout.ms=600000"]);
            job.next_commit().await.release().await;
            jobs.push((job, is_restarted));
        }
    }
    for (job, _) in &mut jobs {
        commits.push(job.next_commit().await);
    }

    cluster.cut_off(DEPOSED).await;
    for (job, _) in jobs.iter_mut().filter(|(_, is_restarted)| *is_restarted) {
        job.kill().await;
        job.start();
    }
    // The programs that live on lose their connections, and commit again at the coordinator that they know.
    drop(commits);

    let bootstrap = [DEPOSED, 1, 3].map(|node| cluster.address(node).to_string()).join(",");
    run_at(&bootstrap, &["commit", &writer.token], "").await.exits(0);
    writer.assert_each_record_is_visible_once().await;
    for (job, is_restarted) in &mut jobs {
        if *is_restarted {
            job.assert_succeeds().await;
        } else {
            job.assert_succeeds_by_the_next_run(&[REFUSED_WRITE]).await;
        }
    }

    cluster.heal(DEPOSED).await;
    cluster.in_sync().await;
    for (job, _) in &jobs {
        job.assert_each_record_is_visible_once().await;
    }
    run(&cluster, &["find-hanging"]).await.exits(0);
}
