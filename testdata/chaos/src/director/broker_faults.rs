//! What is done to the cluster. A round has each kind of fault once, in an order that the seed chooses.

use std::time::Duration;

use fencepost_harness::Dice;
use tokio::time::sleep;

use super::Run;
use crate::options::Protocols;
use crate::plan::{MOST_PARTITIONS, TOPICS};

const NODES: usize = 3;

/// Long enough for some transactions to end after the other nodes have taken over.
const BRIEF_DEPOSITION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    /// A node loses the controllers, and goes on answering clients from its old state.
    CutOff,
    /// Two or all of the brokers are killed, which also takes the controllers' majority.
    Outage,
    MoveLeader,
    MoveTransactionCoordinator,
    MoveGroupCoordinator,
    Grow,
}

pub(super) async fn round(run: &Run, dice: &mut Dice, number: u64) {
    use Fault::*;
    let mut faults = vec![Kill, Freeze, CutOff, MoveLeader, MoveTransactionCoordinator, MoveGroupCoordinator];
    faults.extend((run.ledger().partitions < MOST_PARTITIONS).then_some(Grow));
    faults.extend((number % 4 == 1).then_some(Outage));
    dice.shuffle(&mut faults);
    for (index, fault) in faults.into_iter().enumerate() {
        // A round starts and ends at level 2.
        if run.options.protocols == Protocols::Both && [1, 4].contains(&index) {
            let level = if index == 1 { 1 } else { 2 };
            run.strike("changes of transaction.version", format_args!("to {level}"));
            run.cluster.set_transaction_version(level).await;
            run.await_work(&[format!("writers' commits under v{level}")]).await;
        }
        strike(run, dice, fault, number == 0).await;
        run.cluster.in_sync().await;
        sleep(dice.millis(if number == 0 { 0..300 } else { 0..3000 })).await;
    }
}

async fn strike(run: &Run, dice: &mut Dice, fault: Fault, is_brief: bool) {
    let (cluster, node) = (&run.cluster, 1 + dice.below(NODES) as i32);
    // The other nodes miss one after four seconds.
    let absence = dice.millis(if is_brief { 4500..5000 } else { 1000..12_000 });
    match fault {
        Fault::Kill => {
            let stranded = if !is_brief && dice.one_in(2) { strand(run, dice, node).await } else { Vec::new() };
            run.strike("kills of a broker", format_args!("node {node}"));
            kill(run, node).await;
            await_leaderless(run, &stranded).await;
            if !is_brief {
                sleep(absence).await;
            }
            cluster.start(node).await;
            replicate(run, node, &stranded).await;
        }
        Fault::CutOff => {
            let stranded = if is_brief || dice.one_in(2) { strand(run, dice, node).await } else { Vec::new() };
            run.strike("cuts of a broker from its controller", format_args!("node {node}"));
            cluster.cut_off(node).await;
            await_leaderless(run, &stranded).await;
            sleep(if is_brief { BRIEF_DEPOSITION } else { absence }).await;
            cluster.heal(node).await;
            replicate(run, node, &stranded).await;
        }
        Fault::Freeze => {
            run.strike("freezes of a broker", format_args!("node {node}, for {absence:?}"));
            cluster.freeze(node).await;
            sleep(absence).await;
            cluster.thaw(node).await;
        }
        Fault::Outage => {
            let spared = dice.one_in(2).then_some(node);
            run.strike("kills of most brokers", format_args!("sparing {spared:?}"));
            for node in cluster.node_ids().filter(|node| Some(*node) != spared) {
                kill(run, node).await;
            }
            cluster.start_all().await;
        }
        Fault::MoveLeader => {
            let partitions = run.ledger().partitions;
            for topic in TOPICS {
                move_leader(run, dice, "moves of a leader", topic, partitions).await;
            }
        }
        Fault::MoveTransactionCoordinator => {
            move_leader(run, dice, "moves of a transaction coordinator", "__transaction_state", NODES).await;
        }
        Fault::MoveGroupCoordinator => {
            move_leader(run, dice, "moves of a group coordinator", "__consumer_offsets", NODES).await;
        }
        Fault::Grow => {
            let total = run.ledger().partitions + 1;
            run.strike("growths of the topics", format_args!("to {total} partitions"));
            for topic in TOPICS {
                cluster.grow_topic(topic, total as i32).await;
            }
            run.ledger().partitions = total;
        }
    }
}

/// Leaves a node with the only replica of one partition of each topic, and sometimes of the groups' offsets.
///
/// Those have no leader while the node is away, and Kafka skips their markers.
async fn strand(run: &Run, dice: &mut Dice, node: i32) -> Vec<(&'static str, i32)> {
    let partitions = run.ledger().partitions;
    let mut stranded = Vec::from(TOPICS.map(|topic| (topic, dice.below(partitions) as i32)));
    if dice.one_in(2) {
        stranded.push(("__consumer_offsets", dice.below(NODES) as i32));
    }
    for &(topic, partition) in &stranded {
        run.cluster.move_replicas(topic, partition, &[node]).await;
    }
    stranded
}

async fn await_leaderless(run: &Run, stranded: &[(&str, i32)]) {
    for &(topic, partition) in stranded {
        run.cluster.leaderless(topic, partition).await;
        run.strike("partitions without a leader", format_args!("{topic}-{partition}"));
    }
}

/// Gives the stranded partitions their other replicas back, and their topics the usual minimum.
async fn replicate(run: &Run, leader: i32, stranded: &[(&str, i32)]) {
    let mut nodes: Vec<_> = run.cluster.node_ids().collect();
    nodes.rotate_left(leader as usize - 1);
    for &(topic, partition) in stranded {
        run.cluster.move_replicas(topic, partition, &nodes).await;
        run.cluster.configure_topic(topic, "min.insync.replicas", 2).await;
    }
}

async fn kill(run: &Run, node: i32) {
    run.cluster.kill(node).await;
    run.keep_log(node);
}

async fn move_leader(run: &Run, dice: &mut Dice, kind: &str, topic: &str, partitions: usize) {
    let partition = dice.below(partitions) as i32;
    let from = run.cluster.leader(topic, partition).await;
    let to = 1 + (from + dice.below(NODES - 1) as i32) % NODES as i32;
    run.strike(kind, format_args!("{topic}-{partition} from node {from} to node {to}"));
    run.cluster.move_leader(topic, partition, to).await;
}
