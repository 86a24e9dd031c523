//! A client that is at work when another cluster takes the addresses of its own.

use std::sync::Arc;
use std::time::Duration;

use fencepost_admin::Admin;
use fencepost_client::{ErrorClass, Result};
use fencepost_harness::history::History;
use fencepost_mock::{ApiKey, Fault, Rule};
use tokio::time::sleep;

use super::foreign::Foreign;
use super::plain;
use super::writer::Writer;
use crate::world::{NODES, PARTITIONS, TOPIC, World};
use crate::{process, raw};

const CHANGING: [ApiKey; 10] = [
    ApiKey::PRODUCE,
    ApiKey::INIT_PRODUCER_ID,
    ApiKey::ADD_PARTITIONS_TO_TXN,
    ApiKey::ADD_OFFSETS_TO_TXN,
    ApiKey::TXN_OFFSET_COMMIT,
    ApiKey::END_TXN,
    ApiKey::WRITE_TXN_MARKERS,
    ApiKey::OFFSET_COMMIT,
    ApiKey::CREATE_TOPICS,
    ApiKey::DELETE_RECORDS,
];

pub(super) async fn run(world: Arc<World>) -> Result<()> {
    let (client, _) = process::client(&world);
    while let Err(error) = client.cluster_id().await {
        if error.class() != ErrorClass::Retriable {
            return Err(error);
        }
    }
    let writer = Writer::new(world.clone(), 0);
    let write = async {
        while world.is_stormy() {
            writer.clone().incarnation(client.clone()).await;
            sleep(Duration::from_millis(100 + world.below(400))).await;
        }
    };
    let replace = async {
        sleep(world.storm_left() * world.below(90) as u32 / 100).await;
        let watches = replace_cluster(&world).await;
        // A process that starts now knows only the new cluster, and has the old one's tokens.
        writer.clone().replay_tokens().await;
        drop(Admin::new(&client).fence(["writer-0"]).await);
        watches
    };
    let (watches, (), sent) = tokio::join!(biased; replace, write, plain::send_through_the_storm(&world, &client));
    drop(sent?);
    for (api, watch) in watches.into_iter().filter(|(_, watch)| watch.hits() > 0) {
        world.history().fault(format!("{} {api} requests reached the cluster that took the address", watch.hits()));
    }
    Ok(())
}

/// Returns rules that count the requests that would change the new cluster.
async fn replace_cluster(world: &World) -> [(ApiKey, Rule); CHANGING.len()] {
    let broker = &world.broker;
    // What the old cluster has decided is to be seen in its logs.
    (1..=NODES).for_each(|node| drop(broker.start_node(node)));
    broker.set_marker_delay(Duration::ZERO);
    (0..PARTITIONS).for_each(|index| world.archive(index, broker.batches(TOPIC, index).expect("the topic exists")));
    world.history().cut_short();
    tracing::info!("another cluster takes the addresses");
    broker.replace_cluster();
    broker.create_topic(TOPIC, PARTITIONS).expect("a new topic");
    broker.clear_faults();
    raw::shield(broker);
    let watches = CHANGING.map(|api| (api, broker.on(api).always().inject(Fault::DelayReply(Duration::ZERO))));

    // The same transactional id has a transaction half written there, under one of the same producer ids.
    if let Some(mut twin) = Foreign::start(world, "writer-0".to_owned()).await {
        twin.add(0).await;
        twin.write(0, History::STRAY).await;
    }
    watches
}
