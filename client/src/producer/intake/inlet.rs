//! The ways to send: each is the hot path, plus whatever waiting it is allowed.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use snafu::Snafu;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::append::{Appender, Stop, ended};
use super::{Intake, Notice};
use crate::client::Internals;
use crate::cluster::Topic;
use crate::error::{Compose, Error, ErrorClass, ErrorKind, Result};
use crate::producer::delivery::{Delivery, Promise};
use crate::producer::record::{Destination, Record, Target};
use crate::runtime::lock;

#[derive(Debug, Snafu)]
enum Busy {
    #[snafu(display("the producer's buffer of {bytes} bytes is full of records that no broker has acknowledged"))]
    Full { bytes: usize },
    #[snafu(display("the topic is being looked up"))]
    LookingUp,
}

/// The right to append to one session of a producer.
#[derive(Clone)]
pub struct Inlet {
    intake: Arc<Intake>,
    generation: u64,
    transactional: bool,
}

impl Inlet {
    pub(in crate::producer) fn new(intake: Arc<Intake>, generation: u64, transactional: bool) -> Self {
        Self { intake, generation, transactional }
    }

    /// Appends a record and returns its delivery.
    pub async fn send(&self, to: Destination<'_>, record: &Record<'_>) -> Result<Delivery> {
        self.append(to, |appender| appender.one(record, Promise::delivery)).await
    }

    /// Appends a record.
    pub async fn enqueue(&self, to: Destination<'_>, record: &Record<'_>) -> Result<()> {
        self.append(to, |appender| appender.one(record, |_| ())).await
    }

    /// The common case of [`send`](Self::send), without the cost of a future. After `None`, call that.
    #[inline]
    pub fn send_at_once(&self, to: Destination<'_>, record: &Record<'_>) -> Option<Delivery> {
        let Target::Handle(topic) = to.0 else { return None };
        self.appender(topic).at_once(record, Promise::delivery)
    }

    /// The common case of [`enqueue`](Self::enqueue), likewise.
    #[inline]
    pub fn enqueue_at_once(&self, to: Destination<'_>, record: &Record<'_>) -> Option<()> {
        let Target::Handle(topic) = to.0 else { return None };
        self.appender(topic).at_once(record, |_| ())
    }

    /// Appends records in order, up to the first that fails.
    pub async fn enqueue_all(&self, to: Destination<'_>, records: &[Record<'_>]) -> Result<()> {
        let mut rest = records;
        let result = self.append(to, |appender| appender.many(&mut rest)).await;
        result.map_err(|error| {
            let appended = records.len() - rest.len();
            let error = error.during(format!("enqueue more than the first {appended} of {} records", records.len()));
            // Repeating the call would send the first ones twice.
            let partly = appended > 0 && error.class() == ErrorClass::Retriable;
            if partly { error.classed(ErrorClass::OutcomeUnknown) } else { error }
        })
    }

    /// Appends a record if that takes no waiting.
    #[inline]
    pub fn try_send(&self, to: Destination<'_>, record: Record<'_>) -> Result<Delivery> {
        let topic = self.topic(to)?;
        let mut appender = self.appender(&topic);
        loop {
            return match appender.one(&record, Promise::delivery) {
                Ok(delivery) => Ok(delivery),
                Err(Stop::Sealed) => continue,
                Err(stop) => Err(self.give_up(to, &topic, stop)),
            };
        }
    }

    /// Waits for every record appended so far.
    pub async fn flush(&self) -> Result<()> {
        let (reply, flushed) = oneshot::channel();
        if lock(&self.intake.inbox).generation != self.generation {
            return Err(ended().during("flush"));
        }
        self.intake.post(Notice::Flush(reply));
        flushed.await.unwrap_or_else(|_| Err(Error::closed("producer")))
    }

    /// Lets no new batch in. A record that still joins an open one is part of the next drain or discard.
    pub fn seal(&self) {
        let reason = if self.transactional { ended() } else { Error::closed("producer") };
        self.intake.close_gate(self.generation, reason, None);
    }

    /// Whether records are still let in, and why not.
    pub fn check(&self) -> Result<()> {
        lock(&self.intake.inbox).admits(self.generation)
    }

    #[inline]
    async fn append<T>(
        &self,
        to: Destination<'_>,
        mut attempt: impl FnMut(&mut Appender<'_>) -> Result<T, Stop>,
    ) -> Result<T> {
        let topic = self.topic(to)?;
        let mut appender = self.appender(&topic);
        let mut looked_up = false;
        loop {
            match attempt(&mut appender) {
                Ok(appended) => return Ok(appended),
                // A task that only sends would otherwise keep a single thread from ever writing.
                Err(Stop::Sealed) => tokio::task::yield_now().await,
                // Boxed, so that the future of the common case stays small.
                Err(stop) => Box::pin(self.wait(to, &mut appender, stop, &mut looked_up)).await?,
            }
        }
    }

    async fn wait(
        &self,
        to: Destination<'_>,
        appender: &mut Appender<'_>,
        stop: Stop,
        looked_up: &mut bool,
    ) -> Result<()> {
        let client = &self.intake.client;
        match stop {
            Stop::NeedsRoom(size) => {
                let timeout = self.intake.options.send_timeout.unwrap_or(client.settings().timeout);
                let waiter = self.intake.budget.waiter();
                self.intake.post(Notice::Pressure);
                match client.runtime().within(Instant::now() + timeout, waiter.take(size)).await {
                    Some(Some(room)) => appender.room = Some(room),
                    Some(None) => return Err(self.reject(to, Error::closed("producer"))),
                    None => return Err(self.reject(to, Error::timed_out(timeout, Some(self.full())))),
                }
            }
            Stop::NoPartition(_) if !*looked_up => {
                *looked_up = true;
                client.look_up(appender.topic).await.map_err(|error| self.reject(to, error))?;
            }
            stop => return Err(self.give_up(to, appender.topic, stop)),
        }
        Ok(())
    }

    #[inline]
    fn topic<'a>(&self, to: Destination<'a>) -> Result<Cow<'a, Topic>> {
        match to.0 {
            Target::Handle(topic) => Ok(Cow::Borrowed(topic)),
            Target::Name(name) => {
                self.intake.client.cluster().track(name).map(Cow::Owned).map_err(|error| self.reject(to, error))
            }
        }
    }

    #[inline]
    fn appender<'a>(&'a self, topic: &'a Topic) -> Appender<'a> {
        let now = self.intake.client.runtime().timestamp();
        Appender { intake: &self.intake, generation: self.generation, topic, now, room: None }
    }

    /// The error for a stop that is not waited out.
    #[cold]
    fn give_up(&self, to: Destination<'_>, topic: &Topic, stop: Stop) -> Error {
        let cluster = self.intake.client.cluster();
        match stop {
            Stop::Sealed | Stop::NeedsRoom(_) => {
                self.intake.post(Notice::Pressure);
                during_send(self.full(), to)
            }
            Stop::Closed(error) => during_send(error, to),
            Stop::Rejected(error) => self.reject(to, error),
            Stop::NoPartition(partition) => {
                cluster.request_refresh();
                match topic.check() {
                    _ if topic.partition_count() > 0 => self.reject(to, topic.no_such_partition(partition)),
                    Err(error) if error.class() != ErrorClass::Retriable => self.reject(to, error),
                    _ => {
                        let busy = Error::new(ErrorKind::Busy, Busy::LookingUp);
                        during_send(cluster.failure().into_iter().fold(busy, Compose::because), to)
                    }
                }
            }
        }
    }

    fn full(&self) -> Error {
        Error::new(ErrorKind::Busy, Busy::Full { bytes: self.intake.options.buffer_bytes })
    }

    /// A record that is refused fails its transaction, whether or not the caller looks at the result.
    #[cold]
    fn reject(&self, to: Destination<'_>, error: Error) -> Error {
        let mut error = during_send(error, to);
        if self.transactional {
            error = error.classed(ErrorClass::Abortable);
            self.intake.close_gate(self.generation, doomed(&error), Some(Notice::Rejected(error.clone())));
        }
        error
    }
}

fn during_send(error: Error, to: Destination<'_>) -> Error {
    error.during(format!("send to {:?}", to.name().chars().take(300).collect::<String>()))
}

#[derive(Debug, Snafu)]
#[snafu(display("another record of this transaction failed"))]
struct Doomed;

/// The error of a record whose transaction has already failed.
pub(in crate::producer) fn doomed(failure: &Error) -> Error {
    // News of a lost marker, or of an earlier commit's lost records, is no record's own failure. It keeps its evidence.
    if failure.class() == ErrorClass::Fatal && matches!(failure.kind(), ErrorKind::Refused | ErrorKind::Lost) {
        return failure.clone();
    }
    Error::new(ErrorKind::Transaction, Doomed).classed(failure.class()).because(failure.clone())
}

impl fmt::Debug for Inlet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inlet").field("generation", &self.generation).finish_non_exhaustive()
    }
}

/// The sending methods of a type whose method `inlet` returns an [`Inlet`].
#[doc(hidden)]
#[macro_export]
macro_rules! sending_methods {
    () => {
        /// Copies a record into its batch, waiting for room if need be, and returns the broker's answer as a future.
        ///
        /// An error means that the record was not taken: it is `TooLarge`, its topic or partition is an `UnknownTopic`,
        /// no room came before the `Timeout`, or the producer or transaction is over. Cancelling takes nothing either.
        #[inline]
        pub async fn send<'t>(
            &self,
            topic: impl Into<$crate::Destination<'t>>,
            record: $crate::Record<'_>,
        ) -> $crate::Result<$crate::Delivery> {
            let to = topic.into();
            match self.inlet().send_at_once(to, &record) {
                Some(delivery) => Ok(delivery),
                None => self.inlet().send(to, &record).await,
            }
        }

        /// As [`send`](Self::send), but it never waits, so it needs no async context.
        ///
        /// Where `send` would wait, for room or for a topic's first lookup, the error's kind is `Busy` and nothing has
        /// changed: try again shortly.
        #[inline]
        pub fn try_send<'t>(
            &self,
            topic: impl Into<$crate::Destination<'t>>,
            record: $crate::Record<'_>,
        ) -> $crate::Result<$crate::Delivery> {
            self.inlet().try_send(topic.into(), record)
        }

        /// As [`send`](Self::send), without a delivery. A later failure is reported by [`flush`](Self::flush), and in a
        /// transaction by the commit.
        #[inline]
        pub async fn enqueue<'t>(
            &self,
            topic: impl Into<$crate::Destination<'t>>,
            record: $crate::Record<'_>,
        ) -> $crate::Result<()> {
            let to = topic.into();
            match self.inlet().enqueue_at_once(to, &record) {
                Some(()) => Ok(()),
                None => self.inlet().enqueue(to, &record).await,
            }
        }

        /// As [`enqueue`](Self::enqueue) for each record in turn, with one reading of the clock, and one lock for each
        /// run of records to the same partition.
        ///
        /// An error or a cancellation leaves the records before that point sent.
        pub async fn enqueue_all<'t>(
            &self,
            topic: impl Into<$crate::Destination<'t>>,
            records: &[$crate::Record<'_>],
        ) -> $crate::Result<()> {
            self.inlet().enqueue_all(topic.into(), records).await
        }

        /// Sends what lingers, and waits until every record taken so far is stored or has failed.
        ///
        /// In a transaction it fails if any record has. Outside one it fails for the records whose error neither a
        /// delivery nor an earlier flush has returned. It ends within the delivery timeout. Cancelling stops
        /// no record.
        pub async fn flush(&self) -> $crate::Result<()> {
            self.inlet().flush().await
        }
    };
}
