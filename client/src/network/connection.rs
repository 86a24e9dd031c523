//! The handle of one open connection.

use std::fmt;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use fencepost_protocol::frame::{Frame, decode_response, encode_request};
use fencepost_protocol::{Request, Response};
use tokio::sync::{mpsc, oneshot};

use super::driver::{Completion, Driver, Ticket, Waiter};
use super::fault::Fault;
use super::line::{Line, Versions};
use super::{Address, Network};
use crate::error::{Compose, Error, ErrorClass, Result};
use crate::runtime::lock;
use crate::security::Session;

/// One pipelined connection. Requests are written in the order of the calls, and dropping the last handle closes it.
pub struct Connection {
    network: Arc<Network>,
    address: Address,
    queue: mpsc::UnboundedSender<(Frame, Waiter)>,
    correlation_id: AtomicI32,
    versions: Versions,
    first_features_epoch: i64,
    /// Ends the task: with this fault, or with none when it is dropped.
    close: Mutex<Option<oneshot::Sender<Fault>>>,
}

impl Connection {
    pub(super) fn over(line: Line, session: Option<Session>) -> Arc<Self> {
        let (queue, requests) = mpsc::unbounded_channel();
        let (close, closed) = oneshot::channel();
        let connection = Arc::new(Self {
            network: line.network.clone(),
            address: line.address.clone(),
            queue,
            correlation_id: AtomicI32::new(0),
            versions: line.versions.clone(),
            first_features_epoch: line.features_epoch,
            close: Mutex::new(Some(close)),
        });
        let network = &connection.network;
        network.register(&connection);
        let driver = Driver::new(&line, session, requests);
        network.runtime.spawn(network.span(&connection.address), driver.run(line, closed));
        connection
    }

    /// Closes it, because its broker is no longer among the cluster's live ones.
    pub(super) fn close_as_dropped(&self) {
        if let Some(close) = lock(&self.close).take() {
            drop(close.send(Fault::Dropped { address: self.address.clone() }));
        }
    }

    /// The `FinalizedFeaturesEpoch` that the broker gave when the connection was made, or -1.
    pub(crate) fn first_features_epoch(&self) -> i64 {
        self.first_features_epoch
    }

    /// Where it leads.
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Whether it still takes requests.
    pub(crate) fn is_open(&self) -> bool {
        !self.queue.is_closed()
    }

    /// The cause of a timeout that came while a request waited here.
    pub(crate) fn why_unanswered(&self, earlier_failure: Option<Error>) -> Error {
        let address = self.address.clone();
        if self.network.throttled_until(&address).is_some() {
            return Fault::Throttled { address }.into();
        }
        // An attempt that the deadline merely cut short says less than the refusals before it.
        earlier_failure.unwrap_or_else(|| Fault::Waiting { address }.into())
    }

    /// The highest version of `R` in `wanted` that both sides speak.
    pub fn version<R: Request>(&self, wanted: RangeInclusive<i16>) -> Result<i16> {
        self.versions.highest::<R>(wanted, &self.address)
    }

    /// Queues a request. `hold` is how long the broker may rightly take beyond the request timeout, as in a long poll.
    pub fn send<R: Request>(self: &Arc<Self>, request: &R, version: i16, hold: Duration) -> Pending<R::Response> {
        self.enqueue(request, version, Some(hold), Arc::default())
    }

    /// As [`send`](Self::send), under a ticket by which others can withdraw it. Without a `hold` the broker does not
    /// answer, and the request completes with a default response once it is written.
    pub(crate) fn enqueue<R: Request>(
        self: &Arc<Self>,
        request: &R,
        version: i16,
        hold: Option<Duration>,
        ticket: Arc<Ticket>,
    ) -> Pending<R::Response> {
        let (answer, reply) = oneshot::channel();
        let (expects_reply, hold) = (hold.is_some(), hold.unwrap_or_default());
        let correlation_id = self.correlation_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        match encode_request(request, version, correlation_id, &self.network.settings.client_id) {
            Ok(frame) => {
                tracing::trace!(broker = %self.address, api = %R::KEY, version, correlation_id, "request");
                let complete = completion::<R>(answer, version, self.address.clone());
                let waiter =
                    Waiter { api: R::KEY, correlation_id, expects_reply, hold, ticket: ticket.clone(), complete };
                // A closed queue drops the waiter, which the pending reply reports.
                drop(self.queue.send((frame, waiter)));
            }
            Err(source) => drop(answer.send(Err(Fault::Encode { source }.into()))),
        }
        Pending { reply, ticket, connection: self.clone() }
    }
}

fn completion<R: Request>(answer: oneshot::Sender<Result<R::Response>>, version: i16, address: Address) -> Completion {
    Box::new(move |reply| {
        let (result, verdict) = match reply.map(|body| body.map(|body| decode_response::<R>(body, version))) {
            Ok(Some(Ok((_, response)))) => {
                let throttle_ms = response.throttle_ms();
                (Ok(response), Ok(throttle_ms))
            }
            Ok(Some(Err(source))) => (Err(Fault::Decode { address, source: source.clone() }.into()), Err(source)),
            Ok(None) => (Ok(R::Response::default()), Ok(0)),
            Err(error) => (Err(error), Ok(0)),
        };
        drop(answer.send(result));
        verdict
    })
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", self.address)
    }
}

/// The reply to a queued request.
///
/// A failure has the class `OutcomeUnknown` exactly when some of the request may have been written. Dropping it
/// withdraws a request that is still queued; one that is being written is finished, and its reply discarded.
#[derive(Debug)]
pub struct Pending<T> {
    reply: oneshot::Receiver<Result<T>>,
    ticket: Arc<Ticket>,
    connection: Arc<Connection>,
}

impl<T> Pending<T> {
    /// Gives up on the request, and tells whether it certainly never left.
    pub(crate) fn withdraw(&self) -> bool {
        self.ticket.withdraw()
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.reply).poll(context))
            .unwrap_or_else(|_| Err(Fault::Retired { address: self.connection.address.clone() }.into()));
        Poll::Ready(
            result.map_err(|error| if self.withdraw() { error } else { error.classed(ErrorClass::OutcomeUnknown) }),
        )
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.ticket.withdraw();
    }
}
