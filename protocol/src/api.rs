//! What ties a request to its response, key and versions, and the list of every API.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use crate::wire::Field;
use crate::{ApiKey, messages};

/// A request or a response. Only this crate implements it.
pub trait Message: Field + Clone + Debug + Default + PartialEq + Send + Sync + 'static {
    /// The name of the type, for errors and logs.
    const NAME: &'static str;
}

/// A message that a client sends.
pub trait Request: Message {
    /// What the broker answers with.
    type Response: Response;
    /// The API.
    const KEY: ApiKey;
    /// The versions that this crate can write and read.
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    #[doc(hidden)]
    const FLEXIBLE_FROM: i16;
}

/// A message that a broker answers with.
pub trait Response: Message {
    /// For how long the broker asks the client to send nothing, or 0 if the response has no such field.
    fn throttle_ms(&self) -> i32;
}

/// Does something for every API; see [`visit_apis`].
#[doc(hidden)]
pub trait ApiVisitor {
    /// Called once for each API.
    fn visit<R: Request>(&mut self);
}

macro_rules! apis {
    ($(
        $key:ident: $module:ident::{$request:ident, $response:ident} $versions:expr, flexible $flexible:literal
        $(, $unthrottled:ident)?;
    )*) => {
        $(
            impl Message for messages::$module::$request {
                const NAME: &'static str = stringify!($request);
            }

            impl Message for messages::$module::$response {
                const NAME: &'static str = stringify!($response);
            }

            impl Request for messages::$module::$request {
                type Response = messages::$module::$response;
                const KEY: ApiKey = ApiKey::$key;
                const VERSIONS: RangeInclusive<i16> = $versions;
                const FLEXIBLE_FROM: i16 = $flexible;
            }

            impl Response for messages::$module::$response {
                fn throttle_ms(&self) -> i32 {
                    apis!(@throttle self $($unthrottled)?)
                }
            }
        )*

        /// Shows every API to the visitor, so that tests and fuzz targets cannot miss one.
        #[doc(hidden)]
        pub fn visit_apis(visitor: &mut impl ApiVisitor) {
            $(visitor.visit::<messages::$module::$request>();)*
        }
    };
    (@throttle $response:ident) => { $response.throttle_time_ms };
    (@throttle $response:ident unthrottled) => { 0 };
}

apis! {
    PRODUCE: produce::{ProduceRequest, ProduceResponse} 3..=13, flexible 9;
    FETCH: fetch::{FetchRequest, FetchResponse} 4..=18, flexible 12;
    LIST_OFFSETS: list_offsets::{ListOffsetsRequest, ListOffsetsResponse} 1..=11, flexible 6;
    METADATA: metadata::{MetadataRequest, MetadataResponse} 0..=13, flexible 9;
    OFFSET_COMMIT: offset_commit::{OffsetCommitRequest, OffsetCommitResponse} 2..=10, flexible 8;
    OFFSET_FETCH: offset_fetch::{OffsetFetchRequest, OffsetFetchResponse} 1..=10, flexible 6;
    FIND_COORDINATOR: find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse} 0..=6, flexible 3;
    JOIN_GROUP: join_group::{JoinGroupRequest, JoinGroupResponse} 0..=9, flexible 6;
    HEARTBEAT: heartbeat::{HeartbeatRequest, HeartbeatResponse} 0..=4, flexible 4;
    LEAVE_GROUP: leave_group::{LeaveGroupRequest, LeaveGroupResponse} 0..=5, flexible 4;
    SYNC_GROUP: sync_group::{SyncGroupRequest, SyncGroupResponse} 0..=5, flexible 4;
    LIST_GROUPS: list_groups::{ListGroupsRequest, ListGroupsResponse} 0..=5, flexible 3;
    // No version is flexible.
    SASL_HANDSHAKE: sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse} 0..=1, flexible 2, unthrottled;
    API_VERSIONS: api_versions::{ApiVersionsRequest, ApiVersionsResponse} 0..=5, flexible 3;
    CREATE_TOPICS: create_topics::{CreateTopicsRequest, CreateTopicsResponse} 2..=7, flexible 5;
    DELETE_TOPICS: delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse} 1..=6, flexible 4;
    DELETE_RECORDS: delete_records::{DeleteRecordsRequest, DeleteRecordsResponse} 0..=2, flexible 2;
    // Kafka marks version 6 unstable, so its layout may still change.
    INIT_PRODUCER_ID: init_producer_id::{InitProducerIdRequest, InitProducerIdResponse} 0..=5, flexible 2;
    OFFSET_FOR_LEADER_EPOCH:
        offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse} 2..=4, flexible 4;
    ADD_PARTITIONS_TO_TXN:
        add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse} 0..=5, flexible 3;
    ADD_OFFSETS_TO_TXN: add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse} 0..=4, flexible 3;
    END_TXN: end_txn::{EndTxnRequest, EndTxnResponse} 0..=5, flexible 3;
    WRITE_TXN_MARKERS:
        write_txn_markers::{WriteTxnMarkersRequest, WriteTxnMarkersResponse} 1..=2, flexible 1, unthrottled;
    TXN_OFFSET_COMMIT: txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse} 0..=6, flexible 3;
    DESCRIBE_CONFIGS: describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse} 1..=4, flexible 4;
    SASL_AUTHENTICATE:
        sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse} 0..=2, flexible 2, unthrottled;
    CREATE_PARTITIONS: create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse} 0..=3, flexible 2;
    INCREMENTAL_ALTER_CONFIGS:
        incremental_alter_configs::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse} 0..=1, flexible 1;
    DESCRIBE_CLUSTER: describe_cluster::{DescribeClusterRequest, DescribeClusterResponse} 0..=2, flexible 0;
    DESCRIBE_PRODUCERS: describe_producers::{DescribeProducersRequest, DescribeProducersResponse} 0..=0, flexible 0;
    DESCRIBE_TRANSACTIONS:
        describe_transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse} 0..=0, flexible 0;
    LIST_TRANSACTIONS: list_transactions::{ListTransactionsRequest, ListTransactionsResponse} 0..=2, flexible 0;
    CONSUMER_GROUP_HEARTBEAT:
        consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse} 0..=1, flexible 0;
}
