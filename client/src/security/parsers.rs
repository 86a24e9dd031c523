//! The readers of untrusted bytes, for fuzz targets. Each tells whether it accepted its input.

use crate::Config;

/// A properties file, with the checks on each key and value.
pub fn properties(document: &[u8]) -> bool {
    Config::new().with_properties(document).is_ok()
}

/// The value of `sasl.jaas.config`.
pub fn jaas(text: &str) -> bool {
    Config::new().set("sasl.jaas.config", text).is_ok()
}

/// A PEM file, without decrypting anything.
#[cfg(feature = "tls")]
pub fn pem(bytes: &[u8]) -> bool {
    super::stores::pem::blocks(bytes).is_ok()
}

/// A JKS store. Without a `store_password` its checksum is not verified, so that any bytes reach the entries.
#[cfg(feature = "key-stores")]
pub fn jks(bytes: &[u8], store_password: Option<&str>, key_password: Option<&str>) -> bool {
    let passwords = super::stores::Passwords { store: store_password, key: key_password };
    super::stores::jks::read(bytes, passwords, super::stores::Purpose::Identity).is_ok()
}

/// Either message of a SCRAM server, for a client whose nonce is `nonce`. No key is derived.
#[cfg(feature = "scram")]
pub fn scram(message: &[u8], nonce: &str) -> bool {
    use super::sasl::scram::{Challenge, signature};
    Challenge::parse(message, nonce).is_ok() | signature(message).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It accepts the sample, and survives every cut and every damaged byte of it.
    fn withstands(sample: &[u8], accepts: impl Fn(&[u8]) -> bool) {
        assert!(accepts(sample));
        let cuts = (0..sample.len()).map(|at| sample[..at].to_vec());
        let damaged = (0..sample.len()).map(|at| [&sample[..at], &[0xff], &sample[at + 1..]].concat());
        assert!(cuts.chain(damaged).filter(|bytes| !accepts(bytes)).count() > 0);
    }

    #[test]
    fn damaged_input_is_refused_without_a_panic() {
        let line = br#"x.PlainLoginModule /* a */ required username='\101' password="b\"";"#;
        withstands(line, |bytes| jaas(&String::from_utf8_lossy(bytes)));
        withstands(b"security.protocol=SSL\nssl.protocol=\\u0054LS", properties);
        #[cfg(feature = "scram")]
        withstands(b"r=abX,s=c2FsdA==,i=4096", |bytes| scram(bytes, "ab"));
        #[cfg(feature = "tls")]
        withstands(b"-----BEGIN CERTIFICATE-----\nZm9v\n-----END CERTIFICATE-----", pem);
        #[cfg(feature = "key-stores")]
        {
            let header = b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01";
            let store = [&header[..], b"\0\0\0\x02\0\x02ca", &[0; 8], b"\0\x05X.509\0\0\0\x03der", &[0; 20]].concat();
            withstands(&store, |bytes| jks(bytes, None, None));
        }
    }
}
