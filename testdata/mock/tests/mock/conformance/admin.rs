//! Metadata and the admin calls.

use fencepost_harness::unique;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::create_partitions::*;
use fencepost_protocol::messages::create_topics::*;
use fencepost_protocol::messages::delete_records::*;
use fencepost_protocol::messages::delete_topics::*;
use fencepost_protocol::messages::describe_cluster::DescribeClusterRequest;
use fencepost_protocol::messages::describe_configs::*;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::incremental_alter_configs::*;
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_protocol::messages::metadata::*;
use fencepost_protocol::messages::write_txn_markers::*;
use fencepost_protocol::{ErrorCode, Uuid};

use super::probe::new_topic;
use super::{Probe, conform};
use crate::requests::Writer;

const NO_SUCH_ID: Uuid = Uuid::from_bytes([7; 16]);

impl Probe {
    pub(super) async fn transaction_version(&mut self) {
        let request = ApiVersionsRequest::default().client_software_name("test").client_software_version("1");
        let response = self.wire.call(4, &request).await;
        let finalized = response.finalized_features.iter().find(|it| it.name == "transaction.version");
        let supported = response.supported_features.iter().find(|it| it.name == "transaction.version");
        self.note("transaction.version", (finalized, supported));
    }

    async fn mark(&mut self, writer: &Writer, topic: &str, coordinator_epoch: i32, transaction_version: i8) {
        let marker = WritableTxnMarker::default()
            .producer_id(writer.producer)
            .producer_epoch(writer.epoch)
            .coordinator_epoch(coordinator_epoch)
            .transaction_version(transaction_version)
            .topics(vec![WritableTxnMarkerTopic::default().name(topic).partition_indexes(vec![0])]);
        let response = self.wire.call(2, &WriteTxnMarkersRequest::default().markers(vec![marker])).await;
        let what = format!("marker at epochs {} and {coordinator_epoch}, version {transaction_version}", writer.epoch);
        self.note(what, response.markers[0].topics[0].partitions[0].error);
    }

    async fn delete_records(&mut self, topic: &str, offset: i64) {
        let partitions = vec![DeleteRecordsPartition::default().offset(offset)];
        let topics = vec![DeleteRecordsTopic::default().name(topic).partitions(partitions)];
        let response = self.wire.call(2, &DeleteRecordsRequest::default().timeout_ms(60_000).topics(topics)).await;
        self.note(format!("delete before {offset}"), &response.topics[0].partitions);
    }
}

fn describe_config(resource_type: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let keys: Vec<_> = keys.iter().map(|&key| key.to_owned()).collect();
    let resource = DescribeConfigsResource::default().resource_type(resource_type).resource_name(name);
    DescribeConfigsRequest::default().resources(vec![resource.configuration_keys(keys)])
}

conform! {
    async fn cluster_describes_itself(probe) {
        probe.transaction_version().await;
        let topic = probe.topic(2, &[]).await;
        let known = probe.wire.metadata(&[&topic]).await;
        let by_name = |name: &str| MetadataRequestTopic::default().name(name.to_owned());
        let by_id = |id| MetadataRequestTopic::default().name(None).topic_id(id);
        let wanted = [
            ("by name", by_name(&topic)),
            ("by id", by_id(known.topics[0].topic_id)),
            ("no such name", by_name(&unique("none"))),
            ("no such id", by_id(NO_SUCH_ID)),
            ("a bad name", by_name("a b")),
            ("internal", by_name("__consumer_offsets")),
        ];
        for (what, topic) in wanted {
            let mut it = probe.wire.call(13, &MetadataRequest::default().topics(vec![topic])).await.topics.remove(0);
            it.partitions.sort_by_key(|partition| partition.partition_index);
            probe.note(what, (it.error, it.name.is_some(), it.topic_id.is_zero(), it.is_internal, it.partitions));
        }

        let address = probe.bootstrap.clone();
        let is_here = |host: &str, port| format!("{host}:{port}") == address;
        for endpoint_type in [1, 2] {
            let it = probe.wire.call(2, &DescribeClusterRequest::default().endpoint_type(endpoint_type)).await;
            let brokers = Vec::from_iter(it.brokers.iter().map(|it| (it.broker_id, is_here(&it.host, it.port))));
            probe.note("cluster", (it.error, it.controller_id, brokers, Some(it.cluster_id) == known.cluster_id));
        }
        for key_type in [0, 1] {
            let request = FindCoordinatorRequest::default().key_type(key_type).key("k").coordinator_keys(vec!["k".into()]);
            let (old, new) = (probe.wire.call(3, &request).await, probe.wire.call(6, &request).await.coordinators.remove(0));
            probe.note("coordinator", (old.error, old.node_id, is_here(&old.host, old.port)));
            probe.note("coordinators", (new.error, new.key, new.node_id, is_here(&new.host, new.port)));
        }
    }

    async fn topics_are_created_grown_and_deleted(probe) {
        let topic = probe.topic(1, &[]).await;
        let new = |partitions, settings| new_topic(&unique("new"), partitions, settings);
        let on = |index, nodes: &[i32]| {
            let assignment = CreatableReplicaAssignment::default().partition_index(index).broker_ids(nodes.into());
            new(-1, &[]).replication_factor(-1).assignments(vec![assignment])
        };
        let requests = [
            ("exists", vec![new_topic(&topic, 1, &[])]),
            ("a bad name", vec![new_topic("a/b", 1, &[])]),
            ("no partitions", vec![new(0, &[])]),
            ("no replicas", vec![new(1, &[]).replication_factor(0)]),
            ("too many replicas", vec![new(1, &[]).replication_factor(2)]),
            ("defaults", vec![new(-1, &[]).replication_factor(-1)]),
            ("an unknown setting", vec![new(1, &[("colour", "red")])]),
            ("a bad value", vec![new(1, &[("retention.ms", "soon")])]),
            ("assigned", vec![on(0, &[1])]),
            ("assigned to no node", vec![on(0, &[9])]),
            ("assigned with a gap", vec![on(1, &[1])]),
            ("assigned and counted", vec![on(0, &[1]).num_partitions(1)]),
            ("twice", vec![new(1, &[]); 2]),
        ];
        for (what, topics) in requests {
            let response = probe.wire.call(7, &CreateTopicsRequest::default().topics(topics).validate_only(true)).await;
            let results = response.topics.iter().map(|it| (it.error, it.num_partitions, it.replication_factor));
            probe.note(what, Vec::from_iter(results));
        }

        let unassigned = |name: &str, count| CreatePartitionsTopic::default().name(name).count(count).assignments(None);
        let one = vec![CreatePartitionsAssignment::default().broker_ids(vec![1])];
        let growths = [
            unassigned(&topic, 1),
            unassigned(&topic, 0),
            unassigned(&unique("none"), 2),
            unassigned(&topic, 3).assignments(one),
            unassigned(&topic, 3),
        ];
        for growth in growths {
            let request = CreatePartitionsRequest::default().timeout_ms(60_000).topics(vec![growth]);
            let error = probe.wire.call(3, &request).await.results[0].error;
            probe.note("grow", error);
        }
        probe.await_partition(&topic, 2, ErrorCode::NONE).await;

        let id = probe.wire.metadata(&[&topic]).await.topics[0].topic_id;
        let (by_name, by_id) = (DeleteTopicState::default().name(topic.clone()), DeleteTopicState::default().topic_id(id));
        for wanted in [by_name.clone().topic_id(id), by_id.clone(), by_id, by_name] {
            let request = DeleteTopicsRequest::default().timeout_ms(60_000).topics(vec![wanted]);
            let it = probe.wire.call(6, &request).await.responses.remove(0);
            probe.note("delete", (it.error, it.name.is_some(), it.topic_id == id));
        }
        probe.await_partition(&topic, 0, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION).await;
    }

    async fn configs_are_described_and_altered(probe) {
        let topic = probe.topic(1, &[("segment.ms", "99999")]).await;
        let edits = [
            ("cleanup.policy", 2, Some("compact")),
            ("segment.ms", 1, None),
            ("segment.ms", 2, Some("1")),
            ("flush.ms", 0, Some("never")),
            ("flush.ms", 0, None),
            ("colour", 0, Some("red")),
            ("max.message.bytes", 0, Some("777")),
        ];
        let alter = |topic: &str, (name, operation, value): (&str, i8, Option<&str>)| {
            let edit = AlterableConfig::default().name(name).config_operation(operation).value(value.map(Into::into));
            let resource = AlterConfigsResource::default().resource_type(2).resource_name(topic).configs(vec![edit]);
            IncrementalAlterConfigsRequest::default().resources(vec![resource])
        };
        for (topic, edit) in edits.map(|edit| (&*topic, edit)).into_iter().chain([("no-such-topic", edits[0])]) {
            let error = probe.wire.call(1, &alter(topic, edit)).await.responses[0].error;
            probe.note(format!("{edit:?}"), error);
        }
        let last = describe_config(2, &topic, &["max.message.bytes"]);
        probe.until(4, &last, |response| response.results[0].configs[0].value.as_deref() == Some("777")).await;

        let keys = ["cleanup.policy", "segment.ms", "max.message.bytes", "message.timestamp.type", "preallocate", "colour"];
        for name in [&*topic, "no-such-topic", "a b"] {
            let mut it = probe.wire.call(4, &describe_config(2, name, &keys)).await.results.remove(0);
            it.configs.sort_by(|a, b| a.name.cmp(&b.name));
            probe.note("topic", (it.error, it.configs));
        }
        for (node, key) in [("1", "offsets.retention.minutes"), ("1", "transaction.max.timeout.ms"), ("9", "broker.id")] {
            let it = probe.wire.call(4, &describe_config(4, node, &[key])).await.results.remove(0);
            probe.note(key, (it.error, Vec::from_iter(it.configs.into_iter().map(|it| it.value))));
        }
    }

    async fn deleted_records_move_the_start_and_leave_transactions_open(probe) {
        let (topic, writer) = (probe.topic(1, &[]).await, probe.writer().await);
        for sequence in [0, 2, 4] {
            probe.write(12, &writer, &topic, sequence).await;
        }
        for offset in [-2, 7, 3, 1] {
            probe.delete_records(&topic, offset).await;
        }
        for offset in [2, 3] {
            probe.read(&topic, offset, false).await;
        }
        probe.read(&topic, 3, true).await;
        probe.list_offset(7, &topic, -2, false).await;
        probe.list_offset(7, &topic, 0, false).await;
        probe.producers(&topic, 0).await;
        probe.end(5, &writer, false).await;
        probe.read(&topic, 3, true).await;
        probe.delete_records(&topic, -1).await;
        probe.producers(&topic, 0).await;
        probe.write(9, &Writer::PLAIN, &topic, -1).await;

        let compacted = probe.topic(1, &[("cleanup.policy", "compact")]).await;
        for other in [&*compacted, "no-such-topic", "__consumer_offsets"] {
            probe.delete_records(other, 0).await;
        }
    }

    async fn transactions_are_listed_by_filter(probe) {
        let (topic, open, idle) = (probe.topic(1, &[]).await, probe.writer().await, probe.writer().await);
        probe.add(&open, &topic, &[0]).await;
        let ours = ListTransactionsRequest::default().producer_id_filters(vec![open.producer, idle.producer]);
        let states = |names: &[&str]| ours.clone().state_filters(names.iter().map(|&name| name.into()).collect());
        for request in [states(&[]), states(&["Ongoing", "Odd"]), states(&["Odd"]), states(&[]).duration_filter(3_600_000)] {
            let response = probe.wire.call(1, &request).await;
            let mut found = Vec::from_iter(response.transaction_states.into_iter().map(|it| it.transaction_state));
            found.sort();
            probe.note(format!("{:?}", request.state_filters), (response.error, response.unknown_state_filters, found));
        }
    }

    async fn operators_marker_is_checked_by_the_partition_alone(probe) {
        let topic = probe.topic(1, &[]).await;
        let first = probe.writer().await;
        let writer = probe.init(&first).await;
        probe.write(12, &writer, &topic, 0).await;
        probe.mark(&first, &topic, 0, 0).await;
        probe.mark(&writer, &topic, 0, 2).await;
        probe.step("the wrong producer").mark(&writer.stranger(), &topic, 0, 0).await;
        probe.mark(&writer, "no-such-topic", 0, 0).await;
        probe.read(&topic, 0, true).await;
        probe.step("tearing a live transaction").mark(&writer, &topic, 0, 0).await;
        probe.mark(&writer, &topic, -1, 0).await;
        probe.mark(&writer, &topic, 0, 2).await;
        probe.write(12, &writer, &topic, 2).await;
        probe.end(5, &writer, true).await;
        probe.read(&topic, 0, true).await;
        probe.producers(&topic, 0).await;
    }
}
