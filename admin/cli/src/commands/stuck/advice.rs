//! What a verdict means for one transaction, and the commands that end it.

use std::time::Duration;

use fencepost::{Blocker, TransactionState, Verdict};

use crate::commands::describe::{age, times_out};
use crate::context::Context;
use crate::output::text;

/// The name of the one choice that needs no judgement.
pub(super) const REPAIR: &str = "repair";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Choice {
    /// What scripts know it by.
    pub(super) name: &'static str,
    pub(super) when: &'static str,
    /// The command, without the program's name.
    pub(super) arguments: Vec<String>,
}

const FENCE_IF_DEAD: &str = "If its writer is dead or stuck, abort it now (a prepared transaction is lost)";
const COMMIT_IF_PREPARED: &str = "Only if you know that it was prepared, so that it is whole, commit it";
const ABORT_IF_NOT_COMMITTED: &str = "If its writer is done with it and never saw it committed, discard it";
const REPAIR_WITH_FENCE: &str = "To repair (this fences the idle owner first, so its writer must start again)";
const FENCE_AND_REPAIR: &str = "To repair, and abort what the owner has open elsewhere (even if that is prepared)";
const REPAIR_WITHOUT_FENCE: &str =
    "To repair, if the owner's open transaction cannot write here meanwhile (the marker would tear it)";
const FENCE_BEFORE_MARKER: &str = "A marker tears the owner's open transaction if that writes here meanwhile. To rule \
                                   it out, abort that transaction (even if it is prepared)";
const LOST_MARKER: &str = "The marker was lost, as happens when a partition has no leader at that moment, and no \
                           timeout will bring it. Repair it before the owner writes here again: its next transaction \
                           would decide these records too.";

/// The age of the owner's transaction, where that is the one in the partition.
pub(super) fn open_for(blocker: &Blocker) -> Option<Duration> {
    let is_owners = blocker.verdict() == Verdict::Open || owner_awaits_marker(blocker);
    blocker.owner().filter(|_| is_owners).and_then(age)
}

/// Whether the coordinator has decided and still waits for this partition's marker, and so has not skipped it.
pub(in crate::commands) fn owner_awaits_marker(blocker: &Blocker) -> bool {
    let place = (blocker.topic().to_owned(), blocker.partition());
    matches!(blocker.verdict(), Verdict::UnmarkedCommit | Verdict::UnmarkedAbort)
        && blocker.owner().is_some_and(|owner| owner.partitions().binary_search(&place).is_ok())
}

/// Whether the owner has a transaction open elsewhere that could reach the partition before a marker does.
pub(in crate::commands) fn owner_is_busy(blocker: &Blocker) -> bool {
    blocker.owner_can_interfere() && blocker.owner().is_some_and(|owner| owner.state().is_unfinished())
}

/// The arguments of `commit` or `abort` that name a transaction in one partition, without those of the cluster.
pub(in crate::commands) fn marker_arguments(
    verb: &str,
    (topic, partition): (&str, i32),
    start_offset: Option<i64>,
    (producer_id, epoch): (i64, i16),
) -> Vec<String> {
    let start = start_offset.map(|offset| format!(" --start-offset {offset}")).unwrap_or_default();
    let flags = format!("--partition {partition}{start} --producer-id {producer_id} --producer-epoch {epoch}");
    [vec![verb.to_owned()], text::flag("--topic", topic), words(&flags)].concat()
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

pub(in crate::commands) fn explanation(blocker: &Blocker) -> String {
    let Some(owner) = blocker.owner() else {
        let producer_id = blocker.producer_id();
        return match blocker.verdict() {
            Verdict::NoOwner => format!(
                "No visible transactional id has producer id {producer_id}: the id has expired, ACLs hide it, or the \
                 brokers are older than 3.0. It may be hanging, committed, or healthy, and a marker tears a live or \
                 prepared transaction. So first scan with an account that may describe every id, or wait for the \
                 writer's transaction timeout."
            ),
            _ => format!(
                "The owner of producer id {producer_id} could not be asked, the brokers disagree about who is in \
                 charge, or it cannot be seen and is still writing. No marker is allowed until that changes."
            ),
        };
    };
    let (state, epoch) = (owner.state(), owner.producer_epoch());
    let ends = times_out(owner).map(|when| format!(" Left alone, it times out {when}.")).unwrap_or_default();
    match blocker.verdict() {
        Verdict::Hanging if *state == TransactionState::Empty || epoch > blocker.producer_epoch() => format!(
            "Its owner has begun no transaction at epoch {}, so no commit has covered these records and no timeout \
             will end them.",
            blocker.producer_epoch()
        ),
        Verdict::Hanging => "These records arrived after its owner's last transaction was aborted, so no commit has \
                             covered them and no timeout will end them."
            .to_owned(),
        Verdict::UnmarkedCommit if !owner_awaits_marker(blocker) => {
            format!("Its owner has committed it. {LOST_MARKER}")
        }
        Verdict::UnmarkedAbort if !owner_awaits_marker(blocker) => format!("Its owner has aborted it. {LOST_MARKER}"),
        Verdict::UnmarkedCommit => "Its owner has committed it, but the marker has not reached the partition. The \
                                    coordinator's log says why; remove that cause first."
            .to_owned(),
        Verdict::UnmarkedAbort => "Its owner has aborted it, but the marker has not reached the partition. The \
                                   coordinator's log says why; remove that cause first."
            .to_owned(),
        Verdict::Undecided => format!(
            "Its owner ({state} at epoch {epoch}) does not list this partition, so no timeout will end it. It is a \
             write that arrived late, or a commit or abort whose marker was lost. Neither __transaction_state, as far \
             as it could be read, nor the markers in other partitions prove which."
        ),
        Verdict::Adopted => format!(
            "Records of epoch {} were left open, and its owner's transaction at epoch {epoch} has taken them in: its \
             commit will publish them, and its abort discard them. Usually they are a late write, but they may be from \
             a commit whose marker was lost.{ends}",
            blocker.first_epoch().unwrap_or(blocker.producer_epoch())
        ),
        Verdict::Open if *state == TransactionState::Ongoing => {
            format!("Its owner has it open. A live writer, a crashed one and a prepared one look the same.{ends}")
        }
        Verdict::Open => format!("Its owner is {state}, and the marker should be on its way."),
        _ => format!(
            "Its owner ({state} at epoch {epoch}) does not account for it: it is still writing here, or a broker \
             is answering from an old state. No marker is allowed; stop the writer or restore the broker, and scan again."
        ),
    }
}

pub(super) fn choices(context: &Context<'_>, blocker: &Blocker) -> Vec<Choice> {
    let choice = |name, when, words: Vec<String>, operands: &[&str]| Choice {
        name,
        when,
        arguments: context.arguments(&words, operands),
    };
    let marker = |name, when, verb: &str, flags: &[&str]| {
        let place = (blocker.topic(), blocker.partition());
        let producer = (blocker.producer_id(), blocker.producer_epoch());
        let mut arguments = marker_arguments(verb, place, Some(blocker.start_offset()), producer);
        arguments.extend(flags.iter().map(|flag| (*flag).to_owned()));
        choice(name, when, arguments, &[])
    };
    let save = || {
        let (partition, offset) = (blocker.partition(), blocker.first_readable_offset());
        let read = format!(
            "consume --partition {partition} --offset {offset} --isolation read_uncommitted --until-end --json"
        );
        choice("save", "First save what is held back, by sending this to a file", words(&read), &[blocker.topic()])
    };
    let id = blocker.transactional_id().unwrap_or_default();
    let fence = |when| choice("fence", when, vec!["fence".to_owned()], &[id]);
    let ongoing = blocker.owner().filter(|owner| *owner.state() == TransactionState::Ongoing);
    let commit = |when| {
        let epoch = ongoing.map_or(blocker.producer_epoch(), |owner| owner.producer_epoch());
        let flags = words(&format!("--producer-id {} --producer-epoch {epoch}", blocker.producer_id()));
        choice("commit", when, [vec!["commit".to_owned()], text::flag("--transactional-id", id), flags].concat(), &[])
    };
    match blocker.verdict() {
        Verdict::Hanging | Verdict::UnmarkedAbort | Verdict::UnmarkedCommit => {
            let verb = if blocker.verdict() == Verdict::UnmarkedCommit { "commit" } else { "abort" };
            match blocker.repair() {
                Some(_) if blocker.owner_can_interfere() => vec![marker(REPAIR, REPAIR_WITH_FENCE, verb, &[])],
                Some(_) => vec![marker(REPAIR, "To repair", verb, &[])],
                None => vec![
                    marker("fence", FENCE_AND_REPAIR, verb, &["--fence-owner"]),
                    marker(verb, REPAIR_WITHOUT_FENCE, verb, &["--force"]),
                ],
            }
        }
        Verdict::Undecided | Verdict::NoOwner => {
            let mut choices = vec![save()];
            choices.extend(owner_is_busy(blocker).then(|| fence(FENCE_BEFORE_MARKER)));
            choices.push(marker("abort", ABORT_IF_NOT_COMMITTED, "abort", &["--force"]));
            choices.push(marker("commit", "If its writer saw it committed, publish it", "commit", &["--force"]));
            choices
        }
        Verdict::Adopted => vec![
            save(),
            fence("To discard them, with the owner's open transaction, before it commits"),
            commit("To publish them, let the writer commit; or, only if it is dead and had prepared"),
        ],
        Verdict::Open if ongoing.is_some() => vec![fence(FENCE_IF_DEAD), commit(COMMIT_IF_PREPARED)],
        _ => Vec::new(),
    }
}
