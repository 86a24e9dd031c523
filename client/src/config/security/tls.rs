//! From the `ssl.*` keys to a [`Tls`].

use super::SecuritySettings;
use super::keys::Setting;
use crate::error::Result;
use crate::security::{Secret, Source, Tls, Version};

impl SecuritySettings {
    /// `tls`, with what the keys add to it.
    pub(super) fn tls(&self, mut tls: Tls) -> Result<Tls> {
        let options = &mut tls.options;
        for (setting, given) in &self.0 {
            let (name, value) = (given.name, given.value.as_str());
            let (file, inline) = (|| Source::File(name, value.into()), || Source::Inline(name, Secret(value.into())));
            let secret = || Some(Secret(value.to_owned()));
            match setting {
                // librdkafka's word for the system's certificates.
                Setting::TrustFile if value.eq_ignore_ascii_case("probe") => {}
                Setting::TrustFile => options.trust.push(file()),
                Setting::TrustInline => options.trust.push(inline()),
                Setting::TrustPassword => options.trust_password = secret(),
                Setting::StoreFile | Setting::CertificateFile | Setting::KeyFile => options.identity.push(file()),
                Setting::CertificateInline | Setting::KeyInline => options.identity.push(inline()),
                Setting::StorePassword => options.store_password = secret(),
                Setting::KeyPassword => options.key_password = secret(),
                Setting::NameCheck => options.any_name = value == "none",
                Setting::HighestVersion if value == "TLSv1.2" => options.forbidden.push(Version::Tls13),
                Setting::Versions if !value.contains("1.2") => options.forbidden.push(Version::Tls12),
                Setting::Versions if !value.contains("1.3") => options.forbidden.push(Version::Tls13),
                Setting::CipherSuites => options.cipher_suites = value.split(',').map(str::to_owned).collect(),
                _ => {}
            }
        }
        if options.trust.is_empty() {
            self.forbid(|setting| setting == Setting::TrustPassword, "ssl.truststore.location is not set")?;
        }
        if options.identity.is_empty() {
            let is_password = |setting| matches!(setting, Setting::StorePassword | Setting::KeyPassword);
            self.forbid(is_password, "neither ssl.keystore.location nor ssl.key.location is set")?;
        }
        Ok(tls)
    }
}
