//! Base64 (RFC 4648), for the other crates of fencepost. It is not part of the API.

/// One of the two forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base64 {
    /// As in PEM and SCRAM. Padding is written, and is optional when read.
    Standard,
    /// As in Kafka's ids and JSON web tokens. It has no padding.
    UrlSafe,
}

/// Why a text is not Base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// This byte is no digit.
    Foreign(u8),
    /// No bytes give a text that ends so.
    End,
}

impl Base64 {
    /// The text for these bytes.
    pub fn encode(self, bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len().div_ceil(3) * 4);
        for chunk in bytes.chunks(3) {
            let bits = chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
            let digit = |shift: &u8| char::from(self.digits()[bits >> shift & 63]);
            text.extend([18, 12, 6, 0][..=chunk.len()].iter().map(digit));
            if self == Self::Standard {
                text.push_str(&"=="[chunk.len() - 1..]);
            }
        }
        text
    }

    /// The bytes of a text.
    pub fn decode(self, text: &str) -> Result<Vec<u8>, Flaw> {
        let text = if self == Self::Standard { text.trim_end_matches('=') } else { text };
        let mut bytes = Vec::with_capacity(text.len() / 4 * 3 + 2);
        let (mut bits, mut width) = (0_usize, 0);
        for digit in text.bytes() {
            bits = bits << 6 | self.digits().iter().position(|known| *known == digit).ok_or(Flaw::Foreign(digit))?;
            width += 6;
            if width >= 8 {
                width -= 8;
                bytes.push((bits >> width) as u8);
                bits &= (1 << width) - 1;
            }
        }
        if bits == 0 && width < 6 { Ok(bytes) } else { Err(Flaw::End) }
    }

    fn digits(self) -> &'static [u8; 64] {
        match self {
            Self::Standard => b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            Self::UrlSafe => b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Base64::{Standard, UrlSafe};
    use super::*;

    #[test]
    fn the_examples_of_the_rfc_go_both_ways() {
        for (plain, coded) in [("", ""), ("f", "Zg=="), ("fo", "Zm8="), ("foo", "Zm9v"), ("fooba", "Zm9vYmE=")] {
            assert_eq!((Standard.encode(plain.as_bytes()), Standard.decode(coded)), (coded.into(), Ok(plain.into())));
        }
        assert_eq!((UrlSafe.encode(&[0xfb, 0xff]), UrlSafe.decode("-_8")), ("-_8".into(), Ok(vec![0xfb, 0xff])));
    }

    #[test]
    fn a_foreign_byte_or_an_impossible_end_is_refused() {
        let flaws = ["Z", "Zh", "Z=g=", "Zg é", "-_8"].map(|text| Standard.decode(text).unwrap_err());
        assert_eq!(flaws, [Flaw::End, Flaw::End, Flaw::Foreign(b'='), Flaw::Foreign(b' '), Flaw::Foreign(b'-')]);
        assert_eq!(UrlSafe.decode("Zg=="), Err(Flaw::Foreign(b'=')));
    }
}
