//! `fencepost salvage`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use fencepost::{Error, ErrorKind, OnSuperseded, Outcome, Resolution, SalvageProgress, Salvaged, Token, salvage};
use serde_json::{Value, json};

use super::held::Held;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, text};
use crate::{arguments, token};

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost salvage @token --dry-run
  fencepost salvage @token --yes
  fencepost salvage @token --superseded leave-out --yes";

/// How often a long salvage says how far it is.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
pub(crate) struct Salvage {
    #[arg(help = token::HELP)]
    token: String,
    /// What to do about records whose keys have newer committed values
    #[arg(long, value_name = "WHAT", default_value = "refuse")]
    superseded: Superseded,
    /// How long the cluster keeps a group's offsets, and so a receipt of format 1 [default: its offsets.retention.minutes, or 1d]
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    receipt_retention: Option<Duration>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Superseded {
    /// Publish nothing
    Refuse,
    /// Republish only the other records
    LeaveOut,
    /// Republish them all, behind the newer values
    Publish,
}

impl Salvage {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let token = token::read(&self.token)?;
        let client = context.connect().await?;
        let on_superseded = match self.superseded {
            Superseded::Refuse => OnSuperseded::Refuse,
            Superseded::LeaveOut => OnSuperseded::LeaveOut,
            Superseded::Publish => OnSuperseded::Publish,
        };
        let mut salvager = salvage(&client, &token).on_superseded(on_superseded).on_progress(progress_printer());
        if let Some(retention) = self.receipt_retention {
            salvager = salvager.receipt_retention(retention);
        }
        let summary = token::summary(&token);
        let failed = |error| self.failure(context, &token, error);

        let mut planned = None;
        if self.consent.dry_run || self.consent.is_needed() {
            planned = Some(salvager.dry_run().await.map_err(failed)?);
        }
        let salvaged = match planned {
            // Nothing will be published, so there is nothing to ask. The receipt and the markers are still seen to.
            Some(done @ (Salvaged::AlreadyRepublished | Salvaged::AlreadyPartlyRepublished { .. })) => {
                if self.consent.dry_run { done } else { salvager.await.map_err(failed)? }
            }
            Some(planned) if self.consent.dry_run => {
                let document = self.success(&token, planned);
                context.output.result(format!("would {}", plan(planned, &summary)), &document);
                return Ok(());
            }
            Some(planned) => {
                output::note(format_args!("This will {}.", plan(planned, &summary)));
                if planned != Salvaged::Committed {
                    output::warn("a transaction that was aborted on purpose looks the same as one that timed out");
                }
                self.consent.ask("Go ahead?")?;
                salvager.await.map_err(failed)?
            }
            None => salvager.await.map_err(failed)?,
        };
        let line = match salvaged {
            Salvaged::Committed => format!("{summary}, is committed, so nothing was copied"),
            Salvaged::Republished => format!("republished {summary}"),
            Salvaged::PartlyRepublished { left_out } if left_out == token.record_count() => {
                format!("{summary}, has only superseded records, so nothing was copied")
            }
            Salvaged::PartlyRepublished { left_out } => format!("republished {summary}, {}", without(left_out)),
            Salvaged::AlreadyPartlyRepublished { left_out } => {
                format!("{summary}, is already republished, {}", without(left_out))
            }
            _ => format!("{summary}, is already republished"),
        };
        context.output.result(text::harmless(&line), &self.success(&token, salvaged));
        Ok(())
    }

    fn success(&self, token: &Token, salvaged: Salvaged) -> Value {
        let mut document = self.document(token, &salvaged.to_string());
        if let Salvaged::PartlyRepublished { left_out } | Salvaged::AlreadyPartlyRepublished { left_out } = salvaged {
            document["left_out"] = left_out.into();
        }
        document
    }

    fn document(&self, token: &Token, outcome: &str) -> Value {
        let (id, records) = (token.transactional_id(), token.record_count());
        let mut document = json!({ "transactional_id": id, "outcome": outcome, "records": records });
        if self.consent.dry_run {
            document["dry_run"] = true.into();
        }
        document
    }

    fn failure(&self, context: &Context<'_>, token: &Token, error: Error) -> Failure {
        let failure = Failure::from(error.clone());
        if Resolution::from_error(&error).is_some_and(|resolution| !resolution.held_partitions().is_empty()) {
            return self.held_back(context, token, &error);
        }
        let (outcome, failure) = match (error.kind(), error.outcome(), failure.exit) {
            (ErrorKind::Refused, ..) if !token.has_offsets() => {
                let operand = token::operand(&self.token, token);
                let command = |what| context.command(&format!("salvage --superseded {what}"), &operand);
                return failure
                    .hint(format!("to leave them out: {}", command("leave-out")))
                    .hint(format!("to publish them anyway: {}", command("publish")));
            }
            (ErrorKind::Lost, ..) => ("lost", Failure { exit: Exit::NeedsPerson, ..failure }),
            (_, Some(Outcome::Torn), _) => ("torn", failure),
            (.., Exit::Unknown) => ("unknown", failure.hint("running this again is safe, and may settle it")),
            _ => return failure,
        };
        let mut document = self.document(token, outcome);
        let likely = Resolution::from_error(&error).and_then(Resolution::likely);
        document["likely"] = likely.map(|likely| likely.to_string()).into();
        document["error"] = error.to_string().into();
        context.output.document_if_none(&document);
        failure
    }

    /// Reports a marker that is missing: the transaction's own, or that of its copies.
    fn held_back(&self, context: &Context<'_>, token: &Token, error: &Error) -> Failure {
        let (outcome, held) = match error.outcome() {
            Some(outcome @ (Outcome::Committed | Outcome::Aborted)) => {
                let producer = (token.producer_id(), token.producer_epoch());
                (outcome.to_string(), Held::new(context, error, producer, outcome))
            }
            _ => (Salvaged::Republished.to_string(), Held::of(context, error)),
        };
        let mut document = self.document(token, &outcome);
        document["error"] = error.to_string().into();
        held.add_to(&mut document);
        context.output.document_if_none(&document);
        held.advise(Failure::from(error.clone())).hint("then run this again")
    }
}

fn plan(planned: Salvaged, summary: &str) -> String {
    match planned {
        Salvaged::Committed => format!("commit {summary}, if it is still open, or republish it if it times out first"),
        Salvaged::PartlyRepublished { left_out } => {
            format!("republish the aborted {summary}, at new offsets, {}", without(left_out))
        }
        _ => format!("republish the aborted {summary}, at new offsets"),
    }
}

fn without(left_out: u64) -> String {
    format!("without the {left_out} superseded")
}

/// Prints whole lines, and not only on a terminal, so that a job's log also shows why a salvage takes long.
fn progress_printer() -> impl Fn(SalvageProgress) + Send + Sync {
    let printed_at = Mutex::new(Instant::now());
    move |progress| {
        if let Ok(mut printed_at) = printed_at.lock()
            && printed_at.elapsed() >= PROGRESS_INTERVAL
        {
            *printed_at = Instant::now();
            output::note(progress);
        }
    }
}
