//! How the driver sees to its markers outside the gate: on request, and between two transactions.

use std::time::Duration;

use fencepost_client::Result;
use fencepost_client::seam::Internals;
use fencepost_client::seam::request::{Deadline, Partition, existing_topic};

use super::command::MarkerScope;
use super::driver::{Driver, State};
use super::ledger::Ledger;
use crate::Resolution;
use crate::coordinator::Decision;
use crate::markers::{Checked, EarlierWrites, GroupWrite, Place};

/// The longest that `begin` looks for lost abort markers. The gate finds those that it misses.
const LOOK_AT_BEGIN: Duration = Duration::from_secs(5);

impl Driver {
    /// Waits for markers, writes those that are lost where that is safe, and fails if any place is still held.
    pub(super) async fn check_markers(&mut self, scope: MarkerScope, deadline: Deadline) -> Result<()> {
        let mut checked = self.check_scope(&scope, deadline).await?;
        self.gate.report_loss()?;
        if !checked.lost_aborts.is_empty() && matches!(self.state, State::Idle) {
            match self.write_lost_aborts(deadline).await {
                Ok(()) => checked = self.check_scope(&scope, deadline).await?,
                Err(error) => self.report("cannot have the coordinator write a lost abort marker", &error),
            }
        }
        if !checked.held.is_empty() && !deadline.has_passed() {
            self.shut_out_late_requests(deadline).await;
        }
        let has_seen_markers = !checked.closed.is_empty();
        checked.into_result(|| Resolution::unknown(None, "a partition has no marker"))?;
        // The coordinator completes a transaction a moment after its last marker, and takes no other until then.
        if has_seen_markers {
            self.coordinator.describe_at_rest(deadline).await?;
        }
        Ok(())
    }

    /// Leaves an epoch whose transaction lacks a marker and may be committed, if a late request may open it again. No
    /// `begin` may follow to do so.
    ///
    /// Under v1 the coordinator accepts a late AddPartitionsToTxn or AddOffsetsToTxn until the epoch is raised. The
    /// transaction that it opens adopts the committed records, and its timeout aborts them.
    async fn shut_out_late_requests(&mut self, deadline: Deadline) {
        if matches!(self.state, State::Idle)
            && matches!(self.epoch.reopenable, Some((_, None | Some(Decision::Commit))))
            && let Err(error) = self.ready_epoch(deadline).await
        {
            self.report("cannot leave the epoch of a commit that lacks a marker", &error);
        }
    }

    async fn check_scope(&mut self, scope: &MarkerScope, deadline: Deadline) -> Result<Checked> {
        match scope {
            MarkerScope::OwnTransactions => {
                self.gate.check(|ledger| ledger.unconfirmed(|_, _| true), false, deadline).await
            }
            MarkerScope::Partitions(partitions) => {
                let in_the_way = |ledger: &Ledger| {
                    let places = partitions.iter().cloned().map(Place::Partition);
                    places.filter_map(|place| ledger.in_the_way(&place, None).map(|write| (place, write))).collect()
                };
                self.gate.check(in_the_way, false, deadline).await
            }
            MarkerScope::Group(group, partitions) => {
                let group = GroupWrite::new(self.group_coordinator(group), partitions.clone());
                self.gate.check_groups(&[group], deadline).await
            }
        }
    }

    /// Looks once at the places of aborted transactions. A lost abort marker can be mended without any further right,
    /// but only between two transactions.
    pub(super) async fn look_for_lost_aborts(&mut self, deadline: Deadline) {
        let aborted =
            |ledger: &Ledger| ledger.unconfirmed(|place, write| write.author.decision(place) == Some(Decision::Abort));
        drop(self.gate.check(aborted, true, deadline.capped(LOOK_AT_BEGIN)).await);
    }

    /// Has the coordinator write the abort markers that this client may not, by aborting a transaction that has nothing
    /// but their places. That runs under a later epoch than the records, so no token of theirs can commit it.
    pub(super) async fn write_lost_aborts(&mut self, deadline: Deadline) -> Result<()> {
        let lost = self.gate.ledger().lost_aborts();
        if lost.is_empty() {
            return Ok(());
        }
        self.ready_epoch(deadline).await?;
        self.epoch.left_open = true;
        let added = self.add_places(lost, deadline).await;
        self.note_fencing(added)?;
        self.send_abort(true, deadline).await?;
        self.ready_epoch(deadline).await
    }

    async fn add_places(&self, places: EarlierWrites, deadline: Deadline) -> Result<()> {
        let client = &self.coordinator.client;
        let identity = self.epoch.identity;
        // The new marker is checked in its turn, against the leader epoch of now.
        deadline.within(client, client.refresh()).await?;
        let mut partitions = Vec::<Partition>::new();
        for (place, write) in places {
            let mut leader_epoch = None;
            match &place {
                Place::Group(group) => drop(self.coordinator.add_group(identity, group, deadline).await?),
                Place::Partition(partition) => {
                    let Ok(topic) = deadline.within(client, existing_topic(client, &partition.0)).await else {
                        continue;
                    };
                    leader_epoch = client.cluster().leader_and_epoch(&topic, partition.1).map(|(_, epoch)| epoch);
                    partitions.push(partition.clone());
                }
            }
            self.gate.ledger().join(place, leader_epoch, write.group);
        }
        if !partitions.is_empty() {
            self.coordinator.add_partitions(identity, &partitions, deadline).await?;
        }
        Ok(())
    }
}
