//! What a test and the thread that serves its connections both see.

use std::collections::HashSet;
use std::future::poll_fn;
use std::net;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use super::connection;
use super::{Incoming, Service};
use crate::wait::panic_message;

#[derive(Debug)]
pub(super) struct Shared {
    state: watch::Sender<State>,
    /// How many bytes of each frame are read.
    pub(super) read_limit: watch::Sender<usize>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) journal: Vec<Incoming>,
    pub(super) connections: usize,
    pub(super) open: usize,
    pub(super) stalled: HashSet<usize>,
    pub(super) refusing: bool,
    /// One for each connection: sending blackholes it, and dropping closes it.
    pub(super) switches: Vec<watch::Sender<()>>,
    pub(super) failure: Option<String>,
}

impl Shared {
    pub(super) fn new() -> Self {
        Self { state: watch::Sender::default(), read_limit: watch::Sender::new(usize::MAX) }
    }

    /// Serves until `stop` ends, and closes every socket before it returns.
    pub(super) fn run(
        self: Arc<Self>,
        listeners: Vec<net::TcpListener>,
        service: Arc<dyn Service>,
        stop: oneshot::Receiver<()>,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime can be made").block_on(async {
            for (node, listener) in (1..).zip(listeners) {
                self.spawn(Arc::clone(&self).accept(listener, node, Arc::clone(&service)));
            }
            stop.await.ok();
        });
    }

    async fn accept(self: Arc<Self>, listener: net::TcpListener, node: i32, service: Arc<dyn Service>) {
        let listener = TcpListener::from_std(listener).expect("the listener is nonblocking");
        loop {
            let (stream, _) = listener.accept().await.expect("a file descriptor is free");
            self.spawn(connection::serve(Arc::clone(&self), Arc::clone(&service), node, stream));
        }
    }

    /// Runs a task and keeps its panic, before the client can see any effect of it.
    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let shared = Arc::clone(self);
        tokio::spawn(async move {
            let mut task = pin!(task);
            poll_fn(|context| {
                catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context))).unwrap_or_else(|panic| {
                    shared.update(|state| state.failure = state.failure.take().or(Some(panic_message(&*panic))));
                    Poll::Ready(())
                })
            })
            .await;
        });
    }

    /// Counts a new connection and gives it its number, unless it is refused.
    pub(super) fn admit(&self, switch: watch::Sender<()>) -> Option<usize> {
        self.update(|state| {
            state.connections += 1;
            (!state.refusing).then(|| {
                state.open += 1;
                state.switches.push(switch);
                state.connections - 1
            })
        })
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.state.send_modify(|state| outcome = Some(change(state)));
        outcome.expect("the change has run")
    }

    pub(super) async fn when(&self, condition: impl FnMut(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.ok();
    }
}
