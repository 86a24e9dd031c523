//! Consumer groups' offsets.

use fencepost_client::Offsets;
use fencepost_client::seam::Internals;
use fencepost_client::seam::request::{
    Answers, BatchedRequest, FanOut, OffsetFetch, Partition, Target, unless_refused,
};
use fencepost_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};

use crate::results::distinct_names;
use crate::{Admin, Results};

/// Asks each broker for the groups that it coordinates.
struct ListGroups;

impl Admin {
    /// Every offset that each group has committed. A group that does not exist has none.
    ///
    /// Offsets that an open transaction holds are left out and not waited for, so this answers even while a hanging
    /// transaction stalls the group. To read on from them, use [`Client::committed_offsets`], which waits.
    ///
    /// [`Client::committed_offsets`]: fencepost_client::Client::committed_offsets
    pub fn group_offsets<I>(&self, groups: I) -> impl Future<Output = Results<String, Offsets>> + Send + use<'_, I>
    where
        I: IntoIterator<Item: AsRef<str>>,
    {
        let groups = distinct_names(groups);
        async move {
            let fetch = OffsetFetch { partitions: None, stable: false };
            let fetched = FanOut::new(&self.client).ask(&fetch, groups.clone()).await;
            let answers = fetched.into_iter().map(|(group, found)| (group, found.map(|found| found.offsets))).collect();
            Results::ordered(groups, answers, |group| format!("fetch the offsets of group {group:?}"))
        }
    }
}

/// The offsets in these ordered partitions of every group that can be seen and asked.
pub(crate) async fn readers(fan_out: &FanOut<'_>, partitions: &[Partition]) -> Vec<(String, Offsets)> {
    if partitions.is_empty() {
        return Vec::new();
    }
    let listed = fan_out.ask(&ListGroups, fan_out.client.cluster().brokers().into_keys().collect()).await;
    let groups = listed.into_values().flatten().flatten().collect();
    let answers = fan_out.ask(&OffsetFetch { partitions: Some(partitions), stable: false }, groups).await.into_iter();
    answers.filter_map(|(group, fetched)| Some((group, fetched.ok()?.offsets))).collect()
}

impl BatchedRequest for ListGroups {
    type Key = i32;
    type Answer = Vec<String>;
    type Request = ListGroupsRequest;

    fn target(&self, node: &i32) -> Target {
        Target::Broker(*node)
    }

    fn request(&self, _: &[i32]) -> Self::Request {
        ListGroupsRequest::default()
    }

    fn answers(&self, nodes: &[i32], response: ListGroupsResponse) -> Answers<Self> {
        let groups = response.groups.into_iter().map(|group| group.group_id).collect();
        [(nodes[0], unless_refused(response.error, groups))].into()
    }
}
