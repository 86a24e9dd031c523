//! The names and numbers of the codecs.

use std::fmt;
use std::str::FromStr;

/// How a batch's records are compressed. It prints and parses as Kafka's `compression.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not compressed.
    #[default]
    None,
    /// gzip, at level 3.
    Gzip,
    /// Snappy. Needs the cargo feature `snappy`.
    Snappy,
    /// LZ4.
    Lz4,
    /// Zstandard, at level 3. Needs the cargo feature `zstd`.
    Zstd,
}

impl Compression {
    /// In the order of their ids, which is also the order of the variants.
    const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Whether this build can read and write the codec. It is true for [`Compression::None`].
    pub const fn is_enabled(self) -> bool {
        match self {
            Self::None | Self::Gzip | Self::Lz4 => true,
            Self::Snappy => cfg!(feature = "snappy"),
            Self::Zstd => cfg!(feature = "zstd"),
        }
    }

    pub(in crate::records) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub(super) fn id(self) -> u16 {
        self as u16
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Compression {
    type Err = UnknownCompression;

    fn from_str(name: &str) -> Result<Self, UnknownCompression> {
        Self::ALL
            .into_iter()
            .find(|codec| codec.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| UnknownCompression { name: name.to_owned() })
    }
}

/// A name that is not a [`Compression`]'s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownCompression {
    name: String,
}

impl fmt::Display for UnknownCompression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown compression {:?}; use none, gzip, snappy, lz4 or zstd", self.name)
    }
}

impl std::error::Error for UnknownCompression {}
