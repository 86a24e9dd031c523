//! Reading and changing a topic's settings.

use std::collections::BTreeMap;

use fencepost_client::seam::request::{Call, ConfigEntry, ConfigResource, Poller, Route, describe_configs, left_out};
use fencepost_client::seam::{Compose, Internals, side_by_side};
use fencepost_client::{Error, ErrorClass, Result};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};

use super::agreement::{behind, unconfirmed};
use crate::Admin;

/// One of a topic's settings, from [`Admin::topic_config`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicSetting(ConfigEntry);

/// Changes for [`Admin::alter_topic_config`]. Settings that it does not name stay as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ConfigChanges(BTreeMap<String, Option<String>>);

impl TopicSetting {
    /// Its value, unless it has none or the broker keeps it secret.
    pub fn value(&self) -> Option<&str> {
        self.0.value.as_deref()
    }

    /// Whether it is set on the topic, and does not follow the brokers.
    pub fn is_override(&self) -> bool {
        self.0.is_topic_override
    }
}

impl ConfigChanges {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a setting a value.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.insert(key.into(), Some(value.into()));
        self
    }

    /// Lets a setting follow the brokers again.
    pub fn reset(mut self, key: impl Into<String>) -> Self {
        self.0.insert(key.into(), None);
        self
    }

    fn are_shown_by(&self, settings: &BTreeMap<String, TopicSetting>) -> bool {
        // Brokers print a value in their own way: `1.0` for `1`, and lists without spaces.
        let same = |given: &str, shown: &str| {
            given.replace(' ', "").eq_ignore_ascii_case(&shown.replace(' ', ""))
                || given.trim().parse::<f64>().is_ok_and(|number| shown.parse() == Ok(number))
        };
        self.0.iter().all(|(key, wanted)| match (wanted, settings.get(key)) {
            (Some(given), Some(shown)) => shown.is_override() && shown.value().is_none_or(|shown| same(given, shown)),
            (Some(_), None) => false,
            (None, shown) => shown.is_none_or(|shown| !shown.is_override()),
        })
    }
}

impl Admin {
    /// All of a topic's settings, by name.
    pub async fn topic_config(&self, topic: &str) -> Result<BTreeMap<String, TopicSetting>> {
        let settings = settings(Call::new(&self.client), Route::Any, topic).await;
        settings.map_err(|error| error.during(format!("read the settings of topic {topic:?}")))
    }

    /// Makes all of the changes or none, and waits until every live broker shows them.
    ///
    /// After an error of class `OutcomeUnknown` they may be made or not, and repeating is safe.
    pub async fn alter_topic_config(&self, topic: &str, changes: ConfigChanges) -> Result<()> {
        self.alter(topic, &changes)
            .await
            .map_err(|error| error.during(format!("change the settings of topic {topic:?}")))
    }

    async fn alter(&self, topic: &str, changes: &ConfigChanges) -> Result<()> {
        let client = &self.client;
        let change = |(key, value): (&String, &Option<String>)| {
            AlterableConfig::default().name(key).config_operation(i8::from(value.is_none())).value(value.clone())
        };
        let resource = AlterConfigsResource::default()
            .resource_type(ConfigResource::Topic(topic).resource_type())
            .resource_name(topic);
        let resource = resource.configs(changes.0.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default().resources(vec![resource]);
        let mut call = Call::new(client).changes();
        loop {
            let answer = call.send(Route::Any, &request).await?.responses.pop().ok_or_else(left_out)?;
            match refusal(answer.error, answer.error_message.as_deref()) {
                Some(refusal) => call.retry(Route::Any, refusal).await?,
                None => break,
            }
        }

        let deadline = call.deadline();
        let waiting = client.cluster().brokers().into_keys().map(|node| async move {
            let mut poller = Poller::new(client, deadline);
            loop {
                match settings(Call::new(client).until(deadline), Route::Broker(node), topic).await {
                    Ok(shown) if changes.are_shown_by(&shown) => return Ok(()),
                    Ok(_) => poller.wait_or(behind(node)).await?,
                    // The right to change settings does not have to include the right to read them.
                    Err(error) if error.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => return Ok(()),
                    Err(_) if client.cluster().broker(node).is_err() => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
        });
        side_by_side(usize::MAX, waiting.collect()).await.into_iter().collect::<Result<()>>().map_err(unconfirmed)
    }
}

async fn settings(mut call: Call<'_>, route: Route<'_>, topic: &str) -> Result<BTreeMap<String, TopicSetting>> {
    let entries = describe_configs(&mut call, route, ConfigResource::Topic(topic), None).await?;
    Ok(entries.into_iter().map(|(key, entry)| (key, TopicSetting(entry))).collect())
}

fn refusal(code: ErrorCode, message: Option<&str>) -> Option<Error> {
    match code {
        ErrorCode::NONE => None,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Some(Error::refused_with(code, message).classed(ErrorClass::Fatal)),
        _ => Some(Error::refused_with(code, message)),
    }
}
