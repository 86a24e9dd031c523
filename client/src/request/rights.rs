//! Finding out whether the principal has a right, without using it.
//!
//! No read-only request tells whether a principal may write to a transactional id. But a broker checks the ACL before
//! it looks at anything else, so a request that names nothing which exists shows the right and has nothing to act on.
//! It goes to any broker, because FindCoordinator would create the coordinators' internal topic.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::heartbeat::HeartbeatRequest;

use super::{ADD_PARTITIONS_VERSIONS, Call, Route, add_partitions_request, added_partitions};
use crate::client::Client;
use crate::error::{Compose, Error, Result};
use crate::producer::Identity;

/// Fails unless the principal has the Write ACL on the transactional id.
///
/// It asks to add a partition that cannot exist, for a producer id that is never given out. InitProducerId with an
/// invalid timeout would not do: it names no producer, so a broker that accepts the timeout fences the id's writer.
pub async fn may_use_id(client: &Client, id: &str) -> Result<()> {
    let nobody = Identity { id: i64::MAX, epoch: i16::MAX };
    let request = add_partitions_request(id, nobody, &[("__transaction_state".to_owned(), i32::MAX)]);
    let response = Call::new(client).versions(ADD_PARTITIONS_VERSIONS).send(Route::Any, &request).await;
    let checked = response.and_then(|response| {
        let codes = added_partitions(&response).map(|(_, _, code)| code);
        unless_denied(codes, ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
    });
    checked.map_err(|error| error.during(format!("use the transactional id {id:?}")))
}

/// Fails unless the principal has the Read ACL on the group. It sends a heartbeat for a member that does not exist.
pub async fn may_use_group(client: &Client, group: &str) -> Result<()> {
    let request = HeartbeatRequest::default().group_id(group).generation_id(-1).member_id("fencepost-rights-check");
    let response = Call::new(client).send(Route::Any, &request).await;
    let checked = response.and_then(|response| unless_denied([response.error], ErrorCode::GROUP_AUTHORIZATION_FAILED));
    checked.map_err(|error| error.during(format!("use the group {group:?}")))
}

/// Any other refusal comes after the check of the ACL, and so shows that it passed.
fn unless_denied(codes: impl IntoIterator<Item = ErrorCode>, denial: ErrorCode) -> Result<()> {
    if codes.into_iter().any(|code| code == denial) { Err(Error::refused(denial)) } else { Ok(()) }
}
