//! A buffer for decompressed bytes that does not grow past a limit.

use crate::records::RecordError;

pub(super) struct Output<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    pub(super) limit: usize,
}

impl Output<'_> {
    /// How many more bytes the limit allows.
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.bytes.len())
    }

    /// Makes space for `additional` bytes. It doubles as a vector does, but stops at the limit.
    pub(super) fn reserve(&mut self, additional: usize) -> Result<(), RecordError> {
        if additional > self.room() {
            return Err(self.over_limit());
        }
        if additional > self.bytes.capacity() - self.bytes.len() {
            self.bytes.reserve_exact(self.bytes.len().clamp(additional, self.room()));
        }
        Ok(())
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) -> Result<(), RecordError> {
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub(super) fn over_limit(&self) -> RecordError {
        RecordError::OverLimit { limit: self.limit }
    }
}
