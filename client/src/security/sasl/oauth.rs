//! OAUTHBEARER (RFC 7628): tokens, their cache, and the client's message.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::runtime::bounded;
use crate::security::Secret;

/// A bearer token, for [`Sasl::oauth_bearer`](super::Sasl::oauth_bearer). `Debug` does not show it.
#[derive(Clone, Debug)]
#[must_use]
pub struct OAuthToken {
    pub(super) value: Secret,
    lifetime: Option<Duration>,
    extensions: Vec<(String, Secret)>,
}

impl OAuthToken {
    /// The token as its issuer gave it. White space around it is dropped.
    pub fn new(value: impl AsRef<str>) -> Self {
        Self { value: Secret(value.as_ref().trim().to_owned()), lifetime: None, extensions: Vec::new() }
    }

    /// How long from now the token is valid, so that connections can share it.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(bounded(lifetime));
        self
    }

    /// Adds a SASL extension, such as `logicalCluster`. A name has only ASCII letters, and is not `auth`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), Secret(value.into())));
        self
    }

    /// The client's message. The token's own extensions override the `standing` ones.
    pub(super) fn message(&self, standing: &[(String, Secret)]) -> String {
        let kept = standing.iter().filter(|(name, _)| self.extensions.iter().all(|(own, _)| own != name));
        let pairs: String =
            kept.chain(&self.extensions).map(|(name, value)| format!("{name}={}\x01", value.0)).collect();
        format!("n,,\x01auth=Bearer {}\x01{pairs}\x01", self.value.0)
    }

    fn checked(self) -> Result<Self, String> {
        if self.value.0.is_empty() || !self.value.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("it is empty, or has white space or characters outside ASCII; give the token alone".into());
        }
        self.extensions.iter().try_for_each(|(name, value)| check_extension(name, &value.0))?;
        Ok(self)
    }
}

pub(crate) fn check_extension(name: &str, value: &str) -> Result<(), &'static str> {
    let named = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    let valued = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\r\n".contains(&byte));
    let rule = "an extension needs a name of ASCII letters, other than auth, and a value of printable ASCII";
    if named && valued { Ok(()) } else { Err(rule) }
}

type Fetch = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<OAuthToken, String>> + Send>> + Send + Sync>;

/// The user's callback, and its last token.
pub(super) struct Tokens {
    fetch: Fetch,
    kept: Mutex<Option<Kept>>,
}

struct Kept {
    token: OAuthToken,
    /// It comes before any session that ends with the token is due, so that a renewal gets a new one.
    stale: Instant,
    expired: Instant,
}

impl Tokens {
    pub(super) fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let fetch: Fetch = Box::new(move || {
            let fetching = fetch();
            Box::pin(async move { fetching.await.map_err(|error| error.into().to_string())?.checked() })
        });
        Self { fetch, kept: Mutex::new(None) }
    }

    pub(super) async fn get(&self, patience: Duration) -> Result<OAuthToken, String> {
        let mut kept = self.kept.lock().await;
        let asked = Instant::now();
        if let Some(fresh) = kept.as_ref().filter(|kept| asked < kept.stale) {
            return Ok(fresh.token.clone());
        }
        let late = |_| Err(format!("none came within {patience:.1?}"));
        match timeout(patience, (self.fetch)()).await.unwrap_or_else(late) {
            Ok(token) => {
                let keep =
                    |lifetime| Kept { token: token.clone(), stale: asked + lifetime / 2, expired: asked + lifetime };
                *kept = token.lifetime.map(keep);
                Ok(token)
            }
            Err(why) => {
                tracing::debug!(why, "no new OAuth token");
                kept.as_ref().filter(|kept| Instant::now() < kept.expired).map(|kept| kept.token.clone()).ok_or(why)
            }
        }
    }

    /// Keeps a token that a broker has refused from being sent again.
    pub(super) async fn forget(&self, refused: &OAuthToken) {
        self.kept.lock().await.take_if(|kept| kept.token.value == refused.value);
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::time::advance;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_token_is_replaced_halfway_and_outlives_a_failing_source() {
        let calls = AtomicU32::new(0);
        let tokens = Tokens::new(move || {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            let token = OAuthToken::new(format!("t{call}")).expires_in(MINUTE * 10);
            std::future::ready(if call < 2 { Ok(token) } else { Err("down") })
        });
        let mut seen = Vec::new();
        for minutes in [0, 4, 2, 9, 2] {
            advance(MINUTE * minutes).await;
            seen.push(tokens.get(MINUTE).await.map_or_else(|why| why, |token| token.value.0));
        }
        assert_eq!(seen, ["t0", "t0", "t1", "t1", "down"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_or_gives_rubbish_is_an_error() {
        let hanging = Tokens::new(std::future::pending::<Result<OAuthToken, String>>);
        assert!(hanging.get(MINUTE).await.unwrap_err().contains("within 60"));
        for token in [OAuthToken::new(" "), OAuthToken::new("a\x01b=c"), OAuthToken::new("a").extension("auth", "b")] {
            assert!(token.checked().is_err());
        }
    }

    #[test]
    fn the_tokens_extensions_override_the_configured_ones() {
        let standing = [("pool".into(), Secret("old".into())), ("cluster".into(), Secret("c".into()))];
        let message = OAuthToken::new("t\n").extension("pool", "new").message(&standing);
        assert_eq!(message, "n,,\x01auth=Bearer t\x01cluster=c\x01pool=new\x01\x01");
    }
}
