//! Who belongs to a group. All that offsets and listings need to know of members passes through here.
//!
//! The broker serves no API by which a consumer joins, so every group is one of Kafka's empty classic groups.

use fencepost_protocol::ErrorCode;

#[derive(Default)]
pub(crate) enum Membership {
    #[default]
    Empty,
}

/// Who an offset commit says that it is from.
#[derive(Clone, Copy)]
pub(crate) struct Committer {
    /// Negative for a consumer that assigns itself partitions.
    pub(crate) generation: i32,
}

/// A group as ListGroups gives it.
pub(crate) struct Summary {
    pub(crate) state: &'static str,
    pub(crate) group_type: &'static str,
    pub(crate) protocol_type: &'static str,
}

impl Membership {
    pub(crate) fn summary(&self) -> Summary {
        match self {
            Self::Empty => Summary { state: "Empty", group_type: "classic", protocol_type: "" },
        }
    }

    pub(super) fn check_committer(&self, committer: Committer) -> Result<(), ErrorCode> {
        match self {
            Self::Empty if committer.generation < 0 => Ok(()),
            Self::Empty => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }
}
