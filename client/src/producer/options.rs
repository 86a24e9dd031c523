//! The settings that every kind of producer has.

use std::time::Duration;

use fencepost_protocol::records::{Compression, HEADER_LEN};
use snafu::Snafu;

use super::Partitioner;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::runtime::bounded;

/// A batch and its copies must stay far below the 2 GiB that the format can express.
const LARGEST_BATCH: usize = 1 << 29;

/// Which replicas must have a record before the broker answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// The broker does not answer, so a loss goes unnoticed.
    None,
    /// The leader alone. The record is lost if the leader fails before it is copied.
    Leader,
    /// Every in-sync replica.
    #[default]
    All,
}

/// The settings that [`batching_setters`](crate::batching_setters) documents.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the setters document them")]
pub struct Options {
    pub acks: Acks,
    pub compression: Compression,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub max_record_bytes: usize,
    pub buffer_bytes: usize,
    pub send_timeout: Option<Duration>,
    pub delivery_timeout: Duration,
    pub partitioner: Partitioner,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("{codec} compression is switched off in this build; turn on the cargo feature \"{codec}\""))]
    CodecOff { codec: Compression },
    #[snafu(display("the delivery timeout ({timeout:?}) must be longer than the linger ({linger:?})"))]
    NoTimeToSend { timeout: Duration, linger: Duration },
}

impl Default for Options {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            compression: Compression::None,
            linger: Duration::from_millis(5),
            batch_bytes: 1_000_000,
            max_record_bytes: 1 << 20,
            buffer_bytes: 32 << 20,
            send_timeout: None,
            delivery_timeout: Duration::from_secs(120),
            partitioner: Partitioner::default(),
        }
    }
}

impl Options {
    /// The same settings within their limits, unless they cannot work.
    pub fn checked(mut self) -> Result<Self> {
        if !self.compression.is_enabled() {
            return Err(Error::new(ErrorKind::Unsupported, Unusable::CodecOff { codec: self.compression }));
        }
        (self.linger, self.delivery_timeout) = (bounded(self.linger), bounded(self.delivery_timeout));
        if self.delivery_timeout <= self.linger {
            let unusable = Unusable::NoTimeToSend { timeout: self.delivery_timeout, linger: self.linger };
            return Err(Error::new(ErrorKind::InvalidInput, unusable));
        }
        self.send_timeout = self.send_timeout.map(bounded);
        self.max_record_bytes = self.max_record_bytes.min(LARGEST_BATCH);
        // One batch must leave room for another to fill while it is in flight.
        self.batch_bytes = self.batch_bytes.min(self.max_record_bytes).min(self.buffer_bytes / 4).max(HEADER_LEN);
        Ok(self)
    }
}

/// The setters of a builder whose field `options` is an [`Options`].
#[doc(hidden)]
#[macro_export]
macro_rules! batching_setters {
    () => {
        /// The codec of every batch. Default: none.
        pub fn compression(mut self, compression: $crate::Compression) -> Self {
            self.options.compression = compression;
            self
        }

        /// How long a record may wait for others to share its batch. Flush and commit do not wait. Default: 5 ms.
        pub fn linger(mut self, linger: ::std::time::Duration) -> Self {
            self.options.linger = linger;
            self
        }

        /// The size at which a batch is full, before compression. A larger record gets a batch to itself, and a batch
        /// that a topic finds too large is split. Default: 1,000,000 bytes, and at most a quarter of the buffer.
        pub fn batch_bytes(mut self, bytes: usize) -> Self {
            self.options.batch_bytes = bytes;
            self
        }

        /// The largest batch before compression, and so the largest record with about 70 bytes of framing. A larger one
        /// is refused by `send`. Default: 1 MiB, which a default topic accepts. At most 512 MiB.
        pub fn max_record_bytes(mut self, bytes: usize) -> Self {
            self.options.max_record_bytes = bytes;
            self
        }

        /// The memory for records that the broker has not yet acknowledged. When it is used up, senders wait.
        /// Default: 32 MiB.
        pub fn buffer_bytes(mut self, bytes: usize) -> Self {
            self.options.buffer_bytes = bytes;
            self
        }

        /// How long `send` waits for room in the buffer. Default: the client's timeout.
        pub fn send_timeout(mut self, timeout: ::std::time::Duration) -> Self {
            self.options.send_timeout = Some(timeout);
            self
        }

        /// How long a batch is tried, counted from its first record. Default: 120 s.
        pub fn delivery_timeout(mut self, timeout: ::std::time::Duration) -> Self {
            self.options.delivery_timeout = timeout;
            self
        }

        /// How records that name no partition get one. Default: as in the Java client.
        pub fn partitioner(mut self, partitioner: $crate::Partitioner) -> Self {
            self.options.partitioner = partitioner;
            self
        }
    };
}
