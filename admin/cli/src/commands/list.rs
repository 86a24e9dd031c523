//! `fencepost list`.

use std::time::Duration;

use anstyle::Style;
use clap::Args;
use fencepost::{Admin, Error, ErrorKind, ListedTransaction, TransactionFilter, TransactionState};
use serde_json::{Value, json};

use crate::arguments;
use crate::context::Context;
use crate::failure::{Failure, Result, incomplete};
use crate::output::{DOUBTFUL, Table, while_showing};

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost list --state Ongoing --older-than 5m
  fencepost list --prefix billing- --json";

#[derive(Debug, Args)]
pub(crate) struct List {
    /// Only ids in this state, such as Ongoing; may be repeated
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = state)]
    state: Vec<TransactionState>,
    /// Only ids that begin with this
    #[arg(long, value_name = "P")]
    prefix: Option<String>,
    /// Only unfinished transactions that began longer ago than this
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    older_than: Option<Duration>,
    /// --older-than in milliseconds; a negative number keeps all
    #[arg(long, value_name = "MS", allow_negative_numbers = true, conflicts_with = "older_than")]
    duration_filter: Option<i64>,
    /// Only ids that this regular expression matches as a whole. Needs Kafka 4.1
    #[arg(long, value_name = "RE")]
    transactional_id_pattern: Option<String>,
}

impl List {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let mut filter = self.state.into_iter().fold(TransactionFilter::new(), TransactionFilter::state);
        filter = filter.prefix(self.prefix.unwrap_or_default());
        let millis = self.duration_filter.and_then(|millis| u64::try_from(millis).ok());
        if let Some(age) = self.older_than.or(millis.map(Duration::from_millis)) {
            filter = filter.older_than(age);
        }
        if let Some(pattern) = self.transactional_id_pattern.filter(|pattern| !pattern.is_empty()) {
            filter = filter.pattern(pattern);
        }
        let admin = Admin::new(&context.connect().await?);
        let list = while_showing("asking the coordinators", admin.list_transactions(filter)).await;
        fail_if_hopeless(list.transactions(), list.gaps())?;

        let mut table = Table::new(["TRANSACTIONAL ID", "STATE", "PRODUCER ID", "COORDINATOR"]);
        for found in list.transactions() {
            let cells: [&dyn std::fmt::Display; 4] =
                [&found.transactional_id(), found.state(), &found.producer_id(), &found.coordinator()];
            table.row(style(found.state()), cells);
        }
        context.output.result(table, &list.transactions().iter().map(document).collect());
        incomplete("list", list.gaps())
    }
}

/// Fails if nothing was listed for a reason that asking again will not change.
pub(super) fn fail_if_hopeless(listed: &[ListedTransaction], gaps: &[Error]) -> Result {
    match gaps.first().filter(|_| listed.is_empty()) {
        Some(gap) if gap.kind() == ErrorKind::Unsupported => {
            Err(Failure::from(gap.clone()).hint("listing needs Kafka 3.0, and a pattern Kafka 4.1"))
        }
        Some(gap) if gap.kind() == ErrorKind::InvalidInput => Err(gap.clone().into()),
        _ => Ok(()),
    }
}

pub(super) fn style(state: &TransactionState) -> Style {
    if state.is_unfinished() { DOUBTFUL } else { Style::new() }
}

fn document(found: &ListedTransaction) -> Value {
    json!({
        "transactional_id": found.transactional_id(),
        "producer_id": found.producer_id(),
        "state": found.state().to_string(),
        "coordinator": found.coordinator(),
    })
}

/// Takes `PrepareCommit`, `prepare-commit` and `PREPARE_COMMIT` alike.
fn state(text: &str) -> Result<TransactionState, String> {
    use TransactionState::*;
    let known = [Empty, Ongoing, PrepareCommit, PrepareAbort, CompleteCommit, CompleteAbort, PrepareEpochFence];
    let found = known.iter().find(|state| state.to_string().eq_ignore_ascii_case(&text.replace(['-', '_'], "")));
    found.cloned().ok_or_else(|| format!("expected one of {}", known.map(|state| state.to_string()).join(", ")))
}
