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

/// The partition of `__consumer_offsets` or `__transaction_state` that holds a group or a transactional id.
pub fn partition_for(key: &str, partition_count: usize) -> i32 {
    // Both coordinators use Java's `String.hashCode`, and take its lowest value for zero.
    let hash = key.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count.max(1) as i32
}

/// The words for a partition in an error.
pub fn named((topic, index): &Partition) -> String {
    format!("partition {index} of topic {topic:?}")
}
