//! The choice of cryptography.

use rustls::crypto::CryptoProvider;
use snafu::Snafu;

use crate::error::{Compose, Error, ErrorKind, Result};

#[derive(Debug, Snafu)]
#[snafu(display(
    "the built-in cryptography for TLS needs an x86-64 CPU with AVX2 and ADX, or an ARM64 one with AES and SHA-2; \
     a program can turn on the feature `ring` or `aws_lc_rs` of rustls, and call install_default on that provider"
))]
struct NoProvider;

#[derive(Debug, Snafu)]
#[snafu(display("ssl.cipher.suites names no supported suite; the supported ones are {supported}"))]
struct NoSuite {
    supported: String,
}

/// The program's own provider if it has installed one, and else ours, with only the `suites` if any are named.
pub(super) fn choose(suites: &[String]) -> Result<CryptoProvider> {
    let provider = CryptoProvider::get_default().map(|installed| (**installed).clone()).or_else(built_in);
    let mut provider = provider.ok_or_else(|| Error::new(ErrorKind::Unsupported, NoProvider))?;

    let name = |suite: &rustls::SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let supported = provider.cipher_suites.iter().map(name).collect::<Vec<_>>().join(", ");
    provider.cipher_suites.retain(|suite| suites.is_empty() || suites.contains(&name(suite)));
    if provider.cipher_suites.is_empty() {
        return Err(Error::new(ErrorKind::InvalidInput, NoSuite { supported }));
    }
    Ok(provider)
}

/// graviola panics on a CPU that lacks its instructions.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn built_in() -> Option<CryptoProvider> {
    graviola::util::is_cpu_supported().then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn built_in() -> Option<CryptoProvider> {
    None
}
