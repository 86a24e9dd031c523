//! The transactional ids of all coordinators.

use std::ops::RangeInclusive;
use std::time::Duration;

use fencepost_client::seam::{Call, Compose, Internals};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_transactions::{ListTransactionsRequest, ListTransactionsResponse};
use snafu::Snafu;

use super::Describe;
use crate::errand::{Answers, Errand, Place, Question};
use crate::{Admin, TransactionState};

/// The topic whose partitions' leaders are the coordinators.
const STATE_TOPIC: &str = "__transaction_state";

/// Which ids [`Admin::list_transactions`] keeps: those that pass every condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TransactionFilter {
    states: Vec<TransactionState>,
    producer_ids: Vec<i64>,
    prefix: String,
    pattern: Option<String>,
    older_than: Option<Duration>,
}

/// The ids that were listed, and the reasons why others may be missing.
#[derive(Clone, Debug)]
#[must_use = "some coordinators may have failed; call `all`, or look at `gaps`"]
pub struct TransactionList {
    pub(crate) transactions: Vec<ListedTransaction>,
    pub(crate) gaps: Vec<Error>,
}

/// One id in a [`TransactionList`].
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
    NoCoordinator { partitions: Vec<i32> },
    #[snafu(display("the pattern is not a regular expression in RE2 syntax"))]
    BadPattern,
}

impl TransactionFilter {
    /// Keeps every id.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps ids in this state, or in any of those given.
    pub fn state(mut self, state: TransactionState) -> Self {
        self.states.push(state);
        self
    }

    /// Keeps the id that has this producer id, or any of those given.
    pub fn producer_id(mut self, producer_id: i64) -> Self {
        self.producer_ids.push(producer_id);
        self
    }

    /// Keeps ids that begin with this text.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Keeps ids that this regular expression matches as a whole. The brokers apply it, from Kafka 4.1.
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
    }

    /// Keeps ids with an unfinished transaction that began longer ago than this, by the local clock.
    pub fn older_than(self, age: Duration) -> Self {
        Self { older_than: Some(age), ..self }
    }
}

impl Admin {
    /// The transactional ids on all coordinators, in order. Ids that ACLs hide are left out without notice.
    ///
    /// A coordinator that fails is tried for a sixth of the client's timeout, and then becomes a
    /// [gap](TransactionList::gaps). Those before Kafka 3.0 cannot answer.
    pub async fn list_transactions(&self, filter: TransactionFilter) -> TransactionList {
        list(&Errand::hurried(&self.client), &filter).await
    }
}

pub(crate) async fn list(errand: &Errand<'_>, filter: &TransactionFilter) -> TransactionList {
    let mut list = TransactionList { transactions: Vec::new(), gaps: Vec::new() };
    let nodes = match coordinators(errand, &mut list.gaps).await {
        Ok(nodes) => nodes,
        Err(error) => return TransactionList { gaps: vec![error.during("list the transactions")], ..list },
    };
    for (node, answer) in errand.ask(filter, nodes).await {
        match answer {
            Ok(listed) => list.transactions.extend(listed),
            Err(error) => list.gaps.push(error.during(format!("list the transactions of broker {node}"))),
        }
    }
    list.transactions.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
    // While an id moves, two coordinators may list it.
    list.transactions.dedup_by(|a, b| a.transactional_id == b.transactional_id);
    if let Some(age) = filter.older_than {
        keep_older(errand, &mut list, age).await;
    }
    list
}

/// The brokers to ask. Ids whose coordinator is down and has no successor are on none of them, which is a gap.
async fn coordinators(errand: &Errand<'_>, gaps: &mut Vec<Error>) -> Result<Vec<i32>> {
    let client = errand.client;
    let state_topic = errand.topics(&[STATE_TOPIC.to_owned()], Call::new(client).deadline()).await;
    let partitions = match state_topic.into_values().next() {
        Some(Ok(topic)) => topic.partitions,
        Some(Err(error)) if error.class() == ErrorClass::Retriable && error.code().is_none() => return Err(error),
        // It is not created yet, or hidden.
        _ => {
            client.refresh().await?;
            Vec::new()
        }
    };
    let (led, leaderless): (Vec<_>, Vec<_>) = partitions.iter().partition(|partition| partition.leader_id >= 0);
    if !leaderless.is_empty() {
        let cause = Unlisted::NoCoordinator { partitions: leaderless.iter().map(|p| p.partition_index).collect() };
        gaps.push(Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable).during("list every transaction"));
    }
    if partitions.is_empty() {
        return Ok(client.cluster().brokers().into_keys().collect());
    }
    Ok(led.iter().map(|partition| partition.leader_id).collect())
}

async fn keep_older(errand: &Errand<'_>, list: &mut TransactionList, age: Duration) {
    list.transactions.retain(|listed| listed.state.is_unfinished());
    let ids = list.transactions.iter().map(|listed| listed.transactional_id.clone()).collect();
    let mut described = errand.ask(&Describe, ids).await;
    list.transactions.retain(|listed| match described.remove(&listed.transactional_id) {
        Some(Ok(Some(found))) => {
            let is_old = found.started_at().and_then(|start| start.elapsed().ok()).is_some_and(|since| since > age);
            is_old && found.state().is_unfinished()
        }
        Some(Err(error)) => {
            list.gaps.push(error.during(format!("describe transactional id {:?}", listed.transactional_id)));
            false
        }
        _ => false,
    });
}

impl Question for TransactionFilter {
    type Key = i32;
    type Answer = Vec<ListedTransaction>;
    type Request = ListTransactionsRequest;

    fn place(&self, node: &i32) -> Place {
        Place::Broker(*node)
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

impl TransactionList {
    /// The ids, or else the first gap.
    pub fn all(self) -> Result<Vec<ListedTransaction>> {
        self.gaps.into_iter().next().map_or(Ok(self.transactions), Err)
    }

    /// The ids that were seen, in order.
    pub fn transactions(&self) -> &[ListedTransaction] {
        &self.transactions
    }

    /// What could not be asked. The list is complete if there is nothing here.
    pub fn gaps(&self) -> &[Error] {
        &self.gaps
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
