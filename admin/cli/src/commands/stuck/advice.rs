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

/// The age of the owner's transaction, where that is the one in the partition.
pub(super) fn open_for(blocker: &Blocker) -> Option<Duration> {
    let is_owners = matches!(blocker.verdict(), Verdict::Open | Verdict::UnmarkedCommit | Verdict::UnmarkedAbort);
    blocker.owner().filter(|_| is_owners).and_then(age)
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
                "The owner of producer id {producer_id} could not be asked, or it cannot be seen and is still writing. \
                 No marker is allowed until that changes."
            ),
        };
    };
    let (state, epoch) = (owner.state(), owner.producer_epoch());
    let ends = times_out(owner).map(|when| format!(" Left alone, it times out {when}.")).unwrap_or_default();
    match blocker.verdict() {
        Verdict::Hanging if *state == TransactionState::Empty => format!(
            "Its owner has begun no transaction at epoch {epoch}, so no commit has covered these records and no \
             timeout will end them."
        ),
        Verdict::Hanging => "These records arrived after its owner's last transaction was aborted, so no commit has \
                             covered them and no timeout will end them."
            .to_owned(),
        Verdict::UnmarkedCommit => "Its owner has committed it, but the marker has not reached the partition. The \
                                    coordinator's log says why; remove that cause first."
            .to_owned(),
        Verdict::UnmarkedAbort => "Its owner has aborted it, but the marker has not reached the partition. The \
                                   coordinator's log says why; remove that cause first."
            .to_owned(),
        Verdict::Undecided => format!(
            "Its owner ({state} at epoch {epoch}) does not list this partition, so no timeout will end it. Usually \
             that is a write that arrived late, but a commit whose marker was lost looks the same."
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
            "Its owner ({state} at epoch {epoch}) does not account for it, and may still be writing here. No marker is \
             allowed; stop the writer and scan again."
        ),
    }
}

pub(super) fn choices(context: &Context<'_>, blocker: &Blocker) -> Vec<Choice> {
    let choice = |name, when, words: Vec<String>, operands: &[&str]| Choice {
        name,
        when,
        arguments: context.arguments(&words, operands),
    };
    let words = |text: String| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let marker = |name, when, verb: &str, force: &str| {
        let flags = format!(
            "--partition {} --start-offset {} --producer-id {} --producer-epoch {}{force}",
            blocker.partition(),
            blocker.start_offset(),
            blocker.producer_id(),
            blocker.producer_epoch()
        );
        choice(name, when, [vec![verb.to_owned()], text::flag("--topic", blocker.topic()), words(flags)].concat(), &[])
    };
    let save = || {
        let (partition, offset) = (blocker.partition(), blocker.first_readable_offset());
        let read = format!(
            "consume --partition {partition} --offset {offset} --isolation read_uncommitted --until-end --json"
        );
        choice("save", "First save what is held back, by sending this to a file", words(read), &[blocker.topic()])
    };
    let id = blocker.transactional_id().unwrap_or_default();
    let fence = |when| choice("fence", when, vec!["fence".to_owned()], &[id]);
    let ongoing = blocker.owner().filter(|owner| *owner.state() == TransactionState::Ongoing);
    let commit = |when| {
        let epoch = ongoing.map_or(blocker.producer_epoch(), |owner| owner.producer_epoch());
        let flags = words(format!("--producer-id {} --producer-epoch {epoch}", blocker.producer_id()));
        choice("commit", when, [vec!["commit".to_owned()], text::flag("--transactional-id", id), flags].concat(), &[])
    };
    match blocker.verdict() {
        Verdict::Hanging | Verdict::UnmarkedAbort => vec![marker(REPAIR, "To repair", "abort", "")],
        Verdict::UnmarkedCommit => vec![marker(REPAIR, "To repair", "commit", "")],
        Verdict::Undecided | Verdict::NoOwner => vec![
            save(),
            marker(
                "abort",
                "If its writer is done with it and never saw it committed, discard it",
                "abort",
                " --force",
            ),
            marker("commit", "If its writer saw it committed, publish it", "commit", " --force"),
        ],
        Verdict::Adopted => vec![
            save(),
            fence("To discard them, with the owner's open transaction, before it commits"),
            commit("To publish them, let the writer commit; or, only if it is dead and had prepared"),
        ],
        Verdict::Open if ongoing.is_some() => vec![fence(FENCE_IF_DEAD), commit(COMMIT_IF_PREPARED)],
        _ => Vec::new(),
    }
}
