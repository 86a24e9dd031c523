//! Calls about partitions, each of which goes to the partition's leader.

mod offsets;
mod producers;

pub use offsets::OffsetQuery;
pub use producers::ActiveProducer;
pub(crate) use producers::Producers;

use crate::results::distinct;

/// A topic's name and a partition's number.
pub(crate) type Partition = (String, i32);

fn distinct_partitions<T: AsRef<str>>(partitions: impl IntoIterator<Item = (T, i32)>) -> Vec<Partition> {
    distinct(partitions.into_iter().map(|(topic, index)| (topic.as_ref().to_owned(), index)))
}

/// Nests ordered partitions under their topics, as requests do.
pub(crate) fn by_topic<P, T>(
    partitions: &[Partition],
    partition: impl Fn(&Partition) -> P,
    topic: impl Fn(&str, Vec<P>) -> T,
) -> Vec<T> {
    partitions.chunk_by(|a, b| a.0 == b.0).map(|run| topic(&run[0].0, run.iter().map(&partition).collect())).collect()
}

/// The words for a partition in an error.
pub(crate) fn named((topic, index): &Partition) -> String {
    format!("partition {index} of topic {topic:?}")
}
