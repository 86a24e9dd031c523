//! Puts a member's questions to its coordinator, and rides out the coordinator's moves.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_protocol::messages::leave_group::LeaveGroupResponse;
use fencepost_protocol::{ErrorCode, Request};
use snafu::Snafu;
use tokio::time::Instant;

use super::topics::{Topics, catalog, describe};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::group::{Answer, Catalog, Question};
use crate::network::Links;
use crate::request::{Call, Coordinator, Route};
use crate::runtime::lock;

#[derive(Debug, Snafu)]
#[snafu(display("the broker lacks the consumer group protocol of Kafka 4.0; use `GroupProtocol::Classic`"))]
struct NoConsumerProtocol;

pub(super) struct Line {
    client: Client,
    coordinator: Coordinator,
    /// The coordinator holds a join until the whole group has come, and serves nothing else on that connection.
    joins: Links,
    heartbeats: Links,
    /// How long it may hold one: the rebalance timeout of the last join.
    hold: Mutex<Duration>,
    /// The topics of all members, which a leader watches.
    described: Mutex<Topics>,
}

impl Line {
    pub(super) fn new(client: &Client, group: &str) -> Self {
        Self {
            client: client.clone(),
            coordinator: Coordinator::of_group(group),
            joins: client.private_links(),
            heartbeats: client.private_links(),
            hold: Mutex::default(),
            described: Mutex::default(),
        }
    }

    pub(super) async fn ask(&self, question: Question, deadline: Option<Instant>) -> Answer {
        let call = Call::new(&self.client).over(&self.heartbeats);
        let call = match deadline {
            Some(deadline) => call.until(deadline),
            None => call,
        };
        match question {
            Question::Join(request) => {
                *lock(&self.hold) = Duration::from_millis(request.rebalance_timeout_ms.max(0) as u64);
                Answer::Joined(self.send(self.held().versions(1..=i16::MAX), &request, |reply| reply.error).await)
            }
            Question::Describe(names) => Answer::Described(self.describe(names).await),
            Question::Sync(request) => Answer::Synced(self.send(self.held(), &request, |reply| reply.error).await),
            Question::Heartbeat(request) => Answer::Heartbeat(self.send(call, &request, |reply| reply.error).await),
            Question::Reconcile(request) => {
                let reply = self.send(call, &request, |reply| reply.error).await.and_then(|reply| match reply.error {
                    ErrorCode::UNSUPPORTED_VERSION => Err(Error::refused(reply.error)),
                    _ => Ok(reply),
                });
                Answer::Reconciled(reply.map_err(|error| match error.kind() {
                    ErrorKind::Unsupported => Error::new(ErrorKind::Unsupported, NoConsumerProtocol).because(error),
                    _ => error,
                }))
            }
            Question::Leave(request) => {
                let code = |reply: &LeaveGroupResponse| reply.members.first().map_or(reply.error, |one| one.error);
                Answer::Left(self.left(self.send(call, &request, code).await.map(|reply| code(&reply))))
            }
            Question::Depart(request) => {
                Answer::Left(self.left(self.send(call, &request, |reply| reply.error).await.map(|reply| reply.error)))
            }
        }
    }

    /// The metadata of the topics last described.
    pub(super) fn described(&self) -> Catalog {
        catalog(&lock(&self.described))
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        error.during(format!("take part in group {:?}", self.coordinator.key()))
    }

    fn held(&self) -> Call<'_> {
        let (call, hold) = (Call::new(&self.client), *lock(&self.hold));
        let deadline = call.deadline() + hold;
        call.over(&self.joins).holding(hold).until(deadline)
    }

    async fn send<R: Request>(
        &self,
        mut call: Call<'_>,
        request: &R,
        code: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        let route = Route::Coordinator(&self.coordinator);
        loop {
            let reply = call.send(route, request).await?;
            let code = code(&reply);
            // A static member that crashed keeps its instance id until its session ends.
            if !code.is_retriable() && code != ErrorCode::UNRELEASED_INSTANCE_ID {
                return Ok(reply);
            }
            call.retry(route, Error::refused(code).classed(ErrorClass::Retriable)).await?;
        }
    }

    async fn describe(&self, names: BTreeSet<String>) -> Result<Catalog> {
        *lock(&self.described) = describe(&self.client, names).await?;
        Ok(self.described())
    }

    fn left(&self, reply: Result<ErrorCode>) -> Result<()> {
        let result = reply.and_then(|code| match code {
            ErrorCode::NONE | ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
            code => Err(Error::refused(code)),
        });
        result.map_err(|error| error.during(format!("leave group {:?}", self.coordinator.key())))
    }
}
