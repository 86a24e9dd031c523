//! The settings of a topic. All of Kafka's usual ones are checked and kept, and five have an effect.

use std::collections::BTreeMap;

use fencepost_protocol::ErrorCode;

use super::{Millis, Refusal};

/// The values that a setting takes.
#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Int { min: i32 },
    Long { min: i64 },
    Ratio,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
}

const NEVER: &str = "9223372036854775807";

const KNOWN: &[(&str, &str, Kind)] = &[
    ("cleanup.policy", "delete", Kind::ListOf(&["compact", "delete"])),
    ("compression.type", "producer", Kind::OneOf(&["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"])),
    ("delete.retention.ms", "86400000", Kind::Long { min: 0 }),
    ("file.delete.delay.ms", "60000", Kind::Long { min: 0 }),
    ("flush.messages", NEVER, Kind::Long { min: 1 }),
    ("flush.ms", NEVER, Kind::Long { min: 0 }),
    ("index.interval.bytes", "4096", Kind::Int { min: 0 }),
    ("max.compaction.lag.ms", NEVER, Kind::Long { min: 1 }),
    ("max.message.bytes", "1048588", Kind::Int { min: 0 }),
    ("message.timestamp.after.max.ms", NEVER, Kind::Long { min: 0 }),
    ("message.timestamp.before.max.ms", NEVER, Kind::Long { min: 0 }),
    ("message.timestamp.type", "CreateTime", Kind::OneOf(&["CreateTime", "LogAppendTime"])),
    ("min.cleanable.dirty.ratio", "0.5", Kind::Ratio),
    ("min.compaction.lag.ms", "0", Kind::Long { min: 0 }),
    ("min.insync.replicas", "1", Kind::Int { min: 1 }),
    ("preallocate", "false", Kind::Boolean),
    ("retention.bytes", "-1", Kind::Long { min: i64::MIN }),
    ("retention.ms", "-1", Kind::Long { min: -1 }),
    ("segment.bytes", "1073741824", Kind::Int { min: 1 << 20 }),
    ("segment.index.bytes", "10485760", Kind::Int { min: 4 }),
    ("segment.jitter.ms", "0", Kind::Long { min: 0 }),
    ("segment.ms", "604800000", Kind::Long { min: 1 }),
    ("unclean.leader.election.enable", "false", Kind::Boolean),
];

/// The settings that differ from the defaults.
#[derive(Clone, Default)]
pub(crate) struct TopicConfig(BTreeMap<&'static str, String>);

/// A setting as DescribeConfigs gives it.
pub(crate) struct Setting {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    pub(crate) source: i8,
    pub(crate) type_code: i8,
}

impl Setting {
    pub(crate) const FROM_TOPIC: i8 = 1;
    pub(crate) const FROM_BROKER: i8 = 4;
    pub(crate) const FROM_DEFAULT: i8 = 5;

    pub(crate) const BOOLEAN: i8 = 1;
    pub(crate) const STRING: i8 = 2;
    pub(crate) const INT: i8 = 3;
    pub(crate) const LONG: i8 = 5;
    pub(crate) const DOUBLE: i8 = 6;
    pub(crate) const LIST: i8 = 7;
}

impl TopicConfig {
    pub(super) fn compacted() -> Self {
        Self([("cleanup.policy", "compact".into())].into())
    }

    pub(crate) fn max_message_bytes(&self) -> usize {
        self.get("max.message.bytes").parse().unwrap_or_default()
    }

    pub(crate) fn min_insync_replicas(&self) -> usize {
        self.get("min.insync.replicas").parse().unwrap_or_default()
    }

    pub(crate) fn uses_log_append_time(&self) -> bool {
        self.get("message.timestamp.type") == "LogAppendTime"
    }

    /// The age at which records are deleted, if they are.
    pub(crate) fn retention(&self) -> Option<Millis> {
        self.get("retention.ms").parse().ok().filter(|&age| age >= 0 && self.has_policy("delete"))
    }

    pub(crate) fn has_policy(&self, policy: &str) -> bool {
        items(self.get("cleanup.policy")).any(|item| item == policy)
    }

    pub(crate) fn describe(&self) -> impl Iterator<Item = Setting> {
        KNOWN.iter().map(|&(name, _, kind)| Setting {
            name,
            value: self.get(name).into(),
            source: if self.0.contains_key(name) { Setting::FROM_TOPIC } else { Setting::FROM_DEFAULT },
            type_code: kind.code(),
        })
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let (name, kind) = known(name)?;
        let value = value.trim();
        if value.len() > 64 || !kind.accepts(value) {
            return Err(Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name} cannot be {value:?}")));
        }
        self.0.insert(name, value.into());
        Ok(())
    }

    pub(crate) fn reset(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Adds the items of `value` to a list, or takes them out of it.
    pub(crate) fn edit_list(&mut self, name: &str, value: &str, add: bool) -> Result<(), Refusal> {
        if !matches!(known(name)?.1, Kind::ListOf(_)) {
            return Err(Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name} is not a list")));
        }
        let mut list: Vec<_> = items(self.get(name)).collect();
        // Any list is refused long before this length.
        for item in items(value).take(64) {
            if !add {
                list.retain(|kept| *kept != item);
            } else if !list.contains(&item) {
                list.push(item);
            }
        }
        self.set(name, &list.join(","))
    }

    fn get(&self, name: &str) -> &str {
        let default = || KNOWN.iter().find(|known| known.0 == name).map_or("", |known| known.1);
        self.0.get(name).map_or_else(default, String::as_str)
    }
}

impl Kind {
    fn accepts(self, value: &str) -> bool {
        match self {
            Self::Boolean => value.to_ascii_lowercase().parse::<bool>().is_ok(),
            Self::Int { min } => value.parse().is_ok_and(|number: i32| number >= min),
            Self::Long { min } => value.parse().is_ok_and(|number: i64| number >= min),
            Self::Ratio => value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)),
            Self::OneOf(choices) => choices.contains(&value),
            Self::ListOf(choices) => items(value).all(|item| choices.contains(&item)),
        }
    }

    fn code(self) -> i8 {
        match self {
            Self::Boolean => Setting::BOOLEAN,
            Self::Int { .. } => Setting::INT,
            Self::Long { .. } => Setting::LONG,
            Self::Ratio => Setting::DOUBLE,
            Self::OneOf(_) => Setting::STRING,
            Self::ListOf(_) => Setting::LIST,
        }
    }
}

fn known(name: &str) -> Result<(&'static str, Kind), Refusal> {
    let found = KNOWN.iter().find(|known| known.0 == name).map(|known| (known.0, known.2));
    found.ok_or_else(|| Refusal::new(ErrorCode::INVALID_CONFIG, format!("no topic setting is named {name:?}")))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
