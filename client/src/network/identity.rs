//! Makes sure that every connection of a client leads to the same cluster.
//!
//! A request names no cluster, and a new cluster at an old address gives out the same producer ids, epochs and offsets
//! as the old one did. So a connection carries no request until its broker has given the cluster id that the client
//! saw first.

use std::sync::OnceLock;

use fencepost_protocol::messages::metadata::{MetadataRequest, MetadataResponse};
use snafu::Snafu;

use super::{Address, Line};
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::request::metadata_request;

/// The id of the first cluster that a client reached.
#[derive(Debug, Default)]
pub(crate) struct ClusterId(OnceLock<String>);

/// It is `Retriable`, because the address may be all that has changed hands, with the client's cluster still there.
#[derive(Debug, Snafu)]
pub(crate) enum WrongCluster {
    #[snafu(display(
        "{address} belongs to cluster {theirs:?}, and this client to {ours:?}, so the client does not use it; to work \
         with that cluster, make a new client"
    ))]
    Other { address: Address, theirs: String, ours: String },
    #[snafu(display("{address} gives no cluster id, so it cannot be told to belong to cluster {ours:?}"))]
    Unnamed { address: Address, ours: String },
}

impl ClusterId {
    pub(crate) fn get(&self) -> Option<&str> {
        self.0.get().map(String::as_str)
    }

    /// Refuses a reply that is not from the client's cluster. The first reply with an id decides which cluster that is.
    pub(crate) fn check(&self, reply: &MetadataResponse, address: &Address) -> Result<()> {
        if !reply.error.is_ok() {
            return Err(Error::refused(reply.error).classed(ErrorClass::Retriable));
        }
        let address = address.clone();
        let wrong = match (&reply.cluster_id, self.0.get()) {
            (None, None) => return Ok(()),
            (None, Some(ours)) => WrongCluster::Unnamed { address, ours: ours.clone() },
            (Some(theirs), _) => {
                let ours = self.0.get_or_init(|| theirs.clone());
                if ours == theirs {
                    return Ok(());
                }
                WrongCluster::Other { address, theirs: theirs.clone(), ours: ours.clone() }
            }
        };
        Err(Error::new(ErrorKind::Connect, wrong))
    }
}

/// Asks a broker that has accepted the login which cluster it belongs to. That takes no ACL, and names no topic.
pub(super) async fn identify(line: &mut Line) -> Result<()> {
    let version = line.version::<MetadataRequest>(4..=i16::MAX)?;
    let request = metadata_request(Some(&[]));
    let reply = line.call(&request, version).await?;
    line.network.cluster_id.check(&reply, &line.address)
}
