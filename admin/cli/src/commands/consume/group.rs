//! `fencepost consume --group`: only what has been printed is committed.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use fencepost::{Batch, Client, Consumer, ConsumerBuilder, ErrorClass, Isolation};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Consume, Obstacles, PATIENCE, print, say_what_is_held};
use crate::commands::produce::interrupts::Interrupts;
use crate::context::Context;
use crate::failure::{Exit, Failure, Result};
use crate::output;

/// How often a member that waits for the end commits, and looks at the group's offsets.
const PACE: Duration = Duration::from_millis(100);

impl Consume {
    pub(super) async fn in_group(
        &self,
        context: &Context<'_>,
        client: &Client,
        builder: ConsumerBuilder,
        group: &str,
    ) -> Result {
        let mut builder = builder.group(group).auto_commit(true).until_end(self.until_end);
        let mut ends = Vec::new();
        if self.until_end {
            // The consumer finds its own ends later, so it never stops short of these.
            ends = readable(client, &self.topic, self.isolation(&context.config)).await?;
            builder = builder.auto_commit_interval(PACE);
        }
        let mut consumer = builder.subscribe([&self.topic]).await?;
        let mut interrupts = Interrupts::catch()?;
        let end =
            async { if self.until_end { reached(client, group, &self.topic, &ends).await } else { pending().await } };
        let printed = match interrupts.during(self.print_share(context, &mut consumer, end)).await {
            Err(_) if !self.until_end && self.count.is_none() => Ok(()),
            printed => printed.flatten(),
        };
        let closed = interrupts.during(consumer.close()).await.and_then(|closed| closed.map_err(Failure::from));
        let closed = closed.map_err(|failure| failure.hint("the group may be given the last records again"));
        if let (Err(_), Err(failure)) = (&printed, &closed) {
            output::report(failure);
        }
        printed.and(closed)
    }

    /// At every wait, all that the consumer has returned is printed and marked.
    async fn print_share(
        &self,
        context: &Context<'_>,
        consumer: &mut Consumer,
        end: impl Future<Output = Result>,
    ) -> Result {
        let (mut left, mut obstacles, mut end) = (self.count.unwrap_or(u64::MAX), Obstacles::default(), pin!(end));
        let can_be_held = self.isolation(&context.config) == Isolation::ReadCommitted;
        let mut looks = interval(PATIENCE);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while left > 0 && !context.output.is_broken() {
            let received = tokio::select! {
                received = consumer.recv() => received,
                reached = &mut end => {
                    reached?;
                    return if can_be_held { say_what_is_held(consumer).await } else { Ok(()) };
                }
                _ = looks.tick() => {
                    mark_positions(consumer);
                    if can_be_held {
                        obstacles.look(consumer);
                    }
                    continue;
                }
            };
            match received {
                Ok(Some(batch)) => {
                    let count = print(context, &batch, left)?;
                    left -= count;
                    if !context.output.is_broken() {
                        mark_first(consumer, &batch, count)?;
                    }
                }
                // Its share is finished, but it may be given that of a member that dies.
                Ok(None) => {
                    mark_positions(consumer);
                    sleep(PACE).await;
                }
                Err(error) if self.outlives(&error) => output::warn(error),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn mark_first(consumer: &Consumer, batch: &Batch, count: u64) -> Result {
    match batch.records().nth(count as usize) {
        Some(unprinted) => consumer.mark_offset(batch.topic(), batch.partition(), unprinted.offset())?,
        None => consumer.mark(batch),
    }
    Ok(())
}

/// Marks positions that no batch accounts for: a start, or one behind markers and aborted records.
fn mark_positions(consumer: &Consumer) {
    let marked = consumer.marked();
    for (topic, partition) in consumer.partitions() {
        let mark = marked.get(&topic, partition).map_or(-1, |mark| mark.next_offset());
        if let Some(position) = consumer.position(&topic, partition).filter(|position| *position > mark) {
            // It fails only for a partition that has just been given up.
            consumer.mark_offset(&topic, partition, position).ok();
        }
    }
}

/// Each partition, and where it ends.
async fn readable(client: &Client, topic: &str, isolation: Isolation) -> Result<Vec<(i32, i64)>> {
    let mut asking = JoinSet::new();
    for partition in 0..client.topic(topic).await?.partition_count() {
        let (client, topic) = (client.clone(), topic.to_owned());
        asking.spawn(async move {
            let marks = client.watermarks(&topic, partition).await?;
            Ok((partition, if isolation == Isolation::ReadCommitted { marks.last_stable() } else { marks.high() }))
        });
    }
    asking.join_all().await.into_iter().collect()
}

/// Waits until the group has committed these offsets, or later ones.
async fn reached(client: &Client, group: &str, topic: &str, ends: &[(i32, i64)]) -> Result {
    loop {
        match client.committed_offsets(group).await {
            Ok(committed) => {
                let offset = |partition| committed.get(topic, partition).map_or(0, |offset| offset.next_offset());
                if ends.iter().all(|(partition, end)| offset(*partition) >= *end) {
                    return Ok(());
                }
            }
            // A slow reader of the output can use up the deadline. An outage shows in the consumer.
            Err(error) if error.class() == ErrorClass::Retriable => {}
            Err(error) => return Err(Failure::new(Exit::Failed, error.to_string())),
        }
        sleep(PACE).await;
    }
}
