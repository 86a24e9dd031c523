//! The broker of a race, and the ways to it.

use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use fencepost_harness::{Cluster, Proxy, SecuredCluster};
use fencepost_protocol::messages::{
    add_partitions_to_txn, api_versions, describe_transactions, end_txn, fetch, init_producer_id, list_offsets,
    metadata, produce,
};

use crate::workloads::{Path, Workload};

const ROUND_TRIP: Duration = Duration::from_millis(20);

pub enum Venue {
    Plain(Cluster),
    Secured(SecuredCluster),
}

/// Where one run connects.
pub struct Entrance {
    pub address: String,
    /// The certificate to trust. Empty means no TLS.
    pub ca: PathBuf,
    _proxy: Option<Proxy>,
}

impl Entrance {
    pub fn at(address: String) -> Self {
        Self { address, ca: PathBuf::new(), _proxy: None }
    }
}

impl Venue {
    pub async fn open(workload: &Workload) -> Self {
        let plan = Cluster::builder(workload.flavor).full_speed();
        match workload.path {
            Path::Tls => Self::Secured(SecuredCluster::start(plan).await),
            Path::Loopback | Path::Distant => Self::Plain(plan.start().await),
        }
    }

    pub async fn entrance(&self, path: Path) -> Entrance {
        match (path, self) {
            (Path::Tls, Self::Secured(cluster)) => {
                Entrance { ca: cluster.file("ca.crt"), ..Entrance::at(cluster.listener("ssl")) }
            }
            (Path::Tls, Self::Plain(_)) => unreachable!("a workload with TLS shares no broker with one without"),
            (Path::Loopback, _) => Entrance::at(self.bootstrap()),
            (Path::Distant, _) => {
                let proxy = distant(self).await;
                Entrance { address: proxy.bootstrap(), ca: PathBuf::new(), _proxy: Some(proxy) }
            }
        }
    }
}

/// Delays the replies to everything that a peer asks once it has found its broker.
async fn distant(cluster: &Cluster) -> Proxy {
    let proxy = Proxy::start(cluster).await;
    proxy.on::<add_partitions_to_txn::AddPartitionsToTxnRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<api_versions::ApiVersionsRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<describe_transactions::DescribeTransactionsRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<end_txn::EndTxnRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<fetch::FetchRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<init_producer_id::InitProducerIdRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<list_offsets::ListOffsetsRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<metadata::MetadataRequest>().delay_reply(ROUND_TRIP);
    proxy.on::<produce::ProduceRequest>().delay_reply(ROUND_TRIP);
    proxy
}

impl Deref for Venue {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        match self {
            Self::Plain(cluster) => cluster,
            Self::Secured(cluster) => cluster,
        }
    }
}
