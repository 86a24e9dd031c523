//! `fencepost stuck` and `fencepost find-hanging`.

pub(super) mod advice;
mod report;
mod rows;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use clap::{Args, value_parser};
use fencepost::{Admin, Blocker, Diagnosis, Error, ErrorClass, Scan, Verdict};
use serde_json::{Value, json};

use super::describe::age;
use crate::arguments;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result, incomplete};
use crate::output::{self, STRONG, text, while_showing};

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost stuck
  fencepost stuck --topic orders --older-than 10m --json";

pub(super) const HANGING_EXAMPLES: &str = "Example:\n  fencepost find-hanging --broker-id 1";

#[derive(Debug, Args)]
pub(crate) struct Stuck {
    /// Only this topic; may be repeated [default: all, and __consumer_offsets]
    #[arg(long, value_name = "T")]
    topic: Vec<String>,
    /// Only this partition of the topic
    #[arg(long, value_name = "N", requires = "topic", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Only partitions with a replica on this broker
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    broker_id: Option<i32>,
    /// Also exit 3 for an `open` transaction that began longer ago than this
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    older_than: Option<Duration>,
    /// How long a transaction must stay open to be reported
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = arguments::duration)]
    settle: Duration,
    /// Give like ids a row each, and print every command
    #[arg(long)]
    all: bool,
    /// Scan again and again, and print the report whenever it changes
    #[arg(long)]
    watch: bool,
    /// The pause between the scans of --watch
    #[arg(long, value_name = "DURATION", default_value = "5s", requires = "watch", value_parser = arguments::duration)]
    interval: Duration,
    /// Has no effect, since no verdict rests on age. It is for kafka-transactions.sh's command lines
    #[arg(long = "max-transaction-timeout", value_name = "MINUTES")]
    _max_transaction_timeout: Option<u32>,
}

/// Whether transactions that their owners have open are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Open {
    Shown,
    Hidden,
}

impl Stuck {
    pub(super) async fn run(self, context: &Context<'_>, open: Open) -> Result {
        let admin = Admin::new(&context.connect().await?);
        let mut scan = self.topic.iter().fold(Scan::new().settle(self.settle), Scan::topic);
        scan = self.partition.into_iter().fold(scan, Scan::partition);
        scan = self.broker_id.into_iter().fold(scan, Scan::broker);
        if self.watch {
            return self.watch(context, &admin, scan, open).await;
        }

        let diagnosis = while_showing("scanning", admin.diagnose(scan)).await?;
        let blockers = shown(&diagnosis, open);
        context
            .output
            .result(self.report(context, &diagnosis, &blockers, open), &document(context, &diagnosis, &blockers));
        if !blockers.is_empty() {
            // What follows on standard error is not part of the last row's advice.
            context.output.prose("");
            context.warn_of_unrepeated_flags();
        }
        incomplete("scan", diagnosis.gaps())?;
        // After a long report, this is the line that is still on the screen.
        let mut verdicts = BTreeMap::new();
        for blocker in blockers.iter().filter(|blocker| self.needs_person(blocker)) {
            *verdicts.entry(blocker.verdict()).or_insert(0) += 1;
        }
        if verdicts.is_empty() {
            return Ok(());
        }
        let counts: Vec<_> = verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
        Err(Failure::new(Exit::NeedsPerson, format!("a person is needed: {}", counts.join(", "))))
    }

    async fn watch(&self, context: &Context<'_>, admin: &Admin, scan: Scan, open: Open) -> Result {
        let mut last = None;
        context.warn_of_unrepeated_flags();
        while !context.output.is_broken() {
            match while_showing("scanning", admin.diagnose(scan.clone())).await {
                Ok(diagnosis) => {
                    let blockers = shown(&diagnosis, open);
                    let identity = |blocker: &&Blocker| {
                        let place = (blocker.topic().to_owned(), blocker.partition(), blocker.start_offset());
                        (place, blocker.verdict(), self.needs_person(blocker))
                    };
                    let now = Some((diagnosis.is_complete(), blockers.iter().map(identity).collect::<Vec<_>>()));
                    if now != last {
                        let time = humantime::format_rfc3339_seconds(SystemTime::now());
                        let report = self.report(context, &diagnosis, &blockers, open);
                        context.output.prose(format_args!("{STRONG}== {time}{STRONG:#}\n{report}\n"));
                        context.output.document(&document(context, &diagnosis, &blockers));
                        incomplete("scan", diagnosis.gaps()).unwrap_or_else(|failure| output::report(&failure));
                    }
                    last = now;
                }
                Err(error) if error.class() == ErrorClass::Retriable => {
                    output::warn(error);
                    last = None;
                }
                Err(error) => return Err(error.into()),
            }
            while_showing("watching; Ctrl-C stops", tokio::time::sleep(self.interval)).await;
        }
        Ok(())
    }

    fn needs_person(&self, blocker: &Blocker) -> bool {
        let open_for = blocker.owner().and_then(age);
        blocker.verdict() != Verdict::Open || open_for.zip(self.older_than).is_some_and(|(age, limit)| age > limit)
    }

    fn report(&self, context: &Context<'_>, diagnosis: &Diagnosis, blockers: &[&Blocker], open: Open) -> String {
        let partitions = text::count(diagnosis.partitions_scanned() as u64, "partition");
        let scanned = if diagnosis.is_complete() {
            format!(" ({partitions} scanned)")
        } else {
            format!(" in the {partitions} that answered")
        };
        match open {
            _ if !blockers.is_empty() => report::render(context, blockers, self.all, |found| self.needs_person(found)),
            Open::Shown => format!("No transaction holds readers back{scanned}."),
            Open::Hidden => format!("No transaction hangs{scanned}."),
        }
    }
}

fn shown(diagnosis: &Diagnosis, open: Open) -> Vec<&Blocker> {
    diagnosis.blockers().iter().filter(|blocker| open == Open::Shown || blocker.verdict() != Verdict::Open).collect()
}

fn document(context: &Context<'_>, diagnosis: &Diagnosis, blockers: &[&Blocker]) -> Value {
    let finding = |blocker: &&Blocker| {
        let choices = advice::choices(context, blocker);
        let repair = choices.iter().find(|choice| choice.name == advice::REPAIR).map(|choice| &choice.arguments);
        let choices = choices.iter().filter(|_| repair.is_none());
        let choices =
            choices.map(|choice| json!({ "name": choice.name, "when": choice.when, "command": choice.arguments }));
        let markers = blocker.nearby_markers().iter().map(|marker| {
            json!({
                "offset": marker.offset(),
                "producer_epoch": marker.producer_epoch(),
                "committed": marker.is_commit(),
            })
        });
        let details = json!({
            "held_back": blocker.held_back(),
            "groups": blocker.groups(),
            "repair": repair,
            "choices": choices.collect::<Value>(),
            "markers": markers.collect::<Value>(),
            "age_ms": advice::open_for(blocker).map(|age| age.as_millis() as u64),
            "explanation": advice::explanation(blocker),
        });
        naming(blocker, details)
    };
    json!({
        "complete": diagnosis.is_complete(),
        "partitions": diagnosis.partitions_scanned(),
        "gaps": diagnosis.gaps().iter().map(Error::to_string).collect::<Value>(),
        "findings": blockers.iter().map(finding).collect::<Value>(),
    })
}

/// The details, with the fields that say which transaction they are of.
pub(super) fn naming(blocker: &Blocker, mut details: Value) -> Value {
    details["verdict"] = json!(blocker.verdict().to_string());
    details["topic"] = json!(blocker.topic());
    details["partition"] = json!(blocker.partition());
    details["start_offset"] = json!(blocker.start_offset());
    details["producer_id"] = json!(blocker.producer_id());
    details["producer_epoch"] = json!(blocker.producer_epoch());
    details["transactional_id"] = json!(blocker.transactional_id());
    details
}
