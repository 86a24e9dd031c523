//! One operation's requests, under one deadline.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::{ErrorCode, Request};
use tokio::time::Instant;

use super::Route;
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection, Links, still_connecting};

/// How long a retry waits for fresh metadata. The connection that fetches it may have died as silently as the call's.
const METADATA_WAIT: Duration = Duration::from_secs(1);
/// How many refusals for markers that are being written do not count towards a pause. Those take a few round trips,
/// which nearby is less than a timer can measure.
const EAGER_RETRIES: u32 = 6;

/// Routes, sends and retries requests until a deadline, and remembers whether any may have taken effect unseen.
///
/// Its errors are `Retriable` or `Fatal`, unless the call [`changes`](Self::changes) something and an attempt may have
/// been applied: then every error, a refusal included, is `OutcomeUnknown`.
#[derive(Debug)]
pub struct Call<'a> {
    client: &'a Client,
    links: &'a Links,
    started: Instant,
    deadline: Instant,
    versions: RangeInclusive<i16>,
    hold: Duration,
    changes: bool,
    failures: u32,
    eager_retries: u32,
    last_failure: Option<Error>,
    /// The broker being connected to, for the message of a timeout.
    dialing: Option<Address>,
    unanswered: bool,
    maybe_applied: bool,
    version: i16,
}

impl<'a> Call<'a> {
    /// A call with the client's timeout, over its shared connections, at the highest shared versions.
    pub fn new(client: &'a Client) -> Self {
        let started = Instant::now();
        Self {
            client,
            links: client.control_links(0),
            started,
            deadline: started + client.settings().timeout,
            versions: 0..=i16::MAX,
            hold: Duration::ZERO,
            changes: false,
            failures: 0,
            eager_retries: 0,
            last_failure: None,
            dialing: None,
            unanswered: false,
            maybe_applied: false,
            version: 0,
        }
    }

    /// Sets the deadline.
    #[must_use]
    pub fn until(mut self, deadline: Instant) -> Self {
        self.deadline = deadline;
        self
    }

    /// Uses other connections.
    #[must_use]
    pub fn over(mut self, links: &'a Links) -> Self {
        self.links = links;
        self
    }

    /// Limits the versions of the requests.
    #[must_use]
    pub fn versions(mut self, versions: RangeInclusive<i16>) -> Self {
        self.versions = versions;
        self
    }

    /// Lets the broker take this much longer than the request timeout.
    #[must_use]
    pub fn holding(mut self, hold: Duration) -> Self {
        self.hold = hold;
        self
    }

    /// Says that the requests change something.
    #[must_use]
    pub fn changes(mut self) -> Self {
        self.changes = true;
        self
    }

    /// When it gives up.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether an attempt was sent and got no reply. It may still arrive, even after a retry has succeeded.
    pub fn unanswered(&self) -> bool {
        self.unanswered
    }

    /// Whether an attempt went unanswered, or got an error that a broker also gives after it has begun the work.
    pub fn maybe_applied(&self) -> bool {
        self.maybe_applied
    }

    /// The version of the last request sent.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Sends the request until `code` finds no error in a reply, or one that does not pass by itself.
    pub async fn ask<R: Request>(
        &mut self,
        route: Route<'_>,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        loop {
            let response = self.send(route, request).await?;
            match code(&response) {
                ErrorCode::NONE => return Ok(response),
                code => self.retry(route, Error::refused(code)).await?,
            }
        }
    }

    /// Sends the request until there is a reply, whatever that says.
    pub async fn send<R: Request>(&mut self, route: Route<'_>, request: &R) -> Result<R::Response> {
        loop {
            let connection = self.connection(route).await?;
            match self.send_on(&connection, request).await {
                Ok(response) => return Ok(response),
                Err(error) => self.retry(route, error).await?,
            }
        }
    }

    /// One attempt on one connection. Pass its error to [`retry`](Self::retry).
    pub async fn send_on<R: Request>(&mut self, connection: &Arc<Connection>, request: &R) -> Result<R::Response> {
        self.version = connection.version::<R>(self.versions.clone())?;
        let mut pending = connection.send(request, self.version, self.hold);
        let error = match self.client.runtime().within(self.deadline, &mut pending).await {
            Some(Ok(response)) => return Ok(response),
            Some(Err(error)) => error,
            None => connection.why_unanswered(self.last_failure.clone()),
        };
        if pending.withdraw() {
            return Err(error);
        }
        (self.unanswered, self.maybe_applied) = (true, true);
        let lasting = matches!(error.kind(), ErrorKind::Malformed | ErrorKind::TooLarge);
        Err(error.classed(if lasting { ErrorClass::Fatal } else { ErrorClass::Retriable }))
    }

    /// An open connection to the route's broker, after as many attempts as it takes.
    pub async fn connection(&mut self, route: Route<'_>) -> Result<Arc<Connection>> {
        loop {
            let (client, deadline) = (self.client, self.deadline);
            match client.runtime().within(deadline, self.connect(route)).await {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error)) => self.pause(route, error).await?,
                None => return Err(self.timed_out()),
            }
        }
    }

    /// Takes note of a failed request and waits before the next attempt, or returns the error that ends the call.
    pub async fn retry(&mut self, route: Route<'_>, error: Error) -> Result<()> {
        let untouched = [ErrorCode::CONCURRENT_TRANSACTIONS, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS];
        self.maybe_applied |=
            error.class() == ErrorClass::Retriable && error.code().is_some_and(|code| !untouched.contains(&code));
        self.pause(route, error).await
    }

    /// As [`retry`](Self::retry), for a failure that certainly applied nothing.
    pub async fn pause(&mut self, route: Route<'_>, error: Error) -> Result<()> {
        let (cluster, runtime) = (self.client.cluster(), self.client.runtime());
        // A cluster that has never answered is far more likely a wrong address than an outage.
        let never_reached = cluster.answering().is_none() && error.kind() != ErrorKind::Timeout;
        if error.class() != ErrorClass::Retriable || never_reached {
            return Err(self.classify(error));
        }
        tracing::debug!(%error, "will retry");
        let reroute = !matches!(
            error.code(),
            Some(
                ErrorCode::CONCURRENT_TRANSACTIONS
                    | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
                    | ErrorCode::UNSTABLE_OFFSET_COMMIT
            )
        );
        let refresh = reroute && (error.code().is_none() || !matches!(route, Route::Coordinator(_)));
        if let (true, Route::Coordinator(coordinator)) = (reroute, route) {
            coordinator.forget();
        }
        if error.code() == Some(ErrorCode::CONCURRENT_TRANSACTIONS) && self.eager_retries < EAGER_RETRIES {
            self.eager_retries += 1;
        } else {
            self.failures = self.failures.saturating_add(1);
        }
        self.last_failure = Some(error);
        let pause = self.client.settings().retry_backoff.pause(self.failures, runtime.random());
        let resume_at = Instant::now() + pause;
        let refresh_by = self.deadline.min(Instant::now() + METADATA_WAIT.min(self.client.settings().timeout / 8));
        if refresh && let Some(Err(error)) = runtime.within(refresh_by, cluster.refresh()).await {
            if error.kind() == ErrorKind::Closed || error.is_locked_out() {
                return Err(self.classify(error));
            }
            self.last_failure = Some(error);
        }
        if !pause.is_zero() {
            runtime.sleep_until(resume_at.min(self.deadline)).await;
        }
        if Instant::now() >= self.deadline { Err(self.timed_out()) } else { Ok(()) }
    }

    async fn connect(&mut self, route: Route<'_>) -> Result<Arc<Connection>> {
        let cluster = self.client.cluster();
        let any = match cluster.answering() {
            Some(address) => address,
            None => {
                self.dialing = self.client.settings().bootstrap.first().cloned();
                cluster.refresh().await?;
                cluster.answering().ok_or_else(|| Error::closed("client"))?
            }
        };
        let address = match route {
            Route::Any => any,
            Route::Broker(node) => cluster.broker(node)?,
            Route::Controller => cluster.controller()?,
            Route::Leader(topic, partition) => {
                cluster.leader(topic, partition).map_err(|error| topic.doubt(error, self.started))?.1
            }
            Route::Coordinator(coordinator) => match coordinator.cached() {
                Some(address) => address,
                None => coordinator.find(&self.dial(any).await?).await?,
            },
        };
        self.dial(address).await
    }

    async fn dial(&mut self, address: Address) -> Result<Arc<Connection>> {
        let link = self.links.to(self.dialing.insert(address));
        let connection = link.connection().await;
        self.dialing = None;
        connection
    }

    /// The error of a call whose deadline has passed.
    pub fn timed_out(&self) -> Error {
        let dialing = self.dialing.clone().map(still_connecting);
        let allowed = self.deadline.saturating_duration_since(self.started);
        self.classify(Error::timed_out(allowed, self.last_failure.clone().or(dialing)))
    }

    fn classify(&self, error: Error) -> Error {
        if self.changes && self.maybe_applied { error.classed(ErrorClass::OutcomeUnknown) } else { error }
    }
}
