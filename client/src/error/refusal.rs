//! A broker's error code, put into words.

use std::fmt;

use fencepost_protocol::ErrorCode;

use super::{ErrorClass, ErrorKind};

#[derive(Debug)]
pub(super) struct Refusal {
    code: ErrorCode,
    message: Option<String>,
}

impl Refusal {
    pub(super) fn new(code: ErrorCode, message: Option<&str>) -> Self {
        Self { code, message: message.filter(|message| !message.is_empty()).map(printable) }
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self.code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED
            | ErrorCode::GROUP_AUTHORIZATION_FAILED
            | ErrorCode::CLUSTER_AUTHORIZATION_FAILED
            | ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => ErrorKind::Denied,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => ErrorKind::UnknownTopic,
            ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE => ErrorKind::TooLarge,
            ErrorCode::OFFSET_OUT_OF_RANGE => ErrorKind::OffsetOutOfRange,
            ErrorCode::UNSUPPORTED_VERSION
            | ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT
            | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE => ErrorKind::Unsupported,
            ErrorCode::INVALID_TOPIC_EXCEPTION
            | ErrorCode::INVALID_TRANSACTION_TIMEOUT
            | ErrorCode::INVALID_GROUP_ID
            | ErrorCode::INVALID_PARTITIONS
            | ErrorCode::INVALID_REPLICATION_FACTOR
            | ErrorCode::INVALID_CONFIG => ErrorKind::InvalidInput,
            _ => ErrorKind::Broker,
        }
    }

    pub(super) fn class(&self) -> ErrorClass {
        let passing = self.code.is_retriable() || self.code == ErrorCode::CONCURRENT_TRANSACTIONS;
        if passing { ErrorClass::Retriable } else { ErrorClass::Fatal }
    }

    fn meaning(&self) -> Option<&'static str> {
        Some(match self.code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                "an ACL on the topic is missing: Write to produce, Read to consume or list its producers, Describe to \
                 look it up, DescribeConfigs to see its settings, AlterConfigs to change them, Alter to add \
                 partitions, Create to create it, Delete to delete it or its records"
            }
            ErrorCode::GROUP_AUTHORIZATION_FAILED => {
                "the Read ACL on the group is missing; Describe is enough to see its offsets"
            }
            ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
                "an ACL on the cluster is missing: IdempotentWrite to produce, ClusterAction or Alter to write markers"
            }
            ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
                "an ACL on the transactional id is missing: Write to use it, Describe to look it up"
            }
            ErrorCode::INVALID_TRANSACTION_TIMEOUT => {
                "the transaction timeout must be positive and at most the broker's transaction.max.timeout.ms"
            }
            ErrorCode::MESSAGE_TOO_LARGE => "it is over the topic's max.message.bytes",
            ErrorCode::RECORD_LIST_TOO_LARGE => "it is over the topic's segment.bytes",
            ErrorCode::PRODUCER_FENCED | ErrorCode::INVALID_PRODUCER_EPOCH => {
                "another instance took the id, or the transaction timed out"
            }
            ErrorCode::INVALID_PRODUCER_ID_MAPPING => "the transactional id has expired, or has another producer id",
            ErrorCode::INVALID_TOPIC_EXCEPTION => "a name has up to 249 ASCII letters, digits, '.', '_' and '-'",
            _ => return None,
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the broker answered {}", self.code)?;
        match self.meaning().or(self.message.as_deref()) {
            Some(words) => write!(f, " ({words})"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Refusal {}

/// Escapes what could steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_words_cannot_steer_the_terminal() {
        let refusal = Refusal::new(ErrorCode::POLICY_VIOLATION, Some("no \u{1b}[2J 'x'\n"));
        assert_eq!(refusal.to_string(), r"the broker answered POLICY_VIOLATION (no \u{1b}[2J 'x'\n)");
    }
}
