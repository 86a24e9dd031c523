//! The task that fetches metadata: on demand, when it has grown old, and when the list of brokers has changed.

use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::messages::metadata::MetadataRequest;
use tokio::time::{Instant, sleep, sleep_until};

use super::snapshot::Snapshot;
use super::survey::Surveyor;
use super::{Cluster, Round};
use crate::backoff::Backoff;
use crate::failures::Activity;
use crate::network::Network;
use crate::request::metadata_request;
use crate::runtime::{alarm, lock};
use crate::watch;

/// How often a client that is in use looks at the list of brokers.
const BROKER_CHECK: Duration = Duration::from_secs(5);
/// The pauses between rounds that follow each other at once, as they do while a leader is missing.
const PACE: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));

pub(super) async fn run(network: Arc<Network>, cluster: Arc<Cluster>, publish: watch::Sender<Round>) {
    let mut surveyor = Surveyor::new(&network, &cluster);
    let mut last_round: Option<Instant> = None;
    let mut streak = 0_u32;
    loop {
        let stale_at = last_round.map(|at| at + network.settings.metadata_max_age);
        tokio::select! {
            biased;
            () = demand(&cluster) => {}
            () = alarm(stale_at) => {}
            () = brokers_change(&network, &cluster, &mut surveyor) => {}
        }
        if let Some(last) = last_round {
            let pause = PACE.pause(streak, network.runtime.random());
            streak = if last.elapsed() > pause * 2 + Duration::from_millis(20) { 0 } else { streak.saturating_add(1) };
            // A topic's first lookup repeats no question, so a program that opens many in a row is not slowed.
            if lock(&cluster.view).has_new_topic {
                streak = 0;
            }
            if streak > 0 && !pause.is_zero() {
                sleep_until(last + pause).await;
            }
        }
        let (number, requests) = begin_round(&network, &cluster);
        let mut failure = None;
        for request in &requests {
            failure = surveyor.survey(request).await.map(|snapshot| adopt(&network, &cluster, snapshot)).err();
            if failure.is_some() {
                break;
            }
        }
        let was_failing = publish.borrow().failure.is_some();
        match (&failure, was_failing) {
            (Some(error), false) => network.reporter.report(Activity::Discovering, "no broker gives metadata", error),
            (None, true) => tracing::info!("a broker gives metadata again"),
            _ => {}
        }
        last_round = Some(Instant::now());
        publish.send_replace(Round { number, failure });
    }
}

async fn demand(cluster: &Cluster) {
    let is_wanted = || {
        let view = lock(&cluster.view);
        view.wanted > view.started
    };
    while !is_wanted() {
        cluster.wake.notified().await;
    }
}

/// Ends when the list of brokers has changed.
///
/// A deposed broker gives no error that would prompt a refresh: it answers fetches with no records, accepts heartbeats,
/// and acknowledges records under `acks=1`. It does drop out of the other brokers' lists, which are cheap to ask for.
async fn brokers_change(network: &Network, cluster: &Cluster, surveyor: &mut Surveyor) {
    if !lock(&cluster.view).has_peers {
        return std::future::pending().await;
    }
    let request = metadata_request(Some(&[]));
    loop {
        let requests_before = network.meters.requests();
        sleep(BROKER_CHECK).await;
        if !network.meters.is_busy_since(requests_before) {
            continue;
        }
        let Ok(snapshot) = surveyor.survey(&request).await else { continue };
        let has_changed = snapshot.brokers != lock(&cluster.view).brokers;
        adopt(network, cluster, snapshot);
        if has_changed {
            return;
        }
    }
}

fn adopt(network: &Network, cluster: &Cluster, snapshot: Snapshot) {
    tracing::trace!(broker = %snapshot.source, "metadata refreshed");
    let left = lock(&cluster.view).adopt(snapshot, Instant::now());
    // A deposed broker holds a write that it cannot replicate, or a JoinGroup, until the request times out.
    for address in &left {
        network.close_connections_to(address);
    }
}

/// The round's number and its requests.
///
/// A request may create either all of its topics or none, so those that are to be created get one of their own.
fn begin_round(network: &Network, cluster: &Cluster) -> (u64, Vec<MetadataRequest>) {
    let mut view = lock(&cluster.view);
    view.started += 1;
    view.has_new_topic = false;
    view.expire_topics(Instant::now(), network.settings.topic_max_idle);
    let mut to_create = Vec::new();
    let mut to_look_up = Vec::new();
    for (name, (topic, _)) in &view.topics {
        let is_wanted = network.settings.auto_create_topics && topic.may_be_created() && topic.check().is_err();
        if is_wanted { &mut to_create } else { &mut to_look_up }.push(name.to_string());
    }
    let mut requests = Vec::new();
    if !to_look_up.is_empty() || to_create.is_empty() {
        requests.push(metadata_request(Some(&to_look_up)));
    }
    if !to_create.is_empty() {
        requests.push(metadata_request(Some(&to_create)).allow_auto_topic_creation(true));
    }
    (view.started, requests)
}
