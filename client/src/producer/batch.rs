//! A sealed batch, on its way from the partition's slot to the broker.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use fencepost_protocol::records::{BatchBuilder, Batches, RecordError, Stamp, stamp};
use tokio::time::Instant;

use super::budget::{Buffer, Lease};
use super::delivery::Promise;
use super::sequencer::Sequenced;
use crate::log::RecordDecoder;
use crate::network::Ticket;

pub(super) struct Batch {
    /// Rises in the order in which batches are opened. The halves of a split keep it.
    pub(super) id: u64,
    pub(super) deadline: Instant,
    /// Its size before compression.
    pub(super) raw_len: usize,
    pub(super) body: Body,
    pub(super) lease: Option<Lease>,
    pub(super) promise: Promise,
    /// That of the request with its latest attempt.
    pub(super) ticket: Option<Arc<Ticket>>,
}

pub(super) enum Body {
    /// With a compressor.
    Away,
    Fresh(Buffer),
    Stamped(Bytes, Stamp),
}

impl Batch {
    /// The bytes to send. A retry gets the very same ones.
    pub(super) fn stamped(&mut self, wanted: Stamp) -> Bytes {
        let mut buffer = match mem::replace(&mut self.body, Body::Away) {
            Body::Stamped(bytes, present) if present == wanted => {
                self.body = Body::Stamped(bytes.clone(), present);
                return bytes;
            }
            // A connection may still hold the old bytes, so new numbers go on a copy.
            Body::Stamped(bytes, _) => Buffer::from(bytes.to_vec()),
            Body::Fresh(buffer) => buffer,
            Body::Away => unreachable!("the sequencer only offers batches that are ready"),
        };
        stamp(&mut buffer.bytes, wanted);
        let bytes = Bytes::from_owner(buffer);
        self.body = Body::Stamped(bytes.clone(), wanted);
        bytes
    }

    /// Keeps the first half of the records and returns the second. Both are uncompressed afterwards.
    pub(super) fn split_off(&mut self) -> Result<Self, RecordError> {
        let Body::Stamped(bytes, _) = &self.body else { unreachable!("only a batch that was sent is split") };
        let kept = self.promise.count() / 2;
        let mut halves = [BatchBuilder::new(Vec::new()), BatchBuilder::new(Vec::new())];
        for whole in Batches::new(bytes.clone()) {
            let whole = whole?;
            let mut decoder = RecordDecoder::with_limit(self.raw_len);
            let mut headers = Vec::new();
            for (index, record) in (0..).zip(decoder.raw_records(&whole)?) {
                let record = record?;
                headers.clear();
                headers.extend(record.headers());
                halves[usize::from(index >= kept)].append(record.timestamp(), record.key(), record.value(), &headers);
            }
        }
        let [first, second] = halves.map(BatchBuilder::finish);
        self.raw_len = first.len();
        self.body = Body::Fresh(first.into());
        Ok(Self {
            id: self.id,
            deadline: self.deadline,
            raw_len: second.len(),
            body: Body::Fresh(second.into()),
            // The half that is settled last pays for both.
            lease: self.lease.take(),
            promise: self.promise.split_off(kept),
            ticket: None,
        })
    }
}

impl Sequenced for Batch {
    fn count(&self) -> u32 {
        self.promise.count()
    }

    fn deadline(&self) -> Instant {
        self.deadline
    }

    fn withdraw(&self) -> bool {
        self.ticket.as_ref().is_some_and(|ticket| ticket.withdraw())
    }

    fn max_timestamp(&self) -> i64 {
        let Body::Stamped(bytes, _) = &self.body else { return i64::MAX };
        Batches::new(bytes.clone()).flatten().next().map_or(i64::MIN, |batch| batch.max_timestamp())
    }

    fn is_ready(&self) -> bool {
        !matches!(self.body, Body::Away)
    }
}
