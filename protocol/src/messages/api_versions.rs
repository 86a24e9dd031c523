//! ApiVersions: which versions and features a broker has.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// The first request on a connection.
    ApiVersionsRequest {
        client_software_name: String [3..],
        client_software_version: String [3..],
        /// The cluster that the client believes it has reached.
        cluster_id: Option<String> [5..],
        /// The broker that the client believes it has reached.
        node_id: i32 [5..] = -1,
    }

    /// What the broker supports.
    ApiVersionsResponse {
        error: ErrorCode,
        api_keys: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
    } tagged {
        0 => supported_features: Vec<SupportedFeatureKey> [3..],
        /// Negative when the broker does not know the finalized features.
        1 => finalized_features_epoch: i64 [3..] = -1,
        2 => finalized_features: Vec<FinalizedFeatureKey> [3..],
        3 => zk_migration_ready: bool [3..],
    }

    /// The versions of one API, both ends included.
    ApiVersion {
        api_key: i16,
        min_version: i16,
        max_version: i16,
    }

    /// The levels at which this broker could run a feature.
    SupportedFeatureKey {
        name: String,
        min_version: i16,
        max_version: i16,
    }

    /// The level at which the cluster runs a feature, such as `transaction.version`.
    FinalizedFeatureKey {
        name: String,
        max_version_level: i16,
        min_version_level: i16,
    }
}
