//! `fencepost produce`.

mod feed;
mod lines;
mod progress;
mod resumable;
mod transactional;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use fencepost::{Client, Compression, Producer, Topic};
use serde_json::json;

use crate::arguments;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::interrupts::Interrupts;
use crate::output::{self, text};
use feed::{Shape, Tally};
use lines::Lines;

pub(super) const EXAMPLES: &str = "\
Examples:
  fencepost produce orders orders.txt --key-separator :
  fencepost produce orders orders.txt --transactional-id import-7
  fencepost produce orders orders.txt --transactional-id import-7 --prepare > token
  fencepost produce orders orders.txt --transactional-id import-7 --resumable";

/// The producer's own default for `max.request.size`.
const RECORD_BYTES: usize = 1 << 20;

#[derive(Debug, Args)]
pub(crate) struct Produce {
    /// The topic to write to
    topic: String,
    /// The lines to write [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    shape: Shape,
    /// none, gzip, snappy, lz4 or zstd [default: none]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// Write all of the input as one transaction, or none of it. Fences the id's present writer
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Option<String>,
    /// When the broker aborts the transaction [default: 60s, or 15m with --prepare]
    #[arg(long, value_name = "DURATION", requires = "transactional_id", value_parser = arguments::duration)]
    transaction_timeout: Option<Duration>,
    /// Leave the transaction open, and print the token that commits it
    #[arg(long, requires = "transactional_id")]
    prepare: bool,
    /// Commit in parts, with the place in FILE: after any failure the same command goes on, and each line lands once
    #[arg(long, requires = "transactional_id", conflicts_with = "prepare")]
    resumable: bool,
    /// The lines of each part [default: 10000]
    #[arg(long, value_name = "N", requires = "resumable", value_parser = value_parser!(u64).range(1..))]
    commit_every: Option<u64>,
}

impl Produce {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        self.shape.check()?;
        // A shared file may name the id of a running service, which using it would fence.
        if let (None, Some(id)) = (&self.transactional_id, context.config.transactional_id()) {
            let failure = Failure::new(Exit::BadInput, format!("the configuration sets transactional.id to {id:?}"));
            return Err(
                failure.hint("give --transactional-id to write in a transaction, or -X transactional.id= not to")
            );
        }
        let limit = self.shape.line_limit(context.config.max_record_bytes().unwrap_or(RECORD_BYTES));
        if let (Some(id), true) = (&self.transactional_id, self.resumable) {
            let file = resumable::open(self.file.as_deref())?;
            let (client, topic) = self.connect(context).await?;
            return self.resumably(context, (&client, &topic), id, (file, limit)).await;
        }
        let lines = Lines::open(self.file.as_deref(), limit)?;
        let (client, topic) = self.connect(context).await?;
        match &self.transactional_id {
            Some(id) => self.in_transaction(context, &client, &topic, id, lines).await,
            None => self.plainly(context, &client, &topic, lines).await,
        }
    }

    async fn connect(&self, context: &Context<'_>) -> Result<(Client, Topic)> {
        let client = context.connect().await?;
        let topic = context.topic(&client, &self.topic).await?;
        if let Some(partition) = self.shape.partition.filter(|partition| *partition >= topic.partition_count()) {
            let (name, count) = (topic.name(), topic.partition_count());
            let message = format!("topic {name:?} has no partition {partition}: it has {count}, numbered from 0");
            return Err(Failure::new(Exit::Failed, message));
        }
        Ok((client, topic))
    }

    async fn plainly(&self, context: &Context<'_>, client: &Client, topic: &Topic, mut lines: Lines) -> Result {
        let mut builder = Producer::builder(client).delivery_timeout(context.timeout()).config(&context.config);
        if let Some(codec) = self.compression {
            builder = builder.compression(codec);
        }
        let producer = builder.build().await?;
        let (mut interrupts, mut tally) = (Interrupts::catch()?, Tally::default());
        let feeding = self.shape.feed(&mut lines, &mut tally, async |record| producer.send(topic, record).await);
        let fed = interrupts.during(feeding).await.flatten();
        // The deliveries repeat whatever the flush reports, and know their lines.
        let settled = interrupts.during(async { tokio::join!(producer.flush(), tally.settle()).1 }).await;

        let (stored, in_doubt) = (tally.stored, tally.in_doubt + tally.unanswered());
        let mut document = json!({ "topic": topic.name(), "records": stored });
        let mut failures = [fed, settled, tally.check()].into_iter().filter_map(Result::err).collect::<Vec<_>>();
        let Some(mut failure) = failures.pop() else {
            context.output.result(format!("wrote {} to {:?}", text::count(stored, "record"), topic.name()), &document);
            return Ok(());
        };
        failures.iter().for_each(output::report);
        (document["in_doubt"], document["error"]) = (in_doubt.into(), failure.message.as_str().into());
        context.output.document_if_none(&document);
        let mut state = format!("stored: {}", text::count(stored, "line"));
        if in_doubt > 0 {
            (state, failure.exit) = (format!("{state}, and perhaps {in_doubt} more"), Exit::Unknown);
        }
        Err(failure.hint(state).hint("with --transactional-id, all of the input is written or none of it"))
    }
}
