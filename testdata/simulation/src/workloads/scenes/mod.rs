//! Failures that matter only at one moment of a transaction, which the storm seldom hits. They are staged after it.

mod endings;
mod losses;

use std::sync::Arc;
use std::time::Duration;

use fencepost_admin::{Admin, Blocker, Scan};
use fencepost_client::{Client, Record, Result};
use fencepost_harness::history::{Claim, History, Unit};
use fencepost_mock::{ApiKey, Fault};
use fencepost_txn::{Protocol, Token, Transaction, TransactionalProducer, resume};
use tokio::time::sleep;

use super::foreign::Foreign;
use super::operator;
use super::tokens::{ask_after, prove};
use crate::plan::Loss;
use crate::process::{self, BLIND, OPERATOR, PROCESS};
use crate::world::{TOPIC, World};

const ID: &str = "scene";
const STREAM: u64 = 99;

/// Stages a failure that the plan allows, or an ending that any cluster can see. Nobody else may be writing.
pub(super) async fn run(world: &Arc<World>) -> Result<()> {
    let plan = world.plan;
    if plan.loss == Loss::UncleanElections {
        match world.below(4) {
            0 => losses::truncate_before_a_resumed_commit(world).await,
            1 => losses::lose_a_record_before_the_commit(world).await,
            2 => losses::ask_the_deposed_leader(world).await,
            _ => losses::start_at_an_offset_of_the_next_leader(world).await,
        }
    } else if plan.loss == Loss::Retention {
        losses::lose_a_record_before_the_commit(world).await
    } else if plan.hangs && world.one_in(2) {
        endings::delay_a_batch_past_its_abort(world).await
    } else if plan.hangs {
        write_behind_a_repair(world).await
    } else if plan.throttles {
        throttle_the_proof(world).await
    } else if plan.deposes && !plan.leaderless {
        ask_the_deposed_coordinator(world).await
    } else if world.one_in(2) {
        endings::prepare_too_late(world).await
    } else {
        endings::abort_a_live_writer_by_id(world).await
    }
}

async fn throttle_the_proof(world: &World) -> Result<()> {
    let (client, _) = process::client(world);
    let (unit, token) = prepare(world, &client).await?;
    resume(&client, &token).commit().await?;
    world.broker.set_fetch_quota(PROCESS, Some(world.pick(&[500, 1500]))).expect("a valid rate");
    prove(world, &client, (unit, token)).await;
    Ok(())
}

async fn ask_the_deposed_coordinator(world: &World) -> Result<()> {
    let (client, _) = process::client(world);
    let (unit, token) = prepare(world, &client).await?;
    let node = world.broker.transaction_coordinator(ID).expect("the nodes run");
    world.broker.depose_node(node).expect("the node runs");
    if resume(&client, &token).commit().await.is_ok() {
        world.history().claim(unit, Claim::Committed, "commit");
    }
    if token.protocol() == Protocol::V2 {
        ask_after(world, &process::confined(world, BLIND, node), (unit, token)).await;
    }
    world.broker.start_node(node).expect("a node");
    Ok(())
}

/// The owner of a hanging write begins a transaction while the repair's marker is on its way.
async fn write_behind_a_repair(world: &Arc<World>) -> Result<()> {
    let mut owner = Foreign::start(world, ID.to_owned()).await.expect("no fault strikes");
    owner.write(0, History::STRAY).await.expect("no fault strikes");
    let admin = Admin::new(&process::named(world, OPERATOR).0);
    let diagnosis = admin.diagnose(Scan::new().topic(TOPIC)).await?;
    let mut blockers = diagnosis.blockers().iter().filter(|blocker| blocker.transactional_id() == Some(ID));
    if let Some(repair) = blockers.find_map(Blocker::repair) {
        let marker = world.broker.on(ApiKey::WRITE_TXN_MARKERS).inject(Fault::DelayRequest(Duration::from_millis(100)));
        let write = async {
            for _ in 0..100 {
                sleep(Duration::from_millis(20)).await;
                if marker.hits() > 0 {
                    owner.transaction().await;
                    break;
                }
            }
        };
        let (repaired, ()) = tokio::join!(biased; admin.repair(&repair), write);
        repaired?;
    }
    operator::repair_the_rest(world.clone()).await
}

/// Prepares a transaction of two batches in partition 0.
async fn prepare(world: &World, client: &Client) -> Result<(Unit, Token)> {
    let producer = TransactionalProducer::builder(client, ID).init().await?;
    let (txn, unit) = open(world, &producer).await?;
    Ok((unit, txn.prepare().await?.token().clone()))
}

/// Begins a transaction that may be committed, and stores two batches in partition 0.
async fn open(world: &World, producer: &TransactionalProducer) -> Result<(Transaction, Unit)> {
    let txn = producer.begin().await?;
    let unit = world.history().unit(STREAM);
    for _ in 0..2 {
        enqueue(world, &txn, unit).await?;
        txn.flush().await?;
    }
    world.history().may_commit(unit);
    Ok((txn, unit))
}

async fn enqueue(world: &World, txn: &Transaction, unit: Unit) -> Result<()> {
    let (value, number) = world.history().value(unit);
    txn.enqueue(TOPIC, Record::new(&value).partition(0)).await?;
    world.history().taken(unit, number);
    Ok(())
}
