//! Finding the transactions that hold readers back, and ending those that no coordinator will.
//!
//! `scan` gathers samples from the leaders, from the `owners`' coordinators and from the `log`. `verdict` judges them,
//! with no I/O. `repair` scans again, and writes a marker only if its `guard` allows that for the fresh verdict.

mod blocker;
mod guard;
mod log;
mod owners;
mod repair;
mod scan;
mod verdict;

pub use blocker::{Blocker, Diagnosis, LoggedMarker};
pub use repair::Repair;
pub use scan::Scan;
pub use verdict::Verdict;

/// The topic that holds the groups' offsets, which transactions write to as well.
const OFFSETS_TOPIC: &str = "__consumer_offsets";
