//! Private keys in encrypted PKCS#8.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{self, Decode, Reader};
use pkcs8::pkcs5::pbes2::Kdf;
use pkcs8::{AlgorithmIdentifierRef, EncryptedPrivateKeyInfoRef, ObjectIdentifier, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use snafu::{OptionExt, ensure};

use super::{ConvertSnafu, NoPasswordSnafu, Unreadable, WrongPasswordSnafu, damaged};
use crate::security::secret::quotes_hint;

/// PBE-SHA1-3DES, which Kafka's Java client opens and the pkcs8 crate does not.
const SHA1_3DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");
/// A file must not be able to ask for hours of work or gigabytes of memory. OpenSSL's scrypt comes to 131,072.
const MOST_WORK: u64 = 2_000_000;

/// The key in plain PKCS#8. `command` converts a key whose encryption is not supported.
pub(super) fn decrypt(der: &[u8], password: Option<&str>, command: &'static str) -> Result<Vec<u8>, Unreadable> {
    let (what, setting) = ("the encrypted key", "ssl.key.password");
    let password = password.context(NoPasswordSnafu { what, setting })?;
    let unsupported = ConvertSnafu { what: "the cipher or the iteration count of this encrypted PKCS#8 key", command };
    let broken = |error: der::Error| damaged(format!("the encrypted key: {error}"));
    let (algorithm, data) = parts(der).map_err(broken)?;
    let plain = if algorithm.oid == SHA1_3DES {
        let (salt, rounds) = salting(algorithm.parameters.context(unsupported)?).map_err(broken)?;
        ensure!((1..=MOST_WORK as i32).contains(&rounds), unsupported);
        triple_des(data, password, salt, rounds)
    } else {
        let info = EncryptedPrivateKeyInfoRef::from_der(der).ok().context(unsupported)?;
        let work = match info.encryption_algorithm.pbes2().map(|parameters| &parameters.kdf) {
            Some(Kdf::Pbkdf2(kdf)) => kdf.iteration_count.into(),
            Some(Kdf::Scrypt(kdf)) => {
                kdf.cost_parameter.saturating_mul(u64::from(kdf.block_size) * u64::from(kdf.parallelization))
            }
            _ => 0,
        };
        ensure!((2..=MOST_WORK).contains(&work), unsupported);
        info.decrypt(password).ok().map(|document| document.as_bytes().to_vec())
    };
    plain.filter(|plain| PrivateKeyInfoRef::from_der(plain).is_ok()).context(WrongPasswordSnafu {
        what,
        setting,
        hint: quotes_hint([password]),
    })
}

/// The algorithm and the ciphertext of an EncryptedPrivateKeyInfo.
pub(super) fn parts(der: &[u8]) -> der::Result<(AlgorithmIdentifierRef<'_>, &[u8])> {
    AnyRef::from_der(der)?.sequence(|reader| Ok((reader.decode()?, reader.decode::<&OctetStringRef>()?.as_bytes())))
}

fn salting(parameters: AnyRef<'_>) -> der::Result<(&[u8], i32)> {
    parameters.sequence(|reader| Ok((reader.decode::<&OctetStringRef>()?.as_bytes(), reader.decode()?)))
}

fn triple_des(data: &[u8], password: &str, salt: &[u8], rounds: i32) -> Option<Vec<u8>> {
    let salt = Some(salt).filter(|salt| !salt.is_empty())?;
    let derive = |purpose, length| derive_key_utf8::<sha1::Sha1>(password, salt, purpose, rounds, length).ok();
    let (key, iv) = (derive(Pkcs12KeyType::EncryptionKey, 24)?, derive(Pkcs12KeyType::Iv, 8)?);
    cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}
