//! The partitioners that librdkafka and the Java client have names for.

use std::sync::atomic::{AtomicU32, Ordering};

use super::value::{Expected, choice};
use crate::producer::Partitioner;

/// A partitioner and the name that chose it, by which two settings are compared.
#[derive(Clone, Debug)]
pub(super) struct Named {
    name: String,
    pub(super) rule: Partitioner,
}

impl Named {
    pub(super) fn new(name: &str, rule: Partitioner) -> Self {
        Self { name: name.to_ascii_lowercase(), rule }
    }
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// A value of librdkafka's `partitioner`.
pub(super) fn of_librdkafka(text: &str) -> Result<Named, Expected> {
    // The rules without `_random` hash a null key as an empty one. The CRC-32 of nothing is 0.
    let (crc32, murmur2) = (Partitioner::librdkafka(), Partitioner::java());
    let consistent = Partitioner::custom(move |topic, key, count| crc32.partition(topic, key, count).or(Some(0)));
    let murmur2 = Partitioner::custom(move |topic, key, count| murmur2.partition(topic, key.or(Some(&[])), count));
    choice(
        text,
        &[
            (&["random"], keyless()),
            (&["consistent"], consistent),
            (&["consistent_random"], Partitioner::librdkafka()),
            (&["murmur2"], murmur2),
            (&["murmur2_random"], Partitioner::java()),
            (&["fnv1a"], Partitioner::custom(|_, key, count| Some(fnv1a(key.unwrap_or_default(), count)))),
            (&["fnv1a_random"], Partitioner::custom(|_, key, count| Some(fnv1a(key?, count)))),
        ],
    )
    .map(|rule| Named::new(text, rule))
}

/// A value of Java's `partitioner.class`. Any other class is refused, since ignoring it would move keys.
pub(super) fn of_java(class: &str) -> Result<Named, Expected> {
    let turn = AtomicU32::new(0);
    let in_turn = move |_: &str, _: Option<&[u8]>, count: i32| {
        Some((turn.fetch_add(1, Ordering::Relaxed) % count.unsigned_abs()) as i32)
    };
    let name = class.trim_start_matches("org.apache.kafka.clients.producer.").trim_start_matches("internals.");
    let known: [(&[&str], _); 3] = [
        (&["DefaultPartitioner", "", "null"], Partitioner::java()),
        (&["RoundRobinPartitioner"], Partitioner::custom(in_turn)),
        (&["UniformStickyPartitioner"], keyless()),
    ];
    choice(name, &known)
        .map(|rule| Named::new(name, rule))
        .map_err(|known| format!("{known}; write any other rule with Partitioner::custom"))
}

/// Leaves every record free.
pub(super) fn keyless() -> Partitioner {
    Partitioner::custom(|_, _, _| None)
}

/// 32-bit FNV-1a, read as a signed number whose sign is then dropped, as librdkafka and Sarama do.
fn fnv1a(key: &[u8], count: i32) -> i32 {
    let hash = key.iter().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
    ((hash as i32).unsigned_abs() % count.unsigned_abs()) as i32
}
