//! Collects a message's bytes, leaving large byte fields where they are.

use std::collections::VecDeque;

use bytes::Bytes;

use super::{Cause, Fault};

/// Below this size a copy costs less than one more segment in a vectored write.
const SHARE_FROM: usize = 1024;

/// Writes one message at one version.
#[derive(Debug)]
pub struct Writer {
    copied: Vec<u8>,
    /// Byte fields that are not copied, each with the position in `copied` where it belongs.
    shared: Vec<(usize, Bytes)>,
    pub(crate) version: i16,
    pub(crate) flexible: bool,
}

impl Writer {
    pub(crate) fn new(version: i16, flexible: bool) -> Self {
        Self { copied: Vec::with_capacity(256), shared: Vec::new(), version, flexible }
    }

    pub(crate) fn len(&self) -> usize {
        self.copied.len() + self.shared.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
    }

    pub(crate) fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM {
            self.put(bytes);
        } else {
            self.shared.push((self.copied.len(), bytes.clone()));
        }
    }

    pub(crate) fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.copied.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.copied.push(value as u8);
    }

    /// Writes the length of a string (`short`), bytes or array; `None` is null.
    pub(crate) fn length(&mut self, length: Option<usize>, short: bool) -> Result<(), Fault> {
        // Kafka holds strings to the short limit in flexible versions too.
        let limit = if short { i16::MAX.into() } else { i32::MAX - 1 };
        let length = length.map_or(Ok(-1), |length| Self::bounded(length, limit))?;
        if self.flexible {
            self.varint((length + 1) as u32);
        } else if short {
            self.put(&(length as i16).to_be_bytes());
        } else {
            self.put(&length.to_be_bytes());
        }
        Ok(())
    }

    pub(crate) fn bounded(length: usize, limit: i32) -> Result<i32, Fault> {
        i32::try_from(length)
            .ok()
            .filter(|length| *length <= limit)
            .ok_or_else(|| Fault::new(Cause::TooLong { length, limit: limit as usize }))
    }

    /// Replaces the first bytes, which the caller wrote with [`Self::put`] to hold the place.
    pub(crate) fn overwrite_start(&mut self, bytes: &[u8]) {
        self.copied[..bytes.len()].copy_from_slice(bytes);
    }

    /// Everything written, in order. No segment is empty.
    pub(crate) fn into_segments(self) -> VecDeque<Bytes> {
        let copied = Bytes::from(self.copied);
        let mut segments = VecDeque::with_capacity(2 * self.shared.len() + 1);
        let mut start = 0;
        for (end, shared) in self.shared {
            segments.extend([copied.slice(start..end), shared]);
            start = end;
        }
        segments.push_back(copied.slice(start..));
        segments.retain(|segment| !segment.is_empty());
        segments
    }
}
