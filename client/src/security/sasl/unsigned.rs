//! The unsigned JSON web tokens that Kafka's default OAUTHBEARER handlers use. They prove nothing.

use std::convert::Infallible;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fencepost_protocol::base64::Base64;

use super::{OAuthToken, Sasl};

/// What goes into each token.
#[derive(Clone)]
pub(crate) struct Unsigned {
    pub(crate) claims: Vec<(String, String)>,
    pub(crate) lifetime_seconds: u32,
}

impl Unsigned {
    pub(crate) fn into_sasl(self) -> Sasl {
        Sasl::oauth_bearer(move || std::future::ready(Ok::<_, Infallible>(self.token())))
    }

    fn token(&self) -> OAuthToken {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let claims: String =
            self.claims.iter().map(|(name, value)| format!("{}:{},", json(name), json(value))).collect();
        let payload = format!(r#"{{{claims}"iat":{now:.3},"exp":{:.3}}}"#, now + f64::from(self.lifetime_seconds));
        let [header, payload] = [r#"{"alg":"none"}"#, &payload].map(|part| Base64::UrlSafe.encode(part.as_bytes()));
        OAuthToken::new(format!("{header}.{payload}.")).expires_in(Duration::from_secs(self.lifetime_seconds.into()))
    }
}

fn json(text: &str) -> String {
    let escape = |c: char| if c < ' ' || c == '"' || c == '\\' { format!("\\u{:04x}", c as u32) } else { c.into() };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
