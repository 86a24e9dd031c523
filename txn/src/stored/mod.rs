//! The envelope of everything that users store: a name, a format version, a body and a checksum.
//!
//! `docs/formats.md` lays out each format. Every later release must read what an earlier one wrote.

mod text;

use bytes::BufMut;
use fencepost_client::seam::Compose;
use fencepost_client::{Error, ErrorKind};
use snafu::Snafu;

/// The longest thing that is read, in either form.
pub(crate) const MAX_LEN: usize = 64 << 20;

/// One kind of stored thing.
#[derive(Debug, PartialEq)]
pub(crate) struct Format {
    /// What people call it.
    pub(crate) name: &'static str,
    pub(crate) magic: [u8; 3],
    /// The version that `seal` writes, and the newest that `open` reads.
    pub(crate) version: u8,
    /// The start of the text form. It keeps the text from being taken for a flag, and makes it easy to find in a log.
    pub(crate) prefix: &'static str,
}

#[derive(Debug, PartialEq, Snafu)]
pub(crate) enum Unreadable {
    #[snafu(display("this is not a fencepost {}; one in text form starts with {:?}", format.name, format.prefix))]
    Foreign { format: &'static Format },
    #[snafu(display("the {} is damaged: {flaw}; use the copy that was saved, whole", format.name))]
    Damaged { format: &'static Format, flaw: &'static str },
    #[snafu(display("the {} has format {version}, which is newer than this release of fencepost reads", format.name))]
    Newer { format: &'static Format, version: u8 },
    #[snafu(display("the {} is over the limit of {MAX_LEN} bytes", format.name))]
    TooLong { format: &'static Format },
}

#[doc(hidden)]
impl From<Unreadable> for Error {
    fn from(unreadable: Unreadable) -> Self {
        Error::new(ErrorKind::InvalidToken, unreadable)
    }
}

impl Format {
    /// The byte form of what `write_body` writes.
    pub(crate) fn seal(&self, write_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = self.magic.to_vec();
        out.put_u8(self.version);
        write_body(&mut out);
        out.put_u32(crc32c::crc32c(&out));
        out
    }

    /// Checks the envelope, and has `read_body` read all that is in it.
    pub(crate) fn open<T>(
        &'static self,
        bytes: &[u8],
        read_body: impl FnOnce(&mut Reader<'_>) -> Result<T, Unreadable>,
    ) -> Result<T, Unreadable> {
        if bytes.len() > MAX_LEN {
            return Err(Unreadable::TooLong { format: self });
        }
        if !bytes.starts_with(&self.magic[..bytes.len().min(self.magic.len())]) {
            return Err(Unreadable::Foreign { format: self });
        }
        let (rest, checksum) = bytes.split_last_chunk().ok_or(self.damaged(CUT_SHORT))?;
        let mut reader = Reader { format: self, rest };
        reader.require(crc32c::crc32c(rest) == u32::from_be_bytes(*checksum), "its checksum does not match")?;
        let [_, _, _, version] = reader.take()?;
        if version > self.version {
            return Err(Unreadable::Newer { format: self, version });
        }
        reader.require(version > 0, "its format version is zero")?;
        let body = read_body(&mut reader)?;
        reader.require(reader.rest.is_empty(), "it has bytes left over")?;
        Ok(body)
    }

    fn damaged(&'static self, flaw: &'static str) -> Unreadable {
        Unreadable::Damaged { format: self, flaw }
    }
}

const CUT_SHORT: &str = "it is cut short";

/// Writes a name of under 64 KiB.
pub(crate) fn put_text(out: &mut Vec<u8>, text: &str) {
    debug_assert!(u16::try_from(text.len()).is_ok());
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

pub(crate) struct Reader<'a> {
    format: &'static Format,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn take<const N: usize>(&mut self) -> Result<[u8; N], Unreadable> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(self.format.damaged(CUT_SHORT))?;
        self.rest = rest;
        Ok(*taken)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Unreadable> {
        self.take().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Unreadable> {
        self.take().map(u64::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64, Unreadable> {
        self.take().map(i64::from_be_bytes)
    }

    pub(crate) fn text(&mut self) -> Result<&'a str, Unreadable> {
        let length = u16::from_be_bytes(self.take()?);
        str::from_utf8(self.slice(length.into())?).map_err(|_| self.format.damaged("a name is not UTF-8"))
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8], Unreadable> {
        let length = self.u32()?;
        self.slice(length as usize)
    }

    pub(crate) fn require(&self, holds: bool, flaw: &'static str) -> Result<(), Unreadable> {
        if holds { Ok(()) } else { Err(self.format.damaged(flaw)) }
    }

    fn slice(&mut self, length: usize) -> Result<&'a [u8], Unreadable> {
        self.rest.split_off(..length).ok_or(self.format.damaged(CUT_SHORT))
    }
}

/// Has serde carry a type as its text form.
macro_rules! serde_as_text {
    ($type:ty) => {
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
