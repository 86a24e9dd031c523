//! The requests of one login, on a connection that carries nothing else meanwhile.

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use fencepost_protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use snafu::Snafu;
use tokio::time::Instant;

use super::oauth::Tokens;
use super::{Credentials, Mechanism, Sasl, Session};
use crate::error::{Compose, Error, ErrorKind, Result, printable};
use crate::network::Line;
use crate::security::secret::quotes_hint;

/// These errors carry no broker's code, so that nobody takes one for the answer to the request that waited.
#[derive(Debug, Snafu)]
enum Refused {
    #[snafu(display("this listener does not use SASL; security.protocol must be PLAINTEXT or SSL for it"))]
    NoSasl,
    #[snafu(display("the broker does not offer that mechanism; set sasl.mechanism to one of {offered}"))]
    Mechanism { offered: String },
    #[snafu(display(
        "the broker requires a SASL login; set security.protocol={protocol}, and sasl.mechanism to one of {offered}"
    ))]
    Missing { protocol: &'static str, offered: String },
    #[snafu(display("the broker refused the credentials ({words}){hint}"))]
    Credentials { words: String, hint: &'static str },
    #[snafu(display("the broker answered {code}"))]
    Other { code: ErrorCode },
    #[snafu(display("there is no OAuth token: {why}"))]
    NoToken { why: String },
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("a SASL user name or password is empty, or has a NUL character"))]
    Blank,
    #[snafu(display("SCRAM is not in this build; turn on the feature `scram` of fencepost"))]
    ScramOff,
}

/// What Kafka says when it refuses a PLAIN login. It quotes nothing.
const PLAIN_REFUSAL: &str = "Authentication failed: Invalid username or password";

/// A client's way to log in.
#[derive(Debug)]
pub(crate) struct Login {
    sasl: Sasl,
    /// The last salted password. All brokers of a cluster give the same salt.
    #[cfg(feature = "scram")]
    salted: tokio::sync::Mutex<Option<(super::scram::Salting, crate::security::Secret<Vec<u8>>)>>,
}

/// A broker's reply to one step.
struct Step {
    message: Bytes,
    session: Option<Session>,
}

impl Login {
    pub(crate) fn new(sasl: Sasl) -> Result<Self> {
        if let Credentials::Password { user, password } = &sasl.credentials {
            if [&user.0, &password.0].iter().any(|text| text.is_empty() || text.contains('\0')) {
                return Err(Error::new(ErrorKind::InvalidInput, Unusable::Blank));
            }
            if sasl.mechanism != Mechanism::Plain && !cfg!(feature = "scram") {
                return Err(Error::new(ErrorKind::Unsupported, Unusable::ScramOff));
            }
        }
        Ok(Self {
            sasl,
            #[cfg(feature = "scram")]
            salted: tokio::sync::Mutex::default(),
        })
    }

    /// Logs in, for the first time or again. Returns the session, if the broker limits it.
    pub(crate) async fn run(&self, line: &mut Line) -> Result<Option<Session>> {
        let mechanism = self.sasl.mechanism;
        let session = match &self.sasl.credentials {
            Credentials::Tokens(tokens) => self.bearer(line, tokens).await,
            #[cfg(feature = "scram")]
            Credentials::Password { user, password } if mechanism != Mechanism::Plain => {
                self.scram(line, &user.0, &password.0).await
            }
            Credentials::Password { user, password } => self.plain(line, &user.0, &password.0).await,
        };
        let session =
            session.map_err(|error| error.during(format!("log in to {} with {}", line.address(), mechanism.name())))?;
        tracing::debug!(mechanism = mechanism.name(), "logged in");
        Ok(session)
    }

    async fn plain(&self, line: &mut Line, user: &str, password: &str) -> Result<Option<Session>> {
        self.choose_mechanism(line).await?;
        Ok(step(line, format!("\0{user}\0{password}"), password).await?.session)
    }

    async fn bearer(&self, line: &mut Line, tokens: &Tokens) -> Result<Option<Session>> {
        let network = line.network();
        let token = tokens.get(network.settings.request_timeout).await.map_err(|why| {
            // A source that has worked before is more likely down than wrong.
            let kind = if network.has_connected() { ErrorKind::Connect } else { ErrorKind::Authentication };
            Error::new(kind, Refused::NoToken { why })
        })?;
        self.choose_mechanism(line).await?;
        let result = match step(line, token.message(&self.sasl.extensions), &token.value.0).await {
            Ok(Step { message, session }) if message.is_empty() => Ok(session),
            // In this mechanism a challenge is the reason for a refusal.
            Ok(Step { message, .. }) => Err(rejected(&String::from_utf8_lossy(&message), &token.value.0, true)),
            Err(error) => Err(error),
        };
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authentication) {
            tokens.forget(&token).await;
        }
        result
    }

    #[cfg(feature = "scram")]
    async fn scram(&self, line: &mut Line, user: &str, password: &str) -> Result<Option<Session>> {
        use fencepost_protocol::base64::Base64;

        use super::scram::{Challenge, Exchange};
        use crate::security::Secret;

        let (mechanism, mut random) = (self.sasl.mechanism, [0; 24]);
        // The client's own randomness can be seeded, and a nonce must never repeat.
        getrandom::fill(&mut random).map_err(|error| failed(std::io::Error::other(error.to_string())))?;
        let nonce = Base64::UrlSafe.encode(&random);
        let exchange = Exchange::new(mechanism, user, &nonce, &self.sasl.extensions);
        self.choose_mechanism(line).await?;
        let challenge = step(line, exchange.first(), password).await?.message;
        let challenge = Challenge::parse(&challenge, &nonce).map_err(failed)?;

        let mut kept = self.salted.lock().await;
        let salted = match kept.take().filter(|(salting, _)| *salting == challenge.salting) {
            Some((_, salted)) => salted,
            None => {
                let (salting, password) = (challenge.salting.clone(), password.to_owned());
                let salting = line.network().runtime.offload(move || salting.apply(mechanism, &password));
                Secret(salting.await.map_err(|_| Error::closed("client"))?)
            }
        };
        let (last, expected) = exchange.last(&challenge, &salted.0);
        *kept = Some((challenge.salting, salted));
        drop(kept);

        let Step { message, session } = step(line, last, password).await?;
        expected.verify(&message).map_err(failed)?;
        Ok(session)
    }

    async fn choose_mechanism(&self, line: &mut Line) -> Result<()> {
        let response = handshake(line, self.sasl.mechanism.name()).await?;
        Err(failed(match response.error {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => Refused::Mechanism { offered: offered(&response) },
            ErrorCode::ILLEGAL_SASL_STATE => Refused::NoSasl,
            code => Refused::Other { code },
        }))
    }
}

/// The error for a client without SASL, if the listener wants it. Such a listener hangs up and gives no reason.
pub(crate) async fn explain_missing_login(line: &mut Line) -> Option<Error> {
    let response = handshake(line, "").await.ok()?;
    let protocol = if line.network().security.tls.is_some() { "SASL_SSL" } else { "SASL_PLAINTEXT" };
    let error = failed(Refused::Missing { protocol, offered: offered(&response) });
    (response.error == ErrorCode::UNSUPPORTED_SASL_MECHANISM).then(|| error.during(format!("use {}", line.address())))
}

async fn handshake(line: &mut Line, mechanism: &str) -> Result<SaslHandshakeResponse> {
    // After version 0 the login's messages would travel outside Kafka's requests.
    let version = line.version::<SaslHandshakeRequest>(1..=i16::MAX)?;
    line.call(&SaslHandshakeRequest::default().mechanism(mechanism), version).await
}

async fn step(line: &mut Line, message: String, secret: &str) -> Result<Step> {
    let version = line.version::<SaslAuthenticateRequest>(0..=i16::MAX)?;
    let (request, sent) = (SaslAuthenticateRequest::default().auth_bytes(Bytes::from(message)), Instant::now());
    let response = line.call(&request, version).await?;
    if !response.error.is_ok() {
        let words = response.error_message.unwrap_or_else(|| response.error.to_string());
        return Err(rejected(&words, secret, String::from_utf8_lossy(&request.auth_bytes).contains(secret)));
    }
    let session = Session::new(response.session_lifetime_ms, sent, Instant::now(), line.network().runtime.random());
    Ok(Step { message: response.auth_bytes, session })
}

/// The broker's words may quote what it was sent. Where they cannot, a gap in them would give a weak password away.
fn rejected(words: &str, secret: &str, was_sent: bool) -> Error {
    let words = if was_sent && words != PLAIN_REFUSAL { &words.replace(secret, "<secret>") } else { words };
    let words: String = words.chars().take(500).collect();
    failed(Refused::Credentials { words: printable(&words), hint: quotes_hint([secret]) })
}

fn offered(response: &SaslHandshakeResponse) -> String {
    let mut names = response.mechanisms.clone();
    names.sort();
    printable(&names.join(", "))
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Authentication, cause)
}
