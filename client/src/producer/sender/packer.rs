//! Compresses sealed batches: short work in place, long work off the runtime's threads.

use std::collections::VecDeque;
use std::mem;

use fencepost_protocol::records::{Compression, Compressor, RecordError};

use crate::producer::batch::{Batch, Body};
use crate::producer::budget::Buffer;
use crate::producer::session::PartitionKey;

/// How many batches of one producer are compressed at the same time.
const WIDTH: usize = 4;

/// An encoder and the buffer that it writes to.
#[derive(Default)]
struct Tools {
    compressor: Compressor,
    scratch: Vec<u8>,
}

impl Tools {
    fn pack(&mut self, codec: Compression, buffer: &mut Buffer) -> Result<(), RecordError> {
        self.compressor.compress(codec, &buffer.bytes, &mut self.scratch)?;
        buffer.bytes.clear();
        buffer.bytes.reserve_exact(self.scratch.len());
        buffer.bytes.extend_from_slice(&self.scratch);
        Ok(())
    }
}

/// One batch's bytes, on their way through a compressor on another thread.
pub(super) struct Parcel {
    pub(super) key: PartitionKey,
    pub(super) id: u64,
    pub(super) buffer: Buffer,
    codec: Compression,
    tools: Option<Box<Tools>>,
}

impl Parcel {
    pub(super) fn pack(mut self) -> Self {
        pack_or_leave(self.tools.get_or_insert_default(), self.codec, &mut self.buffer);
        self
    }
}

/// A batch that an encoder fails on is still a valid batch as it is.
fn pack_or_leave(tools: &mut Tools, codec: Compression, buffer: &mut Buffer) {
    if let Err(error) = tools.pack(codec, buffer) {
        tracing::warn!(%error, "sending a batch uncompressed");
    }
}

pub(super) struct Packer {
    codec: Compression,
    #[expect(clippy::vec_box, reason = "they move between threads, and are large")]
    idle: Vec<Box<Tools>>,
    waiting: VecDeque<Parcel>,
    running: usize,
}

impl Packer {
    pub(super) fn new(codec: Compression) -> Self {
        Self { codec, idle: Vec::new(), waiting: VecDeque::new(), running: 0 }
    }

    /// Compresses the batch now, or takes its bytes for [`next_parcel`](Self::next_parcel).
    pub(super) fn accept(&mut self, key: &PartitionKey, batch: &mut Batch) {
        // Either size takes about a quarter of a millisecond.
        let short = if matches!(self.codec, Compression::Lz4 | Compression::Snappy) { 128 << 10 } else { 16 << 10 };
        if batch.raw_len <= short || self.codec == Compression::None {
            return self.pack_now(batch);
        }
        if let Body::Fresh(buffer) = mem::replace(&mut batch.body, Body::Away) {
            self.waiting.push_back(Parcel { key: key.clone(), id: batch.id, buffer, codec: self.codec, tools: None });
        }
    }

    pub(super) fn pack_now(&mut self, batch: &mut Batch) {
        if let (Body::Fresh(buffer), false) = (&mut batch.body, self.codec == Compression::None) {
            let mut tools = self.idle.pop().unwrap_or_default();
            pack_or_leave(&mut tools, self.codec, buffer);
            self.idle.push(tools);
        }
    }

    /// Work for another thread, whose result goes to [`returned`](Self::returned).
    pub(super) fn next_parcel(&mut self) -> Option<Parcel> {
        let parcel = self.waiting.pop_front_if(|_| self.running < WIDTH)?;
        self.running += 1;
        Some(Parcel { tools: self.idle.pop(), ..parcel })
    }

    pub(super) fn returned(&mut self, parcel: &mut Parcel) {
        self.running -= 1;
        self.idle.extend(parcel.tools.take());
    }

    /// Frees the encoders, and forgets work whose result nobody will bring back.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.codec);
    }
}
