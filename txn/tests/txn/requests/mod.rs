//! The request layer: what each answer proves, who confirms a coordinator, and what a call that only looks sends.

mod coordinators;
mod fencing;
mod late_batches;
mod looking;
mod receipts;
mod refusals;
mod reopening;

use std::time::Duration;

use fencepost_client::Client;
use fencepost_mock::Broker;

const TIMEOUT: Duration = Duration::from_secs(12);

/// A client of the embedded broker, with [`TIMEOUT`].
async fn connect(broker: &Broker) -> Client {
    Client::builder(broker.bootstrap()).dialer(broker.dialer()).timeout(TIMEOUT).connect().await.unwrap()
}
