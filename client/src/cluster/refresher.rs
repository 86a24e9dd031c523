//! The task that fetches metadata: on demand, and when it has grown old.

use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Cluster, Round};
use crate::backoff::Backoff;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::failures::Activity;
use crate::jobs::Jobs;
use crate::network::{Address, Links, Network};
use crate::runtime::{alarm, lock};
use crate::watch;

/// How long one broker may keep silent before the next is asked as well.
const HEDGE: Duration = Duration::from_millis(500);
/// The pauses between rounds that follow each other at once, as they do while a leader is missing.
const PACE: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(250));

pub(super) async fn run(network: Arc<Network>, cluster: Arc<Cluster>, publish: watch::Sender<Round>) {
    let links = Links::new(&network);
    let mut last_round: Option<Instant> = None;
    let mut streak = 0_u32;
    loop {
        let stale_at = last_round.map(|at| at + network.settings.metadata_max_age);
        tokio::select! {
            biased;
            () = demand(&cluster) => {}
            () = alarm(stale_at) => {}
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
        let (number, request, candidates) = begin_round(&network, &cluster);
        let failure = ask_around(&links, &cluster, &request, &candidates).await.err();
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

/// The round's number, its request, and whom to ask: the last to answer, the other brokers, then the bootstrap list.
fn begin_round(network: &Network, cluster: &Cluster) -> (u64, MetadataRequest, Vec<Address>) {
    let mut view = lock(&cluster.view);
    view.started += 1;
    view.has_new_topic = false;
    view.expire_topics(Instant::now(), network.settings.topic_max_idle);
    let topics = view.topics.keys().map(|name| MetadataRequestTopic::default().name(name.to_string()));
    let request = MetadataRequest::default()
        .topics(topics.collect::<Vec<_>>())
        .allow_auto_topic_creation(network.settings.auto_create_topics);

    let mut brokers: Vec<_> = view.brokers.values().collect();
    let turn = network.runtime.random() as usize % brokers.len().max(1);
    brokers.rotate_left(turn);
    let mut candidates = Vec::new();
    for address in view.answering.iter().chain(brokers).chain(&network.settings.bootstrap) {
        if !candidates.contains(address) {
            candidates.push(address.clone());
        }
    }
    (view.started, request, candidates)
}

/// Adopts the first usable reply, or returns the failure that says most: one of TLS or a login, or the first.
async fn ask_around(links: &Links, cluster: &Cluster, request: &MetadataRequest, candidates: &[Address]) -> Result<()> {
    let mut asking = Jobs::default();
    let mut unasked = candidates.iter();
    let mut failure = None;
    loop {
        if let Some(address) = unasked.next() {
            asking.push(async move { (address, ask(links, cluster, address, request).await) });
        }
        let (address, reply) = tokio::select! {
            biased;
            finished = asking.next() => match finished {
                Some(finished) => finished,
                None => return failure.map_or(Ok(()), Err),
            },
            () = sleep(HEDGE), if unasked.len() > 0 => continue,
        };
        match reply.and_then(|reply| lock(&cluster.view).adopt(&reply, address, Instant::now())) {
            Ok(()) => {
                tracing::trace!(broker = %address, "metadata refreshed");
                return Ok(());
            }
            Err(error) if error.is_locked_out() => failure = Some(error),
            Err(error) => drop(failure.get_or_insert(error)),
        }
    }
}

async fn ask(
    links: &Links,
    cluster: &Cluster,
    address: &Address,
    request: &MetadataRequest,
) -> Result<MetadataResponse> {
    let connection = links.to(address).connection().await?;
    // Before v4 a request cannot forbid the creation of the topics that it names.
    let version = connection.version::<MetadataRequest>(4..=i16::MAX)?;
    let error: Error = match connection.send(request, version, Duration::ZERO).await {
        Ok(reply) => return Ok(reply),
        Err(error) if error.kind() == ErrorKind::Disconnected && cluster.answering().is_none() => {
            connection.why_turned_away().await.unwrap_or(error)
        }
        Err(error) => error,
    };
    Err(if error.is_locked_out() { error } else { error.classed(ErrorClass::Retriable) })
}
