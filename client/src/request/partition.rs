//! How requests name partitions.

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

/// Nests ordered partitions under their topics, as requests do.
pub fn by_topic<P, T>(
    partitions: &[Partition],
    partition: impl Fn(&Partition) -> P,
    topic: impl Fn(&str, Vec<P>) -> T,
) -> Vec<T> {
    partitions.chunk_by(|a, b| a.0 == b.0).map(|run| topic(&run[0].0, run.iter().map(&partition).collect())).collect()
}

/// The words for a partition in an error.
pub fn named((topic, index): &Partition) -> String {
    format!("partition {index} of topic {topic:?}")
}
