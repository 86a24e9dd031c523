//! From a [`Config`] to the builders.

use super::{Config, partitioners};
use crate::builder::ClientBuilder;
use crate::consumer::{ConsumerBuilder, OutOfRange, Start};
use crate::producer::{Options, ProducerBuilder};

/// Calls each setter whose value is set.
macro_rules! set_each {
    ($builder:ident, $values:expr, $($setting:ident),+) => {$(
        if let Some(value) = &$values.$setting {
            $builder = $builder.$setting(value.to_owned());
        }
    )+};
}

impl ClientBuilder {
    /// Settings for a client of the cluster that `config` names, with all else that [`config`](Self::config) takes.
    ///
    /// Without `bootstrap.servers`, building the client is an error of kind `InvalidInput`.
    pub fn from_config(config: &Config) -> Self {
        Self::new(config.bootstrap_servers().unwrap_or_default().to_owned()).config(config)
    }

    /// Takes the settings for connections, security and metadata that `config` has, and leaves the others as they are.
    ///
    /// The bootstrap servers stay those given to [`Client::builder`](crate::Client::builder).
    pub fn config(self, config: &Config) -> Self {
        let (mut builder, values) = (self, &config.values);
        builder.security.adopt(&values.security);
        set_each!(builder, values, client_id, timeout, request_timeout, connect_timeout, connection_max_idle);
        set_each!(builder, values, metadata_max_age, topic_max_idle, auto_create_topics, max_reply_bytes);
        let (first, limit) = builder.settings.retry_backoff.bounds();
        builder = builder.retry_backoff(values.retry_first.unwrap_or(first), values.retry_limit.unwrap_or(limit));
        let (first, limit) = builder.settings.reconnect_backoff.bounds();
        builder.reconnect_backoff(values.reconnect_first.unwrap_or(first), values.reconnect_limit.unwrap_or(limit))
    }
}

impl ProducerBuilder {
    /// Takes the producer's settings that `config` has, and leaves the others as they are.
    ///
    /// This producer writes outside transactions, whatever `transactional.id` says.
    pub fn config(self, config: &Config) -> Self {
        let mut builder = self;
        configure_batching(&mut builder.options, config);
        set_each!(builder, config.values, acks, idempotent);
        builder
    }
}

impl ConsumerBuilder {
    /// Takes the consumer's settings that `config` has, `group.id` among them, and leaves the others as they are.
    pub fn config(self, config: &Config) -> Self {
        let (mut builder, values) = (self, &config.values);
        set_each!(builder, values, isolation, check_crcs, fetch_min_bytes, fetch_max_wait, fetch_max_bytes);
        set_each!(builder, values, partition_fetch_bytes, prefetch_bytes, rack, auto_commit, auto_commit_interval);
        set_each!(builder, values, group_protocol, assignors, server_assignor, instance_id, session_timeout);
        set_each!(builder, values, heartbeat_interval, max_poll_interval);
        if let Some(group) = config.group_id() {
            builder = builder.group(group);
        }
        match values.reset {
            Some(OutOfRange::End) => builder.on_out_of_range(OutOfRange::End).start(Start::End),
            Some(policy) => builder.on_out_of_range(policy).start(Start::Beginning),
            None => builder,
        }
    }
}

/// Takes the settings that every kind of producer has. `acks` is not among them: a transaction needs all.
pub fn configure_batching(options: &mut Options, config: &Config) {
    let values = &config.values;
    options.compression = values.compression.unwrap_or(options.compression);
    options.linger = values.linger.unwrap_or(options.linger);
    options.batch_bytes = values.batch_bytes.unwrap_or(options.batch_bytes);
    options.max_record_bytes = values.max_record_bytes.unwrap_or(options.max_record_bytes);
    options.buffer_bytes = values.buffer_bytes.unwrap_or(options.buffer_bytes);
    options.send_timeout = values.send_timeout.or(options.send_timeout);
    options.delivery_timeout = values.delivery_timeout.unwrap_or(options.delivery_timeout);
    if values.ignore_keys == Some(true) {
        options.partitioner = partitioners::keyless();
    } else if let Some(partitioner) = &values.partitioner {
        options.partitioner = partitioner.rule.clone();
    }
}
