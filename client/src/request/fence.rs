//! Taking transactional ids away from their writers, with InitProducerId.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use super::{BATCH, Call, Coordinator, Deadline, FanOut, KeyType, Target, init_producer_id};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::jobs::side_by_side;
use crate::producer::Identity;
use crate::runtime::lock;

/// How many ids are worked on at once.
const WIDTH: usize = 64;
/// The transaction timeouts to name, each if the broker's `transaction.max.timeout.ms` refuses the one before. The
/// coordinator also takes the timeout as the deadline of its own write to the log, so the short ones come last.
const TIMEOUTS: [Duration; 3] = [Duration::from_secs(60), Duration::from_secs(10), Duration::from_secs(1)];

/// How each coordinator has been doing. `None` stands for the ids whose coordinator could not be found.
#[derive(Debug, Default)]
struct Coordinators {
    last_answer: BTreeMap<Option<i32>, Instant>,
    /// Those that have fenced no id during the whole timeout of one. Their remaining ids are not sent, or an outage
    /// would cost one timeout for every [`WIDTH`] ids.
    given_up: BTreeMap<Option<i32>, Error>,
}

/// Gives each id a new epoch, and waits until the transaction that it had open is aborted. The results are in order.
///
/// Each id has the client's timeout, from when its turn comes. An error is `OutcomeUnknown` if the id may be fenced.
pub async fn fence(client: &Client, ids: &[String]) -> Vec<Result<Identity>> {
    let coordinators = &Mutex::new(Coordinators::default());
    let mut results = Vec::with_capacity(ids.len());
    for ids in ids.chunks(BATCH) {
        let targets: Vec<_> = ids.iter().map(|id| Target::Coordinator(KeyType::Transaction, id.clone())).collect();
        let nodes = FanOut::new(client).locate(&targets, Deadline::of(client)).await;
        let fencing = ids.iter().zip(nodes).enumerate().map(|(index, (id, node))| async move {
            match node {
                Err(error) if error.class() != ErrorClass::Retriable || error.kind() == ErrorKind::Timeout => {
                    Err(error)
                }
                node => fence_in_turn(client, id, node.ok(), index, coordinators).await,
            }
        });
        results.extend(side_by_side(WIDTH, fencing.collect()).await);
    }
    let named = ids.iter().zip(results);
    named.map(|(id, result)| result.map_err(|error| error.during(format!("fence transactional id {id:?}")))).collect()
}

async fn fence_in_turn(
    client: &Client,
    id: &str,
    node: Option<i32>,
    index: usize,
    coordinators: &Mutex<Coordinators>,
) -> Result<Identity> {
    if let Some(error) = lock(coordinators).given_up.get(&node) {
        return Err(error.clone());
    }
    let coordinator = Coordinator::of_transaction(id);
    if let Some(address) = node.and_then(|node| client.cluster().broker(node).ok()) {
        coordinator.remember(address);
    }
    let started = Instant::now();
    let result = fence_one(client, &coordinator, index).await;
    lock(coordinators).note(node, started, &result);
    result
}

async fn fence_one(client: &Client, coordinator: &Coordinator, pool_index: usize) -> Result<Identity> {
    // A broker serves one request at a time on a connection, so the ids spread over the client's pool.
    let mut call = Call::new(client).over(client.control_links(pool_index)).changes();
    let mut result = init_producer_id(&mut call, coordinator, TIMEOUTS[0], None).await;
    for timeout in &TIMEOUTS[1..] {
        if result.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT)) {
            result = init_producer_id(&mut call, coordinator, *timeout, None).await;
        }
    }
    result.inspect(|fenced| tracing::debug!(transactional_id = ?coordinator.key(), ?fenced, "fenced the id"))
}

impl Coordinators {
    fn note(&mut self, node: Option<i32>, started: Instant, result: &Result<Identity>) {
        let Some(timeout) = result.as_ref().err().filter(|error| error.kind() == ErrorKind::Timeout) else {
            self.last_answer.insert(node, Instant::now());
            return;
        };
        // CONCURRENT_TRANSACTIONS is one id's trouble, and comes from a coordinator that works.
        let last_code = timeout.last_cause().and_then(Error::code);
        let has_answered = self.last_answer.get(&node).is_some_and(|at| *at > started);
        if !has_answered && last_code != Some(ErrorCode::CONCURRENT_TRANSACTIONS) {
            self.given_up.insert(node, timeout.clone().classed(ErrorClass::Retriable));
        }
    }
}
