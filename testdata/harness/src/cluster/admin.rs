//! Looking at a cluster and changing it through Kafka's Java client.

use std::collections::BTreeMap;

use super::{Cluster, ready};
use crate::java::{self, Fields, Isolation, JavaRecord, NewRecord, Written};

/// What an ACL is about.
#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// The cluster as a whole.
    Cluster,
    /// The topic of this name.
    Topic(&'a str),
    /// The group of this name.
    Group(&'a str),
    /// This transactional id.
    TransactionalId(&'a str),
}

/// What an ACL forbids or grants.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Everything.
    All,
    /// Fetching from a topic, or committing a group's offsets.
    Read,
    /// Producing to a topic, or using a transactional id.
    Write,
    /// Creating a topic.
    Create,
    /// Deleting a topic, its records or a group.
    Delete,
    /// Changing partitions or ACLs.
    Alter,
    /// Seeing that the resource exists.
    Describe,
    /// Acting as a broker, which includes writing markers.
    ClusterAction,
    /// Reading settings.
    DescribeConfigs,
    /// Producing with a producer id.
    IdempotentWrite,
}

impl Cluster {
    /// What Java's `read_committed` consumer sees, once every transaction now open on the topic has its marker.
    ///
    /// With a transaction left open on purpose, use [`read`](Self::read).
    pub async fn committed(&self, topic: &str) -> Vec<JavaRecord> {
        java::read_settled(&self.internal_bootstrap(), topic).await
    }

    /// The values of [`committed`](Self::committed) as text.
    pub async fn committed_values(&self, topic: &str) -> Vec<String> {
        self.committed(topic).await.iter().map(JavaRecord::text).collect()
    }

    /// What Java's consumer sees right now, as [`java::read`] gives it.
    pub async fn read(&self, topic: &str, isolation: Isolation) -> Vec<JavaRecord> {
        java::read(&self.internal_bootstrap(), topic, isolation).await
    }

    /// The values of [`read`](Self::read) as text.
    pub async fn read_values(&self, topic: &str, isolation: Isolation) -> Vec<String> {
        self.read(topic, isolation).await.iter().map(JavaRecord::text).collect()
    }

    /// Writes uncompressed records with Java's producer, as [`java::write`] does.
    pub async fn write(&self, topic: &str, records: impl IntoIterator<Item: Into<NewRecord>>) -> Vec<Written> {
        java::write(&self.internal_bootstrap(), topic, "none", records).await
    }

    /// A group's committed offsets by topic and partition, once no transaction has any of them pending.
    ///
    /// Kafka does not list a partition whose first offset is still pending, as it is for a moment after a commit.
    /// [`group_offset`](Self::group_offset) waits for that too.
    pub async fn group_offsets(&self, group: &str) -> BTreeMap<(String, i32), i64> {
        let answer = self.admin("group-offsets", |command| command.with(group)).await;
        answer.items(|fields| ((fields.parse(), fields.parse()), fields.parse())).collect()
    }

    /// A group's committed offset in one partition, once no transaction has one pending.
    pub async fn group_offset(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let answer = self.admin("group-offset", |command| command.with(group).with(topic).with(partition)).await;
        answer.items(|fields| (fields.parse::<String>(), fields.parse::<i32>(), fields.parse())).next().map(|it| it.2)
    }

    /// Deletes a topic, and waits until no node lists it.
    pub async fn delete_topic(&self, topic: &str) {
        self.admin("delete-topic", |command| command.with(topic)).await;
        ready::topic_gone(self, topic).await;
    }

    /// Adds partitions to a topic until it has `total`, and waits until their leaders serve them.
    pub async fn grow_topic(&self, topic: &str, total: i32) {
        self.admin("grow-topic", |command| command.with(topic).with(total)).await;
        ready::topic(self, topic, total).await;
    }

    /// Changes one setting of a topic, and waits until a broker shows the new value.
    pub async fn configure_topic(&self, topic: &str, key: &str, value: impl ToString) {
        let value = value.to_string();
        self.admin("configure-topic", |command| command.with(topic).with(key).with(value)).await;
    }

    /// Deletes the records of a partition that lie below an offset.
    pub async fn delete_records(&self, topic: &str, partition: i32, below: i64) {
        self.admin("delete-records", |command| command.with(topic).with(partition).with(below)).await;
    }

    /// Makes a replica the leader of its partition, once it is in sync. For an internal topic that moves a coordinator.
    pub async fn move_leader(&self, topic: &str, partition: i32, node: i32) {
        self.assert_private();
        self.admin("move-leader", |command| command.with(topic).with(partition).with(node)).await;
    }

    /// Sets a quota of one client id: `producer_byte_rate`, `consumer_byte_rate` or `request_percentage`.
    pub async fn set_quota(&self, client_id: &str, quota: &str, limit: f64) {
        self.admin("set-quota", |command| command.with(client_id).with(quota).with(limit)).await;
        self.spread_metadata().await;
    }

    /// Undoes a [`set_quota`](Self::set_quota).
    pub async fn remove_quota(&self, client_id: &str, quota: &str) {
        self.admin("remove-quota", |command| command.with(client_id).with(quota)).await;
        self.spread_metadata().await;
    }

    /// Forbids one operation to every client of [`bootstrap`](Self::bootstrap). The methods here stay free.
    pub async fn deny(&self, operation: Operation, resource: Resource<'_>) {
        assert!(self.plan.authorizer, "ACLs need a cluster built with `.authorizer()`");
        self.admin("deny", |command| acl(command, operation, resource)).await;
        self.spread_metadata().await;
    }

    /// Undoes a [`deny`](Self::deny).
    pub async fn allow(&self, operation: Operation, resource: Resource<'_>) {
        self.admin("allow", |command| acl(command, operation, resource)).await;
        self.spread_metadata().await;
    }

    /// Gives one user of a [`SecuredCluster`](crate::SecuredCluster) one right. A name that ends in `*` is a prefix.
    pub async fn grant(&self, user: &str, operation: Operation, resource: Resource<'_>) {
        self.admin("grant", |command| acl(command, operation, resource).with(user)).await;
    }

    pub(super) async fn add_scram_user(&self, user: &str, password: &str) {
        self.admin("add-scram-user", |command| command.with(user).with(password)).await;
    }

    /// Raises or lowers `transaction.version`, and waits until every node announces the new level.
    pub async fn set_transaction_version(&self, level: i16) {
        self.assert_private();
        self.admin("set-feature", |command| command.with("transaction.version").with(level)).await;
        ready::transaction_version(self, level).await;
    }

    /// Waits until every node has every change so far. KRaft applies them in order, so a new topic comes after the rest.
    pub(super) async fn spread_metadata(&self) {
        if self.nodes.len() > 1 {
            self.topic_with(1).replicas(1).create().await;
        }
    }

    pub(super) async fn admin(&self, step: &str, arguments: impl FnOnce(Fields) -> Fields) -> Fields {
        let command = arguments(Fields::command("admin").with(self.internal_bootstrap()).with(step));
        java::call(command).await.unwrap_or_else(|error| panic!("Java's admin client failed at `{step}`: {error}"))
    }
}

fn acl(command: Fields, operation: Operation, resource: Resource<'_>) -> Fields {
    let (kind, name) = match resource {
        Resource::Cluster => ("CLUSTER", "kafka-cluster"),
        Resource::Topic(name) => ("TOPIC", name),
        Resource::Group(name) => ("GROUP", name),
        Resource::TransactionalId(name) => ("TRANSACTIONAL_ID", name),
    };
    let operation = match operation {
        Operation::All => "ALL",
        Operation::Read => "READ",
        Operation::Write => "WRITE",
        Operation::Create => "CREATE",
        Operation::Delete => "DELETE",
        Operation::Alter => "ALTER",
        Operation::Describe => "DESCRIBE",
        Operation::ClusterAction => "CLUSTER_ACTION",
        Operation::DescribeConfigs => "DESCRIBE_CONFIGS",
        Operation::IdempotentWrite => "IDEMPOTENT_WRITE",
    };
    command.with(kind).with(name).with(operation)
}
