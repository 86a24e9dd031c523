//! The keys for TLS and SASL. Each is checked as it is set, and against the others when a client is built.

mod jaas;
mod keys;
mod sasl;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeMap;
use std::fmt;

use snafu::Snafu;

#[cfg(test)]
pub(super) use keys::KEYS;
pub(super) use keys::{Key, find, inside, names, why_unsupported};

use super::invalid;
use super::value::Expected;
use crate::error::{Error, Result};
use crate::security::{Sasl, Tls};
use keys::Setting;

/// What has been set. It takes part in comparisons, and `Debug` shows none of it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SecuritySettings(BTreeMap<Setting, Given>);

#[derive(Clone)]
struct Given {
    /// The spelling that was used, for errors.
    name: &'static str,
    value: String,
}

#[derive(Debug, Snafu)]
#[snafu(display("{name} {problem}"))]
struct Conflict {
    name: &'static str,
    problem: String,
}

/// What a builder has been told, by setters and by configurations.
#[derive(Clone, Default)]
pub(crate) struct SecurityChoice {
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    configured: SecuritySettings,
}

impl SecuritySettings {
    pub(super) fn set(&mut self, key: Key, text: &str) -> Result<(), Expected> {
        let value = (key.check)(text)?;
        self.put(key.setting, Given { name: key.name, value });
        Ok(())
    }

    pub(super) fn protocol(&self) -> Option<&str> {
        self.get(Setting::Protocol)
    }

    /// An empty value unsets the key.
    fn put(&mut self, setting: Setting, given: Given) {
        if given.value.is_empty() {
            return drop(self.0.remove(&setting));
        }
        if setting == Setting::Jaas {
            self.0.retain(|old, _| !matches!(old, Setting::User | Setting::Password));
        }
        self.0.insert(setting, given);
    }

    fn get(&self, setting: Setting) -> Option<&str> {
        self.0.get(&setting).map(|given| given.value.as_str())
    }

    /// Refuses the first of the settings that are `unused`, if there is one.
    fn forbid(&self, unused: impl Fn(Setting) -> bool, why: &str) -> Result<()> {
        let found = self.0.iter().find(|(setting, _)| unused(**setting));
        found.map_or(Ok(()), |(_, given)| Err(conflict(given.name, format!("would have no effect, because {why}"))))
    }
}

impl SecurityChoice {
    /// Keys for TLS add to an earlier setter's, and credentials replace its own. Nothing here turns either off.
    pub(super) fn adopt(&mut self, settings: &SecuritySettings) {
        // Credentials of their own come after the JAAS line that they override.
        for (&setting, given) in &settings.0 {
            self.configured.put(setting, given.clone());
        }
        if settings.has_credentials() {
            self.sasl = None;
        }
    }

    /// A setter called after a configuration replaces that part of it.
    pub(crate) fn set_tls(&mut self, tls: Tls) {
        self.configured.0.retain(|setting, _| !setting.is_for_tls());
        self.tls = Some(tls);
    }

    pub(crate) fn set_sasl(&mut self, sasl: Sasl) {
        self.configured.0.remove(&Setting::Mechanism);
        self.sasl = Some(sasl);
    }

    pub(crate) fn resolve(self) -> Result<(Option<Tls>, Option<Sasl>)> {
        let settings = &self.configured;
        let protocol = settings.protocol().unwrap_or("PLAINTEXT");
        let because = |wanted| match settings.protocol() {
            Some(protocol) => format!("security.protocol is {protocol}; set that to {wanted}, or remove this key"),
            None => format!("security.protocol is not set; set that to {wanted}, or remove this key"),
        };
        let tls = self.tls.or_else(|| protocol.ends_with("SSL").then(Tls::new));
        if tls.is_none() {
            settings.forbid(Setting::is_for_tls, &because("SSL or SASL_SSL"))?;
        }
        let sasl = match self.sasl {
            Some(own) => {
                let name = own.mechanism.name();
                let differs = |setting| setting == Setting::Mechanism && settings.get(setting) != Some(name);
                settings.forbid(differs, &format!("the login given to ClientBuilder::sasl is for {name}"))?;
                Some(settings.complete(own)?)
            }
            None if protocol.starts_with("SASL") => Some(settings.sasl()?),
            None => settings.forbid(Setting::is_for_sasl, &because("SASL_SSL or SASL_PLAINTEXT")).map(|()| None)?,
        };
        Ok((tls.map(|tls| settings.tls(tls)).transpose()?, sasl))
    }
}

fn conflict(name: &'static str, problem: impl Into<String>) -> Error {
    invalid(Conflict { name, problem: problem.into() })
}

impl PartialEq for Given {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl fmt::Debug for SecuritySettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecuritySettings").finish_non_exhaustive()
    }
}
