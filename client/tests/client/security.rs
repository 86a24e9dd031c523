//! Logins against scripted brokers. The tests against a secured Apache Kafka are with those of the command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use fencepost_client::{Client, ClientBuilder, Consumer, Error, ErrorClass, ErrorKind, OAuthToken, Producer, Record};
use fencepost_client::{Sasl, Start};
use fencepost_harness::{Reply, Stub, eventually, patiently};
use fencepost_protocol::messages::fetch::FetchRequest;
use fencepost_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};
use fencepost_protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use fencepost_protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use fencepost_protocol::{ApiKey, ErrorCode};
use tokio::net::TcpSocket;
use tokio::sync::oneshot;

/// A session that is over when it begins, so that each request needs a login of its own.
const ALWAYS_DUE: i64 = -1;

/// A broker that lets everybody in, for sessions of this length.
async fn welcoming(lifetime_ms: i64) -> Stub {
    let stub = Stub::start().await;
    stub.topic("orders", 1);
    stub.on::<SaslHandshakeRequest>(|_, _| SaslHandshakeResponse::default());
    stub.on::<SaslAuthenticateRequest>(move |_, _| {
        SaslAuthenticateResponse::default().session_lifetime_ms(lifetime_ms)
    });
    stub.on::<ListGroupsRequest>(|_, _| ListGroupsResponse::default());
    stub
}

/// From now on it refuses every login, and quotes the login's message.
fn revoke(stub: &Stub) {
    stub.on::<SaslAuthenticateRequest>(|_, request| {
        let refusal = SaslAuthenticateResponse::default().error(ErrorCode::SASL_AUTHENTICATION_FAILED);
        refusal.error_message(String::from_utf8_lossy(&request.auth_bytes).into_owned())
    });
}

/// No deadline of its own ends a call within a test.
fn builder(stub: &Stub) -> ClientBuilder {
    Client::builder(stub.bootstrap()).timeout(Duration::from_secs(3600)).sasl(Sasl::plain("alice", "hunter2"))
}

#[track_caller]
fn assert_locked_out(error: &Error) {
    // With a code, it could pass for a coordinator's answer to a commit.
    assert_eq!(
        (error.kind(), error.class(), error.code()),
        (ErrorKind::Authentication, ErrorClass::Fatal, None),
        "{error}"
    );
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
}

#[tokio::test]
async fn wrong_credentials_are_sent_once() {
    let stub = welcoming(0).await;
    revoke(&stub);
    assert_locked_out(&patiently("the refusal", builder(&stub).connect()).await.unwrap_err());
    assert_eq!(stub.seen_keys(), [ApiKey::API_VERSIONS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE]);
    assert_eq!(stub.seen::<SaslAuthenticateRequest>()[0].1.auth_bytes, "\0alice\0hunter2");
}

#[tokio::test]
async fn revoked_credentials_end_calls_lookups_records_and_consumers() {
    // With short sessions the refusal comes on a live connection, and without on a new one.
    for lifetime_ms in [0, ALWAYS_DUE] {
        let stub = welcoming(lifetime_ms).await;
        stub.script::<FetchRequest>(|_, _| Reply::Close);
        let client = builder(&stub).connect().await.unwrap();
        let orders = client.topic("orders").await.unwrap();
        let producer = Producer::builder(&client).delivery_timeout(Duration::from_secs(3600)).build().await.unwrap();
        let mut consumer = Consumer::builder(&client).start(Start::Offset(0)).assign(["orders"]).await.unwrap();
        revoke(&stub);
        if lifetime_ms == 0 {
            stub.cut_connections();
            eventually("the client to lose its connections", || async { client.refresh().await.is_err() }).await;
        }
        let delivery = producer.send(&orders, Record::new("a")).await.unwrap();
        let request = ListGroupsRequest::default();
        let ending = async { tokio::join!(client.call(&request), client.topic("other"), delivery, consumer.recv()) };
        let (call, lookup, delivery, batch) = patiently("every wait to end", ending).await;
        for error in [call.unwrap_err(), lookup.unwrap_err(), delivery.unwrap_err(), batch.unwrap_err()] {
            assert_locked_out(&error);
        }
    }
}

#[tokio::test]
async fn revoked_credentials_end_the_wait_for_a_leader() {
    let stub = welcoming(0).await;
    stub.edit_metadata(|metadata| metadata.topics[0].partitions[0].leader_id = -1);
    let client = builder(&stub).connect().await.unwrap();
    let producer = Producer::builder(&client).delivery_timeout(Duration::from_secs(3600)).build().await.unwrap();
    let delivery = producer.send("orders", Record::new("a").partition(0)).await.unwrap();
    let mut consumer = Consumer::builder(&client).start(Start::Offset(0)).assign(["orders"]).await.unwrap();
    revoke(&stub);
    stub.cut_connections();
    assert_locked_out(&patiently("the record to fail", delivery).await.unwrap_err());
    assert_locked_out(&patiently("the consumer to fail", consumer.recv()).await.unwrap_err());
}

#[tokio::test]
async fn a_new_login_waits_for_earlier_replies_and_holds_later_requests() {
    let stub = welcoming(ALWAYS_DUE).await;
    let (release, held) = oneshot::channel();
    let mut held = Some(held);
    stub.script::<ListGroupsRequest>(move |_, _| held.take().map_or(Reply::Pass, Reply::Later));
    let client = builder(&stub).connect().await.unwrap();
    let request = ListGroupsRequest::default();
    let keys = || {
        let requests = stub.requests();
        let first = requests.iter().find(|request| request.header.api_key == ApiKey::LIST_GROUPS).unwrap().connection;
        let same = requests.iter().filter(|request| request.connection == first).map(|request| request.header.api_key);
        same.skip_while(|key| *key != ApiKey::LIST_GROUPS).collect::<Vec<_>>()
    };
    let releasing = async {
        stub.wait_for::<ListGroupsRequest>(1).await;
        // These take two logins on another connection, in which time this one could have begun its own.
        client.refresh().await.unwrap();
        client.refresh().await.unwrap();
        assert_eq!(keys(), [ApiKey::LIST_GROUPS]);
        release.send(ListGroupsResponse::default()).unwrap();
    };
    let (first, second, ()) = tokio::join!(client.call(&request), client.call(&request), releasing);
    first.and(second).unwrap();
    assert_eq!(keys(), [ApiKey::LIST_GROUPS, ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE, ApiKey::LIST_GROUPS]);
}

#[cfg(feature = "scram")]
#[tokio::test]
async fn a_broker_that_cannot_sign_the_scram_exchange_gets_no_request() {
    let stub = welcoming(0).await;
    stub.on::<SaslAuthenticateRequest>(|_, request| {
        let answer = match str::from_utf8(&request.auth_bytes).unwrap().strip_prefix("n,,n=alice,r=") {
            Some(nonce) => format!("r={nonce}x,s=c2FsdA==,i=4096"),
            None => "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".to_owned(),
        };
        SaslAuthenticateResponse::default().auth_bytes(Bytes::from(answer))
    });
    let error = builder(&stub).sasl(Sasl::scram_sha_256("alice", "hunter2")).connect().await.unwrap_err();
    assert_locked_out(&error);
    assert!(error.to_string().contains("signature is wrong"), "{error}");
    assert!(!stub.seen_keys().contains(&ApiKey::METADATA));
}

#[tokio::test]
async fn a_failing_token_source_is_fatal_at_first_and_an_outage_later() {
    let (stub, down, calls) = (welcoming(0).await, Arc::new(AtomicBool::new(true)), Arc::new(AtomicU32::new(0)));
    let (is_down, count) = (down.clone(), calls.clone());
    let builder = builder(&stub).sasl(Sasl::oauth_bearer(move || {
        count.fetch_add(1, Ordering::SeqCst);
        let token = OAuthToken::new("hunter2").extension("pool", "7");
        std::future::ready(if is_down.load(Ordering::SeqCst) { Err("the issuer is down") } else { Ok(token) })
    }));
    let error = builder.clone().connect().await.unwrap_err();
    assert_locked_out(&error);
    assert!(error.to_string().contains("the issuer is down"), "{error}");

    down.store(false, Ordering::SeqCst);
    let client = builder.connect().await.unwrap();
    let message = Bytes::from("n,,\x01auth=Bearer hunter2\x01pool=7\x01\x01");
    assert_eq!(stub.seen::<SaslAuthenticateRequest>()[0].1.auth_bytes, message);
    down.store(true, Ordering::SeqCst);
    let (before, request) = (calls.load(Ordering::SeqCst), ListGroupsRequest::default());
    let recovering = async {
        eventually("a second attempt", || async { calls.load(Ordering::SeqCst) > before + 1 }).await;
        down.store(false, Ordering::SeqCst);
    };
    tokio::join!(client.call(&request), recovering).0.unwrap();
}

#[tokio::test]
async fn an_unreachable_address_is_said_to_be_advertised() {
    let (stub, dead) = (Stub::start().await, TcpSocket::new_v4().unwrap());
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead_address = dead.local_addr().unwrap();
    stub.edit_metadata(|metadata| metadata.brokers[0].port = dead_address.port().into());
    let client = Client::builder(stub.bootstrap()).timeout(Duration::from_secs(3)).connect().await.unwrap();
    let error = client.call_broker(1, &ListGroupsRequest::default()).await.unwrap_err().to_string();
    assert!(error.contains(&format!("connect to {dead_address}")) && error.contains("broker advertised"), "{error}");

    let error = Client::connect(dead_address.to_string()).await.unwrap_err();
    assert!(!error.to_string().contains("advertised"), "{error}");
}
