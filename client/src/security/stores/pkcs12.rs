//! PKCS12 stores, which `keytool` writes whatever the file is called.

use p12_keystore::error::Error;
use p12_keystore::{Certificate, Pkcs12Archive};
use rustls::pki_types::CertificateDer;

use super::{Contents, Key, Passwords, Purpose, TO_PEM, Unreadable, damaged, key};
use crate::security::secret::quotes_hint;

pub(super) fn read(bytes: &[u8], passwords: Passwords<'_>, purpose: Purpose) -> Result<Contents, Unreadable> {
    let (what, setting) = ("the PKCS12 store", purpose.password_setting());
    let archive = Pkcs12Archive::from_pkcs12(bytes, passwords.store.unwrap_or("")).map_err(|error| match error {
        Error::MacError(_) | Error::UnpadError | Error::Pkcs5Error(_) => match passwords.store {
            Some(password) => Unreadable::WrongPassword { what, setting, hint: quotes_hint([password]) },
            None => Unreadable::NoPassword { what, setting },
        },
        Error::UnsupportedContentType
        | Error::UnsupportedCertificateType
        | Error::UnsupportedEncryptionScheme
        | Error::UnsupportedMacAlgorithm => Unreadable::Convert { what: "this kind of PKCS12 store", command: TO_PEM },
        other => damaged(format!("{what}: {other}")),
    })?;
    let mut contents = Contents::default();
    contents.certificates.extend(archive.certs.iter().map(|bag| der(&bag.cert)));
    for bag in archive.keys.iter().filter(|_| purpose == Purpose::Identity) {
        let id = bag.local_key_id.as_ref().map(AsRef::as_ref);
        let leaf = archive.certs.iter().find(|cert| id.is_some() && cert.local_key_id.as_deref() == id);
        let chain = leaf.map(|leaf| chain(&leaf.cert, &archive)).unwrap_or_default();
        contents.keys.push(Key { chain, ..key(bag.key.as_der().to_vec())? });
    }
    Ok(contents)
}

fn chain(leaf: &Certificate, archive: &Pkcs12Archive) -> Vec<CertificateDer<'static>> {
    let issuer = |cert: &&Certificate| {
        let mut all = archive.certs.iter().map(|bag| &bag.cert);
        all.find(|other| other.subject() == cert.issuer() && cert.subject() != cert.issuer())
    };
    // Certificates can issue each other in a ring.
    std::iter::successors(Some(leaf), issuer).take(archive.certs.len().min(10)).map(der).collect()
}

fn der(certificate: &Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}
