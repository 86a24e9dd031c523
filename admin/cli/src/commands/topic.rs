//! `fencepost topic`.

use anstyle::Style;
use clap::{Args, Subcommand, value_parser};
use fencepost::{Admin, NewTopic, OffsetQuery, TopicDescription};
use serde_json::json;

use crate::arguments;
use crate::consent::Consent;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Table, text};

pub(super) const EXAMPLES: &str =
    "Example:\n  fencepost topic create orders --partitions 6 --config retention.ms=86400000";

#[derive(Debug, Subcommand)]
pub(crate) enum Topic {
    /// Create a topic, and wait until every broker knows it
    #[command(after_help = EXAMPLES)]
    Create(Create),
    /// List the topics
    #[command(after_help = "Example:\n  fencepost topic list --internal")]
    List(List),
    /// Delete a topic and its records, and wait until no broker lists it
    #[command(after_help = "Example:\n  fencepost topic delete orders --dry-run")]
    Delete(Delete),
}

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// The topic's name
    topic: String,
    /// How many partitions [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas of each [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of the topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = arguments::pair)]
    config: Vec<(String, String)>,
}

#[derive(Debug, Args)]
pub(crate) struct List {
    /// Also Kafka's own topics, such as __consumer_offsets
    #[arg(long)]
    internal: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Delete {
    /// The topic's name
    topic: String,
    #[command(flatten)]
    consent: Consent,
}

impl Topic {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        match self {
            Self::Create(command) => command.run(context).await,
            Self::List(command) => command.run(context).await,
            Self::Delete(command) => command.run(context).await,
        }
    }
}

impl Create {
    async fn run(self, context: &Context<'_>) -> Result {
        let name = self.topic;
        let mut topic =
            self.config.into_iter().fold(NewTopic::new(&name), |topic, (key, value)| topic.config(key, value));
        if let Some(count) = self.partitions {
            topic = topic.partitions(count);
        }
        if let Some(count) = self.replication_factor {
            topic = topic.replication_factor(count);
        }
        let client = context.connect().await?;
        Admin::new(&client).create_topic(topic).await?;
        // The topic exists now, even for a principal that may not look at it.
        let partitions = client.topic(&name).await.map(|topic| topic.partition_count()).ok().or(self.partitions);
        let size = partitions.map(|count| format!(" with {}", text::count(count as u64, "partition")));
        let line = format!("created topic {name:?}{}", size.unwrap_or_default());
        context.output.result(line, &json!({ "topic": name, "partitions": partitions }));
        Ok(())
    }
}

impl List {
    async fn run(self, context: &Context<'_>) -> Result {
        let topics = Admin::new(&context.connect().await?).list_topics().await?;
        let (mut table, mut documents) = (Table::new(["TOPIC", "PARTITIONS", "REPLICAS"]), Vec::new());
        for topic in topics.iter().filter(|topic| self.internal || !topic.is_internal()) {
            let partitions = topic.partitions().len();
            let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min().unwrap_or(0);
            table.row(Style::new(), [&topic.name(), &partitions, &replicas]);
            documents.push(json!({ "topic": topic.name(), "partitions": partitions, "replication_factor": replicas }));
        }
        context.output.result(table, &documents.into());
        Ok(())
    }
}

impl Delete {
    async fn run(self, context: &Context<'_>) -> Result {
        let (name, admin) = (&self.topic, Admin::new(&context.connect().await?));
        let topic = admin.describe_topics([name]).await.all()?.remove(0);
        if topic.is_internal() {
            let message =
                format!("topic {name:?} is Kafka's own, and the cluster's groups or transactions are kept in it");
            return Err(Failure::new(Exit::Refused, message));
        }
        let document = json!({ "topic": name, "deleted": !self.consent.dry_run });
        if self.consent.dry_run {
            context.output.result(format!("would {}", plan(&admin, &topic).await), &document);
            return Ok(());
        }
        if self.consent.is_needed() {
            output::note(format_args!("This will {}.", plan(&admin, &topic).await));
        }
        self.consent.ask("Go ahead?")?;
        admin.delete_topics([name]).await.all()?;
        context.output.result(format!("deleted topic {name:?}"), &document);
        Ok(())
    }
}

async fn plan(admin: &Admin, topic: &TopicDescription) -> String {
    let led: Vec<_> = topic.partitions().iter().filter(|partition| partition.leader().is_some()).collect();
    let sum = async |query| {
        let offsets = admin.list_offsets(led.iter().map(|partition| (topic.name(), partition.index())), query).await;
        Some(offsets.all().ok()?.into_iter().flatten().fold(0, i64::saturating_add))
    };
    let held = sum(OffsetQuery::HighWatermark).await.zip(sum(OffsetQuery::LogStart).await);
    let held = held.filter(|_| led.len() == topic.partitions().len());
    let held = held.map(|(ends, starts)| format!(" and up to {}", text::count(ends.abs_diff(starts), "record")));
    let partitions = text::count(topic.partitions().len() as u64, "partition");
    format!("delete topic {:?} for good, with {partitions}{}", topic.name(), held.unwrap_or_default())
}
