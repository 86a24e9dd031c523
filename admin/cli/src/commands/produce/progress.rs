//! How much of the input has been read, in the form that a resumable load stores.

use std::fmt;
use std::io::{self, Read};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    bytes: u64,
    pub(super) lines: u64,
    /// The CRC-32C of those bytes.
    checksum: u32,
    /// The last of those lines has had no line feed.
    pub(super) is_mid_line: bool,
}

impl Progress {
    /// Counts a line, given with its line feed if it has one, or the rest of a line that had none.
    pub(super) fn advance(&mut self, raw: &[u8]) {
        self.bytes += raw.len() as u64;
        self.lines += u64::from(!self.is_mid_line);
        self.checksum = crc32c::crc32c_append(self.checksum, raw);
        self.is_mid_line = !raw.ends_with(b"\n");
    }

    /// Reads as many bytes as were counted, and tells whether they are the same.
    pub(super) fn is_start_of(self, source: impl Read) -> io::Result<bool> {
        let mut reader = crc32c::Crc32cReader::new(io::BufReader::with_capacity(1 << 20, source.take(self.bytes)));
        Ok(io::copy(&mut reader, &mut io::sink())? == self.bytes && reader.crc32c() == self.checksum)
    }

    pub(super) fn parse(stored: &[u8]) -> Option<Self> {
        let ["1", bytes, lines, checksum, end @ ("lf" | "eof")] =
            str::from_utf8(stored).ok()?.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (bytes, lines, checksum) =
            (bytes.parse().ok()?, lines.parse().ok()?, u32::from_str_radix(checksum, 16).ok()?);
        (lines <= bytes).then_some(Self { bytes, lines, checksum, is_mid_line: end == "eof" })
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = if self.is_mid_line { "eof" } else { "lf" };
        write!(f, "1 {} {} {:08x} {end}", self.bytes, self.lines, self.checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_position_of_format_1_still_opens() {
        let stored = include_str!("../../../../../testdata/positions/file-format-1.txt").trim();
        let mut progress = Progress::default();
        progress.advance(b"123456789");
        assert_eq!((Progress::parse(stored.as_bytes()), progress.to_string().as_str()), (Some(progress), stored));
        assert_eq!(
            ["123456789\n", "12345678", "123456780"].map(|file| progress.is_start_of(file.as_bytes()).unwrap()),
            [true, false, false]
        );
        assert_eq!(Progress::parse(stored.replacen('1', "2", 1).as_bytes()), None);
    }
}
