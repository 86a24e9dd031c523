//! The part of the member that leads a classic group.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use fencepost_protocol::messages::join_group::{JoinGroupResponse, JoinGroupResponseMember};
use fencepost_protocol::messages::sync_group::SyncGroupRequestAssignment;

use super::Catalog;
use super::problem::Unusable;
use crate::group::assignor::Applicant;
use crate::group::{Assignor, Partitions};

/// Every version of an assignment has the same fields, and every client reads this one.
const ASSIGNMENT_VERSION: i16 = 0;

/// What a leader learns when it joins.
#[derive(Debug)]
pub(super) struct Election {
    /// None if the assignment stands.
    assignor: Option<Assignor>,
    applicants: Vec<Applicant>,
}

impl Election {
    pub(super) fn read(assignor: Assignor, reply: JoinGroupResponse) -> Result<Self, Unusable> {
        let applicants = reply.members.into_iter().map(applicant).collect::<Result<_, _>>()?;
        Ok(Self { assignor: (!reply.skip_assignment).then_some(assignor), applicants })
    }

    pub(super) fn topics(&self) -> BTreeSet<String> {
        self.applicants.iter().flat_map(|applicant| &applicant.topics).cloned().collect()
    }

    pub(super) fn assign(&self, catalog: &Catalog) -> Result<Vec<SyncGroupRequestAssignment>, Unusable> {
        let counts = catalog.iter().map(|(topic, shape)| (topic.clone(), shape.partitions)).collect();
        let shares = self.assignor.into_iter().flat_map(|assignor| assignor.assign(&self.applicants, &counts));
        let assignment = |(member_id, share): (String, Partitions)| {
            let assignment = ConsumerProtocolAssignment::default().assigned_partitions(by_topic(&share));
            let bytes = assignment.to_bytes(ASSIGNMENT_VERSION).map_err(|source| Unusable::Unwritable { source })?;
            Ok(SyncGroupRequestAssignment::default().member_id(member_id).assignment(bytes))
        };
        shares.map(assignment).collect()
    }
}

fn applicant(member: JoinGroupResponseMember) -> Result<Applicant, Unusable> {
    let subscription = ConsumerProtocolSubscription::from_bytes(&member.metadata)
        .map_err(|source| Unusable::Subscription { member: member.member_id.clone(), source })?;
    // Before subscriptions had a generation, Java sent it alone as user data, and librdkafka after other things.
    let in_user_data = subscription.user_data.as_ref().and_then(|data| data.last_chunk().copied());
    let generation = match (subscription.generation_id, in_user_data) {
        (-1, Some(bytes)) => i32::from_be_bytes(bytes),
        (generation, _) => generation,
    };
    Ok(Applicant {
        member_id: member.member_id,
        instance_id: member.group_instance_id,
        topics: subscription.topics.into_iter().collect(),
        owned: flatten(subscription.owned_partitions),
        generation,
    })
}

pub(super) fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a (String, i32)>) -> Vec<TopicPartition> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition) in partitions {
        topics.entry(topic).or_default().push(*partition);
    }
    topics.into_iter().map(|(topic, all)| TopicPartition::default().topic(topic).partitions(all)).collect()
}

pub(super) fn flatten(topics: Vec<TopicPartition>) -> Partitions {
    topics.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic.clone(), *index))).collect()
}
