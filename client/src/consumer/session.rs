//! An incremental fetch session (KIP-227): the broker remembers the partitions, and both sides send only changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use fencepost_protocol::Uuid;
use fencepost_protocol::messages::fetch::{FetchRequest, ForgottenTopic};

use super::fetch::Fetched;
use super::leader::Target;
use super::watermarks::Watermarks;
use crate::error::Result;

type Key = (Arc<str>, i32);

/// What one broker remembers. The default is no session.
#[derive(Debug, Default)]
pub(super) struct Session {
    id: i32,
    /// That of the next request. At 0 it opens a session, and closes the one that `id` names.
    epoch: i32,
    partitions: BTreeMap<Key, Remembered>,
}

#[derive(Clone, Copy, Debug)]
struct Remembered {
    topic_id: Uuid,
    /// The offset and the leader epoch.
    asked: (i64, i32),
    /// The broker leaves a partition out for as long as these hold and it has no records.
    watermarks: Option<Watermarks>,
}

fn key(target: &Target) -> Key {
    (target.topic.shared_name().clone(), target.partition)
}

impl Session {
    /// Cuts a request for all of `targets` down to what the broker does not know.
    pub(super) fn narrow(&mut self, mut request: FetchRequest, targets: &[Target]) -> FetchRequest {
        // Where requests name topics, one cannot both drop a topic and add its successor.
        let recreated = |target| {
            self.partitions.get(&key(target)).is_some_and(|known: &Remembered| known.topic_id != target.leader.topic_id)
        };
        if targets.iter().any(recreated) {
            self.restart();
        }
        let mut before = std::mem::take(&mut self.partitions);
        let mut changed = targets.iter().map(|target| {
            let (known, asked) = (before.remove(&key(target)), (target.at, target.leader.epoch));
            let watermarks = known.and_then(|known| known.watermarks);
            self.partitions.insert(key(target), Remembered { topic_id: target.leader.topic_id, asked, watermarks });
            known.is_none_or(|known| known.asked != asked)
        });
        // The request lists the targets in their order.
        request.topics.retain_mut(|topic| {
            topic.partitions.retain(|_| changed.next().unwrap_or(true));
            !topic.partitions.is_empty()
        });
        let mut forgotten = BTreeMap::<_, Vec<_>>::new();
        for ((topic, partition), known) in before {
            forgotten.entry((topic, known.topic_id)).or_default().push(partition);
        }
        let forgotten = forgotten
            .into_iter()
            .map(|((name, id), all)| ForgottenTopic::default().topic(&*name).topic_id(id).partitions(all));
        request.session_id(self.id).session_epoch(self.epoch).forgotten_topics_data(forgotten.collect())
    }

    /// Whether the reply to the last request may leave partitions out.
    pub(super) fn is_incremental(&self) -> bool {
        self.epoch > 0
    }

    /// Takes a reply that has no error of its own, and fills in the watermarks that it leaves out.
    pub(super) fn advance(&mut self, id: i32, targets: &[Target], answers: &mut [Result<Fetched>]) {
        for (target, answer) in targets.iter().zip(answers) {
            if let (Some(known), Ok(fetched)) = (self.partitions.get_mut(&key(target)), answer) {
                known.watermarks = fetched.watermarks.or(known.watermarks);
                fetched.watermarks = known.watermarks;
            }
        }
        (self.id, self.epoch) = (id, self.epoch.checked_add(1).unwrap_or(1));
        // A broker whose cache is full gives no session.
        if id == 0 {
            self.restart();
        }
    }

    /// Makes the next request a full one, for when it is not known what the broker remembers.
    pub(super) fn restart(&mut self) {
        (self.epoch, self.partitions) = (0, BTreeMap::new());
    }
}
