//! `fencepost consume`.

mod group;

use std::io::{self, IsTerminal};

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum, value_parser};
use fencepost::{Assignment, Batch, Config, Consumer, Error, ErrorClass, Isolation, OutOfRange, Start};

use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::obstacles::{Obstacles, PATIENCE, say_what_is_held};
use crate::output::{self, text};
use crate::record_json::Printed;

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost consume orders --until-end
  fencepost consume orders --group audit
  fencepost consume orders --partition 2 --offset 1500 --count 10 --json";

#[derive(Debug, Args)]
pub(crate) struct Consume {
    /// The topic to read
    topic: String,
    /// Read only this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where each partition starts: an offset, beginning or end [default: beginning]
    #[arg(long, value_parser = start)]
    offset: Option<Start>,
    /// Share the topic with this group's members, start at its offsets, and commit what is printed
    #[arg(long, conflicts_with_all = ["partition", "offset"], value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Which records of transactions are shown [default: read_committed]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    isolation: Option<Level>,
    /// Stop after what was readable at the start
    #[arg(long)]
    until_end: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Level {
    #[value(alias = "read-committed")]
    ReadCommitted,
    #[value(alias = "read-uncommitted")]
    ReadUncommitted,
}

impl Consume {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let client = context.connect().await?;
        let topic = context.topic(&client, &self.topic).await?;
        let isolation = self.isolation(&context.config);
        let mut builder = Consumer::builder(&client).config(&context.config).isolation(isolation);
        if let Some(group) = &self.group {
            return self.in_group(context, &client, builder, (group, topic)).await;
        }
        if self.offset.is_some() {
            builder = builder.on_out_of_range(OutOfRange::Fail);
        }
        let topic = topic.name();
        let assignment = self.partition.map_or(Assignment::topic(topic), |index| Assignment::partition(topic, index));
        let assignment = assignment.start(self.offset.unwrap_or_default());
        let mut consumer = builder.until_end(self.until_end).assign([assignment]).await?;

        let (mut left, mut obstacles) = (self.count.unwrap_or(u64::MAX), Obstacles::default());
        let can_be_held = isolation == Isolation::ReadCommitted;
        let mut looks = tokio::time::interval(PATIENCE);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while left > 0 && !context.output.is_broken() {
            let received = tokio::select! {
                received = consumer.recv() => received,
                _ = looks.tick(), if can_be_held => {
                    obstacles.look(&consumer);
                    continue;
                }
            };
            match received {
                Ok(Some(batch)) => left -= print(context, &batch, left)?,
                Ok(None) if can_be_held => return say_what_is_held(&consumer).await,
                Ok(None) => break,
                Err(error) if self.outlives(&error) => output::warn(error),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// A reader with no end in sight outlives an outage.
    fn outlives(&self, error: &Error) -> bool {
        error.class() == ErrorClass::Retriable && !self.until_end && self.count.is_none()
    }

    fn isolation(&self, config: &Config) -> Isolation {
        match self.isolation {
            Some(Level::ReadCommitted) => Isolation::ReadCommitted,
            Some(Level::ReadUncommitted) => Isolation::ReadUncommitted,
            None => config.isolation().unwrap_or_default(),
        }
    }
}

/// Prints at most `limit` records, and returns how many.
fn print(context: &Context<'_>, batch: &Batch, limit: u64) -> Result<u64> {
    let count = limit.min(batch.len() as u64);
    let (mut lines, for_terminal) = (Vec::new(), io::stdout().is_terminal());
    for record in batch.records().take(count as usize) {
        let value = record.value().unwrap_or_default();
        if context.output.json {
            let line = serde_json::to_string(&Printed::new(batch, record));
            let line = line.map_err(|error| Failure::new(Exit::Failed, format!("cannot print a record: {error}")))?;
            lines.extend_from_slice(text::harmless_json(&line).as_bytes());
        } else if for_terminal {
            lines.extend_from_slice(text::harmless(&String::from_utf8_lossy(value)).as_bytes());
        } else {
            lines.extend_from_slice(value);
        }
        lines.push(b'\n');
    }
    context.output.raw(&lines);
    Ok(count)
}

fn start(text: &str) -> Result<Start, &'static str> {
    match text.to_lowercase().as_str() {
        "beginning" | "earliest" => Ok(Start::Beginning),
        "end" | "latest" => Ok(Start::End),
        number => {
            let offset = number.parse().ok().filter(|offset| *offset >= 0);
            offset.map(Start::Offset).ok_or("expected beginning, end, or an offset of 0 or more")
        }
    }
}
