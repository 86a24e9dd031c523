//! The settings of a [`Producer`], and the driver that gives it its producer id.

use snafu::Snafu;

use super::Producer;
use super::engine::Engine;
use super::options::{Acks, Options};
use super::session::{Identity, Session};
use crate::client::{Client, Internals};
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::request::{Call, new_producer_id};

/// The settings of a [`Producer`], from [`Producer::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    pub(crate) options: Options,
    idempotent: Option<bool>,
}

#[derive(Debug, Snafu)]
#[snafu(display("an idempotent producer needs acks=all"))]
struct NeedsAllAcks;

impl ProducerBuilder {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.clone(), options: Options::default(), idempotent: None }
    }

    crate::batching_setters!();

    /// Which replicas must have a record before it counts as stored. Default: all that are in sync.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.options.acks = acks;
        self
    }

    /// Whether the broker is to recognise a resent batch. Without that, a retry can store records twice, and one batch
    /// is in flight for each partition. Default: yes, if [`acks`](Self::acks) is `All`.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.idempotent = Some(idempotent);
        self
    }

    /// Builds the producer and gets its producer id, so that an unreachable cluster or a missing right shows here.
    ///
    /// Settings that are out of range or contradict each other are an error of kind `InvalidInput`. Cancelling leaves
    /// nothing behind.
    pub async fn build(self) -> Result<Producer> {
        let identity = if self.is_idempotent()? { Some(new_identity(self.client.clone()).await?) } else { None };
        self.start(identity)
    }

    /// Builds the producer without any I/O. It gets its producer id before its first batch.
    pub fn build_lazy(self) -> Result<Producer> {
        self.start(None)
    }

    fn start(self, identity: Option<Identity>) -> Result<Producer> {
        let mut session = Session::plain();
        if self.is_idempotent()? {
            let client = self.client.clone();
            session.identity = identity;
            session.renew = Some(Box::new(move || Box::pin(new_identity(client.clone()))));
        }
        Ok(Producer::new(Engine::start(&self.client, self.options, self.client.next_lane(), None)?, session))
    }

    fn is_idempotent(&self) -> Result<bool> {
        match (self.idempotent, self.options.acks == Acks::All) {
            (Some(true), false) => Err(Error::new(ErrorKind::InvalidInput, NeedsAllAcks)),
            (asked, possible) => Ok(asked.unwrap_or(possible)),
        }
    }
}

async fn new_identity(client: Client) -> Result<Identity> {
    let identity = new_producer_id(&mut Call::new(&client)).await.map_err(|error| error.during("get a producer id"))?;
    tracing::debug!(producer_id = identity.id, "new idempotent producer");
    Ok(identity)
}
