//! A failure of TLS, put into words that say what to change.

use rustls::{AlertDescription as Alert, CertificateError, Error};

use super::verifier::OnP521;
use crate::error::printable;

/// The cause, unless the failure may pass. `presents` is whether the client has a certificate.
pub(super) fn explain(error: &Error, presents: bool) -> Option<String> {
    Some(match error {
        Error::InvalidCertificate(flaw) => format!("the broker's certificate {}", certificate(flaw)),
        // A broker that is shutting down, or a link that damages bytes.
        Error::AlertReceived(Alert::CloseNotify | Alert::UserCanceled | Alert::InternalError | Alert::BadRecordMac)
        | Error::DecryptError => return None,
        Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA),
        ) => format!("{} (it sent the alert {alert:?})", client_certificate(presents)),
        Error::AlertReceived(Alert::ProtocolVersion) | Error::PeerIncompatible(_) => {
            format!("the broker shares no version or algorithm with us ({error}); TLS 1.2 or 1.3 is needed")
        }
        Error::AlertReceived(Alert::HandshakeFailure) => format!(
            "the broker ended the handshake: either it shares no cipher suite or kind of key with us (P-521 is not \
             supported), or {}",
            client_certificate(presents)
        ),
        Error::InvalidMessage(_) => format!("the answer is not TLS ({error}); {PLAINTEXT}"),
        other => other.to_string(),
    })
}

pub(super) const PLAINTEXT: &str = "if the listener is a plaintext one, use the broker's TLS port, or set \
                                    security.protocol to PLAINTEXT or SASL_PLAINTEXT";

pub(super) fn client_certificate(presents: bool) -> &'static str {
    if presents {
        "the broker does not accept the client's certificate; it must be in date, and from a CA that it trusts"
    } else {
        "the broker requires a client certificate; set ssl.keystore.location, or ssl.certificate.location and \
         ssl.key.location"
    }
}

fn certificate(flaw: &CertificateError) -> String {
    const SKIP: &str = "or turn the name check off with ssl.endpoint.identification.algorithm=none";
    match flaw {
        CertificateError::UnknownIssuer => {
            "is not from a trusted issuer; give its CA in ssl.truststore.location or ssl.ca.location".into()
        }
        CertificateError::BadSignature => {
            "is not signed by the trusted CA of its issuer's name; has the CA changed?".into()
        }
        CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty() => {
            format!("has no subjectAltName, and a name in the CN alone does not count; issue it again with one, {SKIP}")
        }
        CertificateError::NotValidForNameContext { expected, presented } => format!(
            "is not for {}, only for {}; connect by such a name, add this one to its subjectAltName, {SKIP}",
            expected.to_str(),
            printable(&presented.join(", "))
        ),
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            "has expired; renew it, or correct this machine's clock".into()
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock".into()
        }
        CertificateError::Other(other) if other.0.is::<OnP521>() => {
            "has a key on the curve P-521, which is not supported; issue it again with P-256, P-384 or RSA".into()
        }
        // rustls passes these on as errors of a crate that it does not export.
        CertificateError::Other(other) if format!("{other:?}").contains("UnsupportedCertVersion") => {
            "is X.509 version 1, which `openssl x509 -req` makes without -extfile; issue it again as version 3, with a \
             subjectAltName"
                .into()
        }
        CertificateError::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            "is marked CA:TRUE, which `openssl req -x509` does by default, and a CA's certificate cannot be a \
             server's; issue it again with basicConstraints=CA:FALSE"
                .into()
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed in an unsupported way, such as with SHA-1 or by a CA on P-521; issue it again".into()
        }
        other => format!("is refused: {other}"),
    }
}
