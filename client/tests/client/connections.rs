//! Making, keeping and replacing connections.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fencepost_client::{Client, ErrorClass, ErrorKind, Producer, Record};
use fencepost_harness::{Cluster, Flavor, Proxy, Reply, Stub, eventually, on_every_broker, patiently, unique};
use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use fencepost_protocol::messages::fetch::{FetchRequest, FetchResponse};
use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use fencepost_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use fencepost_protocol::{ApiKey, ErrorCode};
use tokio::net::{TcpSocket, TcpStream};

use crate::producer::{deliver, producer_of};
use crate::traffic::{accepting_stub, connections_of};

/// A socket that holds an address and refuses every connection to it.
fn deaf_socket(host: impl Into<std::net::IpAddr>) -> io::Result<(TcpSocket, SocketAddr)> {
    let address = SocketAddr::new(host.into(), 0);
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

/// A request that no socket buffer holds.
fn huge_request() -> ProduceRequest {
    let data = PartitionProduceData::default().records(Bytes::from(vec![0; 24 << 20]));
    ProduceRequest::default().acks(-1).topic_data(vec![TopicProduceData::default().partition_data(vec![data])])
}

on_every_broker! {
    async fn call_sends_any_request_and_leaves_its_codes_to_the_caller(cluster) {
        let (client, name) = (Client::connect(cluster.bootstrap()).await.unwrap(), cluster.topic(3).await);
        let topics = [name, unique("missing")].map(|name| MetadataRequestTopic::default().name(name));
        let request = MetadataRequest::default().topics(topics.to_vec()).allow_auto_topic_creation(false);
        for response in [client.call(&request).await.unwrap(), client.call_broker(1, &request).await.unwrap()] {
            let mut found: Vec<_> = response.topics.iter().map(|topic| (topic.partitions.len(), topic.error)).collect();
            found.sort_by_key(|(partitions, _)| *partitions);
            assert_eq!(found, [(0, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), (3, ErrorCode::NONE)]);
            assert_eq!(response.cluster_id.unwrap(), client.cluster_id().await.unwrap());
        }
    }
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_is_unknown_and_not_repeated() {
    let stub = Stub::start().await;
    stub.script::<FetchRequest>(|_, _| Reply::Close);
    let error = Client::connect(stub.bootstrap()).await.unwrap().call(&FetchRequest::default()).await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Disconnected, ErrorClass::OutcomeUnknown));
    assert_eq!(stub.seen::<FetchRequest>().len(), 1);
}

#[tokio::test]
async fn a_call_that_the_broker_does_not_offer_is_refused_by_name() {
    let stub = Stub::start().await;
    stub.withhold::<FetchRequest>();
    let error = Client::connect(stub.bootstrap()).await.unwrap().call(&FetchRequest::default()).await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Unsupported, ErrorClass::Fatal));
    assert!(error.to_string().contains("Fetch"), "{error}");
}

#[fencepost_harness::test]
async fn api_versions_is_repeated_at_the_version_that_an_old_broker_names() {
    let proxy = Proxy::start(Cluster::shared(Flavor::Kafka28).await).await;
    Client::connect(proxy.bootstrap()).await.unwrap();
    let versions: Vec<_> = proxy.seen::<ApiVersionsRequest>().iter().map(|(version, _)| *version).collect();
    assert_eq!((versions, proxy.connections()), (vec![4, 3], 1));
}

#[tokio::test]
async fn an_unreachable_broker_is_named_without_waiting_for_the_timeout() {
    let (_socket, address) = deaf_socket(Ipv4Addr::LOCALHOST).unwrap();
    let builder = Client::builder(address.to_string()).timeout(Duration::from_secs(3600));
    let lazy = builder.clone().build_lazy().unwrap();
    let lazy_producer = Producer::builder(&lazy).build_lazy().unwrap();
    let errors = patiently("the errors", async {
        [
            builder.connect().await.unwrap_err(),
            lazy.topic("orders").await.unwrap_err(),
            Producer::builder(&lazy).build().await.unwrap_err(),
            lazy_producer.send("orders", Record::new("x")).await.unwrap_err(),
        ]
    });
    for error in errors.await {
        assert_eq!((error.kind(), error.class()), (ErrorKind::Connect, ErrorClass::Retriable));
        assert!(error.to_string().contains(&format!("cannot connect to {address}: Connection refused")), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_on_plain_text_is_suspected_of_wanting_tls() {
    let builder = Client::builder("kafka.test:9093").dialer(|_, _| async { Ok(tokio::io::duplex(1024).0) });
    let error = builder.connect().await.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Disconnected, ErrorClass::Retriable));
    let text = error.to_string();
    assert!(text.contains("kafka.test:9093") && text.contains("if it wants TLS, set security.protocol"), "{text}");
}

#[tokio::test]
async fn a_name_without_an_address_is_named() {
    let builder = Client::builder("kafka.test:9092").resolver(|_, _| async { Ok(Vec::new()) });
    let error = builder.connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Resolve);
    assert!(error.to_string().contains("kafka.test:9092"), "{error}");
}

#[tokio::test]
async fn a_silent_bootstrap_server_does_not_hide_the_next() {
    let (silent, stub) = (Stub::start().await, Stub::start().await);
    silent.stop_reading();
    let builder = Client::builder(format!("{},{}", silent.bootstrap(), stub.bootstrap()));
    let client = builder.request_timeout(Duration::from_secs(3600)).connect().await.unwrap();
    assert_eq!(client.cluster_id().await.unwrap(), "stub");
}

#[tokio::test]
async fn every_address_of_a_name_is_tried_for_bootstrap_and_advertised_hosts() {
    let stub = accepting_stub(1, 1).await;
    stub.edit_metadata(|metadata| metadata.brokers[0].host = "advertised.test".to_owned());
    // Where the machine has no IPv6, a refusing IPv4 address stands in.
    let (_socket, deaf) = deaf_socket(Ipv6Addr::LOCALHOST).or_else(|_| deaf_socket(Ipv4Addr::LOCALHOST)).unwrap();
    let (listening, asked) = (stub.address(1), Arc::new(Mutex::new(Vec::new())));
    let record = asked.clone();
    let builder = Client::builder("bootstrap.test").resolver(move |host, _| {
        record.lock().unwrap().push(host);
        async move { Ok(vec![deaf, listening]) }
    });
    let client = builder.connect().await.unwrap();
    let producer = Producer::builder(&client).build().await.unwrap();
    deliver(&producer, &client.topic("orders").await.unwrap(), Record::new("x")).await.unwrap();
    let asked = asked.lock().unwrap();
    assert_eq!([&asked[0], asked.last().unwrap()], ["bootstrap.test", "advertised.test"]);
}

#[fencepost_harness::test]
async fn the_dial_hook_makes_every_connection_and_gets_the_advertised_host() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    proxy.on::<MetadataRequest>().rewrite_reply(|reply| reply.brokers[0].host = "inside.test".to_owned());
    let (tunnel, dialed) = (proxy.address(1), Arc::new(Mutex::new(Vec::new())));
    let record = dialed.clone();
    let builder = Client::builder("entry.test:1").dialer(move |host, port| {
        record.lock().unwrap().push((host, port));
        TcpStream::connect(tunnel)
    });
    let client = builder.connect().await.unwrap();
    let producer = Producer::builder(&client).build().await.unwrap();
    deliver(&producer, &client.topic(&name).await.unwrap(), Record::new("x")).await.unwrap();
    assert_eq!(cluster.committed_values(&name).await, ["x"]);

    let dialed = dialed.lock().unwrap();
    assert_eq!(dialed.len(), proxy.connections());
    assert_eq!(dialed.last().unwrap(), &("inside.test".to_owned(), tunnel.port()));
}

#[tokio::test]
async fn a_request_dropped_half_written_is_finished_and_the_next_gets_its_own_reply() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::connect(stub.bootstrap()).await.unwrap();
    stub.stall_after(1 << 20);
    let request = huge_request();
    tokio::select! {
        result = client.call(&request) => panic!("a stalled request ended: {result:?}"),
        () = stub.stalled() => {}
    }
    stub.read_normally();
    let response = client.call(&MetadataRequest::default().topics(None)).await.unwrap();
    assert_eq!(response.topics[0].name.as_deref(), Some("orders"));
    assert_eq!(connections_of::<ProduceRequest>(&stub), [connections_of::<MetadataRequest>(&stub).pop().unwrap()]);
}

#[tokio::test]
async fn a_broker_that_stops_reading_costs_the_request_timeout_and_the_connection() {
    let stub = accepting_stub(1, 1).await;
    let client = Client::builder(stub.bootstrap()).request_timeout(Duration::from_secs(2)).connect().await.unwrap();
    stub.stall_after(1000);
    let (huge, small) = (huge_request(), MetadataRequest::default());
    let (writing, queued) = tokio::join!(client.call(&huge), async {
        stub.stalled().await;
        client.call(&small).await
    });
    let error = writing.unwrap_err();
    assert_eq!((error.kind(), error.class()), (ErrorKind::Timeout, ErrorClass::OutcomeUnknown));
    assert!(error.to_string().contains("did not answer Produce"), "{error}");
    // The request behind it never left, so it goes on a new connection.
    queued.unwrap();
    assert_eq!(stub.connections(), 3);

    stub.read_normally();
    eventually("the stalled connection to end", || async { stub.open_connections() < 3 }).await;
    assert!(stub.seen::<ProduceRequest>().is_empty());
}

#[fencepost_harness::test]
async fn a_record_sent_into_a_silently_dead_connection_arrives_once_over_a_new_one() {
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, proxy) = (cluster.topic(1).await, Proxy::start(cluster).await);
    let client = Client::builder(proxy.bootstrap()).request_timeout(Duration::from_secs(3)).connect().await.unwrap();
    let (producer, topic) = (Producer::builder(&client).build().await.unwrap(), client.topic(&name).await.unwrap());
    deliver(&producer, &topic, Record::new("before")).await.unwrap();
    proxy.blackhole_connections();
    deliver(&producer, &topic, Record::new("after")).await.unwrap();
    assert_eq!(cluster.committed_values(&name).await, ["before", "after"]);
    let connections = connections_of::<ProduceRequest>(&proxy);
    assert_ne!(connections.first(), connections.last());
}

#[tokio::test]
async fn a_call_has_time_for_a_second_attempt_when_all_connections_die_silently() {
    let stub = Stub::start().await;
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(5)).connect().await.unwrap();
    Producer::builder(&client).build().await.unwrap();
    stub.blackhole_connections();
    Producer::builder(&client).build().await.unwrap();
}

#[tokio::test]
async fn idle_connections_are_retired_and_made_again_on_demand() {
    let stub = accepting_stub(1, 1).await;
    let builder = Client::builder(stub.bootstrap()).connection_max_idle(Duration::from_millis(200));
    let client = builder.connect().await.unwrap();
    let (producer, topic) = (Producer::builder(&client).build().await.unwrap(), client.topic("orders").await.unwrap());
    for _ in 0..2 {
        deliver(&producer, &topic, Record::new("x")).await.unwrap();
        eventually("every connection to close", || async { stub.open_connections() == 0 }).await;
    }
    assert_eq!(stub.seen::<ProduceRequest>().len(), 2);
}

#[fencepost_harness::test]
async fn the_bootstrap_name_leads_to_brokers_that_have_all_moved() {
    let cluster = Cluster::builder(Flavor::V2).start().await;
    let (name, target) = (cluster.topic(1).await, Arc::new(Mutex::new(cluster.address(1))));
    let points_at = target.clone();
    let builder = Client::builder("kafka.test").resolver(move |host, port| {
        let address = host.parse().map_or(*points_at.lock().unwrap(), |ip| SocketAddr::new(ip, port));
        async move { Ok(vec![address]) }
    });
    let client = builder.connect().await.unwrap();
    let (producer, topic) = (Producer::builder(&client).build().await.unwrap(), client.topic(&name).await.unwrap());
    deliver(&producer, &topic, Record::new("before")).await.unwrap();

    cluster.restart_all_on(Ipv4Addr::new(127, 0, 0, 2)).await;
    *target.lock().unwrap() = cluster.address(1);
    deliver(&producer, &topic, Record::new("after")).await.unwrap();
    assert_eq!(cluster.committed_values(&name).await, ["before", "after"]);
}

#[tokio::test]
async fn a_bootstrap_name_that_leads_to_another_cluster_is_not_followed() {
    let stub = Stub::start().await;
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(2)).connect().await.unwrap();
    stub.edit_metadata(|metadata| metadata.cluster_id = Some("other".to_owned()));
    let error = client.refresh().await.unwrap_err();
    assert!(error.to_string().contains("belongs to cluster \"other\""), "{error}");
}

#[tokio::test]
async fn a_throttle_on_one_api_pauses_every_request_to_that_broker() {
    const THROTTLE: Duration = Duration::from_secs(2);
    let stub = accepting_stub(1, 1).await;
    stub.on::<FetchRequest>(|_, _| FetchResponse::default().throttle_time_ms(THROTTLE.as_millis() as i32));
    let (client, producer, topic) = producer_of(stub.bootstrap(), "orders").await;
    stub.forget_seen();
    client.call(&FetchRequest::default()).await.unwrap();
    let (delivered, refreshed) = tokio::join!(deliver(&producer, &topic, Record::new("x")), client.refresh());
    delivered.and(refreshed).unwrap();

    let requests = stub.requests();
    assert_eq!(requests[0].header.api_key, ApiKey::FETCH);
    assert!(requests[1..].iter().all(|later| later.at >= requests[0].at + THROTTLE), "{requests:?}");
}

#[fencepost_harness::test]
async fn a_quota_that_throttles_for_longer_than_the_request_timeout_costs_no_connection() {
    const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
    let cluster = Cluster::shared(Flavor::V2).await;
    let (name, id, proxy) = (cluster.topic(1).await, unique("client"), Proxy::start(cluster).await);
    cluster.set_quota(&id, "producer_byte_rate", 10_000.0).await;
    cluster.write(&name, ["the broker's first write is its slowest"]).await;
    let (throttles, mut throttled) = tokio::sync::mpsc::unbounded_channel();
    proxy.on::<ProduceRequest>().rewrite_reply(move |reply| throttles.send(reply.throttle_time_ms).unwrap());

    let builder = Client::builder(proxy.bootstrap()).client_id(id).request_timeout(REQUEST_TIMEOUT);
    let client = builder.connect().await.unwrap();
    let (producer, topic) = (Producer::builder(&client).build().await.unwrap(), client.topic(&name).await.unwrap());
    deliver(&producer, &topic, Record::new(&vec![b'x'; 145_000])).await.unwrap();
    assert!(Duration::from_millis(throttled.recv().await.unwrap() as u64) > REQUEST_TIMEOUT * 5 / 4);
    deliver(&producer, &topic, Record::new("after the pause")).await.unwrap();

    let connections = connections_of::<ProduceRequest>(&proxy);
    assert_eq!(connections, [connections[0]; 2]);
}
