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
