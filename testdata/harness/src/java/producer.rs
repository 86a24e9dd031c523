//! Java's transactional producer, driven step by step.

use super::peer::Peer;
use super::{Fields, NewRecord, Written};

/// A transactional `KafkaProducer`. Dropping it leaves its transaction open, as a crash does.
#[derive(Debug)]
pub struct JavaProducer {
    peer: &'static Peer,
    handle: String,
}

impl JavaProducer {
    /// Creates the producer and calls `initTransactions`.
    pub async fn init(bootstrap: &str, transactional_id: &str) -> Self {
        Self::init_with(bootstrap, transactional_id, &[]).await
    }

    /// Like [`init`](Self::init), with more of Java's settings, such as `transaction.timeout.ms`.
    pub async fn init_with(bootstrap: &str, transactional_id: &str, settings: &[(&str, &str)]) -> Self {
        let producer = Self { peer: Peer::get().await, handle: crate::unique(transactional_id) };
        let settings = [&[("transactional.id", transactional_id)], settings].concat();
        producer.run("open", |command| command.with(bootstrap).with_pairs(&settings)).await;
        producer.run("init", |command| command).await;
        producer
    }

    /// Begins a transaction.
    pub async fn begin(&self) {
        self.run("begin", |command| command).await;
    }

    /// Queues records. They linger until a flush or a commit.
    pub async fn send(&self, topic: &str, records: impl IntoIterator<Item: Into<NewRecord>>) {
        self.run("send", |command| NewRecord::encode_all(command, topic, records)).await;
    }

    /// Waits until the records sent since the last flush or begin are stored, and says where.
    pub async fn flush(&self) -> Vec<Written> {
        Written::decode_all(self.run("flush", |command| command).await)
    }

    /// Adds a group's offset to the transaction, from outside the group.
    pub async fn send_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        self.run("send-offset", |command| command.with(group).with(topic).with(partition).with(offset)).await;
    }

    /// Commits the transaction.
    pub async fn commit(&self) {
        self.run("commit", |command| command).await;
    }

    /// Commits the transaction, or gives Java's exception and its causes as text.
    pub async fn try_commit(&self) -> Result<(), String> {
        self.peer.call(self.command("commit")).await.map(drop)
    }

    /// Aborts the transaction.
    pub async fn abort(&self) {
        self.run("abort", |command| command).await;
    }

    /// The current producer id and epoch, read from the producer's private fields.
    pub async fn id_and_epoch(&self) -> (i64, i16) {
        let mut answer = self.run("identity", |command| command).await;
        (answer.parse(), answer.parse())
    }

    async fn run(&self, step: &str, arguments: impl FnOnce(Fields) -> Fields) -> Fields {
        let answer = self.peer.call(arguments(self.command(step))).await;
        answer.unwrap_or_else(|error| panic!("Java's producer {} failed at `{step}`: {error}", self.handle))
    }

    fn command(&self, step: &str) -> Fields {
        Fields::command("producer").with(&self.handle).with(step)
    }
}

impl Drop for JavaProducer {
    fn drop(&mut self) {
        drop(self.peer.submit(&self.command("close")));
    }
}
