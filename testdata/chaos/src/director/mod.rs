//! The process that starts the cluster and the clients, deals the faults, and judges the result.

mod broker_faults;
mod client_faults;
mod ledger;
mod process;
mod verdict;

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fencepost_client::GroupProtocol;
use fencepost_harness::{Cluster, Dice, Flavor, eventually};
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::ledger::Ledger;
use self::process::Process;
use crate::options::{Options, Protocols};
use crate::plan::{FIRST_PARTITIONS, OPERATOR, PIPELINES, Phase, SINKS, SUNK, TOPICS, VETERAN, WRITERS};

const POLL: Duration = Duration::from_millis(20);

struct Run {
    options: Options,
    cluster: Cluster,
    ledger: Arc<Mutex<Ledger>>,
    started: Instant,
}

pub(crate) fn run(options: Options) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(async {
        let run = Arc::new(Run::start(options).await);
        // The harness panics when it has waited too long, and the counts so far help to tell why.
        let local = tokio::task::LocalSet::new();
        let played = local.run_until(local.spawn_local(play(run.clone()))).await;
        let faults = played.unwrap_or_else(|_| vec!["the run could not be finished".to_owned()]);
        run.cluster.node_ids().for_each(|node| run.keep_log(node));
        verdict::report(&run.ledger(), faults)
    })
}

async fn play(run: Arc<Run>) -> Vec<String> {
    let mut dice = Dice::new(run.options.seed);
    let veteran = Process::start(&run, VETERAN, dice.roll());
    let operator = Process::start(&run, OPERATOR, dice.roll());
    let [writers, sinks, pipelines] = [("writer", WRITERS), ("sink", SINKS), ("pipeline", PIPELINES)]
        .map(|(workload, count)| (0..count).map(|number| format!("{workload}-{number}")).collect::<Vec<_>>());
    let mortals = [&writers[1..], &sinks[1..], &pipelines[1..]].concat();
    let supervisors = mortals.iter().map(|role| client_faults::supervise(run.clone(), role.clone(), dice.roll()));
    let supervisors: JoinSet<_> = supervisors.collect();

    let commits = writers.iter().chain(&sinks).map(|role| format!("commits of {role}"));
    let work: Vec<_> = commits.chain(pipelines.iter().map(|role| format!("batches through {role}"))).collect();
    let storm_began = Instant::now();
    run.await_work(&work[..1]).await;
    for round in 0.. {
        let before = run.counts(&work);
        broker_faults::round(&run, &mut dice, round).await;
        run.await_counts_above(&work, &before).await;
        run.ledger().count("rounds");
        if storm_began.elapsed() >= run.options.duration {
            break;
        }
    }
    let struck = mortals.iter().flat_map(|role| [format!("kills of {role}"), format!("freezes of {role}")]);
    let struck: Vec<_> = struck.collect();
    run.await_counts_above(&struck, &vec![0; struck.len()]).await;

    run.enter(Phase::Clearing);
    await_end(supervisors.join_all().await.into_iter().flatten().collect()).await;
    await_end(vec![operator]).await;
    run.enter(Phase::Calm);
    await_end(mortals.iter().map(|role| Process::start(&run, role, dice.roll())).collect()).await;
    run.await_counts_above(&["last lives in the veteran".to_owned()], &[2]).await;
    // The sinks' last records came after the other instances had looked up their end.
    verdict::settled(&run, SUNK).await;
    await_end(vec![Process::start(&run, &pipelines[1], dice.roll())]).await;

    let logs = verdict::gather(&run).await;
    run.enter(Phase::Over);
    await_end(vec![veteran]).await;
    verdict::judge(&mut run.ledger(), &logs)
}

async fn await_end(processes: Vec<Process>) {
    for process in processes {
        eventually(format!("{} to end", process.name()), || async { process.has_ended() }).await;
    }
}

impl Run {
    async fn start(options: Options) -> Self {
        let group_protocol = [GroupProtocol::Classic, GroupProtocol::Consumer][(options.seed % 2) as usize];
        println!(
            "seed {}, transaction protocol {:?}, group protocol {group_protocol:?}",
            options.seed, options.protocols
        );
        let started = Instant::now();
        let cluster = Cluster::builder(if options.protocols == Protocols::V1 { Flavor::V1 } else { Flavor::V2 })
            .nodes(3)
            .set("default.replication.factor", 3)
            .set("min.insync.replicas", 2)
            .set("group.consumer.min.session.timeout.ms", 4000)
            .set("group.consumer.session.timeout.ms", 4000)
            .set("group.consumer.heartbeat.interval.ms", 500)
            .start()
            .await;
        for topic in TOPICS {
            cluster.topic_with(FIRST_PARTITIONS as i32).name(topic).create().await;
        }
        let run = Self { options, cluster, ledger: Arc::new(Mutex::new(Ledger::new(group_protocol))), started };
        run.enter(Phase::Storm);
        run
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, phase: Phase) {
        self.say(format_args!("{phase:?}"));
        self.ledger().phase = phase;
    }

    /// Counts a fault of this kind.
    fn strike(&self, kind: &str, detail: impl Display) {
        self.say(format_args!("{kind}: {detail}"));
        self.ledger().count(kind);
    }

    fn say(&self, what: impl Display) {
        eprintln!("{:7.1} s  {what}", self.started.elapsed().as_secs_f64());
    }

    fn counts(&self, names: &[String]) -> Vec<u64> {
        names.iter().map(|name| self.ledger().counted(name)).collect()
    }

    /// Waits until there is more of each than now.
    async fn await_work(&self, names: &[String]) {
        self.await_counts_above(names, &self.counts(names)).await;
    }

    async fn await_counts_above(&self, names: &[String], floors: &[u64]) {
        for (name, floor) in names.iter().zip(floors) {
            eventually(format!("more than {floor} {name}"), || async { self.ledger().counted(name) > *floor }).await;
        }
    }

    /// A node's log starts afresh with the node.
    fn keep_log(&self, node: i32) {
        if let Some(logs) = &self.options.logs {
            let name = format!("node-{node}-until-{:06}.log", self.started.elapsed().as_millis());
            std::fs::write(logs.join(name), self.cluster.log(node)).expect("a log can be written");
        }
    }
}
