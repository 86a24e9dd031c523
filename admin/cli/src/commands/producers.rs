//! `fencepost describe-producers`.

use anstyle::Style;
use clap::{Args, value_parser};
use fencepost::Admin;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Exit, Failure, Result, incomplete};
use crate::output::{DOUBTFUL, Table, text, while_showing};

pub(super) const EXAMPLES: &str = "Example:\n  fencepost describe-producers --topic orders --partition 0";

#[derive(Debug, Args)]
pub(crate) struct Producers {
    /// The topic
    #[arg(long, value_name = "T")]
    topic: String,
    /// Only this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Ask this broker's replicas instead of the leaders
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    broker_id: Option<i32>,
}

impl Producers {
    pub(super) async fn run(self, context: &Context<'_>) -> Result {
        let admin = Admin::new(&context.connect().await?);
        let (topic, topics) = (&self.topic, admin.describe_topics([&self.topic]).await.all()?);
        let chosen = topics.iter().flat_map(|topic| topic.partitions()).filter(|partition| {
            self.partition.is_none_or(|index| index == partition.index())
                && self.broker_id.is_none_or(|node| partition.replicas().contains(&node))
        });
        let chosen: Vec<_> = chosen.map(|partition| (topic, partition.index())).collect();
        if chosen.is_empty() {
            let which = self.partition.map(|index| format!(" {index}")).unwrap_or_default();
            let place = self.broker_id.map(|node| format!(" on broker {node}")).unwrap_or_default();
            return Err(Failure::new(Exit::Failed, format!("topic {topic:?} has no partition{which}{place}")));
        }
        let asking = async {
            match self.broker_id {
                Some(node) => admin.describe_producers_on(node, chosen).await,
                None => admin.describe_producers(chosen).await,
            }
        };

        let heading =
            ["PARTITION", "PRODUCER ID", "EPOCH", "OPEN FROM", "SEQUENCE", "COORDINATOR EPOCH", "LAST TIMESTAMP"];
        let (mut table, mut documents, mut gaps) = (Table::new(heading), Vec::new(), Vec::new());
        for ((_, partition), producers) in while_showing("asking the brokers", asking).await {
            for found in producers.map_err(|error| gaps.push(error)).unwrap_or_default() {
                let (start, sequence) = (text::or_dash(found.start_offset()), text::or_dash(found.last_sequence()));
                let coordinator = text::or_dash(found.coordinator_epoch());
                let time = text::or_dash(found.last_timestamp().map(text::moment));
                let style = if found.start_offset().is_some() { DOUBTFUL } else { Style::new() };
                let (producer_id, epoch) = (found.producer_id(), found.producer_epoch());
                table.row(style, [&partition, &producer_id, &epoch, &start, &sequence, &coordinator, &time]);
                documents.push(json!({
                    "topic": topic,
                    "partition": partition,
                    "producer_id": producer_id,
                    "producer_epoch": epoch,
                    "start_offset": found.start_offset(),
                    "last_sequence": found.last_sequence(),
                    "last_timestamp": found.last_timestamp().and_then(text::epoch_millis),
                    "coordinator_epoch": found.coordinator_epoch(),
                }));
            }
        }
        context.output.result(table, &documents.into());
        incomplete("list", &gaps)
    }
}
