//! `fencepost salvage`.

use std::time::Duration;

use clap::Args;
use fencepost::{Error, ErrorKind, Outcome, Resolution, Salvaged, Token, resume, salvage};
use serde_json::{Value, json};

use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, text};
use crate::{arguments, token};

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost salvage @token --dry-run
  fencepost salvage @token --yes";

#[derive(Debug, Args)]
pub(crate) struct Salvage {
    #[arg(help = token::HELP)]
    token: String,
    /// Also republish to compacted topics, where a copy replaces any newer value of its key
    #[arg(long)]
    allow_compacted: bool,
    /// How long the cluster keeps a group's offsets [default: its offsets.retention.minutes, or 1d]
    #[arg(long, value_name = "DURATION", value_parser = arguments::duration)]
    receipt_retention: Option<Duration>,
    #[command(flatten)]
    consent: Consent,
}

impl Salvage {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let token = token::read(&self.token)?;
        let client = context.connect().await?;
        let mut salvager = salvage(&client, &token).allow_compacted(self.allow_compacted);
        if let Some(retention) = self.receipt_retention {
            salvager = salvager.receipt_retention(retention);
        }
        let (summary, failed) = (token::summary(&token), |error| self.failure(context, &token, error));

        let mut planned = None;
        if self.consent.dry_run || self.consent.is_needed() {
            planned = Some(salvager.dry_run().await.map_err(failed)?);
        }
        let salvaged = match planned {
            // There is nothing to do, and so nothing to ask.
            Some(done @ Salvaged::AlreadyRepublished) => done,
            Some(planned) if self.consent.dry_run => {
                let document = self.document(&token, &planned.to_string());
                context.output.result(format!("would {}", plan(planned, &summary)), &document);
                return Ok(());
            }
            Some(planned) => {
                output::note(format_args!("This will {}.", plan(planned, &summary)));
                if planned == Salvaged::Republished {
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
            _ => format!("{summary}, is already republished"),
        };
        context.output.result(text::harmless(&line), &self.document(&token, &salvaged.to_string()));
        if salvaged == Salvaged::Committed {
            resume(&client, &token).wait_for_markers().await.unwrap_or_else(output::warn);
        }
        Ok(())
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
        let (outcome, failure) = match (error.kind(), error.outcome(), failure.exit) {
            (ErrorKind::Refused, ..) if !token.has_offsets() => {
                return failure.hint("to accept that risk, see --allow-compacted and --receipt-retention");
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
}

fn plan(planned: Salvaged, summary: &str) -> String {
    match planned {
        Salvaged::Committed => format!("commit {summary}, if it is still open, or republish it if it times out first"),
        _ => format!("republish the aborted {summary}, at new offsets"),
    }
}
