//! The text form: a prefix, and the byte form in URL-safe Base64 without padding.

use super::{Format, MAX_LEN, Unreadable};

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

impl Format {
    pub(crate) fn to_text(&self, bytes: &[u8]) -> String {
        let mut text = String::from(self.prefix);
        for chunk in bytes.chunks(3) {
            let bits = chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
            text.extend([18, 12, 6, 0][..=chunk.len()].iter().map(|shift| char::from(ALPHABET[bits >> shift & 63])));
        }
        text
    }

    /// The bytes of a text, ignoring white space and a byte order mark around it.
    pub(crate) fn read_text(&'static self, text: &str) -> Result<Vec<u8>, Unreadable> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.len() > MAX_LEN {
            return Err(Unreadable::TooLong { format: self });
        }
        let digits = text.strip_prefix(self.prefix).ok_or(Unreadable::Foreign { format: self })?;
        let mut bytes = Vec::with_capacity(digits.len() / 4 * 3 + 2);
        let (mut bits, mut width) = (0_usize, 0);
        for digit in digits.bytes() {
            let flaw =
                if digit.is_ascii_whitespace() { "it has white space inside" } else { "it has a foreign character" };
            bits = bits << 6 | ALPHABET.iter().position(|known| *known == digit).ok_or(self.damaged(flaw))?;
            width += 6;
            if width >= 8 {
                width -= 8;
                bytes.push((bits >> width) as u8);
                bits &= (1 << width) - 1;
            }
        }
        if bits != 0 || width == 6 {
            return Err(self.damaged("it is cut short, or its end is changed"));
        }
        Ok(bytes)
    }
}
