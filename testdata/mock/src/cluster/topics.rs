//! Topics and their partitions.

use std::collections::BTreeMap;

use fencepost_protocol::{ErrorCode, Uuid};

use super::{Budget, Cluster, Coordinated, Refusal, TopicConfig, scramble};
use crate::error::Cause;
use crate::log::Log;

#[derive(Clone)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) config: TopicConfig,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    pub(crate) leader_epoch: i32,
    /// The latest epoch that had a leader. A deposed leader still writes in it.
    pub(super) last_led_epoch: i32,
    pub(crate) replicas: Vec<i32>,
    /// No replica serves it, though their nodes may run.
    pub(crate) offline: bool,
    pub(crate) log: Log,
    /// By their first offset, the transactions whose marker was skipped: the producer id, and whether it committed.
    pub(crate) skipped: BTreeMap<i64, (i64, bool)>,
    /// For each node that has restarted, where the log ended when it did.
    pub(super) reloaded_at: BTreeMap<i32, i64>,
}

pub(crate) struct NewTopic<'a> {
    pub(crate) name: &'a str,
    /// The nodes of each partition.
    pub(crate) replicas: Vec<Vec<i32>>,
    pub(crate) config: TopicConfig,
}

impl Cluster {
    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<&Partition, ErrorCode> {
        let partition = self.topics.get(topic).and_then(|topic| topic.partitions.get(usize::try_from(index).ok()?));
        partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(super) fn partition_mut(&mut self, topic: &str, index: i32) -> Result<&mut Partition, ErrorCode> {
        let topic = self.topics.get_mut(topic);
        let partition = topic.and_then(|topic| topic.partitions.get_mut(usize::try_from(index).ok()?));
        partition.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(crate) fn find_topic(&self, topic: &str) -> Result<&Topic, Cause> {
        self.topics.get(topic).ok_or_else(|| Cause::NoSuchTopic { topic: topic.into() })
    }

    pub(crate) fn find_partition(&self, topic: &str, partition: i32) -> Result<&Partition, Cause> {
        let last = self.find_topic(topic)?.partitions.len() - 1;
        self.partition(topic, partition).map_err(|_| Cause::NoSuchPartition { topic: topic.into(), partition, last })
    }

    /// The name of the topic that a request means: by its id where the request's version has ids.
    pub(crate) fn topic_name(&self, by_id: bool, name: &str, id: Uuid) -> Result<String, ErrorCode> {
        if !by_id {
            return Ok(name.into());
        }
        let found = self.topics.iter().find(|(_, topic)| topic.id == id);
        found.map(|(name, _)| name.clone()).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
    }

    /// Spreads `count` partitions, numbered from `first`, over the running nodes. A factor of -1 is the default.
    pub(crate) fn place(&self, first: usize, count: i32, factor: i16) -> Result<Vec<Vec<i32>>, Refusal> {
        let running: Vec<_> = self.running().map(|node| node.id).collect();
        let copies = if factor == -1 { running.len().min(3) } else { usize::try_from(factor).unwrap_or(0) };
        if !(1..=running.len()).contains(&copies) {
            let message = format!("cannot keep {copies} replicas on {} running nodes", running.len());
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        let Ok(count @ 1..) = usize::try_from(count) else {
            return Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, "a topic needs at least one partition"));
        };
        self.budget.check(count.saturating_mul(Budget::PARTITION))?;
        let replicas = |index| running.iter().cycle().skip(index % running.len()).take(copies).copied().collect();
        Ok((first..first + count).map(replicas).collect())
    }

    pub(crate) fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        if self.topics.contains_key(name) {
            return Err(Refusal::new(ErrorCode::TOPIC_ALREADY_EXISTS, format!("topic {name:?} exists already")));
        }
        Ok(())
    }

    pub(crate) fn create_topic(&mut self, topic: NewTopic<'_>) -> Result<Uuid, Refusal> {
        self.check_new_name(topic.name)?;
        self.budget.check(topic.replicas.len() * Budget::PARTITION)?;
        Ok(self.insert_topic(topic))
    }

    pub(crate) fn add_partitions(&mut self, topic: &str, replicas: Vec<Vec<i32>>) {
        self.metadata_offset += 1;
        self.budget.charge(replicas.len() * Budget::PARTITION);
        let partitions = replicas.into_iter().map(|replicas| Partition {
            leader: replicas.iter().copied().find(|&node| self.is_running(node)),
            leader_epoch: 0,
            last_led_epoch: 0,
            replicas,
            offline: false,
            log: Log::default(),
            skipped: BTreeMap::new(),
            reloaded_at: BTreeMap::new(),
        });
        let partitions: Vec<_> = partitions.collect();
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.partitions.extend(partitions);
        }
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<Uuid, Refusal> {
        check_changeable(name)?;
        let topic = self.topics.remove(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        self.budget.refund(topic.partitions.iter().map(|partition| Budget::PARTITION + partition.log.size()).sum());
        self.metadata_offset += 1;
        self.groups.forget_topic(name, &mut self.budget);
        self.reschedule_transactions();
        Ok(topic.id)
    }

    /// Moves the start of a log up to `offset`, or to its end for -1, and returns the new start.
    pub(crate) fn delete_records(&mut self, topic: &str, index: i32, offset: i64) -> Result<i64, ErrorCode> {
        let log = &mut self.partition_mut(topic, index)?.log;
        let offset = if offset == -1 { log.end() } else { offset };
        if !(0..=log.end()).contains(&offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let size = log.size();
        log.delete_before(offset);
        let (freed, start) = (size - log.size(), log.start());
        self.budget.refund(freed);
        Ok(start)
    }

    pub(crate) fn check_growth(&self, topic: &str, partitions: usize) -> Result<(), Refusal> {
        check_changeable(topic)?;
        self.budget.check(partitions * Budget::PARTITION)
    }

    /// One partition for each node, on all of them: every node starts as a coordinator, and any can take over.
    pub(super) fn create_internal_topics(&mut self) {
        let ids: Vec<_> = self.nodes.iter().map(|node| node.id).collect();
        let rotated = |first| ids.iter().cycle().skip(first).take(ids.len()).copied().collect();
        for kind in Coordinated::ALL {
            let replicas = (0..ids.len()).map(rotated).collect();
            self.insert_topic(NewTopic { name: kind.topic(), replicas, config: TopicConfig::compacted() });
        }
    }

    fn insert_topic(&mut self, NewTopic { name, replicas, config }: NewTopic<'_>) -> Uuid {
        self.topics_created += 1;
        let id = scramble(u128::from_be_bytes(*self.id.as_bytes()) ^ u128::from(self.topics_created));
        self.topics.insert(name.into(), Topic { id, config, partitions: Vec::new() });
        self.add_partitions(name, replicas);
        id
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    let legal = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if legal && (1..=249).contains(&name.len()) && name != "." && name != ".." {
        return Ok(());
    }
    let message = "a topic's name has 1 to 249 ASCII letters, digits, '.', '_' or '-', and is not \".\" or \"..\"";
    Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
}

fn check_changeable(topic: &str) -> Result<(), Refusal> {
    if Coordinated::is_internal(topic) {
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("the embedded broker needs {topic} as it is")));
    }
    Ok(())
}
