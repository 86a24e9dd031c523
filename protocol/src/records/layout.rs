//! Where each field lies in a batch's header.

/// The size of a batch with no records.
pub const HEADER_LEN: usize = 61;

/// A big-endian field of `N` bytes at a fixed position.
#[derive(Clone, Copy)]
pub(super) struct Slot<const N: usize>(usize);

impl<const N: usize> Slot<N> {
    pub(super) const fn end(self) -> usize {
        self.0 + N
    }

    #[inline]
    pub(super) fn get(self, batch: &[u8]) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&batch[self.0..self.end()]);
        bytes
    }

    #[inline]
    pub(super) fn set(self, batch: &mut [u8], bytes: [u8; N]) {
        batch[self.0..self.end()].copy_from_slice(&bytes);
    }
}

// The offset, length and magic lie in the same places in every format, old or new.
pub(super) const BASE_OFFSET: Slot<8> = Slot(0);
/// Counts the bytes after itself.
pub(super) const LENGTH: Slot<4> = Slot(8);
pub(super) const LEADER_EPOCH: Slot<4> = Slot(12);
pub(super) const MAGIC: Slot<1> = Slot(16);
/// Covers the bytes after itself, so a broker can set the offset and leader epoch without computing it again.
pub(super) const CRC: Slot<4> = Slot(17);
pub(super) const ATTRIBUTES: Slot<2> = Slot(21);
pub(super) const LAST_OFFSET_DELTA: Slot<4> = Slot(23);
pub(super) const BASE_TIMESTAMP: Slot<8> = Slot(27);
pub(super) const MAX_TIMESTAMP: Slot<8> = Slot(35);
pub(super) const PRODUCER_ID: Slot<8> = Slot(43);
pub(super) const PRODUCER_EPOCH: Slot<2> = Slot(51);
pub(super) const BASE_SEQUENCE: Slot<4> = Slot(53);
pub(super) const COUNT: Slot<4> = Slot(57);

pub(super) const CURRENT_MAGIC: i8 = 2;

pub(super) const CODEC_BITS: u16 = 0b111;
pub(super) const LOG_APPEND_TIME_BIT: u16 = 1 << 3;
pub(super) const TRANSACTIONAL_BIT: u16 = 1 << 4;
pub(super) const CONTROL_BIT: u16 = 1 << 5;

#[inline]
pub(super) fn attributes(batch: &[u8]) -> u16 {
    u16::from_be_bytes(ATTRIBUTES.get(batch))
}

/// Replaces the attribute bits under `mask`.
pub(super) fn set_attributes(batch: &mut [u8], mask: u16, bits: u16) {
    let attributes = attributes(batch) & !mask | bits;
    ATTRIBUTES.set(batch, attributes.to_be_bytes());
}

/// What belongs in [`LENGTH`], or `None` if the batch is too large to say.
pub(super) fn length(batch: &[u8]) -> Option<i32> {
    i32::try_from(batch.len() - LENGTH.end()).ok()
}

pub(super) fn checksum(batch: &[u8]) -> u32 {
    crc32c::crc32c(&batch[CRC.end()..])
}
