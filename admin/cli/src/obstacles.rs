//! Telling a reader which open transactions hold it back.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use fencepost::{Client, Consumer, GroupOffset, Isolation, Offsets, Topic, Watermarks};
use fencepost_client::seam::readable_ends;
use fencepost_client::seam::request::Deadline;

use crate::failure::Result;
use crate::output::{self, text};

/// How long a transaction must hold a partition back before that is worth saying. Healthy ones come and go faster.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// Notices open transactions that hold the reader back.
#[derive(Default)]
pub(crate) struct Obstacles {
    /// For each partition, the offset at which it was held at the last look, and whether that has been said.
    seen: HashMap<i32, (i64, bool)>,
}

impl Obstacles {
    pub(crate) fn look(&mut self, consumer: &Consumer) {
        for (topic, partition) in consumer.partitions() {
            let marks = consumer.seen_watermarks(&topic, partition);
            let Some(marks) = marks.filter(|marks| is_held(consumer, &topic, partition, marks)) else { continue };
            match self.seen.get_mut(&partition).filter(|(offset, _)| *offset == marks.last_stable()) {
                Some((_, true)) => {}
                Some((_, said)) => {
                    *said = true;
                    say_held(&topic, partition, waiting(&marks));
                }
                None => drop(self.seen.insert(partition, (marks.last_stable(), false))),
            }
        }
    }
}

/// At the end, asks afresh: a partition with nothing to read was never fetched.
pub(crate) async fn say_what_is_held(consumer: &Consumer) -> Result {
    let mut asking = tokio::task::JoinSet::new();
    for (topic, partition) in consumer.partitions() {
        let handle = consumer.handle();
        asking.spawn(async move { (handle.watermarks(&topic, partition).await, topic, partition) });
    }
    let mut answers = asking.join_all().await;
    answers.sort_by_key(|(_, _, partition)| *partition);
    for (marks, topic, partition) in answers {
        match marks {
            Ok(marks) if is_held(consumer, &topic, partition, &marks) => say_held(&topic, partition, waiting(&marks)),
            Ok(_) => {}
            Err(error) => output::warn(error),
        }
    }
    Ok(())
}

/// The same for a whole group, which may reach its end before this member has any partition.
pub(crate) async fn say_what_holds_group(client: &Client, group: &str, topic: &Topic) {
    let deadline = Deadline::of(client);
    let ends = |isolation| readable_ends(client, std::slice::from_ref(topic), isolation, deadline);
    let saying = async {
        let committed = client.committed_offsets(group).await?;
        // In this order, records that arrive between the two cannot look held.
        let (high, stable) = (ends(Isolation::ReadUncommitted).await?, ends(Isolation::ReadCommitted).await?);
        for (topic, partition, stable) in stable.iter() {
            let at = |offsets: &Offsets| offsets.get(topic, partition).map_or(0, GroupOffset::next_offset);
            let waiting = stable.next_offset()..at(&high);
            if waiting.contains(&at(&committed)) {
                say_held(topic, partition, waiting);
            }
        }
        Ok::<_, fencepost::Error>(())
    };
    saying.await.unwrap_or_else(output::warn);
}

fn is_held(consumer: &Consumer, topic: &str, partition: i32, marks: &Watermarks) -> bool {
    consumer.position(topic, partition).is_some_and(|position| waiting(marks).contains(&position))
}

fn waiting(marks: &Watermarks) -> Range<i64> {
    marks.last_stable()..marks.high()
}

fn say_held(topic: &str, partition: i32, waiting: Range<i64>) {
    let (offset, behind) = (waiting.start, waiting.end.abs_diff(waiting.start));
    output::note(format_args!(
        "an open transaction holds back {} of {topic:?} partition {partition}, from offset {offset}",
        text::count(behind, "offset")
    ));
}
