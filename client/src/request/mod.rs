//! The request layer: each API is built and read in one file, which knows what its error codes mean.
//!
//! | To | Use |
//! |---|---|
//! | Ask one broker until it answers | A function that takes a [`Call`] |
//! | Ask about many partitions, ids or groups, wherever they are | A [`BatchedRequest`] and a [`FanOut`] |
//! | Wait for something that a broker is about to do | A [`Poller`] |
//! | Repeat several requests as a whole after a retriable error | [`Retries`] |
//!
//! Each of them ends at a [`Deadline`].

mod add_to_txn;
mod call;
mod confirm;
mod deadline;
mod describe_configs;
mod describe_producers;
mod describe_transactions;
mod directory;
mod effects;
mod end_txn;
mod fan_out;
mod fence;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
mod list_transactions;
mod lone_broker;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod partition;
mod poll;
mod reply;
mod retries;
mod rights;
mod txn_offset_commit;
mod write_txn_markers;

pub use add_to_txn::{ADD_PARTITIONS_VERSIONS, add_group_request, add_partitions_request, added_partitions};
pub use call::Call;
pub use confirm::{Confirmation, confirm_coordinator};
pub(crate) use confirm::{choose, gather};
pub use deadline::Deadline;
pub use describe_configs::{ConfigEntry, ConfigResource, describe_configs};
pub use describe_producers::{ActiveProducer, DescribeProducers};
pub use describe_transactions::{
    DescribeTransactions, TransactionDescription, TransactionState, describe_transaction,
    describe_transaction_confirmed,
};
pub use directory::Target;
pub use effects::may_have_applied;
pub use end_txn::{end_txn_request, transaction_version};
pub use fan_out::{Answers, BATCH, BatchedRequest, FanOut};
pub use fence::fence;
pub use find_coordinator::KeyType;
pub(crate) use find_coordinator::find_coordinator;
pub use init_producer_id::{init_producer_id, new_producer_id, try_init_producer_id};
pub use list_offsets::{EARLIEST, LATEST, ListOffsets};
pub use list_transactions::{ListTransactions, ListedTransaction, Listing, list_transactions};
pub(crate) use lone_broker::LoneBroker;
pub(crate) use metadata::metadata_request;
pub use metadata::{authorized_operations, existing_topic, metadata, topic_metadata};
pub use offset_commit::{OffsetCommit, offset_commit};
pub use offset_fetch::{FetchedOffsets, OffsetFetch, committed_offsets, offset_fetch, offset_fetch_unconfirmed};
pub use offset_for_leader_epoch::{EpochEnd, OffsetForLeaderEpoch};
pub use partition::{Partition, by_topic, named, partition_for};
pub use poll::Poller;
pub use reply::{left_out, unless_refused};
pub use retries::Retries;
pub use rights::{may_use_group, may_use_id};
pub use txn_offset_commit::{committed_partitions, txn_offset_commit_request};
pub use write_txn_markers::{Marker, MarkerResult, write_txn_marker};

pub use crate::routing::{Coordinator, Route};
