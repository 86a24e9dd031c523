//! OffsetFetch and ListGroups.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_groups::*;
use fencepost_protocol::messages::offset_fetch::*;

use super::{Call, Serve};
use crate::cluster::{Cluster, Coordinated};

impl Serve for OffsetFetchRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> OffsetFetchResponse {
        let fetch = |group: &OffsetFetchRequestGroup| fetch(cluster, call, group, self.require_stable);
        if call.version >= 8 {
            return OffsetFetchResponse::default().groups(self.groups.iter().map(fetch).collect());
        }
        // The older versions ask the same of one group, in structures of their own.
        let topics = self.topics.as_ref().map(|topics| {
            let topic = |it: &OffsetFetchRequestTopic| {
                OffsetFetchRequestTopics::default().name(&it.name).partition_indexes(it.partition_indexes.clone())
            };
            topics.iter().map(topic).collect()
        });
        let group = fetch(&OffsetFetchRequestGroup::default().group_id(&self.group_id).topics(topics));
        let topics = group.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|it| {
                OffsetFetchResponsePartition::default()
                    .partition_index(it.partition_index)
                    .committed_offset(it.committed_offset)
                    .committed_leader_epoch(it.committed_leader_epoch)
                    .metadata(it.metadata)
                    .error(it.error)
            });
            OffsetFetchResponseTopic::default().name(topic.name).partitions(partitions.collect())
        });
        OffsetFetchResponse::default().error(group.error).topics(topics.collect())
    }
}

fn fetch(cluster: &Cluster, call: &Call, request: &OffsetFetchRequestGroup, stable: bool) -> OffsetFetchResponseGroup {
    let group = &request.group_id;
    let response = OffsetFetchResponseGroup::default().group_id(group);
    let allowed = call.admitted().and(cluster.check_coordinator(Coordinated::Group, group, call.node));
    let allowed = allowed.and(cluster.groups.check_reader(group, request.member_id.as_deref(), request.member_epoch));
    // Version 1 has no place for an error but beside each partition.
    if let (Err(code), 2..) = (allowed, call.version) {
        return response.error(code);
    }
    let wanted = request.topics.clone().unwrap_or_else(|| all_partitions(cluster, group));
    let topics = wanted.into_iter().map(|topic| {
        let name = allowed.and(cluster.topic_name(call.version >= 10, &topic.name, topic.topic_id));
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let answer = OffsetFetchResponsePartitions::default().partition_index(index).committed_offset(-1);
            let key = match &name {
                Ok(name) => (name.clone(), index),
                Err(code) => return answer.error(*code),
            };
            if stable && cluster.groups.is_pending(group, &key) {
                return answer.error(ErrorCode::UNSTABLE_OFFSET_COMMIT);
            }
            let Some(it) = cluster.groups.committed(group, &key) else { return answer };
            answer.committed_offset(it.offset).committed_leader_epoch(it.leader_epoch).metadata(it.metadata.clone())
        });
        let partitions = partitions.collect();
        OffsetFetchResponseTopics::default().name(topic.name).topic_id(topic.topic_id).partitions(partitions)
    });
    response.topics(topics.collect())
}

fn all_partitions(cluster: &Cluster, group: &str) -> Vec<OffsetFetchRequestTopics> {
    let keys = Vec::from_iter(cluster.groups.partitions(group));
    let topics = keys.chunk_by(|a, b| a.0 == b.0).map(|keys| {
        let id = cluster.topics.get(&keys[0].0).map(|topic| topic.id).unwrap_or_default();
        let indexes = keys.iter().map(|key| key.1).collect();
        OffsetFetchRequestTopics::default().name(&keys[0].0).topic_id(id).partition_indexes(indexes)
    });
    topics.collect()
}

impl Serve for ListGroupsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> ListGroupsResponse {
        if let Err(code) = call.admitted() {
            return ListGroupsResponse::default().error(code);
        }
        let passes = |filter: &[String], value: &str| {
            filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
        };
        let groups = cluster.groups.iter().filter_map(|(id, membership)| {
            let summary = membership.summary();
            let listed = cluster.coordinator(Coordinated::Group, id) == Some(call.node)
                && passes(&self.states_filter, summary.state)
                && passes(&self.types_filter, summary.group_type);
            let group = ListedGroup::default().group_id(id).protocol_type(summary.protocol_type);
            listed.then(|| group.group_state(summary.state).group_type(summary.group_type))
        });
        ListGroupsResponse::default().groups(groups.collect())
    }
}
