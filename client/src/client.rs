//! The handle that producers, consumers and admin calls share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fencepost_protocol::Request;
use tokio::sync::oneshot;

use crate::builder::ClientBuilder;
use crate::cluster::{Cluster, Topic};
use crate::consumer::Shared as ConsumerCore;
use crate::error::{Compose, Error, ErrorClass, Result};
use crate::failures::{Activity, Failures};
use crate::metrics::{Metrics, Registry};
use crate::network::{Links, Network};
use crate::producer::Intake;
use crate::request::{Call, Route};
use crate::runtime::Runtime;
use crate::settings::Settings;

/// How many connections to one broker the producers of a client spread over, for records and again for other requests.
const POOL: usize = 4;

/// A connection to one Kafka cluster.
///
/// It is cheap to clone, works and drops on any thread, and is meant to be shared: producers and consumers that are
/// built on one client share its metadata and a small pool of connections. Its tasks end when the last of them is gone.
///
/// ```no_run
/// # async fn run() -> fencepost_client::Result<()> {
/// # use fencepost_client as fencepost;
/// let client = fencepost::Client::connect("broker-1:9092,broker-2:9092").await?;
/// let orders = client.topic("orders").await?;
/// println!("{} has {} partitions", orders.name(), orders.partition_count());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    network: Arc<Network>,
    cluster: Arc<Cluster>,
    control: [Links; POOL],
    produce: [Links; POOL],
    lanes_given: AtomicUsize,
    producers: Registry<Intake>,
    consumers: Registry<ConsumerCore>,
    _held: oneshot::Sender<()>,
}

impl Client {
    /// Connects with the default settings. See [`ClientBuilder::connect`].
    pub async fn connect(bootstrap_servers: impl Into<String>) -> Result<Self> {
        Self::builder(bootstrap_servers).connect().await
    }

    /// Settings for a client that finds the cluster through `bootstrap_servers`, a list of `HOST:PORT` with commas.
    pub fn builder(bootstrap_servers: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(bootstrap_servers.into())
    }

    pub(crate) fn start(network: Arc<Network>) -> Self {
        let (held, abandoned) = oneshot::channel();
        Self(Arc::new(Shared {
            cluster: Cluster::start(&network, abandoned),
            control: std::array::from_fn(|_| Links::new(&network)),
            produce: std::array::from_fn(|_| Links::new(&network)),
            network,
            lanes_given: AtomicUsize::new(0),
            producers: Registry::default(),
            consumers: Registry::default(),
            _held: held,
        }))
    }

    /// The handle of a topic, which is looked up unless the client already knows it.
    ///
    /// A topic that does not exist is an error of kind [`UnknownTopic`](crate::ErrorKind::UnknownTopic), after a third
    /// of a second in which one that was just created can reach every broker. With
    /// [`auto_create_topics`](ClientBuilder::auto_create_topics), the brokers get ten seconds to create it.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        let topic = self.cluster().track(name)?;
        if topic.check().is_err() {
            self.look_up(&topic).await?;
        }
        Ok(topic)
    }

    /// The cluster's id.
    pub async fn cluster_id(&self) -> Result<String> {
        if self.cluster().answering().is_none() {
            self.refresh().await?;
        }
        Ok(self.0.network.cluster_id.get().unwrap_or_default().to_owned())
    }

    /// Fetches the brokers and the topics in use now, which otherwise happens after an error and every five minutes.
    pub async fn refresh(&self) -> Result<()> {
        self.refresh_until(|| Ok(())).await
    }

    /// What this client, and each producer and consumer that runs on it, has done so far. It does no I/O.
    pub fn metrics(&self) -> Metrics {
        let (producers, consumers) = (self.producers().members(), self.consumers().members());
        Metrics {
            brokers: self.0.network.meters.read(&self.cluster().brokers()),
            producers: producers.iter().filter(|one| one.is_running()).map(|one| one.metrics()).collect(),
            consumers: consumers.iter().filter(|one| one.is_running()).map(|one| one.metrics()).collect(),
        }
    }

    /// Watches what fails in the background from now on. Every watcher sees every failure.
    pub fn failures(&self) -> Failures {
        self.0.network.reporter.watch()
    }

    /// Sends any request of the protocol to some broker, at the highest version that both sides speak.
    ///
    /// It is for what the library has no verb for. The request is sent once, and the error codes in the response are
    /// the caller's to read. A request that left and got no reply is an error of class `OutcomeUnknown`. Cancelling
    /// does not take back a request that has left.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.call_once(Route::Any, request).await
    }

    /// As [`call`](Self::call), to the broker with this id.
    pub async fn call_broker<R: Request>(&self, broker_id: i32, request: &R) -> Result<R::Response> {
        self.call_once(Route::Broker(broker_id), request).await
    }

    async fn call_once<R: Request>(&self, route: Route<'_>, request: &R) -> Result<R::Response> {
        let mut call = Call::new(self);
        loop {
            let connection = call.connection(route).await?;
            match call.send_on(&connection, request).await {
                Ok(response) => return Ok(response),
                Err(error) if call.unanswered() => return Err(error.classed(ErrorClass::OutcomeUnknown)),
                Err(error) => call.pause(route, error).await?,
            }
        }
    }

    /// Refreshes until the topic is described, or certainly missing.
    pub(crate) async fn look_up(&self, topic: &Topic) -> Result<()> {
        let since = tokio::time::Instant::now();
        self.refresh_until(|| topic.check().map_err(|error| topic.doubt(error, since))).await
    }

    /// Refreshes at least once, and again for as long as that or `check` fails in a way that may pass.
    async fn refresh_until(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        let (timeout, cluster) = (self.settings().timeout, self.cluster());
        let deadline = tokio::time::Instant::now() + timeout;
        let mut last_failure = None;
        while let Some(refreshed) = self.runtime().within(deadline, cluster.refresh()).await {
            match refreshed.and_then(|()| check()) {
                Err(error) if error.class() == ErrorClass::Retriable && cluster.answering().is_some() => {
                    last_failure = Some(error);
                }
                result => return result,
            }
        }
        let silent = cluster.answering().or_else(|| self.settings().bootstrap.first().cloned());
        let error = Error::timed_out(timeout, last_failure);
        Err(error
            .during(format!("get metadata from {}", silent.map(|address| address.to_string()).unwrap_or_default())))
    }

    pub(crate) fn producers(&self) -> &Registry<Intake> {
        &self.0.producers
    }

    pub(crate) fn consumers(&self) -> &Registry<ConsumerCore> {
        &self.0.consumers
    }

    pub(crate) fn produce_links(&self, lane: usize) -> &Links {
        &self.0.produce[lane % POOL]
    }
}

/// What the other crates of the workspace need of a [`Client`].
pub trait Internals {
    /// Its settings.
    fn settings(&self) -> &Settings;
    /// Its tasks, timers, clock and randomness.
    fn runtime(&self) -> &Runtime;
    /// Its view of the cluster.
    fn cluster(&self) -> &Cluster;
    /// A number that spreads producers over the pools of connections.
    fn next_lane(&self) -> usize;
    /// Shared connections for short requests.
    fn control_links(&self, lane: usize) -> &Links;
    /// Connections of the caller's own, for requests that the broker holds.
    fn private_links(&self) -> Links;
    /// Warns of a failure in the background, in the log and through [`Client::failures`].
    fn report(&self, activity: Activity, what: &str, error: &Error);
}

impl Internals for Client {
    fn settings(&self) -> &Settings {
        &self.0.network.settings
    }

    #[inline]
    fn runtime(&self) -> &Runtime {
        &self.0.network.runtime
    }

    #[inline]
    fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    fn next_lane(&self) -> usize {
        self.0.lanes_given.fetch_add(1, Ordering::Relaxed)
    }

    fn control_links(&self, lane: usize) -> &Links {
        &self.0.control[lane % POOL]
    }

    fn private_links(&self) -> Links {
        Links::new(&self.0.network)
    }

    fn report(&self, activity: Activity, what: &str, error: &Error) {
        self.0.network.reporter.report(activity, what, error);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("bootstrap", &self.settings().bootstrap).finish_non_exhaustive()
    }
}
