//! The change to a new producer id when the epochs run out, at level 2.
//!
//! Kafka takes too long to get there for every run, so `last_epoch.txt` holds its answers. With
//! `FENCEPOST_EXHAUST_EPOCHS` set, it is asked again.

use fencepost_harness::{Cluster, Flavor};
use fencepost_mock::Broker;

use super::{BROKERS, Probe};
use crate::requests::Writer;

/// Kafka has no way to the last epoch but through all the others.
async fn at_last_epoch(probe: &mut Probe) -> Writer {
    let mut writer = probe.writer().await;
    while writer.epoch < i16::MAX - 1 {
        let response = probe.wire.call(4, &writer.init()).await;
        assert!(response.error.is_ok(), "{response:?}");
        writer.epoch = response.producer_epoch;
    }
    writer
}

async fn run_out(probe: &mut Probe) {
    let topic = probe.topic(1, &[]).await;
    let writer = at_last_epoch(probe.step("init")).await;
    probe.init(&writer.shifted(-1)).await;
    probe.init(&writer.shifted(-5)).await;
    let next = probe.init(&writer).await;
    probe.end(5, &writer, false).await;
    probe.init(&writer).await;
    probe.init(&writer).await;
    probe.settle(&next).await;

    let writer = at_last_epoch(probe.step("fence")).await;
    probe.write(12, &writer, &topic, 0).await;
    probe.init(&writer).await;
    probe.settle(&writer).await;
    probe.end(5, &writer, true).await;
    probe.end(5, &writer, false).await;
    probe.init(&writer).await;
    probe.init(&writer.successor()).await;
    probe.read(&topic, 0, true).await;

    let writer = at_last_epoch(probe.step("end")).await;
    probe.write(12, &writer, &topic, 0).await;
    let next = probe.end(5, &writer, true).await;
    probe.end(5, &writer, true).await;
    probe.end(5, &writer, false).await;
    probe.end(4, &writer, true).await;
    probe.write(12, &writer, &topic, 2).await;
    probe.init(&writer).await;
    probe.settle(&writer).await;
    probe.write(12, &next, &topic, 0).await;
    probe.end(5, &writer, true).await;
    probe.read(&topic, 0, false).await;
}

#[tokio::test]
async fn last_epoch_gives_way_to_a_new_producer_id() {
    let mock = Broker::builder().first_epoch(32_760).listen().unwrap();
    let mut clusters = vec![("the embedded broker", mock.bootstrap())];
    let mut _shared = None;
    if std::env::var_os("FENCEPOST_EXHAUST_EPOCHS").is_some() {
        _shared = Some(BROKERS.read().await);
        clusters.push(("Kafka", Cluster::shared(Flavor::V2).await.bootstrap()));
    }
    for (name, bootstrap) in clusters {
        let mut probe = Probe::connect(bootstrap).await;
        run_out(&mut probe).await;
        let answers = probe.into_answers().join("\n");
        assert!(answers == include_str!("last_epoch.txt").trim_end(), "{name} answers otherwise:\n{answers}");
    }
}
