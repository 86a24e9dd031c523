//! A second opinion on who the coordinator is.
//!
//! A KRaft broker that has lost its controller is fenced, and its coordinator partitions move, but it is never told.
//! It goes on answering FindCoordinator, DescribeTransactions and OffsetFetch from its old state. Only other brokers
//! know better.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use snafu::Snafu;
use tokio::time::Instant;

use super::find_coordinator::{Location, Locations, find_coordinators};
use super::metadata::{live_brokers, metadata_at};
use super::{Call, Coordinator, Deadline, KeyType, LoneBroker, Retries, Route, left_out};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::jobs::Jobs;
use crate::network::Address;

/// How many other brokers are asked at once.
const ASKED: usize = 4;
/// How long the rest are waited for, once enough brokers have answered.
const GRACE: Duration = Duration::from_millis(500);
/// How long the first round waits for any answer before it looks at who is live now. Each round waits twice as long.
const FIRST_ROUND: Duration = Duration::from_secs(1);

#[derive(Debug, Snafu)]
enum Unconfirmed {
    #[snafu(display("another broker says that the broker which answered is no longer the coordinator"))]
    Disputed,
    #[snafu(display("no other broker confirms that {address} is still the coordinator"))]
    NoOpinion { address: Address },
}

/// The keys whose coordinator is disputed, each with the broker that was named instead, if one was.
pub(super) type Disputed = BTreeMap<String, Option<Location>>;

/// Tells which of one call's replies came from a broker that was the coordinator at some moment of the call.
#[derive(Debug, Default)]
pub struct Confirmation {
    confirmed: Option<Address>,
}

impl Confirmation {
    /// Whether the call's last reply counts. If not, send the request again.
    ///
    /// A deposed broker can rejoin and be elected again before it is confirmed, so only its next reply counts.
    pub async fn vouches_for_reply(&mut self, call: &mut Call<'_>, coordinator: &Coordinator) -> Result<bool> {
        if self.confirmed.is_some() && self.confirmed.as_ref() == call.answered_by() {
            return Ok(true);
        }
        if !confirm_coordinator(call, coordinator).await? {
            // On the coordinator's route, the pause would forget the successor that was just cached.
            call.pause(Route::Any, not_coordinator()).await?;
            return Ok(false);
        }
        self.confirmed = call.answered_by().cloned();
        // A cluster's only broker has had no successor.
        Ok(!call.client.cluster().has_peers())
    }
}

/// Asks other live brokers whether the broker that gave this call's last reply is still the coordinator.
///
/// It is confirmed if another broker agrees and none that answers disagrees, or if it is the only live broker and
/// follows its controller. After `false`, the reply must not be used: the cached coordinator has been replaced, so ask
/// again. If nothing confirms or disputes it by the call's deadline, that is an error.
///
/// `true` vouches for the broker's next reply. It may have given the last one while deposed, and been elected since.
pub async fn confirm_coordinator(call: &Call<'_>, coordinator: &Coordinator) -> Result<bool> {
    let Some(answered_by) = call.answered_by() else { return Ok(false) };
    let key = coordinator.key().to_owned();
    let mut disputed = disputed_keys(call, answered_by, coordinator.key_type(), std::slice::from_ref(&key)).await?;
    let Some(successor) = disputed.remove(&key) else { return Ok(true) };
    tracing::info!(?key, broker = %answered_by, "other brokers no longer take this broker for the coordinator");
    match successor {
        Some(location) => coordinator.remember(location.address),
        None => coordinator.forget(),
    }
    // The client's metadata may have come from the deposed broker too.
    call.client.cluster().request_refresh();
    Ok(false)
}

/// The retriable error for an answer whose broker is disputed.
pub(super) fn not_coordinator() -> Error {
    Error::new(ErrorKind::Broker, Unconfirmed::Disputed).classed(ErrorClass::Retriable)
}

/// Those of the keys that another broker says the broker at `claimant` does not coordinate.
pub(super) async fn disputed_keys(
    call: &Call<'_>,
    claimant: &Address,
    key_type: KeyType,
    keys: &[String],
) -> Result<Disputed> {
    let client = call.client;
    let deadline = Deadline::from(call.deadline());
    let mut retries = Retries::new(client, deadline);
    let mut brokers = client.cluster().brokers();
    let mut round_length = FIRST_ROUND;
    let mut lone = LoneBroker::since(call.began());
    loop {
        let round = call.nested().until(deadline.capped(round_length));
        let others = choose(client, brokers.values().filter(|address| *address != claimant).cloned().collect());
        let asking = others.iter().map(|address| opinion(&round, call.began(), address, claimant, key_type, keys));
        let opinions = gather(client, asking.collect(), 1).await;
        let mut failure = opinions.iter().find_map(|opinion| opinion.as_ref().err().cloned());
        let opinions: Vec<_> = opinions.into_iter().flatten().collect();
        if !opinions.is_empty() {
            return Ok(opinions.into_iter().flatten().collect());
        }

        // The client's list of brokers may be minutes old. Brokers that are down show only as replicas, so a client
        // that knows of none asks for the coordinators' topic too.
        let topics = Vec::from_iter((!client.cluster().has_peers()).then(|| state_topic(key_type).to_owned()));
        match metadata_at(call.nested().until(deadline.capped(round_length)), claimant, &topics).await {
            Ok(response) => {
                let listed = live_brokers(&response);
                let is_alone =
                    client.cluster().brokers().values().chain(listed.values()).all(|known| known == claimant);
                brokers = listed;
                if is_alone {
                    match lone.vouches_for_reply(call, claimant).await {
                        Ok(true) => return Ok(Disputed::new()),
                        Ok(false) => continue,
                        Err(error) => failure = Some(error),
                    }
                }
            }
            Err(error) => failure = failure.or(Some(error)),
        }
        let unconfirmed = Error::new(ErrorKind::Broker, Unconfirmed::NoOpinion { address: claimant.clone() });
        retries
            .pause(match failure {
                Some(failure) => unconfirmed.classed(failure.class()).because(failure),
                None => unconfirmed.classed(ErrorClass::Retriable),
            })
            .await?;
        brokers.extend(client.cluster().brokers());
        round_length = round_length.saturating_mul(2);
    }
}

fn state_topic(key_type: KeyType) -> &'static str {
    if matches!(key_type, KeyType::Transaction) { "__transaction_state" } else { "__consumer_offsets" }
}

/// What the broker at `address` disputes.
async fn opinion(
    round: &Call<'_>,
    began: Instant,
    address: &Address,
    claimant: &Address,
    key_type: KeyType,
    keys: &[String],
) -> Result<Disputed> {
    let connection = round.nested().connection_to(address.clone()).await?;
    let found = find_coordinators(round, &connection, key_type, keys).await?;
    let disputed = compare(found, claimant, keys)?;
    if !disputed.is_empty() && is_left_behind(round, began, address, claimant).await {
        return Ok(Disputed::new());
    }
    Ok(disputed)
}

fn compare(mut found: Locations, claimant: &Address, keys: &[String]) -> Result<Disputed> {
    let mut disputed = Disputed::new();
    for key in keys {
        match found.remove(key).ok_or_else(left_out)? {
            Ok(location) if location.address == *claimant => {}
            Ok(location) => drop(disputed.insert(key.clone(), Some(location))),
            // COORDINATOR_NOT_AVAILABLE: for this broker the key's partition has no leader, so the claimant is none.
            Err(error) if error.class() == ErrorClass::Retriable => drop(disputed.insert(key.clone(), None)),
            Err(error) => return Err(error),
        }
    }
    Ok(disputed)
}

/// Whether a dissenter is itself the deposed broker: it still lists the claimant, which has dropped it and lists no
/// other. Without this, the last healthy broker could never be confirmed while the client still knows the deposed one.
async fn is_left_behind(round: &Call<'_>, began: Instant, dissenter: &Address, claimant: &Address) -> bool {
    let live = async |address| {
        let response = metadata_at(round.nested(), address, &[]).await.ok()?;
        Some(live_brokers(&response).into_values().collect::<BTreeSet<_>>())
    };
    let mut lone = LoneBroker::since(began);
    while live(claimant).await.is_some_and(|listed| listed.iter().all(|address| address == claimant))
        && live(dissenter).await.is_some_and(|listed| listed.contains(claimant))
    {
        match lone.vouches_for_reply(round, claimant).await {
            Ok(true) => return true,
            Ok(false) => {}
            Err(_) => break,
        }
    }
    false
}

/// Up to [`ASKED`] of the brokers, at random.
pub(crate) fn choose<T>(client: &Client, mut brokers: Vec<T>) -> Vec<T> {
    if brokers.len() > ASKED {
        let turn = client.runtime().random() as usize % brokers.len();
        brokers.rotate_left(turn);
        brokers.truncate(ASKED);
    }
    brokers
}

/// The results of requests to several brokers. Once `enough` have succeeded, the rest have [`GRACE`] to finish.
pub(crate) async fn gather<T, F>(client: &Client, asking: Vec<F>, enough: usize) -> Vec<Result<T>>
where
    F: Future<Output = Result<T>> + Send,
    T: Send,
{
    let mut jobs = Jobs::default();
    asking.into_iter().for_each(|request| jobs.push(request));
    let mut results: Vec<Result<T>> = Vec::new();
    while results.iter().flatten().count() < enough {
        let Some(result) = jobs.next().await else { return results };
        results.push(result);
    }
    let grace = Deadline::after(GRACE);
    while let Some(Some(result)) = client.runtime().within(grace.instant(), jobs.next()).await {
        results.push(result);
    }
    results
}
