//! DescribeCluster: a cluster's id and nodes, without its topics.

use crate::ErrorCode;
use crate::wire::message;

message! {
    /// Asks for the nodes.
    DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        /// 1 for brokers and 2 for controllers.
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    /// The cluster as one node sees it.
    DescribeClusterResponse {
        throttle_time_ms: i32,
        error: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribeClusterBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    /// A node and its advertised address.
    DescribeClusterBroker {
        broker_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
    }
}
