//! Finding the transactions that hold readers back, and ending those that no coordinator will.
//!
//! A `survey` samples the leaders and the `owners`' coordinators, reads `evidence` from the logs, and looks for a `proof`
//! of a lost marker's decision. `verdict` judges all that, with no I/O. `repair` scans again, and has a `marker` written
//! only if its `guard` allows that for the fresh verdict.

mod blocker;
mod epoch_scan;
mod evidence;
mod guard;
mod marker;
mod owners;
mod proof;
mod repair;
mod scan;
mod survey;
mod verdict;

pub use blocker::{Blocker, Diagnosis, LoggedMarker};
pub use repair::Repair;
pub use scan::Scan;
pub use verdict::Verdict;

/// The topic that holds the groups' offsets, which transactions write to as well.
const OFFSETS_TOPIC: &str = "__consumer_offsets";
