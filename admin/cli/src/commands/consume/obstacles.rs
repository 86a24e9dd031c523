//! Telling a reader which open transactions hold it back.

use std::collections::HashMap;
use std::time::Duration;

use fencepost::{Consumer, Watermarks};

use crate::failure::Result;
use crate::output::{self, text};

/// How long a transaction must hold a partition back before that is worth saying. Healthy ones come and go faster.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// Notices open transactions that hold the reader back.
#[derive(Default)]
pub(super) struct Obstacles {
    /// For each partition, the offset at which it was held at the last look, and whether that has been said.
    seen: HashMap<i32, (i64, bool)>,
}

impl Obstacles {
    pub(super) fn look(&mut self, consumer: &Consumer) {
        for (topic, partition) in consumer.partitions() {
            let marks = consumer.seen_watermarks(&topic, partition);
            let Some(marks) = marks.filter(|marks| is_held(consumer, &topic, partition, marks)) else { continue };
            match self.seen.get_mut(&partition).filter(|(offset, _)| *offset == marks.last_stable()) {
                Some((_, true)) => {}
                Some((_, said)) => {
                    *said = true;
                    say_held(&topic, partition, &marks);
                }
                None => drop(self.seen.insert(partition, (marks.last_stable(), false))),
            }
        }
    }
}

/// At the end, asks afresh: a partition with nothing to read was never fetched.
pub(super) async fn say_what_is_held(consumer: &Consumer) -> Result {
    let mut asking = tokio::task::JoinSet::new();
    for (topic, partition) in consumer.partitions() {
        let handle = consumer.handle();
        asking.spawn(async move { (handle.watermarks(&topic, partition).await, topic, partition) });
    }
    let mut answers = asking.join_all().await;
    answers.sort_by_key(|(_, _, partition)| *partition);
    for (marks, topic, partition) in answers {
        match marks {
            Ok(marks) if is_held(consumer, &topic, partition, &marks) => say_held(&topic, partition, &marks),
            Ok(_) => {}
            Err(error) => output::warn(error),
        }
    }
    Ok(())
}

fn is_held(consumer: &Consumer, topic: &str, partition: i32, marks: &Watermarks) -> bool {
    let waiting = marks.last_stable()..marks.high();
    consumer.position(topic, partition).is_some_and(|position| waiting.contains(&position))
}

fn say_held(topic: &str, partition: i32, marks: &Watermarks) {
    let (offset, behind) = (marks.last_stable(), marks.high().abs_diff(marks.last_stable()));
    output::note(format_args!(
        "an open transaction holds back {} of {topic:?} partition {partition}, from offset {offset}",
        text::count(behind, "offset")
    ));
}
