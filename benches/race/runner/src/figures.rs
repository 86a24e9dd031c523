//! What one run comes to, and the medians of several.

use std::time::Duration;

use serde_json::{Value, json};

use crate::child::Measurement;

const STALL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub struct Figures {
    pub cpu_ns_per_record: f64,
    pub records_per_second: f64,
    /// From a begin to the return of its commit, or from a paced record's send to its acknowledgement.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// The share of those that took as long as a broker's stall, in percent.
    pub slow_percent: Option<f64>,
    pub peak_mib: f64,
    pub stored_bytes_per_record: Option<f64>,
}

impl Figures {
    pub fn new(run: &Measurement, stored_bytes_per_record: Option<f64>) -> Self {
        let percentile = |percent: usize| {
            let rank = (run.latencies.len() * percent).div_ceil(100);
            Some(run.latencies[rank.checked_sub(1)?].as_secs_f64() * 1e3)
        };
        let slow = run.latencies.iter().filter(|latency| **latency >= STALL).count();
        Self {
            cpu_ns_per_record: run.cpu.as_nanos() as f64 / run.records as f64,
            records_per_second: run.records as f64 / run.wall.as_secs_f64(),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            slow_percent: run.latencies.first().map(|_| 100.0 * slow as f64 / run.latencies.len() as f64),
            peak_mib: run.peak_bytes as f64 / f64::from(1 << 20),
            stored_bytes_per_record,
        }
    }

    /// The median of each figure by itself, or nothing if there are no runs.
    pub fn median(runs: &[Self]) -> Option<Self> {
        let median = |figure: fn(&Self) -> Option<f64>| {
            let mut values: Vec<_> = runs.iter().filter_map(figure).collect();
            values.sort_by(f64::total_cmp);
            Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
        };
        Some(Self {
            cpu_ns_per_record: median(|run| Some(run.cpu_ns_per_record))?,
            records_per_second: median(|run| Some(run.records_per_second))?,
            p50_ms: median(|run| run.p50_ms),
            p99_ms: median(|run| run.p99_ms),
            slow_percent: median(|run| run.slow_percent),
            peak_mib: median(|run| Some(run.peak_mib))?,
            stored_bytes_per_record: median(|run| run.stored_bytes_per_record),
        })
    }

    pub fn to_json(self) -> Value {
        json!({
            "cpu_ns_per_record": self.cpu_ns_per_record,
            "records_per_second": self.records_per_second,
            "p50_ms": self.p50_ms,
            "p99_ms": self.p99_ms,
            "percent_of_20_ms_or_more": self.slow_percent,
            "peak_mib": self.peak_mib,
            "stored_bytes_per_record": self.stored_bytes_per_record,
        })
    }
}
