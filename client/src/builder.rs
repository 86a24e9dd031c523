//! The settings of a [`Client`].

use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use snafu::Snafu;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;

use crate::backoff::Backoff;
use crate::client::Client;
use crate::config::SecurityChoice;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::network::{Address, Dialer, Network};
use crate::runtime::{Runtime, WallClock, bounded};
use crate::security::{Sasl, Security, Tls};
use crate::settings::Settings;

/// The settings of a [`Client`], from [`Client::builder`]. Durations above 24 days count as 24 days.
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    bootstrap_servers: String,
    request_timeout: Option<Duration>,
    pub(crate) settings: Settings,
    pub(crate) security: SecurityChoice,
    dialer: Dialer,
    handle: Option<Handle>,
    seed: Option<u64>,
    clock: Option<WallClock>,
}

#[derive(Debug, Snafu)]
enum Unusable {
    #[snafu(display("there is no tokio runtime on this thread; give the client one with `ClientBuilder::runtime`"))]
    NoRuntime,
    #[snafu(display("the {setting} must be above zero"))]
    Zero { setting: &'static str },
    #[snafu(display("the client id is longer than 32,767 bytes"))]
    LongClientId,
}

impl ClientBuilder {
    pub(crate) fn new(bootstrap_servers: String) -> Self {
        let settings = Settings {
            bootstrap: Vec::new(),
            client_id: "fencepost".to_owned(),
            timeout: Duration::from_secs(60),
            timeout_is_chosen: false,
            request_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(10),
            max_idle: Duration::from_secs(230),
            metadata_max_age: Duration::from_secs(300),
            topic_max_idle: Duration::from_secs(300),
            auto_create_topics: false,
            max_reply_bytes: 128 << 20,
            retry_backoff: Backoff::new(Duration::from_millis(1), Duration::from_millis(500)),
            reconnect_backoff: Backoff::new(Duration::from_millis(50), Duration::from_secs(1)),
        };
        Self {
            bootstrap_servers,
            request_timeout: None,
            settings,
            security: SecurityChoice::default(),
            dialer: Dialer::default(),
            handle: None,
            seed: None,
            clock: None,
        }
    }

    /// Encrypts every connection. Default: plaintext.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.security.set_tls(tls);
        self
    }

    /// Logs in on every connection. Default: no login.
    ///
    /// A source of OAuth tokens keeps the extensions that a [`config`](Self::config) sets.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.set_sasl(sasl);
        self
    }

    /// The name under which brokers log this client and apply quotas to it. Default: `fencepost`.
    pub fn client_id(mut self, client_id: impl Into<String>) -> Self {
        self.settings.client_id = client_id.into();
        self
    }

    /// The deadline of each call, with its queueing, connecting and retries.
    ///
    /// Default: 60 s. A transaction's `commit` and `prepare` then get its transaction timeout, if that is longer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout_is_chosen = true;
        self.settings.timeout = bounded(timeout);
        self
    }

    /// How long a broker may take over one request before its connection is replaced.
    ///
    /// Default: half the [`timeout`](Self::timeout), so that there is time to try again, and at most 30 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = Some(bounded(timeout));
        self
    }

    /// How long to wait for a name's addresses, for each address to accept, and for TLS. Default: 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = bounded(timeout);
        self
    }

    /// How long a connection is kept unused. Default: 230 s, less than load balancers take to forget it silently.
    pub fn connection_max_idle(mut self, idle: Duration) -> Self {
        self.settings.max_idle = bounded(idle);
        self
    }

    /// How often metadata is fetched when nothing fails, which is how new partitions are noticed. Default: 5 minutes.
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.settings.metadata_max_age = bounded(age);
        self
    }

    /// How long a topic stays in the metadata after its last use, if nobody holds its handle. Default: 5 minutes.
    pub fn topic_max_idle(mut self, idle: Duration) -> Self {
        self.settings.topic_max_idle = bounded(idle);
        self
    }

    /// Whether looking up a missing topic asks the broker to create it. Default: no.
    ///
    /// Calls that only look, such as a status, a dry run or a preflight, never create one.
    pub fn auto_create_topics(mut self, create: bool) -> Self {
        self.settings.auto_create_topics = create;
        self
    }

    /// The largest reply that is accepted. Default: 128 MiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_reply_bytes = bytes.min(i32::MAX as usize);
        self
    }

    /// The pauses between attempts at a request: none, then `first`, doubling up to `limit`, with jitter. A coordinator
    /// that is still writing markers is asked a few more times without a pause. Default: 1 ms to 500 ms.
    pub fn retry_backoff(mut self, first: Duration, limit: Duration) -> Self {
        self.settings.retry_backoff = backoff(first, limit);
        self
    }

    /// The pauses between attempts to connect to one broker, growing in the same way. Default: 50 ms to 1 s.
    pub fn reconnect_backoff(mut self, first: Duration, limit: Duration) -> Self {
        self.settings.reconnect_backoff = backoff(first, limit);
        self
    }

    /// The runtime for the client's tasks, with I/O and time enabled. Default: the one that builds the client.
    ///
    /// The client's futures can then be polled by any executor, on any thread.
    pub fn runtime(mut self, handle: Handle) -> Self {
        self.handle = Some(handle);
        self
    }

    /// Resolves a host and port in place of the system. It is asked for every connection, and each address that it
    /// returns is tried in turn.
    pub fn resolver<F>(mut self, resolve: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.dialer.resolve_with(resolve);
        self
    }

    /// Makes every connection in place of TCP, as for a tunnel. It gets the host and port as configured or advertised.
    ///
    /// [TLS](Self::tls) runs over the stream that it returns, and verifies that host.
    pub fn dialer<F, S>(mut self, dial: impl Fn(String, u16) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        self.dialer.dial_with(dial);
        self
    }

    /// Builds the client and fetches metadata.
    ///
    /// Each bootstrap server is tried once, so a wrong address fails at once. After this first contact the client
    /// rides out outages until each call's deadline.
    ///
    /// The error's kind is then `Resolve`, `Connect`, `Tls` or `Authentication`, or `Malformed` if the server is not
    /// Kafka. Cancelling leaves nothing behind.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build_lazy()?;
        client.refresh().await?;
        Ok(client)
    }

    /// Builds the client without touching the network. It connects when it is first used.
    ///
    /// It blocks while it reads the certificates and keys for TLS, if there are any.
    pub fn build_lazy(self) -> Result<Client> {
        let invalid = |cause: Unusable| Error::new(ErrorKind::InvalidInput, cause);
        let mut settings = self.settings;
        settings.bootstrap = Address::parse_list(&self.bootstrap_servers)?;
        settings.request_timeout = self.request_timeout.unwrap_or(settings.request_timeout.min(settings.timeout / 2));
        let durations = [
            ("timeout", settings.timeout),
            ("request timeout", settings.request_timeout),
            ("connect timeout", settings.connect_timeout),
            ("idle limit of connections", settings.max_idle),
            ("maximum age of metadata", settings.metadata_max_age),
        ];
        if let Some((setting, _)) = durations.into_iter().find(|(_, duration)| duration.is_zero()) {
            return Err(invalid(Unusable::Zero { setting }));
        }
        if settings.client_id.len() > i16::MAX as usize {
            return Err(invalid(Unusable::LongClientId));
        }
        let handle = self.handle.or_else(|| Handle::try_current().ok()).ok_or_else(|| invalid(Unusable::NoRuntime))?;
        let (tls, sasl) = self.security.resolve()?;
        Address::check_schemes(&self.bootstrap_servers, tls.is_some(), sasl.is_some())?;
        let (security, runtime) = (Security::new(tls, sasl)?, Runtime::new(handle, self.seed, self.clock));
        Ok(Client::start(Network::new(settings, security, runtime, self.dialer)))
    }
}

/// A pause of zero would never grow.
fn backoff(first: Duration, limit: Duration) -> Backoff {
    Backoff::new(bounded(first).max(Duration::from_micros(100)), bounded(limit))
}

/// Replaces the default of [`ClientBuilder::timeout`], which unlike a timeout that is chosen does not cut commits short.
pub fn with_default_timeout(mut builder: ClientBuilder, timeout: Duration) -> ClientBuilder {
    builder.settings.timeout = bounded(timeout);
    builder
}

/// Supplies the randomness and the wall clock, so that a run under tokio's paused clock repeats.
pub fn repeatable(builder: ClientBuilder, seed: u64, clock: WallClock) -> ClientBuilder {
    ClientBuilder { seed: Some(seed), clock: Some(clock), ..builder }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("bootstrap_servers", &self.bootstrap_servers).finish_non_exhaustive()
    }
}
