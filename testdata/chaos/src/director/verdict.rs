//! Reading the logs after a run, and judging it.

use std::process::ExitCode;

use fencepost_harness::history::PartitionLog;
use fencepost_harness::java::Isolation;
use tokio::time::{Duration, Instant, sleep};

use super::ledger::Ledger;
use super::{POLL, Run};
use crate::plan::{CLAIMS, MOST_PARTITIONS, TOPICS, WRITERS, WRITTEN, log_index};

/// What the veteran reports, the level that it may never pass, and by how much it may rise once it is warm.
const USAGE: [(&str, usize, usize); 3] = [("KiB of heap", 2048, 256), ("tasks", 96, 12), ("sockets", 56, 8)];
/// Connections are made on demand, as leaders and coordinators move, which takes a quarter of this many rounds.
const ROUNDS_FOR_A_TREND: u64 = 12;

/// It covers the timeout of a transaction that a zombie left, and the broker's search for it.
const SETTLING: Duration = Duration::from_secs(90);

/// The raw logs of a topic, once every transaction in them has ended or has had the time to.
pub(super) async fn settled(run: &Run, topic: &str) -> Vec<PartitionLog> {
    let (partitions, deadline, mut logs) = (run.ledger().partitions, Instant::now() + SETTLING, Vec::new());
    while logs.len() < partitions {
        match PartitionLog::new(run.cluster.batches(topic, logs.len() as i32).await) {
            log if log.has_open_transaction() && Instant::now() < deadline => sleep(POLL * 10).await,
            log => logs.push(log),
        }
    }
    logs.resize_with(MOST_PARTITIONS, PartitionLog::default);
    logs
}

/// The raw logs of every topic. What Java's client sees of them goes into the history.
pub(super) async fn gather(run: &Run) -> Vec<PartitionLog> {
    let (cluster, mut logs) = (&run.cluster, Vec::new());
    let mut by_java = vec![Vec::new(); TOPICS.len() * MOST_PARTITIONS];
    for topic in TOPICS {
        logs.extend(settled(run, topic).await);
        for record in cluster.read(topic, Isolation::ReadCommitted).await {
            by_java[log_index(topic, record.partition)].push(record.text());
        }
    }
    for writer in 0..WRITERS {
        let offset = cluster.group_offset(&format!("writer-{writer}"), WRITTEN, 0).await;
        run.ledger().history.final_offset(writer as u64, offset);
    }

    let deadline = Instant::now() + SETTLING;
    let is_behind = || run.ledger().read.iter().zip(&by_java).any(|(ours, theirs)| ours.len() < theirs.len());
    while is_behind() && Instant::now() < deadline {
        sleep(POLL).await;
    }
    let mut ledger = run.ledger();
    for (topic, logs) in TOPICS.iter().zip(by_java.chunks(MOST_PARTITIONS)) {
        ledger.counts.insert(format!("records visible in {topic}"), logs.iter().map(|log| log.len() as u64).sum());
    }
    ledger.history.read(by_java);
    logs
}

pub(super) fn judge(ledger: &mut Ledger, logs: &[PartitionLog]) -> Vec<String> {
    let has_trend = ledger.counted("rounds") >= ROUNDS_FOR_A_TREND;
    let Ledger { history, feeds, jobs, read, usage, .. } = ledger;
    history.read(std::mem::take(read));
    for feeds in [feeds.sunk, feeds.piped] {
        for (feeds, job) in feeds.into_iter().zip(&*jobs) {
            feeds.into_iter().zip(job.positions).for_each(|(feed, end)| history.fed(feed, end as u64));
        }
    }
    for (index, (name, ceiling, room)) in USAGE.into_iter().enumerate() {
        let quarters @ [_, early, _, late] = medians(usage, index);
        if let Some(level) = quarters.into_iter().find(|level| *level > ceiling) {
            history.fault(format!("the veteran has {level} {name}"));
        }
        if has_trend && late > early + room {
            history.fault(format!("the veteran went from {early} {name} to {late}"));
        }
    }
    history.check(logs)
}

pub(super) fn report(ledger: &Ledger, faults: Vec<String>) -> ExitCode {
    for (name, count) in &ledger.counts {
        println!("{count:8} {name}");
    }
    for claim in CLAIMS {
        println!("{:8} claims of {claim:?}", ledger.history.count(claim));
    }
    for (index, (name, ..)) in USAGE.into_iter().enumerate() {
        let most = ledger.usage.iter().map(|sample| sample[index]).max().unwrap_or(0);
        println!("the veteran's {name} by quarter: {:?}, and {most} at most", medians(&ledger.usage, index));
    }
    for fault in faults.iter().take(20) {
        println!("wrong: {fault:.1000}");
    }
    if faults.is_empty() {
        println!("passed");
        return ExitCode::SUCCESS;
    }
    println!("failed, with {} things wrong", faults.len());
    ExitCode::FAILURE
}

/// The median of one measure in each quarter of the storm.
fn medians(samples: &[[usize; 3]], index: usize) -> [usize; 4] {
    std::array::from_fn(|quarter| {
        let samples = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
        let mut values: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
        values.sort_unstable();
        values.get(values.len() / 2).copied().unwrap_or(0)
    })
}
