//! A cursor over a frame that trusts no length in it.

use bytes::Bytes;

use super::{Cause, Fault};

/// Reads one message at one version.
#[derive(Debug)]
pub struct Reader<'a> {
    /// The allocation that `rest` lies in, from which byte fields are sliced.
    frame: &'a Bytes,
    rest: &'a [u8],
    pub(crate) version: i16,
    pub(crate) flexible: bool,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(frame: &'a Bytes, version: i16, flexible: bool) -> Self {
        Self { frame, rest: frame, version, flexible }
    }

    pub(crate) fn left(&self) -> usize {
        self.rest.len()
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (head, rest) = self.rest.split_first_chunk().ok_or_else(|| self.truncated(N))?;
        self.rest = rest;
        Ok(*head)
    }

    pub(crate) fn slice(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        let (head, rest) = self.rest.split_at_checked(length).ok_or_else(|| self.truncated(length))?;
        self.rest = rest;
        Ok(head)
    }

    /// The next bytes, sharing the frame's allocation.
    pub(crate) fn shared(&mut self, length: usize) -> Result<Bytes, Fault> {
        Ok(self.frame.slice_ref(self.slice(length)?))
    }

    /// A reader confined to the next bytes.
    pub(crate) fn section(&mut self, length: usize) -> Result<Self, Fault> {
        Ok(Self { rest: self.slice(length)?, ..*self })
    }

    pub(crate) fn varint(&mut self) -> Result<u32, Fault> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Fault::new(Cause::Varint));
            }
        }
        Err(Fault::new(Cause::Varint))
    }

    /// The length of a string (`short`), bytes or array, or `None` for null. Every item takes a byte or more, so a
    /// length beyond the bytes left is refused here, before anything is allocated for it.
    pub(crate) fn length(&mut self, short: bool) -> Result<Option<usize>, Fault> {
        let length = if self.flexible {
            (self.varint()? as usize).checked_sub(1)
        } else {
            let length =
                if short { i16::from_be_bytes(self.array()?).into() } else { i32::from_be_bytes(self.array()?) };
            if length < -1 {
                return Err(Fault::new(Cause::NegativeLength { length }));
            }
            usize::try_from(length).ok()
        };
        match length {
            Some(length) if length > self.left() => Err(self.truncated(length)),
            length => Ok(length),
        }
    }

    pub(crate) fn finish(&self) -> Result<(), Fault> {
        match self.left() {
            0 => Ok(()),
            left => Err(Fault::new(Cause::Leftover { left })),
        }
    }

    fn truncated(&self, needed: usize) -> Fault {
        Fault::new(Cause::Truncated { needed, left: self.left() })
    }
}
