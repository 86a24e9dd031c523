//! Why a batch could not be read or compressed.

use snafu::Snafu;

use super::Compression;

/// Why a batch could not be read or compressed.
#[derive(Clone, Debug, PartialEq, Eq, Snafu)]
#[non_exhaustive]
pub enum RecordError {
    /// The payload is larger, decompressed, than the caller allows.
    #[snafu(display("a batch decompresses to more than the limit of {limit} bytes"))]
    #[non_exhaustive]
    OverLimit {
        /// The limit that the caller gave.
        limit: usize,
    },

    /// The entry is in a format other than magic 2.
    #[snafu(display(
        "the entry at offset {offset} has magic {magic}, and only magic 2 (Kafka 0.11 and later) is supported; \
         seek past it, or copy the topic with a client that reads its format"
    ))]
    #[non_exhaustive]
    UnsupportedMagic {
        /// The offset that the entry states. An old compressed entry states that of its last record.
        offset: i64,
        /// The entry's format.
        magic: i8,
    },

    /// The codec was left out of this build.
    #[snafu(display("{codec} compression is switched off in this build; turn on the cargo feature \"{codec}\""))]
    #[non_exhaustive]
    CodecOff {
        /// The codec, whose name is also the feature's.
        codec: Compression,
    },

    /// The batch changed after its checksum was computed.
    #[snafu(display(
        "the batch at offset {offset} is corrupt: its CRC is {computed:#010x} and its header says {stored:#010x}"
    ))]
    #[non_exhaustive]
    BadCrc {
        /// The batch's base offset.
        offset: i64,
        /// The checksum in the header.
        stored: u32,
        /// The checksum of the bytes.
        computed: u32,
    },

    /// The bytes do not follow the format.
    #[snafu(display("{} is malformed: {reason}", subject(*offset)))]
    #[non_exhaustive]
    Malformed {
        /// The batch's base offset, unless only its payload was at hand.
        offset: Option<i64>,
        /// What is wrong, for people to read.
        reason: &'static str,
    },
}

impl RecordError {
    #[cold]
    pub(super) fn malformed(offset: impl Into<Option<i64>>, reason: &'static str) -> Self {
        Self::Malformed { offset: offset.into(), reason }
    }
}

fn subject(offset: Option<i64>) -> String {
    offset.map_or_else(|| "a batch".to_owned(), |offset| format!("the batch at offset {offset}"))
}
