//! The offset that commits with the copies, and so tells that they exist.
//!
//! A broker before 4.0 forgets a pending offset when it refuses a late request that names the same group and producer
//! id, as that of an overtaken salvager does. So under protocol v1 each epoch after the first also leaves a spare
//! receipt, in a group that no other epoch writes to.

use fencepost_client::seam::side_by_side;
use fencepost_client::{Offsets, Result};

use super::Salvage;
use crate::Transaction;
use crate::inquiry::offset_metadata;

/// The metadata of a receipt. Any offset in its place is a receipt, whatever its format.
const RECEIPT: &str = "fencepost-receipt 1";

impl Salvage {
    /// The transactional id of the copies, and the group of the receipt. It is part of the token's format.
    pub(super) fn name(&self) -> String {
        format!(
            "{}-salvage-{}-{}",
            self.token.transactional_id(),
            self.token.producer_id(),
            self.token.producer_epoch()
        )
    }

    pub(crate) async fn has_receipt(&self, stable: bool) -> Result<bool> {
        self.is_in(self.name(), stable).await
    }

    /// Whether an epoch before this transaction's has committed the copies and left a spare receipt.
    pub(super) async fn has_spare_receipt(&self, txn: &Transaction) -> Result<bool> {
        let epochs = (1..txn.producer_epoch()).filter(|_| txn.may_lose_offsets());
        let found = side_by_side(32, epochs.map(|epoch| self.is_in(self.spare_group(epoch), true)).collect()).await;
        found.into_iter().try_fold(false, |any, found| Ok(any | found?))
    }

    pub(super) fn add_receipt(&self, txn: &Transaction) {
        let (mut receipt, first) = (Offsets::new(), &self.token.partitions()[0]);
        receipt.insert(first.topic(), first.partition(), 0).set_metadata(RECEIPT);
        txn.send_offsets(&self.name(), &receipt);
        if txn.may_lose_offsets() {
            txn.send_offsets(&self.spare_group(txn.producer_epoch()), &receipt);
        }
    }

    /// Puts back a receipt that the broker forgot. If that fails, the spare still prevents a second copy.
    pub(super) async fn restore_receipt(&self, txn: Transaction) {
        let restoring = async {
            self.add_receipt(&txn);
            txn.commit().await?;
            self.has_receipt(true).await
        };
        if let Err(error) = restoring.await {
            tracing::warn!(%error, "cannot restore the receipt of a salvage");
        }
    }

    fn spare_group(&self, epoch: i16) -> String {
        format!("{}-{epoch}", self.name())
    }

    async fn is_in(&self, group: String, stable: bool) -> Result<bool> {
        let Some(first) = self.token.partitions().first() else { return Ok(false) };
        Ok(offset_metadata(&self.client, &group, (first.topic(), first.partition()), stable).await?.is_some())
    }
}
