//! EndTxn, and the feature that says which of its versions may be sent.

use fencepost_protocol::messages::api_versions::ApiVersionsResponse;
use fencepost_protocol::messages::end_txn::EndTxnRequest;

use crate::producer::Identity;

/// The request that commits or aborts whatever is open under the writer's epoch.
pub fn end_txn_request(id: &str, writer: Identity, commit: bool) -> EndTxnRequest {
    EndTxnRequest::default().transactional_id(id).producer_id(writer.id).producer_epoch(writer.epoch).committed(commit)
}

/// The cluster's finalized `transaction.version`. A broker before 4.0 has none, which is level 0.
pub fn transaction_version(response: &ApiVersionsResponse) -> i16 {
    let feature = response.finalized_features.iter().find(|feature| feature.name == "transaction.version");
    feature.map_or(0, |feature| feature.max_version_level)
}
