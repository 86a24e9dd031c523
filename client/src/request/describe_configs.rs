//! DescribeConfigs: the settings of a topic or a broker.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResponse,
};

use super::{Call, Deadline, Route, left_out};
use crate::error::{Compose, Error, ErrorClass, Result};

/// Kafka's number for the source of a value that is set on the topic itself.
const DYNAMIC_TOPIC_CONFIG: i8 = 1;
/// How long a topic that was just created may take to reach the broker that is asked.
const MISSING_GRACE: Duration = Duration::from_millis(300);

/// What has settings.
#[derive(Clone, Copy, Debug)]
pub enum ConfigResource<'a> {
    /// The topic with this name.
    Topic(&'a str),
    /// The broker with this id. Only that broker answers for it.
    Broker(i32),
}

/// One setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    /// Its value, unless it has none or the broker keeps it secret.
    pub value: Option<String>,
    /// Whether it is set on the topic, and does not follow the brokers.
    pub is_topic_override: bool,
}

impl ConfigResource<'_> {
    /// Kafka's number for its type.
    pub fn resource_type(self) -> i8 {
        match self {
            Self::Topic(_) => 2,
            Self::Broker(_) => 4,
        }
    }

    fn name(self) -> String {
        match self {
            Self::Topic(name) => name.to_owned(),
            Self::Broker(node) => node.to_string(),
        }
    }
}

/// These settings of a resource, or all, by name.
pub async fn describe_configs(
    call: &mut Call<'_>,
    route: Route<'_>,
    resource: ConfigResource<'_>,
    keys: Option<&[&str]>,
) -> Result<BTreeMap<String, ConfigEntry>> {
    let wanted = DescribeConfigsResource::default()
        .resource_type(resource.resource_type())
        .resource_name(resource.name())
        .configuration_keys(keys.map(|keys| keys.iter().map(|key| (*key).to_owned()).collect()));
    let request = DescribeConfigsRequest::default().resources(vec![wanted]);
    let grace = Deadline::after(MISSING_GRACE);
    let read = |mut response: DescribeConfigsResponse| {
        let result = response.results.pop().ok_or_else(left_out)?;
        let refusal = || Error::refused_with(result.error, result.error_message.as_deref());
        match result.error {
            ErrorCode::NONE => {}
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION if grace.has_passed() => {
                return Err(refusal().classed(ErrorClass::Fatal));
            }
            _ => return Err(refusal()),
        }
        let entries = result.configs.into_iter().map(|found| {
            let is_topic_override = found.config_source == DYNAMIC_TOPIC_CONFIG;
            (found.name, ConfigEntry { value: found.value, is_topic_override })
        });
        Ok(entries.collect())
    };
    call.versions = 0..=i16::MAX;
    call.ask_for(route, &request, read).await
}
