//! The transaction coordinator.

use fencepost_harness::{Cluster, Flavor, unique};
use fencepost_mock::Broker;

use super::{Probe, alone, conform, differences};
use crate::requests::Writer;

/// The states in which a coordinator can rest, by how they are reached.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Empty,
    Ongoing,
    Ended { version: i16, commit: bool },
    Fenced,
}

const STAGES: [Stage; 7] = [
    Stage::Empty,
    Stage::Ongoing,
    Stage::Ended { version: 4, commit: true },
    Stage::Ended { version: 4, commit: false },
    Stage::Ended { version: 5, commit: true },
    Stage::Ended { version: 5, commit: false },
    Stage::Fenced,
];

const ENDINGS: [(i16, bool); 4] = [(4, true), (4, false), (5, true), (5, false)];

/// Makes the identity that asks out of the one that set the stage.
type Asker = (&'static str, fn(&Writer) -> Writer);

const ASKERS: [Asker; 5] = [
    ("same epoch", Writer::clone),
    ("one behind", |writer| writer.shifted(-1)),
    ("one ahead", |writer| writer.shifted(1)),
    ("two ahead", |writer| writer.shifted(2)),
    ("another producer id", Writer::stranger),
];

/// A new id in that stage, and the identity that brought it there, which is at epoch 1.
async fn stage(probe: &mut Probe, stage: Stage, topic: &str) -> Writer {
    let first = probe.writer().await;
    let writer = probe.init(&first.successor()).await;
    if !matches!(stage, Stage::Empty) {
        probe.add(&writer, topic, &[0]).await;
    }
    match stage {
        Stage::Ended { version, commit } => drop(probe.end(version, &writer, commit).await),
        Stage::Fenced => {
            probe.init(&writer.successor()).await;
            probe.settle(&writer).await;
        }
        Stage::Empty | Stage::Ongoing => {}
    }
    writer
}

conform! {
    async fn end_txn_in_every_state_from_every_epoch(probe) {
        let topic = probe.topic(1, &[]).await;
        for at in STAGES {
            for (who, asker) in ASKERS {
                for (version, commit) in ENDINGS {
                    let writer = stage(probe.step(format!("{at:?}, {who}")), at, &topic).await;
                    probe.end(version, &asker(&writer), commit).await;
                }
            }
        }
        for (version, commit) in ENDINGS {
            probe.step("unknown id").end(version, &Writer::named(unique("nobody")).at(0, 0), commit).await;
            probe.step("empty id").end(version, &Writer::named("").at(0, 0), commit).await;
        }
    }

    async fn init_in_every_state_from_every_epoch(probe) {
        let topic = probe.topic(1, &[]).await;
        for at in STAGES {
            for (who, asker) in ASKERS.into_iter().chain([("a successor", Writer::successor as _)]) {
                let asker = asker(&stage(probe.step(format!("{at:?}, {who}")), at, &topic).await);
                // The second is the retry of a client that missed the answer, or was told to wait.
                for _ in 0..2 {
                    probe.init(&asker).await;
                    probe.settle(&asker).await;
                }
            }
        }
    }

    async fn adding_partitions_in_every_state_from_every_epoch(probe) {
        let topic = probe.topic(2, &[]).await;
        for at in STAGES {
            for (who, asker) in ASKERS {
                let writer = stage(probe.step(format!("{at:?}, {who}")), at, &topic).await;
                probe.add(&asker(&writer), &topic, &[0, 1]).await;
                probe.settle(&writer).await;
            }
        }
        let writer = probe.step("unknown partition").writer().await;
        probe.add(&writer, &topic, &[0, 2]).await;
        probe.settle(&writer).await;
        probe.step("unknown id").add(&Writer::named(unique("nobody")).at(0, 0), &topic, &[0]).await;
    }

    async fn last_epoch_may_retry_until_a_successor_comes(probe) {
        let topic = probe.topic(1, &[]).await;
        let first = probe.writer().await;
        let second = probe.init(&first).await;
        probe.add(&second, &topic, &[0]).await;
        probe.end(4, &second, true).await;
        probe.init(&first).await;
        probe.init(&second).await;
        probe.init(&first).await;
        probe.init(&first.successor()).await;
        probe.init(&second).await;
    }

    async fn init_checks_its_arguments_and_old_versions_get_old_codes(probe) {
        let topic = probe.topic(1, &[]).await;
        let writer = probe.writer().await;
        for timeout in [-1, 0, 900_001, 900_000] {
            let error = probe.wire.call(4, &writer.successor().init().transaction_timeout_ms(timeout)).await.error;
            probe.note(format!("timeout {timeout}"), error);
        }
        probe.step("empty id").init(&Writer::named("")).await;
        probe.step("half an identity").init(&writer.at(-1, 0)).await;
        probe.init(&writer.at(writer.producer, -1)).await;
        probe.step("unknown id with an identity").init(&Writer::named(unique("new")).at(7, 7)).await;
        let idempotent = probe.step("no id").init(&Writer::PLAIN).await;
        probe.init(&idempotent).await;

        let init = probe.wire.call(3, &writer.init()).await.error;
        let end = probe.wire.call(1, &writer.end(true)).await.error;
        let mut add = probe.wire.call(1, &writer.add(&topic, &[0])).await.results_by_topic_v3_and_below;
        probe.step("fenced").note("old versions", (init, end, add.remove(0).results_by_partition));
    }

    async fn timeout_aborts_and_fences(probe) {
        let topic = probe.topic(1, &[]).await;
        let mut writers = Vec::new();
        for _ in 0..=ENDINGS.len() {
            writers.push(probe.start(Writer::named(unique("slow")), 1).await);
        }
        // With a timeout so short, what happens before the abort is up to the clock.
        for writer in &writers {
            probe.wire.call(3, &writer.add(&topic, &[0])).await;
        }
        for writer in &writers {
            probe.describe_when(writer, |state| state == "CompleteAbort").await;
            probe.write(9, writer, &topic, 0).await;
            probe.write(12, writer, &topic, 0).await;
            probe.add(writer, &topic, &[0]).await;
        }
        probe.producers(&topic, 0).await;
        for (writer, (version, commit)) in writers.iter().zip(ENDINGS) {
            probe.end(version, writer, commit).await;
        }
        probe.init(&writers[ENDINGS.len()]).await;
    }
}

#[fencepost_harness::test]
async fn prepare_states_hold_while_a_marker_is_refused() {
    alone(async |probe| {
        let (tiny, other) = (probe.topic(1, &[("max.message.bytes", "10")]).await, probe.topic(1, &[]).await);
        for (version, commit) in ENDINGS {
            let writer = stage(probe, Stage::Ongoing, &tiny).await;
            probe.decide(version, &writer, commit).await;
            for (who, asker) in ASKERS {
                let asker = asker(&writer);
                probe.step(format!("held by v{version} commit {commit}, {who}"));
                for (version, commit) in ENDINGS {
                    probe.decide(version, &asker, commit).await;
                }
                probe.init(&asker).await;
                probe.add(&asker, &other, &[0]).await;
                probe.write(9, &asker, &other, 0).await;
                probe.commit_in_transaction(4, &asker, &unique("group"), &other, 1).await;
            }
            probe.write(12, &writer.shifted(1), &other, 0).await;
            probe.commit_in_transaction(5, &writer.shifted(1), &unique("group"), &other, 1).await;
            probe.init(&writer.successor()).await;
            probe.describe_when(&writer, |_| true).await;
        }
    })
    .await;
}

#[fencepost_harness::test]
async fn level_0_jams_on_v2_requests_and_an_unverified_write_hangs() {
    let kafka = Cluster::builder(Flavor::V1).transaction_version(0);
    let kafka = kafka.set("transaction.partition.verification.enable", false).start().await;
    let mock = Broker::builder().transaction_version(0).verify_partitions(false);
    let differences = differences(&kafka, mock, async |probe| {
        probe.transaction_version().await;
        let topic = probe.topic(1, &[]).await;
        let ended = stage(probe.step("EndTxn v5"), Stage::Ongoing, &topic).await;
        probe.decide(5, &ended, true).await;
        let wrote = stage(probe.step("Produce v12"), Stage::Empty, &topic).await;
        probe.write(12, &wrote, &topic, 0).await;
        for writer in [ended, wrote] {
            probe.step("jammed").decide(4, &writer, true).await;
            probe.add(&writer, &topic, &[0]).await;
            probe.init(&writer.successor()).await;
            probe.settle(&writer).await;
        }

        let writer = probe.step("hang").writer().await;
        probe.write(9, &writer, &topic, 0).await;
        probe.end(4, &writer, true).await;
        let next = probe.init(&writer).await;
        probe.read(&topic, 0, true).await;
        probe.step("adopted").add(&next, &topic, &[0]).await;
        probe.write(9, &next, &topic, 0).await;
        probe.producers(&topic, 0).await;
        probe.end(4, &next, true).await;
        probe.read(&topic, 0, true).await;
    });
    let differences = differences.await;
    assert!(differences.is_empty(), "\n{differences}");
}
