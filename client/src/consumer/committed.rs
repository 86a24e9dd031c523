//! Reads the offsets that a group has committed.

use super::leader::Target;
use super::offsets::{GroupOffset, Offsets};
use super::problem::Problem;
use crate::client::Client;
use crate::error::Result;
use crate::request::{Call, Coordinator, OffsetFetch, committed_offsets, offset_fetch};

impl Client {
    /// Every offset that a group has committed. A group that does not exist has none.
    ///
    /// While an open transaction holds offsets for the group, this waits for it to end, up to the client's timeout.
    pub async fn committed_offsets(&self, group: &str) -> Result<Offsets> {
        let fetch = OffsetFetch { partitions: None, stable: true };
        committed_offsets(&mut Call::new(self), &coordinator(group)?, &fetch).await
    }
}

pub(super) fn coordinator(group: &str) -> Result<Coordinator> {
    if group.is_empty() { Err(Problem::EmptyGroup.into()) } else { Ok(Coordinator::of_group(group)) }
}

/// The group's stable offset for each target, if it has one. A partition that a transaction holds fails alone.
pub(super) async fn look_up(
    client: &Client,
    group: Option<&Coordinator>,
    targets: &[Target],
) -> Vec<Result<Option<GroupOffset>>> {
    let Some(group) = group else { return vec![Ok(None); targets.len()] };
    let partitions: Vec<_> = targets.iter().map(Target::key).collect();
    let fetch = OffsetFetch { partitions: Some(&partitions), stable: true };
    match offset_fetch(&mut Call::new(client), group, &fetch).await {
        Ok(fetched) => partitions.iter().map(|partition| Ok(fetched.get(partition)?.cloned())).collect(),
        Err(error) => vec![Err(error); targets.len()],
    }
}
