//! A histogram of durations.

use std::fmt;
use std::time::Duration;

/// The buckets' upper bounds, in microseconds.
const BOUNDS: [u64; 18] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 25_000_000, 60_000_000,
];

/// How long something took, each time, as a histogram with bounds from 100 µs to a minute.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Latency {
    /// The last is for what is above every bound.
    counts: [u64; BOUNDS.len() + 1],
    sum: Duration,
    max: Duration,
}

impl Latency {
    /// How many times were measured.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// All of them added up.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The longest, or zero.
    pub fn max(&self) -> Duration {
        self.max
    }

    /// Each bound, rising, with how many times were at most that long. The bounds may differ between releases.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        BOUNDS.iter().zip(&self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((Duration::from_micros(*bound), *so_far))
        })
    }

    pub(crate) fn record(&mut self, time: Duration) {
        self.counts[BOUNDS.partition_point(|bound| Duration::from_micros(*bound) < time)] += 1;
        (self.sum, self.max) = (self.sum.saturating_add(time), self.max.max(time));
    }
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latency").field("count", &self.count()).field("sum", &self.sum).field("max", &self.max).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_counts_every_time_up_to_and_with_its_bound() {
        let mut latency = Latency::default();
        for nanos in [0, 100_000, 100_001, 60_000_000_000, 60_000_000_001] {
            latency.record(Duration::from_nanos(nanos));
        }
        let buckets: Vec<_> = latency.buckets().map(|(bound, count)| (bound.as_micros(), count)).collect();
        assert_eq!(buckets[..2], [(100, 2), (250, 3)]);
        assert_eq!(buckets[16..], [(25_000_000, 3), (60_000_000, 4)]);
        assert_eq!((latency.count(), latency.max().as_nanos()), (5, 60_000_000_001));
        assert_eq!(latency.sum().as_nanos(), 120_000_200_002);
    }
}
