//! What a cluster forgets with time: records, producers, transactional ids and offsets.

use std::time::Duration;

use fencepost_harness::{Cluster, Flavor, eventually};
use fencepost_mock::Broker;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};

use super::super::offsets::commit;
use super::stage::Stage;
use super::{Probe, differences};
use crate::requests::{RECENT, TIMEOUT_MS, Writer, fetch, produce};

/// A record's timestamp, which is past every expiry.
const ANCIENT: i64 = 1000;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const ID_EXPIRY: Duration = Duration::from_secs(10);
const HUNDRED_YEARS_MS: i64 = 100 * 365 * 24 * 3600 * 1000;

#[fencepost_harness::test(long)]
async fn records_producers_ids_and_offsets_expire() {
    let check_intervals = [
        "log.initial.task.delay.ms",
        "log.retention.check.interval.ms",
        "offsets.retention.check.interval.ms",
        "producer.id.expiration.check.interval.ms",
        "transaction.remove.expired.transaction.cleanup.interval.ms",
    ];
    let kafka = Cluster::pair(Flavor::V2)
        .set("offsets.retention.minutes", 1)
        .set("transactional.id.expiration.ms", ID_EXPIRY.as_millis());
    let kafka = check_intervals.iter().fold(kafka, |kafka, key| kafka.set(key, CHECK_INTERVAL.as_millis()));
    let kafka = kafka.start().await;
    let mock = || Broker::builder().expiry_check_interval(CHECK_INTERVAL).transactional_id_expiry(ID_EXPIRY);
    let found = tokio::join!(
        differences(&kafka, mock(), retention_takes_an_open_transactions_records),
        differences(&kafka, mock(), partition_forgets_a_producer_by_its_timestamps),
        differences(&kafka, mock(), coordinator_forgets_an_idle_id),
        differences(&kafka, mock(), offsets_go_unless_they_have_their_own_retention),
    );
    let found = <[String; 4]>::from(found);
    assert!(found.iter().all(String::is_empty), "\n{}", found.join("\n"));
}

impl Probe {
    async fn write_at_time(&mut self, writer: &Writer, topic: &str, sequence: i32, timestamp: i64) {
        let request = produce(topic, 0, writer.batch(sequence, &[timestamp; 2])).transactional_id(writer.id.clone());
        let stored = self.wire.call(9, &request).await.responses.remove(0).partition_responses.remove(0);
        self.note(format!("write sequence {sequence}"), (stored.error, stored.base_offset));
    }

    async fn await_no_offset(&mut self, group: &str, topic: &str) {
        let topics = vec![OffsetFetchRequestTopic::default().name(topic).partition_indexes(vec![0])];
        let request = OffsetFetchRequest::default().group_id(group).topics(topics);
        self.until(5, &request, |answer| answer.topics[0].partitions[0].committed_offset < 0).await;
    }
}

async fn retention_takes_an_open_transactions_records(probe: &mut Probe, stage: Stage<'_>) {
    for commit in [true, false] {
        let topic = stage.topic_with(&[1, 2], &[("retention.ms", "3600000")]).await;
        let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
        probe.step(format!("retention, commit: {commit}")).add(&writer, &topic, &[0]).await;
        probe.write_at_time(&writer, &topic, 0, ANCIENT).await;
        probe.until(12, &fetch(&topic, 2, false), |it| it.responses[0].partitions[0].log_start_offset == 2).await;
        probe.open_transactions(&topic).await;
        probe.read(&topic, 0, true).await;
        probe.write(9, &writer, &topic, 2).await;
        probe.read(&topic, 2, true).await;
        probe.list_offset(7, &topic, -1, true).await;
        probe.list_offset(7, &topic, -2, true).await;
        probe.end(4, &writer, commit).await;
        probe.read(&topic, 2, true).await;
    }
}

async fn partition_forgets_a_producer_by_its_timestamps(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[1, 2]).await;
    let open = probe.step("producers").start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    let fresh = probe.start(Writer::PLAIN, TIMEOUT_MS).await;
    let stale = probe.start(Writer::PLAIN, TIMEOUT_MS).await;
    probe.add(&open, &topic, &[0]).await;
    probe.write_at_time(&open, &topic, 0, ANCIENT).await;
    probe.write_at_time(&fresh, &topic, 0, RECENT).await;
    // The second is a resend, and the third skips ahead.
    for sequence in [0, 0, 40] {
        probe.write_at_time(&stale, &topic, sequence, ANCIENT).await;
        eventually("the producer to expire", || async {
            let described = Probe::connect(stage.address(1)).await.describe_producers(&topic, 0).await;
            described.active_producers.iter().all(|it| it.producer_id != stale.producer)
        })
        .await;
        probe.open_transactions(&topic).await;
    }
    probe.write_at_time(&fresh, &topic, 0, RECENT).await;
    probe.list_offset(7, &topic, -1, false).await;
}

async fn coordinator_forgets_an_idle_id(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[1, 2]).await;
    let open = probe.step("ids").start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    probe.add(&open, &topic, &[0]).await;
    let idle = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    probe.add(&idle, &topic, &[0]).await;
    probe.end(4, &idle, true).await;

    let not_found = ErrorCode::TRANSACTIONAL_ID_NOT_FOUND;
    probe.until(0, &idle.describe(), |answer| answer.transaction_states[0].error == not_found).await;
    probe.settle(&open).await;
    for version in [4, 5] {
        probe.decide(version, &idle, true).await;
    }
    probe.add(&idle, &topic, &[0]).await;
    for version in [9, 12] {
        probe.write(version, &idle, &topic, 0).await;
    }
    probe.init(&idle).await;
    probe.init(&idle).await;
}

async fn offsets_go_unless_they_have_their_own_retention(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[1, 2]).await;
    let mut groups = Vec::new();
    for _ in 0..4 {
        groups.push(stage.group_on(1).await);
    }
    let [lasting, brief, transactional, plain] = &groups[..] else { unreachable!() };
    let offset = |group| commit(group, &topic, 0, 5, None);
    probe.step("offsets").commit("lasting", 2, &offset(lasting).retention_time_ms(HUNDRED_YEARS_MS)).await;
    probe.commit("brief", 2, &offset(brief).retention_time_ms(1)).await;
    let writer = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    probe.add_offsets(&writer, transactional).await;
    probe.commit_in_transaction(3, &writer, transactional, &topic, 5).await;
    probe.end(4, &writer, true).await;
    probe.commit("plain", 8, &offset(plain)).await;

    probe.await_no_offset(brief, &topic).await;
    probe.offsets(plain, &topic).await;
    // Kafka's shortest retention is a minute, which only Kafka has to wait out.
    if let Stage::Embedded(mock) = stage {
        mock.expire_offsets();
    }
    probe.await_no_offset(plain, &topic).await;
    probe.await_no_offset(transactional, &topic).await;
    for group in &groups {
        probe.offsets(group, &topic).await;
        probe.group_state(group).await;
    }
}
