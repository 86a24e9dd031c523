//! Calls about partitions, each of which goes to the partition's leader.

mod offsets;
mod producers;

use fencepost_client::seam::request::Partition;

pub use self::offsets::OffsetQuery;
use crate::results::distinct;

fn distinct_partitions<T: AsRef<str>>(partitions: impl IntoIterator<Item = (T, i32)>) -> Vec<Partition> {
    distinct(partitions.into_iter().map(|(topic, index)| (topic.as_ref().to_owned(), index)))
}
