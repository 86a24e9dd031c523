//! From the settings to rustls, and the handshake.

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use snafu::Snafu;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::identity::Identities;
use super::verifier::Verifier;
use super::{Options, Source, Tls, Version, diagnosis, provider};
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::network::{Address, Network, Stream};
use crate::security::Secret;
use crate::security::stores::{self, Contents, Passwords, Purpose};

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("a rustls configuration of one's own cannot be combined with other settings for TLS"))]
    Mixed,
    #[snafu(display(
        "this system has no root certificates; give the CA in ssl.truststore.location or ssl.ca.location"
    ))]
    NoSystemRoots,
    #[snafu(display("it has no certificate that can be trusted"))]
    NoRoots,
    #[snafu(display("ssl.protocol, ssl.enabled.protocols and ssl.cipher.suites leave no version of TLS to use"))]
    NoVersion,
}

#[derive(Debug, Snafu)]
#[snafu(display("{cause}"))]
struct Failed {
    cause: String,
}

pub(crate) struct Connector(Arc<ClientConfig>);

impl Connector {
    pub(crate) fn new(tls: Tls) -> Result<Self> {
        let options = tls.options;
        if let Some(Secret(custom)) = tls.custom {
            return if options == Options::default() { Ok(Self(custom)) } else { Err(invalid(Unusable::Mixed)) };
        }
        let provider = Arc::new(provider::choose(&options.cipher_suites)?);
        let versions = [(Version::Tls13, &rustls::version::TLS13), (Version::Tls12, &rustls::version::TLS12)];
        let allowed = versions.into_iter().filter(|(version, _)| !options.forbidden.contains(version));
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots: roots(&options)?, algorithms, any_name: options.any_name };
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&allowed.map(|(_, version)| version).collect::<Vec<_>>())
            .map_err(|_| invalid(Unusable::NoVersion))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match options.identity.first() {
            None => builder.with_no_client_auth(),
            Some(first) => {
                let identities = Identities::new(identity(&options)?, &provider);
                builder.with_client_cert_resolver(Arc::new(identities.map_err(|cause| unloadable(first, cause))?))
            }
        };
        // Sessions are kept by host, and the listeners and brokers on one host do not share them.
        config.resumption = Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    /// Wraps the stream, whoever dialed it, and verifies the peer against the host of `address`.
    pub(crate) async fn secure(&self, stream: Stream, address: &Address, network: &Network) -> Result<Stream> {
        let name = ServerName::try_from(address.host().to_owned())
            .map_err(|_| failed(ErrorKind::Tls, address, "no certificate can have such a host name".into()))?;
        let patience = network.settings.connect_timeout;
        let error = match timeout(patience, TlsConnector::from(self.0.clone()).connect(name, stream)).await {
            Ok(Ok(stream)) => return Ok(Box::pin(stream)),
            Ok(Err(error)) => error,
            Err(_) => return Err(failed(ErrorKind::Connect, address, format!("no answer within {patience:.1?}"))),
        };
        Err(match self.cause(&error) {
            Some(cause) => failed(ErrorKind::Tls, address, cause),
            // A broker that is restarting hangs up in the same way, so settings that have worked are not blamed.
            None if network.has_connected() => failed(ErrorKind::Disconnected, address, error.to_string()),
            None => failed(ErrorKind::Tls, address, format!("it hung up in the handshake; {}", diagnosis::PLAINTEXT)),
        })
    }

    /// Why a connection ended before its first reply, if TLS is the cause. In TLS 1.3 the handshake is over for the
    /// client before the broker has judged its certificate.
    pub(crate) fn explain_early_loss(&self, error: &io::Error, address: &Address, network: &Network) -> Option<Error> {
        let guess =
            || format!("it hung up after the handshake; probably {}", diagnosis::client_certificate(self.presents()));
        let cause = self.cause(error).or_else(|| (!network.has_connected()).then(guess))?;
        Some(failed(ErrorKind::Tls, address, cause))
    }

    fn cause(&self, error: &io::Error) -> Option<String> {
        diagnosis::explain(error.get_ref()?.downcast_ref()?, self.presents())
    }

    fn presents(&self) -> bool {
        self.0.client_auth_cert_resolver.has_certs()
    }
}

fn roots(options: &Options) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if options.trust.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return if roots.is_empty() { Err(invalid(Unusable::NoSystemRoots)) } else { Ok(roots) };
    }
    let passwords = Passwords { store: text(&options.trust_password), key: None };
    for source in &options.trust {
        let contents = stores::load(source, passwords, Purpose::Trust).map_err(|cause| unloadable(source, cause))?;
        if roots.add_parsable_certificates(contents.certificates).0 == 0 {
            return Err(unloadable(source, Unusable::NoRoots));
        }
    }
    Ok(roots)
}

fn identity(options: &Options) -> Result<Contents> {
    let passwords = Passwords { store: text(&options.store_password), key: text(&options.key_password) };
    let mut all = Contents::default();
    for source in &options.identity {
        all.add(stores::load(source, passwords, Purpose::Identity).map_err(|cause| unloadable(source, cause))?);
    }
    Ok(all)
}

fn text(password: &Option<Secret>) -> Option<&str> {
    password.as_ref().map(|password| password.0.as_str())
}

fn invalid(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}

fn unloadable(source: &Source, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    invalid(cause).during(match source {
        // What was given as a path may be the key itself.
        Source::File(name, path) if path.as_os_str().len() < 200 && !path.to_string_lossy().contains("-----") => {
            format!("load {name} from {path:?}")
        }
        Source::File(name, _) | Source::Inline(name, _) => format!("load {name}"),
    })
}

fn failed(kind: ErrorKind, address: &Address, cause: String) -> Error {
    Error::new(kind, Failed { cause }).during(format!("set up TLS with {address}"))
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}
