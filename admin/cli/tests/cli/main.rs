//! The `fencepost` binary and the admin library, against Apache Kafka. One test binary, so that they share brokers.

mod admin;
mod admin_doubt;
mod consume_group;
mod copy;
mod embedded;
mod ending;
mod everywhere;
mod fence;
mod interrupted;
mod kafka_failures;
mod late_offsets;
mod looking;
mod lost_markers;
mod lost_output;
mod lost_records;
mod lost_topics;
mod new_groups;
mod oversized;
mod pipeline;
mod produce_and_consume;
mod program;
mod resumable;
mod salvage;
mod security;
mod stuck;
mod topics;
