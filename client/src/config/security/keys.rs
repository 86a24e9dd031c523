//! The names of the security settings, and what each accepts. `docs/configuration.md` has the same rows.

use super::jaas::Jaas;
use super::sasl;
use crate::config::keys::dotted;
use crate::config::value::{Expected, choice, switch};
use crate::security::Mechanism;

/// Those for TLS come between `Protocol` and `Mechanism`, and those for SASL after.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::config) enum Setting {
    Protocol,
    TrustFile,
    TrustInline,
    TrustPassword,
    StoreFile,
    StorePassword,
    CertificateFile,
    CertificateInline,
    KeyFile,
    KeyInline,
    KeyPassword,
    NameCheck,
    HighestVersion,
    Versions,
    CipherSuites,
    /// All that the key of this name accepts is what TLS does anyway. It is kept so as to be refused without TLS.
    Implied(&'static str),
    Mechanism,
    Jaas,
    User,
    Password,
    Extensions,
    UnsignedAllowed,
    UnsignedClaims,
}

impl Setting {
    pub(super) fn is_for_tls(self) -> bool {
        Self::Protocol < self && self < Self::Mechanism
    }

    pub(super) fn is_for_sasl(self) -> bool {
        self >= Self::Mechanism
    }
}

/// Gives the value in one spelling, or nothing to unset the key. An error never repeats the value.
type Check = fn(&str) -> Result<String, Expected>;

#[derive(Clone, Copy)]
pub(in crate::config) struct Key {
    pub(in crate::config) name: &'static str,
    pub(super) setting: Setting,
    pub(super) check: Check,
}

/// Stands for a setting of its own for each name in the row.
const IMPLIED: Setting = Setting::Implied("");

/// Java's name comes first, where there is one.
#[rustfmt::skip]
pub(in crate::config) const KEYS: &[(&[&str], Setting, Check)] = &[
    (&["security.protocol"], Setting::Protocol, protocol),

    (&["ssl.truststore.location", "ssl.ca.location"], Setting::TrustFile, bare),
    (&["ssl.truststore.certificates", "ssl.ca.pem"], Setting::TrustInline, bare),
    (&["ssl.truststore.password"], Setting::TrustPassword, verbatim),
    (&["ssl.keystore.location"], Setting::StoreFile, bare),
    (&["ssl.keystore.password"], Setting::StorePassword, verbatim),
    (&["ssl.certificate.location"], Setting::CertificateFile, bare),
    (&["ssl.keystore.certificate.chain", "ssl.certificate.pem"], Setting::CertificateInline, bare),
    (&["ssl.key.location"], Setting::KeyFile, bare),
    (&["ssl.keystore.key", "ssl.key.pem"], Setting::KeyInline, bare),
    (&["ssl.key.password"], Setting::KeyPassword, verbatim),
    (&["ssl.truststore.type", "ssl.keystore.type"], IMPLIED, |text| implied(text, &["PEM", "PKCS12", "JKS"])),
    (&["ssl.endpoint.identification.algorithm"], Setting::NameCheck,
        |text| word(text, &[(&["https"], "https"), (&["none", ""], "none")])),
    (&["enable.ssl.certificate.verification"], IMPLIED, verification),
    (&["ssl.protocol"], Setting::HighestVersion,
        |text| optional(text, &[(&["TLSv1.3", "TLS", "SSL"], "TLSv1.3"), (&["TLSv1.2"], "TLSv1.2")])),
    (&["ssl.enabled.protocols"], Setting::Versions, versions),
    (&["ssl.cipher.suites"], Setting::CipherSuites, |text| Ok(list(text).join(","))),
    (&["ssl.keymanager.algorithm", "ssl.trustmanager.algorithm"], IMPLIED,
        |text| implied(text, &["PKIX", "SunX509"])),

    (&["sasl.mechanism", "sasl.mechanisms"], Setting::Mechanism, mechanism),
    (&["sasl.jaas.config"], Setting::Jaas, jaas),
    (&["sasl.username"], Setting::User, verbatim),
    (&["sasl.password"], Setting::Password, verbatim),
    (&["sasl.oauthbearer.extensions"], Setting::Extensions, |text| sasl::extensions(unquoted(text)).and(bare(text))),
    (&["enable.sasl.oauthbearer.unsecure.jwt"], Setting::UnsignedAllowed,
        |text| Ok(if switch(unquoted(text))? { "true" } else { "" }.to_owned())),
    (&["sasl.oauthbearer.config"], Setting::UnsignedClaims, |text| Jaas::of_librdkafka(unquoted(text)).and(bare(text))),
];

pub(super) const NO_KERBEROS: &str = "GSSAPI (Kerberos) is not supported";
pub(super) const OWN_TOKENS: &str = "give OAuth tokens with Sasl::oauth_bearer, or to the fencepost command with \
                                     --oauth-token-file or --oauth-token-command";

pub(in crate::config) fn find(key: &str) -> Option<Key> {
    KEYS.iter().find_map(|&(names, setting, check)| {
        let name = names.iter().find(|name| dotted(name) == key)?;
        Some(Key { name, setting: if setting == IMPLIED { Setting::Implied(name) } else { setting }, check })
    })
}

/// The security key that is assigned within a value, as after `export`, in JSON, or on a line that was continued.
pub(in crate::config) fn inside(value: &str) -> Option<&'static str> {
    let value = dotted(value);
    let is_assigned = |after: &str| after.trim_start_matches(['"', '\'', ' ']).starts_with(['=', ':']);
    names().copied().find(|name| value.split(name).skip(1).any(is_assigned))
}

pub(in crate::config) fn names() -> impl Iterator<Item = &'static &'static str> {
    KEYS.iter().flat_map(|row| row.0)
}

/// What to do about a key that is for security and is not known.
pub(in crate::config) fn why_unsupported(key: &str, nearest: Option<&str>) -> String {
    let within = names().filter(|name| key.ends_with(&format!(".{name}"))).max_by_key(|name| name.len());
    match within.copied().or(nearest) {
        _ if key == "protocol" => "did you mean security.protocol?".to_owned(),
        _ if key.contains("kerberos") => format!("{NO_KERBEROS}, and no other mechanism needs this key; remove it"),
        Some(name) if within.is_some() => format!("write it as {name}"),
        _ if ["sasl.oauthbearer.", "sasl.login.", "callback"].iter().any(|part| key.contains(part)) => {
            OWN_TOKENS.into()
        }
        Some(name) => format!("did you mean {name}?"),
        None => "remove it; docs/configuration.md lists the supported keys".to_owned(),
    }
}

fn unquoted(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Quotes may be part of a password.
fn verbatim(text: &str) -> Result<String, Expected> {
    Ok(text.to_owned())
}

fn bare(text: &str) -> Result<String, Expected> {
    verbatim(unquoted(text))
}

fn word(text: &str, choices: &[(&[&str], &str)]) -> Result<String, Expected> {
    choice(unquoted(text), choices).map(str::to_owned)
}

fn optional(text: &str, choices: &[(&[&str], &str)]) -> Result<String, Expected> {
    if unquoted(text).is_empty() { Ok(String::new()) } else { word(text, choices) }
}

fn list(text: &str) -> Vec<String> {
    let items = unquoted(text).split([',', ':', ' ']).filter(|item| !item.is_empty());
    items.map(str::to_ascii_uppercase).collect()
}

fn one_of(text: &str, words: &[&'static str]) -> Result<String, Expected> {
    let found = words.iter().find(|word| word.eq_ignore_ascii_case(unquoted(text)));
    found.map(|word| (*word).to_owned()).ok_or_else(|| format!("one of {}", words.join(", ")))
}

fn implied(text: &str, words: &[&'static str]) -> Result<String, Expected> {
    if text.is_empty() { Ok(String::new()) } else { one_of(text, words) }
}

fn protocol(text: &str) -> Result<String, Expected> {
    one_of(&text.replace('-', "_"), &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])
}

fn mechanism(text: &str) -> Result<String, Expected> {
    let name = unquoted(text).to_ascii_uppercase().replace('_', "-");
    one_of(&name, &Mechanism::ALL.map(Mechanism::name)).or_else(|expected| match name.as_str() {
        "" => Ok(String::new()),
        "GSSAPI" => Err(format!("{expected}; {NO_KERBEROS}")),
        "AWS-MSK-IAM" => Err(format!("{expected}; for AWS_MSK_IAM use OAUTHBEARER, and {OWN_TOKENS}")),
        _ => Err(expected),
    })
}

fn jaas(text: &str) -> Result<String, Expected> {
    if !unquoted(text).is_empty() {
        Jaas::parse(unquoted(text))?;
    }
    bare(text)
}

fn verification(text: &str) -> Result<String, Expected> {
    let expected = "true, because certificates are always verified; trust the broker's CA with ssl.ca.location, and \
                    skip the name check with ssl.endpoint.identification.algorithm=none";
    if switch(unquoted(text)) == Ok(true) { Ok("true".to_owned()) } else { Err(expected.to_owned()) }
}

/// Older versions may be listed, and are never used.
fn versions(text: &str) -> Result<String, Expected> {
    let listed = list(text);
    let usable: Vec<_> = ["TLSV1.2", "TLSV1.3"].into_iter().filter(|known| listed.iter().any(|v| v == known)).collect();
    if usable.is_empty() && !listed.is_empty() {
        return Err("a list with TLSv1.2 or TLSv1.3".to_owned());
    }
    Ok(usable.join(","))
}
