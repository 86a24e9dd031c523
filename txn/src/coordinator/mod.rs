//! The requests of one transactional id. Each is sent until it has an answer, and none decides what follows.

mod add;
mod completion;
mod end;
mod fence;
mod init;
mod status;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::seam::request::{
    Call, Coordinator, Deadline, FanOut, Route, confirm_coordinator, transaction_version,
};
use fencepost_client::seam::{Address, Compose, Connection, Internals, lock};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::Instant;

use self::add::Added;
use self::completion::Pace;
pub(crate) use self::end::{Decision, EndAnswer};
pub(crate) use self::fence::fence;
pub(crate) use self::init::{EXHAUSTED, Predecessor};
pub(crate) use self::status::{Phase, TransactionStatus};
use crate::Protocol;

/// The answers by which a coordinator says that an epoch is not, or no longer, the current one.
const FENCING: [ErrorCode; 3] =
    [ErrorCode::PRODUCER_FENCED, ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_PRODUCER_ID_MAPPING];

/// How old a reading of the cluster's `transaction.version` may be, so that a run of short transactions does not ask
/// for each.
pub(crate) const LEVEL_MAX_AGE: Duration = Duration::from_secs(1);

/// How long other brokers get to dispute a refusal. A refusal that nobody disputes stands.
const DISPUTE_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Snafu)]
#[snafu(display("a transactional id has 1 to 32,767 bytes, and this one has {length}"))]
struct BadId {
    length: usize,
}

/// The transaction coordinator of one transactional id.
#[derive(Debug)]
pub(crate) struct TxnCoordinator {
    pub(crate) client: Client,
    pub(crate) lane: usize,
    location: Coordinator,
    /// The cluster's `transaction.version`, and when it was read. Nothing tells a client that it has changed.
    level: Mutex<Option<(i16, Instant)>>,
    /// An InitProducerId went unanswered. If it arrives, it aborts whatever is open then.
    pub(crate) stray_init: AtomicBool,
    /// A marker at the producer's current epoch went unanswered. If it arrives, it ends whatever is open then.
    pub(crate) stray_marker: AtomicBool,
    /// What was last added to a transaction, and the broker that accepted it.
    last_added: Mutex<Option<(Added, Option<Address>)>>,
    pace: Mutex<Pace>,
}

impl TxnCoordinator {
    pub(crate) fn new(client: &Client, transactional_id: &str) -> Result<Self> {
        if !(1..=i16::MAX as usize).contains(&transactional_id.len()) {
            return Err(Error::new(ErrorKind::InvalidInput, BadId { length: transactional_id.len() }));
        }
        Ok(Self {
            client: client.clone(),
            lane: client.next_lane(),
            location: Coordinator::of_transaction(transactional_id),
            level: Mutex::default(),
            stray_init: AtomicBool::default(),
            stray_marker: AtomicBool::default(),
            last_added: Mutex::default(),
            pace: Mutex::default(),
        })
    }

    pub(crate) fn id(&self) -> &str {
        self.location.key()
    }

    /// The deadline of a call that starts now.
    pub(crate) fn deadline(&self) -> Deadline {
        Deadline::of(&self.client)
    }

    pub(crate) fn client_timeout(&self) -> Duration {
        self.client.settings().timeout
    }

    /// The cluster's protocol, as read no more than `max_age` ago.
    pub(crate) async fn protocol(&self, max_age: Duration, deadline: Deadline) -> Result<Protocol> {
        self.level(max_age, deadline).await.map(Protocol::at_level)
    }

    /// The cluster's `transaction.version`, as read no more than `max_age` ago.
    pub(crate) async fn level(&self, max_age: Duration, deadline: Deadline) -> Result<i16> {
        if let Some(level) = self.known_level(max_age) {
            return Ok(level);
        }
        let mut call = self.call(deadline);
        loop {
            let connection = call.connection(self.route()).await?;
            match self.read_level(&connection, deadline).await {
                Ok(level) => return Ok(level),
                Err(error) => call.pause(self.route(), error).await?,
            }
        }
    }

    /// A call over this id's share of the client's connections.
    pub(crate) fn call(&self, deadline: Deadline) -> Call<'_> {
        Call::new(&self.client).until(deadline).over(self.client.control_links(self.lane))
    }

    /// A fan-out over the same connections.
    pub(crate) fn fan_out(&self, deadline: Deadline) -> FanOut<'_> {
        FanOut::new(&self.client).until(deadline).over(self.client.control_links(self.lane))
    }

    pub(crate) fn route(&self) -> Route<'_> {
        Route::Coordinator(&self.location)
    }

    fn known_level(&self, max_age: Duration) -> Option<i16> {
        lock(&self.level).filter(|(_, read_at)| read_at.elapsed() < max_age).map(|(level, _)| level)
    }

    async fn read_level(&self, connection: &Arc<Connection>, deadline: Deadline) -> Result<i16> {
        let asked_at = Instant::now();
        let response =
            self.call(deadline).versions(0..=4).send_on(connection, &Connection::api_versions_request()).await?;
        if !response.error.is_ok() {
            return Err(Error::refused(response.error));
        }
        let level = transaction_version(&response);
        *lock(&self.level) = Some((level, asked_at));
        Ok(level)
    }

    /// Waits before the next attempt, or returns the error that ends the call.
    async fn retry(&self, call: &mut Call<'_>, error: Error) -> Result<()> {
        self.retry_at(&self.location, call, error).await.map_err(class_fencing)
    }

    /// As [`retry`](Self::retry), for a request to any coordinator.
    ///
    /// A deposed coordinator still has the epoch and the state that it last knew, and so refuses a producer that has
    /// moved on with its successor. Such a refusal only means that the request must go to the successor.
    async fn retry_at(&self, coordinator: &Coordinator, call: &mut Call<'_>, error: Error) -> Result<()> {
        let of_the_state = [ErrorCode::INVALID_TXN_STATE, ErrorCode::TRANSACTION_ABORTABLE];
        if error.code().is_some_and(|code| FENCING.contains(&code) || of_the_state.contains(&code)) {
            let until = Deadline::from(call.deadline()).capped(DISPUTE_WAIT);
            if let Ok(false) = until.within(&self.client, confirm_coordinator(call, coordinator)).await {
                return pause_for_successor(call).await;
            }
        }
        call.retry(Route::Coordinator(coordinator), error).await
    }
}

/// Pauses after a broker was found deposed. On the coordinator's own route, the pause would forget its successor.
async fn pause_for_successor(call: &mut Call<'_>) -> Result<()> {
    call.pause(Route::Any, Error::refused(ErrorCode::NOT_COORDINATOR)).await
}

/// Gives the class `Fenced` to a coordinator's refusal of the epoch.
fn class_fencing(error: Error) -> Error {
    if error.code().is_some_and(|code| FENCING.contains(&code)) { error.classed(ErrorClass::Fenced) } else { error }
}
