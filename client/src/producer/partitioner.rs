//! From a key to a partition.

use std::fmt;
use std::sync::Arc;

type Choose = dyn Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync;

/// Chooses the partition of a record that names none.
///
/// A record that the partitioner leaves free (with the default, one with a null key) joins the batch that is being
/// filled, and each such batch goes to the next partition that has a leader.
#[derive(Clone, Default)]
pub struct Partitioner(Rule);

#[derive(Clone, Default)]
enum Rule {
    #[default]
    Murmur2,
    Crc32,
    Custom(Arc<Choose>),
}

impl Partitioner {
    /// The Java client's: murmur2 of the key. This is the default, and librdkafka's `murmur2_random`.
    pub fn java() -> Self {
        Self(Rule::Murmur2)
    }

    /// librdkafka's default, `consistent_random`: CRC-32 of the key. An empty key is left free, like a null one.
    pub fn librdkafka() -> Self {
        Self(Rule::Crc32)
    }

    /// A function of the topic's name, the key and the partition count. It returns `None` to leave the record free.
    pub fn custom(choose: impl Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync + 'static) -> Self {
        Self(Rule::Custom(Arc::new(choose)))
    }

    /// The partition for a key, or `None` if the record is left free or `partition_count` is not positive.
    #[inline]
    pub fn partition(&self, topic: &str, key: Option<&[u8]>, partition_count: i32) -> Option<i32> {
        let count = u32::try_from(partition_count).ok().filter(|count| *count > 0)?;
        match &self.0 {
            Rule::Murmur2 => Some(((murmur2(key?) & 0x7fff_ffff) % count) as i32),
            Rule::Crc32 => key.filter(|key| !key.is_empty()).map(|key| (crc32(key) % count) as i32),
            Rule::Custom(choose) => choose(topic, key, partition_count),
        }
    }

    pub(super) fn is_custom(&self) -> bool {
        matches!(self.0, Rule::Custom(_))
    }
}

impl fmt::Debug for Partitioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Rule::Murmur2 => "Partitioner::java",
            Rule::Crc32 => "Partitioner::librdkafka",
            Rule::Custom(_) => "Partitioner::custom",
        })
    }
}

fn crc32(key: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(key);
    crc.sum()
}

/// 32-bit MurmurHash2, with the seed that Kafka uses.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash.wrapping_mul(MULTIPLIER) ^ (word ^ (word >> 24)).wrapping_mul(MULTIPLIER)
    });
    if !tail.is_empty() {
        let word = tail.iter().rev().fold(0, |word, byte| (word << 8) | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_librdkafka_rule_takes_the_whole_unsigned_crc() {
        // The CRC-32 check value, 0xcbf43926, has its top bit set.
        assert_eq!(Partitioner::librdkafka().partition("t", Some(b"123456789"), 1000), Some(262));
    }

    #[test]
    fn only_java_hashes_an_empty_key() {
        assert!(Partitioner::java().partition("t", Some(b""), 7).is_some());
        assert_eq!(Partitioner::java().partition("t", None, 7), None);
        assert_eq!(Partitioner::librdkafka().partition("t", Some(b""), 7), None);
    }
}
