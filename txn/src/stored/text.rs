//! The text form: a prefix, and the byte form in URL-safe Base64 without padding.

use fencepost_protocol::base64::{Base64, Flaw};

use super::{Format, MAX_LEN, Unreadable};

impl Format {
    pub(crate) fn to_text(&self, bytes: &[u8]) -> String {
        format!("{}{}", self.prefix, Base64::UrlSafe.encode(bytes))
    }

    /// The bytes of a text, ignoring white space and a byte order mark around it.
    pub(crate) fn read_text(&'static self, text: &str) -> Result<Vec<u8>, Unreadable> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.len() > MAX_LEN {
            return Err(Unreadable::TooLong { format: self });
        }
        let digits = text.strip_prefix(self.prefix).ok_or(Unreadable::Foreign { format: self })?;
        Base64::UrlSafe.decode(digits).map_err(|flaw| {
            self.damaged(match flaw {
                Flaw::Foreign(byte) if byte.is_ascii_whitespace() => "it has white space inside",
                Flaw::Foreign(_) => "it has a foreign character",
                Flaw::End => "it is cut short, or its end is changed",
            })
        })
    }
}
