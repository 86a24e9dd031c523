//! One operation's requests, under one deadline.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::{ApiKey, ErrorCode, Request};
use tokio::time::Instant;

use super::{Deadline, Retries, Route, find_coordinator, may_have_applied};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection, Links, still_connecting};

/// Routes, sends and retries requests until a deadline, and remembers whether any may have taken effect unseen.
///
/// Its errors are `Retriable` or `Fatal`, unless the call [`changes`](Self::changes) something and an attempt may have
/// been applied: then every error, a refusal included, is `OutcomeUnknown`.
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) client: &'a Client,
    pub(super) links: &'a Links,
    started: Instant,
    retries: Retries<'a>,
    /// Each API's function sets the versions that it can build.
    pub(super) versions: RangeInclusive<i16>,
    hold: Duration,
    changes: bool,
    /// The broker being connected to, for the message of a timeout.
    dialing: Option<Address>,
    unanswered: bool,
    maybe_applied: bool,
    version: i16,
    /// The API of the last request that was answered, and the connection that the answer came on.
    answered: Option<(ApiKey, Arc<Connection>)>,
}

impl<'a> Call<'a> {
    /// A call with the client's timeout, over its shared connections, at the highest shared versions.
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            links: client.control_links(0),
            started: Instant::now(),
            retries: Retries::new(client, Deadline::of(client)),
            versions: 0..=i16::MAX,
            hold: Duration::ZERO,
            changes: false,
            dialing: None,
            unanswered: false,
            maybe_applied: false,
            version: 0,
            answered: None,
        }
    }

    /// Sets the deadline.
    #[must_use]
    pub fn until(mut self, deadline: impl Into<Deadline>) -> Self {
        self.retries.deadline = deadline.into();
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
        self.retries.deadline.instant()
    }

    /// When its deadline was set. The calls of one operation share that.
    pub(super) fn began(&self) -> Instant {
        self.retries.deadline.set_at()
    }

    /// Whether an attempt was sent and got no reply. It may still arrive, even after a retry has succeeded.
    pub fn unanswered(&self) -> bool {
        self.unanswered
    }

    /// Whether an attempt went unanswered, or got an error that [can follow a change](may_have_applied).
    pub fn maybe_applied(&self) -> bool {
        self.maybe_applied
    }

    /// The version of the last request sent.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The broker that gave the last reply.
    pub(super) fn answered_by(&self) -> Option<&Address> {
        self.answered.as_ref().map(|(_, connection)| connection.address())
    }

    /// Sends the request until `code` finds no error in a reply, or one that is not retriable.
    pub async fn ask<R: Request>(
        &mut self,
        route: Route<'_>,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        self.ask_for(route, request, |response| super::unless_refused(code(&response), response)).await
    }

    /// Sends the request until `read` makes an answer of a reply, or an error that is not retriable.
    pub async fn ask_for<R: Request, T>(
        &mut self,
        route: Route<'_>,
        request: &R,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        loop {
            match read(self.send(route, request).await?) {
                Ok(answer) => return Ok(answer),
                Err(error) => self.retry(route, error).await?,
            }
        }
    }

    /// Sends the request until there is a reply, whatever that says.
    pub async fn send<R: Request>(&mut self, route: Route<'_>, request: &R) -> Result<R::Response> {
        loop {
            let connection = self.connection(route).await?;
            match self.send_on(&connection, request).await {
                Ok(response) => return Ok(response),
                Err(error) => self.pause(route, error).await?,
            }
        }
    }

    /// One attempt on one connection. Pass its error to [`retry`](Self::retry).
    pub async fn send_on<R: Request>(&mut self, connection: &Arc<Connection>, request: &R) -> Result<R::Response> {
        self.answered = None;
        self.version = connection.version::<R>(self.versions.clone())?;
        let mut pending = connection.send(request, self.version, self.hold);
        let error = match self.client.runtime().within(self.deadline(), &mut pending).await {
            Some(Ok(response)) => {
                self.answered = Some((R::KEY, connection.clone()));
                return Ok(response);
            }
            Some(Err(error)) => error,
            None => connection.why_unanswered(self.retries.last_failure.clone()),
        };
        if pending.withdraw() {
            return Err(error);
        }
        self.unanswered = true;
        self.maybe_applied = true;
        let fatal = matches!(error.kind(), ErrorKind::Malformed | ErrorKind::TooLarge);
        Err(error.classed(if fatal { ErrorClass::Fatal } else { ErrorClass::Retriable }))
    }

    /// An open connection to the route's broker, after as many attempts as it takes.
    pub async fn connection(&mut self, route: Route<'_>) -> Result<Arc<Connection>> {
        loop {
            let client = self.client;
            match client.runtime().within(self.deadline(), self.connect(route)).await {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error)) => self.pause(route, error).await?,
                None => return Err(self.timed_out()),
            }
        }
    }

    /// An open connection to this address, after one attempt.
    pub(super) async fn connection_to(&mut self, address: Address) -> Result<Arc<Connection>> {
        let client = self.client;
        client.runtime().within(self.deadline(), self.dial(address)).await.unwrap_or_else(|| Err(self.timed_out()))
    }

    /// Takes note of a failed request and waits before the next attempt, or returns the error that ends the call.
    pub async fn retry(&mut self, route: Route<'_>, error: Error) -> Result<()> {
        self.note_refusal(&error);
        self.pause(route, error).await
    }

    /// Takes note of what an error in the last reply leaves open.
    pub(super) fn note_refusal(&mut self, error: &Error) {
        if let Some((api, _)) = &self.answered {
            // An error without a code is a reply that could not be understood, which rules nothing out.
            self.maybe_applied |= may_have_applied(*api, error.code().unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR));
        }
    }

    /// As [`retry`](Self::retry), for a failure that certainly applied nothing.
    pub async fn pause(&mut self, route: Route<'_>, error: Error) -> Result<()> {
        let paused = self.retries.pause_on(route, error).await;
        paused.map_err(|error| self.classify(error))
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
            // A deposed coordinator never answers NOT_COORDINATOR, so its leaving the cluster has to stand for that.
            Route::Coordinator(coordinator) => match coordinator.cached().filter(|at| !cluster.has_dropped(at)) {
                Some(address) => address,
                None => {
                    let connection = self.dial(any).await?;
                    find_coordinator(self.nested(), &connection, coordinator).await?
                }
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

    /// A call with the same deadline and connections, for a lookup whose failures say nothing of this call's requests.
    pub(super) fn nested(&self) -> Self {
        let mut nested = Self::new(self.client).over(self.links).until(self.retries.deadline);
        nested.retries.last_failure.clone_from(&self.retries.last_failure);
        nested
    }

    /// The error of a call whose deadline has passed.
    pub fn timed_out(&self) -> Error {
        let dialing = self.dialing.clone().map(still_connecting);
        self.classify(self.retries.deadline.timed_out(self.retries.last_failure.clone().or(dialing)))
    }

    fn classify(&self, error: Error) -> Error {
        if self.changes && self.maybe_applied { error.classed(ErrorClass::OutcomeUnknown) } else { error }
    }
}
