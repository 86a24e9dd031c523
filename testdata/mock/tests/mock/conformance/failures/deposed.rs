//! A node that has lost its controller, beside the node that has taken over from it.

use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_protocol::messages::offset_fetch::OffsetFetchRequest;

use super::super::offsets::commit;
use super::Probe;
use super::stage::{Outage, Stage};
use crate::requests::{TIMEOUT_MS, Writer, fetch};

/// A coordinator gives up on a write to its log after the id's transaction timeout.
const BRIEF_MS: i32 = 3000;

impl Probe {
    /// The key type is 0 for a group, and 1 for a transactional id.
    pub(super) async fn find_coordinator(&mut self, key_type: i8, key: &str) {
        let found = self.wire.call(2, &FindCoordinatorRequest::default().key_type(key_type).key(key)).await;
        self.note(format!("coordinator of type {key_type}"), (found.error, found.node_id));
    }

    /// Waits until this node has loaded a group.
    pub(super) async fn await_group(&mut self, group: &str) {
        self.until(5, &OffsetFetchRequest::default().group_id(group), |answer| answer.error.is_ok()).await;
    }

    /// Waits until this node has loaded a transactional id.
    pub(super) async fn await_id(&mut self, writer: &Writer) {
        self.until(0, &writer.describe(), |answer| answer.transaction_states[0].error.is_ok()).await;
    }

    async fn features_epoch(&mut self) -> i64 {
        let request = ApiVersionsRequest::default().client_software_name("test").client_software_version("0");
        self.wire.call(3, &request).await.finalized_features_epoch
    }

    /// Asks one node everything that needs no write.
    async fn look(&mut self, writer: &Writer, group: &str, topic: &str) {
        self.leadership(topic).await;
        self.find_coordinator(0, group).await;
        self.find_coordinator(1, &writer.name()).await;
        self.describe_when(writer, |_| true).await;
        let listed = self.wire.call(0, &ListTransactionsRequest::default()).await;
        let ours = listed.transaction_states.iter().find(|it| it.transactional_id == writer.name());
        self.note("listed", (listed.error, ours.map(|it| &it.transaction_state)));
        self.open_transactions(topic).await;
        self.list_offset(7, topic, -1, false).await;
        for offset in [0, 5] {
            self.read(topic, offset, false).await;
        }
        for leader_epoch in [0, 1] {
            let mut request = fetch(topic, 3, true);
            request.topics[0].partitions[0].current_leader_epoch = leader_epoch;
            self.fetch(format!("read in leader epoch {leader_epoch}"), 12, &request).await;
        }
        self.offsets(group, topic).await;
    }
}

pub(super) async fn node_answers_from_old_state(probe: &mut Probe, stage: Stage<'_>) {
    let topic = stage.topic(&[2, 1]).await;
    let only_replica = stage.topic(&[2]).await;
    let group = stage.group_on(2).await;
    let elsewhere = probe.start(Writer::named(stage.transactional_id_on(1).await), TIMEOUT_MS).await;
    probe.step("before").at(stage, 2).await;
    let writer = probe.start(Writer::named(stage.transactional_id_on(2).await), TIMEOUT_MS).await;
    let brief = probe.start(Writer::named(stage.transactional_id_on(2).await), BRIEF_MS).await;
    probe.add(&writer, &topic, &[0]).await;
    probe.write(9, &writer, &topic, 0).await;
    probe.end(4, &writer, true).await;
    probe.await_group(&group).await;
    probe.commit("before", 8, &commit(&group, &topic, 0, 1, None)).await;

    stage.begin(Outage::CutOff).await;
    let deposed_epoch = probe.features_epoch().await;
    probe.step("the successor").at(stage, 1).await.await_id(&writer).await;
    probe.await_group(&group).await;
    probe.await_partition(&topic, 0, ErrorCode::NONE).await;
    probe.add(&writer, &topic, &[0]).await;
    probe.write(9, &writer, &topic, 2).await;
    probe.commit("afterwards", 8, &commit(&group, &topic, 0, 2, None)).await;
    probe.add(&elsewhere, &only_replica, &[0]).await;
    probe.look(&writer, &group, &topic).await;
    let is_ahead = probe.features_epoch().await > deposed_epoch;
    probe.note("its features epoch is ahead", is_ahead);

    probe.step("the deposed node").at(stage, 2).await.look(&writer, &group, &topic).await;
    probe.decide(4, &writer, true).await;
    probe.decide(4, &writer, false).await;
    probe.produce("write to all replicas", 9, &Writer::PLAIN.produce(&topic, -1).timeout_ms(200)).await;
    probe.write(9, &elsewhere, &only_replica, 0).await;
    probe.commit("at the deposed node", 8, &commit(&group, &topic, 0, 3, None)).await;
    probe.add(&brief, &topic, &[0]).await;
    probe.describe_when(&brief, |_| true).await;
    let stands_still = probe.features_epoch().await == deposed_epoch;
    probe.note("its features epoch stands still", stands_still);

    stage.end(Outage::CutOff).await;
    probe.step("healed").leadership(&topic).await;
    probe.write(9, &Writer::PLAIN, &topic, -1).await;
    probe.describe_when(&writer, |_| true).await;
    probe.await_partition(&only_replica, 0, ErrorCode::NONE).await;
    probe.read(&only_replica, 0, false).await;
    probe.at(stage, 1).await.read(&topic, 0, false).await;
    probe.offsets(&group, &topic).await;
}
