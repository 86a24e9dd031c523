//! Finding the markers that Kafka has lost, and writing them where that is safe.
//!
//! If a partition has no leader when a transaction ends, the coordinator of Kafka 4.x takes it for deleted, skips its
//! marker and completes the transaction (KAFKA-20734). The records stay open and hold readers back. A marker names no
//! offset, so the next marker of the same producer id decides them, whichever transaction it was meant for.
//!
//! - A marker counts as written only on positive evidence. An acknowledged write or a quiet connection is none.
//! - A marker is written only for a decision that is proven, and at the epoch of the records. A partition refuses it
//!   once it has seen a later epoch, so it cannot end a later transaction unless that runs under the same epoch.
//! - Another writer's open transaction is never a reason to fail.

mod check;
mod earlier;
mod held;
mod offsets;
mod partitions;
mod repair;
mod suspicion;

use fencepost_client::seam::request::{ActiveProducer, Partition};

pub(crate) use check::{Checked, MarkerCheck};
pub(crate) use earlier::{Author, EarlierWrite, EarlierWrites, Place};
pub use held::HeldPartition;
pub(crate) use offsets::{GroupWrite, OFFSETS_TOPIC};
pub(crate) use partitions::leader_in;

/// What the brokers show of an earlier write.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Sighting {
    /// It has its marker, or nothing suggests that it lacks one.
    Closed,
    /// The coordinator is done with it, and it is still open.
    Open(OpenRecords),
    /// ACLs hide whose transaction is open there, and it may be this one: it is older than an election, or holds offsets.
    Suspected,
}

/// Records that no coordinator will end.
#[derive(Clone, Debug, PartialEq, Eq)]
struct OpenRecords {
    partition: Partition,
    start_offset: i64,
    /// The partition's state for the producer id, if DescribeProducers is allowed. A marker must repeat its epochs.
    producer: Option<ActiveProducer>,
}
