//! Reporting a transaction that has ended, but still holds readers back because a partition lacks its marker.

use std::collections::BTreeSet;

use fencepost::{Error, HeldPartition, Outcome, Resolution};
use serde_json::{Value, json};

use super::stuck::advice::marker_arguments;
use crate::context::Context;
use crate::failure::{Exit, Failure};
use crate::output::text;

/// How many repairs are printed for a person. The JSON has all of them.
const SHOWN: usize = 5;

/// The partitions that lack a transaction's marker, each with the command that writes it.
pub(super) struct Held<'a> {
    context: &'a Context<'a>,
    partitions: &'a [HeldPartition],
    /// The producer id and epoch of the transaction, if it is known which one that is.
    producer: Option<(i64, i16)>,
    outcome: Outcome,
}

impl<'a> Held<'a> {
    /// Those that `error` names, of the transaction with this producer id, epoch and outcome.
    pub(super) fn new(context: &'a Context<'a>, error: &'a Error, producer: (i64, i16), outcome: Outcome) -> Self {
        let partitions = Resolution::from_error(error).map(Resolution::held_partitions).unwrap_or_default();
        Self { context, partitions, producer: Some(producer), outcome }
    }

    /// Those that a producer's error names. They may be of an earlier transaction, whose repair only `stuck` knows.
    pub(super) fn of(context: &'a Context<'a>, error: &'a Error) -> Self {
        let resolution = Resolution::from_error(error);
        let partitions = resolution.map(Resolution::held_partitions).unwrap_or_default();
        let token = resolution.and_then(Resolution::token).filter(|token| {
            let starts = token
                .partitions()
                .iter()
                .filter_map(|own| Some((own.topic(), own.partition(), *own.offsets()?.start())));
            let starts: BTreeSet<_> = starts.collect();
            partitions.iter().all(|held| {
                held.start_offset().is_none_or(|start| starts.contains(&(held.topic(), held.partition(), start)))
            })
        });
        let producer = token.map(|token| (token.producer_id(), token.producer_epoch()));
        Self { context, partitions, producer, outcome: error.outcome().unwrap_or(Outcome::Unknown) }
    }

    /// It is not forced, so it makes its own diagnosis, and is safe whenever it is run.
    fn repair(&self, held: &HeldPartition) -> Option<Vec<String>> {
        let verb = match self.outcome {
            Outcome::Committed => "commit",
            Outcome::Aborted => "abort",
            _ => return None,
        };
        // ACLs can hide which partition of `__consumer_offsets` it is.
        let producer = self.producer.filter(|_| held.partition() >= 0)?;
        let words = marker_arguments(verb, (held.topic(), held.partition()), held.start_offset(), producer);
        Some(self.context.arguments(&words, &[]))
    }

    /// Adds `held`, and the first partition's `repair`.
    pub(super) fn add_to(&self, document: &mut Value) {
        let row = |held: &HeldPartition| {
            json!({
                "topic": held.topic(),
                "partition": held.partition(),
                "start_offset": held.start_offset(),
                "repair": self.repair(held),
            })
        };
        document["held"] = self.partitions.iter().map(row).collect();
        document["repair"] = json!(self.partitions.first().and_then(|held| self.repair(held)));
    }

    /// If any partition is held, makes the failure one that needs a person, with the commands as hints.
    pub(super) fn advise(&self, mut failure: Failure) -> Failure {
        if self.partitions.is_empty() {
            return failure;
        }
        failure.exit = Exit::NeedsPerson;
        let count = text::count(self.partitions.len() as u64, "partition");
        failure = failure.hint(format!(
            "readers wait for its marker in {count}; a repair needs the partition's leader and the right to write \
             markers, and must come before the id writes there again:"
        ));
        let stuck = self.context.line(&["stuck", "--all"], &[]);
        let repairs: Vec<_> = self.partitions.iter().filter_map(|held| self.repair(held)).take(SHOWN).collect();
        if repairs.is_empty() {
            return failure.hint(format!("  while the partition has a leader, this prints the repair: {stuck}"));
        }
        failure.hints.extend(repairs.iter().map(|repair| format!("  {}", text::command_line(repair))));
        failure.hint(format!("to see all that is held back: {stuck}"))
    }
}
