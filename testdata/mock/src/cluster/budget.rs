//! The bound on what the cluster stores.

use fencepost_protocol::ErrorCode;

use super::Refusal;

#[derive(Clone)]
pub(crate) struct Budget {
    limit: usize,
    used: usize,
}

impl Budget {
    /// What is counted for the bookkeeping around each batch, id, group and offset.
    pub(crate) const ENTRY: usize = 256;
    pub(crate) const PARTITION: usize = 1024;

    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    pub(crate) fn check(&self, bytes: usize) -> Result<(), Refusal> {
        if bytes <= self.limit.saturating_sub(self.used) {
            return Ok(());
        }
        let message = format!(
            "the embedded broker would pass its memory limit of {} bytes; delete records or topics, or raise \
             `memory_limit`",
            self.limit
        );
        tracing::warn!("{message}");
        Err(Refusal::new(ErrorCode::POLICY_VIOLATION, message))
    }

    pub(crate) fn charge(&mut self, bytes: usize) {
        self.used += bytes;
    }

    pub(crate) fn refund(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes);
    }
}
