//! Certificates and keys from files, whose format is told by their content and never by their name.

#[cfg(feature = "key-stores")]
mod encrypted;
#[cfg(feature = "key-stores")]
pub(super) mod jks;
pub(super) mod pem;
#[cfg(feature = "key-stores")]
mod pkcs12;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use snafu::{Snafu, ensure};

use super::Source;

const MAX_BYTES: usize = 16 << 20;
/// The object identifier of the curve P-521, in DER.
pub(super) const P521: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

#[derive(Default)]
pub(super) struct Contents {
    /// Those that no key claims.
    pub(super) certificates: Vec<CertificateDer<'static>>,
    pub(super) keys: Vec<Key>,
}

pub(super) struct Key {
    pub(super) der: PrivateKeyDer<'static>,
    /// It is empty if the format does not tie certificates to keys.
    pub(super) chain: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy)]
pub(super) struct Passwords<'a> {
    pub(super) store: Option<&'a str>,
    pub(super) key: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Keys are passed over, and need no password.
    Trust,
    Identity,
}

#[derive(Debug, Snafu)]
pub(super) enum Unreadable {
    #[snafu(transparent)]
    Io { source: io::Error },
    #[snafu(display("it is over 16 MiB, the limit for certificates and keys"))]
    TooLarge,
    #[snafu(display("it is not PEM, DER, PKCS12 or JKS"))]
    Unknown,
    #[snafu(display("it is damaged or cut short: {what}"))]
    Damaged { what: String },
    #[snafu(display("{what} is not supported; convert it with `{command}`"))]
    Convert { what: &'static str, command: &'static str },
    #[cfg(not(feature = "key-stores"))]
    #[snafu(display(
        "it is {what}, which needs the feature `key-stores` of fencepost; or convert it with `{command}`"
    ))]
    FeatureOff { what: &'static str, command: &'static str },
    #[cfg(feature = "key-stores")]
    #[snafu(display("{what} needs a password; set {setting}"))]
    NoPassword { what: &'static str, setting: &'static str },
    #[cfg(feature = "key-stores")]
    #[snafu(display("the password does not open {what}, or that is damaged; check {setting}{hint}"))]
    WrongPassword { what: &'static str, setting: &'static str, hint: &'static str },
}

const TO_PLAIN_KEY: &str = "openssl pkey -in OLD.key -out NEW.key";
const TO_PKCS12: &str = "keytool -importkeystore -srckeystore OLD -destkeystore NEW.p12 -deststoretype PKCS12";
const TO_PEM: &str = "openssl pkcs12 -in OLD.p12 -out NEW.pem -nodes";

impl Contents {
    pub(super) fn add(&mut self, other: Self) {
        self.certificates.extend(other.certificates);
        self.keys.extend(other.keys);
    }
}

impl Passwords<'_> {
    /// Each stands in for the other, since Java and librdkafka differ on which opens what.
    fn or_each_other(self) -> Self {
        Self { store: self.store.or(self.key), key: self.key.or(self.store) }
    }
}

#[cfg(feature = "key-stores")]
impl Purpose {
    fn password_setting(self) -> &'static str {
        if self == Self::Trust { "ssl.truststore.password" } else { "ssl.keystore.password" }
    }
}

pub(super) fn load(source: &Source, passwords: Passwords<'_>, purpose: Purpose) -> Result<Contents, Unreadable> {
    let passwords = passwords.or_each_other();
    let path = match source {
        Source::Inline(_, bytes) => return read(&bytes.0, passwords, purpose),
        Source::File(_, path) if purpose == Purpose::Trust && path.is_dir() => path,
        Source::File(_, path) => return read(&read_file(path)?, passwords, purpose),
    };
    // Such directories hold other files too. One without any certificate is refused by the caller.
    let files = fs::read_dir(path)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    let mut all = Contents::default();
    files.flat_map(|file| read(&read_file(&file)?, passwords, purpose)).for_each(|contents| all.add(contents));
    Ok(all)
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(bytes: &[u8], passwords: Passwords<'_>, purpose: Purpose) -> Result<Contents, Unreadable> {
    ensure!(bytes.len() <= MAX_BYTES, TooLargeSnafu);
    match (bytes, sequence(bytes)) {
        #[cfg(feature = "key-stores")]
        ([0xfe, 0xed, 0xfe, 0xed, ..], _) => jks::read(bytes, passwords, purpose),
        #[cfg(feature = "key-stores")]
        (_, Some([0x02, 1, 3, ..])) => pkcs12::read(bytes, passwords, purpose),
        #[cfg(not(feature = "key-stores"))]
        ([0xfe, 0xed, 0xfe, 0xed, ..], _) => FeatureOffSnafu { what: "a JKS store", command: TO_PKCS12 }.fail(),
        #[cfg(not(feature = "key-stores"))]
        (_, Some([0x02, 1, 3, ..])) => FeatureOffSnafu { what: "a PKCS12 store", command: TO_PEM }.fail(),
        ([0xce, 0xce, 0xce, 0xce, ..], _) => ConvertSnafu { what: "a JCEKS store", command: TO_PKCS12 }.fail(),
        (_, Some([0x30, 0x81 | 0x82, ..])) => {
            Ok(Contents { certificates: vec![bytes.to_vec().into()], keys: Vec::new() })
        }
        (_, Some([0x02, 1, 0 | 1, ..])) => Ok(Contents { certificates: Vec::new(), keys: vec![key(bytes.to_vec())?] }),
        _ => pem::read(bytes, passwords, purpose),
    }
}

/// What follows the header of an ASN.1 sequence.
fn sequence(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [0x30, length @ 0x80..=0x84, rest @ ..] => rest.get(usize::from(length - 0x80)..),
        [0x30, 0..0x80, rest @ ..] => Some(rest),
        _ => None,
    }
}

/// A key in PKCS#8, PKCS#1 or SEC1.
fn key(der: Vec<u8>) -> Result<Key, Unreadable> {
    Ok(Key { der: der.try_into().map_err(|_| damaged("a private key is not valid DER"))?, chain: Vec::new() })
}

fn damaged(what: impl Into<String>) -> Unreadable {
    Unreadable::Damaged { what: what.into() }
}

pub(super) fn contains(bytes: &[u8], part: &[u8]) -> bool {
    !part.is_empty() && bytes.windows(part.len()).any(|window| window == part)
}
