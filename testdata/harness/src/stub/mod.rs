//! A broker made of a test's own answers, for what real Kafka cannot be brought to say.

mod defaults;
mod script;

use std::net::Ipv4Addr;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use fencepost_protocol::messages::api_versions::{ApiVersion, FinalizedFeatureKey};
use fencepost_protocol::messages::metadata::MetadataResponse;
use fencepost_protocol::{Request, Uuid};

use defaults::Defaults;
pub use script::Reply;
use script::Script;

use crate::wait::lock;
use crate::{Front, Incoming};

/// Scripted brokers with no Kafka behind them.
///
/// Unless a handler does otherwise, a stub offers every version that `fencepost-protocol` has, describes the topics
/// that it was given, names its first broker as every coordinator, and gives out producer ids from 1000 (or the next
/// epoch, to a transactional producer that names its own). Any other request without a handler fails the test.
#[derive(Debug)]
pub struct Stub {
    front: Front,
    script: Arc<Script>,
}

impl Stub {
    /// Starts one broker, with node id 1.
    pub async fn start() -> Self {
        Self::with_nodes(1).await
    }

    /// Starts several brokers that share their handlers. Ids count from 1.
    pub async fn with_nodes(nodes: usize) -> Self {
        let hosts = vec![Ipv4Addr::LOCALHOST.into(); nodes];
        let (front, script) = Front::start(&hosts, |addresses| Script::new(Defaults::new(addresses))).await;
        Self { front, script }
    }

    /// Answers every `R` from now on, given its version and the request. With `acks=0` the answer is not sent.
    pub fn on<R: Request>(&self, mut handler: impl FnMut(i16, R) -> R::Response + Send + 'static) {
        self.script::<R>(move |incoming, request| Reply::Answer(handler(incoming.header.version, request)));
    }

    /// Like [`on`](Self::on), for a handler that needs the node or the header, or may do something other than answer.
    pub fn script<R: Request>(&self, handler: impl FnMut(&Incoming, R) -> Reply<R::Response> + Send + 'static) {
        self.script.add(handler);
    }

    /// Lists a topic, in place of any of that name, and returns its new id. The brokers lead its partitions in turn.
    pub fn topic(&self, name: &str, partitions: i32) -> Uuid {
        lock(&self.script.defaults).add_topic(name, partitions)
    }

    /// What the stub answers when it is asked for all topics.
    pub fn metadata(&self) -> MetadataResponse {
        lock(&self.script.defaults).metadata.clone()
    }

    /// Changes what the stub says about its brokers and topics from now on.
    pub fn edit_metadata(&self, edit: impl FnOnce(&mut MetadataResponse)) {
        edit(&mut lock(&self.script.defaults).metadata);
    }

    /// Offers these versions of `R`. An ApiVersions request above its range gets error 35 in the layout of version 0.
    pub fn offer<R: Request>(&self, versions: RangeInclusive<i16>) {
        self.withhold::<R>();
        let api = ApiVersion::default().api_key(R::KEY.code()).min_version(*versions.start());
        lock(&self.script.defaults).versions.api_keys.push(api.max_version(*versions.end()));
    }

    /// Offers no version of `R`.
    pub fn withhold<R: Request>(&self) {
        lock(&self.script.defaults).versions.api_keys.retain(|api| api.api_key != R::KEY.code());
    }

    /// Announces this level of `transaction.version`. At first the feature is absent, which means level 0.
    pub fn set_transaction_version(&self, level: i16) {
        let feature = FinalizedFeatureKey::default().name("transaction.version");
        let versions = &mut lock(&self.script.defaults).versions;
        versions.finalized_features = vec![feature.min_version_level(level).max_version_level(level)];
        versions.finalized_features_epoch += 1;
    }
}

impl Deref for Stub {
    type Target = Front;

    fn deref(&self) -> &Front {
        &self.front
    }
}
