//! A second opinion on who leads a partition, and on whether its topic exists.
//!
//! A KRaft broker that has lost its controller is never told that its partitions have moved. It goes on serving
//! Metadata and Fetch from its old state, in the old leader epoch, so nothing in its own answers gives it away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_protocol::messages::metadata::{MetadataResponse, MetadataResponseTopic};
use fencepost_protocol::{ErrorCode, Uuid};
use snafu::Snafu;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Log, differ};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::request::{Call, Deadline, LoneBroker, Route, choose, gather, metadata};

/// How long the first attempt waits for a second broker. Each attempt waits twice as long as the one before.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// Holds what brokers say of some topics against what was read from their leaders. Its errors are retriable.
///
/// One set of answers serves for all partitions, whether they are read before or after it: a leader that was current
/// at some time during an operation has everything that was written before the operation began.
#[derive(Debug)]
pub struct LeaderCheck<'a> {
    client: &'a Client,
    topics: Vec<String>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    opinions: Option<Result<Vec<Opinion>>>,
    /// When opinions that confirm nothing are asked for again. Until then they serve every partition that waits.
    renew_at: Deadline,
    wait: Duration,
    lone: LoneBroker,
}

/// The topics as one broker has them, by name.
type Opinion = BTreeMap<String, MetadataResponseTopic>;

#[derive(Debug, Snafu)]
enum Unconfirmed {
    #[snafu(display("no other broker confirms that the broker which answered is still part of the cluster"))]
    NoOpinion,
    #[snafu(display("other brokers know a newer state of the topic than the broker which answered"))]
    Disputed,
}

impl<'a> LeaderCheck<'a> {
    /// It sends nothing until it is first used.
    pub fn new<'t>(client: &'a Client, topics: impl IntoIterator<Item = &'t str>) -> Self {
        let topics = BTreeSet::from_iter(topics).into_iter().map(str::to_owned).collect();
        let lone = LoneBroker::since(Instant::now());
        let state = State { opinions: None, renew_at: Deadline::after(Duration::ZERO), wait: FIRST_WAIT, lone };
        Self { client, topics, state: Mutex::new(state) }
    }

    /// Fails unless the log's topic exists, and no broker knows of a later leader epoch than this one.
    pub async fn confirm(&self, log: &Log, leader_epoch: i32) -> Result<()> {
        self.confirm_partition(log.topic.name(), log.topic_id, log.partition, leader_epoch).await
    }

    /// As [`confirm`](Self::confirm), for a leader that was asked something other than its log.
    pub async fn confirm_partition(
        &self,
        name: &str,
        topic_id: Option<Uuid>,
        partition: i32,
        leader_epoch: i32,
    ) -> Result<()> {
        let agrees = |topic: &MetadataResponseTopic| {
            epoch_of(topic, topic_id, partition).is_some_and(|epoch| epoch <= leader_epoch)
        };
        self.all_agree(name, agrees).await
    }

    /// Fails unless no broker has this partition of the topic with this id.
    pub async fn confirm_deleted(&self, name: &str, topic_id: Option<Uuid>, partition: i32) -> Result<()> {
        let agrees = |topic: &MetadataResponseTopic| {
            let is_answer = matches!(topic.error, ErrorCode::NONE | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            is_answer && epoch_of(topic, topic_id, partition).is_none()
        };
        self.all_agree(name, agrees).await
    }

    async fn all_agree(&self, name: &str, agrees: impl Fn(&MetadataResponseTopic) -> bool) -> Result<()> {
        let verdict = |opinions: &Result<Vec<Opinion>>| {
            let opinions = opinions.as_ref().map_err(Error::clone)?;
            let is_confirmed = opinions.iter().all(|opinion| opinion.get(name).is_some_and(&agrees));
            if is_confirmed { Ok(()) } else { Err(retriable(Unconfirmed::Disputed)) }
        };
        let mut state = self.state.lock().await;
        match state.opinions.as_ref().map(verdict) {
            Some(earlier) if earlier.is_ok() || !state.renew_at.has_passed() => return earlier,
            _ => {}
        }
        let opinions = self.opinions(state.wait, &mut state.lone).await;
        let result = verdict(&opinions);
        if opinions.is_err() {
            state.wait = state.wait.saturating_mul(2);
        }
        if result.is_err() {
            self.client.cluster().request_refresh();
        }
        state.opinions = Some(opinions);
        state.renew_at = Deadline::after(Duration::from_millis(100));
        result
    }

    /// The opinions of the brokers that are still part of the cluster. There is at least one.
    async fn opinions(&self, wait: Duration, lone: &mut LoneBroker) -> Result<Vec<Opinion>> {
        loop {
            let members = self.ask(wait).await?;
            if let [reply] = &members[..]
                && let [broker] = &reply.brokers[..]
            {
                let address = self.client.cluster().broker(broker.node_id);
                let address = address.map_err(|_| retriable(Unconfirmed::NoOpinion))?;
                if !lone.vouches_for_reply(&Call::new(self.client), &address).await? {
                    continue;
                }
            }
            let by_name = |topic: MetadataResponseTopic| (topic.name.clone().unwrap_or_default(), topic);
            return Ok(members.into_iter().map(|reply| reply.topics.into_iter().map(by_name).collect()).collect());
        }
    }

    async fn ask(&self, wait: Duration) -> Result<Vec<MetadataResponse>> {
        let client = self.client;
        let deadline = Deadline::after(wait);
        let known: Vec<_> = client.cluster().brokers().into_keys().collect();
        let ask_one = async |node| {
            let mut call = Call::new(client).until(deadline);
            Ok((node, metadata(&mut call, Route::Broker(node), Some(&self.topics)).await?))
        };
        let asking = choose(client, known.clone()).into_iter().map(ask_one).collect();
        let replies: Vec<_> = gather(client, asking, 2).await.into_iter().flatten().collect();
        let members = members(&known, replies);
        if members.is_empty() {
            return Err(retriable(Unconfirmed::NoOpinion));
        }
        Ok(members)
    }
}

/// The replies of the brokers that every reply lists as live. A deposed broker still lists those that it last saw,
/// while they have dropped it. So one reply alone counts only where nobody knows of a second broker.
fn members(known: &[i32], replies: Vec<(i32, MetadataResponse)>) -> Vec<MetadataResponse> {
    let listed = |reply: &MetadataResponse| reply.brokers.iter().map(|broker| broker.node_id).collect::<BTreeSet<_>>();
    let lists: Vec<_> = replies.iter().map(|(_, reply)| listed(reply)).collect();
    if let [(node, _)] = &replies[..]
        && known.iter().chain(&lists[0]).any(|other| other != node)
    {
        return Vec::new();
    }
    let is_member = |node: &i32| lists.iter().all(|list| list.contains(node));
    replies.into_iter().filter(|(node, _)| is_member(node)).map(|(_, reply)| reply).collect()
}

/// The partition's leader epoch, unless the entry is of no topic, of another with the same name, or too short.
fn epoch_of(topic: &MetadataResponseTopic, topic_id: Option<Uuid>, partition: i32) -> Option<i32> {
    if !topic.error.is_ok() || differ(Some(topic.topic_id).filter(|id| !id.is_zero()), topic_id) {
        return None;
    }
    let position = topic.partitions.binary_search_by_key(&partition, |found| found.partition_index).ok()?;
    Some(topic.partitions[position].leader_epoch)
}

fn retriable(cause: Unconfirmed) -> Error {
    Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable)
}

#[cfg(test)]
mod tests {
    use fencepost_protocol::messages::metadata::MetadataResponseBroker;

    use super::*;

    /// The brokers whose replies count, given whom each of them lists.
    fn counted(known: &[i32], lists: &[(i32, &[i32])]) -> Vec<i32> {
        let reply = |&(node, listed): &(i32, &[i32])| {
            let brokers: Vec<_> = listed.iter().map(|id| MetadataResponseBroker::default().node_id(*id)).collect();
            (node, MetadataResponse::default().controller_id(node).brokers(brokers))
        };
        members(known, lists.iter().map(reply).collect()).iter().map(|reply| reply.controller_id).collect()
    }

    #[test]
    fn a_broker_that_another_has_dropped_does_not_count() {
        assert_eq!(counted(&[1, 2], &[(1, &[1, 2]), (2, &[1, 2])]), [1, 2]);
        assert_eq!(counted(&[1, 2], &[(1, &[1]), (2, &[1, 2])]), [1]);
        assert_eq!(counted(&[1, 2], &[(1, &[1]), (2, &[2])]), [0; 0]);
    }

    #[test]
    fn one_reply_counts_only_from_the_only_broker() {
        assert_eq!(counted(&[2], &[(2, &[2])]), [2]);
        assert_eq!(counted(&[2], &[(2, &[1, 2])]), [0; 0]);
        assert_eq!(counted(&[1, 2], &[(2, &[2])]), [0; 0]);
    }
}
