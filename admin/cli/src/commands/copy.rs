//! `fencepost copy`.

use std::future::pending;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use fencepost::{Batch, Error, Pipeline, Record, Topic, TransactionWriter};
use serde_json::{Value, json};

use super::lost_markers::held_back;
use super::lost_records::committed_loss;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::interrupts::Interrupts;
use crate::losses::warn_of_losses;
use crate::obstacles::say_what_holds_group;
use crate::output::text;
use crate::topic_identity::TopicIdentity;

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost copy orders archive --group archiving --transactional-id archiving-0 --until-end
  fencepost copy orders archive --group archiving --transactional-id archiving-1 -X session.timeout.ms=10000";

#[derive(Debug, Args)]
pub(crate) struct CopyTopic {
    /// The topic to read
    from: String,
    /// The topic to write to
    to: String,
    /// The group whose offsets record the progress. Its members share the work
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// This process's own id, the same after a restart. Fences the id's present writer
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: String,
    /// Stop once the group has copied all that was readable at the start
    #[arg(long)]
    until_end: bool,
}

impl CopyTopic {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let Self { from, to, group, transactional_id, until_end } = self;
        if from == to {
            let message = format!("cannot copy {from:?} to itself: every copy would be copied again");
            return Err(Failure::new(Exit::BadInput, message).hint("name another topic to write to"));
        }
        let client = context.connect().await?;
        let source = context.topic(&client, &from).await?;
        let target = context.topic(&client, &to).await?;
        warn_of_losses(&client);
        let pipeline = Pipeline::new(&client, &group, transactional_id)
            .consumer(|consumer| consumer.config(&context.config))
            .producer(|producer| producer.delivery_timeout(context.timeout()).config(&context.config))
            .output_topics([&to])
            .until_end(until_end);

        // Each listener hears every signal: the first stops the pipeline, and the second abandons it.
        let (mut stopping, mut abandoning) = (Interrupts::catch()?, Interrupts::catch()?);
        let identity = TopicIdentity::of(&client, &target);
        let stop = async {
            tokio::select! {
                _ = stopping.during(pending::<()>()) => {}
                () = identity.gone() => {}
            }
        };
        let copying = async {
            let copied = pipeline.run_until([&from], stop, |batch, output| copy(batch, output, &target)).await;
            if identity.is_gone().await {
                return Err(target_deleted(&to, &group));
            }
            copied.map_err(|error| not_copied(context, error, &json!({ "from": from, "to": to })))
        };
        let twice = async {
            abandoning.during(pending::<()>()).await.ok();
            abandoning.during(pending::<()>()).await.ok();
        };
        let again = "run it again to go on; nothing is lost or repeated";
        let summary = tokio::select! {
            summary = copying => summary?,
            () = twice => return Err(Failure::new(Exit::Failed, "interrupted").hint(again)),
        };

        let line = format!("copied {} from {from:?} to {to:?}", text::count(summary.records, "record"));
        let document = json!({
            "from": from,
            "to": to,
            "records": summary.records,
            "commits": summary.commits,
            "aborts": summary.aborts,
            "reached_end": summary.reached_end,
        });
        context.output.result(line, &document);
        if until_end && !summary.reached_end {
            return Err(Failure::new(Exit::Failed, "interrupted before the end").hint(again));
        }
        if until_end {
            // The work is done, so a signal only cuts the note short.
            abandoning.during(say_what_holds_group(&client, &group, &source)).await.ok();
        }
        Ok(())
    }
}

async fn copy(batch: Batch, output: TransactionWriter, to: &Topic) -> Result<(), Error> {
    let (keeps_partition, mut headers) = (batch.partition() < to.partition_count(), Vec::new());
    for original in batch.records() {
        headers.clear();
        headers.extend(original.headers());
        let mut record = Record::from_parts(original.key(), original.value()).headers(&headers);
        // A record without a timestamp has -1, which cannot be written.
        if original.timestamp() >= 0 {
            record = record.timestamp(original.timestamp());
        }
        if keeps_partition {
            record = record.partition(batch.partition());
        }
        output.enqueue(to, record).await?;
    }
    Ok(())
}

fn target_deleted(to: &str, group: &str) -> Failure {
    Failure::new(Exit::NeedsPerson, format!("topic {to:?} was deleted during the copy, with the records that it had"))
        .hint(format!("group {group:?} still counts them as copied, so the same command would leave them out"))
        .hint("to copy everything, start with an empty topic and another --group")
}

fn not_copied(context: &Context<'_>, error: Error, document: &Value) -> Failure {
    if let Some(failure) = committed_loss(context, &error, document) {
        return failure
            .hint("the group still counts the lost records as copied, so the same command would leave them out")
            .hint("to copy everything, start with an empty topic and another --group");
    }
    let failure = held_back(context, &error, document).unwrap_or_else(|| {
        let is_aborted = error.outcome() == Some(fencepost::Outcome::Aborted);
        let failure = Failure::from(error);
        // An aborted transaction needs no person, since its input is read again. A refusal may follow earlier commits,
        // so it does not mean that nothing changed.
        if is_aborted || failure.exit == Exit::Refused { Failure { exit: Exit::Failed, ..failure } } else { failure }
    });
    failure.hint("the group's offsets say what is copied, and the next run goes on from there")
}
