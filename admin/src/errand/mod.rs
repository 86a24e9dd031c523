//! One question about many things, put to each broker in a few requests.

mod directory;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_client::seam::{Call, Compose, Internals, Route, lock, side_by_side};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::{ErrorCode, Request};
use snafu::Snafu;
use tokio::time::Instant;

pub(crate) use directory::{Kind, Place};

/// How many things one request names.
pub(crate) const BATCH: usize = 1000;

/// A request that names many things, all of them one broker's, and is safe to repeat.
pub(crate) trait Question: Sync {
    type Key: Ord + Clone + Send + Sync;
    type Answer: Send;
    type Request: Request + Send + Sync;

    fn place(&self, key: &Self::Key) -> Place;

    /// The keys are in order.
    fn request(&self, keys: &[Self::Key]) -> Self::Request;

    fn answers(&self, keys: &[Self::Key], response: <Self::Request as Request>::Response) -> Answers<Self>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=i16::MAX
    }

    /// How many keys fit in a request of this version.
    fn batch(&self, _version: i16) -> usize {
        BATCH
    }
}

pub(crate) type Answers<Q> = BTreeMap<<Q as Question>::Key, Result<<Q as Question>::Answer>>;

/// The questions of one admin call. They share what is known of where things are, and of which brokers are silent.
#[derive(Debug)]
pub(crate) struct Errand<'a> {
    pub(crate) client: &'a Client,
    /// For how long after its first failure a question is repeated.
    patience: Duration,
    directory: Mutex<BTreeMap<Place, i32>>,
    /// Brokers that one question has waited for in vain, so that the next does not wait again.
    silent: Mutex<BTreeMap<i32, Error>>,
}

#[derive(Debug, Snafu)]
#[snafu(display("the broker's reply leaves it out"))]
struct LeftOut;

pub(crate) fn left_out() -> Error {
    Error::new(ErrorKind::Malformed, LeftOut)
}

/// `value`, unless the code that came with it is an error.
pub(crate) fn unless_refused<T>(code: ErrorCode, value: T) -> Result<T> {
    if code.is_ok() { Ok(value) } else { Err(Error::refused(code)) }
}

impl<'a> Errand<'a> {
    /// Repeats each question until the client's timeout.
    pub(crate) fn new(client: &'a Client) -> Self {
        Self { client, patience: client.settings().timeout, directory: Mutex::default(), silent: Mutex::default() }
    }

    /// Gives up sooner, for a look at the whole cluster, in which one broker must not hold up the news of the others.
    pub(crate) fn hurried(client: &'a Client) -> Self {
        Self { patience: client.settings().timeout / 6, ..Self::new(client) }
    }

    /// An answer or an error for every key.
    pub(crate) async fn ask<Q: Question>(&self, question: &Q, mut pending: Vec<Q::Key>) -> Answers<Q> {
        let deadline = Call::new(self.client).deadline();
        let (mut settled, mut waiting) = (BTreeMap::new(), None);
        while !pending.is_empty() {
            pending.sort();
            pending.dedup();
            let places: Vec<_> = pending.iter().map(|key| question.place(key)).collect();
            let (mut by_node, mut answers) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
            for (key, node) in pending.drain(..).zip(self.locate(&places, deadline).await) {
                match node.map(|node| (node, lock(&self.silent).get(&node).cloned())) {
                    Ok((node, None)) => by_node.entry(node).or_default().push(key),
                    Ok((_, Some(error))) => drop(settled.insert(key, Err(error))),
                    Err(error) => answers.push((key, Err(error))),
                }
            }
            let asking = by_node.iter().map(|(node, keys)| self.ask_broker(question, *node, keys, deadline)).collect();
            let replies = side_by_side(usize::MAX, asking).await;
            let mut silent = Vec::new();
            for ((node, keys), reply) in by_node.into_iter().zip(replies) {
                let (mut found, missing) = match reply {
                    Ok(found) => (found, left_out()),
                    Err(error) => (BTreeMap::new(), error),
                };
                if missing.class() == ErrorClass::Retriable {
                    silent.push((node, missing.clone()));
                }
                for key in keys {
                    let answer = found.remove(&key).unwrap_or_else(|| Err(missing.clone()));
                    answers.push((key, answer));
                }
            }

            let mut passing = None;
            for (key, answer) in answers {
                if let Err(error) = &answer
                    && error.class() == ErrorClass::Retriable
                {
                    lock(&self.directory).remove(&question.place(&key));
                    pending.push(key.clone());
                    passing = Some(error.clone());
                }
                settled.insert(key, answer);
            }
            let Some(error) = passing else { break };
            let give_up_at = deadline.min(Instant::now() + self.patience);
            let waiting = waiting.get_or_insert_with(|| Call::new(self.client).until(give_up_at));
            if waiting.pause(Route::Any, error).await.is_err() {
                lock(&self.silent).extend(silent);
                break;
            }
        }
        settled
    }

    /// One attempt at one broker's keys.
    async fn ask_broker<Q: Question>(
        &self,
        question: &Q,
        node: i32,
        keys: &[Q::Key],
        deadline: Instant,
    ) -> Result<Answers<Q>> {
        let link = self.client.control_links(0).to(&self.client.cluster().broker(node)?);
        let call = || Call::new(self.client).until(deadline).versions(question.versions());
        let too_late = call().timed_out().during(format!("connect to broker {node}"));
        let connection = self.client.runtime().within(deadline, link.connection()).await.ok_or(too_late)??;
        let size = question.batch(connection.version::<Q::Request>(question.versions())?);
        let mut answers = BTreeMap::new();
        for keys in keys.chunks(size) {
            let response = call().send_on(&connection, &question.request(keys)).await?;
            answers.extend(question.answers(keys, response));
        }
        Ok(answers)
    }
}
