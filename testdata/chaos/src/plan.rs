//! What the director and the clients agree on.

use fencepost_harness::history::{Claim, Feed, History};

pub(crate) const WRITTEN: &str = "written";
/// The sinks' output, which is the pipeline's input.
pub(crate) const SUNK: &str = "sunk";
pub(crate) const PIPED: &str = "piped";
pub(crate) const TOPICS: [&str; 3] = [WRITTEN, SUNK, PIPED];

/// The topics all start with the first number of partitions, and grow to the second.
pub(crate) const FIRST_PARTITIONS: usize = 3;
pub(crate) const MOST_PARTITIONS: usize = 6;

/// How many there are of each workload. Number 0 runs in the process that is never killed.
pub(crate) const WRITERS: usize = 3;
pub(crate) const SINKS: usize = 2;
pub(crate) const PIPELINES: usize = 2;

/// The role of the process that is never killed. The others are named for their workload and its number.
pub(crate) const VETERAN: &str = "veteran";

/// The role of the process that repairs stuck transactions. It is not killed either.
pub(crate) const OPERATOR: &str = "operator";

/// A claim travels as its place in this list.
pub(crate) const CLAIMS: [Claim; 4] = [Claim::Committed, Claim::NotCommitted, Claim::Salvaged, Claim::Torn];

/// A phase travels as its place in [`Phase::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Storm,
    /// The faults are over, and the clients that lived through them stop.
    Clearing,
    /// Each workload runs once more, and must succeed.
    Calm,
    /// The logs are final.
    Over,
}

impl Phase {
    pub(crate) const ALL: [Self; 4] = [Self::Storm, Self::Clearing, Self::Calm, Self::Over];
}

/// Each sink has one feed for each partition, and the pipeline turns that into another.
pub(crate) struct Feeds {
    pub(crate) sunk: [[Feed; MOST_PARTITIONS]; SINKS],
    pub(crate) piped: [[Feed; MOST_PARTITIONS]; SINKS],
}

impl Feeds {
    /// Every new history gives the same feeds.
    pub(crate) fn new(history: &mut History) -> Self {
        let mut feeds = || std::array::from_fn(|_| std::array::from_fn(|_| history.feed()));
        Self { sunk: feeds(), piped: feeds() }
    }
}

/// The place of a partition among the logs that are checked.
pub(crate) fn log_index(topic: &str, partition: i32) -> usize {
    TOPICS.iter().position(|name| *name == topic).expect("one of the run's topics") * MOST_PARTITIONS
        + partition as usize
}
