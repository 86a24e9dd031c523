//! `fencepost topic`.

use clap::{Args, Subcommand, value_parser};
use fencepost::{Admin, NewTopic};
use serde_json::json;

use crate::arguments;
use crate::context::Context;
use crate::failure::Result;
use crate::output::text;

pub(super) const EXAMPLES: &str =
    "Example:\n  fencepost topic create orders --partitions 6 --config retention.ms=86400000";

#[derive(Debug, Subcommand)]
pub(crate) enum Topic {
    /// Create a topic, and wait until every broker knows it
    #[command(after_help = EXAMPLES)]
    Create(Create),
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

impl Topic {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        match self {
            Self::Create(command) => command.run(context).await,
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
