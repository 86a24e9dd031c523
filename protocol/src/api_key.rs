//! The numbers and names of Kafka's APIs.

use std::fmt;

/// Says which API a request belongs to. Keys that have no constant here are carried, and print as numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKey(i16);

impl ApiKey {
    /// The API with this number.
    pub const fn new(code: i16) -> Self {
        Self(code)
    }

    /// The number on the wire.
    pub const fn code(self) -> i16 {
        self.0
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! api_keys {
    ($($constant:ident = $code:literal $name:literal,)*) => {
        impl ApiKey {$(
            #[doc = concat!($name, ", key ", stringify!($code), ".")]
            pub const $constant: Self = Self($code);
        )*}

        impl fmt::Display for ApiKey {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$constant => f.pad($name),)*
                    Self(code) => write!(f, "API {code}"),
                }
            }
        }
    };
}

api_keys! {
    PRODUCE = 0 "Produce",
    FETCH = 1 "Fetch",
    LIST_OFFSETS = 2 "ListOffsets",
    METADATA = 3 "Metadata",
    OFFSET_COMMIT = 8 "OffsetCommit",
    OFFSET_FETCH = 9 "OffsetFetch",
    FIND_COORDINATOR = 10 "FindCoordinator",
    JOIN_GROUP = 11 "JoinGroup",
    HEARTBEAT = 12 "Heartbeat",
    LEAVE_GROUP = 13 "LeaveGroup",
    SYNC_GROUP = 14 "SyncGroup",
    DESCRIBE_GROUPS = 15 "DescribeGroups",
    LIST_GROUPS = 16 "ListGroups",
    SASL_HANDSHAKE = 17 "SaslHandshake",
    API_VERSIONS = 18 "ApiVersions",
    CREATE_TOPICS = 19 "CreateTopics",
    DELETE_TOPICS = 20 "DeleteTopics",
    DELETE_RECORDS = 21 "DeleteRecords",
    INIT_PRODUCER_ID = 22 "InitProducerId",
    OFFSET_FOR_LEADER_EPOCH = 23 "OffsetForLeaderEpoch",
    ADD_PARTITIONS_TO_TXN = 24 "AddPartitionsToTxn",
    ADD_OFFSETS_TO_TXN = 25 "AddOffsetsToTxn",
    END_TXN = 26 "EndTxn",
    WRITE_TXN_MARKERS = 27 "WriteTxnMarkers",
    TXN_OFFSET_COMMIT = 28 "TxnOffsetCommit",
    DESCRIBE_CONFIGS = 32 "DescribeConfigs",
    SASL_AUTHENTICATE = 36 "SaslAuthenticate",
    CREATE_PARTITIONS = 37 "CreatePartitions",
    DELETE_GROUPS = 42 "DeleteGroups",
    INCREMENTAL_ALTER_CONFIGS = 44 "IncrementalAlterConfigs",
    OFFSET_DELETE = 47 "OffsetDelete",
    DESCRIBE_CLUSTER = 60 "DescribeCluster",
    DESCRIBE_PRODUCERS = 61 "DescribeProducers",
    DESCRIBE_TRANSACTIONS = 65 "DescribeTransactions",
    LIST_TRANSACTIONS = 66 "ListTransactions",
    CONSUMER_GROUP_HEARTBEAT = 68 "ConsumerGroupHeartbeat",
    CONSUMER_GROUP_DESCRIBE = 69 "ConsumerGroupDescribe",
}
