//! A transactional writer that crashes and comes back, and others who use its tokens meanwhile.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_client::{Client, ErrorClass, Offsets, Record, Result};
use fencepost_harness::history::{Claim, Unit};
use fencepost_txn::{Protocol, Token, Transaction, TransactionWriter, TransactionalProducer};

use super::tokens::{ask_after, note_abort, note_commit, prove, salvage_twice, use_token};
use super::{TRANSACTION_TIMEOUT, calm};
use crate::plan::Loss;
use crate::process::{self, supervise};
use crate::world::{TIMEOUT, TOPIC, World};

#[derive(Clone)]
pub(super) struct Writer {
    world: Arc<World>,
    number: u64,
    /// Every token that was ever saved, which outlives each process.
    tokens: Arc<Mutex<Vec<(Unit, Token)>>>,
}

pub(super) async fn run(world: Arc<World>, number: u64) -> Result<()> {
    let writer = Writer::new(world.clone(), number);
    let bystander = tokio::spawn(writer.clone().replay_tokens());
    let auditor = tokio::spawn(writer.clone().audit_tokens());
    supervise(&world, |client| writer.clone().incarnation(client)).await;
    auditor.await.expect("the auditor does not panic");
    bystander.await.expect("the bystander does not panic");
    calm(&world).await;

    let (client, _) = process::client(&world);
    let producer = writer.init(&client).await?;
    let (txn, unit) = (producer.begin().await?, world.history().unit(number));
    writer.send(&txn.writer(), unit).await;
    world.history().may_commit(unit);
    let committed = txn.commit().await;
    note_commit(&world, unit, &committed);
    committed.and(producer.close().await)?;

    let tokens = writer.tokens.lock().expect("no actor panicked").clone();
    for (unit, token) in tokens {
        if world.plan.loss != Loss::None {
            prove(&world, &client, (unit, token)).await;
        } else if world.plan.expires && !world.history().was_claimed(unit, Claim::Committed) {
            salvage_twice(&world, &client, (unit, token)).await;
        }
    }
    Ok(())
}

impl Writer {
    pub(super) fn new(world: Arc<World>, number: u64) -> Self {
        Self { world, number, tokens: Arc::default() }
    }

    fn id(&self) -> String {
        format!("writer-{}", self.number)
    }

    async fn init(&self, client: &Client) -> Result<TransactionalProducer> {
        let builder = TransactionalProducer::builder(client, self.id())
            .transaction_timeout(TRANSACTION_TIMEOUT * self.world.pick(&[1, 8]))
            .linger(Duration::from_millis(self.world.pick(&[0, 5])))
            .batch_bytes(self.world.pick(&[80, 1000]))
            .max_record_bytes(1000)
            .delivery_timeout(TIMEOUT / self.world.pick(&[1, 8]));
        self.world.timed("init", 1, builder.init()).await
    }

    /// The latest token mostly, and sometimes a stale one.
    fn some_token(&self) -> Option<(Unit, Token)> {
        let tokens = self.tokens.lock().expect("no actor panicked");
        tokens.iter().rev().nth(self.world.pick(&[0, 0, 0, 1, 2])).cloned()
    }

    fn save(&self, unit: Unit, token: &Token) {
        self.world.history().may_commit(unit);
        let token = token.to_string().parse().expect("a token reads back");
        self.tokens.lock().expect("no actor panicked").push((unit, token));
    }

    pub(super) async fn replay_tokens(self) {
        let (client, _) = process::client(&self.world);
        while self.world.is_stormy() {
            self.world.pause(2048).await;
            if let Some(token) = self.some_token() {
                use_token(&self.world, &client, token).await;
            }
        }
    }

    /// The logs would put right what a client makes of the coordinator's answer, so this one cannot read them. Under v1
    /// that answer is not enough: a late request can open an ended epoch again.
    async fn audit_tokens(self) {
        let client = process::named(&self.world, process::BLIND).0;
        while self.world.is_stormy() {
            self.world.pause(2048).await;
            if let Some(token) = self.some_token().filter(|(_, token)| token.protocol() == Protocol::V2) {
                let client = match self.world.deposed.load(Ordering::Relaxed) {
                    0 => client.clone(),
                    node => process::confined(&self.world, process::BLIND, node),
                };
                ask_after(&self.world, &client, token).await;
            }
        }
    }

    pub(super) async fn incarnation(self, client: Client) {
        let world = &self.world;
        if let Some(token) = self.some_token() {
            use_token(world, &client, token).await;
        }
        let Ok(producer) = self.init(&client).await else { return };
        while world.is_stormy() {
            // A begin waits for the calls before it, each of which has its own deadline.
            match world.or_cancel("begin", 1, producer.begin()).await {
                Some(Ok(txn)) => self.transaction(txn).await,
                Some(Err(error)) if error.class() == ErrorClass::Fenced => return,
                Some(Err(_)) => match self.some_token() {
                    Some(token) => use_token(world, &client, token).await,
                    None => world.pause(64).await,
                },
                None => {}
            }
            world.pause(512).await;
        }
    }

    async fn transaction(&self, txn: Transaction) {
        let world = &self.world;
        let (unit, writer) = (world.history().unit(self.number), txn.writer());
        tracing::info!(?unit, producer_id = txn.producer_id(), epoch = txn.producer_epoch(), "transaction");
        let mut has_records = false;
        for _ in 0..world.below(6) {
            has_records |= self.send(&writer, unit).await;
            if world.one_in(3) {
                world.pause(256).await;
            }
        }
        if has_records && world.one_in(3) {
            let mut offsets = Offsets::new();
            offsets.insert(TOPIC, 0, world.history().offset(unit));
            txn.send_offsets(&self.id(), &offsets);
        }
        let racing_send = async {
            if world.one_in(4) {
                world.pause(64).await;
                self.send(&writer, unit).await;
            }
        };
        tokio::join!(biased; racing_send, self.end(txn, unit));
    }

    async fn end(&self, txn: Transaction, unit: Unit) {
        let world = &self.world;
        let committed = match world.below(10) {
            0 => return drop(txn),
            1 => {
                let aborted = world.or_cancel("abort", 1, txn.abort()).await;
                return aborted.iter().for_each(|aborted| note_abort(world, unit, aborted));
            }
            2..=5 => {
                world.history().may_commit(unit);
                world.or_cancel("commit", 1, txn.commit()).await
            }
            _ => {
                let Some(Ok(prepared)) = world.or_cancel("prepare", 1, txn.prepare()).await else { return };
                if prepared.token().is_empty() {
                    return;
                }
                self.save(unit, prepared.token());
                world.pause(512).await;
                match world.below(6) {
                    0 => return,
                    1 => {
                        let aborted = world.or_cancel("a prepared abort", 1, prepared.abort()).await;
                        return aborted.iter().for_each(|aborted| note_abort(world, unit, aborted));
                    }
                    _ => world.or_cancel("a prepared commit", 1, prepared.commit()).await,
                }
            }
        };
        let Some(committed) = committed else { return };
        note_commit(world, unit, &committed);
        if let Some(token) = committed.as_ref().err().and_then(Token::from_error) {
            self.save(unit, token);
        }
    }

    /// Whether the record was taken.
    async fn send(&self, writer: &TransactionWriter, unit: Unit) -> bool {
        let world = &self.world;
        let (value, number) = world.history().value(unit);
        // A record that is too large must fail the whole transaction, though nobody looks at the error.
        let oversized = world.is_stormy() && world.one_in(60);
        // A few records share keys, so that a salvage can find itself superseded.
        let key = if oversized { Some(vec![0; 2000]) } else { world.one_in(4).then(|| vec![world.below(2) as u8]) };
        let record = Record::from_parts(key.as_deref(), Some(value.as_bytes())).partition(world.some_partition());
        let sent = world.or_cancel("send", 2, writer.enqueue(TOPIC, record)).await;
        let refused_in_time =
            matches!(&sent, Some(Err(error)) if error.kind() == fencepost_client::ErrorKind::TooLarge);
        if matches!(sent, Some(Ok(()))) || refused_in_time {
            world.history().taken(unit, number);
        }
        matches!(sent, Some(Ok(())))
    }
}
