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
}

/// What a resumable load commits with each part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) progress: Progress,
    /// The id of the topic that has those lines. Format 1, which is still written where topics have no ids, lacks it.
    pub(super) topic_id: Option<String>,
}

impl Position {
    pub(super) fn parse(stored: &[u8]) -> Option<Self> {
        let words: Vec<_> = str::from_utf8(stored).ok()?.split(' ').collect();
        let [format, bytes, lines, checksum, end @ ("lf" | "eof"), ref rest @ ..] = words[..] else { return None };
        let topic_id = match (format, rest) {
            ("1", []) => None,
            ("2", [topic_id]) => Some((*topic_id).to_owned()),
            _ => return None,
        };
        let progress = Progress {
            bytes: bytes.parse().ok()?,
            lines: lines.parse().ok()?,
            checksum: u32::from_str_radix(checksum, 16).ok()?,
            is_mid_line: end == "eof",
        };
        (progress.lines <= progress.bytes).then_some(Self { progress, topic_id })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Progress { bytes, lines, checksum, is_mid_line } = self.progress;
        let end = if is_mid_line { "eof" } else { "lf" };
        match &self.topic_id {
            Some(topic_id) => write!(f, "2 {bytes} {lines} {checksum:08x} {end} {topic_id}"),
            None => write!(f, "1 {bytes} {lines} {checksum:08x} {end}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use fencepost::protocol::Uuid;

    use super::*;

    #[test]
    fn the_stored_position_of_format_1_still_opens() {
        let stored = include_str!("../../../../../testdata/positions/file-format-1.txt").trim();
        let mut progress = Progress::default();
        progress.advance(b"123456789");
        let position = Position { progress, topic_id: None };
        assert_eq!(position.to_string(), stored);
        assert_eq!(Position::parse(stored.as_bytes()), Some(position));
        assert_eq!(
            ["123456789\n", "12345678", "123456780"].map(|file| progress.is_start_of(file.as_bytes()).unwrap()),
            [true, false, false]
        );
        assert_eq!(Position::parse(stored.replacen('1', "2", 1).as_bytes()), None);
    }

    #[test]
    fn the_stored_position_of_format_2_still_opens() {
        let stored = include_str!("../../../../../testdata/positions/file-format-2.txt").trim();
        let mut progress = Progress::default();
        progress.advance(b"123456789");
        let position = Position { progress, topic_id: Some(Uuid::from_bytes([7; 16]).to_string()) };
        assert_eq!(position.to_string(), stored);
        assert_eq!(Position::parse(stored.as_bytes()), Some(position));
        assert_eq!(Position::parse(stored.replacen('2', "3", 1).as_bytes()), None);
    }
}
