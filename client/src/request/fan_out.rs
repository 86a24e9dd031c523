//! One question about many partitions, ids or groups, put to each broker in a few requests.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_protocol::{ErrorCode, Request};

use super::confirm::{disputed_keys, not_coordinator};
use super::directory::Entry;
use super::{Call, Deadline, Retries, Target, left_out, may_have_applied};
use crate::client::{Client, Internals};
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorClass, Result};
use crate::jobs::side_by_side;
use crate::network::Links;
use crate::runtime::lock;

/// How many keys one request names.
pub const BATCH: usize = 1000;

/// A request that names many keys, all of them one broker's, and is safe to repeat.
pub trait BatchedRequest: Sync {
    /// A partition, an id, a group or a broker.
    type Key: Ord + Clone + Send + Sync;
    /// What a reply says of one key.
    type Answer: Send;
    /// The message.
    type Request: Request + Send + Sync;

    /// Whether the request changes something, so that a key's error is `OutcomeUnknown` once it may have been applied.
    const CHANGES: bool = false;

    /// Which broker answers for a key.
    fn target(&self, key: &Self::Key) -> Target;

    /// The request for these keys, which are in order.
    fn request(&self, keys: &[Self::Key]) -> Self::Request;

    /// What the reply says of each key. A retriable error has the key located and asked about again.
    fn answers(&self, keys: &[Self::Key], response: <Self::Request as Request>::Response) -> Answers<Self>;

    /// Names in the request the leader epoch at which each partition was located, if the API has a field for it.
    fn set_leader_epochs(&self, _request: &mut Self::Request, _epoch_of: &dyn Fn(&str, i32) -> i32) {}

    /// The versions that can say what is meant.
    fn versions(&self) -> RangeInclusive<i16> {
        0..=i16::MAX
    }

    /// How many keys fit in a request of this version.
    fn batch(&self, _version: i16) -> usize {
        BATCH
    }
}

/// An answer or an error for each key of a [`BatchedRequest`].
pub type Answers<R> = BTreeMap<<R as BatchedRequest>::Key, Result<<R as BatchedRequest>::Answer>>;

/// The batched requests of one operation. They share what is known of where things are, and of which brokers are silent.
#[derive(Debug)]
pub struct FanOut<'a> {
    /// The client that it sends through.
    pub client: &'a Client,
    links: &'a Links,
    /// Without one, each request has the client's timeout.
    deadline: Option<Deadline>,
    /// For how long after its first failure a request is repeated, if not until the deadline.
    retry_for: Option<Duration>,
    /// Topics whose leaders come from the client's metadata.
    pub(super) handles: BTreeMap<String, Topic>,
    pub(super) directory: Mutex<BTreeMap<Target, Entry>>,
    /// Brokers that one request has waited for in vain, so that the next does not wait again.
    silent: Mutex<BTreeMap<i32, Error>>,
}

/// What one attempt at some keys has brought.
struct Round<R: BatchedRequest> {
    answers: Answers<R>,
    /// The keys to try again, which are those with a retriable error, except at a broker that was given up on.
    again: Vec<R::Key>,
    /// The brokers that gave no reply.
    silent: BTreeMap<i32, Error>,
    /// The keys of a request that changes something, for which it may have been applied despite their error.
    in_doubt: BTreeSet<R::Key>,
}

impl<'a> FanOut<'a> {
    /// Repeats each request until the client's timeout.
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            links: client.control_links(0),
            deadline: None,
            retry_for: None,
            handles: BTreeMap::new(),
            directory: Mutex::default(),
            silent: Mutex::default(),
        }
    }

    /// Gives up sooner, for a look at the whole cluster, in which one broker must not hold up the news of the others.
    pub fn hurried(client: &'a Client) -> Self {
        Self { retry_for: Some(client.settings().timeout / 6), ..Self::new(client) }
    }

    /// Sets one deadline for all of its requests.
    #[must_use]
    pub fn until(self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: Some(deadline.into()), ..self }
    }

    /// Uses other connections.
    #[must_use]
    pub fn over(self, links: &'a Links) -> Self {
        Self { links, ..self }
    }

    /// Takes the leaders of these topics from the client's cached metadata, which saves a Metadata request.
    #[must_use]
    pub fn with_topics<'t>(mut self, topics: impl IntoIterator<Item = &'t Topic>) -> Self {
        self.handles.extend(topics.into_iter().map(|topic| (topic.name().to_owned(), topic.clone())));
        self
    }

    /// An answer or an error for every key. A key that runs out of retries has the error of its last attempt.
    pub async fn ask<R: BatchedRequest>(&self, request: &R, keys: Vec<R::Key>) -> Answers<R> {
        self.ask_until_settled(request, keys, false).await
    }

    /// As [`ask`](Self::ask), but a coordinator's answer counts only once it is
    /// [confirmed](super::confirm_coordinator) as the key's coordinator.
    pub async fn ask_confirmed<R: BatchedRequest>(&self, request: &R, keys: Vec<R::Key>) -> Answers<R> {
        self.ask_until_settled(request, keys, true).await
    }

    /// As [`ask`](Self::ask), with one attempt for each key.
    pub async fn ask_once<R: BatchedRequest>(&self, request: &R, keys: Vec<R::Key>) -> Answers<R> {
        let round = self.round(request, keys, false, self.deadline()).await;
        with_doubts::<R>(round.answers, &round.in_doubt)
    }

    /// The deadline of a request that starts now.
    pub fn deadline(&self) -> Deadline {
        self.deadline.unwrap_or_else(|| Deadline::of(self.client))
    }

    /// The deadline of the retries of a request that has just failed for the first time.
    pub fn retry_deadline(&self, deadline: Deadline) -> Deadline {
        self.retry_for.map_or(deadline, |limit| deadline.capped(limit))
    }

    pub(super) fn call(&self, deadline: Deadline) -> Call<'a> {
        Call::new(self.client).over(self.links).until(deadline)
    }

    async fn ask_until_settled<R: BatchedRequest>(
        &self,
        request: &R,
        mut keys: Vec<R::Key>,
        confirm: bool,
    ) -> Answers<R> {
        let deadline = self.deadline();
        let mut answers = Answers::<R>::new();
        let mut in_doubt = BTreeSet::new();
        let mut retries = None;
        loop {
            let round = self.round(request, keys, confirm, deadline).await;
            answers.extend(round.answers);
            in_doubt.extend(round.in_doubt);
            keys = round.again;
            let Some(error) = keys.last().and_then(|key| answers.get(key)?.as_ref().err().cloned()) else { break };
            let retries = retries.get_or_insert_with(|| Retries::new(self.client, self.retry_deadline(deadline)));
            if retries.pause(error).await.is_err() {
                lock(&self.silent).extend(round.silent);
                break;
            }
        }
        with_doubts::<R>(answers, &in_doubt)
    }

    async fn round<R: BatchedRequest>(
        &self,
        request: &R,
        mut keys: Vec<R::Key>,
        confirm: bool,
        deadline: Deadline,
    ) -> Round<R> {
        keys.sort();
        keys.dedup();
        let targets: Vec<_> = keys.iter().map(|key| request.target(key)).collect();
        let mut round = Round::new();
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (key, node) in keys.into_iter().zip(self.locate(&targets, deadline).await) {
            match node {
                Ok(node) => match lock(&self.silent).get(&node) {
                    Some(error) => drop(round.answers.insert(key, Err(error.clone()))),
                    None => by_node.entry(node).or_default().push(key),
                },
                Err(error) => round.add(key, Err(error)),
            }
        }
        let asking = by_node.into_iter().map(|(node, keys)| async move {
            let mut part = self.ask_broker(request, node, keys, deadline).await;
            for key in &part.again {
                lock(&self.directory).remove(&request.target(key));
            }
            if confirm {
                self.confirm(request, node, &mut part, deadline).await;
            }
            part
        });
        for part in side_by_side(usize::MAX, asking.collect()).await {
            round.answers.extend(part.answers);
            round.again.extend(part.again);
            round.silent.extend(part.silent);
            round.in_doubt.extend(part.in_doubt);
        }
        round
    }

    /// One attempt at one broker's keys.
    async fn ask_broker<R: BatchedRequest>(
        &self,
        request: &R,
        node: i32,
        keys: Vec<R::Key>,
        deadline: Deadline,
    ) -> Round<R> {
        let mut round = Round::new();
        let mut found = Answers::<R>::new();
        let mut call = self.call(deadline).versions(request.versions());
        let sending = async {
            let connection = call.connection_to(self.client.cluster().broker(node)?).await?;
            let size = request.batch(connection.version::<R::Request>(request.versions())?);
            for keys in keys.chunks(size) {
                let mut message = request.request(keys);
                request.set_leader_epochs(&mut message, &|topic, index| self.leader_epoch(topic, index));
                let response = call.send_on(&connection, &message).await;
                if R::CHANGES && call.unanswered() {
                    round.in_doubt.extend(keys.iter().cloned());
                }
                let answers = request.answers(keys, response?);
                if R::CHANGES {
                    round.in_doubt.extend(keys.iter().filter(|key| leaves_doubt::<R>(answers.get(key))).cloned());
                }
                found.extend(answers);
            }
            Ok(())
        };
        let failure: Option<Error> = sending.await.err();
        if let Some(error) = failure.as_ref().filter(|error| error.class() == ErrorClass::Retriable) {
            round.silent.insert(node, error.clone());
        }
        for key in keys {
            let answer = found.remove(&key).unwrap_or_else(|| Err(failure.clone().unwrap_or_else(left_out)));
            round.add(key, answer);
        }
        round
    }

    /// Replaces with an error each answer of `node` for a key that other brokers do not confirm it to coordinate.
    ///
    /// The rest are asked for again, since a deposed broker can rejoin and be elected again before it is confirmed.
    async fn confirm<R: BatchedRequest>(&self, request: &R, node: i32, round: &mut Round<R>, deadline: Deadline) {
        let mut answered = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (key, _) in round.answers.iter().filter(|(_, answer)| answer.is_ok()) {
            if let Target::Coordinator(key_type, name) = request.target(key) {
                answered.entry(key_type).or_default().insert(name, key.clone());
            }
        }
        let mut confirmed = Vec::new();
        for (key_type, keys) in answered {
            let names: Vec<_> = keys.keys().cloned().collect();
            let call = self.call(self.retry_deadline(deadline));
            let disputed = async { disputed_keys(&call, &self.client.cluster().broker(node)?, key_type, &names).await };
            let disputed = disputed.await;
            for (name, key) in keys {
                let (successor, error) = match disputed.as_ref().map(|disputed| disputed.get(&name)) {
                    Ok(None) => {
                        confirmed.push(key);
                        continue;
                    }
                    Ok(Some(successor)) => (successor.as_ref(), not_coordinator()),
                    Err(error) => (None, error.clone()),
                };
                let target = Target::Coordinator(key_type, name);
                match successor {
                    Some(location) => lock(&self.directory).insert(target, Entry::broker(location.node)),
                    None => lock(&self.directory).remove(&target),
                };
                round.add(key, Err(error));
            }
        }
        if !confirmed.is_empty() {
            let fresh = self.ask_broker(request, node, confirmed, deadline).await;
            for key in &fresh.again {
                lock(&self.directory).remove(&request.target(key));
            }
            round.answers.extend(fresh.answers);
            round.again.extend(fresh.again);
            round.silent.extend(fresh.silent);
        }
    }

    /// The leader epoch at which a partition was last located, or -1.
    pub fn leader_epoch(&self, topic: &str, index: i32) -> i32 {
        lock(&self.directory).get(&Target::Leader(topic.to_owned(), index)).map_or(-1, |entry| entry.leader_epoch)
    }
}

impl<R: BatchedRequest> Round<R> {
    fn new() -> Self {
        Self { answers: BTreeMap::new(), again: Vec::new(), silent: BTreeMap::new(), in_doubt: BTreeSet::new() }
    }

    fn add(&mut self, key: R::Key, answer: Result<R::Answer>) {
        if answer.as_ref().is_err_and(|error| error.class() == ErrorClass::Retriable) {
            self.again.push(key.clone());
        }
        self.answers.insert(key, answer);
    }
}

/// Whether a reply with this entry for a key, or with none, leaves open that the key was changed.
fn leaves_doubt<R: BatchedRequest>(answer: Option<&Result<R::Answer>>) -> bool {
    let code = match answer {
        Some(Ok(_)) => return false,
        Some(Err(error)) => error.code(),
        None => None,
    };
    may_have_applied(R::Request::KEY, code.unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR))
}

fn with_doubts<R: BatchedRequest>(mut answers: Answers<R>, in_doubt: &BTreeSet<R::Key>) -> Answers<R> {
    for key in in_doubt {
        if let Some(Err(error)) = answers.get_mut(key) {
            *error = error.clone().classed(ErrorClass::OutcomeUnknown);
        }
    }
    answers
}
