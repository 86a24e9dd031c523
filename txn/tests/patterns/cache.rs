//! Producers that tasks share.

use std::time::Duration;

use fencepost_client::{Config, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, Stub, eventually};
use fencepost_txn::{CachedProducer, ProducerCache};
use tokio::time::sleep;

const IDLE: Duration = Duration::from_secs(600);

fn config(bootstrap: String, pairs: &[(&str, &str)]) -> Config {
    Config::new().set("bootstrap.servers", bootstrap).unwrap().with_pairs(pairs.iter().copied()).unwrap()
}

fn same(one: &CachedProducer, other: &CachedProducer) -> bool {
    std::ptr::eq::<Producer>(&**one, &**other)
}

#[tokio::test]
async fn tasks_with_equal_settings_share_one_producer() {
    let (stub, cache) = (Stub::start().await, ProducerCache::new(IDLE));
    let acquire = |pairs| cache.clone().acquire(&config(stub.bootstrap(), pairs)).unwrap();
    let first = acquire(&[("linger.ms", "7"), ("client.id", "a")]);
    assert!(same(&first, &acquire(&[("client.id", "a"), ("linger.ms", "7")])));
    assert!(!same(&first, &acquire(&[("client.id", "a"), ("linger.ms", "8")])));
    cache.acquire(&Config::new()).unwrap_err();
    assert_eq!(cache.producer_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_idle_time_counts_from_the_last_release() {
    let (stub, cache) = (Stub::start().await, ProducerCache::new(IDLE));
    let (config, moment) = (config(stub.bootstrap(), &[]), Duration::from_secs(1));
    drop(cache.acquire(&config).unwrap());
    sleep(IDLE - moment).await;
    let (long, short) = (cache.acquire(&config).unwrap(), cache.acquire(&config).unwrap());
    drop(short);
    sleep(3 * IDLE).await;
    assert!(same(&long, &cache.acquire(&config).unwrap()), "it is in use");

    drop(long);
    sleep(IDLE / 2).await;
    drop(cache.acquire(&config).unwrap());
    sleep(IDLE - moment).await;
    assert_eq!(cache.producer_count(), 1);
    sleep(2 * moment).await;
    assert_eq!(cache.producer_count(), 0);
}

#[fencepost_harness::test]
async fn a_failed_producer_is_replaced_and_its_holders_keep_theirs() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, cache, config) = (cluster.topic(1).await, ProducerCache::new(IDLE), config(cluster.bootstrap(), &[]));
    let send = async |producer: &Producer, value| producer.send(&topic, Record::new(value)).await?.await;
    let holder = cache.acquire(&config).unwrap();
    cache.acquire(&config).unwrap().discard();
    let second = cache.acquire(&config).unwrap();
    assert!(!same(&holder, &second));
    send(&holder, "a").await.unwrap();
    holder.discard();
    assert!(same(&second, &cache.acquire(&config).unwrap()));

    Producer::clone(&second).close().await.unwrap();
    send(&second, "lost").await.unwrap_err();
    send(&cache.acquire(&config).unwrap(), "b").await.unwrap();
    assert_eq!((cache.producer_count(), cluster.committed_values(&topic).await), (1, vec!["a".into(), "b".into()]));
}

#[fencepost_harness::test]
async fn a_producer_whose_runtime_has_stopped_is_replaced() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, cache, config) = (cluster.topic(1).await, ProducerCache::new(IDLE), config(cluster.bootstrap(), &[]));
    std::thread::scope(|scope| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let task = async { drop(cache.acquire(&config).unwrap()) };
        scope.spawn(move || runtime.block_on(task));
    });
    cache.acquire(&config).unwrap().send(&topic, Record::new("a")).await.unwrap().await.unwrap();
}

#[fencepost_harness::test]
async fn an_idle_producer_sends_what_it_has_and_closes_its_connections() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (topic, proxy, cache) =
        (cluster.topic(1).await, Proxy::start(cluster).await, ProducerCache::new(Duration::ZERO));
    let producer = cache.acquire(&config(proxy.bootstrap(), &[("linger.ms", "100000")])).unwrap();
    producer.enqueue(&topic, Record::new("a")).await.unwrap();
    drop(producer);
    eventually("the record", || async { cluster.committed_values(&topic).await == ["a"] }).await;
    eventually("the connections to close", || async { proxy.open_connections() == 0 }).await;
}
