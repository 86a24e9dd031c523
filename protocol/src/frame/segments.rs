//! An encoded frame, in pieces.

use std::collections::VecDeque;
use std::fmt;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// A message ready to send, length included. Large record bytes are shared with the message and not copied, so write
/// it with a vectored write.
#[derive(Clone)]
pub struct Frame {
    /// Never holds an empty segment.
    segments: VecDeque<Bytes>,
    remaining: usize,
}

impl Frame {
    pub(super) fn new(segments: VecDeque<Bytes>) -> Self {
        Self { remaining: segments.iter().map(Bytes::len).sum(), segments }
    }

    /// What remains of the frame, in one piece. This copies unless it is in one piece already.
    pub fn into_bytes(mut self) -> Bytes {
        match self.segments.make_contiguous() {
            [only] => std::mem::take(only),
            segments => segments.concat().into(),
        }
    }
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.segments.front().map_or(&[], |segment| segment)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, segment) in slices.iter_mut().zip(&self.segments) {
            *slice = IoSlice::new(segment);
        }
        slices.len().min(self.segments.len())
    }

    fn advance(&mut self, mut count: usize) {
        assert!(count <= self.remaining, "cannot advance {count} bytes: {} remain", self.remaining);
        self.remaining -= count;
        while let Some(first) = self.segments.front_mut() {
            if count < first.len() {
                first.advance(count);
                return;
            }
            count -= first.len();
            self.segments.pop_front();
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("remaining", &self.remaining).field("segments", &self.segments.len()).finish()
    }
}
