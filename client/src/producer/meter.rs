//! A driver's way to a producer's metrics.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::intake::Intake;
use crate::Outcome;
use crate::metrics::ProducerMetrics;
use crate::runtime::lock;

/// Reads one producer's metrics, and adds what only its driver knows.
#[derive(Clone)]
pub struct Meter(pub(super) Arc<Intake>);

impl Meter {
    /// The snapshot.
    pub fn read(&self) -> ProducerMetrics {
        self.0.metrics()
    }

    /// Counts the end of a transaction. `took` is the time of the call that ended it.
    pub fn ended(&self, outcome: Outcome, took: Duration) {
        let mut counts = lock(&self.0.counts);
        match outcome {
            Outcome::Committed => {
                counts.commits += 1;
                counts.commit_latency.record(took);
            }
            Outcome::Aborted => counts.aborts += 1,
            _ => counts.unresolved += 1,
        }
    }
}

impl fmt::Debug for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Meter").finish_non_exhaustive()
    }
}
