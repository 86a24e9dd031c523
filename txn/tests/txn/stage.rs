//! One test's topic, transactional id and proxy, and the steps that many tests share.

use std::time::Duration;

use fencepost_client::{Client, Error, ErrorClass, Offsets, Outcome, Record, Result};
use fencepost_harness::java::Isolation;
use fencepost_harness::{Cluster, Flavor, Proxy, RawProducer, Rule, Wire, eventually, unique};
use fencepost_protocol::messages::describe_transactions::DescribeTransactionsRequest;
use fencepost_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use fencepost_protocol::messages::init_producer_id::InitProducerIdRequest;
use fencepost_protocol::messages::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};
use fencepost_protocol::messages::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitResponse, TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use fencepost_protocol::records::Batches;
use fencepost_protocol::{ApiKey, ErrorCode};
use fencepost_txn::{
    Prepared, Resume, Token, Transaction, TransactionalProducer, TransactionalProducerBuilder, resume,
};
use tokio::sync::OnceCell;

/// A client's timeout in a test that waits for it to pass. A step that is to succeed must fit in it on a busy machine.
pub(crate) const SHORT: Duration = Duration::from_secs(5);
/// A transaction timeout that a test waits out.
pub(crate) const BRIEF: Duration = Duration::from_secs(3);
pub(crate) const NOTHING: [&str; 0] = [];

pub(crate) struct Stage<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) proxy: Proxy,
    /// It goes through the proxy.
    pub(crate) client: Client,
    /// It does not, and stands for another process.
    pub(crate) other: Client,
    /// It has two partitions.
    pub(crate) topic: String,
    pub(crate) id: String,
}

impl<'a> Stage<'a> {
    pub(crate) async fn new(cluster: &'a Cluster) -> Self {
        Self::with_timeout(cluster, Duration::from_secs(60)).await
    }

    pub(crate) async fn with_timeout(cluster: &'a Cluster, timeout: Duration) -> Self {
        let (topic, proxy) = (cluster.topic(2).await, Proxy::start(cluster).await);
        let client = Client::builder(proxy.bootstrap()).timeout(timeout).build_lazy().unwrap();
        let other = Client::builder(cluster.bootstrap()).build_lazy().unwrap();
        Self { cluster, proxy, client, other, topic, id: unique("billing") }
    }

    pub(crate) fn is_v2(&self) -> bool {
        self.cluster.flavor() == Flavor::V2
    }

    pub(crate) fn builder(&self) -> TransactionalProducerBuilder {
        TransactionalProducer::builder(&self.client, &self.id)
    }

    pub(crate) async fn producer(&self) -> TransactionalProducer {
        self.builder().init().await.unwrap()
    }

    /// Another process's producer for the same id.
    pub(crate) async fn successor(&self) -> TransactionalProducer {
        TransactionalProducer::builder(&self.other, &self.id).init().await.unwrap()
    }

    /// Begins, and queues the values for the two partitions in turn.
    pub(crate) async fn begin(&self, producer: &TransactionalProducer, values: &[&str]) -> Transaction {
        let txn = producer.begin().await.unwrap();
        for (value, partition) in values.iter().zip([0, 1].into_iter().cycle()) {
            txn.enqueue(&self.topic, Record::new(value).partition(partition)).await.unwrap();
        }
        txn
    }

    /// An open transaction whose records are stored.
    pub(crate) async fn open(&self, producer: &TransactionalProducer, values: &[&str]) -> Transaction {
        let txn = self.begin(producer, values).await;
        txn.flush().await.unwrap();
        txn
    }

    pub(crate) async fn prepare(&self, producer: &TransactionalProducer, values: &[&str]) -> Prepared {
        self.begin(producer, values).await.prepare().await.unwrap()
    }

    pub(crate) async fn commit(&self, producer: &TransactionalProducer, values: &[&str]) {
        self.begin(producer, values).await.commit().await.unwrap();
    }

    /// The token of a prepared transaction whose producer is gone.
    pub(crate) async fn token(&self, values: &[&str]) -> Token {
        self.prepare(&self.producer().await, values).await.token().clone()
    }

    /// Takes the token up in another process.
    pub(crate) fn resume(&self, token: &Token) -> Resume {
        resume(&self.other, token)
    }

    pub(crate) async fn fence(&self) -> RawProducer {
        RawProducer::init(&self.cluster.bootstrap(), &self.id).await
    }

    /// Takes the id again and again, until it is at the `last` epoch.
    pub(crate) async fn use_up_epochs(&self, last: i16) {
        let mut wire = Wire::to_transaction_coordinator(&self.cluster.bootstrap(), &self.id).await;
        let init = InitProducerIdRequest::default().transactional_id(self.id.clone()).transaction_timeout_ms(60_000);
        let mut epoch = self.fence().await.epoch;
        while epoch < last {
            let burst = (last - epoch).min(256);
            for _ in 0..burst {
                wire.send(4, &init).await.unwrap();
            }
            for _ in 0..burst {
                epoch = epoch.max(wire.receive::<InitProducerIdRequest>(4).await.unwrap().1.producer_epoch);
            }
        }
    }

    pub(crate) fn impersonate(&self, token: &Token) -> RawProducer {
        RawProducer::assume(&self.cluster.bootstrap(), &self.id, token.producer_id(), token.producer_epoch())
    }

    /// What Java reads once nothing is open, sorted.
    pub(crate) async fn committed(&self) -> Vec<String> {
        sorted(self.cluster.committed_values(&self.topic).await)
    }

    /// What Java reads now, sorted.
    pub(crate) async fn visible(&self) -> Vec<String> {
        sorted(self.cluster.read_values(&self.topic, Isolation::ReadCommitted).await)
    }

    /// The offset of partition 0, for a group with the name of the transactional id.
    pub(crate) fn send_offset(&self, txn: &Transaction, offset: i64) {
        let mut offsets = Offsets::new();
        offsets.insert(&self.topic, 0, offset);
        txn.send_offsets(&self.id, &offsets);
    }

    pub(crate) async fn group_offset(&self) -> Option<i64> {
        self.cluster.group_offset(&self.id, &self.topic, 0).await
    }

    /// Waits until the coordinator reports this state.
    pub(crate) async fn reach(&self, state: &str) {
        reach(self.cluster, &self.id, state).await;
    }

    /// The producer ids and epochs that the client named in asking for new epochs.
    pub(crate) fn renewals(&self) -> Vec<(i64, i16)> {
        let inits = self.proxy.seen::<InitProducerIdRequest>().into_iter();
        inits.map(|(_, init)| (init.producer_id, init.producer_epoch)).filter(|(id, _)| *id >= 0).collect()
    }

    /// Whether each EndTxn that the client sent was a commit.
    pub(crate) fn decisions(&self) -> Vec<bool> {
        self.proxy.seen::<EndTxnRequest>().iter().map(|(_, end)| end.committed).collect()
    }

    /// The stamps of every batch that the client sent.
    pub(crate) fn batches(&self) -> Vec<(i16, i32, i32)> {
        self.proxy.seen::<ProduceRequest>().iter().flat_map(|(_, request)| stamps(request)).collect()
    }

    /// Refuses the next produce request in the broker's place.
    pub(crate) fn refuse_a_produce(&self, code: ErrorCode) -> Rule {
        self.proxy.on::<ProduceRequest>().once().answer(move |_, request| refusal(&request, code))
    }

    /// Refuses the next EndTxn in the coordinator's place.
    pub(crate) fn refuse_an_end(&self, code: ErrorCode) -> Rule {
        self.proxy.on::<EndTxnRequest>().once().answer(move |_, _| EndTxnResponse::default().error(code))
    }

    /// Refuses the next TxnOffsetCommit in the coordinator's place.
    pub(crate) fn refuse_offsets(&self, code: ErrorCode) -> Rule {
        let partition = TxnOffsetCommitResponsePartition::default().error(code);
        let topic = TxnOffsetCommitResponseTopic::default().name(&self.topic).partitions(vec![partition]);
        let response = TxnOffsetCommitResponse::default().topics(vec![topic]);
        self.proxy.on::<TxnOffsetCommitRequest>().once().answer(move |_, _| response.clone())
    }

    pub(crate) fn assert_nothing_changed(&self) {
        let reading = [
            ApiKey::API_VERSIONS,
            ApiKey::METADATA,
            ApiKey::FIND_COORDINATOR,
            ApiKey::DESCRIBE_TRANSACTIONS,
            ApiKey::FETCH,
            ApiKey::LIST_OFFSETS,
        ];
        let seen = self.proxy.seen_keys();
        assert!(seen.iter().all(|key| reading.contains(key)), "{seen:?}");
    }
}

/// A cluster that enforces ACLs and compacts promptly, shared by the tests that need either.
pub(crate) async fn guarded_cluster() -> &'static Cluster {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    CLUSTER.get_or_init(|| Cluster::builder(Flavor::V2).authorizer().set("log.cleaner.backoff.ms", 100).start()).await
}

pub(crate) async fn reach(cluster: &Cluster, id: &str, state: &str) {
    let request = DescribeTransactionsRequest::default().transactional_ids(vec![id.to_owned()]);
    eventually(format!("{id} to be {state}"), || async {
        let mut wire = Wire::to_transaction_coordinator(&cluster.bootstrap(), id).await;
        wire.call(0, &request).await.transaction_states[0].transaction_state == state
    })
    .await;
}

/// A broker's answer of `code` for every partition of the request.
pub(crate) fn refusal(request: &ProduceRequest, code: ErrorCode) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let answer = |index| PartitionProduceResponse::default().index(index).error(code).base_offset(-1);
        let partitions: Vec<_> = topic.partition_data.iter().map(|data| answer(data.index)).collect();
        TopicProduceResponse::default().name(&*topic.name).topic_id(topic.topic_id).partition_responses(partitions)
    });
    ProduceResponse::default().responses(topics.collect::<Vec<_>>())
}

/// The epoch, first sequence and record count of each batch of the request.
pub(crate) fn stamps(request: &ProduceRequest) -> Vec<(i16, i32, i32)> {
    let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let batches = partitions.flat_map(|data| Batches::new(data.records.clone().unwrap())).map(Result::unwrap);
    batches.map(|batch| (batch.producer_epoch(), batch.base_sequence(), batch.count())).collect()
}

/// The error of a call that must fail with this class and outcome.
#[track_caller]
pub(crate) fn fails<T: std::fmt::Debug>(result: Result<T>, class: ErrorClass, outcome: Option<Outcome>) -> Error {
    let error = result.unwrap_err();
    assert_eq!((error.class(), error.outcome()), (class, outcome), "{error}");
    error
}

#[track_caller]
pub(crate) fn says(message: impl ToString, words: &str) {
    let message = message.to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

pub(crate) fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}
