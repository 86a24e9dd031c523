//! Every combination of samples, and every short history of a producer, against what a verdict promises.

use std::collections::BTreeSet;

use super::*;
use crate::TransactionState::*;

const BOTH: [bool; 2] = [false, true];

fn every_sample() -> Vec<Samples> {
    let states = [Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort, PrepareEpochFence];
    let mut owners = vec![Ownership::Unanswered, Ownership::Missing];
    for state in states.into_iter().chain([Other("Dead".to_owned())]) {
        for (epoch, flags) in (3..=6).flat_map(|epoch| (0..4).map(move |flags| (epoch, flags))) {
            let (lists_partition, is_steady) = (flags & 1 != 0, flags & 2 != 0);
            owners.push(Ownership::Found { state: state.clone(), epoch, lists_partition, is_steady });
        }
    }
    let mut samples = Vec::new();
    for owner in owners {
        for first_epoch in [None, Some(3), Some(4)] {
            for (is_writing, follows_latest_abort) in BOTH.into_iter().flat_map(|a| BOTH.map(|b| (a, b))) {
                samples.push(Samples {
                    last_epoch: 4,
                    first_epoch,
                    is_writing,
                    follows_latest_abort,
                    proof: None,
                    is_leader_confirmed: true,
                    owner: owner.clone(),
                });
            }
        }
    }
    samples
}

#[test]
fn incomplete_evidence_or_a_live_owner_never_permits_a_marker() {
    let mut seen = BTreeSet::new();
    for samples in every_sample() {
        let verdict = judge(&samples);
        let allowed: &[Verdict] = match &samples.owner {
            Ownership::Unanswered => &[Verdict::Unknown],
            Ownership::Missing => &[Verdict::NoOwner, Verdict::Unknown],
            Ownership::Found { epoch: 3, .. } => &[Verdict::Unknown],
            Ownership::Found { state: Ongoing, lists_partition: true, .. } => &[Verdict::Open, Verdict::Adopted],
            Ownership::Found { state: PrepareCommit, lists_partition: true, is_steady: true, .. } => {
                &[Verdict::UnmarkedCommit]
            }
            Ownership::Found { state: PrepareAbort, lists_partition: true, is_steady: true, .. } => {
                &[Verdict::UnmarkedAbort]
            }
            Ownership::Found { lists_partition: true, .. } => &[Verdict::Open, Verdict::Unknown],
            Ownership::Found { .. } if samples.is_writing => &[Verdict::Unknown],
            Ownership::Found { state: CompleteAbort, epoch: 4, .. } if samples.first_epoch == Some(4) => {
                &[Verdict::Hanging, Verdict::Undecided]
            }
            Ownership::Found { .. } => &[Verdict::Undecided, Verdict::Unknown],
        };
        assert!(allowed.contains(&verdict), "{verdict} for {samples:?}");
        seen.insert(verdict);
    }
    assert_eq!(seen.len(), 8);
}

#[test]
fn a_proof_settles_only_what_would_be_undecided() {
    for samples in every_sample() {
        let without = judge(&samples);
        let expected = if without == Verdict::Undecided { Verdict::UnmarkedCommit } else { without };
        assert_eq!(judge(&Samples { proof: Some(Proof::Committed), ..samples }), expected);
    }
}

#[test]
fn samples_of_a_leader_that_other_brokers_do_not_confirm_are_unknown() {
    for samples in every_sample() {
        assert_eq!(judge(&Samples { is_leader_confirmed: false, ..samples }), Verdict::Unknown);
    }
}

/// A coordinator and one partition, with what neither of them shows: whether the open records are committed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    state: TransactionState,
    epoch: i16,
    lists_partition: bool,
    /// The epoch of the partition's last batch or marker.
    last_epoch: i16,
    /// The epoch of the first record that has no marker.
    first_epoch: Option<i16>,
    has_latest_abort: bool,
    holds_committed_records: bool,
}

impl World {
    /// Everything that can happen next, under either protocol, with late writes and lost markers.
    fn successors(&self) -> Vec<Self> {
        let mut next = Vec::new();
        let is_open = self.state == Ongoing;
        // A transaction begins or goes on, in this partition or in another.
        for here in BOTH {
            let has_latest_abort = is_open && self.has_latest_abort;
            next.push(Self {
                state: Ongoing,
                lists_partition: here || self.lists_partition,
                has_latest_abort,
                ..self.clone()
            });
        }
        for epoch in self.last_epoch..=self.epoch {
            next.push(Self { last_epoch: epoch, first_epoch: self.first_epoch.or(Some(epoch)), ..self.clone() });
        }
        if !is_open {
            next.push(Self { state: Empty, epoch: self.epoch + 1, has_latest_abort: false, ..self.clone() });
            if self.epoch > 0 {
                // A delayed copy of the InitProducerId that began this epoch.
                next.push(Self { state: Empty, has_latest_abort: false, ..self.clone() });
            }
            return next;
        }
        for (commits, bump, is_lost) in (0..8).map(|flags| (flags & 1 != 0, flags >> 1 & 1, flags & 4 != 0)) {
            let state = if commits { CompleteCommit } else { CompleteAbort };
            let mut ended = Self { state, epoch: self.epoch + bump, lists_partition: false, ..self.clone() };
            if self.lists_partition && is_lost {
                ended.holds_committed_records |= commits && self.first_epoch.is_some();
            } else if self.lists_partition {
                (ended.first_epoch, ended.last_epoch) = (None, ended.epoch);
                (ended.has_latest_abort, ended.holds_committed_records) = (!commits, false);
            }
            next.push(ended);
        }
        next
    }
}

#[test]
fn no_history_makes_committed_records_look_hanging() {
    let start = World {
        state: Empty,
        epoch: 0,
        lists_partition: false,
        last_epoch: 0,
        first_epoch: None,
        has_latest_abort: false,
        holds_committed_records: false,
    };
    let (mut seen, mut queue) = (std::collections::HashSet::from([start.clone()]), vec![start]);
    let (mut hanging, mut lost_commits) = (0, 0);
    while let Some(world) = queue.pop() {
        queue.extend(world.successors().into_iter().filter(|next| next.epoch <= 4 && seen.insert(next.clone())));
        let Some(first_epoch) = world.first_epoch else { continue };
        for first_epoch in [Some(first_epoch), None] {
            let World { state, epoch, lists_partition, last_epoch, has_latest_abort, .. } = world.clone();
            let owner = Ownership::Found { state, epoch, lists_partition, is_steady: true };
            let samples = Samples {
                last_epoch,
                first_epoch,
                is_writing: false,
                follows_latest_abort: has_latest_abort,
                proof: None,
                is_leader_confirmed: true,
                owner,
            };
            let is_hanging = judge(&samples) == Verdict::Hanging;
            assert!(!(is_hanging && (world.holds_committed_records || lists_partition)), "{world:?}");
            hanging += usize::from(is_hanging);
            lost_commits += usize::from(world.holds_committed_records);
        }
    }
    assert!(hanging > 0 && lost_commits > 0);
}
