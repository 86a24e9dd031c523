//! Producing and consuming allocate for each batch, never for each record.
//!
//! The allocator counts every thread, since compression leaves the runtime. So these tests have a binary to themselves
//! and take turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fencepost_client::{Client, Compression, Consumer, Delivery, Header, Producer, Record, Topic};
use fencepost_harness::{Cluster, Flavor, unique};
use fencepost_txn::TransactionalProducer;
use tokio::sync::{Mutex, MutexGuard};

const RECORDS: usize = 100_000;
const ALLOWED: usize = RECORDS / 100;
const CODECS: [Compression; 2] = [Compression::None, Compression::Lz4];
const CALLS: [Call; 4] = [Call::Send, Call::TrySend, Call::Enqueue, Call::EnqueueAll];

/// Long enough that only size ends a batch, so the count does not depend on the machine's speed.
const LINGER: Duration = Duration::from_secs(60);

const VALUE: [u8; 20] = [b'v'; 20];
const TRACE: (&str, &[u8]) = ("trace", b"4bf92f35");

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system allocator unchanged. The provided `realloc` and `alloc_zeroed` call `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

async fn allocations_in(work: impl Future<Output = ()>) -> usize {
    let before = ALLOCATIONS.load(Ordering::Relaxed);
    work.await;
    ALLOCATIONS.load(Ordering::Relaxed) - before
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Send,
    TrySend,
    Enqueue,
    EnqueueAll,
    /// The control: `enqueue`, with a copy of each value on the heap.
    EnqueueCopies,
}

/// Sends every record by one kind of call, and awaits every delivery. A producer and a transaction have the same
/// methods but no trait in common.
macro_rules! send_all {
    ($sender:expr, $topic:expr, $records:expr, $call:expr) => {{
        let mut deliveries: Vec<Delivery> = Vec::with_capacity(RECORDS);
        for run in $records.chunks(10) {
            match $call {
                Call::EnqueueAll => $sender.enqueue_all($topic, run).await.unwrap(),
                Call::Send => {
                    for &record in run {
                        deliveries.push($sender.send($topic, record).await.unwrap());
                    }
                }
                Call::TrySend => deliveries.extend(run.iter().map(|&record| $sender.try_send($topic, record).unwrap())),
                Call::Enqueue => {
                    for &record in run {
                        $sender.enqueue($topic, record).await.unwrap();
                    }
                }
                Call::EnqueueCopies => {
                    for _ in run {
                        $sender.enqueue($topic, Record::new(&black_box(VALUE.to_vec()))).await.unwrap();
                    }
                }
            }
        }
        $sender.flush().await.unwrap();
        for delivery in deliveries {
            assert!(delivery.await.unwrap().offset().is_some());
        }
    }};
}

/// A topic of three partitions, and the only turn at the allocator.
struct Bench {
    client: Client,
    topic: Topic,
    keys: Vec<[u8; 8]>,
    headers: [Header<'static>; 1],
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    async fn new() -> Self {
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let cluster = Cluster::shared(Flavor::V2).await;
        let client = Client::connect(&cluster.bootstrap()).await.unwrap();
        let topic = client.topic(&cluster.topic(3).await).await.unwrap();
        let keys = (0..RECORDS as u64).map(u64::to_be_bytes).collect();
        Self { client, topic, keys, headers: [Header::new(TRACE.0, TRACE.1)], _turn: turn }
    }

    fn records(&self) -> Vec<Record<'_>> {
        self.keys.iter().map(|key| Record::new(&VALUE).key(key).headers(&self.headers)).collect()
    }

    /// Counts a new producer's second round of records, so that its connections are not charged to them.
    async fn produce(&self, codec: Compression, call: Call) -> usize {
        let producer = Producer::builder(&self.client).compression(codec).linger(LINGER).build().await.unwrap();
        let records = self.records();
        send_all!(producer, &self.topic, records[..100], Call::Enqueue);
        allocations_in(async { send_all!(producer, &self.topic, records, call) }).await
    }

    /// Counts a new producer's second transaction, from its begin to its commit.
    async fn transact(&self, codec: Compression, call: Call) -> usize {
        let builder = TransactionalProducer::builder(&self.client, unique("allocations"));
        let producer = builder.compression(codec).linger(LINGER).init().await.unwrap();
        let records = self.records();
        let commit = async |records: &[Record<'_>], call| {
            let txn = producer.begin().await.unwrap();
            send_all!(txn, &self.topic, records, call);
            txn.commit().await.unwrap();
            producer.wait_for_markers().await.unwrap();
        };
        commit(&records[..100], Call::Enqueue).await;
        allocations_in(commit(&records, call)).await
    }

    /// Counts the reading of what [`transact`](Self::transact) wrote, from the consumer's start.
    async fn consume(&self, also: impl Fn(&[u8])) -> usize {
        let mut read = 0;
        let reading = async {
            let builder = Consumer::builder(&self.client).until_end(true);
            let mut consumer = builder.assign([self.topic.name()]).await.unwrap();
            while let Some(batch) = consumer.recv().await.unwrap() {
                for record in batch.records() {
                    assert_eq!(record.value(), Some(&VALUE[..]));
                    assert_eq!(record.key().map(<[u8]>::len), Some(8));
                    assert!(record.headers().eq(self.headers));
                    also(&VALUE);
                    read += 1;
                }
            }
        };
        let allocations = allocations_in(reading).await;
        assert_eq!(read, RECORDS + 100);
        allocations
    }
}

#[track_caller]
fn assert_none_for_each_record(allocations: usize, case: impl std::fmt::Debug) {
    println!("{case:?}: {allocations} allocations for {RECORDS} records");
    assert!(allocations < ALLOWED, "{case:?} made {allocations} allocations for {RECORDS} records");
}

#[fencepost_harness::test]
async fn producing_allocates_nothing_for_each_record() {
    let bench = Bench::new().await;
    for codec in CODECS {
        for call in CALLS {
            assert_none_for_each_record(bench.produce(codec, call).await, (codec, call));
        }
    }
    assert!(bench.produce(Compression::None, Call::EnqueueCopies).await >= RECORDS, "the control went uncounted");
}

#[fencepost_harness::test]
async fn a_transaction_allocates_nothing_for_each_record() {
    let bench = Bench::new().await;
    for codec in CODECS {
        for call in CALLS {
            assert_none_for_each_record(bench.transact(codec, call).await, (codec, call));
        }
    }
    assert!(bench.transact(Compression::None, Call::EnqueueCopies).await >= RECORDS, "the control went uncounted");
}

#[fencepost_harness::test]
async fn consuming_allocates_nothing_for_each_record() {
    for codec in CODECS {
        let bench = Bench::new().await;
        bench.transact(codec, Call::Enqueue).await;
        assert_none_for_each_record(bench.consume(|_| ()).await, codec);
        let copying = bench.consume(|value| drop(black_box(value.to_vec()))).await;
        assert!(copying >= RECORDS, "the control went uncounted");
    }
}
