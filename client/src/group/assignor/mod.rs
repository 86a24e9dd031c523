//! How the leader of a classic group shares out the partitions.

mod sticky;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::Partitions;

/// A way to share out partitions under [`GroupProtocol::Classic`](crate::GroupProtocol::Classic).
///
/// Each has the name and the data of Java's and librdkafka's, so their members and these can share a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each member gets a run of each topic, so topics of one size have their like-numbered partitions together.
    Range,
    /// The partitions of all topics are dealt out in turn.
    RoundRobin,
    /// Shares are as even as the subscriptions allow, and only the partitions that move are interrupted.
    CooperativeSticky,
}

/// What one member tells the leader.
#[derive(Clone, Debug, Default)]
pub(super) struct Applicant {
    pub(super) member_id: String,
    pub(super) instance_id: Option<String>,
    pub(super) topics: BTreeSet<String>,
    pub(super) owned: Partitions,
    /// The generation in which it was given what it owns.
    pub(super) generation: i32,
}

/// How many partitions each topic has.
pub(super) type Counts = BTreeMap<String, i32>;

impl Assignor {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// Each member's share, by member id.
    pub(super) fn assign(self, applicants: &[Applicant], counts: &Counts) -> BTreeMap<String, Partitions> {
        // A static member's place in the order outlasts its member id.
        let mut members: Vec<_> = applicants.iter().collect();
        members.sort_by_key(|member| (member.instance_id.is_none(), &member.instance_id, &member.member_id));
        let shares = match self {
            Self::Range => range(&members, counts),
            Self::RoundRobin => round_robin(&members, counts),
            Self::CooperativeSticky => sticky::assign(&members, counts),
        };
        members.iter().map(|member| member.member_id.clone()).zip(shares).collect()
    }
}

fn readers(members: &[&Applicant], topic: &str) -> Vec<usize> {
    (0..members.len()).filter(|member| members[*member].topics.contains(topic)).collect()
}

fn range(members: &[&Applicant], counts: &Counts) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members.len()];
    for (topic, count) in counts {
        let (readers, mut partitions) = (readers(members, topic), 0..*count);
        for (served, reader) in readers.iter().enumerate() {
            let length = partitions.len().div_ceil(readers.len() - served);
            shares[*reader].extend(partitions.by_ref().take(length).map(|partition| (topic.clone(), partition)));
        }
    }
    shares
}

fn round_robin(members: &[&Applicant], counts: &Counts) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members.len()];
    let mut next = 0;
    for (topic, count) in counts {
        let readers = readers(members, topic);
        let passed = readers.partition_point(|reader| *reader < next);
        for (partition, reader) in (0..*count).zip(readers.iter().cycle().skip(passed)) {
            shares[*reader].insert((topic.clone(), partition));
            next = reader + 1;
        }
    }
    shares
}
