//! The requests of one transactional id. Each is sent until it has an answer, and none decides what follows.

mod enlist;
mod fence;
mod markers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::seam::{Call, Compose, Connection, Coordinator, Identity, Internals, Route, lock, millis};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use snafu::Snafu;
use tokio::time::Instant;
use tracing::field::display;

use self::enlist::Enlisted;
pub(crate) use self::fence::fence;
use self::markers::Pace;
use crate::Protocol;

/// The answers by which a coordinator says that an epoch is not, or no longer, the current one.
const FENCING: [ErrorCode; 3] =
    [ErrorCode::PRODUCER_FENCED, ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_PRODUCER_ID_MAPPING];

/// At this epoch a coordinator has no next one, and answers an InitProducerId with a new producer id.
pub(crate) const EXHAUSTED: i16 = i16::MAX - 1;

#[derive(Debug, Snafu)]
#[snafu(display("a transactional id has 1 to 32,767 bytes, and this one has {length}"))]
struct BadId {
    length: usize,
}

#[derive(Debug, Snafu)]
#[snafu(display(
    "at transaction.version 0 a coordinator cannot take up an id that was last used at level 2; use another id, or \
     raise the level and restart that broker"
))]
struct Downgraded;

#[derive(Debug, Snafu)]
#[snafu(display(
    "the id is at its last epoch, and nothing tells whether this producer or a successor got it; init a new producer"
))]
struct LastEpochTaken;

/// One transactional id's line to its coordinator.
#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) client: Client,
    pub(crate) lane: usize,
    coordinator: Coordinator,
    /// The cluster's `transaction.version`, and when it was read. Nothing tells a client that it has changed.
    level: Mutex<Option<(i16, Instant)>>,
    /// An InitProducerId went unanswered. If it arrives, it aborts whatever is open then.
    pub(crate) stray_init: AtomicBool,
    last_added: Mutex<Option<Enlisted>>,
    pace: Mutex<Pace>,
}

/// Which way a transaction is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Abort,
}

/// What came of asking the coordinator to end a transaction.
#[derive(Debug)]
pub(crate) struct Ending {
    /// Under v2, the identity of the next transaction.
    pub(crate) result: Result<Option<Identity>>,
    /// Whether an attempt before the last may have taken effect, or may yet.
    pub(crate) in_doubt: bool,
}

/// What the coordinator says of the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Described {
    /// The broker is older than 3.0.
    CannotSay,
    NoSuchId,
    Found {
        identity: Identity,
        phase: Phase,
        began_at: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Idle,
    Ongoing,
    /// Decided, with its markers still being written.
    Ending(Decision),
    Ended(Decision),
}

impl Line {
    pub(crate) fn new(client: &Client, transactional_id: &str) -> Result<Self> {
        if !(1..=i16::MAX as usize).contains(&transactional_id.len()) {
            return Err(Error::new(ErrorKind::InvalidInput, BadId { length: transactional_id.len() }));
        }
        let coordinator = Coordinator::of_transaction(transactional_id);
        let (level, stray_init, last_added, pace) = Default::default();
        Ok(Self { client: client.clone(), lane: client.next_lane(), coordinator, level, stray_init, last_added, pace })
    }

    pub(crate) fn id(&self) -> &str {
        self.coordinator.key()
    }

    /// The deadline of a call that starts now.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.client.settings().timeout
    }

    /// The cluster's protocol, as read no more than `max_age` ago.
    pub(crate) async fn protocol(&self, max_age: Duration, deadline: Instant) -> Result<Protocol> {
        if let Some(level) = self.known_level(max_age) {
            return Ok(Protocol::at_level(level));
        }
        let mut call = self.call(deadline);
        loop {
            let connection = call.connection(self.route()).await?;
            match self.read_level(&connection, deadline).await {
                Ok(level) => return Ok(Protocol::at_level(level)),
                Err(error) => call.pause(self.route(), error).await?,
            }
        }
    }

    /// Takes the id from whoever has it or, given the `current` identity, asks for the next epoch of one's own.
    ///
    /// Either aborts whatever is open under the id.
    pub(crate) async fn init(
        &self,
        timeout: Duration,
        current: Option<Identity>,
        deadline: Instant,
    ) -> Result<Identity> {
        let Identity { id, epoch } = current.unwrap_or(Identity::NONE);
        let request = InitProducerIdRequest::default()
            .transactional_id(self.id().to_owned())
            .transaction_timeout_ms(millis(timeout))
            .producer_id(id)
            .producer_epoch(epoch);
        // Before v3 the current identity is left out, and the request would take the id back from a successor.
        let mut call = self.call(deadline).versions(if current.is_some() { 3..=5 } else { 0..=5 });
        let response = call.ask(self.route(), &request, |response| response.error).await;
        self.stray_init.fetch_or(call.unanswered(), Ordering::Relaxed);
        let response = response.map_err(|error| match error.code() {
            Some(ErrorCode::UNSUPPORTED_VERSION) => Error::new(ErrorKind::Unsupported, Downgraded).because(error),
            // A coordinator at the exhausted epoch fails before it can tell a retry from a zombie's request.
            Some(ErrorCode::UNKNOWN_SERVER_ERROR) if epoch == EXHAUSTED - 1 => {
                Error::new(ErrorKind::Transaction, LastEpochTaken).because(error).classed(ErrorClass::Fenced)
            }
            _ => fencing(error),
        })?;
        let identity = Identity { id: response.producer_id, epoch: response.producer_epoch };
        tracing::debug!(producer_id = identity.id, epoch = identity.epoch, "new epoch");
        Ok(identity)
    }

    /// Sends EndTxn. The level must have been read within `max_age` of each attempt under v2.
    pub(crate) async fn end(
        &self,
        (identity, protocol): (Identity, Protocol),
        decision: Decision,
        max_age: Duration,
        deadline: Instant,
    ) -> Ending {
        let request = EndTxnRequest::default()
            .transactional_id(self.id())
            .producer_id(identity.id)
            .producer_epoch(identity.epoch)
            .committed(decision == Decision::Commit);
        let mut call = self.call(deadline);
        let result = loop {
            let connection = match call.connection(self.route()).await {
                Ok(connection) => connection,
                Err(error) => break Err(error),
            };
            // At level 0, version 5 jams the id until the broker restarts.
            let level = match (protocol, self.known_level(max_age)) {
                (Protocol::V1, _) => Ok(0),
                (Protocol::V2, Some(level)) => Ok(level),
                (Protocol::V2, None) => self.read_level(&connection, deadline).await,
            };
            let retried = match level {
                Ok(level) => {
                    call = call.versions(0..=if level > 0 { 5 } else { 4 });
                    match call.send_on(&connection, &request).await {
                        Ok(response) if response.error.is_ok() => {
                            lock(&self.pace).ended_at = Some(Instant::now());
                            let next = Identity { id: response.producer_id, epoch: response.producer_epoch };
                            break Ok((next.id >= 0 && next.epoch >= 0 && next != identity).then_some(next));
                        }
                        Ok(response) => call.retry(self.route(), Error::refused(response.error)).await,
                        Err(error) => call.retry(self.route(), error).await,
                    }
                }
                Err(error) => call.pause(self.route(), error).await,
            };
            if let Err(error) = retried {
                break Err(fencing(error));
            }
        };
        let (producer_id, epoch, error) = (identity.id, identity.epoch, result.as_ref().err().map(display));
        tracing::debug!(producer_id, epoch, ?decision, error, "asked the coordinator to end it");
        Ending { result, in_doubt: call.maybe_applied() }
    }

    pub(crate) async fn describe(&self, deadline: Instant) -> Result<Described> {
        let request = DescribeTransactionsRequest::default().transactional_ids(vec![self.id().to_owned()]);
        let code = |response: &DescribeTransactionsResponse| {
            response.transaction_states.first().map_or(ErrorCode::UNKNOWN_SERVER_ERROR, |state| state.error)
        };
        let state = match self.call(deadline).ask(self.route(), &request, code).await {
            Ok(mut response) => response.transaction_states.swap_remove(0),
            Err(error) if error.code() == Some(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND) => {
                return Ok(Described::NoSuchId);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Described::CannotSay),
            Err(error) => return Err(error),
        };
        let phase = match state.transaction_state.as_str() {
            "Empty" => Phase::Idle,
            "Ongoing" => Phase::Ongoing,
            "PrepareCommit" => Phase::Ending(Decision::Commit),
            "PrepareAbort" | "PrepareEpochFence" => Phase::Ending(Decision::Abort),
            "CompleteCommit" => Phase::Ended(Decision::Commit),
            "CompleteAbort" => Phase::Ended(Decision::Abort),
            "Dead" => return Ok(Described::NoSuchId),
            other => return Err(Error::new(ErrorKind::Unsupported, UnknownState { state: other.to_owned() })),
        };
        let identity = Identity { id: state.producer_id, epoch: state.producer_epoch };
        Ok(Described::Found { identity, phase, began_at: state.transaction_start_time_ms })
    }

    fn known_level(&self, max_age: Duration) -> Option<i16> {
        lock(&self.level).filter(|(_, read_at)| read_at.elapsed() < max_age).map(|(level, _)| level)
    }

    async fn read_level(&self, connection: &Arc<Connection>, deadline: Instant) -> Result<i16> {
        let asked_at = Instant::now();
        let response =
            self.call(deadline).versions(0..=4).send_on(connection, &Connection::api_versions_request()).await?;
        if !response.error.is_ok() {
            return Err(Error::refused(response.error));
        }
        let feature = response.finalized_features.iter().find(|feature| feature.name == "transaction.version");
        let level = feature.map_or(0, |feature| feature.max_version_level);
        *lock(&self.level) = Some((level, asked_at));
        Ok(level)
    }

    fn call(&self, deadline: Instant) -> Call<'_> {
        Call::new(&self.client).until(deadline).over(self.client.control_links(self.lane))
    }

    fn route(&self) -> Route<'_> {
        Route::Coordinator(&self.coordinator)
    }
}

#[derive(Debug, Snafu)]
#[snafu(display("the coordinator reports the state {state:?}, which this release of fencepost does not know"))]
struct UnknownState {
    state: String,
}

impl Described {
    /// Whether a transaction is open under exactly this identity.
    pub(crate) fn is_ongoing_at(self, wanted: Identity) -> bool {
        matches!(self, Self::Found { identity, phase: Phase::Ongoing, .. } if identity == wanted)
    }

    /// The last decision under the producer id of `writer`, and how many epochs after its epoch that is recorded.
    pub(crate) fn decision_since(self, writer: Identity) -> Option<(Decision, i32)> {
        match self {
            Self::Found { identity, phase: Phase::Ending(decision) | Phase::Ended(decision), .. }
                if identity.id == writer.id =>
            {
                Some((decision, i32::from(identity.epoch) - i32::from(writer.epoch)))
            }
            _ => None,
        }
    }
}

fn fencing(error: Error) -> Error {
    if error.code().is_some_and(|code| FENCING.contains(&code)) { error.classed(ErrorClass::Fenced) } else { error }
}
