//! What the handles ask of the driver.

use std::collections::BTreeMap;

use fencepost_client::seam::request::{Deadline, Partition};
use fencepost_client::{GroupMember, Offsets};

use super::{Mailbox, Reply, Transaction};
use crate::Token;
use crate::coordinator::Decision;

/// By group: the member that read them, if any, and the offsets.
pub(super) type GroupOffsets = BTreeMap<String, (Option<GroupMember>, Offsets)>;

/// Where to look for markers.
#[derive(Debug)]
pub(super) enum MarkerScope {
    /// Wherever this producer's ended transactions have written.
    OwnTransactions,
    /// In these partitions, for a predecessor's transactions too.
    Partitions(Vec<Partition>),
    /// The same for a group's offsets of these partitions' topics.
    Group(String, Vec<Partition>),
}

#[derive(Debug)]
pub(super) enum Command {
    Begin {
        mailbox: Mailbox,
        deadline: Deadline,
        reply: Reply<Transaction>,
    },
    Commit {
        offsets: GroupOffsets,
        deadline: Deadline,
        reply: Reply<()>,
    },
    Prepare {
        offsets: GroupOffsets,
        deadline: Deadline,
        reply: Reply<Token>,
    },
    /// Of the transaction with this number, for which nobody has a token.
    Abort {
        number: u64,
        deadline: Deadline,
        reply: Reply<()>,
    },
    EndPrepared {
        token: Token,
        decision: Decision,
        deadline: Deadline,
        reply: Reply<()>,
    },
    CheckMarkers {
        scope: MarkerScope,
        deadline: Deadline,
        reply: Reply<()>,
    },
    Close {
        deadline: Deadline,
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
            Self::CheckMarkers { scope: MarkerScope::OwnTransactions, .. } => "wait_for_markers",
            Self::CheckMarkers { .. } => "recover_markers",
            Self::Close { .. } => "close",
        }
    }
}
