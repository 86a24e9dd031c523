//! How the driver stores a transaction's offsets, and keeps an old broker from losing them.
//!
//! When a group coordinator before Kafka 4.0 refuses a delayed TxnOffsetCommit of an earlier epoch, it also forgets the
//! offsets that are pending under that producer id. The transaction then commits its records without them, and the
//! group reads that input again. So while such a request may be on its way, the driver looks before the commit that the
//! offsets are still pending, and after it that the group has them.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::seam::Compose;
use fencepost_client::seam::request::{Coordinator, Deadline, OffsetFetch, Partition, committed_offsets, offset_fetch};
use fencepost_client::{Error, ErrorKind, GroupMember, Offsets, Result};
use snafu::Snafu;
use tokio::time::Instant;

use super::command::GroupOffsets;
use super::driver::Driver;
use crate::markers::GroupWrite;
use crate::{Protocol, Resolution};

/// How long a request may be on its way. TCP stops retransmitting after about this long.
pub(super) const REQUEST_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// How often offsets are sent again. Each time takes another delayed request to undo.
const ATTEMPTS: usize = 5;

#[derive(Debug, Snafu)]
#[snafu(display("the coordinator keeps dropping the transaction's offsets"))]
struct Dropped;

impl Driver {
    pub(super) fn group_coordinator(&mut self, group: &str) -> Arc<Coordinator> {
        self.groups.entry(group.to_owned()).or_insert_with(|| Arc::new(Coordinator::of_group(group))).clone()
    }

    /// The groups of these offsets, in their order. The coordinators of other groups are forgotten.
    pub(super) fn groups_of(&mut self, offsets: &GroupOffsets) -> Vec<GroupWrite> {
        self.groups.retain(|group, _| offsets.is_empty() || offsets.contains_key(group));
        let groups = offsets.iter().map(|(group, (_, offsets))| GroupWrite {
            coordinator: self.group_coordinator(group),
            partitions: partitions_of(offsets),
            sent: offsets.clone(),
        });
        groups.collect()
    }

    /// Sends the offsets. Returns whether a request went unanswered, and the offsets that may yet be dropped.
    pub(super) async fn store_offsets(
        &mut self,
        offsets: GroupOffsets,
        groups: Vec<GroupWrite>,
        deadline: Deadline,
    ) -> Result<(bool, GroupOffsets)> {
        let mut unanswered = false;
        let mut at_risk = GroupOffsets::new();
        for ((name, (member, offsets)), group) in offsets.into_iter().zip(groups) {
            self.epoch.left_open = true;
            let storing = async {
                let coordinator = group.coordinator.clone();
                unanswered |= self.gate.admit_group(group, self.epoch.protocol, deadline).await?;
                let may_be_dropped = self.epoch.protocol == Protocol::V1
                    && self.stray_offsets_until.is_some_and(|until| Instant::now() < until)
                    && self.coordinator.is_before_kafka_4(&coordinator, deadline).await?;
                for _ in 0..ATTEMPTS {
                    unanswered |= self.send_offsets(&coordinator, member.as_ref(), &offsets, deadline).await?;
                    if !may_be_dropped || self.are_pending(&coordinator, &offsets, deadline).await? {
                        return Ok(may_be_dropped);
                    }
                }
                Err(Error::new(ErrorKind::Broker, Dropped))
            };
            if storing.await.map_err(|error| error.during(format!("send the offsets of group {name:?}")))? {
                at_risk.insert(name, (member, offsets));
            }
        }
        Ok((unanswered, at_risk))
    }

    /// Tells whether an attempt went unanswered.
    async fn send_offsets(
        &mut self,
        group: &Coordinator,
        member: Option<&GroupMember>,
        offsets: &Offsets,
        deadline: Deadline,
    ) -> Result<bool> {
        let writer = (self.epoch.identity, self.epoch.protocol);
        let sent = self.coordinator.commit_offsets(writer, (group, member), offsets, deadline).await;
        if sent.unanswered {
            self.stray_offsets_until = Some(Instant::now() + REQUEST_LIFETIME);
            self.epoch.has_stray |= sent.result.is_err() && self.epoch.protocol == Protocol::V1;
        }
        sent.result.map(|()| sent.unanswered)
    }

    async fn are_pending(&self, group: &Coordinator, offsets: &Offsets, deadline: Deadline) -> Result<bool> {
        let partitions = partitions_of(offsets);
        let fetch = OffsetFetch { partitions: Some(&partitions), stable: true };
        let fetched = offset_fetch(&mut self.coordinator.call(deadline), group, &fetch).await?;
        Ok(fetched.refused.len() == partitions.len())
    }

    /// Commits again, by themselves, those offsets of a committed transaction that their group does not have.
    pub(super) async fn restore_offsets(&mut self, mut at_risk: GroupOffsets, deadline: Deadline) -> Result<()> {
        let mut failure = None;
        for _ in 0..ATTEMPTS {
            match self.dropped_offsets(at_risk, deadline).await {
                Ok(dropped) if dropped.is_empty() => return Ok(()),
                Ok(dropped) => at_risk = dropped,
                // The commit stands, and nothing suggests that its offsets do not.
                Err(error) if failure.is_none() => {
                    self.report("cannot check that the group has the committed offsets", &error);
                    return Ok(());
                }
                Err(_) => break,
            }
            let restoring = async {
                self.begin(deadline).await?.seal();
                self.commit_once(at_risk.clone(), deadline).await
            };
            failure = Some(restoring.await.err().unwrap_or_else(|| Error::new(ErrorKind::Broker, Dropped)));
        }
        Err(Resolution::committed_without_offsets().into_error(failure))
    }

    async fn dropped_offsets(&mut self, at_risk: GroupOffsets, deadline: Deadline) -> Result<GroupOffsets> {
        let mut dropped = GroupOffsets::new();
        for (name, (member, offsets)) in at_risk {
            let group = self.group_coordinator(&name);
            let partitions = partitions_of(&offsets);
            let fetch = OffsetFetch { partitions: Some(&partitions), stable: true };
            let kept = committed_offsets(&mut self.coordinator.call(deadline), &group, &fetch).await?;
            let is_dropped = offsets.iter().any(|(topic, partition, sent)| match kept.get(topic, partition) {
                None => true,
                Some(kept) if kept.next_offset() == sent.next_offset() => {
                    kept.metadata().unwrap_or_default() != sent.metadata().unwrap_or_default()
                }
                // A higher offset is that of somebody who has read on since.
                Some(kept) => kept.next_offset() < sent.next_offset(),
            });
            if is_dropped {
                dropped.insert(name, (member, offsets));
            }
        }
        Ok(dropped)
    }
}

fn partitions_of(offsets: &Offsets) -> Vec<Partition> {
    offsets.iter().map(|(topic, partition, _)| (topic.to_owned(), partition)).collect()
}
