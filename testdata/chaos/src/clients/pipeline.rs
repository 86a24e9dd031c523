//! An instance of the pipeline that turns each of the sinks' feeds into another.

use std::time::Duration;

use fencepost_client::{Client, Error, GroupProtocol, Record, Result};
use fencepost_harness::history::History;
use fencepost_txn::Pipeline;

use super::TRANSACTION_TIMEOUT;
use super::line::{ask, reach};
use crate::plan::{Feeds, PIPED, Phase, SUNK};

pub(super) async fn run(client: &Client, instance: usize, is_last: bool) -> Result<()> {
    let feeds = &Feeds::new(&mut History::default());
    let protocol = match ask(format_args!("group-protocol"))[0].as_str() {
        "Classic" => GroupProtocol::Classic,
        _ => GroupProtocol::Consumer,
    };
    let pipeline = Pipeline::new(client, "pipeline", format!("pipeline-{instance}"))
        .consumer(|consumer| {
            let consumer = consumer.group_protocol(protocol).session_timeout(Duration::from_secs(4));
            consumer.heartbeat_interval(Duration::from_millis(500))
        })
        .producer(|producer| producer.transaction_timeout(TRANSACTION_TIMEOUT))
        .commit_interval(Duration::from_millis(300))
        .until_end(is_last);
    let stop = reach(if is_last { Phase::Over } else { Phase::Clearing });
    let running = pipeline.run_until([SUNK], stop, |batch, output| async move {
        let partition = batch.partition();
        for record in batch.records() {
            let value = String::from_utf8_lossy(record.value().unwrap_or_default());
            let number = value.split_once(':').and_then(|(_, number)| number.parse().ok()).expect("a feed's value");
            let job = feeds.sunk.iter().position(|feeds| feeds[partition as usize].value(number) == value);
            let value = feeds.piped[job.expect("a sink's value")][partition as usize].value(number);
            output.enqueue(PIPED, Record::new(&value).partition(partition)).await?;
        }
        ask(format_args!("count batches through pipeline-{instance}"));
        Ok::<_, Error>(())
    });
    running.await.map(drop)
}
