//! Base64 (RFC 4648). It is here because OAUTHBEARER needs it in a build without optional crates.

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pub(super) fn encode(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.chunks(3) {
        let bits = chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
        let digit = |at: usize| if at > chunk.len() { '=' } else { ALPHABET[bits >> (18 - 6 * at) & 63].into() };
        text.extend((0..4).map(digit));
    }
    text
}

/// The form that a JSON web token uses.
pub(super) fn encode_for_url(bytes: &[u8]) -> String {
    encode(bytes).trim_end_matches('=').replace('+', "-").replace('/', "_")
}

/// Padding is optional.
#[cfg(any(feature = "tls", feature = "scram"))]
pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for chunk in text.trim_end_matches('=').as_bytes().chunks(4) {
        let mut bits = 0;
        for (digit, shift) in chunk.iter().zip([18, 12, 6, 0]) {
            bits |= (ALPHABET.iter().position(|known| known == digit)? as u32) << shift;
        }
        bytes.extend(bits.to_be_bytes().get(1..chunk.len()).filter(|part| !part.is_empty())?);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_the_rfc_go_both_ways() {
        for (plain, coded) in [("", ""), ("f", "Zg=="), ("fo", "Zm8="), ("foo", "Zm9v"), ("fooba", "Zm9vYmE=")] {
            assert_eq!((encode(plain.as_bytes()), decode(coded)), (coded.into(), Some(plain.into())));
        }
        assert_eq!(encode_for_url(&[0xfb, 0xff]), "-_8");
        assert_eq!((decode("Z"), decode("Z=g="), decode("Zg é")), (None, None, None));
    }
}
