//! PEM, as it arrives from editors, environment variables and the joined lines of a properties file.

use fencepost_protocol::base64::Base64;
use snafu::ensure;

use super::{Contents, ConvertSnafu, Passwords, Purpose, TO_PLAIN_KEY, UnknownSnafu, Unreadable, damaged, key};

/// A label, and the text between its two lines.
pub(in crate::security) struct Block {
    label: String,
    body: String,
}

pub(super) fn read(bytes: &[u8], passwords: Passwords<'_>, purpose: Purpose) -> Result<Contents, Unreadable> {
    let mut contents = Contents::default();
    for block in blocks(bytes)? {
        match block.label.as_str() {
            "CERTIFICATE" | "X509CERTIFICATE" => contents.certificates.push(block.decode()?.into()),
            "TRUSTEDCERTIFICATE" => {
                return ConvertSnafu { what: "a TRUSTED CERTIFICATE", command: "openssl x509 -in OLD -out NEW" }.fail();
            }
            "PKCS7" => {
                return ConvertSnafu { what: "PKCS#7", command: "openssl pkcs7 -print_certs -in OLD -out NEW" }.fail();
            }
            _ if purpose == Purpose::Trust => {}
            "RSAPRIVATEKEY" | "ECPRIVATEKEY" if block.body.contains("Proc-Type") => {
                let what = "a PKCS#1 or SEC1 key in OpenSSL's traditional encryption (Proc-Type: 4,ENCRYPTED)";
                return ConvertSnafu { what, command: "openssl pkcs8 -topk8 -in OLD.key -out NEW.key" }.fail();
            }
            "PRIVATEKEY" | "RSAPRIVATEKEY" | "ECPRIVATEKEY" => contents.keys.push(key(block.decode()?)?),
            "ENCRYPTEDPRIVATEKEY" => contents.keys.push(key(decrypt(&block.decode()?, passwords.key)?)?),
            "OPENSSHPRIVATEKEY" => {
                return ConvertSnafu { what: "an OpenSSH key", command: "ssh-keygen -p -m PKCS8 -f KEY" }.fail();
            }
            _ => {}
        }
    }
    Ok(contents)
}

#[cfg(feature = "key-stores")]
fn decrypt(der: &[u8], password: Option<&str>) -> Result<Vec<u8>, Unreadable> {
    super::encrypted::decrypt(der, password, TO_PLAIN_KEY)
}

#[cfg(not(feature = "key-stores"))]
fn decrypt(_: &[u8], _: Option<&str>) -> Result<Vec<u8>, Unreadable> {
    super::FeatureOffSnafu { what: "an encrypted PKCS#8 key", command: TO_PLAIN_KEY }.fail()
}

/// Only the visible ASCII counts, so line ends, indentation, byte order marks and UTF-16 make no difference.
pub(in crate::security) fn blocks(bytes: &[u8]) -> Result<Vec<Block>, Unreadable> {
    let text: String = bytes.iter().copied().filter(u8::is_ascii_graphic).map(char::from).collect();
    let text = text.replace("\\n", "").replace("\\r", "");
    let block = |part: &str| {
        let (label, rest) = part.split_once("-----")?;
        let (body, _) = rest.split_once("-----END")?;
        Some(Block { label: label.to_owned(), body: body.to_owned() })
    };
    let blocks: Option<Vec<_>> = text.split("-----BEGIN").skip(1).map(block).collect();
    let blocks = blocks.ok_or_else(|| damaged("a BEGIN line has no END line"))?;
    ensure!(!blocks.is_empty(), UnknownSnafu);
    Ok(blocks)
}

impl Block {
    fn decode(&self) -> Result<Vec<u8>, Unreadable> {
        Base64::Standard.decode(&self.body).map_err(|_| damaged("the text between BEGIN and END is not base64"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificates(bytes: &[u8]) -> Result<Vec<Vec<u8>>, String> {
        let contents = read(bytes, Passwords { store: None, key: None }, Purpose::Trust).map_err(|e| e.to_string())?;
        Ok(contents.certificates.iter().map(|der| der.to_vec()).collect())
    }

    #[test]
    fn layout_and_encoding_make_no_difference() {
        let text = "Bag Attributes\n-----BEGIN CERTIFICATE-----\nZm9v\nYmE=\n-----END CERTIFICATE-----\n".repeat(2);
        let mut forms =
            ["\n", "\r\n", " ", "", "\\n", " \n\t"].map(|end| text.replace('\n', end).into_bytes()).to_vec();
        forms.push(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
        for form in forms {
            assert_eq!(certificates(&form).unwrap(), [b"fooba", b"fooba"]);
        }
    }

    #[test]
    fn what_is_cut_short_or_not_pem_is_refused() {
        assert!(certificates(b"-----BEGIN CERTIFICATE-----\nZm9v").unwrap_err().contains("no END"));
        assert!(certificates(b"-----BEGIN CERTIFICATE-----?-----END").unwrap_err().contains("not base64"));
        assert!(certificates(b"").unwrap_err().contains("not PEM"));
    }
}
