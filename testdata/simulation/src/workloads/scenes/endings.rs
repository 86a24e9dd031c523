//! A transaction is aborted while its writer, or one of its batches, is still under way.

use std::time::Duration;

use fencepost_client::Result;
use fencepost_harness::history::Claim;
use fencepost_mock::{ApiKey, Fault};
use fencepost_txn::{Protocol, TransactionalProducer, resume_by_id};
use tokio::time::sleep;

use super::{ID, STREAM, enqueue, open};
use crate::process::{self, PROCESS};
use crate::workloads::foreign::Foreign;
use crate::workloads::tokens::{note_abort, note_commit};
use crate::world::{TIMEOUT, World};

/// A timeout or a successor aborts the transaction first. A checkpoint with its token would count on a commit.
pub(super) async fn prepare_too_late(world: &World) -> Result<()> {
    let builder = TransactionalProducer::builder(&process::client(world).0, ID);
    let producer = builder.clone().init().await?;
    let (txn, unit) = open(world, &producer).await?;
    if world.one_in(2) {
        world.broker.expire_transaction(ID).expect("the transaction is open");
    } else {
        builder.init().await?;
    }
    world.pause(64).await;
    match world.timed("prepare", 1, txn.prepare()).await {
        Ok(_) => world.history().fault(format!("{unit:?} got a token after its abort")),
        Err(error) => note_commit(world, unit, &Err(error)),
    }
    Ok(())
}

/// The writer is a foreign one, which does not look before its commit whether the first part is still open.
pub(super) async fn abort_a_live_writer_by_id(world: &World) -> Result<()> {
    let mut writer = Foreign::start(world, ID.to_owned()).await.expect("no fault strikes");
    let unit = writer.begin();
    writer.send(unit, 0).await.expect("no fault strikes");
    let (client, _) = process::client(world);
    resume_by_id(&client, ID, writer.producer_id, writer.epoch).protocol(Protocol::V1).abort().await?;
    world.history().claim(unit, Claim::NotCommitted, "an abort by id");
    world.pause(64).await;
    if writer.send(unit, 1).await.is_some() {
        writer.commit(unit).await;
    }
    Ok(())
}

/// The batch arrives once the next transaction has begun, at a broker that does not verify partitions.
pub(super) async fn delay_a_batch_past_its_abort(world: &World) -> Result<()> {
    let producer = TransactionalProducer::builder(&process::client(world).0, ID).init().await?;
    let delay = TIMEOUT * 2;
    let slow = world.broker.on(ApiKey::PRODUCE).client_id(PROCESS).always().inject(Fault::DelayRequest(delay));
    let txn = producer.begin().await?;
    let aborted = world.history().unit(STREAM);
    enqueue(world, &txn, aborted).await?;
    while slow.hits() == 0 {
        sleep(Duration::from_millis(10)).await;
    }
    note_abort(world, aborted, &world.timed("abort", 1, txn.abort()).await);
    slow.remove();

    let txn = producer.begin().await?;
    let next = world.history().unit(STREAM);
    sleep(delay).await;
    enqueue(world, &txn, next).await?;
    world.history().may_commit(next);
    let committed = txn.commit().await;
    note_commit(world, next, &committed);
    committed
}
