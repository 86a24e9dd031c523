//! The users of the library. Each works through the storm, and must then succeed in the calm.

mod foreign;
mod operator;
mod pipeline;
mod plain;
mod reader;
mod scenes;
mod sink;
mod source;
mod survivor;
mod tokens;
mod writer;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

pub(crate) use self::pipeline::{GROUP, INPUT};
pub(crate) use self::source::POSITIONS;
use crate::plan::{Loss, Workload};
use crate::world::{PARTITIONS, TOPIC, World};

const TRANSACTION_TIMEOUT: Duration = Duration::from_millis(1500);
/// A salvager that was killed holds its transaction open for a minute, and so does a scene that leaves one behind.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(70);

pub(crate) async fn create_topics(world: &World) {
    match world.plan.workload {
        Workload::Pipeline => world.broker.create_topic(INPUT, PARTITIONS).expect("a new topic"),
        Workload::Source => source::create_positions(world).await,
        _ => {}
    }
}

/// Runs the workloads of the plan, until nothing that they started can still change a log.
pub(crate) async fn run(world: &Arc<World>) {
    let plan = world.plan;
    let (finish, finished) = oneshot::channel();
    let keeps_its_logs = plan.loss == Loss::None && plan.workload != Workload::Survivor;
    let reader = (keeps_its_logs && world.one_in(4)).then(|| tokio::spawn(reader::run(world.clone(), finished)));
    let mut workloads = JoinSet::new();
    let mut writers = 0;
    match plan.workload {
        Workload::Writers(count) => writers = count,
        Workload::Plain => drop(workloads.spawn(plain::run(world.clone()))),
        Workload::Sink => drop(workloads.spawn(sink::run(world.clone()))),
        Workload::Source => drop(workloads.spawn(source::run(world.clone()))),
        Workload::Pipeline => drop(workloads.spawn(pipeline::run(world.clone()))),
        Workload::Survivor => drop(workloads.spawn(survivor::run(world.clone()))),
    }
    for number in 0..writers {
        workloads.spawn(writer::run(world.clone(), number));
    }
    if writers > 0 && world.one_in(8) {
        workloads.spawn(plain::run(world.clone()));
    }
    if plan.hangs {
        workloads.spawn(foreign::run(world.clone()));
    }
    if plan.repairs {
        workloads.spawn(operator::repair_by_default(world.clone()));
    }
    workloads.spawn(operator::clean_up(world.clone()));
    for result in workloads.join_all().await {
        if let Err(error) = result {
            world.history().fault(format!("work did not go on in the calm: {error:?}"));
        }
    }
    sleep(LONGEST_TRANSACTION).await;
    if writers > 0 {
        if let Err(error) = operator::come_back(world).await {
            world.history().fault(format!("the last repair failed: {error:?}"));
        }
        if let Err(error) = scenes::run(world).await {
            world.history().fault(format!("a staged failure could not be set up: {error:?}"));
        }
        sleep(LONGEST_TRANSACTION).await;
    }
    for number in 0..writers {
        let offset = world.broker.committed_offset(&format!("writer-{number}"), TOPIC, 0);
        if offset.is_some() || !plan.expires {
            world.history().final_offset(number, offset);
        }
    }
    if let Some(reader) = reader {
        drop(finish);
        if let Err(error) = reader.await.expect("the reader does not panic") {
            world.history().fault(format!("the reader failed: {error:?}"));
        }
    }
}

/// Waits until the storm is over, and every delayed request and dead process's retry with it, and the operator is done.
async fn calm(world: &World) {
    while world.is_stormy() {
        sleep(Duration::from_millis(500)).await;
    }
    sleep(Duration::from_secs(6)).await;
    while !world.is_cleaned_up.load(Ordering::Relaxed) {
        sleep(Duration::from_secs(1)).await;
    }
}
