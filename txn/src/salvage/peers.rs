//! What is known of the other writers in a partition, beyond what their batches show.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_client::seam::Identity;
use fencepost_client::seam::request::{FanOut, ListTransactions, list_transactions};
use fencepost_client::{Client, ErrorKind, Result};

use super::receipt::salvaged_writer;
use crate::sink::Abandoned;

/// The writers whose records must not be judged by their markers alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peers {
    /// The producer ids of salvages. A copy is as old as its original, wherever it lies.
    copiers: BTreeSet<i64>,
    /// The writers of aborted transactions that have been republished, and so count as committed.
    republished: BTreeSet<(i64, i16)>,
    /// The producer ids whose open transactions a recovery is about to abort.
    pub(crate) to_be_aborted: BTreeSet<i64>,
    /// A sink's transactional ids whose open transactions no checkpoint names.
    pub(crate) abandoned: Vec<Abandoned>,
}

impl Peers {
    /// Notes that the producer id `copier` has republished a transaction of `original`.
    pub(crate) fn add_salvage(&mut self, copier: i64, original: Identity) {
        self.copiers.insert(copier);
        self.republished.insert((original.id, original.epoch));
    }

    /// Notes the producer ids of this salvage's own attempts, and of its rivals'.
    pub(super) fn add_own(&mut self, producer_ids: impl IntoIterator<Item = i64>) {
        self.copiers.extend(producer_ids);
    }

    pub(super) fn writes_copies(&self, producer_id: i64) -> bool {
        self.copiers.contains(&producer_id)
    }

    pub(super) fn is_republished(&self, writer: Identity) -> bool {
        self.republished.contains(&(writer.id, writer.epoch))
    }

    /// Finds out which of these producers, each of which has committed, are salvages. Returns whether any is.
    pub(super) async fn learn_copies(&mut self, client: &Client, producer_ids: &BTreeSet<i64>) -> Result<bool> {
        let known = self.copiers.len();
        for (producer_id, transactional_id) in transactional_ids(client, producer_ids).await? {
            if let Some(original) = salvaged_writer(&transactional_id) {
                self.add_salvage(producer_id, original);
            }
        }
        Ok(self.copiers.len() > known)
    }

    /// Those of these producers whose open transactions will never commit.
    pub(super) async fn never_committing(&self, client: &Client, producer_ids: &BTreeSet<i64>) -> Result<Vec<i64>> {
        let mut found: Vec<_> = producer_ids.intersection(&self.to_be_aborted).copied().collect();
        if !self.abandoned.is_empty() {
            for (producer_id, transactional_id) in
                transactional_ids(client, &(producer_ids - &self.to_be_aborted)).await?
            {
                if self.abandoned.iter().any(|ids| ids.contains(&transactional_id)) {
                    found.push(producer_id);
                }
            }
        }
        Ok(found)
    }
}

/// The owners of producer ids. Those that have expired or that ACLs hide are missing, and Kafka 2.8 names none.
async fn transactional_ids(client: &Client, producer_ids: &BTreeSet<i64>) -> Result<BTreeMap<i64, String>> {
    if producer_ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let filter = ListTransactions { producer_ids: producer_ids.iter().copied().collect(), ..Default::default() };
    let listed = match list_transactions(&FanOut::new(client), &filter).await.all() {
        Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
        listed => listed?,
    };
    Ok(listed.iter().map(|found| (found.producer_id(), found.transactional_id().to_owned())).collect())
}
