//! DescribeConfigs and IncrementalAlterConfigs.

use std::collections::BTreeSet;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_configs::*;
use fencepost_protocol::messages::incremental_alter_configs::*;

use super::{Call, Serve};
use crate::cluster::{Cluster, MAX_TRANSACTION_TIMEOUT, Refusal, Setting, check_name};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Serve for DescribeConfigsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> DescribeConfigsResponse {
        let results = self.resources.iter().map(|resource| {
            let settings = describe(cluster, call, resource);
            let (error, message) = Refusal::fields(&settings);
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            let settings = settings.unwrap_or_default().into_iter();
            let configs = settings.filter(|it| keys.is_empty() || keys.iter().any(|key| key == it.name)).map(|it| {
                DescribeConfigsResourceResult::default()
                    .name(it.name)
                    .value(it.value)
                    .read_only(resource.resource_type == BROKER)
                    .config_source(it.source)
                    .config_type(it.type_code)
                    .documentation(None)
            });
            DescribeConfigsResult::default()
                .resource_type(resource.resource_type)
                .resource_name(&resource.resource_name)
                .error(error)
                .error_message(message)
                .configs(configs.collect())
        });
        DescribeConfigsResponse::default().results(results.collect())
    }
}

fn describe(cluster: &Cluster, call: &Call, resource: &DescribeConfigsResource) -> Result<Vec<Setting>, Refusal> {
    call.admitted()?;
    let name = &resource.resource_name;
    match resource.resource_type {
        TOPIC => {
            check_name(name)?;
            Ok(cluster.topics.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.config.describe().collect())
        }
        // No name stands for what is set on all brokers while they run.
        BROKER if name.is_empty() => Ok(Vec::new()),
        BROKER if name.parse() == Ok(call.node) => Ok(broker_settings(cluster)),
        _ => Err(Refusal::new(ErrorCode::INVALID_REQUEST, "a node describes only topics and itself")),
    }
}

fn broker_settings(cluster: &Cluster) -> Vec<Setting> {
    let settings = &cluster.settings;
    let all = [
        ("auto.create.topics.enable", settings.auto_create_topics.to_string(), Setting::BOOLEAN),
        ("message.max.bytes", "1048588".into(), Setting::INT),
        ("offsets.retention.minutes", "10080".into(), Setting::INT),
        ("offsets.topic.num.partitions", cluster.nodes.len().to_string(), Setting::INT),
        ("transaction.max.timeout.ms", MAX_TRANSACTION_TIMEOUT.to_string(), Setting::INT),
        ("transaction.partition.verification.enable", settings.verify_partitions.to_string(), Setting::BOOLEAN),
        ("transaction.state.log.num.partitions", cluster.nodes.len().to_string(), Setting::INT),
        ("transactional.id.expiration.ms", settings.id_expiry.min(i32::MAX.into()).to_string(), Setting::INT),
    ];
    all.map(|(name, value, type_code)| Setting { name, value, source: Setting::FROM_BROKER, type_code }).into()
}

impl Serve for IncrementalAlterConfigsRequest {
    fn serve(&self, cluster: &mut Cluster, call: &Call) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.iter().map(|resource| {
            let (error, message) = Refusal::fields(&alter(cluster, call, resource, self.validate_only));
            AlterConfigsResourceResponse::default()
                .resource_type(resource.resource_type)
                .resource_name(&resource.resource_name)
                .error(error)
                .error_message(message)
        });
        IncrementalAlterConfigsResponse::default().responses(responses.collect())
    }
}

fn alter(
    cluster: &mut Cluster,
    call: &Call,
    resource: &AlterConfigsResource,
    validate_only: bool,
) -> Result<(), Refusal> {
    call.admitted()?;
    let invalid = |message| Refusal::new(ErrorCode::INVALID_REQUEST, message);
    if resource.resource_type != TOPIC {
        return Err(invalid("the embedded broker alters only topics; set the rest on its builder"));
    }
    if BTreeSet::from_iter(resource.configs.iter().map(|edit| &edit.name)).len() < resource.configs.len() {
        return Err(invalid("the request names a setting twice"));
    }
    let topic = cluster.topics.get_mut(&resource.resource_name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    let mut config = topic.config.clone();
    for edit in &resource.configs {
        match (edit.config_operation, &edit.value) {
            (DELETE, _) => config.reset(&edit.name),
            (SET, Some(value)) => config.set(&edit.name, value)?,
            (operation @ (APPEND | SUBTRACT), Some(value)) => {
                config.edit_list(&edit.name, value, operation == APPEND)?
            }
            _ => return Err(invalid("an edit needs a known operation and, unless it deletes, a value")),
        }
    }
    if !validate_only {
        topic.config = config;
    }
    Ok(())
}
