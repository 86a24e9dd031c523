//! From the `sasl.*` keys to a [`Sasl`].

use super::jaas::Jaas;
use super::keys::{NO_KERBEROS, OWN_TOKENS, Setting};
use super::{SecuritySettings, conflict};
use crate::config::value::Expected;
use crate::error::Result;
use crate::security::{Mechanism, Sasl, Secret, Unsigned, check_extension};

impl SecuritySettings {
    /// Whether the keys say who the client is. Extensions alone do not.
    pub(super) fn has_credentials(&self) -> bool {
        self.login().is_ok_and(|login| login.user.is_some() || login.password.is_some() || !login.claims.is_empty())
    }

    /// The login that the keys describe.
    pub(super) fn sasl(&self) -> Result<Sasl> {
        let mechanism = Mechanism::ALL.into_iter().find(|known| self.get(Setting::Mechanism) == Some(known.name()));
        let mechanism = mechanism.ok_or_else(|| {
            let all = Mechanism::ALL.map(Mechanism::name).join(", ");
            conflict("sasl.mechanism", format!("is not set, and its default, {NO_KERBEROS}; set it to one of {all}"))
        })?;
        let (login, because) = (self.login()?, format!("sasl.mechanism is {}", mechanism.name()));
        let oauth = mechanism == Mechanism::OAuthBearer;
        let unused = |setting| match setting {
            Setting::Jaas => login.for_oauth != oauth || login.delegated && mechanism == Mechanism::Plain,
            Setting::User | Setting::Password => oauth,
            Setting::Extensions | Setting::UnsignedAllowed | Setting::UnsignedClaims => !oauth,
            _ => false,
        };
        self.forbid(unused, &because)?;
        if !oauth {
            let missing = |name| conflict(name, format!("is missing, and {because}; set it, or sasl.jaas.config"));
            let user = login.user.ok_or_else(|| missing("sasl.username"))?;
            let mut sasl =
                Sasl::with_password(mechanism, user, login.password.ok_or_else(|| missing("sasl.password"))?);
            sasl.extensions.extend(login.delegated.then(|| ("tokenauth".to_owned(), Secret("true".to_owned()))));
            return Ok(sasl);
        }
        if self.get(Setting::UnsignedAllowed).is_none() {
            let why = "enable.sasl.oauthbearer.unsecure.jwt is not true";
            self.forbid(|setting| setting == Setting::UnsignedClaims, why)?;
        }
        if login.claims.is_empty() {
            return Err(conflict("sasl.mechanism", format!("is OAUTHBEARER, and there is no token; {OWN_TOKENS}")));
        }
        self.complete(Unsigned { claims: login.claims, lifetime_seconds: login.lifetime.unwrap_or(3600) }.into_sasl())
    }

    /// Gives a source of tokens the configured extensions.
    pub(super) fn complete(&self, mut sasl: Sasl) -> Result<Sasl> {
        if sasl.mechanism == Mechanism::OAuthBearer {
            sasl.extensions.extend(self.login()?.extensions.into_iter().map(|(name, value)| (name, Secret(value))));
        }
        Ok(sasl)
    }

    /// The JAAS line, with librdkafka's keys over it.
    pub(super) fn login(&self) -> Result<Jaas> {
        let mut login = Jaas::default();
        for (setting, given) in &self.0 {
            let (value, unusable) =
                (given.value.as_str(), |expected| conflict(given.name, format!("needs {expected}")));
            match setting {
                Setting::Jaas => login = Jaas::parse(value).map_err(unusable)?,
                Setting::User => login.user = Some(value.to_owned()),
                Setting::Password => login.password = Some(value.to_owned()),
                Setting::Extensions => login.extensions.extend(extensions(value).map_err(unusable)?),
                Setting::UnsignedClaims => {
                    let other = Jaas::of_librdkafka(value).map_err(unusable)?;
                    (login.claims, login.lifetime) = (other.claims, other.lifetime);
                    login.extensions.extend(other.extensions);
                }
                _ => {}
            }
        }
        Ok(login)
    }
}

/// librdkafka's `NAME=VALUE,NAME=VALUE`.
pub(super) fn extensions(text: &str) -> Result<Vec<(String, String)>, Expected> {
    let pair = |item: &str| {
        let (name, value) = item.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
        check_extension(name, value).ok().map(|()| (name.to_owned(), value.to_owned()))
    };
    let pairs: Option<_> = text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect();
    pairs.ok_or_else(|| "NAME=VALUE with commas between, each name of ASCII letters and not auth".to_owned())
}
