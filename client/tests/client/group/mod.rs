//! Consumers that are members of a group.

/// One test for each group protocol on Kafka 4.4.0, and for the classic one on the older releases.
macro_rules! in_every_group {
    ($(async fn $name:ident($group:ident) $body:block)+) => {$(
        async fn $name($group: $crate::group::Group) $body
        mod $name {
            in_every_group!(@one $name classic V2 Classic);
            in_every_group!(@one $name consumer V2 Consumer);
            in_every_group!(@one $name kafka39 Kafka39 Classic);
            in_every_group!(@one $name kafka28 Kafka28 Classic);
        }
    )+};
    (@one $name:ident $test:ident $flavor:ident $protocol:ident) => {
        #[fencepost_harness::test]
        async fn $test() {
            let (flavor, protocol) = (fencepost_harness::Flavor::$flavor, fencepost_client::GroupProtocol::$protocol);
            super::$name($crate::group::Group::new(flavor, protocol).await).await;
        }
    };
}

mod commits;
mod faults;
mod java;
mod rebalances;
mod subscriptions;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencepost_client::{Batch, Client, Consumer, ConsumerBuilder, Event, GroupProtocol};
use fencepost_harness::java::NewRecord;
use fencepost_harness::{Cluster, Flavor, Proxy, patiently, unique};
use fencepost_protocol::ApiKey;

const PARTITIONS: i32 = 4;
const NEVER: Duration = Duration::from_secs(3600);

/// A new group, and a new topic for it.
struct Group {
    cluster: &'static Cluster,
    protocol: GroupProtocol,
    id: String,
    topic: String,
}

impl Group {
    async fn new(flavor: Flavor, protocol: GroupProtocol) -> Self {
        let cluster = Cluster::shared(flavor).await;
        Self { cluster, protocol, id: unique("group"), topic: cluster.topic(PARTITIONS).await }
    }

    async fn classic() -> Self {
        Self::new(Flavor::V2, GroupProtocol::Classic).await
    }

    /// A member that notices rebalances quickly, and makes no periodic commits.
    fn on(&self, client: &Client) -> ConsumerBuilder {
        Consumer::builder(client)
            .group(&self.id)
            .group_protocol(self.protocol)
            .heartbeat_interval(Duration::from_millis(50))
            .auto_commit_interval(NEVER)
    }

    async fn builder(&self) -> ConsumerBuilder {
        self.on(&Client::connect(self.cluster.bootstrap()).await.unwrap())
    }

    async fn behind_proxy(&self) -> (Proxy, ConsumerBuilder) {
        let proxy = Proxy::start(self.cluster).await;
        let builder = self.on(&Client::connect(proxy.bootstrap()).await.unwrap());
        (proxy, builder)
    }

    async fn join(&self, builder: ConsumerBuilder) -> Member {
        Member::new(builder.subscribe([&self.topic]).await.unwrap())
    }

    /// A member that has been given every partition.
    async fn alone(&self, builder: ConsumerBuilder) -> Member {
        let mut member = self.join(builder).await;
        member.until("all partitions", |member| member.owned.len() == PARTITIONS as usize).await;
        member
    }

    /// Writes one record to each partition: the prefix and the partition's number.
    async fn write(&self, prefix: &str) {
        let records = (0..PARTITIONS).map(|index| NewRecord::new(format!("{prefix}{index}")).partition(index));
        self.cluster.write(&self.topic, records).await;
    }

    async fn committed(&self) -> BTreeMap<i32, i64> {
        self.cluster.group_offsets(&self.id).await.into_iter().map(|((_, index), offset)| (index, offset)).collect()
    }
}

/// A consumer that moves only when it is told to, and what its events have said.
struct Member {
    consumer: Consumer,
    /// With those of a `Revoking` event, until the next call.
    owned: BTreeSet<i32>,
    revoking: Vec<i32>,
    revoked: Vec<i32>,
    lost: Vec<i32>,
    /// Every one has been marked.
    batches: Vec<Batch>,
}

impl Member {
    fn new(consumer: Consumer) -> Self {
        let (revoking, revoked, lost) = Default::default();
        Self { consumer, owned: BTreeSet::new(), revoking, revoked, lost, batches: Vec::new() }
    }

    /// Takes one event, if one comes soon.
    async fn step(&mut self) {
        self.owned.retain(|index| !self.revoking.contains(index));
        self.revoked.append(&mut self.revoking);
        let Ok(event) = tokio::time::timeout(Duration::from_millis(20), self.consumer.next_event()).await else {
            return;
        };
        match event.unwrap().unwrap() {
            Event::Assigned(partitions) => assert!(partitions.iter().all(|(_, index)| self.owned.insert(*index))),
            Event::Revoking(partitions) => self.revoking = partitions.iter().map(|(_, index)| *index).collect(),
            Event::Lost(partitions) => {
                assert!(partitions.iter().all(|(_, index)| self.owned.remove(index)) && self.owned.is_empty());
                self.lost.extend(partitions.iter().map(|(_, index)| index));
            }
            Event::Batch(batch) => {
                assert!(self.owned.contains(&batch.partition()));
                self.consumer.mark(&batch);
                self.batches.push(batch);
            }
            event => panic!("{event:?}"),
        }
    }

    async fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        patiently(what, async {
            while !done(self) {
                self.step().await;
            }
        })
        .await;
    }

    async fn read(&mut self, count: usize) -> Vec<String> {
        self.until("records", |member| member.values().len() >= count).await;
        self.values()
    }

    fn values(&self) -> Vec<String> {
        let mut values: Vec<_> = self.batches.iter().flat_map(crate::consumer::values).collect();
        values.sort();
        values
    }
}

/// Steps both until each has half, and checks that they never have the same partition.
async fn share(one: &mut Member, other: &mut Member) {
    patiently("the members to share the partitions", async {
        while [&one, &other].iter().any(|member| member.owned.len() != 2 || !member.revoking.is_empty()) {
            one.step().await;
            assert!(one.owned.is_disjoint(&other.owned));
            other.step().await;
            assert!(one.owned.is_disjoint(&other.owned));
        }
    })
    .await;
}

/// Waits for more heartbeats, of either protocol.
async fn heartbeats(proxy: &Proxy, more: usize) {
    let is_heartbeat = |key: &ApiKey| matches!(*key, ApiKey::HEARTBEAT | ApiKey::CONSUMER_GROUP_HEARTBEAT);
    let count = || proxy.seen_keys().into_iter().filter(is_heartbeat).count();
    let wanted = count() + more;
    fencepost_harness::eventually("heartbeats", || async { count() >= wanted }).await;
}

fn each_at(offset: i64) -> BTreeMap<i32, i64> {
    (0..PARTITIONS).map(|index| (index, offset)).collect()
}
