//! CreateTopics, CreatePartitions, DeleteTopics and DeleteRecords.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::create_partitions::*;
use fencepost_protocol::messages::create_topics::*;
use fencepost_protocol::messages::delete_records::*;
use fencepost_protocol::messages::delete_topics::*;

use super::{Call, Serve, code};
use crate::cluster::{Cluster, Coordinated, NewTopic, Refusal, TopicConfig};

impl Serve for CreateTopicsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> CreateTopicsResponse {
        let topics = once_each(&self.topics, |topic| &topic.name).map(|(topic, single)| {
            let created = admit(call, single).and_then(|()| create(cluster, topic, self.validate_only));
            let (error, message) = Refusal::fields(&created);
            created.unwrap_or_default().name(&topic.name).error(error).error_message(message)
        });
        CreateTopicsResponse::default().topics(topics.collect())
    }
}

fn create(cluster: &mut Cluster, topic: &CreatableTopic, validate_only: bool) -> Result<CreatableTopicResult, Refusal> {
    cluster.check_new_name(&topic.name)?;
    let mut config = TopicConfig::default();
    for CreatableTopicConfig { name, value, .. } in &topic.configs {
        let null = || Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name:?} has no value"));
        config.set(name, value.as_ref().ok_or_else(null)?)?;
    }
    let replicas = if topic.assignments.is_empty() {
        cluster.place(0, if topic.num_partitions == -1 { 1 } else { topic.num_partitions }, topic.replication_factor)?
    } else if (topic.num_partitions, topic.replication_factor) != (-1, -1) {
        return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "give either the counts or an assignment"));
    } else {
        let assigned: BTreeMap<_, _> =
            topic.assignments.iter().map(|it| (it.partition_index, &it.broker_ids)).collect();
        if !assigned.keys().copied().eq(0..topic.assignments.len() as i32) {
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, "the partitions must count up from 0"));
        }
        check_assignment(cluster, assigned.into_values(), topic.assignments[0].broker_ids.len())?
    };
    let configs = config.describe().map(|setting| {
        CreatableTopicConfigs::default().name(setting.name).value(setting.value).config_source(setting.source)
    });
    let result = CreatableTopicResult::default()
        .num_partitions(replicas.len() as i32)
        .replication_factor(replicas[0].len() as i16)
        .configs(Vec::from_iter(configs));
    if validate_only {
        return Ok(result);
    }
    Ok(result.topic_id(cluster.create_topic(NewTopic { name: &topic.name, replicas, config })?))
}

impl Serve for CreatePartitionsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> CreatePartitionsResponse {
        let results = once_each(&self.topics, |topic| &topic.name).map(|(topic, single)| {
            let grown = admit(call, single).and_then(|()| grow(cluster, topic, self.validate_only));
            let (error, message) = Refusal::fields(&grown);
            CreatePartitionsTopicResult::default().name(&topic.name).error(error).error_message(message)
        });
        CreatePartitionsResponse::default().results(results.collect())
    }
}

fn grow(cluster: &mut Cluster, topic: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Refusal> {
    let factor = cluster.partition(&topic.name, 0)?.replicas.len();
    let present = cluster.topics[&topic.name].partitions.len();
    let added = topic.count.saturating_sub(present as i32);
    if added <= 0 {
        let message = format!("the topic has {present} partitions, and can only be given more");
        return Err(Refusal::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    let replicas = match &topic.assignments {
        None => cluster.place(present, added, factor as i16)?,
        Some(given) if given.len() == added as usize => {
            check_assignment(cluster, given.iter().map(|it| &it.broker_ids), factor)?
        }
        Some(given) => {
            let message = format!("{added} partitions are added, and {} are assigned", given.len());
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
    };
    cluster.check_growth(&topic.name, replicas.len())?;
    if !validate_only {
        cluster.add_partitions(&topic.name, replicas);
    }
    Ok(())
}

fn check_assignment<'a>(
    cluster: &Cluster,
    partitions: impl Iterator<Item = &'a Vec<i32>>,
    factor: usize,
) -> Result<Vec<Vec<i32>>, Refusal> {
    let checked = partitions.map(|nodes| {
        let distinct: BTreeSet<_> = nodes.iter().filter(|&&node| cluster.node(node).is_some()).collect();
        if factor > 0 && nodes.len() == factor && distinct.len() == factor {
            return Ok(nodes.clone());
        }
        let message = "every partition needs the same number of different nodes, all of which exist";
        Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message))
    });
    checked.collect()
}

impl Serve for DeleteTopicsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> DeleteTopicsResponse {
        let named = self.topic_names.iter().map(|name| (Some(name), Default::default()));
        let wanted: Vec<_> = named.chain(self.topics.iter().map(|it| (it.name.as_ref(), it.topic_id))).collect();
        let responses = once_each(&wanted, |wanted| wanted).map(|(&(name, id), single)| {
            let deleted = admit(call, single).and_then(|()| {
                if name.is_some() != id.is_zero() {
                    return Err(Refusal::new(ErrorCode::INVALID_REQUEST, "give either a topic's name or its id"));
                }
                let name = cluster.topic_name(name.is_none(), name.map_or("", String::as_str), id)?;
                Ok((cluster.delete_topic(&name)?, Some(name)))
            });
            let (error, message) = Refusal::fields(&deleted);
            let (id, name) = deleted.unwrap_or((id, name.cloned()));
            DeletableTopicResult::default().name(name).topic_id(id).error(error).error_message(message)
        });
        DeleteTopicsResponse::default().responses(responses.collect())
    }
}

impl Serve for DeleteRecordsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> DeleteRecordsResponse {
        let topics = self.topics.iter().map(|DeleteRecordsTopic { name, partitions, .. }| {
            let partitions = partitions.iter().map(|wanted| {
                let start = call.admitted().and_then(|()| {
                    cluster.led(name, wanted.partition_index, call.node, -1)?;
                    if Coordinated::is_internal(name) {
                        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
                    }
                    if !cluster.topics[name].config.has_policy("delete") {
                        return Err(ErrorCode::POLICY_VIOLATION);
                    }
                    cluster.delete_records(name, wanted.partition_index, wanted.offset)
                });
                let answer = DeleteRecordsPartitionResult::default().partition_index(wanted.partition_index);
                answer.error(code(&start)).low_watermark(start.unwrap_or(-1))
            });
            DeleteRecordsTopicResult::default().name(name).partitions(partitions.collect())
        });
        DeleteRecordsResponse::default().topics(topics.collect())
    }
}

/// The first item with each key, and whether it is the only one.
fn once_each<'a, T, K: Ord + 'a>(items: &'a [T], key: fn(&T) -> &K) -> impl Iterator<Item = (&'a T, bool)> {
    let mut counts = BTreeMap::<&K, usize>::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_default() += 1);
    items.iter().filter_map(move |item| counts.remove(key(item)).map(|count| (item, count == 1)))
}

fn admit(call: &Call, single: bool) -> Result<(), Refusal> {
    call.admitted()?;
    if single { Ok(()) } else { Err(Refusal::new(ErrorCode::INVALID_REQUEST, "the request names the topic twice")) }
}
