//! The loop that looks at earlier writes until each has its marker, or is known to be beyond help.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use fencepost_client::seam::request::{Deadline, Partition, Poller, Retries};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Error, ErrorClass, ErrorKind, Result, Topic};
use fencepost_protocol::ErrorCode;

use super::held::Obstacle;
use super::repair::Repair;
use super::suspicion::Suspicion;
use super::{EarlierWrite, EarlierWrites, HeldPartition, OpenRecords, Place, Sighting};
use crate::Resolution;
use crate::coordinator::{Decision, TransactionStatus, TxnCoordinator};

/// One check of the earlier writes of a producer id.
pub(crate) struct MarkerCheck<'a> {
    pub(super) coordinator: &'a TxnCoordinator,
    pub(super) producer_id: i64,
    pub(super) deadline: Deadline,
    /// Topics whose leaders are taken from the client's metadata in the first round, which saves a request.
    pub(super) topics: &'a [Topic],
    /// What the coordinator said once it was writing no markers, if it has been asked.
    pub(super) at_rest: Option<TransactionStatus>,
    /// Topics for which DescribeProducers was denied or missing before, and is not tried while nothing is suspected.
    pub(super) unreadable: Option<&'a Mutex<BTreeSet<String>>>,
    /// The producer id and epoch that a live writer may still use. A marker at that epoch is a risk to its records.
    pub(super) live: Option<Identity>,
    pub(super) writes_markers: bool,
    looks_once: bool,
    suspects_until: Deadline,
    /// A confirmed coordinator was at rest in an earlier round.
    was_at_rest: bool,
    /// The leader epoch at which each partition was last looked at.
    pub(super) leader_epochs: BTreeMap<Partition, i32>,
}

/// What a check has found.
#[derive(Debug, Default)]
pub(crate) struct Checked {
    /// Places that have their marker, each with the leader epoch at which that was seen.
    pub(crate) closed: Vec<(Place, Option<i32>)>,
    /// Places that lack an abort marker which this client could not write. The id's owner can have the coordinator write it.
    pub(crate) lost_aborts: Vec<Place>,
    /// Places that had no leader at some look.
    pub(crate) leaderless: BTreeSet<Place>,
    pub(crate) held: BTreeMap<Place, (HeldPartition, Error)>,
}

impl<'a> MarkerCheck<'a> {
    pub(crate) fn new(coordinator: &'a TxnCoordinator, producer_id: i64, deadline: Deadline) -> Self {
        Self {
            coordinator,
            producer_id,
            deadline,
            topics: &[],
            at_rest: None,
            unreadable: None,
            live: None,
            writes_markers: true,
            looks_once: false,
            suspects_until: deadline,
            was_at_rest: false,
            leader_epochs: BTreeMap::new(),
        }
    }

    pub(crate) fn with_topics(self, topics: &'a [Topic]) -> Self {
        Self { topics, ..self }
    }

    pub(crate) fn at_rest(self, at_rest: Option<TransactionStatus>) -> Self {
        Self { at_rest, ..self }
    }

    pub(crate) fn for_writer(self, live: Identity, unreadable: &'a Mutex<BTreeSet<String>>) -> Self {
        Self { live: Some(live), unreadable: Some(unreadable), ..self }
    }

    /// Whether a marker may be written. It may not while a writer that is out of our hands can use the records' epoch.
    pub(crate) fn writes_markers(self, writes_markers: bool) -> Self {
        Self { writes_markers, ..self }
    }

    /// Gives up on a place that is only suspected after the client's timeout, although an outage is waited out.
    pub(crate) fn suspects_briefly(self) -> Self {
        Self { suspects_until: self.deadline.capped(self.coordinator.client_timeout()), ..self }
    }

    /// Gives up at once on a place that has no leader or is only suspected.
    pub(crate) fn looks_once(self) -> Self {
        Self { looks_once: true, ..self }
    }

    /// Checks the writes. It goes on only for the sake of those that are `awaited`.
    pub(crate) async fn run(mut self, mut pending: EarlierWrites, awaited: impl Fn(&Place) -> bool) -> Checked {
        let client = &self.coordinator.client;
        let mut checked = Checked::default();
        let mut poller = Poller::new(client, self.deadline);
        let mut retries = Retries::new(client, self.deadline);
        let mut suspicion = Suspicion::new(self.suspects_until);
        loop {
            let mut failure = None;
            for (place, sighting) in self.look(&mut pending).await {
                if sighting.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::LEADER_NOT_AVAILABLE)) {
                    pending.entry(place.clone()).and_modify(|write| write.note_no_leader(&place));
                    checked.leaderless.insert(place.clone());
                }
                let Some(write) = pending.get(&place) else { continue };
                // A look that the deadline cuts short says less than the one before it.
                if sighting.is_err() && self.deadline.has_passed() && checked.held.contains_key(&place) {
                    continue;
                }
                let sighting = match sighting {
                    Ok(Sighting::Suspected) => Ok(suspicion.weigh(self.coordinator, &place, write).await),
                    sighting => sighting,
                };
                let open = if let Ok(Sighting::Open(open)) = &sighting { Some(open.clone()) } else { None };
                let repair = match sighting {
                    Ok(Sighting::Closed) => Ok(Repair::Done),
                    Ok(Sighting::Open(open)) => self.repair(&place, write, &open).await,
                    // A second abort marker does no harm, so a suspicion is reason enough for one.
                    Ok(Sighting::Suspected)
                        if self.live.is_some() && write.author.decision(&place) == Some(Decision::Abort) =>
                    {
                        Ok(Repair::LeftToCoordinator(Obstacle::Suspected { place: place.name() }.into()))
                    }
                    Ok(Sighting::Suspected) => Err(Obstacle::Suspected { place: place.name() }.into()),
                    Err(error) => {
                        Err(Error::from(Obstacle::Unseen { place: place.name() }).classed(error.class()).because(error))
                    }
                };
                let may_pass = repair.as_ref().is_err_and(|error| error.class() == ErrorClass::Retriable);
                let is_suspected = repair.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused);
                if may_pass && awaited(&place) && !(is_suspected && suspicion.has_lasted()) {
                    failure = failure.or(repair.clone().err().filter(|_| !is_suspected));
                } else {
                    pending.remove(&place);
                }
                let leader_epoch = match &place {
                    Place::Partition(partition) => self.leader_epochs.get(partition).copied(),
                    Place::Group(_) => None,
                };
                checked.note(place, leader_epoch, open.as_ref(), repair);
            }
            if pending.is_empty() || self.looks_once {
                return checked;
            }
            let goes_on = match failure {
                Some(failure) => retries.pause(failure).await.is_ok(),
                None => poller.wait().await,
            };
            if !goes_on {
                return checked;
            }
            self.topics = &[];
            self.unreadable = None;
            self.at_rest = None;
        }
    }

    /// One look at each write.
    async fn look(&mut self, pending: &mut EarlierWrites) -> BTreeMap<Place, Result<Sighting>> {
        let mut partitions = BTreeMap::new();
        let mut sightings = BTreeMap::new();
        for (place, write) in pending.iter_mut() {
            match place {
                Place::Partition(partition) => drop(partitions.insert(partition.clone(), &*write)),
                Place::Group(_) => drop(sightings.insert(place.clone(), self.look_at_group(write).await)),
            }
        }
        let seen = self.look_at_partitions(partitions).await;
        sightings.extend(seen.into_iter().map(|(partition, sighting)| (Place::Partition(partition), sighting)));

        let is_alarming = |sighting: &Result<Sighting>| matches!(sighting, Ok(Sighting::Open(_) | Sighting::Suspected));
        if sightings.values().any(is_alarming) {
            let confirmed = self.confirm_at_rest().await;
            for (place, sighting) in sightings.iter_mut().filter(|(_, sighting)| is_alarming(sighting)) {
                match &confirmed {
                    Ok(status) => {
                        if let Some(explained) = explain(status, &pending[place], place, sighting) {
                            *sighting = explained;
                        }
                    }
                    Err(error) => *sighting = Err(error.clone()),
                }
            }
        }
        sightings
    }

    /// Waits until the coordinator is writing no markers. Before that, an open transaction is no news.
    pub(super) async fn await_rest(&mut self) -> Result<()> {
        if self.at_rest.is_none() {
            self.at_rest = Some(self.coordinator.describe_at_rest(self.deadline).await?);
        }
        Ok(())
    }

    /// Fails unless the real coordinator was done with the writes before the look, and gives its status after it.
    async fn confirm_at_rest(&mut self) -> Result<TransactionStatus> {
        let status = self.coordinator.describe_confirmed(self.deadline).await?;
        // Where no marker may be written, a live writer may be using the epoch, and its next transaction is not held.
        if Some(&status) == self.at_rest.as_ref() || (self.was_at_rest && self.writes_markers) {
            return Ok(status);
        }
        self.was_at_rest |= !status.is_writing_markers();
        Err(Error::refused(ErrorCode::CONCURRENT_TRANSACTIONS))
    }
}

/// The sighting that replaces an alarming one, if the coordinator's `status` accounts for it.
fn explain(
    status: &TransactionStatus,
    write: &EarlierWrite,
    place: &Place,
    sighting: &Result<Sighting>,
) -> Option<Result<Sighting>> {
    let TransactionStatus::Found { identity, .. } = status else {
        // A coordinator before 3.0 cannot say whether it is done, but it never skips a marker either. A predecessor's
        // were all written before InitProducerId was answered.
        let is_on_its_way = *status == TransactionStatus::Unsupported && !write.author.is_predecessor();
        return is_on_its_way.then(|| Err(Error::refused(ErrorCode::CONCURRENT_TRANSACTIONS)));
    };
    let open = if let Ok(Sighting::Open(open)) = sighting { Some(open) } else { None };
    let (topic, partition) = match (open, place) {
        (Some(open), _) => &open.partition,
        (None, Place::Partition(partition)) => partition,
        (None, Place::Group(_)) => return None,
    };
    // Under v1 the writer's next transaction has the same epoch. Where the offsets are known, they tell the two apart.
    let is_the_next = write.offsets.is_none() && identity.epoch == write.author.last_epoch();
    (is_the_next && status.lists(topic, *partition)).then_some(Ok(Sighting::Closed))
}

impl Checked {
    fn note(&mut self, place: Place, leader_epoch: Option<i32>, open: Option<&OpenRecords>, repair: Result<Repair>) {
        self.held.remove(&place);
        let error = match repair {
            Ok(Repair::Done) => return self.closed.push((place, leader_epoch)),
            Ok(Repair::LeftToCoordinator(error)) => {
                self.lost_aborts.push(place.clone());
                error
            }
            // A leader that moves or hangs up fails a repair in passing, so this is a timeout. Once the gate has made
            // the error `Abortable`, only its kind tells a pipeline that another transaction may succeed.
            Err(error)
                if error.class() == ErrorClass::Retriable
                    && !matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Refused) =>
            {
                Error::from(Obstacle::Unseen { place: place.name() }).because(error)
            }
            Err(error) => error,
        };
        self.held.insert(place.clone(), (HeldPartition::new(&place, open), error));
    }

    pub(crate) fn held_partitions(&self) -> Vec<HeldPartition> {
        self.held.values().map(|(held, _)| held.clone()).collect()
    }

    /// Fails if anything is held, with `resolution` as the evidence.
    pub(crate) fn into_result(self, resolution: impl FnOnce() -> Resolution) -> Result<()> {
        let errors = self.held.values().map(|(_, error)| error);
        let Some(error) = errors.min_by_key(|error| error.class() == ErrorClass::Retriable) else { return Ok(()) };
        let resolution = Resolution { held: self.held_partitions(), ..resolution() };
        let outcome = resolution.outcome();
        Err(error.clone().ended(outcome, resolution))
    }
}
