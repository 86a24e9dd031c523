//! What goes into the properties files.

use std::collections::BTreeMap;

use super::{Cluster, Node};
use crate::Flavor;

pub(super) type Settings = BTreeMap<String, String>;

/// Small, quick, and without surprises for a test.
const COMMON: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("background.threads", "2"),
    ("group.consumer.assignment.interval.ms", "0"),
    ("group.consumer.heartbeat.interval.ms", "100"),
    ("group.consumer.min.heartbeat.interval.ms", "100"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "500"),
    ("inter.broker.listener.name", "INTERNAL"),
    ("listener.security.protocol.map", "CLIENT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT"),
    ("log.cleaner.dedupe.buffer.size", "4194304"),
    // Tests write records with ancient timestamps.
    ("log.retention.ms", "-1"),
    ("replica.fetch.backoff.ms", "100"),
];

const FEW_THREADS: &[(&str, &str)] = &[("num.io.threads", "4"), ("num.network.threads", "1")];

/// Newer brokers refuse a record more than an hour ahead of their clock.
const ANY_TIMESTAMP: (&str, &str) = ("log.message.timestamp.after.max.ms", "9223372036854775807");

pub(super) fn broker(cluster: &Cluster, node: &Node) -> Settings {
    let plan = &cluster.plan;
    let mut settings = Settings::new();
    let mut set = |key: &str, value: &dyn ToString| drop(settings.insert(key.to_owned(), value.to_string()));

    let threads = if plan.full_speed { &[] } else { FEW_THREADS };
    for (key, value) in COMMON.iter().chain(threads) {
        set(key, value);
    }
    set("log.dirs", &node.server.data().display());
    if plan.settings.contains_key("replica.selector.class") {
        set("broker.rack", &format!("rack-{}", node.id));
    }

    // One partition for each node lets every node be a coordinator.
    let replicas = plan.nodes.min(3);
    set("offsets.topic.num.partitions", &plan.nodes);
    set("transaction.state.log.num.partitions", &plan.nodes);
    set("default.replication.factor", &replicas);
    set("offsets.topic.replication.factor", &replicas);
    set("transaction.state.log.replication.factor", &replicas);
    set("min.insync.replicas", &((replicas + 1) / 2));
    set("transaction.state.log.min.isr", &((replicas + 1) / 2));

    // A killed node cannot return before its session ends, but a lone node must not lose its session to a busy machine.
    // On KRaft it is its own controller, so the short session need only come with the restart.
    let is_lone_and_new = plan.nodes == 1 && cluster.zookeeper.is_none() && !node.server.data().exists();
    let session_ms = if plan.shared || is_lone_and_new { 120_000 } else { 4000 };
    let listeners = format!("CLIENT://{},INTERNAL://{}", node.client_address(), node.internal_address());
    set("advertised.listeners", &listeners);
    if let Some(zookeeper) = &cluster.zookeeper {
        set("broker.id", &node.id);
        set("listeners", &listeners);
        set("zookeeper.connect", &zookeeper.address());
        set("zookeeper.connection.timeout.ms", &60_000);
        set("zookeeper.session.timeout.ms", &session_ms);
    } else {
        let is_controller = |node: &Node| node.id <= plan.controller_count();
        let voter = |node: &Node| format!("{}@{}", node.id, cluster.advertised_controller_address(node));
        let voters: Vec<_> = cluster.nodes.iter().filter(|node| is_controller(node)).map(voter).collect();
        set("node.id", &node.id);
        if is_controller(node) {
            set("process.roles", &"broker,controller");
            set("listeners", &format!("{listeners},CONTROLLER://{}", node.controller_address()));
            // A node prefers the address that the active controller advertises to the one in its list of voters.
            let advertised = cluster.advertised_controller_address(node);
            set("advertised.listeners", &format!("{listeners},CONTROLLER://{advertised}"));
        } else {
            set("process.roles", &"broker");
            set("listeners", &listeners);
        }
        set("controller.listener.names", &"CONTROLLER");
        set("controller.quorum.voters", &voters.join(","));
        set("broker.heartbeat.interval.ms", &500);
        set("broker.session.timeout.ms", &session_ms);
        set(ANY_TIMESTAMP.0, &ANY_TIMESTAMP.1);
    }

    if plan.authorizer {
        let authorizer = match plan.flavor {
            Flavor::Kafka28 => "kafka.security.authorizer.AclAuthorizer",
            _ => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        };
        set("authorizer.class.name", &authorizer);
        set("allow.everyone.if.no.acl.found", &true);
        set("principal.builder.class", &"ListenerPrincipals");
        set("super.users", &"User:harness");
    }

    settings.extend(plan.settings.clone());
    for (key, item) in &plan.appended {
        settings.entry((*key).to_owned()).and_modify(|list| *list = format!("{list},{item}"));
    }
    settings
}
