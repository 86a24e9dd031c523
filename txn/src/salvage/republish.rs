//! Writing the copies, against any number of rivals.
//!
//! The copies and a receipt are one transaction, under a transactional id that follows from the token. Taking that id
//! ends any rival's attempt, and the receipt is looked for after that, so at most one attempt ever commits.

use std::time::Duration;

use fencepost_client::seam::{Backoff, Compose, Internals, bounded};
use fencepost_client::{Compression, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::Instant;

use super::originals::{self, Survey};
use super::{Salvage, Salvaged};
use crate::{Resolution, Transaction, TransactionalProducer};

const ATTEMPTS: u32 = 12;
/// Each of these takes a whole deadline.
const UNANSWERED_ATTEMPTS: u32 = 3;

impl Salvage {
    pub(super) async fn republish(&self, survey: &Survey) -> Result<Salvaged> {
        let (runtime, mut unanswered) = (self.client.runtime(), 0);
        for attempt in 1.. {
            let started = Instant::now();
            let failure = match self.attempt(survey).await {
                Ok(salvaged) => return Ok(salvaged),
                Err(lost) if lost.kind() == ErrorKind::Lost => return self.confirm(lost).await,
                Err(failure) => failure,
            };
            let in_doubt = failure.class() == ErrorClass::OutcomeUnknown;
            unanswered += u32::from(in_doubt);
            if attempt == ATTEMPTS || unanswered == UNANSWERED_ATTEMPTS || !(in_doubt || is_rivalry(&failure)) {
                // The commit of an earlier attempt may have landed, whatever stopped this one.
                let failure = detached(failure);
                return Err(if unanswered > 0 { failure.classed(ErrorClass::OutcomeUnknown) } else { failure });
            }
            // Two salvagers fence each other until one pauses for longer than the other needs.
            let first = started.elapsed().clamp(Duration::from_millis(50), Duration::from_secs(10));
            let pause = Backoff::new(first, Duration::from_secs(600)).pause(attempt + 1, runtime.random());
            tracing::info!(%failure, ?pause, "salvaging again after a pause");
            let receipt = self.await_receipt(Instant::now() + pause).await;
            if receipt.map_err(|error| error.classed(ErrorClass::OutcomeUnknown))? {
                break;
            }
        }
        Ok(Salvaged::AlreadyRepublished)
    }

    /// Makes a loss final, unless a rival that read the records in time has committed them. It no longer can afterwards.
    pub(super) async fn confirm(&self, lost: Error) -> Result<Salvaged> {
        let producer = self.take_the_id(&Survey::default()).await?;
        match self.begin_unless_copied(&producer).await.map_err(detached)? {
            Some(_) => Err(lost),
            None => Ok(Salvaged::AlreadyRepublished),
        }
    }

    /// Whether a receipt appears by that time.
    async fn await_receipt(&self, until: Instant) -> Result<bool> {
        while Instant::now() < until {
            self.client.runtime().sleep_until(until.min(Instant::now() + Duration::from_secs(1))).await;
            if self.has_receipt(false).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn attempt(&self, survey: &Survey) -> Result<Salvaged> {
        let producer = self.take_the_id(survey).await?;
        let Some(txn) = self.begin_unless_copied(&producer).await? else { return Ok(Salvaged::AlreadyRepublished) };
        if let Err(error) = originals::copy(&self.client, &self.token, &txn).await {
            return Err(txn.abort().await.err().filter(|abort| abort.class() == ErrorClass::Fenced).unwrap_or(error));
        }
        self.add_receipt(&txn);
        let at_risk = txn.may_lose_offsets();
        txn.commit().await?;
        let (id, records) = (self.token.transactional_id(), self.token.record_count());
        tracing::warn!(?id, records, "salvaged a transaction");
        // The copies are committed whether or not their markers are seen in time.
        drop(producer.wait_for_markers().await);
        if at_risk
            && let Ok(false) = self.has_receipt(true).await
            && let Ok(txn) = producer.begin().await
        {
            self.restore_receipt(txn).await;
        }
        Ok(Salvaged::Republished)
    }

    async fn begin_unless_copied(&self, producer: &TransactionalProducer) -> Result<Option<Transaction>> {
        if self.has_receipt(true).await? {
            return Ok(None);
        }
        let txn = producer.begin().await?;
        if self.has_spare_receipt(&txn).await? {
            self.restore_receipt(txn).await;
            return Ok(None);
        }
        Ok(Some(txn))
    }

    async fn take_the_id(&self, survey: &Survey) -> Result<TransactionalProducer> {
        let builder = TransactionalProducer::builder(&self.client, self.name())
            .compression(survey.compression.filter(|codec| codec.is_enabled()).unwrap_or(Compression::None))
            .max_record_bytes(usize::MAX)
            .buffer_bytes(16 << 20);
        // A salvager that dies holds readers back for this long, so it is no more than a slow network needs.
        let needed = Duration::from_secs((60 + (survey.bytes >> 20)).min(900));
        match builder.clone().transaction_timeout(needed).init().await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {
                builder.transaction_timeout(bounded(self.token.timeout())).init().await
            }
            result => result,
        }
    }
}

/// Whether an attempt failed as it does when a rival takes the id.
fn is_rivalry(failure: &Error) -> bool {
    let displaced = [ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_TXN_STATE, ErrorCode::TRANSACTION_ABORTABLE];
    failure.class() == ErrorClass::Fenced || failure.code().is_some_and(|code| displaced.contains(&code))
}

#[derive(Debug, Snafu)]
#[snafu(display("the copies are not known to be committed"))]
struct NotCopied;

/// The outcome and the token in a failed attempt are those of the copies, which the caller must not take for its own.
fn detached(failure: Error) -> Error {
    let class = match failure.class() {
        ErrorClass::Abortable if failure.kind() != ErrorKind::Timeout => ErrorClass::Fatal,
        ErrorClass::Abortable | ErrorClass::Fenced => ErrorClass::Retriable,
        class => class,
    };
    if Resolution::from_error(&failure).is_none() {
        return failure.classed(class);
    }
    Error::new(failure.kind(), NotCopied).classed(class).because(failure)
}
