//! The text form of a token: a prefix, and its bytes in URL-safe Base64 without padding.

use super::{BadToken, Token};

/// It keeps a token from being taken for a command-line flag, and makes one easy to find in a log.
pub(super) const PREFIX: &str = "fencepost_";
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

pub(super) fn encode(bytes: &[u8]) -> String {
    let mut text = String::from(PREFIX);
    for chunk in bytes.chunks(3) {
        let bits = chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
        text.extend([18, 12, 6, 0][..=chunk.len()].iter().map(|shift| char::from(ALPHABET[bits >> shift & 63])));
    }
    text
}

pub(super) fn decode(text: &str) -> Result<Vec<u8>, BadToken> {
    if text.len() > Token::MAX_LEN {
        return Err(BadToken::TooLong);
    }
    let digits = text.strip_prefix(PREFIX).ok_or(BadToken::Foreign)?;
    let mut bytes = Vec::with_capacity(digits.len() / 4 * 3 + 2);
    let (mut bits, mut width) = (0_usize, 0);
    for digit in digits.bytes() {
        let flaw = if digit.is_ascii_whitespace() { "it has white space inside" } else { "it has a foreign character" };
        bits = bits << 6 | ALPHABET.iter().position(|known| *known == digit).ok_or(BadToken::Damaged { flaw })?;
        width += 6;
        if width >= 8 {
            width -= 8;
            bytes.push((bits >> width) as u8);
            bits &= (1 << width) - 1;
        }
    }
    if bits != 0 || width == 6 {
        return Err(BadToken::Damaged { flaw: "it is cut short, or its end is changed" });
    }
    Ok(bytes)
}
