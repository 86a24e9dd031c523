//! When to believe a broker that lists only itself, so that no other can be asked for a second opinion.
//!
//! It may have lost its controller while the other brokers were down. One of those can then return and take over, as an
//! eligible leader replica (KIP-966) or in an unclean election, and the lone broker is never told. Its metadata offset
//! gives it away: a KRaft controller writes a record every `metadata.max.idle.interval.ms`, by default twice a second.

use std::time::Duration;

use fencepost_protocol::messages::api_versions::ApiVersionsRequest;
use snafu::Snafu;
use tokio::time::Instant;

use super::{Call, Deadline, unless_refused};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::network::{Address, Connection};

/// How long one attempt watches the metadata offset, before the caller looks for other brokers again.
const WATCH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);
/// The level of `metadata.version` from which an idle controller writes records: 3.3-IV1 (KIP-835).
const NO_OP_RECORDS: i16 = 5;

#[derive(Debug, Snafu)]
#[snafu(display(
    "{address} lists no other broker and its metadata offset stands still: it may have lost its controller, or \
     metadata.max.idle.interval.ms is 0 or too long"
))]
struct Standstill {
    address: Address,
}

/// Tells which replies of a lone broker count for one operation.
#[derive(Debug)]
pub(crate) struct LoneBroker {
    began: Instant,
    /// The broker being watched, its first metadata offset, and when that was asked for.
    first: Option<(Address, i64, Instant)>,
    confirmed: Option<Address>,
}

impl LoneBroker {
    /// For an operation that began at this instant.
    pub(crate) fn since(began: Instant) -> Self {
        Self { began, first: None, confirmed: None }
    }

    /// Whether the reply in which this broker has just listed only itself counts. After `false` its next one does, so
    /// ask again at once: the offset may have risen because the broker has rejoined and caught up.
    pub(crate) async fn vouches_for_reply(&mut self, call: &Call<'_>, address: &Address) -> Result<bool> {
        let cluster = call.client.cluster();
        if !cluster.has_peers() || self.confirmed.as_ref() == Some(address) {
            return Ok(true);
        }
        if !cluster.has_followed_controller(address, self.began) {
            self.watch(call, address).await?;
        }
        self.confirmed = Some(address.clone());
        Ok(false)
    }

    /// Waits for the broker's metadata offset to rise, if it has one that would.
    async fn watch(&mut self, call: &Call<'_>, address: &Address) -> Result<()> {
        let until = Deadline::from(call.deadline()).capped(WATCH);
        self.first.take_if(|(watched, ..)| *watched != *address);
        loop {
            let asked_at = Instant::now();
            let offset = match metadata_offset(call.nested(), address).await {
                Ok(Some(offset)) => offset,
                Ok(None) => return Ok(()),
                Err(_) if self.first.is_some() && until.has_passed() => break,
                Err(error) => return Err(error),
            };
            match self.first {
                Some((_, first, since)) if offset > first => {
                    call.client.cluster().note_followed_controller(address, since);
                    return Ok(());
                }
                Some((_, first, _)) if offset == first => {}
                _ => self.first = Some((address.clone(), offset, asked_at)),
            }
            call.client.runtime().sleep_until(until.capped(POLL).instant()).await;
            if until.has_passed() {
                break;
            }
        }
        Err(Error::new(ErrorKind::Broker, Standstill { address: address.clone() }).classed(ErrorClass::Retriable))
    }
}

/// The broker's `FinalizedFeaturesEpoch`, if that rises in an idle cluster. Under ZooKeeper it does not, and there
/// `metadata.version` is not among the finalized features.
async fn metadata_offset(call: Call<'_>, address: &Address) -> Result<Option<i64>> {
    let mut call = call.versions(3..=4);
    let connection = call.connection_to(address.clone()).await?;
    if connection.version::<ApiVersionsRequest>(3..=4).is_err() {
        return Ok(None);
    }
    let response = call.send_on(&connection, &Connection::api_versions_request()).await?;
    let response = unless_refused(response.error, response)?;
    let mut features = response.finalized_features.iter();
    let rises = features.any(|found| found.name == "metadata.version" && found.max_version_level >= NO_OP_RECORDS);
    Ok(Some(response.finalized_features_epoch).filter(|offset| rises && *offset >= 0))
}
