//! Closing, dropping, and living outside a tokio task.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use fencepost_client::{Client, Compression, Delivery, Error, ErrorClass, ErrorKind, Producer, Record, Topic};
use fencepost_harness::{Cluster, Flavor, Reply, eventually};
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use fencepost_protocol::messages::metadata::MetadataRequest;
use fencepost_protocol::messages::produce::ProduceRequest;
use tokio::runtime::{Builder, Handle, Runtime};

use super::{FOREVER, fate, numbered, producer_of};
use crate::traffic::{accepting_stub, attempts};

/// An executor that knows nothing of tokio.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), pin!(future));
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
        assert!(Instant::now() < deadline, "the future was never woken");
    }
}

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

#[tokio::test]
async fn close_sends_what_lingers_and_stops_every_clone() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let producer = Producer::builder(&client).linger(FOREVER).build().await.unwrap();
    let (clone, delivery) = (producer.clone(), producer.send("orders", Record::new("x")).await.unwrap());
    producer.close().await.unwrap();
    assert_eq!(attempts(&stub).len(), 1);
    fate(delivery).await.unwrap();
    let error = clone.send("orders", Record::new("late")).await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Closed, ErrorClass::Fatal));
}

#[tokio::test]
async fn dropping_the_last_handle_sends_what_was_taken_and_ends_every_task() {
    let stub = accepting_stub(2, 2).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    let builder = Producer::builder(&client).compression(Compression::Gzip).linger(FOREVER);
    let (producer, topic) = (builder.build().await.unwrap(), client.topic("orders").await.unwrap());
    let delivery = producer.send(&topic, Record::new("x").partition(0)).await.unwrap();
    producer.enqueue(&topic, Record::new(&vec![0; 100_000]).partition(1)).await.unwrap();
    drop((client, producer));

    let metrics = Handle::current().metrics();
    eventually("every task to end", || async { metrics.num_alive_tasks() == 0 }).await;
    eventually("every connection to close", || async { stub.open_connections() == 0 }).await;
    fate(delivery).await.unwrap();
    assert_eq!((attempts(&stub).len(), topic.partition_count()), (2, 2));
}

#[tokio::test]
async fn no_task_outlives_the_last_handle_for_the_sake_of_a_silent_broker() {
    let stub = accepting_stub(1, 1).await;
    stub.script::<ProduceRequest>(|_, _| Reply::Silence);
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(3600));
    let client = client.request_timeout(Duration::from_secs(3600)).connect().await.unwrap();
    let producer = Producer::builder(&client).delivery_timeout(Duration::from_millis(500)).build().await.unwrap();
    producer.enqueue("orders", Record::new("x")).await.unwrap();
    drop((client, producer));
    let metrics = Handle::current().metrics();
    eventually("every task to end", || async { metrics.num_alive_tasks() == 0 }).await;
}

#[fencepost_harness::test]
fn a_plain_thread_and_another_executor_can_do_everything() {
    let runtime = runtime();
    let cluster = runtime.block_on(Cluster::shared(Flavor::V2));
    let name = runtime.block_on(cluster.topic(1));
    let homeless = Client::builder(cluster.bootstrap()).build_lazy().unwrap_err();
    assert!(homeless.to_string().contains("ClientBuilder::runtime"), "{homeless}");

    let client = Client::builder(cluster.bootstrap()).runtime(runtime.handle().clone()).build_lazy().unwrap();
    let producer = Producer::builder(&client).buffer_bytes(4096).build_lazy().unwrap();
    let values = numbered(200, 100);
    for value in &values[..199] {
        block_on(producer.enqueue(&name, Record::new(value))).unwrap();
    }
    block_on(producer.flush()).unwrap();
    let last = producer.try_send(&name, Record::new(&values[199])).unwrap();
    assert_eq!(block_on(last).unwrap().offset(), Some(199));
    assert_eq!(block_on(client.call(&MetadataRequest::default())).unwrap().brokers.len(), 1);
    block_on(producer.close()).unwrap();
    drop(client);
    assert_eq!(runtime.block_on(cluster.committed_values(&name)), values);
}

#[test]
fn a_runtime_that_shuts_down_fails_its_waiters_and_whoever_comes_later() {
    let (runtime, own) = (runtime(), runtime());
    let stub = own.block_on(accepting_stub(1, 2));
    stub.script::<ProduceRequest>(|_, _| Reply::Silence);
    let builder = Client::builder(stub.bootstrap()).runtime(runtime.handle().clone());
    let client = block_on(builder.retry_backoff(FOREVER, FOREVER).connect()).unwrap();
    let topic = block_on(client.topic("orders")).unwrap();
    let producer = block_on(Producer::builder(&client).buffer_bytes(1024).build()).unwrap();
    let sent = producer.try_send(&topic, Record::new("sent").partition(0)).unwrap();
    own.block_on(stub.wait_for::<ProduceRequest>(1));

    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    stub.on::<InitProducerIdRequest>(move |_, _| InitProducerIdResponse::default().error(loading));
    let (for_room, flushing, pausing, ()) = block_on(async {
        let shutdown = async {
            // The second refusal leads to the long pause, and it has been read once a later reply has.
            while stub.seen::<InitProducerIdRequest>().len() < 3 {
                client.refresh().await.unwrap();
            }
            client.call(&MetadataRequest::default()).await.unwrap();
            tokio::task::yield_now().await;
            drop(runtime);
        };
        let for_room = producer.send(&topic, Record::new("no room").partition(1));
        tokio::join!(for_room, producer.flush(), Producer::builder(&client).build(), shutdown)
    });
    let sent = block_on(sent).unwrap_err();
    assert_eq!(sent.class(), ErrorClass::OutcomeUnknown);
    let later = [
        producer.try_send(&topic, Record::new("x")).unwrap_err(),
        block_on(client.topic("other")).unwrap_err(),
        block_on(client.call(&MetadataRequest::default())).unwrap_err(),
        block_on(producer.close()).unwrap_err(),
    ];
    for error in [sent, for_room.unwrap_err(), flushing.unwrap_err(), pausing.unwrap_err()].into_iter().chain(later) {
        assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
    }
}

#[tokio::test]
async fn handles_and_futures_can_move_between_threads() {
    fn shareable<T: Clone + Send + Sync + Unpin + 'static>() {}
    fn storable<T: Future + Send + Unpin + 'static>() {}
    shareable::<(Client, Topic, Producer, Error)>();
    storable::<Delivery>();

    let stub = accepting_stub(1, 1).await;
    let bootstrap = stub.bootstrap();
    // Spawning compiles only if every future in here is `Send`.
    let task = tokio::spawn(async move {
        let (client, producer, topic) = producer_of(bootstrap, "orders").await;
        client.refresh().await?;
        client.cluster_id().await?;
        client.call(&MetadataRequest::default()).await?;
        producer.send(&topic, Record::new("a")).await?.await?;
        producer.enqueue("orders", Record::new("b")).await?;
        producer.enqueue_all(&topic, &[Record::new("c")]).await?;
        producer.flush().await?;
        producer.close().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(attempts(&stub).iter().map(|attempt| attempt.count).sum::<i32>(), 3);
}
