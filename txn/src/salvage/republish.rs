//! Writing the copies, against any number of rivals.
//!
//! The copies and a receipt are one transaction, under a transactional id that follows from the token. Taking that id
//! ends any rival's attempt, and earlier salvages are looked for after that, so at most one attempt ever commits.

use std::time::Duration;

use fencepost_client::seam::request::{Deadline, Poller};
use fencepost_client::seam::{Backoff, Compose, Identity, Internals, bounded};
use fencepost_client::{Compression, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::ErrorCode;
use snafu::Snafu;
use tokio::time::Instant;

use super::copy::Copier;
use super::earlier::{Absence, Earlier};
use super::markers::unmarked_copies;
use super::originals::Survey;
use super::pace::{Pace, USUAL_LONGEST_TIMEOUT, first_timeout, time_to_copy};
use super::receipt::Receipt;
use super::superseded::{KeyCheck, Waits};
use super::{Done, Salvage};
use crate::inquiry::lowest_broker_setting;
use crate::{Resolution, Transaction, TransactionalProducer};

/// How many attempts may end in each way. Each of them can leave aborted copies in the log.
const OVERTAKEN_ATTEMPTS: u32 = 12;
const UNANSWERED_ATTEMPTS: u32 = 3;
const SUPERSEDED_ATTEMPTS: u32 = 5;

/// How often a salvager that has been overtaken looks for its rival's receipt.
const RECEIPT_POLLING: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// Why an attempt did not succeed.
#[derive(Debug)]
pub(super) enum Stop {
    /// Some originals are gone.
    Lost(Error),
    /// A record was superseded while the copies were written, and the caller wants none left out.
    Refused(Error),
    /// More records were superseded while the copies were written.
    Superseded,
    TooSlow(Pace),
    Failed(Error),
    /// The copies are committed, but their markers have not been seen.
    Unmarked(Error),
}

impl Stop {
    /// For the error of a read that needs the originals.
    pub(super) fn of_read(error: Error) -> Self {
        if error.kind() == ErrorKind::Lost { Self::Lost(error) } else { Self::Failed(error) }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Debug, Snafu)]
enum Obstacle {
    #[snafu(display("the copies are not known to be committed"))]
    NotCopied,
    #[snafu(display(
        "in each of {SUPERSEDED_ATTEMPTS} attempts, other writers superseded more of its records before the copies \
         could commit; nothing was republished; pause those writers, and salvage again"
    ))]
    KeepsBeingSuperseded,
    #[snafu(display(
        "an earlier attempt's copies have no marker, so they may yet commit; nothing was republished; `fencepost \
         stuck` names the repair"
    ))]
    OpenCopies,
}

/// What one attempt passes on to the next.
struct Attempts<'a> {
    salvage: &'a Salvage,
    survey: &'a Survey,
    check: KeyCheck<'a>,
    /// The transaction timeout to ask for.
    timeout: Duration,
    /// The pace of an attempt that ran out of time.
    too_slow: Option<Pace>,
}

impl Salvage {
    pub(super) async fn republish(&self, survey: &Survey, check: KeyCheck<'_>) -> Result<Done> {
        let mut attempts =
            Attempts { salvage: self, survey, check, timeout: first_timeout(survey.bytes), too_slow: None };
        let mut failed = 0;
        let mut unanswered = 0;
        let mut superseded = 0;
        let failure = loop {
            let started = Instant::now();
            match attempts.next().await {
                Ok(done) => return Ok(done),
                Err(Stop::Lost(lost)) => return self.confirm_loss(lost).await.map(Done::Earlier),
                Err(Stop::Unmarked(error)) => return Err(unmarked_copies(error)),
                Err(Stop::Refused(error)) => break error,
                Err(Stop::Superseded) => {
                    superseded += 1;
                    if superseded == SUPERSEDED_ATTEMPTS {
                        break Error::new(ErrorKind::Timeout, Obstacle::KeepsBeingSuperseded);
                    }
                }
                Err(Stop::TooSlow(pace)) => match pace.next_timeout().filter(|_| attempts.too_slow.is_none()) {
                    Some(timeout) => {
                        tracing::info!(%pace, ?timeout, "salvaging again with a longer transaction timeout");
                        attempts.timeout = timeout;
                        attempts.too_slow = Some(pace);
                    }
                    None => break Error::new(ErrorKind::Timeout, pace),
                },
                Err(Stop::Failed(failure)) => {
                    let in_doubt = failure.class() == ErrorClass::OutcomeUnknown;
                    failed += 1;
                    unanswered += u32::from(in_doubt);
                    let is_last = failed == OVERTAKEN_ATTEMPTS || unanswered == UNANSWERED_ATTEMPTS;
                    if is_last || !(in_doubt || is_rivalry(&failure) || is_mended_by_begin(&failure)) {
                        break detached(failure);
                    }
                    // Two salvagers fence each other until one pauses for longer than the other needs.
                    let first = started.elapsed().clamp(Duration::from_millis(50), Duration::from_secs(10));
                    let pauses = Backoff::new(first, Duration::from_secs(600));
                    let pause = pauses.pause(failed + 1, self.client.runtime().random());
                    tracing::info!(%failure, ?pause, "salvaging again after a pause");
                    match self.await_receipt(pause).await {
                        Ok(Some(receipt)) => return Ok(Done::Earlier(receipt)),
                        Ok(None) => {}
                        Err(error) => break error.classed(ErrorClass::OutcomeUnknown),
                    }
                }
            }
        };
        // The commit of an earlier attempt may have landed, whatever stopped the last one.
        Err(if unanswered > 0 { failure.classed(ErrorClass::OutcomeUnknown) } else { failure })
    }

    /// Makes a loss final: a rival that read the records in time can no longer commit them. If one has, this returns its
    /// receipt.
    pub(super) async fn confirm_loss(&self, lost: Error) -> Result<Receipt> {
        // A rival reads the records only after it has taken the id, so while nobody has, there is nobody to fence.
        let earlier = if let Ok(None) = self.describe_salvager().await {
            self.look_up_earlier().await?
        } else {
            let (producer, _) = self.take_the_id(&Survey::default(), first_timeout(0)).await?;
            let txn = producer.begin().await.map_err(detached)?;
            self.settle_earlier(identity_of(&txn)).await?
        };
        match earlier {
            Earlier::Republished(receipt) => Ok(receipt),
            Earlier::NotFound(absence) => Err(self.explain_loss(lost, &absence).await),
        }
    }

    /// The receipt, if one appears within the pause.
    async fn await_receipt(&self, pause: Duration) -> Result<Option<Receipt>> {
        let deadline = Deadline::after(pause);
        let mut poller = Poller::new(&self.client, deadline).pauses(RECEIPT_POLLING);
        while poller.wait().await {
            if let Some(receipt) = self.read_receipt().await? {
                return Ok(Some(receipt));
            }
        }
        self.client.runtime().sleep_until(deadline.instant()).await;
        self.read_receipt().await
    }

    /// Fences the rivals. Returns the producer with its transaction timeout: `wanted`, or less if the brokers insist.
    async fn take_the_id(&self, survey: &Survey, wanted: Duration) -> Result<(TransactionalProducer, Duration)> {
        let mut timeout = bounded(wanted).min(Duration::from_millis(i32::MAX as u64));
        loop {
            let builder = TransactionalProducer::builder(&self.client, self.name())
                .compression(survey.compression.filter(|codec| codec.is_enabled()).unwrap_or(Compression::None))
                .max_record_bytes(usize::MAX)
                .buffer_bytes(16 << 20)
                // Under a quota a record can wait in the buffer for minutes.
                .send_timeout(timeout)
                .delivery_timeout(timeout)
                .transaction_timeout(timeout);
            match builder.init().await {
                Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {
                    let told = lowest_broker_setting(&self.client, "transaction.max.timeout.ms").await;
                    let guesses = [USUAL_LONGEST_TIMEOUT, self.token.timeout()];
                    let longest_guess = guesses.into_iter().filter(|guess| *guess < timeout).max();
                    let told = told.map(Duration::from_millis).filter(|told| *told < timeout);
                    timeout = told.or(longest_guess).ok_or(error)?;
                }
                producer => return Ok((producer?, timeout)),
            }
        }
    }
}

impl Attempts<'_> {
    async fn next(&mut self) -> Result<Done, Stop> {
        let salvage = self.salvage;
        // The ends are read before the fence, so that a rival's copies lie either after them or in the search below.
        let ends = salvage.log_ends().await?;
        let (producer, timeout) = salvage.take_the_id(self.survey, self.timeout).await?;
        let result = self.write(&producer, timeout, &ends).await;
        if matches!(&result, Err(Stop::Failed(failure)) if is_mended_by_begin(failure)) {
            drop(producer.begin().await);
        }
        result
    }

    async fn write(&mut self, producer: &TransactionalProducer, timeout: Duration, ends: &[i64]) -> Result<Done, Stop> {
        let salvage = self.salvage;
        let txn = producer.begin().await?;
        let has_pending_receipt = salvage.has_pending_receipt().await?;
        let absence = match salvage.settle_earlier(identity_of(&txn)).await? {
            Earlier::Republished(receipt) => return Ok(Done::Earlier(receipt)),
            Earlier::NotFound(absence) => absence,
        };
        absence.check_strangers(self.survey)?;
        if let Some(pace) = self.too_slow.filter(|pace| !pace.fits(timeout)) {
            return Err(Stop::TooSlow(pace));
        }
        // After the fence, copies are open only if their marker was lost. The producer writes such a marker before it
        // adds to the partition, or refuses to, but it can do that only for its own producer id.
        if absence.open_copies.iter().any(|producer_id| *producer_id != txn.producer_id()) {
            return Err(Error::new(ErrorKind::Transaction, Obstacle::OpenCopies).into());
        }
        salvage.write_marks(txn.producer_id(), &absence.mark_offsets(&salvage.token, ends)).await?;
        self.check.peers.add_own(absence.producer_ids().chain([txn.producer_id()]));

        let receipt = Receipt::of(identity_of(&txn), self.check.superseded_count());
        let must_look_again = has_pending_receipt || !absence.open_copies.is_empty();
        match self.copy(&txn, timeout, must_look_again).await {
            Ok(None) => {}
            Ok(Some(earlier)) => {
                txn.abort().await?;
                return Ok(Done::Earlier(earlier));
            }
            Err(stop) => {
                let aborted = txn.abort().await;
                // Aborted copies that lose their marker would hold readers back for good.
                if aborted.is_ok()
                    && let Err(error) = producer.wait_for_markers().await
                {
                    tracing::warn!(%error, "the aborted copies of a salvage may hold readers back");
                }
                let fenced = aborted.err().filter(|abort| abort.class() == ErrorClass::Fenced);
                // The broker's own abort at the timeout also fences, and is no rival's doing.
                return Err(fenced.filter(|_| !matches!(stop, Stop::TooSlow(_))).map_or(stop, Stop::Failed));
            }
        }
        salvage.add_receipt(&txn, receipt);
        txn.commit().await?;
        let records = salvage.token.record_count() - receipt.left_out;
        tracing::warn!(id = ?salvage.token.transactional_id(), records, receipt.left_out, "salvaged a transaction");
        let seen = producer.wait_for_markers().await;
        salvage.keep_receipt(receipt, seen.is_ok()).await;
        seen.map_err(Stop::Unmarked)?;
        Ok(Done::Now(receipt))
    }

    /// Gets the copies ready to commit, unless `must_look_again` turns up an earlier salvage's receipt.
    async fn copy(
        &mut self,
        txn: &Transaction,
        timeout: Duration,
        must_look_again: bool,
    ) -> Result<Option<Receipt>, Stop> {
        let salvage = self.salvage;
        let left_out = self.check.superseded_count();
        let waits = Waits { stall: timeout, open_transaction: salvage.client.settings().timeout.min(timeout / 2) };
        let mut copier = Copier::new(salvage, salvage.token.record_count() - left_out, timeout);
        let deadline = Instant::now() + time_to_copy(timeout);
        let copied = salvage.client.runtime().within(deadline, copier.run(txn, &mut self.check, waits)).await;
        copied.unwrap_or_else(|| Err(Stop::TooSlow(copier.pace())))?;

        self.check.enforce().map_err(Stop::Refused)?;
        if self.check.superseded_count() != left_out {
            return Err(Stop::Superseded);
        }
        if !must_look_again {
            return Ok(None);
        }
        match salvage.settle_earlier(identity_of(txn)).await? {
            Earlier::Republished(receipt) => Ok(Some(receipt)),
            Earlier::NotFound(Absence { open_copies, .. }) if open_copies.is_empty() => Ok(None),
            Earlier::NotFound(_) => Err(Error::new(ErrorKind::Transaction, Obstacle::OpenCopies).into()),
        }
    }
}

fn identity_of(txn: &Transaction) -> Identity {
    Identity { id: txn.producer_id(), epoch: txn.producer_epoch() }
}

/// Whether an attempt failed as it does on a lost abort marker, which the producer's next `begin` has written.
fn is_mended_by_begin(failure: &Error) -> bool {
    failure.class() == ErrorClass::Abortable && failure.kind() == ErrorKind::Transaction
}

/// Whether an attempt failed as it does when a rival takes the id.
fn is_rivalry(failure: &Error) -> bool {
    let displaced = [ErrorCode::INVALID_PRODUCER_EPOCH, ErrorCode::INVALID_TXN_STATE, ErrorCode::TRANSACTION_ABORTABLE];
    failure.class() == ErrorClass::Fenced || failure.code().is_some_and(|code| displaced.contains(&code))
}

/// The outcome and the token in a failed attempt are those of the copies, which the caller must not take for its own.
fn detached(failure: Error) -> Error {
    let class = match failure.class() {
        ErrorClass::Abortable if failure.kind() != ErrorKind::Timeout => ErrorClass::Fatal,
        ErrorClass::Abortable | ErrorClass::Fenced => ErrorClass::Retriable,
        class => class,
    };
    // These two kinds are kept for what a salvage finds of the originals.
    let kind = match failure.kind() {
        ErrorKind::Lost | ErrorKind::Refused => ErrorKind::Transaction,
        kind => kind,
    };
    if kind == failure.kind() && Resolution::from_error(&failure).is_none() {
        return failure.classed(class);
    }
    Error::new(kind, Obstacle::NotCopied).classed(class).because(failure)
}
