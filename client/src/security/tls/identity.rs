//! The client's own certificates, for mutual TLS.

use std::fmt;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, SignatureScheme};
use snafu::{OptionExt, Snafu, ensure};

use crate::security::stores::{Contents, Key, P521, contains};

#[derive(Debug, Snafu)]
pub(super) enum Unusable {
    #[snafu(display("it has no private key; add ssl.key.location, or use a store that has the key"))]
    NoKey,
    #[snafu(display("it has a private key and no certificate; add ssl.certificate.location"))]
    NoCertificate,
    #[snafu(display("its private key belongs to none of its certificates"))]
    Mismatch,
    #[snafu(display(
        "its private key is on the curve P-521, which is not supported; use P-256, P-384, Ed25519 or RSA"
    ))]
    Curve,
    #[snafu(display(
        "its private key is damaged or of an unsupported kind; use RSA of 2048 to 8192 bits, P-256, P-384 or Ed25519"
    ))]
    Kind,
}

/// The keys of a store, of which there is at least one.
pub(super) struct Identities(Vec<Arc<CertifiedKey>>);

impl Identities {
    /// A key that cannot be used is an error only if no other can.
    pub(super) fn new(contents: Contents, provider: &CryptoProvider) -> Result<Self, Unusable> {
        let (mut usable, mut problem) = (Vec::new(), Unusable::NoKey);
        for mut key in contents.keys {
            if key.chain.is_empty() {
                key.chain.clone_from(&contents.certificates);
            }
            match certify(key, provider) {
                Ok(certified) => usable.push(Arc::new(certified)),
                Err(unusable) => problem = unusable,
            }
        }
        if usable.is_empty() { Err(problem) } else { Ok(Self(usable)) }
    }
}

fn certify(Key { der, mut chain }: Key, provider: &CryptoProvider) -> Result<CertifiedKey, Unusable> {
    ensure!(!chain.is_empty(), NoCertificateSnafu);
    let unloadable = if contains(der.secret_der(), P521) { Unusable::Curve } else { Unusable::Kind };
    let key = provider.key_provider.load_private_key(der).map_err(|_| unloadable)?;
    // A version 1 certificate cannot be parsed for the comparison, and brokers accept it.
    let may_match = |certificate: &rustls::pki_types::CertificateDer<'static>| {
        CertifiedKey::new(vec![certificate.clone()], key.clone()).keys_match()
            != Err(InconsistentKeys::KeyMismatch.into())
    };
    let leaf = chain.iter().position(may_match).context(MismatchSnafu)?;
    chain[..=leaf].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

impl ResolvesClientCert for Identities {
    /// Prefers a chain that names an issuer whom the broker trusts.
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let able = || self.0.iter().filter(|identity| identity.key.choose_scheme(schemes).is_some());
        let is_wanted = |der: &[u8]| issuers.iter().any(|issuer| contains(der, issuer));
        able().find(|identity| identity.cert.iter().any(|der| is_wanted(der))).or_else(|| able().next()).cloned()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl fmt::Debug for Identities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identities").finish_non_exhaustive()
    }
}
