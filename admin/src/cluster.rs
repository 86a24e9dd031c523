//! The cluster's brokers and features.

use std::collections::BTreeMap;

use fencepost_client::Result;
use fencepost_client::seam::request::{Call, Route, metadata};
use fencepost_client::seam::{Compose, Connection};
use fencepost_protocol::messages::metadata::MetadataResponseBroker;

use crate::Admin;

/// A cluster as one of its brokers sees it, from [`Admin::describe_cluster`].
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterDescription {
    id: String,
    brokers: Vec<BrokerDescription>,
    features: BTreeMap<String, i16>,
}

/// A live broker.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerDescription(MetadataResponseBroker);

impl Admin {
    /// The cluster's id, its live brokers, and the levels of its features.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        let describing = async {
            let mut call = Call::new(&self.client);
            let metadata = metadata(&mut call, Route::Any, Some(&[])).await?;
            let request = Connection::api_versions_request();
            // Features come with version 3, and version 5 adds only a check of who is answering.
            let versions = call.versions(0..=4).ask(Route::Any, &request, |response| response.error).await?;
            let mut brokers: Vec<_> = metadata.brokers.into_iter().map(BrokerDescription).collect();
            brokers.sort_by_key(BrokerDescription::id);
            let features = versions.finalized_features.into_iter().map(|found| (found.name, found.max_version_level));
            Ok(ClusterDescription {
                id: metadata.cluster_id.unwrap_or_default(),
                brokers,
                features: features.collect(),
            })
        };
        describing.await.map_err(|error: fencepost_client::Error| error.during("describe the cluster"))
    }
}

impl ClusterDescription {
    /// The cluster's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The live brokers, by id.
    pub fn brokers(&self) -> &[BrokerDescription] {
        &self.brokers
    }

    /// The level of one feature, such as `transaction.version`. A feature that the cluster lacks is at 0.
    pub fn feature_level(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    /// Each finalized feature and its level, by name.
    pub fn features(&self) -> impl Iterator<Item = (&str, i16)> {
        self.features.iter().map(|(name, level)| (name.as_str(), *level))
    }
}

impl BrokerDescription {
    /// Its id.
    pub fn id(&self) -> i32 {
        self.0.node_id
    }

    /// The host that it advertises.
    pub fn host(&self) -> &str {
        &self.0.host
    }

    /// The port that it advertises, or 0 if that is no port.
    pub fn port(&self) -> u16 {
        self.0.port.try_into().unwrap_or(0)
    }

    /// Its rack, if it has one.
    pub fn rack(&self) -> Option<&str> {
        self.0.rack.as_deref()
    }
}
