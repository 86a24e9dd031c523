//! The producer.
//!
//! ```text
//! send ──▶ intake ──notices──▶ sender ──▶ packer ──▶ sequencer ──▶ connection
//!            │ one open batch     │ one task                │ one for each partition
//!            ▼ for each partition ▼                         ▼
//!          budget              session (from a driver)    deliveries
//! ```

mod batch;
mod budget;
mod builder;
mod delivery;
mod engine;
mod intake;
mod meter;
mod options;
mod partitioner;
mod record;
mod sender;
mod sequencer;
mod session;
mod stored;

use std::sync::Arc;

pub use builder::ProducerBuilder;
pub use delivery::{Delivered, Delivery};
pub use engine::Engine;
pub use intake::Inlet;
pub(crate) use intake::Intake;
pub use meter::Meter;
pub use options::{Acks, Options};
pub use partitioner::Partitioner;
pub use record::{Destination, Record};
pub use session::{Admit, Errand, Identity, Joining, PartitionKey, Renew, Report, Session, Written};
pub use stored::StoredRecord;

use crate::client::Client;
use crate::error::Result;
use crate::metrics::ProducerMetrics;

/// Writes records outside transactions: by default each once, and in order within its partition.
///
/// Clones share one buffer and one producer id. When the last is dropped, the records already taken are still sent for
/// as long as the runtime lives, but only [`close`](Self::close) or [`flush`](Self::flush) tells whether they arrived.
///
/// ```no_run
/// # use fencepost_client::{Client, Compression, Producer, Record};
/// # async fn run(client: Client) -> fencepost_client::Result<()> {
/// let orders = client.topic("orders").await?;
/// let producer = Producer::builder(&client).compression(Compression::Lz4).build().await?;
///
/// let delivery = producer.send(&orders, Record::new("paid").key("order-7")).await?; // waits for room
/// println!("stored at {:?}", delivery.await?.offset()); // waits for the broker
/// producer.close().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Producer {
    inlet: Inlet,
    engine: Arc<Engine>,
}

impl Producer {
    /// Settings for a producer on this client.
    pub fn builder(client: &Client) -> ProducerBuilder {
        ProducerBuilder::new(client)
    }

    fn new(engine: Engine, session: Session) -> Self {
        Self { inlet: engine.reopen(session), engine: Arc::new(engine) }
    }

    crate::sending_methods!();

    /// What it and its clones have done so far. It does no I/O.
    pub fn metrics(&self) -> ProducerMetrics {
        self.engine.meter().read()
    }

    /// Stops this producer and its clones from taking records, and then [`flush`](Self::flush)es.
    ///
    /// The errors are those of [`flush`](Self::flush). Cancelling stops no record, but nobody learns whether they
    /// arrived.
    pub async fn close(self) -> Result<()> {
        self.inlet.seal();
        self.inlet.flush().await
    }

    #[inline]
    fn inlet(&self) -> &Inlet {
        &self.inlet
    }
}

/// Whether the producer still takes records: nobody has closed it, and its task lives.
pub fn is_usable(producer: &Producer) -> bool {
    producer.inlet.check().is_ok()
}
