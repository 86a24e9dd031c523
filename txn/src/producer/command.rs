//! What the handles ask of the driver.

use std::collections::BTreeMap;

use fencepost_client::{GroupMember, Offsets};
use tokio::time::Instant;

use super::{Mailbox, Reply, Transaction};
use crate::Token;
use crate::coordinator::Decision;

/// By group: the member that read them, if any, and the offsets.
pub(super) type GroupOffsets = BTreeMap<String, (Option<GroupMember>, Offsets)>;

#[derive(Debug)]
pub(super) enum Command {
    Begin {
        mailbox: Mailbox,
        deadline: Instant,
        reply: Reply<Transaction>,
    },
    Commit {
        offsets: GroupOffsets,
        deadline: Instant,
        reply: Reply<()>,
    },
    Prepare {
        offsets: GroupOffsets,
        deadline: Instant,
        reply: Reply<Token>,
    },
    /// Of the transaction with this number, for which nobody has a token.
    Abort {
        number: u64,
        deadline: Instant,
        reply: Reply<()>,
    },
    EndPrepared {
        token: Token,
        decision: Decision,
        deadline: Instant,
        reply: Reply<()>,
    },
    WaitForMarkers {
        deadline: Instant,
        reply: Reply<()>,
    },
    Close {
        deadline: Instant,
        reply: Reply<()>,
    },
}

impl Command {
    /// The name of the call that posts it.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Begin { .. } => "begin",
            Self::Commit { .. } | Self::EndPrepared { decision: Decision::Commit, .. } => "commit",
            Self::Prepare { .. } => "prepare",
            Self::Abort { .. } | Self::EndPrepared { decision: Decision::Abort, .. } => "abort",
            Self::WaitForMarkers { .. } => "wait_for_markers",
            Self::Close { .. } => "close",
        }
    }
}
