//! Incremental fetch sessions (KIP-227): a node remembers a reader's partitions, and both send only what has changed.

use std::collections::BTreeMap;

use fencepost_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, FetchableTopicResponse};
use fencepost_protocol::{ErrorCode, Uuid};

/// Past either limit, the sessions that were used longest ago are dropped.
const MAX_SESSIONS: usize = 1000;
const MAX_PARTITIONS: usize = 100_000;

const OPENING: i32 = 0;
const CLOSING: i32 = -1;

/// A topic's name or id, whichever the version has, and a partition's index.
type Key = (String, Uuid, i32);

#[derive(Clone, Default)]
pub(crate) struct Sessions {
    by_id: BTreeMap<i32, Session>,
    last_id: i32,
    /// Counts up, to order sessions by their last use and partitions by their turn.
    clock: u64,
}

#[derive(Clone)]
struct Session {
    node: i32,
    has_topic_ids: bool,
    next_epoch: i32,
    used: u64,
    partitions: BTreeMap<Key, Cached>,
}

#[derive(Clone)]
struct Cached {
    wanted: FetchPartition,
    turn: u64,
    /// The high watermark and the log's start, as the reader knows them.
    told: Option<(i64, i64)>,
}

impl Sessions {
    /// Gives the request all the partitions of its session, and that session's id, or 0 if it has none.
    ///
    /// A request that is `refused` may have been applied once already, and so may be an epoch behind.
    pub(crate) fn widen(
        &mut self,
        request: &mut FetchRequest,
        (node, version): (i32, i16),
        refused: bool,
    ) -> Result<(), ErrorCode> {
        let (epoch, has_topic_ids) = (request.session_epoch, version >= 13);
        let mut id = std::mem::take(&mut request.session_id);
        let known = self.by_id.get(&id).filter(|session| session.node == node);
        match known {
            _ if matches!(epoch, OPENING | CLOSING) => {}
            None => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
            Some(session) if epoch != session.next_epoch && !(refused && epoch == session.next_epoch - 1) => {
                return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
            }
            Some(session) if session.has_topic_ids != has_topic_ids => {
                return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
            }
            Some(_) => {}
        }
        let known = known.is_some().then(|| self.by_id.remove(&id)).flatten();
        let mut partitions = known.filter(|_| epoch != OPENING).map(|session| session.partitions).unwrap_or_default();
        if epoch == CLOSING {
            return Ok(());
        } else if epoch == OPENING {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            id = self.last_id;
        }
        for topic in &request.topics {
            for wanted in &topic.partitions {
                self.clock += 1;
                let new = Cached { wanted: wanted.clone(), turn: self.clock, told: None };
                let key = (topic.topic.clone(), topic.topic_id, wanted.partition);
                partitions.entry(key).and_modify(|cached| cached.wanted = wanted.clone()).or_insert(new);
            }
        }
        for topic in &request.forgotten_topics_data {
            for index in &topic.partitions {
                partitions.remove(&(topic.topic.clone(), topic.topic_id, *index));
            }
        }
        request.topics = in_turn(&partitions);
        if !partitions.is_empty() {
            self.clock += 1;
            let next_epoch = epoch.checked_add(1).unwrap_or(1);
            self.by_id.insert(id, Session { node, has_topic_ids, next_epoch, used: self.clock, partitions });
            request.session_id = id;
            self.evict();
        }
        Ok(())
    }

    /// Leaves out the partitions that have no news. One that has records goes to the back of the queue.
    pub(crate) fn narrow(&mut self, id: i32, topics: &mut Vec<FetchableTopicResponse>) {
        let Some(session) = self.by_id.get_mut(&id) else { return };
        topics.retain_mut(|topic| {
            topic.partitions.retain(|answer| {
                let key = (topic.topic.clone(), topic.topic_id, answer.partition_index);
                let Some(cached) = session.partitions.get_mut(&key) else { return true };
                let marks = answer.error.is_ok().then_some((answer.high_watermark, answer.log_start_offset));
                let has_records = answer.records.as_ref().is_some_and(|records| !records.is_empty());
                if has_records && session.next_epoch > 1 {
                    self.clock += 1;
                    cached.turn = self.clock;
                }
                std::mem::replace(&mut cached.told, marks) != marks || marks.is_none() || has_records
            });
            !topic.partitions.is_empty()
        });
    }

    pub(super) fn forget_node(&mut self, node: i32) {
        self.by_id.retain(|_, session| session.node != node);
    }

    fn evict(&mut self) {
        while self.by_id.len() > MAX_SESSIONS
            || self.by_id.values().map(|session| session.partitions.len()).sum::<usize>() > MAX_PARTITIONS
        {
            let oldest = self.by_id.values().map(|session| session.used).min();
            self.by_id.retain(|_, session| Some(session.used) != oldest);
        }
    }
}

fn in_turn(partitions: &BTreeMap<Key, Cached>) -> Vec<FetchTopic> {
    let mut all = Vec::from_iter(partitions);
    all.sort_by_key(|(_, cached)| cached.turn);
    let runs = all.chunk_by(|(a, _), (b, _)| (&a.0, a.1) == (&b.0, b.1)).map(|run| {
        let (name, id, _) = run[0].0;
        let partitions = run.iter().map(|(_, cached)| cached.wanted.clone());
        FetchTopic::default().topic(name).topic_id(*id).partitions(partitions.collect())
    });
    runs.collect()
}
