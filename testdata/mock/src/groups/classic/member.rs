//! A member of a classic group, and the requests of its that the coordinator holds.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use fencepost_protocol::messages::sync_group::SyncGroupResponse;

use crate::cluster::{Budget, Millis};

/// Where the answer to a held request is put. The first one stands.
pub(crate) type Reply<T> = Arc<OnceLock<T>>;

#[derive(Clone, Default)]
pub(super) struct Member {
    pub(super) instance_id: Option<String>,
    /// In the order of preference.
    pub(super) protocols: Vec<JoinGroupRequestProtocol>,
    pub(super) assignment: Bytes,
    pub(super) rebalance_timeout: Millis,
    pub(super) joining: Option<Reply<JoinGroupResponse>>,
    pub(super) syncing: Option<Reply<SyncGroupResponse>>,
    /// It has asked for its assignment in this generation.
    pub(super) synced: bool,
    session_timeout: Millis,
    heard_at: Millis,
}

impl Member {
    pub(super) fn update(&mut self, request: &JoinGroupRequest, reply: &Reply<JoinGroupResponse>) {
        self.instance_id.clone_from(&request.group_instance_id);
        self.protocols.clone_from(&request.protocols);
        self.session_timeout = request.session_timeout_ms.into();
        // Version 0 has one timeout for both.
        self.rebalance_timeout =
            if request.rebalance_timeout_ms < 0 { self.session_timeout } else { request.rebalance_timeout_ms.into() };
        self.answer_join(refused_join(ErrorCode::REBALANCE_IN_PROGRESS));
        self.joining = Some(reply.clone());
    }

    pub(super) fn hear(&mut self, now: Millis) {
        self.heard_at = now;
    }

    /// A member that waits for the coordinator does not time out.
    pub(super) fn session_ends(&self) -> Option<Millis> {
        (self.joining.is_none() && self.syncing.is_none()).then_some(self.heard_at + self.session_timeout)
    }

    pub(super) fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|offered| offered.name == protocol).map(|offered| &offered.metadata)
    }

    pub(super) fn answer_join(&mut self, response: JoinGroupResponse) {
        if let Some(reply) = self.joining.take() {
            reply.get_or_init(|| response);
        }
    }

    /// Tells whether the member was waiting.
    pub(super) fn answer_sync(&mut self, response: SyncGroupResponse) -> bool {
        self.syncing.take().is_some_and(|reply| reply.set(response).is_ok())
    }

    pub(super) fn refuse(&mut self, code: ErrorCode) {
        self.answer_join(refused_join(code));
        self.answer_sync(refused_sync(code));
    }

    pub(super) fn size(&self) -> usize {
        let protocols = self.protocols.iter().map(|it| Budget::ENTRY + it.name.len() + it.metadata.len());
        protocols.sum::<usize>() + self.instance_id.as_ref().map_or(0, String::len) + self.assignment.len()
    }
}

pub(crate) fn refused_join(code: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default().error(code)
}

pub(crate) fn refused_sync(code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().error(code)
}
