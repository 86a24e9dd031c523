//! Turns the sequencers' verdicts into deliveries, and answers flushes, drains and discards.

use std::collections::BTreeMap;
use std::mem;

use fencepost_protocol::{ErrorCode, Uuid};
use snafu::Snafu;
use tokio::time::Instant;

use super::Sender;
use super::partition::{Admission, Partition};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorClass, ErrorKind};
use crate::failures::Activity;
use crate::jobs::Jobs;
use crate::producer::batch::Batch;
use crate::producer::intake::doomed;
use crate::producer::sequencer::Verdict;
use crate::producer::session::PartitionKey;
use crate::runtime::lock;

#[derive(Debug, Snafu)]
#[snafu(display("its transaction was aborted"))]
struct Discarded;

impl Sender {
    /// Whether the session sends nothing more.
    pub(super) fn is_abandoning(&self) -> bool {
        self.report.failure.is_some() || self.discard.is_some()
    }

    pub(super) fn fail_session(&mut self, error: Error) {
        if !self.is_abandoning() {
            self.intake.client.report(Activity::Producing, "the transaction cannot commit", &error);
            self.intake.close_gate(self.generation, doomed(&error), None);
            self.report.failure = Some(error);
        }
    }

    pub(super) fn settle_all(&mut self, active: &mut BTreeMap<PartitionKey, Partition>, now: Instant) {
        let was_abandoning = self.is_abandoning();
        let out_of_time = self.discard.as_ref().is_some_and(|(until, _)| now >= *until);
        for (key, partition) in active.iter_mut() {
            let hopeless = partition.hopeless.take();
            let abandon = was_abandoning || hopeless.is_some();
            if abandon || partition.open.is_some_and(|open| now >= open.deadline) {
                partition.seal_open(key, &self.intake, None);
            }
            if was_abandoning && self.report.obstacle.is_none() {
                self.report.obstacle = partition.why_stuck();
            }
            loop {
                let verdict = partition.sequencer.settle(now, abandon);
                let forced = || if out_of_time { partition.sequencer.fail_first(None) } else { None };
                let Some(verdict) = verdict.or_else(forced) else { break };
                self.apply(key, partition, verdict, hopeless.as_ref(), now);
            }
            if let (Some(error), true) = (hopeless, self.session.transactional_id.is_some()) {
                self.fail_session(self.describe(key, error, false));
            }
        }
        if !was_abandoning && self.is_abandoning() {
            self.settle_all(active, now);
        }
    }

    fn apply(
        &mut self,
        key: &PartitionKey,
        partition: &mut Partition,
        verdict: Verdict<Batch>,
        hopeless: Option<&Error>,
        now: Instant,
    ) {
        let transactional = self.session.transactional_id.is_some();
        let (batch, error, maybe_applied) = match verdict {
            Verdict::Stored(batch, stored) => {
                if transactional {
                    self.report.first_stored_at.get_or_insert(now);
                    self.report.add(
                        key,
                        partition.topic_id.unwrap_or(Uuid::ZERO),
                        partition.leader,
                        stored.offset,
                        batch.promise.count(),
                    );
                }
                self.count_stored(&batch, now);
                return batch.promise.keep(stored);
            }
            Verdict::Split(mut batch) => {
                tracing::debug!(topic = ?key.0, partition = key.1, bytes = batch.raw_len, "splitting a batch");
                self.intake.learn_limit(&partition.topic, key.1, batch.raw_len / 2);
                match batch.split_off() {
                    Ok(second) => {
                        for mut half in [second, batch] {
                            self.packer.pack_now(&mut half);
                            partition.sequencer.push_front(half);
                        }
                        return;
                    }
                    Err(cause) => (batch, Some(Error::new(ErrorKind::Malformed, cause)), false),
                }
            }
            Verdict::Failed { batch, error, maybe_applied } => (batch, error.or(hopeless.cloned()), maybe_applied),
        };
        let error = error.unwrap_or_else(|| match &self.report.failure {
            Some(failure) => doomed(failure),
            None if self.discard.is_some() => Error::new(ErrorKind::Transaction, Discarded),
            None => Error::timed_out(self.intake.options.delivery_timeout, partition.why_stuck()),
        });
        let error = self.describe(key, error, maybe_applied);
        let records = batch.promise.count();
        lock(&self.intake.counts).failed_records += u64::from(records);
        if transactional {
            self.report.gave_up |= maybe_applied;
            self.fail_session(error.clone());
        } else {
            self.intake.client.report(Activity::Producing, &format!("{records} records failed"), &error);
        }
        batch.promise.fail(error, &mut self.failures);
    }

    fn count_stored(&self, batch: &Batch, now: Instant) {
        let mut counts = lock(&self.intake.counts);
        counts.records += u64::from(batch.promise.count());
        counts.batches += 1;
        counts.bytes += batch.raw_len as u64;
        counts.delivery_latency.record(now + self.intake.options.delivery_timeout - batch.deadline);
    }

    /// Names the partition, and gives the error the class that follows from the batch's history.
    fn describe(&self, key: &PartitionKey, error: Error, maybe_applied: bool) -> Error {
        let lasting = error.class() == ErrorClass::Fenced
            || error.kind() == ErrorKind::Unsupported
            || error.is_locked_out()
            || error.code() == Some(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED);
        let class = match self.session.transactional_id {
            Some(_) if !lasting => ErrorClass::Abortable,
            None if maybe_applied => ErrorClass::OutcomeUnknown,
            _ => error.class(),
        };
        error.classed(class).during(format!("write to partition {} of {:?}", key.1, key.0))
    }

    pub(super) fn answer_waiters(&mut self, now: Instant) {
        if !self.flushes.is_empty() {
            self.answer_flushes();
        }
        let all_settled = self.is_settled();
        if all_settled || self.report.failure.is_some() {
            for reply in self.drains.drain(..) {
                drop(reply.send(self.report.clone()));
            }
        }
        let in_flight = !self.active.is_empty() || self.admission.is_asking();
        if let Some((_, reply)) = self.discard.take_if(|(until, _)| all_settled && (!in_flight || now >= *until)) {
            // Whatever is still out must not be taken for an answer in the next session.
            self.report.unanswered |= in_flight;
            (self.jobs, self.admission) = (Jobs::default(), Admission::default());
            self.active.clear();
            lock(&self.intake.counts).in_flight = 0;
            self.unanswered.clear();
            self.dialing.clear();
            self.packer.reset();
            drop(reply.send(self.report.clone()));
        }
    }

    fn answer_flushes(&mut self) {
        let oldest = self.active.values().filter_map(Partition::oldest_id).min().unwrap_or(u64::MAX);
        if self.flushes.iter().all(|flush| flush.through >= oldest) {
            return;
        }
        let discarded = self.discard.as_ref().map(|_| Error::new(ErrorKind::Transaction, Discarded));
        let failure = self.report.failure.clone().or(discarded).or_else(|| self.failures.take());
        for mut flush in mem::take(&mut self.flushes) {
            flush.failure = flush.failure.or(failure.clone());
            if flush.through < oldest {
                drop(flush.reply.send(flush.failure.map_or(Ok(()), Err)));
            } else {
                self.flushes.push(flush);
            }
        }
    }
}
