//! ListTransactions: the transactional ids of all coordinators.
//!
//! A broker lists the ids that it believes it coordinates, and says nothing of the rest. So a listing is whole only if
//! every partition of `__transaction_state` has a leader, each leader has answered, and the brokers agree on who those
//! are: a broker that has lost its controller names the leaders, and lists the ids, that it last knew.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_transactions::{ListTransactionsRequest, ListTransactionsResponse};
use snafu::Snafu;

use super::confirm::gather;
use super::find_coordinator::find_coordinators;
use super::metadata::{live_brokers, metadata_at};
use super::{Answers, BatchedRequest, Call, FanOut, KeyType, LoneBroker, Retries, Route, Target, TransactionState};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::Address;

/// The topic whose partitions' leaders are the coordinators.
const STATE_TOPIC: &str = "__transaction_state";
/// How many made-up ids are located where ACLs hide that topic. They reach every partition of up to some hundreds.
const SAMPLE_IDS: usize = 1000;

/// Which ids to list: those that pass every condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListTransactions {
    /// Any of these states, or any at all if there is none.
    pub states: Vec<TransactionState>,
    /// Any of these producer ids, or any at all if there is none.
    pub producer_ids: Vec<i64>,
    /// What the id begins with.
    pub prefix: String,
    /// A regular expression for the whole id.
    pub pattern: Option<String>,
}

/// The ids that were listed, and the reasons why others may be missing.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// In order of their ids.
    pub transactions: Vec<ListedTransaction>,
    /// Empty if the listing is whole.
    pub gaps: Vec<Error>,
}

/// One transactional id of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedTransaction {
    transactional_id: String,
    producer_id: i64,
    state: TransactionState,
    coordinator: i32,
}

#[derive(Debug, Snafu)]
enum Unlisted {
    #[snafu(display("partitions {partitions:?} of {STATE_TOPIC} have no leader, so their ids have no coordinator"))]
    NoLeader { partitions: Vec<usize> },
    #[snafu(display("some partitions of {STATE_TOPIC} have no leader, so their ids have no coordinator"))]
    NoCoordinator,
    #[snafu(display("{first} and {second} name different coordinators; one of them may have lost its controller"))]
    Disagreement { first: Address, second: Address },
    #[snafu(display("no other broker confirms the coordinators that {address} names"))]
    Unconfirmed { address: Address },
    #[snafu(display("the pattern is not a regular expression in RE2 syntax"))]
    BadPattern,
}

/// Who the coordinators are, according to one broker.
#[derive(Debug)]
struct View {
    source: Address,
    brokers: BTreeMap<i32, Address>,
    coordinators: Coordinators,
}

#[derive(Debug, PartialEq, Eq)]
enum Coordinators {
    /// No transactional id has ever been used.
    NoStateTopic,
    /// The leader of each partition of the state topic, or -1.
    Leaders(Vec<i32>),
    /// ACLs hide the state topic. This is the coordinator, or -1, of each made-up id that they let us locate.
    Sampled(Vec<i32>),
}

/// Lists the ids on every coordinator. Those that ACLs hide are left out without notice.
pub async fn list_transactions(fan_out: &FanOut<'_>, filter: &ListTransactions) -> Listing {
    let deadline = fan_out.deadline();
    let mut call = fan_out.call(deadline);
    let mut retries = None;
    let mut lone = LoneBroker::since(deadline.set_at());
    loop {
        let view = match any_view(&mut call, filter).await {
            Ok(view) => view,
            Err(error) => return Listing { gaps: vec![error.during("list the transactions")], ..Listing::default() },
        };
        let mut listing = list(fan_out, filter, &view).await;
        // Asking afterwards also notices a partition that moved between two coordinators' replies.
        let error = match confirm(&fan_out.call(fan_out.retry_deadline(deadline)), filter, &view, &mut lone).await {
            Ok(true) => return listing,
            Ok(false) => continue,
            Err(error) => error,
        };
        let retries = retries.get_or_insert_with(|| Retries::new(fan_out.client, fan_out.retry_deadline(deadline)));
        if retries.pause(error.clone()).await.is_err() {
            listing.gaps.push(error.during("list every transaction"));
            return listing;
        }
    }
}

async fn list(fan_out: &FanOut<'_>, filter: &ListTransactions, view: &View) -> Listing {
    let mut listing = Listing::default();
    listing.gaps.extend(view.leaderless().map(|cause| retriable(cause).during("list every transaction")));
    for (node, answer) in fan_out.ask(filter, view.brokers_to_ask()).await {
        match answer {
            Ok(listed) => listing.transactions.extend(listed),
            Err(error) => listing.gaps.push(error.during(format!("list the transactions of broker {node}"))),
        }
    }
    listing.transactions.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
    // While an id moves, two coordinators may list it.
    listing.transactions.dedup_by(|a, b| a.transactional_id == b.transactional_id);
    listing
}

/// Fails unless another broker has the same view and none that answers has another, or its source is the only broker.
/// `false` means that such a broker has only now been confirmed, and must be asked again.
async fn confirm(call: &Call<'_>, filter: &ListTransactions, view: &View, lone: &mut LoneBroker) -> Result<bool> {
    let mut others: BTreeSet<_> = view.brokers.values().cloned().collect();
    others.extend(call.client.cluster().brokers().into_values());
    others.remove(&view.source);
    if others.is_empty() || view.brokers.len() == 1 && call.client.cluster().brokers() == view.brokers {
        return lone.vouches_for_reply(call, &view.source).await;
    }
    let asking = others.iter().map(|address| view_at(call, address, filter));
    let views: Vec<_> = gather(call.client, asking.collect(), 1).await.into_iter().flatten().collect();
    if views.is_empty() {
        return Err(retriable(Unlisted::Unconfirmed { address: view.source.clone() }));
    }
    match views.into_iter().find(|other| !view.agrees_with(other)) {
        Some(other) => Err(retriable(Unlisted::Disagreement { first: view.source.clone(), second: other.source })),
        None => Ok(true),
    }
}

async fn any_view(call: &mut Call<'_>, filter: &ListTransactions) -> Result<View> {
    loop {
        let connection = call.connection(Route::Any).await?;
        match view_at(call, connection.address(), filter).await {
            Ok(view) => return Ok(view),
            Err(error) => call.pause(Route::Any, error).await?,
        }
    }
}

async fn view_at(call: &Call<'_>, address: &Address, filter: &ListTransactions) -> Result<View> {
    let response = metadata_at(call.nested(), address, &[STATE_TOPIC.to_owned()]).await?;
    let coordinators = match response.topics.first() {
        Some(topic) if topic.error.is_ok() => {
            Coordinators::Leaders(topic.partitions.iter().map(|partition| partition.leader_id).collect())
        }
        Some(topic) if topic.error == ErrorCode::TOPIC_AUTHORIZATION_FAILED => sample(call, address, filter).await?,
        _ => Coordinators::NoStateTopic,
    };
    Ok(View { source: address.clone(), brokers: live_brokers(&response), coordinators })
}

/// Locates ids with the filter's prefix, which a principal whose ACL has that prefix may describe.
async fn sample(call: &Call<'_>, address: &Address, filter: &ListTransactions) -> Result<Coordinators> {
    let ids: Vec<_> = (0..SAMPLE_IDS).map(|number| format!("{}{number}", filter.prefix)).collect();
    let connection = call.nested().connection_to(address.clone()).await?;
    let found = find_coordinators(call, &connection, KeyType::Transaction, &ids).await?;
    let nodes = found.into_values().filter_map(|location| match location {
        Ok(location) => Some(location.node),
        Err(error) => (error.class() == ErrorClass::Retriable).then_some(-1),
    });
    Ok(Coordinators::Sampled(nodes.collect()))
}

fn retriable(cause: Unlisted) -> Error {
    Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable)
}

impl View {
    fn brokers_to_ask(&self) -> Vec<i32> {
        match &self.coordinators {
            Coordinators::Leaders(leaders) => leaders.iter().copied().filter(|leader| *leader >= 0).collect(),
            Coordinators::NoStateTopic | Coordinators::Sampled(_) => self.brokers.keys().copied().collect(),
        }
    }

    fn leaderless(&self) -> Option<Unlisted> {
        match &self.coordinators {
            Coordinators::NoStateTopic => None,
            Coordinators::Leaders(leaders) => {
                let partitions: Vec<_> = (0..leaders.len()).filter(|index| leaders[*index] < 0).collect();
                (!partitions.is_empty()).then_some(Unlisted::NoLeader { partitions })
            }
            Coordinators::Sampled(nodes) => nodes.contains(&-1).then_some(Unlisted::NoCoordinator),
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        // Where ACLs show no coordinator at all, a deposed broker still gives itself away: the others have dropped it.
        let is_blind = matches!(&self.coordinators, Coordinators::Sampled(nodes) if nodes.is_empty());
        self.coordinators == other.coordinators && (!is_blind || self.brokers.keys().eq(other.brokers.keys()))
    }
}

impl BatchedRequest for ListTransactions {
    type Key = i32;
    type Answer = Vec<ListedTransaction>;
    type Request = ListTransactionsRequest;

    fn target(&self, node: &i32) -> Target {
        Target::Broker(*node)
    }

    fn versions(&self) -> RangeInclusive<i16> {
        // An older version would drop the pattern and list everything.
        if self.pattern.is_some() { 2..=i16::MAX } else { 0..=i16::MAX }
    }

    fn request(&self, _: &[i32]) -> Self::Request {
        ListTransactionsRequest::default()
            .state_filters(self.states.iter().map(|state| state.name().to_owned()).collect())
            .producer_id_filters(self.producer_ids.clone())
            .transactional_id_pattern(self.pattern.clone())
    }

    fn answers(&self, nodes: &[i32], response: ListTransactionsResponse) -> Answers<Self> {
        let matching = response.transaction_states.into_iter().filter(|s| s.transactional_id.starts_with(&self.prefix));
        let listed = matching.map(|found| ListedTransaction {
            transactional_id: found.transactional_id,
            producer_id: found.producer_id,
            state: TransactionState::named(found.transaction_state),
            coordinator: nodes[0],
        });
        let answer = match response.error {
            ErrorCode::NONE => Ok(listed.collect()),
            ErrorCode::INVALID_REGULAR_EXPRESSION => Err(Error::new(ErrorKind::InvalidInput, Unlisted::BadPattern)),
            code => Err(Error::refused(code)),
        };
        [(nodes[0], answer)].into()
    }
}

impl Listing {
    /// The ids, or else the first gap.
    pub fn all(self) -> Result<Vec<ListedTransaction>> {
        self.gaps.into_iter().next().map_or(Ok(self.transactions), Err)
    }
}

impl ListedTransaction {
    /// The transactional id.
    pub fn transactional_id(&self) -> &str {
        &self.transactional_id
    }

    /// Its producer id.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// Where its current or latest transaction stands.
    pub fn state(&self) -> &TransactionState {
        &self.state
    }

    /// The id of the broker that coordinates it.
    pub fn coordinator(&self) -> i32 {
        self.coordinator
    }
}
