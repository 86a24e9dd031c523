//! What a consumer returns.

use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use bytes::Bytes;
use fencepost_protocol::records::{RawBatch, Records};

use super::record::ConsumedRecord;
use crate::group::GroupMember;

/// Records that lie together in one partition, in the order of their offsets. It is never empty.
///
/// It shares the buffer of the fetch that brought it, which stays in memory for as long as the batch does. To keep a
/// few records for long, copy them with [`ConsumedRecord::to_owned`].
#[derive(Clone)]
pub struct Batch {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) raw: RawBatch,
    /// Decompressed, and found to hold sound records.
    pub(super) payload: Bytes,
    /// How many of them lie before the consumer's position.
    pub(super) skip: usize,
    pub(super) len: usize,
    pub(super) next_offset: i64,
    /// That of its partition when it was returned.
    pub(super) tenure: u64,
    pub(super) member: Option<GroupMember>,
}

#[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
impl Batch {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The records, as views that borrow from the batch.
    #[inline]
    pub fn records(&self) -> BatchRecords<'_> {
        let mut records = self.raw.records(&self.payload);
        if let Some(last_skipped) = self.skip.checked_sub(1) {
            records.nth(last_skipped);
        }
        BatchRecords { records, remaining: self.len, payload: &self.payload }
    }

    /// The number of records, which is at least one.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The offset at which a reader that has handled this batch goes on. This is the one to commit.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The epoch of the leader that appended the batch, if the log records it.
    pub fn leader_epoch(&self) -> Option<i32> {
        Some(self.raw.leader_epoch()).filter(|epoch| *epoch >= 0)
    }

    /// The identity under which a member of a group read the batch.
    pub fn member(&self) -> Option<&GroupMember> {
        self.member.as_ref()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("len", &self.len)
            .field("next_offset", &self.next_offset)
            .finish_non_exhaustive()
    }
}

/// The records of a [`Batch`].
#[derive(Clone)]
pub struct BatchRecords<'a> {
    records: Records<'a>,
    remaining: usize,
    payload: &'a Bytes,
}

impl<'a> Iterator for BatchRecords<'a> {
    type Item = ConsumedRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        let view = self.records.next()?.ok()?;
        Some(ConsumedRecord { view, payload: self.payload })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for BatchRecords<'_> {}

impl FusedIterator for BatchRecords<'_> {}

impl fmt::Debug for BatchRecords<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchRecords").field("remaining", &self.remaining).finish_non_exhaustive()
    }
}
