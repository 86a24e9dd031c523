//! `fencepost commit` and `fencepost abort`, which differ in one word.

use std::time::UNIX_EPOCH;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use fencepost::{
    Admin, Error, ErrorKind, Outcome, Protocol, Resolution, TransactionDescription, TransactionState, resume,
    resume_by_id,
};

use super::describe::no_such_id;
use super::held::Held;
use super::marker::Marker;
use super::resolution;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, text, while_showing};
use crate::token;

pub(super) const COMMIT_EXAMPLES: &str = "\
Examples:
  fencepost commit @token
  fencepost commit --transactional-id flink-sink-0-7 --producer-id 4012 --producer-epoch 3
  fencepost commit --topic orders --partition 2 --start-offset 1042";

pub(super) const ABORT_EXAMPLES: &str = "\
Examples:
  fencepost abort @token --yes
  fencepost abort --transactional-id billing-0 --dry-run
  fencepost abort --topic orders --partition 2 --start-offset 1042";

const WAITING: &str = "waiting for the markers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Commit,
    Abort,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("transaction").required(true)))]
pub(crate) struct End {
    #[arg(help = token::HELP, group = "transaction")]
    #[arg(conflicts_with_all = ["producer_id", "producer_epoch", "protocol"])]
    token: Option<String>,
    /// Without a token: the id whose open transaction is meant
    #[arg(long, value_name = "ID", group = "transaction", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Option<String>,
    /// Its writer's producer id [default: the one that the coordinator shows]
    #[arg(long, value_name = "P", requires = "producer_epoch", value_parser = value_parser!(i64).range(0..))]
    producer_id: Option<i64>,
    /// Its writer's epoch [default: the one that the coordinator shows]
    #[arg(long, value_name = "E", requires = "producer_id", value_parser = value_parser!(i16).range(0..))]
    producer_epoch: Option<i16>,
    /// The transaction protocol that its writer used [default: the cluster's]
    #[arg(long, ignore_case = true)]
    protocol: Option<Version>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    marker: Marker,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Version {
    V1,
    V2,
}

impl End {
    pub(super) async fn run(self, context: &Context<'_>, ending: Ending) -> Result {
        if self.marker.topic.is_some() {
            return self.marker.run(context, ending, self.producer_id.zip(self.producer_epoch), &self.consent).await;
        }
        match &self.transactional_id {
            Some(id) => self.by_id(context, ending, id).await,
            None => self.by_token(context, ending, self.token.as_deref().unwrap_or_default()).await,
        }
    }

    async fn by_token(&self, context: &Context<'_>, ending: Ending, argument: &str) -> Result {
        let token = token::read(argument)?;
        let client = context.connect().await?;
        let (id, transaction) = (token.transactional_id(), resume(&client, &token));
        let plan = format!("{} {}", ending.verb(), token::summary(&token));
        if self.consent.dry_run {
            return rehearse(context, id, &plan, transaction.status().await);
        }
        // Another cluster's token is bad input, and no question should be asked about it.
        if ending == Ending::Abort && client.cluster_id().await? == token.cluster_id() {
            self.confirm(&plan)?;
        }
        let result = match ending {
            Ending::Commit => transaction.commit().await,
            Ending::Abort => transaction.abort().await,
        };
        let aborted = result.as_ref().is_err_and(|error| error.outcome() == Some(Outcome::Aborted));
        let is_left_open = result.as_ref().is_err_and(|error| error.outcome() == Some(Outcome::Open));
        let report = Report { context, id, producer: (token.producer_id(), token.producer_epoch()) };
        let resolution = result.map_err(|error| report.failure(error)).map_err(|failure| match failure.exit {
            _ if aborted && !token.has_offsets() => {
                let operand = token::operand(argument, &token);
                failure.hint(format!("to republish its records from the log: {}", context.command("salvage", &operand)))
            }
            _ if is_left_open => {
                let producer = [
                    format!("--producer-id={}", token.producer_id()),
                    format!("--producer-epoch={}", token.producer_epoch()),
                ];
                let by_id = [vec!["commit".to_owned()], text::flag("--transactional-id", id), producer.into()].concat();
                Failure { exit: Exit::NeedsPerson, ..failure }
                    .hint(format!(
                        "to discard the rest: {}",
                        context.command("abort", &token::operand(argument, &token))
                    ))
                    .hint(format!("to publish whatever is left: {}", context.line(&by_id, &[])))
            }
            Exit::Unknown => {
                failure.hint("running this again is safe, and settles it if a broker was slow or out of reach")
            }
            _ => failure,
        })?;
        report.ended(&resolution, while_showing(WAITING, transaction.wait_for_markers()).await)
    }

    async fn by_id(&self, context: &Context<'_>, ending: Ending, id: &str) -> Result {
        let client = context.connect().await?;
        let admin = Admin::new(&client);
        let given = self.producer_id.zip(self.producer_epoch);
        let found = match describe(&admin, id).await {
            Err(error) if error.kind() == ErrorKind::Unsupported && given.is_none() => {
                let message = "brokers before Kafka 3.0 cannot tell a transaction's producer id and epoch";
                return Err(Failure::new(Exit::BadInput, message).hint("give --producer-id and --producer-epoch"));
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => None,
            found => found?,
        };
        let shown = found.as_ref().map(|found| (found.producer_id(), found.producer_epoch()));
        let (producer_id, epoch) = given.or(shown).ok_or_else(|| no_such_id(context, id))?;

        let mut transaction = resume_by_id(&client, id, producer_id, epoch);
        let mut plan = format!("{} transaction {id:?} of producer id {producer_id}, epoch {epoch}", ending.verb());
        if let Some(version) = self.protocol {
            transaction = transaction.protocol(version.into());
        }
        if let Some(found) = &found {
            // A live writer may begin another at the same epoch while the question waits for its answer.
            transaction = transaction.began_by(found.started_at().unwrap_or(UNIX_EPOCH));
            plan += &situation(found, (producer_id, epoch));
        }
        if ending == Ending::Commit {
            output::warn("only a prepared transaction is whole; if its writer had more to send, this commits a part");
        }
        if self.consent.dry_run {
            return rehearse(context, id, &plan, transaction.status().await);
        }
        self.confirm(&plan)?;
        let result = match ending {
            Ending::Commit => transaction.commit().await,
            Ending::Abort => transaction.abort().await,
        };
        let report = Report { context, id, producer: (producer_id, epoch) };
        let resolution = result.map_err(|error| report.failure(error))?;
        report.ended(&resolution, while_showing(WAITING, transaction.wait_for_markers()).await)
    }

    fn confirm(&self, plan: &str) -> Result {
        if self.consent.is_needed() {
            output::note(format_args!("This will {plan}."));
        }
        self.consent.ask("Go ahead?")
    }
}

impl Ending {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::Abort => "abort",
        }
    }
}

impl From<Version> for Protocol {
    fn from(version: Version) -> Self {
        match version {
            Version::V1 => Self::V1,
            Version::V2 => Self::V2,
        }
    }
}

async fn describe(admin: &Admin, id: &str) -> fencepost::Result<Option<TransactionDescription>> {
    Ok(admin.describe_transactions([id]).await.all()?.pop().flatten())
}

/// The end of a plan: what the coordinator holds, beside the producer id and epoch that are meant.
fn situation(found: &TransactionDescription, meant: (i64, i16)) -> String {
    let (state, shown) = (found.state(), (found.producer_id(), found.producer_epoch()));
    match found.started_at() {
        Some(start) if *state == TransactionState::Ongoing && shown == meant => {
            let partitions = text::count(found.partitions().len() as u64, "partition");
            format!(", open on {partitions} since {}", text::moment(start))
        }
        _ => format!(", if it is open; but the id is {state} at producer id {}, epoch {}", shown.0, shown.1),
    }
}

fn rehearse(context: &Context<'_>, id: &str, plan: &str, status: fencepost::Result<Resolution>) -> Result {
    let status = status?;
    let mut document = resolution::document(id, &status);
    document["dry_run"] = true.into();
    let would = if status.outcome() == Outcome::Open { "would" } else { "would try to" };
    context
        .output
        .result(format!("{would} {plan}\nat present {}", text::harmless(&resolution::sentence(&status))), &document);
    Ok(())
}

/// Prints what became of one transaction.
struct Report<'a> {
    context: &'a Context<'a>,
    id: &'a str,
    producer: (i64, i16),
}

impl Report<'_> {
    /// It did not end as asked, or that is not known.
    fn failure(&self, error: Error) -> Failure {
        let held = Held::new(self.context, &error, self.producer, error.outcome().unwrap_or(Outcome::Unknown));
        if let Some(mut document) = resolution::document_of_error(self.id, &error) {
            held.add_to(&mut document);
            self.context.output.document_if_none(&document);
        }
        held.advise(error.clone().into())
    }

    /// It ended as asked. That is success only once its markers are written: a coordinator skips the marker of a
    /// partition that has no leader, and readers there would wait for ever.
    fn ended(&self, resolution: &Resolution, markers: fencepost::Result<()>) -> Result {
        let line = format!("transaction {:?}: {}", self.id, resolution::sentence(resolution));
        let mut document = resolution::document(self.id, resolution);
        let Err(error) = markers else {
            self.context.output.result(text::harmless(&line), &document);
            return Ok(());
        };
        let held = Held::new(self.context, &error, self.producer, resolution.outcome());
        held.add_to(&mut document);
        document["error"] = error.to_string().into();
        self.context.output.result(text::harmless(&line), &document);
        let message = format!("transaction {:?} is {}, but may still hold readers back", self.id, resolution.outcome());
        Err(held.advise(Failure::new(Exit::NeedsPerson, message).hint(error.to_string())))
    }
}
