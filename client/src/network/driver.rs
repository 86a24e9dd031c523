//! The task that owns one socket: it writes requests in order and hands each reply to its waiter.
//!
//! When a login is due again, it holds new requests until every reply is in, logs in, and goes on.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes};
use fencepost_protocol::frame::Frame;
use fencepost_protocol::{ApiKey, DecodeError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::fault::Fault;
use super::line::{Line, write_out};
use super::meter::Meter;
use super::{Address, Network};
use crate::error::{Error, ErrorKind};
use crate::failures::Activity;
use crate::runtime::lock;
use crate::security::Session;

/// Settles the race between writing a request and giving up on it, so that "never sent" is certain.
#[derive(Debug, Default)]
pub(crate) struct Ticket(AtomicU8);

impl Ticket {
    const QUEUED: u8 = 0;
    const SENT: u8 = 1;
    const WITHDRAWN: u8 = 2;

    fn claim(&self) -> bool {
        self.0.compare_exchange(Self::QUEUED, Self::SENT, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Whether the request has not been written, and now never will be.
    pub(crate) fn withdraw(&self) -> bool {
        self.0.compare_exchange(Self::QUEUED, Self::WITHDRAWN, Ordering::AcqRel, Ordering::Acquire) != Err(Self::SENT)
    }
}

/// Takes a reply's bytes, none for a request that gets no reply, or a failure. Returns the reply's throttle time.
pub(super) type Completion = Box<dyn FnOnce(Result<Option<Bytes>, Error>) -> Result<i32, DecodeError> + Send>;

pub(super) struct Waiter {
    pub(super) api: ApiKey,
    pub(super) correlation_id: i32,
    pub(super) expects_reply: bool,
    /// How long the broker may rightly take, beyond the request timeout.
    pub(super) hold: Duration,
    pub(super) ticket: Arc<Ticket>,
    pub(super) complete: Completion,
}

impl Waiter {
    /// A produce request's hold is only a margin for its timeout; other holds are really spent.
    fn rightful_wait(&self) -> Duration {
        if self.api == ApiKey::PRODUCE { Duration::ZERO } else { self.hold }
    }
}

pub(super) struct Driver {
    network: Arc<Network>,
    address: Address,
    queue: mpsc::UnboundedReceiver<(Frame, Waiter)>,
    /// Taken from the queue, and held back by a throttle or a login.
    next: Option<(Frame, Waiter)>,
    writing: Option<Frame>,
    /// In the order written, each with when its writing began. While a frame is being written, its waiter is the last.
    waiters: VecDeque<(Waiter, Instant)>,
    /// When the broker became free to work on the first waiter, or the connection fell idle.
    since: Instant,
    session: Option<Session>,
    meter: Meter,
}

impl Driver {
    pub(super) fn new(line: &Line, session: Option<Session>, queue: mpsc::UnboundedReceiver<(Frame, Waiter)>) -> Self {
        let (network, address, waiters) = (line.network.clone(), line.address.clone(), VecDeque::new());
        let meter = network.meters.of(&address);
        let mut counts = lock(&meter);
        counts.connects += 1;
        counts.connections += 1;
        drop(counts);
        Self { network, address, queue, next: None, writing: None, waiters, since: Instant::now(), session, meter }
    }

    /// Serves the connection until it fails, idles out or is `closed`, and then fails whoever still waits.
    pub(super) async fn run(mut self, line: Line, closed: oneshot::Receiver<Fault>) {
        let failure = tokio::select! {
            biased;
            failure = self.serve(line) => failure,
            fault = closed => fault.ok().map(Error::from),
        };
        self.queue.close();
        self.note_end(failure.as_ref());
        let error = failure.unwrap_or_else(|| self.retired().into());
        let unsent = self.next.take().into_iter().chain(std::iter::from_fn(|| self.queue.try_recv().ok()));
        let waiters: Vec<_> =
            self.waiters.drain(..).map(|(waiter, _)| waiter).chain(unsent.map(|(_, waiter)| waiter)).collect();
        for waiter in waiters {
            let _no_throttle = (waiter.complete)(Err(error.clone()));
        }
    }

    fn note_end(&self, failure: Option<&Error>) {
        let mut counts = lock(&self.meter);
        counts.connections -= 1;
        counts.in_flight -= self.waiters.len() as u64;
        counts.disconnects += u64::from(failure.is_some());
        counts.timeouts += u64::from(failure.is_some_and(|error| error.kind() == ErrorKind::Timeout));
        drop(counts);
        match failure {
            None => tracing::debug!("closed"),
            // Brokers and load balancers close idle connections as a matter of course.
            Some(error) if self.waiters.is_empty() && self.next.is_none() => {
                tracing::debug!(%error, "closed while idle")
            }
            Some(error) => self.network.reporter.report(Activity::Connecting, "a connection failed", error),
        }
    }

    /// Returns what ended the connection, unless that was the client's own choice.
    async fn serve(&mut self, mut line: Line) -> Option<Error> {
        let mut timer = std::pin::pin!(sleep_until(self.deadline()));
        loop {
            let mut held = self.awaits_login();
            if held && self.waiters.is_empty() {
                // Boxed, because few connections ever need the room that a login takes.
                if let Err(error) = Box::pin(self.log_in_again(&mut line)).await {
                    return Some(error);
                }
                // However short the new session is, the request that waited for it goes out.
                held = false;
            }
            let throttled = if held { None } else { self.start_next() };
            let wake = throttled.map_or(self.deadline(), |until| until.min(self.deadline()));
            // A timer that is early only costs one more turn, so it is not moved for every request.
            if wake < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(wake);
            }
            let wants_request = self.next.is_none() && self.writing.is_none();
            let step = tokio::select! {
                biased;
                frame = line.reader.next() => frame.and_then(|frame| self.replied(frame)),
                written = write_out(&mut line.writer, &mut self.writing) => self.written(written),
                request = self.queue.recv(), if wants_request => {
                    self.next = request;
                    if self.next.is_some() { Ok(()) } else { Err(self.retired()) }
                }
                () = &mut timer => self.check_deadline(),
            };
            match step {
                Ok(()) => {}
                Err(Fault::Retired { .. }) => return None,
                Err(fault) => return Some(fault.into()),
            }
        }
    }

    /// Whether the broker might come to the next request only after the session has ended.
    fn awaits_login(&self) -> bool {
        let (Some(session), Some(_)) = (self.session, &self.next) else { return false };
        let ahead: Duration = self.waiters.iter().map(|(waiter, _)| waiter.rightful_wait()).sum();
        Instant::now() + ahead >= session.due
    }

    /// No reply is outstanding, so none can be taken for the login's.
    async fn log_in_again(&mut self, line: &mut Line) -> Result<(), Error> {
        if let (Some(session), Some(login)) = (self.session, &self.network.security.sasl) {
            sleep_until(session.renewable).await;
            self.session = login.run(line).await?;
            self.since = Instant::now();
        }
        Ok(())
    }

    /// Begins to write the next request, or returns the end of the throttle that holds it back.
    fn start_next(&mut self) -> Option<Instant> {
        self.next.as_ref()?;
        if let Some(until) = self.network.throttled_until(&self.address) {
            // The broker does not read while it throttles, so that time is nobody's delay.
            self.since = self.since.max(until);
            return Some(until);
        }
        let (frame, waiter) = self.next.take().filter(|(_, waiter)| waiter.ticket.claim())?;
        let now = Instant::now();
        if self.waiters.is_empty() {
            self.since = now;
        }
        let mut counts = lock(&self.meter);
        counts.requests += 1;
        counts.in_flight += 1;
        counts.bytes_sent += frame.remaining() as u64;
        self.waiters.push_back((waiter, now));
        self.writing = Some(frame);
        None
    }

    fn written(&mut self, result: io::Result<()>) -> Result<(), Fault> {
        result.map_err(|source| Fault::Lost { address: self.address.clone(), source })?;
        self.writing = None;
        if let Some((waiter, _)) = self.waiters.pop_back_if(|(waiter, _)| !waiter.expects_reply) {
            lock(&self.meter).in_flight -= 1;
            let _no_throttle = (waiter.complete)(Ok(None));
        }
        Ok(())
    }

    fn replied(&mut self, frame: Bytes) -> Result<(), Fault> {
        let answers = |(waiter, _): &mut (Waiter, Instant)| {
            waiter.expects_reply && frame.starts_with(&waiter.correlation_id.to_be_bytes())
        };
        let Some((waiter, sent)) = self.waiters.pop_front_if(answers) else {
            return Err(Fault::Unasked { address: self.address.clone() });
        };
        let now = Instant::now();
        self.since = self.since.max(now);
        tracing::trace!(api = %waiter.api, correlation_id = waiter.correlation_id, after = ?(now - sent), "reply");
        let mut counts = lock(&self.meter);
        counts.in_flight -= 1;
        counts.bytes_received += (size_of::<i32>() + frame.len()) as u64;
        if waiter.rightful_wait().is_zero() {
            counts.request_latency.record(now - sent);
        }
        drop(counts);
        let throttle_ms = (waiter.complete)(Ok(Some(frame)))
            .map_err(|source| Fault::Decode { address: self.address.clone(), source })?;
        if throttle_ms > 0 {
            self.network.throttle(&self.address, Duration::from_millis(throttle_ms as u64));
            self.since = self.network.throttled_until(&self.address).unwrap_or(self.since);
        }
        Ok(())
    }

    /// Only the first waiter is timed, because the broker does not start on the others before it has answered that one.
    fn patience(&self) -> Duration {
        let settings = &self.network.settings;
        self.waiters.front().map_or(settings.max_idle, |(waiter, _)| settings.request_timeout + waiter.hold)
    }

    fn deadline(&self) -> Instant {
        self.since + self.patience()
    }

    fn check_deadline(&self) -> Result<(), Fault> {
        match self.waiters.front() {
            _ if Instant::now() < self.deadline() => Ok(()),
            Some((waiter, _)) => {
                Err(Fault::Silent { address: self.address.clone(), api: waiter.api, after: self.patience() })
            }
            None => Err(self.retired()),
        }
    }

    fn retired(&self) -> Fault {
        Fault::Retired { address: self.address.clone() }
    }
}
