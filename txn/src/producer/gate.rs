//! The one gate that a partition or a group passes before it joins a transaction.
//!
//! Whatever a producer id has open in a partition becomes part of the next transaction that adds the partition, and
//! nothing can part the two afterwards. Under v1 AddPartitionsToTxn alone does that, and under v2 the first Produce.
//! So the gate first makes sure that the last transaction there has its marker.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};

use fencepost_client::seam::request::{Deadline, Partition};
use fencepost_client::seam::{Compose, Identity, Internals, Joining, lock};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result, Topic};
use snafu::Snafu;
use tokio::sync::Notify;

use super::ledger::Ledger;
use crate::coordinator::TxnCoordinator;
use crate::markers::{Checked, EarlierWrites, GroupWrite, MarkerCheck, Place};
use crate::outcome::find_truncation;
use crate::{Protocol, Resolution};

#[derive(Debug, Snafu)]
enum NeedsAbort {
    #[snafu(display(
        "Kafka has lost the abort marker of an earlier transaction of this id, and the next `begin` has it written"
    ))]
    LostMarker,
    #[snafu(display("a marker went unanswered, and would end this transaction if it arrived late"))]
    StrayMarker,
    #[snafu(display("the transaction is being aborted"))]
    Cancelled,
}

#[derive(Debug, Snafu)]
#[snafu(display("an earlier transaction of this producer was committed, and is no longer whole"))]
struct CommitWasCut;

/// Shared by the driver, and by the sender's task while a transaction is open.
#[derive(Debug)]
pub(super) struct Gate {
    coordinator: Arc<TxnCoordinator>,
    ledger: Mutex<Ledger>,
    current: Mutex<Current>,
    /// Held for a whole check. Of two checks that both wrote a marker, the later could end the other's new records.
    checking: tokio::sync::Mutex<()>,
    cancelled: Notify,
    unreadable: Mutex<BTreeSet<String>>,
    /// A loss of committed records that no call has reported yet.
    loss: Mutex<Option<Error>>,
}

/// What the gate has done for the current transaction.
#[derive(Debug, Default)]
struct Current {
    /// How many times the coordinator was asked to add something.
    additions: u32,
    /// How many of those it accepted with no attempt left unanswered.
    settled_additions: u32,
    is_cancelled: bool,
}

impl Gate {
    pub(super) fn new(coordinator: Arc<TxnCoordinator>, ledger: Ledger) -> Self {
        Self {
            coordinator,
            ledger: Mutex::new(ledger),
            current: Mutex::default(),
            checking: tokio::sync::Mutex::default(),
            cancelled: Notify::new(),
            unreadable: Mutex::default(),
            loss: Mutex::default(),
        }
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub(super) fn open(&self, identity: Identity) {
        self.ledger().advance(identity);
        *lock(&self.current) = Current::default();
    }

    /// Ends the checks for the current transaction, so that its abort does not wait for them.
    pub(super) fn cancel(&self) {
        lock(&self.current).is_cancelled = true;
        self.cancelled.notify_waiters();
    }

    /// How many times the coordinator was asked to add something to the current transaction.
    pub(super) fn additions(&self) -> u32 {
        lock(&self.current).additions
    }

    /// Whether an AddPartitionsToTxn or AddOffsetsToTxn of the current transaction may still arrive.
    pub(super) fn has_addition_in_doubt(&self) -> bool {
        let current = lock(&self.current);
        current.settled_additions < current.additions
    }

    /// Counts a request that adds to the transaction, and passes on whether an attempt went unanswered.
    async fn count_addition(&self, adding: impl Future<Output = Result<bool>>) -> Result<bool> {
        lock(&self.current).additions += 1;
        let unanswered = adding.await?;
        lock(&self.current).settled_additions += u32::from(!unanswered);
        Ok(unanswered)
    }

    /// Lets partitions join. Tells whether a request went unanswered.
    pub(super) async fn admit_partitions(
        &self,
        joining: Vec<Joining>,
        protocol: Protocol,
        deadline: Deadline,
    ) -> Result<bool> {
        let cluster = self.coordinator.client.cluster();
        let topics: BTreeMap<&str, &Topic> = joining.iter().map(|one| (one.topic.name(), &one.topic)).collect();
        let leader = |place: &Place| match place {
            Place::Partition((topic, partition)) => cluster.leader_and_epoch(topics.get(topic.as_str())?, *partition),
            Place::Group(_) => None,
        };
        let partitions: Vec<Partition> =
            joining.iter().map(|one| (one.topic.name().to_owned(), one.partition)).collect();
        let wanted: BTreeMap<_, _> =
            partitions.iter().cloned().map(Place::Partition).map(|place| (place.clone(), leader(&place))).collect();

        let checking = async {
            let _turn = self.turn(deadline).await?;
            let mut writes = EarlierWrites::new();
            for (place, leader) in &wanted {
                let write = self.ledger().in_the_way(place, leader.map(|(_, epoch)| epoch));
                writes.extend(write.map(|write| (place.clone(), write)));
            }
            // The same requests answer for the partitions that the transaction is likely to want next.
            if !writes.is_empty() {
                let nodes: BTreeSet<_> = wanted.values().flatten().map(|(node, _)| *node).collect();
                let shares_a_leader = |place: &Place| leader(place).is_some_and(|(node, _)| nodes.contains(&node));
                writes.extend(
                    self.ledger().unconfirmed(|place, write| write.offsets.is_some() && shares_a_leader(place)),
                );
            }
            let must_wait = protocol == Protocol::V2 || !writes.is_empty();
            let at_rest = if must_wait { self.coordinator.await_recent_markers().await } else { None };
            let topics: Vec<_> = topics.values().copied().cloned().collect();
            let check = self.marker_check(deadline).with_topics(&topics).at_rest(at_rest).suspects_briefly();
            self.run(check, writes, |place| wanted.contains_key(place), deadline).await
        };
        self.pass(checking).await?;

        let identity = self.ledger().identity();
        for (place, leader) in wanted {
            self.ledger().join(place, leader.map(|(_, epoch)| epoch), None);
        }
        if protocol == Protocol::V2 {
            return Ok(false);
        }
        self.count_addition(self.coordinator.add_partitions(identity, &partitions, deadline)).await
    }

    /// Makes sure that the groups may join. Any two groups may share a partition, so all earlier ones count.
    pub(super) async fn clear_groups(&self, groups: &[GroupWrite], deadline: Deadline) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        self.pass(self.check_groups(groups, deadline)).await
    }

    /// Lets a group join that has been [cleared](Self::clear_groups). Tells whether a request went unanswered.
    pub(super) async fn admit_group(&self, group: GroupWrite, protocol: Protocol, deadline: Deadline) -> Result<bool> {
        let name = group.coordinator.key().to_owned();
        let identity = self.ledger().identity();
        self.ledger().join(Place::Group(name.clone()), None, Some(group));
        if protocol == Protocol::V2 {
            return Ok(false);
        }
        self.count_addition(self.coordinator.add_group(identity, &name, deadline)).await
    }

    pub(super) async fn check_groups(&self, groups: &[GroupWrite], deadline: Deadline) -> Result<Checked> {
        let _turn = self.turn(deadline).await?;
        let mut writes = self.ledger().unconfirmed(|place, _| matches!(place, Place::Group(_)));
        for group in groups {
            let place = Place::Group(group.coordinator.key().to_owned());
            let in_the_way = self.ledger().in_the_way(&place, None);
            if let Some(mut write) = in_the_way.filter(|_| !writes.contains_key(&place)) {
                write.group = Some(self.with_all_partitions(group, deadline).await);
                writes.insert(place, write);
            }
        }
        self.run(self.marker_check(deadline).suspects_briefly(), writes, |_| true, deadline).await
    }

    /// Checks the writes that `select` takes from the ledger.
    pub(super) async fn check(
        &self,
        select: impl FnOnce(&Ledger) -> EarlierWrites,
        looks_once: bool,
        deadline: Deadline,
    ) -> Result<Checked> {
        let _turn = self.turn(deadline).await?;
        let writes = select(&self.ledger());
        let check = self.marker_check(deadline);
        self.run(if looks_once { check.looks_once() } else { check }, writes, |_| true, deadline).await
    }

    async fn turn(&self, deadline: Deadline) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        match self.checking.try_lock() {
            Ok(turn) => Ok(turn),
            Err(_) => deadline.within(&self.coordinator.client, async { Ok(self.checking.lock().await) }).await,
        }
    }

    fn marker_check(&self, deadline: Deadline) -> MarkerCheck<'_> {
        let identity = self.ledger().identity();
        MarkerCheck::new(&self.coordinator, identity.id, deadline).for_writer(identity, &self.unreadable)
    }

    /// Runs a check and enters its result. Only `awaited` places are left in what it holds.
    async fn run(
        &self,
        check: MarkerCheck<'_>,
        writes: EarlierWrites,
        awaited: impl Fn(&Place) -> bool,
        deadline: Deadline,
    ) -> Result<Checked> {
        if writes.is_empty() {
            return Ok(Checked::default());
        }
        // Boxed, so that a transaction with nothing to check does not carry the memory of a repair.
        let mut checked = Box::pin(check.run(writes.clone(), &awaited)).await;
        // After a failure the writes stay in the ledger as they were, and the next check reads their logs again.
        Box::pin(self.look_for_truncation(&writes, &checked, deadline)).await?;
        self.ledger().note(writes, &checked);
        checked.held.retain(|place, _| awaited(place));
        checked.lost_aborts.retain(awaited);
        Ok(checked)
    }

    /// An unclean election during a commit, or after it, cuts records without any error. Their writer hears of it here.
    async fn look_for_truncation(&self, writes: &EarlierWrites, checked: &Checked, deadline: Deadline) -> Result<()> {
        let mut by_epoch = BTreeMap::<_, Vec<_>>::new();
        for (place, leader_epoch) in &checked.closed {
            if let Some((epoch, written)) = leader_epoch.and_then(|now| writes[place].committed_before(place, now)) {
                by_epoch.entry(epoch).or_default().push(written);
            }
        }
        let id = self.ledger().identity().id;
        for (epoch, written) in by_epoch {
            let loss = find_truncation(&self.coordinator.client, Identity { id, epoch }, &written, deadline).await?;
            if let Some(loss) = loss {
                lock(&self.loss).get_or_insert(Error::new(ErrorKind::Lost, CommitWasCut).because(loss));
            }
        }
        Ok(())
    }

    /// Fails, once, if a check has found that Kafka lost committed records. The caller must hand the error to the user.
    pub(super) fn report_loss(&self) -> Result<()> {
        lock(&self.loss).take().map_or(Ok(()), Err)
    }

    /// Fails unless the check has found nothing in the way.
    async fn pass(&self, checking: impl Future<Output = Result<Checked>>) -> Result<()> {
        let mut cancelled = pin!(self.cancelled.notified());
        cancelled.as_mut().enable();
        if lock(&self.current).is_cancelled {
            return Err(needs_abort(NeedsAbort::Cancelled));
        }
        let checked = tokio::select! {
            biased;
            () = cancelled => return Err(needs_abort(NeedsAbort::Cancelled)),
            checked = checking => checked.map_err(abortable_if_retriable)?,
        };
        // The loss stays unreported, since the user may abort this transaction without a look at why its records failed.
        if let Some(loss) = lock(&self.loss).clone() {
            return Err(loss);
        }
        if self.coordinator.stray_marker.load(Ordering::Relaxed) {
            return Err(needs_abort(NeedsAbort::StrayMarker));
        }
        if !checked.held.is_empty() && checked.held.len() == checked.lost_aborts.len() {
            return Err(needs_abort(NeedsAbort::LostMarker));
        }
        let refused = checked.into_result(|| Resolution::unknown(None, "an earlier transaction is in its way"));
        refused.map_err(abortable_if_retriable)
    }

    /// A predecessor may have had other partitions of the same topics than this producer has.
    async fn with_all_partitions(&self, group: &GroupWrite, deadline: Deadline) -> GroupWrite {
        let names: Vec<_> = group.partitions.iter().map(|(topic, _)| topic.clone()).collect();
        let mut partitions = BTreeSet::from_iter(group.partitions.iter().cloned());
        for (name, topic) in self.coordinator.fan_out(deadline).topics(&names).await {
            let all = topic.iter().flat_map(|topic| &topic.partitions);
            partitions.extend(all.map(|partition| (name.clone(), partition.partition_index)));
        }
        GroupWrite::new(group.coordinator.clone(), partitions.into_iter().collect())
    }
}

/// A check that failed has failed the transaction's records, so only another transaction can try again.
fn abortable_if_retriable(error: Error) -> Error {
    if error.class() == ErrorClass::Retriable { error.classed(ErrorClass::Abortable) } else { error }
}

/// The error of a transaction that cannot go on, although the same records will do in the next.
fn needs_abort(reason: NeedsAbort) -> Error {
    Error::new(ErrorKind::Transaction, reason).classed(ErrorClass::Abortable)
}

/// Whether the gate failed a transaction for a reason that the next `begin` removes.
pub(crate) fn next_begin_mends(error: &Error) -> bool {
    error.is::<NeedsAbort>()
}

/// Whether the failure is news of an earlier transaction, which a retry of the current one would bury.
pub(super) fn reports_a_loss(error: &Error) -> bool {
    error.is::<CommitWasCut>()
}
