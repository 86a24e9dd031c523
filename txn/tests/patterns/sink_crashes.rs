//! A small engine whose workers are processes, and the ways in which they die.

use std::ops::Range;
use std::time::Duration;

use fencepost_client::Client;
use fencepost_harness::{Cluster, Flavor, Proxy, on_every_broker, unique};
use fencepost_protocol::messages::end_txn::EndTxnRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use fencepost_protocol::messages::txn_offset_commit::TxnOffsetCommitRequest;

use crate::child::Child;
use crate::stage::{
    Late, NO_TIMEOUT, NONE, after, all, before, connect, numbers, open_ids, sorted_numbers, wait_until_none_is_open,
};

/// Its input is the numbers from 0. What it holds here stands for its durable storage.
struct Engine {
    cluster: &'static Cluster,
    client: Client,
    proxy: Proxy,
    prefix: String,
    topic: String,
    timeout: Duration,
    run: u64,
    checkpoint: u64,
    /// The last durable checkpoint: how much input it covers, and each worker's state.
    durable: (u64, Vec<String>),
    read: u64,
    workers: Vec<Child>,
}

impl Engine {
    async fn new(cluster: &'static Cluster, partitions: i32) -> Self {
        Self {
            cluster,
            client: connect(cluster.bootstrap()).await,
            proxy: Proxy::start(cluster).await,
            prefix: unique("orders"),
            topic: cluster.topic(partitions).await,
            timeout: NO_TIMEOUT,
            run: 0,
            checkpoint: 0,
            durable: (0, Vec::new()),
            read: 0,
            workers: Vec::new(),
        }
    }

    /// Starts a run from the last durable checkpoint, without waiting for its recovery.
    async fn launch(&mut self, workers: usize) {
        (self.run, self.read) = (self.run + 1, self.durable.0);
        for worker in 0..workers {
            let states =
                self.durable.1.iter().rev().skip(worker).step_by(workers).cloned().collect::<Vec<_>>().join(" ");
            let mut child = Child::spawn(&self.proxy.bootstrap());
            child
                .tell(format!("sink {} {} {worker} {} {states}", self.prefix, self.run, self.timeout.as_millis()))
                .await;
            self.workers.push(child);
        }
    }

    async fn start(&mut self, workers: usize) -> Vec<String> {
        self.launch(workers).await;
        self.answers().await
    }

    async fn answers(&mut self) -> Vec<String> {
        let mut answers = Vec::new();
        for worker in &mut self.workers {
            answers.push(worker.answer().await.unwrap());
        }
        answers
    }

    async fn everyone(&mut self, order: String) -> Vec<String> {
        for worker in &mut self.workers {
            worker.tell(&order).await;
        }
        self.answers().await
    }

    async fn send_until(&mut self, end: u64) {
        let count = self.workers.len();
        for (index, worker) in self.workers.iter_mut().enumerate() {
            worker.tell(send(&self.topic, self.read + index as u64..end, count)).await;
        }
        self.answers().await;
        self.read = end;
    }

    async fn snapshot(&mut self) -> (u64, Vec<String>) {
        self.checkpoint += 1;
        (self.read, self.everyone(format!("snapshot {}", self.checkpoint)).await)
    }

    async fn store_until(&mut self, end: u64) {
        self.send_until(end).await;
        self.durable = self.snapshot().await;
    }

    async fn commit_until(&mut self, end: u64) {
        self.store_until(end).await;
        self.everyone(format!("commit {}", self.checkpoint)).await;
    }

    async fn kill(&mut self) {
        for worker in self.workers.drain(..) {
            worker.kill().await;
        }
    }

    async fn finish(&mut self, end: u64, scene: &str) {
        self.commit_until(end).await;
        self.workers[0].ask("fence").await;
        assert_eq!(open_ids(&self.client, &self.prefix).await, [""; 0], "{scene}");
        assert_eq!(sorted_numbers(self.cluster, &self.topic).await, all(0..end), "{scene}");
    }
}

fn send(topic: &str, numbers: Range<u64>, step: usize) -> String {
    numbers.step_by(step).fold(format!("send {topic}"), |order, number| format!("{order} {number}"))
}

/// Two workers commit a checkpoint, `scene` takes them into the next, and they are killed. It is played twice, with a
/// restart on fewer workers and on more. A request that the scene holds back arrives once the new run has recovered.
async fn survives(cluster: &'static Cluster, scene: impl AsyncFn(&mut Engine) -> Option<Late>) {
    for workers in [1, 3] {
        let mut engine = Engine::new(cluster, 2).await;
        engine.start(2).await;
        engine.commit_until(20).await;
        let late = scene(&mut engine).await;
        engine.kill().await;
        engine.start(workers).await;
        if let Some(late) = late {
            late.await;
        }
        engine.finish(60, &format!("restarted with {workers}")).await;
    }
}

on_every_broker! {
    [v2, v1, kafka39]
    async fn workers_die_while_sending(cluster) {
        survives(cluster, async |engine| {
            engine.send_until(30).await;
            engine.everyone("flush".into()).await;
            let trap = before::<ProduceRequest>(&engine.proxy, 0);
            engine.send_until(40).await;
            Some(trap.await)
        })
        .await;
    }

    async fn workers_die_after_sending(cluster) {
        survives(cluster, async |engine| {
            engine.send_until(40).await;
            engine.snapshot().await;
            None
        })
        .await;
    }

    async fn workers_die_after_the_checkpoint_is_stored(cluster) {
        survives(cluster, async |engine| {
            engine.store_until(30).await;
            engine.store_until(40).await;
            engine.send_until(50).await;
            engine.everyone("flush".into()).await;
            None
        })
        .await;
    }

    async fn workers_die_during_the_commit(cluster) {
        for trap in [before::<EndTxnRequest>, after::<EndTxnRequest>] {
            survives(cluster, async |engine| {
                engine.store_until(40).await;
                let trap = trap(&engine.proxy, 0);
                engine.workers[1].tell("commit 2").await;
                Some(trap.await)
            })
            .await;
        }
    }

    async fn workers_die_after_only_some_have_committed(cluster) {
        survives(cluster, async |engine| {
            engine.store_until(40).await;
            engine.workers[0].ask("commit 2").await;
            None
        })
        .await;
    }

    async fn an_old_worker_comes_back_as_a_zombie(cluster) {
        let mut engine = Engine::new(cluster, 2).await;
        engine.start(1).await;
        engine.store_until(20).await;
        engine.send_until(30).await;
        engine.everyone("flush".into()).await;
        let mut zombie = engine.workers.remove(0);

        engine.start(2).await;
        engine.store_until(40).await;
        // It hears at last that its checkpoint is durable, and takes another, which the engine refuses.
        zombie.ask("commit 1").await;
        zombie.ask("snapshot 2").await;
        engine.finish(50, "while the zombie has a transaction prepared").await;

        engine.store_until(60).await;
        zombie.ask(send(&engine.topic, 30..40, 1)).await;
        zombie.ask("flush").await;
        engine.finish(70, "while the zombie writes under another id").await;
        zombie.ask(send(&engine.topic, 40..41, 1)).await;
        assert!(zombie.try_ask("snapshot 3").await.unwrap_err().starts_with("Fenced"));
        assert_eq!(sorted_numbers(cluster, &engine.topic).await, all(0..70));
    }
}

/// The flavors wait for their timeouts side by side.
#[fencepost_harness::test]
async fn workers_stay_down_past_the_transaction_timeout() {
    let play = async |flavor, (before, after), recovered: &[&str]| {
        let mut engine = Engine::new(Cluster::shared(flavor).await, 1).await;
        engine.timeout = Duration::from_secs(10);
        engine.start(before).await;
        engine.store_until(20).await;
        engine.store_until(40).await;
        engine.kill().await;
        wait_until_none_is_open(&engine.client, &engine.prefix).await;
        assert_eq!(numbers(engine.cluster, &engine.topic).await, NONE);

        // The first recovery dies too, with a salvage half done.
        engine.timeout = NO_TIMEOUT;
        let trap = crate::stage::after::<TxnOffsetCommitRequest>(&engine.proxy, 1);
        engine.launch(1).await;
        drop(trap.await);
        engine.kill().await;

        assert_eq!(engine.start(after).await, recovered);
        engine.finish(60, &format!("{flavor:?}")).await;
        let seen = numbers(engine.cluster, &engine.topic).await;
        for worker in 0..before as u64 {
            let own = seen.iter().filter(|number| **number < 40 && **number % before as u64 == worker);
            assert!(own.is_sorted(), "{seen:?}");
        }
    };
    let flavors = [Flavor::V2, Flavor::V1, Flavor::Kafka39];
    for flavor in flavors {
        Cluster::shared(flavor).await;
    }
    let both = async |flavor| {
        let (two, none) = ("0 committed, 2 salvaged", "0 committed, 0 salvaged");
        let (fewer, more) = (["0 committed, 4 salvaged"], [two, none]);
        tokio::join!(play(flavor, (2, 1), &fewer), play(flavor, (1, 2), &more));
    };
    tokio::join!(both(flavors[0]), both(flavors[1]), both(flavors[2]));
}
