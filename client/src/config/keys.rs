//! Every key that is known, and what it sets. `docs/configuration.md` has the same rows.

use std::time::Duration;

use fencepost_protocol::records::Compression;

use super::partitioners;
use super::security::{self, SecuritySettings};
use super::value::{Expected, bytes, choice, kibibytes, millis, millis_or_unlimited, name, positive_millis, switch};
use crate::consumer::{Isolation, OutOfRange};
use crate::group::{Assignor, GroupProtocol};
use crate::network::Address;
use crate::producer::Acks;

/// What has been set, under the names of the builders' methods. `Debug` shows no secret.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Values {
    pub(super) bootstrap_servers: Option<String>,
    pub(super) security: SecuritySettings,
    pub(super) client_id: Option<String>,
    pub(super) timeout: Option<Duration>,
    pub(super) request_timeout: Option<Duration>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) connection_max_idle: Option<Duration>,
    pub(super) metadata_max_age: Option<Duration>,
    pub(super) topic_max_idle: Option<Duration>,
    pub(super) auto_create_topics: Option<bool>,
    pub(super) max_reply_bytes: Option<usize>,
    pub(super) retry_first: Option<Duration>,
    pub(super) retry_limit: Option<Duration>,
    pub(super) reconnect_first: Option<Duration>,
    pub(super) reconnect_limit: Option<Duration>,

    pub(super) acks: Option<Acks>,
    pub(super) idempotent: Option<bool>,
    pub(super) compression: Option<Compression>,
    pub(super) linger: Option<Duration>,
    pub(super) batch_bytes: Option<usize>,
    pub(super) max_record_bytes: Option<usize>,
    pub(super) buffer_bytes: Option<usize>,
    pub(super) send_timeout: Option<Duration>,
    pub(super) delivery_timeout: Option<Duration>,
    pub(super) partitioner: Option<partitioners::Named>,
    pub(super) ignore_keys: Option<bool>,
    pub(super) transactional_id: Option<String>,
    pub(super) transaction_timeout: Option<Duration>,

    pub(super) group_id: Option<String>,
    pub(super) isolation: Option<Isolation>,
    pub(super) reset: Option<OutOfRange>,
    pub(super) check_crcs: Option<bool>,
    pub(super) fetch_min_bytes: Option<usize>,
    pub(super) fetch_max_wait: Option<Duration>,
    pub(super) fetch_max_bytes: Option<usize>,
    pub(super) partition_fetch_bytes: Option<usize>,
    pub(super) prefetch_bytes: Option<usize>,
    pub(super) rack: Option<String>,
    pub(super) auto_commit: Option<bool>,
    pub(super) auto_commit_interval: Option<Duration>,
    pub(super) group_protocol: Option<GroupProtocol>,
    pub(super) assignors: Option<Vec<Assignor>>,
    pub(super) server_assignor: Option<String>,
    pub(super) instance_id: Option<String>,
    pub(super) session_timeout: Option<Duration>,
    pub(super) heartbeat_interval: Option<Duration>,
    pub(super) max_poll_interval: Option<Duration>,
}

/// Why a value is honoured only in part, if so.
type Caveat = Option<&'static str>;
type Setter = fn(&mut Values, &str) -> Result<Caveat, Expected>;

pub(super) enum Meaning {
    Setting(&'static str, Setter),
    WithoutEffect(&'static str, &'static str),
    Security(security::Key),
    Refused { advice: String },
    Unknown { nearest: Option<&'static str> },
}

/// Java's name comes first, where there is one.
#[rustfmt::skip]
pub(super) const SETTINGS: &[(&[&str], Setter)] = &[
    (&["bootstrap.servers", "metadata.broker.list"], |to, text| put(&mut to.bootstrap_servers, servers(text))),
    (&["client.id"], |to, text| put_name(&mut to.client_id, text)),
    (&["default.api.timeout.ms"], |to, text| put(&mut to.timeout, positive_millis(text))),
    (&["request.timeout.ms", "socket.timeout.ms"], |to, text| put(&mut to.request_timeout, positive_millis(text))),
    (&["socket.connection.setup.timeout.ms"], |to, text| put(&mut to.connect_timeout, positive_millis(text))),
    (&["connections.max.idle.ms"], |to, text| put(&mut to.connection_max_idle, millis_or_unlimited(text))),
    (&["metadata.max.age.ms"], |to, text| put(&mut to.metadata_max_age, positive_millis(text))),
    (&["topic.metadata.refresh.interval.ms"], |to, text| put(&mut to.metadata_max_age, millis_or_unlimited(text))),
    (&["metadata.max.idle.ms"], |to, text| put(&mut to.topic_max_idle, positive_millis(text))),
    (&["allow.auto.create.topics"], |to, text| put(&mut to.auto_create_topics, switch(text))),
    (&["receive.message.max.bytes"], |to, text| put(&mut to.max_reply_bytes, bytes(text, 1000))),
    (&["retry.backoff.ms"], |to, text| put(&mut to.retry_first, millis(text))),
    (&["retry.backoff.max.ms"], |to, text| put(&mut to.retry_limit, millis(text))),
    (&["reconnect.backoff.ms"], |to, text| put(&mut to.reconnect_first, millis(text))),
    (&["reconnect.backoff.max.ms"], |to, text| put(&mut to.reconnect_limit, millis(text))),

    (&["acks", "request.required.acks"], |to, text| put(&mut to.acks, choice(text, ACKS))),
    (&["enable.idempotence"], |to, text| put(&mut to.idempotent, switch(text))),
    (&["compression.type", "compression.codec"], compression),
    (&["linger.ms", "queue.buffering.max.ms"], |to, text| put(&mut to.linger, millis(text))),
    (&["batch.size"], |to, text| put(&mut to.batch_bytes, bytes(text, 0))),
    (&["max.request.size", "message.max.bytes"], |to, text| put(&mut to.max_record_bytes, bytes(text, 1))),
    (&["buffer.memory"], |to, text| put(&mut to.buffer_bytes, bytes(text, 1))),
    (&["queue.buffering.max.kbytes"], |to, text| put(&mut to.buffer_bytes, kibibytes(text))),
    (&["max.block.ms"], |to, text| put(&mut to.send_timeout, millis(text))),
    (&["delivery.timeout.ms", "message.timeout.ms"],
        |to, text| put(&mut to.delivery_timeout, millis_or_unlimited(text))),
    (&["partitioner"], |to, text| put(&mut to.partitioner, partitioners::of_librdkafka(text))),
    (&["partitioner.class"], |to, text| put(&mut to.partitioner, partitioners::of_java(text))),
    (&["partitioner.ignore.keys"], |to, text| put(&mut to.ignore_keys, switch(text))),
    (&["transactional.id"], |to, text| put_name(&mut to.transactional_id, text)),
    (&["transaction.timeout.ms"], |to, text| put(&mut to.transaction_timeout, positive_millis(text))),

    (&["group.id"], |to, text| put_name(&mut to.group_id, text)),
    (&["isolation.level"], |to, text| put(&mut to.isolation, choice(text, ISOLATIONS))),
    (&["auto.offset.reset"], reset),
    (&["enable.auto.commit", "auto.commit.enable"], |to, text| Ok(to.auto_commit.insert(switch(text)?).then_some(ONLY_MARKS))),
    (&["auto.commit.interval.ms"], |to, text| put(&mut to.auto_commit_interval, millis_or_unlimited(text))),
    (&["enable.auto.offset.store"], |_, text| Ok(switch(text)?.then_some(ONLY_MARKS))),
    (&["check.crcs"], |to, text| put(&mut to.check_crcs, switch(text))),
    (&["fetch.min.bytes"], |to, text| put(&mut to.fetch_min_bytes, bytes(text, 0))),
    (&["fetch.max.wait.ms", "fetch.wait.max.ms"], |to, text| put(&mut to.fetch_max_wait, millis(text))),
    (&["fetch.max.bytes"], |to, text| put(&mut to.fetch_max_bytes, bytes(text, 0))),
    (&["max.partition.fetch.bytes", "fetch.message.max.bytes"],
        |to, text| put(&mut to.partition_fetch_bytes, bytes(text, 0))),
    (&["queued.max.messages.kbytes"], |to, text| put(&mut to.prefetch_bytes, kibibytes(text))),
    (&["client.rack"], |to, text| put_name(&mut to.rack, text)),
    (&["group.protocol"], |to, text| put(&mut to.group_protocol, choice(text, GROUP_PROTOCOLS))),
    (&["partition.assignment.strategy"], |to, text| put(&mut to.assignors, assignors(text))),
    (&["group.remote.assignor"], |to, text| put_name(&mut to.server_assignor, text)),
    (&["group.instance.id"], |to, text| put_name(&mut to.instance_id, text)),
    (&["session.timeout.ms"], |to, text| put(&mut to.session_timeout, positive_millis(text))),
    (&["heartbeat.interval.ms"], |to, text| put(&mut to.heartbeat_interval, positive_millis(text))),
    (&["max.poll.interval.ms"], |to, text| put(&mut to.max_poll_interval, positive_millis(text))),
];

/// Keys of other clients that do nothing here, and why.
#[rustfmt::skip]
pub(super) const WITHOUT_EFFECT: &[(&[&str], &str)] = &[
    (&["retries", "message.send.max.retries"], "a batch is tried until delivery.timeout.ms has passed"),
    (&["max.in.flight.requests.per.connection", "max.in.flight"],
        "five batches are in flight for each partition, or one without idempotence, and order is always kept"),
    (&["batch.num.messages", "queue.buffering.max.messages", "queued.min.messages", "max.poll.records"],
        "batches and buffers are bounded in bytes, not in records"),
    (&["compression.level", "compression.gzip.level", "compression.lz4.level", "compression.zstd.level"],
        "the levels are fixed, with gzip and zstd at 3"),
    (&["sticky.partitioning.linger.ms", "partitioner.adaptive.partitioning.enable",
        "partitioner.availability.timeout.ms"],
        "records without a key fill one batch, and the next batch goes to the next partition"),
    (&["key.serializer", "value.serializer", "key.deserializer", "value.deserializer"], "keys and values are bytes"),
    (&["interceptor.classes", "metric.reporters", "plugin.library.paths", "config.providers"],
        "no plug-ins are loaded"),
    (&["transaction.two.phase.commit.enable"], "any transaction can be prepared, and its timeout still applies"),
    (&["enable.partition.eof"], "a consumer stops at the end with until_end"),
    (&["fetch.error.backoff.ms", "fetch.queue.backoff.ms", "topic.metadata.refresh.fast.interval.ms",
        "socket.connection.setup.timeout.max.ms"],
        "pauses follow retry.backoff.ms and reconnect.backoff.ms"),
    (&["send.buffer.bytes", "receive.buffer.bytes", "socket.send.buffer.bytes", "socket.receive.buffer.bytes",
        "socket.keepalive.enable", "socket.nagle.disable"],
        "socket options are not settings; a dialer can make its own sockets"),
    (&["client.dns.lookup", "broker.address.family", "broker.address.ttl"],
        "a name is resolved for each connection, and all its addresses are tried"),
    (&["metadata.recovery.strategy"], "the bootstrap servers are always tried again when every known broker is gone"),
    (&["api.version.request", "api.version.request.timeout.ms", "api.version.fallback.ms", "broker.version.fallback"],
        "versions are always negotiated"),
    (&["debug", "log_level", "log.connection.close", "log.queue", "log.thread.name"],
        "logs go to the tracing subscriber"),
    (&["statistics.interval.ms", "enable.metrics.push", "metrics.num.samples", "metrics.recording.level",
        "metrics.sample.window.ms"],
        "metrics are always kept, and read with Client::metrics"),
];

const ONLY_MARKS: &str = "what is received is not committed until it is marked";
const GROUP_PROTOCOLS: &[(&[&str], GroupProtocol)] =
    &[(&["classic"], GroupProtocol::Classic), (&["consumer"], GroupProtocol::Consumer)];
const ASSIGNORS: &[(&[&str], Assignor)] = &[
    (&["range", "RangeAssignor"], Assignor::Range),
    (&["roundrobin", "RoundRobinAssignor"], Assignor::RoundRobin),
    (&["cooperative-sticky", "CooperativeStickyAssignor"], Assignor::CooperativeSticky),
];
const ACKS: &[(&[&str], Acks)] = &[(&["all", "-1"], Acks::All), (&["1"], Acks::Leader), (&["0"], Acks::None)];
const ISOLATIONS: &[(&[&str], Isolation)] =
    &[(&["read_committed"], Isolation::ReadCommitted), (&["read_uncommitted"], Isolation::ReadUncommitted)];
const RESETS: &[(&[&str], OutOfRange)] = &[
    (&["earliest", "smallest", "beginning"], OutOfRange::Beginning),
    (&["latest", "largest", "end"], OutOfRange::End),
    (&["none", "error"], OutOfRange::Fail),
];

pub(super) fn meaning(key: &str) -> Meaning {
    let key = dotted(key);
    // librdkafka's tools put `topic.` before the settings that it keeps for each topic.
    if let Some(known) = known(&key).or_else(|| known(key.strip_prefix("topic.")?)) {
        return known;
    }
    let nearest = nearest(&key);
    let secured = key.split(|c: char| !c.is_alphanumeric()).any(|word| ["ssl", "sasl", "tls"].contains(&word));
    // YAML nests the second word under the first.
    let is_protocol = key.contains("security.protocol") || key == "protocol";
    if key.starts_with("schema.registry.") {
        Meaning::Unknown { nearest: None }
    } else if secured || is_protocol || security::names().any(|name| nearest == Some(name)) {
        Meaning::Refused { advice: security::why_unsupported(&key, nearest) }
    } else {
        Meaning::Unknown { nearest }
    }
}

fn known(key: &str) -> Option<Meaning> {
    let among = |names: &[&'static str]| names.iter().copied().find(|name| dotted(name) == key);
    let setting = SETTINGS.iter().find_map(|(names, set)| Some(Meaning::Setting(among(names)?, *set)));
    let setting = setting.or_else(|| security::find(key).map(Meaning::Security));
    setting.or_else(|| WITHOUT_EFFECT.iter().find_map(|(names, why)| Some(Meaning::WithoutEffect(among(names)?, why))))
}

/// Keys that come from environment variables or flags are written `LINGER_MS` and `linger-ms`.
pub(super) fn dotted(key: &str) -> String {
    key.to_ascii_lowercase().replace(['_', '-'], ".")
}

fn nearest(key: &str) -> Option<&'static str> {
    let names = SETTINGS.iter().flat_map(|row| row.0).chain(WITHOUT_EFFECT.iter().flat_map(|row| row.0));
    let close = names.chain(security::names()).filter_map(|name| {
        let allowed = name.len().div_ceil(4);
        let edits = (name.len().abs_diff(key.len()) <= allowed).then(|| edit_distance(name, key))?;
        (edits <= allowed).then_some((edits, *name))
    });
    close.min_by_key(|(edits, _)| *edits).map(|(_, name)| name)
}

fn edit_distance(from: &str, to: &str) -> usize {
    let mut row: Vec<_> = (0..=to.len()).collect();
    for old in from.bytes() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (index, new) in to.bytes().enumerate() {
            let edits = (diagonal + usize::from(old != new)).min(row[index] + 1).min(row[index + 1] + 1);
            diagonal = std::mem::replace(&mut row[index + 1], edits);
        }
    }
    row[to.len()]
}

fn put<T>(slot: &mut Option<T>, value: Result<T, Expected>) -> Result<Caveat, Expected> {
    *slot = Some(value?);
    Ok(None)
}

fn put_name(slot: &mut Option<String>, text: &str) -> Result<Caveat, Expected> {
    *slot = name(text)?;
    Ok(None)
}

fn servers(text: &str) -> Result<String, Expected> {
    Address::parse_list(text).map_err(|_| "HOST:PORT[,HOST:PORT...]")?;
    Ok(text.to_owned())
}

fn compression(to: &mut Values, text: &str) -> Result<Caveat, Expected> {
    // librdkafka's word, in a topic's settings, for the codec of the producer.
    if text.eq_ignore_ascii_case("inherit") {
        return Ok(None);
    }
    put(&mut to.compression, text.parse().map_err(|_| "one of none, gzip, snappy, lz4, zstd".to_owned()))
}

fn assignors(text: &str) -> Result<Vec<Assignor>, Expected> {
    let names = text.split(',').map(|name| name.trim().trim_start_matches("org.apache.kafka.clients.consumer."));
    names.map(|name| choice(name, ASSIGNORS).map_err(|one| format!("a list with commas, each {one}"))).collect()
}

fn reset(to: &mut Values, text: &str) -> Result<Caveat, Expected> {
    put(&mut to.reset, choice(text, RESETS))?;
    let caveat = "an offset out of range is an error, but a partition with no committed offset starts at its beginning";
    Ok((to.reset == Some(OutOfRange::Fail)).then_some(caveat))
}
