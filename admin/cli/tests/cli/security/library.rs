//! What only a program can do: hooks, callbacks, and connections that live long.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fencepost::{Client, Config, Consumer, ErrorKind, Isolation, OAuthToken, Producer, Record, Sasl, Tls};
use fencepost::{Result, TransactionalProducer};
use fencepost_harness::{SecuredCluster, eventually, patiently, unique};
use fencepost_protocol::{ApiKey, frame};
use rustls::pki_types::CertificateDer;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, duplex, split};
use tokio::net::TcpStream;

/// What a client has sent on each of its connections.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<Vec<u8>>>>);

impl Tap {
    /// Reaches the port on loopback, whatever the host is called.
    async fn dial(self, port: u16) -> std::io::Result<DuplexStream> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let ((mut replies, mut broker), (near, far)) = (socket.into_split(), duplex(1 << 16));
        let (mut requests, mut client) = split(far);
        let index = {
            let mut sent = self.0.lock().unwrap();
            sent.push(Vec::new());
            sent.len() - 1
        };
        let forward = async move {
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = requests.read(&mut buffer).await? {
                self.0.lock().unwrap()[index].extend(&buffer[..length]);
                broker.write_all(&buffer[..length]).await?;
            }
            Ok(0)
        };
        tokio::spawn(async move {
            tokio::select! {
                ended = forward => ended,
                ended = copy(&mut replies, &mut client) => ended,
            }
        });
        Ok(near)
    }

    /// The number of logins on each connection that has carried `api`.
    fn logins(&self, api: ApiKey) -> Vec<usize> {
        let logins = |mut bytes: &[u8]| {
            let mut keys = Vec::new();
            while let Some((length, rest)) = bytes.split_first_chunk()
                && let Some((request, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
            {
                keys.push(frame::peek_request(request).unwrap().api_key);
                bytes = rest;
            }
            keys.contains(&api).then(|| keys.iter().filter(|key| **key == ApiKey::SASL_HANDSHAKE).count())
        };
        self.0.lock().unwrap().iter().filter_map(|bytes| logins(bytes)).collect()
    }

    fn server_names(&self) -> Vec<Option<String>> {
        let name = |mut bytes: &[u8]| {
            let mut acceptor = Acceptor::default();
            loop {
                assert!(acceptor.read_tls(&mut bytes).unwrap() > 0);
                if let Some(accepted) = acceptor.accept().unwrap() {
                    return accepted.client_hello().server_name().map(str::to_owned);
                }
            }
        };
        self.0.lock().unwrap().iter().map(|bytes| name(bytes)).collect()
    }

    fn builder(&self, bootstrap: String) -> fencepost::ClientBuilder {
        let tap = self.clone();
        Client::builder(bootstrap).dialer(move |_, port| tap.clone().dial(port))
    }
}

async fn write(client: &Client, topic: &str) -> Result<()> {
    let producer = Producer::builder(client).build().await?;
    producer.send(topic, Record::new("a")).await?.await.map(drop)
}

#[fencepost_harness::test]
async fn a_transaction_and_a_consumer_run_unbroken_across_ten_reauthentications() {
    let cluster = SecuredCluster::shared().await;
    let (topic, tap) = (cluster.topic(1).await, Tap::default());
    let builder = tap.builder(cluster.listener("renewing"));
    let client = builder.sasl(Sasl::scram_sha_256("alice", SecuredCluster::PASSWORD)).connect().await.unwrap();
    let producer =
        TransactionalProducer::builder(&client, unique("billing")).transaction_timeout(Duration::from_secs(600));
    let producer = producer.linger(Duration::ZERO).init().await.unwrap();
    let reader = Consumer::builder(&client).isolation(Isolation::ReadUncommitted).fetch_min_bytes(1 << 20);
    let mut consumer = reader.assign([&*topic]).await.unwrap();

    let (txn, mut sent, mut read) = (producer.begin().await.unwrap(), Vec::new(), Vec::new());
    // A connection that the broker closed would be replaced, and its successor would start to count from one.
    while [ApiKey::PRODUCE, ApiKey::FETCH].iter().any(|api| tap.logins(*api).iter().all(|logins| *logins < 11)) {
        assert!(
            tap.logins(ApiKey::PRODUCE).len() <= 1 && tap.logins(ApiKey::FETCH).len() <= 2,
            "a connection was lost"
        );
        for _ in 0..5 {
            sent.push(sent.len().to_string());
            txn.enqueue(&*topic, Record::new(sent.last().unwrap())).await.unwrap();
            tokio::task::yield_now().await;
        }
        // Reading lags by a round, so that produce requests are in flight during each long poll.
        while read.len() + 5 < sent.len() {
            let batch = patiently("records", consumer.recv()).await.unwrap().unwrap();
            read.extend(batch.records().map(|record| String::from_utf8(record.value().unwrap().to_vec()).unwrap()));
        }
    }
    txn.commit().await.unwrap();
    assert_eq!(read, sent[..read.len()]);
    assert_eq!(cluster.committed_values(&topic).await, sent);
}

#[fencepost_harness::test]
async fn a_live_connection_logs_in_again_with_a_new_token() {
    let cluster = SecuredCluster::shared().await;
    let (tap, issued) = (Tap::default(), Arc::new(AtomicU32::new(0)));
    let count = issued.clone();
    let tokens = Sasl::oauth_bearer(move || {
        let (id, now) = (count.fetch_add(1, Ordering::SeqCst), SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
        let claims = format!(r#"{{"sub":"alice","jti":"{id}","exp":{}}}"#, now.as_secs() + 600);
        let token = format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims));
        async { Ok::<_, String>(OAuthToken::new(token).expires_in(Duration::from_secs(2)).extension("pool", "7")) }
    });
    let client = tap.builder(cluster.listener("renewing")).sasl(tokens).connect().await.unwrap();
    eventually("two more logins", || async { client.refresh().await.is_ok() && tap.logins(ApiKey::METADATA) == [3] })
        .await;
    assert_eq!(issued.load(Ordering::SeqCst), 3);
}

#[fencepost_harness::test]
async fn a_dialed_stream_is_verified_against_the_advertised_host_which_is_always_sent() {
    let cluster = SecuredCluster::shared().await;
    let topic = cluster.topic(1).await;
    let connect = |tap: &Tap, ca: &str, algorithm: &str| {
        let config = Config::new().set("security.protocol", "SSL").unwrap();
        let config = config.set("ssl.ca.location", cluster.file(ca).to_str().unwrap()).unwrap();
        let config = config.set("ssl.endpoint.identification.algorithm", algorithm).unwrap();
        tap.builder(cluster.listener("named")).config(&config).connect()
    };
    let client = connect(&Tap::default(), "ca.crt", "https").await.unwrap();
    let error = patiently("the record to fail", write(&client, &topic)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Tls && error.to_string().contains("is not for broker-1.invalid"), "{error}");

    let tap = Tap::default();
    write(&connect(&tap, "ca.crt", "").await.unwrap(), &topic).await.unwrap();
    let names = tap.server_names();
    // The first went to an IP address, which SNI cannot carry.
    assert_eq!((&names[0], names.last().unwrap().as_deref()), (&None, Some("broker-1.invalid")));
    let error = connect(&tap, "self-signed.crt", "").await.unwrap_err();
    assert!(error.to_string().contains("not from a trusted issuer"), "{error}");
}

#[fencepost_harness::test]
async fn a_broker_that_hangs_up_in_the_handshake_is_an_outage_once_tls_has_worked() {
    let cluster = SecuredCluster::shared().await;
    let (topic, dials) = (cluster.topic(1).await, AtomicU32::new(0));
    let builder = Client::builder(cluster.listener("ssl")).tls(Tls::new().trust_file(cluster.file("ca.crt")));
    let builder = builder.dialer(move |_, port| {
        let restarting = (1..4).contains(&dials.fetch_add(1, Ordering::SeqCst));
        async move { if restarting { Ok(duplex(1).0) } else { Tap::default().dial(port).await } }
    });
    write(&builder.connect().await.unwrap(), &topic).await.unwrap();
}

#[fencepost_harness::test]
async fn security_is_set_up_by_setters_or_by_a_rustls_configuration() {
    let cluster = SecuredCluster::shared().await;
    let (topic, read) = (cluster.topic(1).await, |name| std::fs::read(cluster.file(name)).unwrap());
    let connect = |listener, tls| Client::builder(cluster.listener(listener)).tls(tls).connect();
    let stores = Tls::new().trust(read("trust.jks")).trust_password("store-hunter2").identity(read("client.jks"));
    let stores = stores.identity_password("store-hunter2").key_password("key-hunter2");
    write(&connect("mtls", stores).await.unwrap(), &topic).await.unwrap();
    let trusting = Tls::new().trust_file(cluster.file("ca.crt"));
    let pair = trusting.clone().identity_file(cluster.file("client.crt")).identity_file(cluster.file("client.key"));
    write(&connect("mtls", pair).await.unwrap(), &topic).await.unwrap();
    let login = Sasl::scram_sha_512("alice", SecuredCluster::PASSWORD);
    let builder = Client::builder(cluster.listener("sasl_ssl")).tls(trusting).sasl(login);
    write(&builder.connect().await.unwrap(), &topic).await.unwrap();
    // This listener offers SCRAM-SHA-256 and not SCRAM-SHA-512.
    let builder = Client::builder(cluster.listener("renewing"));
    let error = builder.sasl(Sasl::scram_sha_512("alice", SecuredCluster::PASSWORD)).connect().await.unwrap_err();
    assert!(error.to_string().contains("with SCRAM-SHA-512: the broker does not offer"), "{error}");

    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from(read("ca.der"))).unwrap();
    let own = rustls::ClientConfig::builder_with_provider(rustls_graviola::default_provider().into());
    let own = own.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    write(&connect("ssl", Tls::from_rustls(own.clone())).await.unwrap(), &topic).await.unwrap();
    let mixed = connect("ssl", Tls::from_rustls(own).verify_name(false)).await.unwrap_err();
    assert_eq!(mixed.kind(), ErrorKind::InvalidInput);
}
