//! ApiVersions.

use std::io;
use std::ops::RangeInclusive;

use fencepost_protocol::messages::api_versions::*;
use fencepost_protocol::{ApiKey, ErrorCode, frame};

use super::{APIS, Api, Call, Reply, Serve, Step, invalid};
use crate::cluster::Cluster;

const FEATURE: &str = "transaction.version";

impl Serve for ApiVersionsRequest {
    const SERVED: RangeInclusive<i16> = 0..=4;

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> ApiVersionsResponse {
        if let Err(code) = call.admitted() {
            return ApiVersionsResponse::default().error(code);
        }
        let level = cluster.settings.transaction_version;
        let supported = SupportedFeatureKey::default().name(FEATURE).max_version(2);
        let finalized = FinalizedFeatureKey::default().name(FEATURE).min_version_level(level).max_version_level(level);
        // That of Kafka 3.9. It tells a client that the features' epoch is a KRaft metadata offset.
        let kraft = FinalizedFeatureKey::default().name("metadata.version").min_version_level(21).max_version_level(21);
        ApiVersionsResponse::default()
            .api_keys(APIS.iter().map(advertise).collect())
            // Readers of older versions fail on a feature whose lowest level is 0.
            .supported_features(Vec::from_iter((call.version >= 4).then_some(supported)))
            .finalized_features((level > 0).then_some(finalized).into_iter().chain([kraft]).collect::<Vec<_>>())
            .finalized_features_epoch(cluster.metadata_offset)
    }
}

/// Tells a client that is too new which versions of ApiVersions it can try.
pub(super) fn refuse_version(correlation_id: i32) -> io::Result<Step> {
    let own = APIS.iter().filter(|api| api.key == ApiKey::API_VERSIONS).map(advertise).collect();
    let response = ApiVersionsResponse::default().error(ErrorCode::UNSUPPORTED_VERSION).api_keys(own);
    let frame = frame::encode_response::<ApiVersionsRequest>(&response, 0, correlation_id).map_err(invalid)?;
    Ok(Step::Done(Reply { frame, throttle_ms: 0 }))
}

fn advertise(api: &Api) -> ApiVersion {
    ApiVersion::default().api_key(api.key.code()).min_version(*api.versions.start()).max_version(*api.versions.end())
}
