//! Java's JKS stores: a count, that many keys or certificates, and a SHA-1 over the password and all that.

use rustls::pki_types::CertificateDer;
use sha1::{Digest, Sha1};
use snafu::{OptionExt, ensure};

use super::{
    Contents, Key, NoPasswordSnafu, Passwords, Purpose, Unreadable, WrongPasswordSnafu, damaged, encrypted, key,
};
use crate::security::secret::quotes_hint;

const HASH: usize = 20;
const KEY_ENTRY: u32 = 1;
const CERTIFICATE_ENTRY: u32 = 2;
/// The format puts these words between the password and the contents.
const WHITENER: &[u8] = b"Mighty Aphrodite";

/// An entry's certificates and, for a key, its protected form.
type Entry<'a> = (Vec<CertificateDer<'static>>, Option<&'a [u8]>);

/// As in Java, the checksum is not verified without the store's password.
pub(in crate::security) fn read(
    bytes: &[u8],
    passwords: Passwords<'_>,
    purpose: Purpose,
) -> Result<Contents, Unreadable> {
    let cut = || damaged("the JKS store's entries do not fit its length");
    let (body, checksum) = bytes.split_last_chunk::<HASH>().ok_or_else(cut)?;
    let entries = entries(body).ok_or_else(cut)?;
    if let Some(password) = passwords.store {
        let sum = Sha1::new().chain_update(utf16(password)).chain_update(WHITENER).chain_update(body).finalize();
        ensure!(
            sum[..] == checksum[..],
            WrongPasswordSnafu {
                what: "the JKS store",
                setting: purpose.password_setting(),
                hint: quotes_hint([password])
            }
        );
    }
    let (mut contents, mut locked) = (Contents::default(), None);
    for (chain, protected) in entries {
        match protected.filter(|_| purpose == Purpose::Identity).map(|protected| unlock(protected, passwords.key)) {
            Some(Ok(der)) => contents.keys.push(Key { chain, ..key(der)? }),
            Some(Err(error)) => locked = Some(error),
            // Java trusts the first certificate of a key's chain.
            None => contents.certificates.extend(chain.into_iter().take(1)),
        }
    }
    locked.filter(|_| contents.keys.is_empty()).map_or(Ok(contents), Err)
}

fn entries(body: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut reader = Reader(body);
    let (_magic, version, count) = (reader.number()?, reader.number()?, reader.number()?);
    let entries = (0..count).map(|_| {
        let (tag, _alias, _date) = (reader.number()?, reader.text()?, reader.take(8)?);
        let (protected, certificates) = match tag {
            KEY_ENTRY => (Some(reader.bytes()?), reader.number()?),
            CERTIFICATE_ENTRY => (None, 1),
            _ => return None,
        };
        let chain = (0..certificates).map(|_| {
            let _kind = if version > 1 { reader.text()? } else { &[] };
            Some(reader.bytes()?.to_vec().into())
        });
        Some((chain.collect::<Option<_>>()?, protected))
    });
    entries.collect::<Option<_>>().filter(|_| reader.0.is_empty())
}

/// A key is a salt, its bytes under a stream of chained hashes, and a hash to check them by.
fn unlock(protected: &[u8], password: Option<&str>) -> Result<Vec<u8>, Unreadable> {
    let (what, setting) = ("the key in the JKS store", "ssl.key.password");
    let hint = quotes_hint(password);
    let password = utf16(password.context(NoPasswordSnafu { what, setting })?);
    let parts = encrypted::parts(protected).ok().and_then(|(_, data)| {
        let (salt, rest) = data.split_first_chunk::<HASH>()?;
        Some((salt, rest.split_last_chunk::<HASH>()?))
    });
    let (salt, (hidden, check)) = parts.ok_or_else(|| damaged(what))?;
    let hash = |bytes: &[u8]| <[u8; HASH]>::from(Sha1::new().chain_update(&password).chain_update(bytes).finalize());
    let stream = std::iter::successors(Some(hash(salt)), |last| Some(hash(last))).flatten();
    let plain: Vec<u8> = hidden.iter().zip(stream).map(|(byte, mask)| byte ^ mask).collect();
    ensure!(hash(&plain) == *check, WrongPasswordSnafu { what, setting, hint });
    Ok(plain)
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.take(2)?.try_into().ok()?);
        self.take(length.into())
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.take(length as usize)
    }
}
