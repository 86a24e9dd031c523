//! The identity that a coordinator checks before it stores a member's offsets.

use std::sync::Arc;

/// One member of a group, in one generation.
///
/// Offsets that are committed under it are refused once the group has moved on without the member, so a consumer that
/// has lost its partitions cannot overwrite the progress of their next owner. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember(Arc<Identity>);

#[derive(Debug, PartialEq, Eq)]
struct Identity {
    group: String,
    generation: i32,
    member_id: String,
    instance_id: Option<String>,
}

impl GroupMember {
    pub(super) fn new(group: String, generation: i32, member_id: String, instance_id: Option<String>) -> Self {
        Self(Arc::new(Identity { group, generation, member_id, instance_id }))
    }

    /// The group's id.
    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// The group's generation or, under [`GroupProtocol::Consumer`](crate::GroupProtocol::Consumer), the member epoch.
    pub fn generation(&self) -> i32 {
        self.0.generation
    }

    /// The id by which the coordinator knows the member.
    pub fn member_id(&self) -> &str {
        &self.0.member_id
    }

    /// The id of a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.0.instance_id.as_deref()
    }
}
