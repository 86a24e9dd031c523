//! TLS: the settings, and what is made of them.

#[cfg(not(feature = "tls"))]
#[path = "absent.rs"]
mod connector;
#[cfg(feature = "tls")]
mod connector;
#[cfg(feature = "tls")]
mod diagnosis;
#[cfg(feature = "tls")]
mod identity;
#[cfg(feature = "tls")]
mod provider;
#[cfg(feature = "tls")]
mod verifier;

use std::path::PathBuf;

pub(crate) use connector::Connector;

use super::Secret;

/// How a client encrypts its connections, for [`ClientBuilder::tls`](crate::ClientBuilder::tls). It needs the feature
/// `tls`.
///
/// A broker's certificate must chain to a trusted one, and name the host as it is configured or advertised. Files are
/// read when the client is built. Their format is told by their content: PEM, DER and, with the feature `key-stores`,
/// PKCS12, JKS and encrypted PEM.
///
/// ```
/// # use fencepost_client as fencepost;
/// use fencepost::Tls;
///
/// let public = Tls::new();
/// let mutual = Tls::new().trust_file("ca.crt").identity_file("client.crt").identity_file("client.key");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tls {
    pub(crate) options: Options,
    #[cfg(feature = "tls")]
    custom: Option<Secret<std::sync::Arc<rustls::ClientConfig>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) trust: Vec<Source>,
    pub(crate) trust_password: Option<Secret>,
    pub(crate) identity: Vec<Source>,
    pub(crate) store_password: Option<Secret>,
    pub(crate) key_password: Option<Secret>,
    pub(crate) any_name: bool,
    pub(crate) forbidden: Vec<Version>,
    /// By their IANA names. None means all.
    pub(crate) cipher_suites: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    Tls12,
    Tls13,
}

/// Where certificates or keys are, and the name of the setting that says so.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    File(&'static str, PathBuf),
    Inline(&'static str, Secret<Vec<u8>>),
}

impl Tls {
    /// Trusts the system's root certificates, and presents no certificate of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses `config` for everything. Setting anything else as well is an error when the client is built.
    #[cfg(feature = "tls")]
    pub fn from_rustls(config: impl Into<std::sync::Arc<rustls::ClientConfig>>) -> Self {
        Self { options: Options::default(), custom: Some(Secret(config.into())) }
    }

    /// Trusts the certificates in a file, or in a directory's files, in place of the system's. Calls add up.
    pub fn trust_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.trust.push(Source::File("the trusted certificates", path.into()));
        self
    }

    /// As [`trust_file`](Self::trust_file), from a file's contents.
    pub fn trust(mut self, contents: impl Into<Vec<u8>>) -> Self {
        self.options.trust.push(Source::Inline("the trusted certificates", Secret(contents.into())));
        self
    }

    /// The password of a PKCS12 or JKS trust store.
    pub fn trust_password(mut self, password: impl Into<String>) -> Self {
        self.options.trust_password = Some(Secret(password.into()));
        self
    }

    /// Presents the certificate chain and private key in a file. If they are in two, call it for each.
    pub fn identity_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.identity.push(Source::File("the client's identity", path.into()));
        self
    }

    /// As [`identity_file`](Self::identity_file), from a file's contents.
    pub fn identity(mut self, contents: impl Into<Vec<u8>>) -> Self {
        self.options.identity.push(Source::Inline("the client's identity", Secret(contents.into())));
        self
    }

    /// The password of the identity's store, or of its encrypted PEM key.
    pub fn identity_password(mut self, password: impl Into<String>) -> Self {
        self.options.store_password = Some(Secret(password.into()));
        self
    }

    /// The password of the key inside a JKS store, if it is not the store's.
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.options.key_password = Some(Secret(password.into()));
        self
    }

    /// Whether a broker's certificate must name its host. Default: yes.
    ///
    /// Without the check, whoever has any certificate from a trusted issuer can pose as a broker. The chain is still
    /// verified, and the host is still sent as SNI.
    pub fn verify_name(mut self, verify: bool) -> Self {
        self.options.any_name = !verify;
        self
    }
}
