//! `fencepost commit --topic` and `fencepost abort --topic`, which write a marker past the coordinator.

use clap::{Args, value_parser};
use fencepost::protocol::ErrorCode;
use fencepost::{Admin, Blocker, Error, ErrorKind, Outcome, Repair};
use serde_json::{Value, json};

use super::end::Ending;
use super::stuck::{self, advice};
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, text, while_showing};

const OTHER_WAYS: [&str; 3] = ["token", "transactional_id", "protocol"];

#[derive(Debug, Args)]
#[command(next_help_heading = "A marker in one partition, as `stuck` suggests")]
pub(super) struct Marker {
    /// The topic
    #[arg(long, value_name = "T", group = "transaction", requires = "partition", conflicts_with = "protocol")]
    pub(super) topic: Option<String>,
    /// The partition
    #[arg(long, value_name = "N", conflicts_with_all = OTHER_WAYS, value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The transaction's first offset there
    #[arg(long, value_name = "O", conflicts_with_all = OTHER_WAYS, value_parser = value_parser!(i64).range(0..))]
    start_offset: Option<i64>,
    /// Refuse unless the partition shows this coordinator epoch
    #[arg(long, value_name = "C", conflicts_with_all = OTHER_WAYS, allow_negative_numbers = true)]
    coordinator_epoch: Option<i32>,
    /// Take responsibility for the verdicts `undecided` and `no-owner`, and for an owner that is not fenced
    #[arg(long, conflicts_with_all = OTHER_WAYS)]
    force: bool,
    /// Fence the owner first even if that aborts a transaction [default: only an idle owner at the same epoch]
    #[arg(long, conflicts_with_all = OTHER_WAYS)]
    fence_owner: bool,
}

impl Marker {
    pub(super) async fn run(
        &self,
        context: &Context<'_>,
        ending: Ending,
        producer: Option<(i64, i16)>,
        consent: &Consent,
    ) -> Result {
        let mut repair = self.repair(ending, producer)?;
        let admin = Admin::new(&context.connect().await?);
        let failed = |error| self.failure(context, ending, error);
        if consent.dry_run || consent.is_needed() {
            let blocker =
                while_showing("checking the transaction", admin.check_repair(&repair)).await.map_err(failed)?;
            if consent.dry_run {
                let mut document = document(&blocker, Outcome::Open);
                document["dry_run"] = true.into();
                context.output.result(self.plan("would", ending, &blocker), &document);
                return Ok(());
            }
            output::note(self.plan("will", ending, &blocker));
            consent.ask("Go ahead?")?;
            repair = repair.of(&blocker);
        }

        let blocker =
            while_showing("checking, then writing the marker", admin.repair(&repair)).await.map_err(failed)?;
        let outcome = if ending == Ending::Commit { Outcome::Committed } else { Outcome::Aborted };
        let line = format!("{outcome} {}; it holds nobody back now", subject(&blocker));
        context.output.result(text::harmless(&line), &document(&blocker, outcome));
        if advice::owner_awaits_marker(&blocker) {
            output::warn(
                "if `describe` still shows the id waiting, it takes no writer until its coordinator is restarted",
            );
        }
        Ok(())
    }

    fn repair(&self, ending: Ending, producer: Option<(i64, i16)>) -> Result<Repair> {
        let (topic, partition) = (self.topic.clone().unwrap_or_default(), self.partition.unwrap_or_default());
        let mut repair = match ending {
            Ending::Commit => Repair::commit(topic, partition),
            Ending::Abort => Repair::abort(topic, partition),
        };
        if self.start_offset.is_none() && producer.is_none() {
            let message = "--topic needs --start-offset, or --producer-id and --producer-epoch";
            return Err(Failure::new(Exit::BadInput, message).hint("`fencepost stuck` prints the whole command"));
        }
        repair = self.start_offset.into_iter().fold(repair, Repair::start_offset);
        repair = self.coordinator_epoch.into_iter().fold(repair, Repair::coordinator_epoch);
        repair = producer.into_iter().fold(repair, |repair, (id, epoch)| repair.producer(id, epoch));
        Ok(repair.force(self.force).fence_owner(self.fence_owner))
    }

    fn plan(&self, tense: &str, ending: Ending, blocker: &Blocker) -> String {
        let effect = match ending {
            Ending::Commit => "publishing its records there for good",
            Ending::Abort => "discarding its records there for good",
        };
        let mut paragraphs = vec![
            format!("This {tense} {} {}, {effect}.", ending.verb(), subject(blocker)),
            format!("Its verdict is {}. {}", blocker.verdict(), advice::explanation(blocker)),
        ];
        let owner = blocker.transactional_id().unwrap_or_default();
        if self.fence_owner {
            paragraphs.push(format!(
                "First it {tense} fence {owner:?}. That stops its writer, and aborts what it has open elsewhere, even \
                 if prepared."
            ));
        } else if advice::owner_is_busy(blocker) {
            paragraphs.push(format!(
                "If {owner:?} began writing to this partition in the milliseconds between the last check and the \
                 marker, that transaction would be torn. To rule it out, add --fence-owner, which stops the \
                 writer."
            ));
        } else if blocker.owner_can_interfere() {
            paragraphs.push(format!(
                "First it {tense} fence {owner:?}, which has nothing open, even without --fence-owner: its writer could \
                 otherwise begin a transaction that the marker would tear. That writer must then start again."
            ));
        }
        paragraphs.iter().map(|paragraph| text::wrapped(paragraph, 0)).collect::<Vec<_>>().join("\n\n")
    }

    fn failure(&self, context: &Context<'_>, ending: Ending, error: Error) -> Failure {
        if let Some(outcome) = error.outcome() {
            context.output.document_if_none(&json!({ "outcome": outcome.to_string(), "error": error.to_string() }));
        }
        let is_barred =
            error.code() == Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED) || error.kind() == ErrorKind::Unsupported;
        if is_barred && ending == Ending::Abort && !self.fence_owner {
            let hint =
                "with --fence-owner, the owner's coordinator writes the marker, which needs no right on the cluster";
            return Failure::from(error).hint(hint);
        }
        if error.kind() != ErrorKind::Refused && error.outcome().is_none() {
            return error.into();
        }
        let topic = text::flag("--topic", self.topic.as_deref().unwrap_or_default());
        let partition = ["--partition".to_owned(), self.partition.unwrap_or_default().to_string()];
        let look = [vec!["stuck".to_owned()], topic, partition.into()].concat();
        Failure::from(error).hint(format!("to see what is open there, and the choices: {}", context.line(&look, &[])))
    }
}

fn subject(blocker: &Blocker) -> String {
    format!(
        "the transaction of producer id {} at offset {} in partition {} of {:?}",
        blocker.producer_id(),
        blocker.start_offset(),
        blocker.partition(),
        blocker.topic()
    )
}

fn document(blocker: &Blocker, outcome: Outcome) -> Value {
    stuck::naming(blocker, json!({ "outcome": outcome.to_string() }))
}
