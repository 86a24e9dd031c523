//! Settings from string pairs, under the names that the Java client and librdkafka give them.

mod apply;
mod keys;
mod partitioners;
mod properties;
mod security;
#[cfg(test)]
mod tests;
mod value;
mod warning;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use snafu::Snafu;

pub use apply::configure_batching;
pub(crate) use security::SecurityChoice;
pub use warning::ConfigWarning;

use crate::consumer::Isolation;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::producer::Partitioner;
use keys::{Meaning, Values};

/// Settings under the names that the Java client and librdkafka use, for the `config` method of every builder.
///
/// Each value is checked as it is set, and the last one for a setting counts. A bad value is an error of kind
/// [`InvalidInput`](ErrorKind::InvalidInput). So is a setting for TLS or SASL that cannot take effect, here or when the
/// client is built: none is ignored, and nothing falls back to plaintext.
/// Other keys that do nothing are kept as [`warnings`](Self::warnings), without their
/// values. `docs/configuration.md` lists every key.
///
/// ```
/// # use fencepost_client as fencepost;
/// use fencepost::Config;
///
/// let config = Config::librdkafka()
///     .with_pairs([("metadata.broker.list", "broker-1:9092"), ("queue.buffering.max.ms", "0.5")])?
///     .set("compresion.codec", "lz4")?;
///
/// assert_eq!(config.bootstrap_servers(), Some("broker-1:9092"));
/// assert_eq!(config.warnings()[0].nearest(), Some("compression.codec"));
/// # Ok::<(), fencepost_client::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    values: Values,
    warnings: Vec<ConfigWarning>,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("{key} cannot be {value:?}: expected {expected}"))]
    Value { key: String, value: String, expected: value::Expected },
    #[snafu(display("{key} cannot be used: expected {expected}"))]
    Secret { key: &'static str, expected: value::Expected },
    #[snafu(display("{key} is not supported: {advice}"))]
    Secured { key: String, advice: String },
    #[snafu(display("{key} is inside the value of another key; give each setting a line of its own, as KEY=VALUE"))]
    Swallowed { key: &'static str },
}

/// Two are equal if they set the same things to the same values, in whatever order and under whichever names.
impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl Config {
    /// No settings. Every builder keeps its defaults, and keys go to the partitions that the Java client chooses.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`new`](Self::new), with librdkafka's default partitioner, so that keys stay where librdkafka put them.
    pub fn librdkafka() -> Self {
        let partitioner = Some(partitioners::Named::new("consistent_random", Partitioner::librdkafka()));
        Self { values: Values { partitioner, ..Values::default() }, ..Self::default() }
    }

    /// Sets one key. White space around the key and the value is ignored.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        self.assign(key.as_ref().trim(), value.as_ref().trim(), None).map_err(invalid)?;
        Ok(self)
    }

    /// Sets each pair in turn.
    pub fn with_pairs(self, pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Result<Self> {
        pairs.into_iter().try_fold(self, |config, (key, value)| config.set(key, value))
    }

    /// Sets the keys of a document in Java's `.properties` syntax: up to 1 MiB of UTF-8, Latin-1 or UTF-16.
    pub fn with_properties(self, document: impl AsRef<[u8]>) -> Result<Self> {
        let entries = properties::parse(document.as_ref()).map_err(invalid)?;
        entries.into_iter().try_fold(self, |mut config, entry| {
            let assigned = config.assign(entry.key.trim(), entry.value.trim(), Some(entry.line));
            assigned.map(|()| config).map_err(|cause| invalid(cause).during(format!("use line {}", entry.line)))
        })
    }

    /// As [`with_properties`](Self::with_properties), from a file. It blocks while it reads.
    pub fn with_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let document = read_bounded(path).map_err(invalid);
        document
            .and_then(|document| self.with_properties(document))
            .map_err(|error| error.during(format!("load the configuration {path:?}")))
    }

    /// The keys that are unknown, or that do less here than in other clients, in the order that they were set.
    pub fn warnings(&self) -> &[ConfigWarning] {
        &self.warnings
    }

    /// `bootstrap.servers`, for [`Client::builder`](crate::Client::builder).
    pub fn bootstrap_servers(&self) -> Option<&str> {
        self.values.bootstrap_servers.as_deref()
    }

    /// `security.protocol`, in capitals.
    pub fn security_protocol(&self) -> Option<&str> {
        self.values.security.protocol()
    }

    /// `transactional.id`, for the builder of a transactional producer. No builder takes it from here by itself.
    pub fn transactional_id(&self) -> Option<&str> {
        self.values.transactional_id.as_deref()
    }

    /// `transaction.timeout.ms`.
    pub fn transaction_timeout(&self) -> Option<Duration> {
        self.values.transaction_timeout
    }

    /// `group.id`.
    pub fn group_id(&self) -> Option<&str> {
        self.values.group_id.as_deref()
    }

    /// `isolation.level`.
    pub fn isolation(&self) -> Option<Isolation> {
        self.values.isolation
    }

    /// `max.request.size`, or librdkafka's `message.max.bytes`.
    pub fn max_record_bytes(&self) -> Option<usize> {
        self.values.max_record_bytes
    }

    fn assign(&mut self, key: &str, value: &str, line: Option<usize>) -> Result<(), Unusable> {
        let meaning = keys::meaning(key);
        // A password may be any text.
        if !matches!(meaning, Meaning::Security(_))
            && let Some(key) = security::inside(value)
        {
            return Err(Unusable::Swallowed { key });
        }
        let warning = match meaning {
            Meaning::Setting(name, set) => {
                let unusable = |expected| Unusable::Value { key: name.into(), value: value::shown(value), expected };
                // Quotes are part of a name, as in Java. Around anything else they can only be quotation.
                let bare = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
                let caveat = set(&mut self.values, value)
                    .or_else(|expected| bare.map_or(Err(expected), |bare| set(&mut self.values, bare)))
                    .map_err(unusable)?;
                // An overridden value takes its caveat with it.
                self.warnings.retain(|warning| warning.key() != name);
                caveat.map(|why| ConfigWarning::without_effect(name, why))
            }
            Meaning::WithoutEffect(name, why) => Some(ConfigWarning::without_effect(name, why)),
            Meaning::Security(key) => {
                let unusable = |expected| Unusable::Secret { key: key.name, expected };
                return self.values.security.set(key, value).map_err(unusable);
            }
            Meaning::Refused { advice } => return Err(Unusable::Secured { key: warning::shown_key(key), advice }),
            Meaning::Unknown { nearest } => Some(ConfigWarning::unknown(key, nearest, line)),
        };
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
        Ok(())
    }
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}

/// Reads one byte past the limit at most, which is enough for the parser to refuse the file.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut document = Vec::new();
    File::open(path)?.take(properties::MAX_BYTES as u64 + 1).read_to_end(&mut document)?;
    Ok(document)
}
