//! The result of one workload, as a table and as JSON.

use std::fmt;

use serde_json::{Value, json};

use crate::figures::Figures;
use crate::peers::{FENCEPOST, FLOOR, Peer};
use crate::workloads::Workload;

pub struct Standings {
    pub workload: Workload,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub peer: Peer,
    /// Every run, or why one of them failed.
    pub runs: Result<Vec<Figures>, String>,
}

impl Entry {
    pub fn median(&self) -> Option<Figures> {
        Figures::median(self.runs.as_deref().ok()?)
    }
}

impl Standings {
    /// CPU and rate as multiples of the best that any other client has in each.
    fn ratios(&self, figures: Figures) -> Option<(f64, f64)> {
        let rivals = self.entries.iter().filter(|entry| ![FENCEPOST.name, FLOOR.name].contains(&entry.peer.name));
        let rivals = rivals.filter_map(Entry::median);
        let cpu = rivals.clone().map(|rival| rival.cpu_ns_per_record).reduce(f64::min)?;
        let rate = rivals.map(|rival| rival.records_per_second).reduce(f64::max)?;
        Some((figures.cpu_ns_per_record / cpu, figures.records_per_second / rate))
    }

    pub fn to_json(&self) -> Value {
        let peers = self.entries.iter().map(|entry| {
            let ratios = entry.median().and_then(|median| self.ratios(median));
            json!({
                "peer": entry.peer.name,
                "median": entry.median().map(Figures::to_json),
                "cpu_to_best_peer": ratios.map(|(cpu, _)| cpu),
                "rate_to_best_peer": ratios.map(|(_, rate)| rate),
                "runs": entry.runs.iter().flatten().map(|run| run.to_json()).collect::<Value>(),
                "failure": entry.runs.as_ref().err(),
            })
        });
        json!({ "workload": self.workload.name, "records": self.workload.records, "peers": peers.collect::<Value>() })
    }
}

const HEADINGS: [&str; 9] = [
    "CPU ns/record",
    "to best",
    "records/s",
    "to best",
    "p50 ms",
    "p99 ms",
    "% >= 20 ms",
    "peak MiB",
    "stored B/record",
];

impl fmt::Display for Standings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = HEADINGS.map(|heading| format!("{:->1$}:", "", heading.len() + 1)).join("|");
        writeln!(f, "{}, {} records\n", self.workload.name, self.workload.records)?;
        writeln!(f, "| {:13} | {} |\n|{:-<15}|{rule}|", "", HEADINGS.join(" | "), "")?;
        for entry in &self.entries {
            write!(f, "| {:13} |", entry.peer.name)?;
            let Some(median) = entry.median() else {
                writeln!(f, " failed: {} |", entry.runs.as_ref().err().map_or("no run", String::as_str))?;
                continue;
            };
            let (cpu_ratio, rate_ratio) = self.ratios(median).unzip();
            let cells = [
                (Some(median.cpu_ns_per_record), 0),
                (cpu_ratio, 2),
                (Some(median.records_per_second), 0),
                (rate_ratio, 2),
                (median.p50_ms, 2),
                (median.p99_ms, 2),
                (median.slow_percent, 2),
                (Some(median.peak_mib), 0),
                (median.stored_bytes_per_record, 1),
            ];
            for ((figure, decimals), heading) in cells.into_iter().zip(HEADINGS) {
                let text = figure.map(|figure| format!("{figure:.decimals$}")).unwrap_or_default();
                write!(f, " {text:>0$} |", heading.len())?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
