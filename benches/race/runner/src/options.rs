//! The command line.

use std::fs::File;
use std::path::PathBuf;

use lexopt::prelude::*;
use race_workload::Result;

use crate::chart::CHARTED;
use crate::peers::{PEERS, Peer};
use crate::workloads::{WORKLOADS, Workload};

const USAGE: &str = "\
Starts Apache Kafka, runs each client against it, checks the work and prints the medians.

Usage: race [OPTIONS]

  --workloads A,B  The workloads to run [default: all]
  --peers A,B      The clients to run [default: all]
  --scale X        Multiplies the number of transactions [default: 1]
  --rounds N       How often each client runs each workload [default: 3]
  --json FILE      Also saves the figures of every run
  --chart FILE     Also draws the main workloads as an SVG
  --no-build       Runs the clients as they were last built";

pub struct Options {
    pub workloads: Vec<Workload>,
    pub peers: Vec<Peer>,
    pub scale: f64,
    pub rounds: usize,
    pub json: Option<PathBuf>,
    pub chart: Option<PathBuf>,
    pub build: bool,
}

impl Options {
    /// Nothing, if all that was asked for is help.
    pub fn from_arguments() -> Result<Option<Self>> {
        let (workloads, peers) = (WORKLOADS.to_vec(), PEERS.to_vec());
        let mut options = Self { workloads, peers, scale: 1.0, rounds: 3, json: None, chart: None, build: true };
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("workloads") => options.workloads = choose(&parser.value()?.string()?, WORKLOADS, |it| it.name)?,
                Long("peers") => options.peers = choose(&parser.value()?.string()?, PEERS, |it| it.name)?,
                Long("scale") => options.scale = parser.value()?.parse()?,
                Long("rounds") => options.rounds = parser.value()?.parse()?,
                Long("json") => options.json = Some(parser.value()?.into()),
                Long("chart") => options.chart = Some(parser.value()?.into()),
                Long("no-build") => options.build = false,
                Short('h') | Long("help") => {
                    let (workloads, peers) = (names(WORKLOADS, |it| it.name), names(PEERS, |it| it.name));
                    println!("{USAGE}\n\nWorkloads: {workloads}\nPeers: {peers}");
                    return Ok(None);
                }
                other => return Err(format!("{}; --help lists the options", other.unexpected()).into()),
            }
        }
        if !(options.scale > 0.0 && options.scale.is_finite()) || options.rounds == 0 {
            return Err("--scale and --rounds must be numbers above zero".into());
        }
        options.workloads.retain(|workload| options.peers.iter().any(|peer| (peer.enters)(workload)));
        if options.workloads.is_empty() {
            return Err("none of these peers takes part in any of these workloads".into());
        }
        if options.chart.is_some() && !options.workloads.iter().any(|workload| CHARTED.contains(&workload.name)) {
            return Err(format!("--chart needs one of the workloads {}", CHARTED.join(", ")).into());
        }
        for path in options.json.iter().chain(&options.chart) {
            let opened = File::options().append(true).create(true).open(path);
            opened.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(Some(options))
    }
}

fn choose<T: Copy>(list: &str, known: &[T], name: fn(&T) -> &str) -> Result<Vec<T>> {
    let find = |wanted| {
        let found = known.iter().find(|it| name(it) == wanted).copied();
        found.ok_or_else(|| format!("there is no {wanted:?}; choose among {}", names(known, name)).into())
    };
    list.split(',').map(find).collect()
}

fn names<T>(known: &[T], name: fn(&T) -> &str) -> String {
    known.iter().map(name).collect::<Vec<_>>().join(", ")
}
