//! A lone broker is killed, and stays away until the open transactions are overdue.
//!
//! With a quick scan for timeouts it may abort them before it has loaded its metadata, and then skips their markers.

use std::time::Duration;

use fencepost_harness::{Cluster, Flavor, unique};

use super::job::{Failure, Job, PROGRAMS, Size};
use super::under_both_protocols;

/// The restart comes at the first commit. Hundreds more would outlast the harness's patience on a busy machine.
const SIZE: Size = Size { transactions: 30, records_in_each: 400, padding: 0 };
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(4);

/// Whether a restart loses a marker is a race inside the broker.
const RESTARTS: usize = 3;

const TIMED_OUT: Failure = Failure { exit: 1, cause: "it is aborted" };

under_both_protocols!(each_record_lands_once_through_a_restart);

async fn each_record_lands_once_through_a_restart(flavor: Flavor) {
    let scan_interval = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
    let cluster = Cluster::builder(flavor).set(scan_interval, 500).start().await;
    for _ in 0..RESTARTS {
        let mut jobs = Vec::new();
        for program in PROGRAMS {
            let mut job = Job::new(&cluster, program, unique("job"), &cluster.topic(2).await, SIZE).await;
            job.start_with(&["--timeout=2m", &format!("-Xtransaction.timeout.ms={}", TRANSACTION_TIMEOUT.as_millis())]);
            jobs.push(job);
        }
        let [load, copy] = &mut jobs[..] else { unreachable!() };
        let commits = tokio::join!(load.next_commit(), copy.next_commit());

        // A broker cannot register again until its last session has ended, which takes as long as that timeout.
        cluster.kill(1).await;
        drop(commits);
        cluster.start(1).await;

        for job in &mut jobs {
            job.assert_succeeds_after_at_most_a_repair("abort", &[TIMED_OUT, Failure::LOST_MARKER]).await;
        }
    }
}
