//! What a stub answers when no handler does.

use std::net::SocketAddr;

use bytes::Bytes;
use fencepost_protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use fencepost_protocol::messages::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};
use fencepost_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use fencepost_protocol::messages::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker, MetadataResponsePartition,
    MetadataResponseTopic,
};
use fencepost_protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use fencepost_protocol::{ApiKey, ApiVisitor, ErrorCode, Request, Uuid, visit_apis};

use crate::Incoming;
use crate::names::random;

#[derive(Debug)]
pub(super) struct Defaults {
    pub(super) versions: ApiVersionsResponse,
    pub(super) metadata: MetadataResponse,
    next_producer_id: i64,
}

impl Defaults {
    pub(super) fn new(addresses: &[SocketAddr]) -> Self {
        struct Offer(Vec<ApiVersion>);
        impl ApiVisitor for Offer {
            fn visit<R: Request>(&mut self) {
                let api = ApiVersion::default().api_key(R::KEY.code());
                self.0.push(api.min_version(*R::VERSIONS.start()).max_version(*R::VERSIONS.end()));
            }
        }
        let mut offer = Offer(Vec::new());
        visit_apis(&mut offer);

        let brokers = (1..).zip(addresses).map(|(id, address)| {
            MetadataResponseBroker::default().node_id(id).host(address.ip().to_string()).port(address.port().into())
        });
        let metadata = MetadataResponse::default().cluster_id("stub".to_owned()).controller_id(1);
        Self {
            versions: ApiVersionsResponse::default().api_keys(offer.0),
            metadata: metadata.brokers(brokers.collect()),
            next_producer_id: 1000,
        }
    }

    pub(super) fn add_topic(&mut self, name: &str, partitions: i32) -> Uuid {
        let id = Uuid::from_bytes((u128::from(random()) << 64 | u128::from(random())).to_be_bytes());
        let leaders = self.metadata.brokers.iter().map(|broker| broker.node_id).cycle();
        let partitions = (0..partitions).zip(leaders).map(|(index, leader)| {
            let partition = MetadataResponsePartition::default().partition_index(index).leader_epoch(0);
            partition.leader_id(leader).replica_nodes(vec![leader]).isr_nodes(vec![leader])
        });
        let topic =
            MetadataResponseTopic::default().name(name.to_owned()).topic_id(id).partitions(partitions.collect());
        self.metadata.topics.retain(|old| old.name != topic.name);
        self.metadata.topics.push(topic);
        id
    }

    pub(super) fn answer(&mut self, request: &Incoming) -> Bytes {
        match request.header.api_key {
            ApiKey::API_VERSIONS => request.encode_reply::<ApiVersionsRequest>(&self.versions(request.header.version)),
            ApiKey::METADATA => request.encode_reply::<MetadataRequest>(&self.metadata(request.decode())),
            ApiKey::FIND_COORDINATOR => request.encode_reply::<FindCoordinatorRequest>(&self.find(request.decode())),
            ApiKey::INIT_PRODUCER_ID => request.encode_reply::<InitProducerIdRequest>(&self.init(&request.decode())),
            ApiKey::SASL_HANDSHAKE => {
                let without_sasl = SaslHandshakeResponse::default().error(ErrorCode::ILLEGAL_SASL_STATE);
                request.encode_reply::<SaslHandshakeRequest>(&without_sasl)
            }
            api => panic!("the stub has no handler for {api}; give it one with `on` or `script`"),
        }
    }

    fn versions(&self, asked_at: i16) -> ApiVersionsResponse {
        match self.versions.api_keys.iter().find(|api| api.api_key == ApiKey::API_VERSIONS.code()) {
            Some(own) if asked_at > own.max_version => {
                ApiVersionsResponse::default().error(ErrorCode::UNSUPPORTED_VERSION).api_keys(vec![own.clone()])
            }
            _ => self.versions.clone(),
        }
    }

    fn metadata(&self, request: MetadataRequest) -> MetadataResponse {
        let all = self.metadata.clone();
        match request.topics {
            Some(asked) => all.topics(asked.into_iter().map(|asked| self.topic(asked)).collect()),
            None => all,
        }
    }

    fn topic(&self, asked: MetadataRequestTopic) -> MetadataResponseTopic {
        let by_id = !asked.topic_id.is_zero();
        let mut topics = self.metadata.topics.iter();
        let found =
            topics.find(|topic| if by_id { topic.topic_id == asked.topic_id } else { topic.name == asked.name });
        found.cloned().unwrap_or_else(|| {
            let error = if by_id { ErrorCode::UNKNOWN_TOPIC_ID } else { ErrorCode::UNKNOWN_TOPIC_OR_PARTITION };
            MetadataResponseTopic::default().error(error).name(asked.name).topic_id(asked.topic_id)
        })
    }

    /// Fills in both the old and the new layout; the version decides which is written.
    fn find(&self, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
        let broker = self.metadata.brokers.first().expect("the stub's metadata lists a broker");
        let coordinator = Coordinator::default().node_id(broker.node_id).host(&broker.host).port(broker.port);
        let coordinators = request.coordinator_keys.into_iter().map(|key| coordinator.clone().key(key));
        let response = FindCoordinatorResponse::default().coordinators(coordinators.collect());
        response.node_id(broker.node_id).host(&broker.host).port(broker.port)
    }

    fn init(&mut self, request: &InitProducerIdRequest) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        if request.transactional_id.is_some() && request.producer_id >= 0 && request.producer_epoch < i16::MAX - 1 {
            return response.producer_id(request.producer_id).producer_epoch(request.producer_epoch + 1);
        }
        self.next_producer_id += 1;
        response.producer_id(self.next_producer_id - 1)
    }
}
