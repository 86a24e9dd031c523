//! How a record's fate reaches its sender: one completion for a batch, and an index for each record.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use snafu::Snafu;

use crate::error::{Compose, Error, ErrorClass, Result};
use crate::runtime::lock;

/// The broker's answer for one record, as a future.
///
/// Dropping it does not stop the record. An error of class `OutcomeUnknown` means that the record may be in the log;
/// outside a transaction, any other means that it is not. Inside one, `Ok` means stored and not yet committed.
pub struct Delivery {
    completion: Arc<Completion>,
    index: u32,
    /// Its place among the completion's wakers, once it has been polled.
    waker: Option<u32>,
}

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivered {
    partition: i32,
    stored: Stored,
}

impl Delivered {
    /// Its partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its offset. There is none with `acks=0`, or when the broker took a resend for a duplicate without saying where.
    pub fn offset(&self) -> Option<i64> {
        self.stored.offset
    }

    /// The timestamp that the broker gave it, on a topic with `message.timestamp.type=LogAppendTime`.
    pub fn log_append_time(&self) -> Option<i64> {
        self.stored.log_append_time
    }
}

/// What the broker said of a batch that it stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stored {
    pub(super) offset: Option<i64>,
    pub(super) log_append_time: Option<i64>,
}

struct Completion {
    partition: i32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One part, unless the batch was split.
    parts: Vec<(Range<u32>, Result<Stored>)>,
    wakers: Vec<Option<Waker>>,
    /// Failed records whose error no delivery has returned.
    unseen: u32,
}

impl Future for Delivery {
    type Output = Result<Delivered>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let mut state = lock(&this.completion.state);
        if let Some((records, result)) = state.parts.iter().find(|(records, _)| records.contains(&this.index)) {
            let within = i64::from(this.index - records.start);
            let result = result.clone().map(|stored| Delivered {
                partition: this.completion.partition,
                stored: Stored { offset: stored.offset.map(|base| base.saturating_add(within)), ..stored },
            });
            state.unseen = state.unseen.saturating_sub(result.is_err().into());
            return Poll::Ready(result);
        }
        let place = *this.waker.get_or_insert_with(|| {
            state.wakers.push(None);
            state.wakers.len() as u32 - 1
        });
        state.wakers[place as usize] = Some(context.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("partition", &self.completion.partition).finish_non_exhaustive()
    }
}

/// The duty to answer the deliveries of some records of a batch. Dropping it answers that the producer is gone.
pub(super) struct Promise {
    completion: Arc<Completion>,
    records: Range<u32>,
}

impl Promise {
    pub(super) fn new(partition: i32) -> Self {
        Self { completion: Arc::new(Completion { partition, state: Mutex::default() }), records: 0..0 }
    }

    #[inline]
    pub(super) fn add_record(&mut self) {
        self.records.end += 1;
    }

    /// The delivery of the record added last.
    #[inline]
    pub(super) fn delivery(&self) -> Delivery {
        Delivery { completion: self.completion.clone(), index: self.records.end - 1, waker: None }
    }

    pub(super) fn count(&self) -> u32 {
        self.records.end - self.records.start
    }

    /// Keeps the first `count` records, and returns the promise for the others.
    pub(super) fn split_off(&mut self, count: u32) -> Self {
        let middle = self.records.start + count;
        Self { completion: self.completion.clone(), records: middle..mem::replace(&mut self.records.end, middle) }
    }

    pub(super) fn keep(mut self, stored: Stored) {
        self.complete(Ok(stored));
    }

    pub(super) fn fail(mut self, error: Error, failures: &mut Failures) {
        self.complete(Err(error.clone()));
        failures.watch(self.completion.clone(), error);
    }

    fn complete(&mut self, result: Result<Stored>) {
        let mut state = lock(&self.completion.state);
        if result.is_err() {
            state.unseen += self.count();
        }
        state.parts.push((mem::take(&mut self.records), result));
        let wakers: Vec<_> = state.wakers.iter_mut().filter_map(Option::take).collect();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.records.is_empty() {
            self.complete(Err(Error::closed("producer").classed(ErrorClass::OutcomeUnknown)));
        }
    }
}

#[derive(Debug, Snafu)]
#[snafu(display("{count} of the records sent failed"))]
struct Unseen {
    count: u64,
}

/// Failed records that nobody has been told of.
#[derive(Default)]
pub(super) struct Failures {
    /// Those of which a delivery may still tell.
    watched: Vec<(Arc<Completion>, Error)>,
    count: u64,
    error: Option<Error>,
}

impl Failures {
    fn watch(&mut self, completion: Arc<Completion>, error: Error) {
        // Only a list that is about to grow is searched, so that a long outage costs linear time.
        if self.watched.len() == self.watched.capacity() {
            self.count_up(|completion| Arc::strong_count(completion) == 1);
        }
        self.watched.push((completion, error));
    }

    fn count_up(&mut self, is_final: impl Fn(&Arc<Completion>) -> bool) {
        for (completion, error) in self.watched.extract_if(.., |(completion, _)| is_final(completion)) {
            let unseen = mem::take(&mut lock(&completion.state).unseen);
            self.count += u64::from(unseen);
            // "Certainly not applied" may only be said of all the records together.
            let first_doubt = error.class() == ErrorClass::OutcomeUnknown
                && self.error.as_ref().is_some_and(|kept| kept.class() != ErrorClass::OutcomeUnknown);
            if unseen > 0 && (self.error.is_none() || first_doubt) {
                self.error = Some(error);
            }
        }
    }

    /// One error for them all, after which they count as told.
    pub(super) fn take(&mut self) -> Option<Error> {
        self.count_up(|_| true);
        let (error, count) = (self.error.take()?, mem::take(&mut self.count));
        Some(Error::new(error.kind(), Unseen { count }).classed(error.class()).because(error))
    }
}
