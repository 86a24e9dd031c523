//! Races Kafka clients against one broker and checks what each of them did. `docs/benchmarks.md` has the method.

mod audit;
mod chart;
mod child;
mod corpus;
mod course;
mod figures;
mod floor;
mod log;
mod options;
mod peers;
mod standings;
mod venue;
mod workloads;

use std::fs;
use std::process::ExitCode;

use race_workload::Result;
use serde_json::{Value, json};

use course::Course;
use options::Options;
use peers::FENCEPOST;
use standings::{Entry, Standings};
use venue::Venue;
use workloads::Workload;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Err(error) = run().await {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run() -> Result<()> {
    let Some(options) = Options::from_arguments()? else { return Ok(()) };
    if cfg!(debug_assertions) {
        return Err("the race needs an optimized build; add --release".into());
    }
    if options.build {
        // fencepost lays out every course, whether or not it races.
        for peer in options.peers.iter().filter(|peer| peer.name != FENCEPOST.name).chain([&FENCEPOST]) {
            peer.build().await.map_err(|error| format!("cannot build {}: {error}", peer.name))?;
        }
    }

    let machine = machine()?;
    println!("{machine}; medians of {}\n", options.rounds);
    let mut results = Vec::new();
    for workloads in options.workloads.chunk_by(Workload::shares_a_broker_with) {
        let cluster = Venue::open(&workloads[0]).await;
        for workload in workloads {
            let standings = race(&cluster, workload.scaled(options.scale), &options).await?;
            println!("{standings}");
            results.push(standings);
            save(&options, &machine, &results)?;
        }
    }

    let failed = results.iter().flat_map(|standings| &standings.entries).filter(|entry| entry.runs.is_err()).count();
    if failed == 0 { Ok(()) } else { Err(format!("{failed} of the entries above failed").into()) }
}

async fn race(cluster: &Venue, workload: Workload, options: &Options) -> Result<Standings> {
    let course = Course::lay_out(cluster, workload).await;
    let course = course.map_err(|error| format!("cannot set {} up: {error}", workload.name))?;
    let entrants = options.peers.iter().filter(|peer| (peer.enters)(&workload));
    let mut entries: Vec<_> = entrants.map(|&peer| Entry { peer, runs: Ok(Vec::new()) }).collect();

    for round in 0..options.rounds {
        // Each round starts with another peer, so that none always follows the same one.
        for turn in 0..entries.len() {
            let place = (round + turn) % entries.len();
            let entry = &mut entries[place];
            let Ok(runs) = &mut entry.runs else { continue };
            eprintln!("{}, round {}: {}", workload.name, round + 1, entry.peer.name);
            match course.run(entry.peer).await {
                Ok(figures) => runs.push(figures),
                Err(error) => entry.runs = Err(error.to_string()),
            }
        }
    }
    course.clear().await;
    Ok(Standings { workload, entries })
}

fn save(options: &Options, machine: &str, results: &[Standings]) -> Result<()> {
    let workloads: Value = results.iter().map(Standings::to_json).collect();
    let document = json!({ "machine": machine, "scale": options.scale, "workloads": workloads });
    for (path, text) in [(&options.json, format!("{document:#}\n")), (&options.chart, chart::draw(results))] {
        if let Some(path) = path {
            fs::write(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    Ok(())
}

/// The load is part of it, since figures from a busy machine mean little.
fn machine() -> Result<String> {
    let read = |path| fs::read_to_string(path).map_err(|error| format!("the race needs Linux's {path}: {error}"));
    let (processors, load) = (read("/proc/cpuinfo")?, read("/proc/loadavg")?);
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!("{} cores of {model}, at load {load}", std::thread::available_parallelism()?))
}
