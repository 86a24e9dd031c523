//! Logging in with SASL.

mod login;
mod oauth;
#[cfg(feature = "scram")]
pub(super) mod scram;
mod session;
mod unsigned;

use std::error::Error;
use std::sync::Arc;

pub(crate) use login::{Login, explain_missing_login};
pub use oauth::OAuthToken;
pub(crate) use oauth::check_extension;
pub(crate) use session::Session;
pub(crate) use unsigned::Unsigned;

use super::Secret;
use oauth::Tokens;

/// How a client logs in, for [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// PLAIN and OAUTHBEARER send their secret as it is, so use them with [`Tls`](crate::Tls). If a broker limits the
/// length of a session, each connection logs in again in time, and no request notices.
///
/// ```
/// use std::time::Duration;
///
/// # use fencepost_client as fencepost;
/// use fencepost::{OAuthToken, Sasl};
///
/// let by_password = Sasl::scram_sha_512("billing", "secret");
/// let by_token = Sasl::oauth_bearer(|| async {
///     let token = std::fs::read_to_string("/var/run/secrets/kafka/token")?;
///     Ok::<_, std::io::Error>(OAuthToken::new(token).expires_in(Duration::from_secs(600)))
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sasl {
    pub(crate) mechanism: Mechanism,
    credentials: Credentials,
    /// Sent with every login: OAUTHBEARER's extensions, or SCRAM's `tokenauth`.
    pub(crate) extensions: Vec<(String, Secret)>,
}

#[derive(Clone, Debug)]
enum Credentials {
    Password { user: Secret, password: Secret },
    Tokens(Arc<Tokens>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

impl Mechanism {
    pub(crate) const ALL: [Self; 4] = [Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl Sasl {
    /// PLAIN.
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(Mechanism::Plain, user.into(), password.into())
    }

    /// SCRAM-SHA-256, in which the broker proves that it knows the password too. It needs the feature `scram`.
    pub fn scram_sha_256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(Mechanism::ScramSha256, user.into(), password.into())
    }

    /// SCRAM-SHA-512. It needs the feature `scram`.
    pub fn scram_sha_512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self::with_password(Mechanism::ScramSha512, user.into(), password.into())
    }

    /// OAUTHBEARER, with tokens from `fetch`, which has the client's request timeout to answer.
    ///
    /// One call runs at a time. A token with a [lifetime](OAuthToken::expires_in) serves all logins for the first half
    /// of it, and for the rest if `fetch` fails; one without serves a single login. Once the client has logged in, a
    /// failure of `fetch` counts as an outage and is retried. Its error is shown, so keep secrets out of it.
    pub fn oauth_bearer<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let credentials = Credentials::Tokens(Arc::new(Tokens::new(fetch)));
        Self { mechanism: Mechanism::OAuthBearer, credentials, extensions: Vec::new() }
    }

    pub(crate) fn with_password(mechanism: Mechanism, user: String, password: String) -> Self {
        let credentials = Credentials::Password { user: Secret(user), password: Secret(password) };
        Self { mechanism, credentials, extensions: Vec::new() }
    }
}
