//! `fencepost describe`.

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use fencepost::{Admin, ErrorKind, TransactionDescription, TransactionState};
use serde_json::{Value, json};

use super::list::style;
use crate::context::Context;
use crate::failure::{self, Exit, Failure, Result};
use crate::output::{Table, text};

pub(super) const EXAMPLES: &str = "Example:\n  fencepost describe billing-0 billing-1";

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub(crate) struct Describe {
    /// The transactional ids
    #[arg(group = "which", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// One more id
    #[arg(long, group = "which", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Vec<String>,
}

impl Describe {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let admin = Admin::new(&context.connect().await?);
        let mut table =
            Table::new(["TRANSACTIONAL ID", "STATE", "PRODUCER ID", "EPOCH", "AGE", "TIMES OUT", "PARTITIONS"]);
        let (mut documents, mut failures) = (Vec::new(), Vec::new());
        for (id, found) in admin.describe_transactions(self.ids.iter().chain(&self.transactional_id)).await {
            match found {
                Ok(Some(found)) => {
                    let (age, left) = (age(&found).map(text::duration), times_out(&found));
                    let [age, left] = [age, left].map(|text| text.unwrap_or_else(|| "-".to_owned()));
                    let partitions =
                        text::partitions(found.partitions().iter().map(|(topic, index)| (&**topic, *index)));
                    let (state, producer_id, epoch) = (found.state(), found.producer_id(), found.producer_epoch());
                    table.row(style(state), [&id, state, &producer_id, &epoch, &age, &left, &partitions]);
                    documents.push(document(&id, &found));
                }
                Ok(None) => failures.push(no_such_id(context, &id)),
                Err(error) if error.kind() == ErrorKind::Unsupported => failures.push(
                    Failure::from(error).hint("it needs Kafka 3.0; `describe-producers` and `stuck` work on 2.8"),
                ),
                Err(error) => failures.push(error.into()),
            }
        }
        if !documents.is_empty() {
            context.output.prose(table);
        }
        context.output.document_if_none(&documents.into());
        failure::all(failures)
    }
}

pub(super) fn no_such_id(context: &Context<'_>, id: &str) -> Failure {
    Failure::new(Exit::Failed, format!("transactional id {id:?} does not exist"))
        .hint(format!("to see those that do: {}", context.line(&["list"], &[])))
}

/// How long an unfinished transaction has been going.
pub(super) fn age(found: &TransactionDescription) -> Option<std::time::Duration> {
    Some(found.started_at().filter(|_| found.state().is_unfinished())?.elapsed().unwrap_or_default())
}

/// When the coordinator aborts an open transaction.
pub(super) fn times_out(found: &TransactionDescription) -> Option<String> {
    let left = found.timeout().checked_sub(age(found).filter(|_| *found.state() == TransactionState::Ongoing)?);
    Some(left.map_or("any moment now".to_owned(), |left| format!("in {}", text::duration(left))))
}

fn document(id: &str, found: &TransactionDescription) -> Value {
    let partition = |(topic, partition): &(String, i32)| json!({ "topic": topic, "partition": partition });
    json!({
        "transactional_id": id,
        "producer_id": found.producer_id(),
        "producer_epoch": found.producer_epoch(),
        "state": found.state().to_string(),
        "timeout_ms": found.timeout().as_millis() as u64,
        "started_at_ms": found.started_at().and_then(text::epoch_millis),
        "partitions": found.partitions().iter().map(partition).collect::<Value>(),
    })
}
