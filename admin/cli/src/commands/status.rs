//! `fencepost status`.

use std::collections::HashMap;

use anstyle::Style;
use clap::Args;
use fencepost::{Finding, Outcome, PartitionFinding, Resolution, Token, resume};
use serde_json::{Value, json};

use super::resolution;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{STRONG, Table, text};
use crate::token;

pub(super) const EXAMPLES: &str = "Example:\n  fencepost status @token";

#[derive(Debug, Args)]
pub(crate) struct Status {
    #[arg(help = token::HELP)]
    token: String,
}

impl Status {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let token = token::read(&self.token)?;
        let resolution = resume(&context.connect().await?, &token).status().await?;
        context.output.result(describe(&token, &resolution), &document(&token, &resolution));
        if resolution.outcome() == Outcome::Aborted && !token.has_offsets() {
            let command = context.command("salvage --dry-run", &token::operand(&self.token, &token));
            context
                .output
                .prose(format_args!("\nTo see whether its records have been republished, or can be:\n  {command}"));
        }
        let lacks_marker = resolution.partitions().iter().any(|found| found.finding() == Finding::Unmarked);
        if lacks_marker && matches!(resolution.outcome(), Outcome::Committed | Outcome::Aborted) {
            let verb = if resolution.outcome() == Outcome::Committed { "commit" } else { "abort" };
            let command = context.command(verb, &token::operand(&self.token, &token));
            let advice = "Readers wait where its marker is missing. To wait for it, and write it if it was lost:";
            context.output.prose(format_args!("\n{advice}\n  {command}"));
        }
        let exit = match resolution.outcome() {
            Outcome::Committed | Outcome::Aborted | Outcome::Open => return Ok(()),
            Outcome::Torn => Exit::NeedsPerson,
            _ => Exit::Unknown,
        };
        Err(Failure::new(
            exit,
            format!("transaction {:?}: {}", token.transactional_id(), resolution::sentence(&resolution)),
        ))
    }
}

/// What each of the token's partitions shows, in the token's order.
fn findings<'a>(token: &Token, resolution: &'a Resolution) -> Vec<Option<&'a PartitionFinding>> {
    let found = resolution.partitions().iter().map(|found| ((found.topic(), found.partition()), found));
    let found: HashMap<_, _> = found.collect();
    token.partitions().iter().map(|written| found.get(&(written.topic(), written.partition())).copied()).collect()
}

fn describe(token: &Token, resolution: &Resolution) -> String {
    let mut facts = vec![
        ("Holds", token::summary(token)),
        ("Outcome", resolution::sentence(resolution)),
        (
            "Writer",
            format!(
                "producer id {}, epoch {}, protocol {}",
                token.producer_id(),
                token.producer_epoch(),
                token.protocol()
            ),
        ),
        ("Cluster", token.cluster_id().to_owned()),
        ("Prepared", text::moment(token.prepared_at())),
    ];
    if resolution.outcome() == Outcome::Open {
        facts.push(("Times out", text::moment(token.expires_at())));
    }
    let line = |(name, fact): &(&str, String)| format!("{STRONG}{name:<11}{STRONG:#}{}", text::harmless(fact));
    let facts = facts.iter().map(line).collect::<Vec<_>>().join("\n");

    let mut table = Table::new(["TOPIC", "PARTITION", "OFFSETS", "RECORDS", "MISSING", "LOG"]);
    for (written, finding) in token.partitions().iter().zip(findings(token, resolution)) {
        let offsets = written.offsets().map_or("-".to_owned(), |range| format!("{}-{}", range.start(), range.end()));
        let missing = text::or_dash(finding.map(PartitionFinding::missing_records));
        let finding = text::or_dash(finding.map(PartitionFinding::finding));
        table.row(
            Style::new(),
            [&written.topic(), &written.partition(), &offsets, &written.record_count(), &missing, &finding],
        );
    }
    if token.partitions().is_empty() { facts } else { format!("{facts}\n\n{table}") }
}

fn document(token: &Token, resolution: &Resolution) -> Value {
    let partitions = token.partitions().iter().zip(findings(token, resolution)).map(|(written, finding)| {
        json!({
            "topic": written.topic(),
            "partition": written.partition(),
            "first_offset": written.offsets().map(|range| *range.start()),
            "last_offset": written.offsets().map(|range| *range.end()),
            "records": written.record_count(),
            "finding": finding.map(|found| found.finding().to_string()),
            "missing_records": finding.map_or(0, PartitionFinding::missing_records),
        })
    });
    let mut document = resolution::document(token.transactional_id(), resolution);
    document["partitions"] = partitions.collect();
    document["cluster_id"] = token.cluster_id().into();
    document["producer_id"] = token.producer_id().into();
    document["producer_epoch"] = token.producer_epoch().into();
    document["protocol"] = token.protocol().to_string().into();
    document["records"] = token.record_count().into();
    document["has_offsets"] = token.has_offsets().into();
    document["prepared_at_ms"] = text::epoch_millis(token.prepared_at()).into();
    document["expires_at_ms"] = text::epoch_millis(token.expires_at()).into();
    document
}
