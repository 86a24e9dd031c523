//! Requests and responses, one module for each API.
//!
//! Names and defaults are Kafka's own. One struct serves all versions of a message: encoding leaves out the fields
//! that the version lacks, and decoding gives them their defaults. So a caller can set both a topic's name and its id
//! and let the version choose, but must check the version before relying on a newer field to have an effect.
//!
//! Some nullable fields default to an empty value and not to null, because they do in Kafka. Each field says so.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod api_versions;
pub mod consumer_group_heartbeat;
// No request or response: the other crates of the workspace read it.
#[doc(hidden)]
pub mod consumer_protocol;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
pub mod fetch;
pub mod find_coordinator;
pub mod heartbeat;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod list_offsets;
pub mod list_transactions;
pub mod metadata;
pub mod offset_commit;
pub mod offset_fetch;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod sasl_authenticate;
pub mod sasl_handshake;
pub mod sync_group;
pub mod txn_offset_commit;
pub mod write_txn_markers;
