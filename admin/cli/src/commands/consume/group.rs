//! `fencepost consume --group`: only what has been printed is committed.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use fencepost::{Batch, Client, Consumer, ConsumerBuilder, Isolation, Offsets, Topic};
use fencepost_client::seam::request::Deadline;
use fencepost_client::seam::{group_reaches, mark_positions, readable_ends};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Consume, print};
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::interrupts::Interrupts;
use crate::losses::warn_of_losses;
use crate::obstacles::{Obstacles, PATIENCE, say_what_holds_group};
use crate::output;

/// How often a member that waits for the end commits.
const PACE: Duration = Duration::from_millis(100);

impl Consume {
    pub(super) async fn in_group(
        &self,
        context: &Context<'_>,
        client: &Client,
        builder: ConsumerBuilder,
        (group, topic): (&str, Topic),
    ) -> Result {
        let mut builder = builder.group(group).auto_commit(true).until_end(self.until_end);
        let mut ends = Offsets::new();
        if self.until_end {
            // The consumer finds its own ends later, so it never stops short of these.
            let deadline = Deadline::of(client);
            ends =
                readable_ends(client, std::slice::from_ref(&topic), self.isolation(&context.config), deadline).await?;
            builder = builder.auto_commit_interval(PACE);
        }
        warn_of_losses(client);
        let mut consumer = builder.subscribe([&self.topic]).await?;
        let mut interrupts = Interrupts::catch()?;
        let end = async {
            if !self.until_end {
                return pending().await;
            }
            group_reaches(client, group, &ends).await?;
            if self.isolation(&context.config) == Isolation::ReadCommitted {
                say_what_holds_group(client, group, &topic).await;
            }
            Ok(())
        };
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
        end: impl Future<Output = fencepost::Result<()>>,
    ) -> Result {
        let (mut left, mut obstacles, mut end) = (self.count.unwrap_or(u64::MAX), Obstacles::default(), pin!(end));
        let can_be_held = self.isolation(&context.config) == Isolation::ReadCommitted;
        let mut looks = interval(PATIENCE);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while left > 0 && !context.output.is_broken() {
            let received = tokio::select! {
                received = consumer.recv() => received,
                reached = &mut end => return Ok(reached?),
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
