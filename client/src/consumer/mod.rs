//! The consumer of assigned partitions.

mod offsets;

pub use offsets::{GroupOffset, Offsets};
