//! Consumer groups' offsets.

use std::ops::RangeInclusive;

use fencepost_client::seam::{Compose, Internals};
use fencepost_client::{Error, Offsets};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};
use fencepost_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics, OffsetFetchResponse,
};

use crate::errand::{Answers, BATCH, Errand, Kind, Place, Question, unless_refused};
use crate::partitions::{Partition, by_topic};
use crate::results::distinct_names;
use crate::{Admin, Results};

/// The first version of OffsetFetch that takes many groups.
const MANY_GROUPS: i16 = 8;

struct Groups;

/// Asks for groups' offsets in these ordered partitions, or in all.
struct GroupOffsets<'a>(Option<&'a [Partition]>);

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
            let answers = Errand::new(&self.client).ask(&GroupOffsets(None), groups.clone()).await;
            Results::ordered(groups, answers, |group| format!("fetch the offsets of group {group:?}"))
        }
    }
}

/// The offsets in these ordered partitions of every group that can be seen and asked.
pub(crate) async fn readers(errand: &Errand<'_>, partitions: &[Partition]) -> Vec<(String, Offsets)> {
    if partitions.is_empty() {
        return Vec::new();
    }
    let listed = errand.ask(&Groups, errand.client.cluster().brokers().into_keys().collect()).await;
    let groups = listed.into_values().flatten().flatten().collect();
    let answers = errand.ask(&GroupOffsets(Some(partitions)), groups).await.into_iter();
    answers.filter_map(|(group, offsets)| Some((group, offsets.ok()?))).collect()
}

impl Question for Groups {
    type Key = i32;
    type Answer = Vec<String>;
    type Request = ListGroupsRequest;

    fn place(&self, node: &i32) -> Place {
        Place::Broker(*node)
    }

    fn request(&self, _: &[i32]) -> Self::Request {
        ListGroupsRequest::default()
    }

    fn answers(&self, nodes: &[i32], response: ListGroupsResponse) -> Answers<Self> {
        let groups = response.groups.into_iter().map(|group| group.group_id).collect();
        [(nodes[0], unless_refused(response.error, groups))].into()
    }
}

impl Question for GroupOffsets<'_> {
    type Key = String;
    type Answer = Offsets;
    type Request = OffsetFetchRequest;

    fn place(&self, group: &String) -> Place {
        Place::Coordinator(Kind::Group, group.clone())
    }

    /// Version 10 names topics by id.
    fn versions(&self) -> RangeInclusive<i16> {
        2..=9
    }

    /// A reply has an entry for every group and partition asked, which this keeps to some megabytes.
    fn batch(&self, version: i16) -> usize {
        if version < MANY_GROUPS { 1 } else { (100_000 / self.0.map_or(1000, <[_]>::len).max(1)).clamp(1, BATCH) }
    }

    fn request(&self, groups: &[String]) -> Self::Request {
        let index = |(_, index): &Partition| *index;
        let old = |name: &str, all| OffsetFetchRequestTopic::default().name(name).partition_indexes(all);
        let new = |name: &str, all| OffsetFetchRequestTopics::default().name(name).partition_indexes(all);
        let topics = self.0.map(|wanted| by_topic(wanted, index, new));
        let group = |group: &String| OffsetFetchRequestGroup::default().group_id(group).topics(topics.clone());
        OffsetFetchRequest::default()
            .group_id(&groups[0])
            .topics(self.0.map(|wanted| by_topic(wanted, index, old)))
            .groups(groups.iter().map(group).collect())
    }

    fn answers(&self, groups: &[String], response: OffsetFetchResponse) -> Answers<Self> {
        // The two layouts have the same fields under different types.
        macro_rules! offsets {
            ($group:expr) => {{
                let mut offsets = Offsets::new();
                for topic in $group.topics {
                    for found in topic.partitions.into_iter().filter(|p| p.error.is_ok() && p.committed_offset >= 0) {
                        offsets
                            .insert(&topic.name, found.partition_index, found.committed_offset)
                            .set_leader_epoch(found.committed_leader_epoch)
                            .set_metadata(found.metadata.unwrap_or_default());
                    }
                }
                match $group.error {
                    ErrorCode::NONE | ErrorCode::GROUP_ID_NOT_FOUND => Ok(offsets),
                    code => Err(Error::refused(code)),
                }
            }};
        }
        if response.groups.is_empty() && groups.len() == 1 {
            return [(groups[0].clone(), offsets!(response))].into();
        }
        response.groups.into_iter().map(|group| (group.group_id, offsets!(group))).collect()
    }
}
