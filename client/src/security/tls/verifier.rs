//! Checks a broker's certificate.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};
use snafu::Snafu;

use crate::security::stores::{P521, contains};

#[derive(Debug, Snafu)]
#[snafu(display("the certificate's key is on the curve P-521"))]
pub(super) struct OnP521;

/// rustls's own checks, of which that of the name can be left out.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) roots: RootCertStore,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
    pub(super) any_name: bool,
}

impl Verifier {
    fn knows_p521(&self) -> bool {
        self.algorithms.supported_schemes().contains(&SignatureScheme::ECDSA_NISTP521_SHA512)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        if contains(&leaf.subject_public_key_info(), P521) && !self.knows_p521() {
            return Err(CertificateError::Other(OtherError(Arc::new(OnP521))).into());
        }
        verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, intermediates, now, self.algorithms.all)?;
        if !self.any_name {
            verify_server_name(&leaf, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    /// P-521 is offered last even if it cannot be verified. A broker with no other key then shows its certificate, and
    /// the error can name the curve; otherwise it hangs up as a plaintext listener does.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        schemes.extend((!self.knows_p521()).then_some(SignatureScheme::ECDSA_NISTP521_SHA512));
        schemes
    }
}
