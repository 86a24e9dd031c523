//! What it takes to end a transaction from another process.

mod binary;

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_client::seam::Identity;
use fencepost_client::seam::request::Partition;
use fencepost_client::{Error, Result, Topic};
use fencepost_protocol::Uuid;

use self::binary::FORMAT;
use crate::coordinator::TransactionStatus;
use crate::stored::{self, serde_as_text};
use crate::{Protocol, Resolution};

/// A prepared transaction's name and contents: enough to commit it, and to prove from the log what became of it.
///
/// Store it as [text](#impl-Display-for-Token), which is one line that is safe in a shell and in JSON, or as
/// [bytes](Self::to_bytes). Both carry a format version and a checksum, and every later release reads them. It holds no
/// records and no secret, and cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token(pub(crate) Arc<Contents>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    pub(crate) cluster_id: String,
    pub(crate) transactional_id: String,
    pub(crate) identity: Identity,
    pub(crate) protocol: Protocol,
    /// In milliseconds since the Unix epoch, by the writer's clock.
    pub(crate) begun_at: u64,
    pub(crate) prepared_at: u64,
    pub(crate) timeout_ms: u32,
    pub(crate) has_offsets: bool,
    pub(crate) reopenable: Option<Reopenable>,
    pub(crate) partitions: Vec<TokenPartition>,
}

/// Marks a v1 transaction one of whose AddPartitionsToTxn or AddOffsetsToTxn requests went unanswered.
///
/// If that request arrives after the transaction has ended, it opens another at the same epoch. The coordinator then
/// speaks of that one, and only its start time tells the two apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reopenable {
    /// When the token's transaction began by the coordinator's clock, if the coordinator could say.
    pub(crate) start_time_ms: Option<i64>,
}

/// What a transaction wrote to one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) topic_id: Uuid,
    pub(crate) partition: i32,
    pub(crate) offsets: Option<(i64, i64)>,
    pub(crate) records: u64,
}

impl Token {
    /// The longest token that is read, in either form. It leaves room for over a million partitions.
    pub const MAX_LEN: usize = stored::MAX_LEN;

    /// Reads the byte form. Anything but a whole, unchanged token is an error of kind `InvalidToken`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(FORMAT.open(bytes, binary::read)?)))
    }

    /// The byte form.
    pub fn to_bytes(&self) -> Vec<u8> {
        binary::oldest_format_for(&self.0).seal(|out| binary::write(&self.0, out))
    }

    /// The token of the transaction that this error failed to end, with which to [`resume`](crate::resume) it.
    pub fn from_error(error: &Error) -> Option<&Self> {
        Resolution::from_error(error)?.token()
    }

    /// The id of the cluster that the transaction is on.
    pub fn cluster_id(&self) -> &str {
        &self.0.cluster_id
    }

    /// The transactional id.
    pub fn transactional_id(&self) -> &str {
        &self.0.transactional_id
    }

    /// The producer id.
    pub fn producer_id(&self) -> i64 {
        self.0.identity.id
    }

    /// The producer epoch.
    pub fn producer_epoch(&self) -> i16 {
        self.0.identity.epoch
    }

    /// The protocol that the transaction runs under.
    pub fn protocol(&self) -> Protocol {
        self.0.protocol
    }

    /// When the transaction was prepared, by the writer's clock.
    pub fn prepared_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.prepared_at)
    }

    /// The transaction timeout.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.0.timeout_ms.into())
    }

    /// The earliest time at which the broker may abort the transaction: its beginning plus the timeout.
    pub fn expires_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.0.begun_at) + self.timeout()
    }

    /// Whether the transaction also commits a group's offsets.
    pub fn has_offsets(&self) -> bool {
        self.0.has_offsets
    }

    /// The partitions that it wrote to, ordered by topic and number.
    pub fn partitions(&self) -> &[TokenPartition] {
        &self.0.partitions
    }

    /// How many records it wrote.
    pub fn record_count(&self) -> u64 {
        self.partitions().iter().fold(0, |sum, partition| sum.saturating_add(partition.records))
    }

    /// Whether it has neither records nor offsets. No broker knows of such a transaction, and ending it sends nothing.
    pub fn is_empty(&self) -> bool {
        self.partitions().is_empty() && !self.has_offsets()
    }

    /// Whether the coordinator's `status` is of a transaction that began after this one, if that can be told.
    ///
    /// Only a late request opens a token's epoch again, so the answer is no for a token without one.
    pub(crate) fn is_succeeded_in(&self, status: &TransactionStatus) -> Option<bool> {
        match self.0.reopenable {
            Some(reopenable) => Some(reopenable.start_time_ms? != status.start_time_ms()?),
            None => Some(false),
        }
    }
}

impl TokenPartition {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The topic's id, where the cluster has them.
    pub fn topic_id(&self) -> Option<Uuid> {
        Some(self.topic_id).filter(|id| !id.is_zero())
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The offsets of the first and the last record, unless a broker left one unsaid. Others' records may lie between.
    pub fn offsets(&self) -> Option<RangeInclusive<i64>> {
        self.offsets.map(|(first, last)| first..=last)
    }

    /// How many records.
    pub fn record_count(&self) -> u64 {
        self.records
    }

    /// The partition, as requests name it.
    pub(crate) fn key(&self) -> Partition {
        (self.topic.to_string(), self.partition)
    }

    /// Whether the name now belongs to another topic than the one written to.
    pub(crate) fn was_replaced_by(&self, topic: &Topic) -> bool {
        topic.id().zip(self.topic_id()).is_some_and(|(now, then)| now != then)
    }
}

/// Writes the text form.
impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&FORMAT.to_text(&self.to_bytes()))
    }
}

/// Reads the text form, ignoring white space and a byte order mark around it.
impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_bytes(&FORMAT.read_text(text)?)
    }
}

serde_as_text!(Token);

#[cfg(test)]
mod tests {
    use fencepost_client::ErrorKind;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sample() -> Token {
        let partition = |topic: &str, id, partition, offsets, records| TokenPartition {
            topic: topic.into(),
            topic_id: Uuid::from_bytes([id; 16]),
            partition,
            offsets,
            records,
        };
        Token(Arc::new(Contents {
            cluster_id: "4L6g3nShT-eMCtK--X86sw".into(),
            transactional_id: "billing 0 \"é\"".into(),
            identity: Identity { id: 4_000_000_007, epoch: 513 },
            protocol: Protocol::V2,
            begun_at: 1_798_000_000_000,
            prepared_at: 1_798_000_001_234,
            timeout_ms: 900_000,
            has_offsets: true,
            reopenable: None,
            partitions: vec![
                partition("ledger", 0, 0, None, 3),
                partition("orders", 7, 2, Some((10, 19)), 8),
                partition("orders", 7, 5, Some((1 << 40, 1 << 40)), 1),
            ],
        }))
    }

    #[test]
    fn the_stored_tokens_of_format_1_still_open() {
        let text = include_str!("../../../testdata/tokens/format-1.txt");
        let bytes = include_bytes!("../../../testdata/tokens/format-1.bin");
        assert_eq!(text.parse::<Token>().unwrap(), sample());
        assert_eq!(Token::from_bytes(bytes).unwrap(), sample());
        assert_eq!((sample().to_string().as_str(), &sample().to_bytes()[..]), (text.trim(), &bytes[..]));
    }

    #[test]
    fn the_stored_token_of_format_2_still_opens() {
        let text = include_str!("../../../testdata/tokens/format-2.txt");
        let reopenable = Some(Reopenable { start_time_ms: Some(1_798_000_000_456) });
        let token = Token(Arc::new(Contents { protocol: Protocol::V1, reopenable, ..Contents::clone(&sample().0) }));
        assert_eq!(text.parse::<Token>().unwrap(), token);
        assert_eq!(token.to_string(), text.trim());
    }

    #[test]
    fn every_cut_and_every_changed_character_is_refused() {
        let text = sample().to_string();
        assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
        for at in 0..text.len() {
            let mut damaged = vec![text[..at].to_owned(), format!("{}{}", &text[..at], &text[at + 1..])];
            damaged.extend(["A", "B", "_", "é", " "].map(|other| format!("{}{other}{}", &text[..at], &text[at + 1..])));
            for damaged in damaged.iter().filter(|damaged| **damaged != text) {
                assert_eq!(damaged.parse::<Token>().unwrap_err().kind(), ErrorKind::InvalidToken, "{damaged}");
            }
        }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let mut bytes = sample().to_bytes();
        bytes[3] = 3;
        assert!(Token::from_bytes(&bytes).unwrap_err().to_string().contains("is damaged"));
        assert!(Token::from_bytes(&with_checksum(bytes)).unwrap_err().to_string().contains("format 3, which is newer"));
    }

    fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.truncate(bytes.len() - 4);
        bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_passes_the_checksum_is_refused_or_reads_back_equal(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = sample().to_bytes();
            for (at, byte) in edits {
                *at.get_mut(&mut bytes) = byte;
            }
            if let Ok(token) = Token::from_bytes(&with_checksum(bytes)) {
                prop_assert!(token.expires_at() >= UNIX_EPOCH && token.prepared_at() >= UNIX_EPOCH);
                prop_assert_eq!(token.to_string().parse::<Token>().unwrap(), token);
            }
        }
    }
}
