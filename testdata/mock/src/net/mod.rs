//! The tasks and the clock around the cluster.
//!
//! Tokio's `watch` and an unbiased `select!` draw random numbers, so neither is used: a run has to repeat.

mod connection;

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Cluster, Millis};
use crate::faults::Rules;

/// What an in-memory connection buffers in each direction.
const PIPE_BYTES: usize = 256 << 10;

/// Far enough to mean never, and near enough that sums of times cannot overflow.
const FOREVER: Millis = 1 << 48;

/// A task, after the node whose connection it serves if it does.
type Task = (Option<i32>, AbortHandle);

pub(crate) struct Shared {
    cluster: Mutex<Cluster>,
    rules: Mutex<Rules>,
    /// Here and not in the accepting tasks, so that shutting down closes the ports before it returns.
    listeners: Mutex<Vec<TcpListener>>,
    /// `None` once the broker is dropped.
    tasks: Mutex<Option<Vec<Task>>>,
    /// Wakes the requests that wait, and the timer.
    changed: Notify,
    runtime: Handle,
    started: Instant,
    origin: Millis,
}

impl Shared {
    pub(crate) fn start(runtime: Handle, cluster: Cluster, listeners: Vec<TcpListener>) -> Arc<Self> {
        let listening = listeners.len();
        let shared = Arc::new(Self {
            origin: cluster.now,
            cluster: Mutex::new(cluster),
            rules: Mutex::default(),
            listeners: Mutex::new(listeners),
            tasks: Mutex::new(Some(Vec::new())),
            changed: Notify::new(),
            runtime,
            started: Instant::now(),
        });
        shared.spawn(None, shared.clone().keep_time());
        for (node, index) in (1..).zip(0..listening) {
            shared.spawn(None, shared.clone().accept(node, index));
        }
        shared
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&self.cluster())
    }

    pub(crate) fn change<T>(&self, apply: impl FnOnce(&mut Cluster) -> T) -> T {
        let outcome = apply(&mut self.cluster());
        self.changed.notify_waiters();
        outcome
    }

    pub(crate) fn rules(&self) -> MutexGuard<'_, Rules> {
        lock(&self.rules)
    }

    pub(crate) fn connect(self: &Arc<Self>, host: &str, port: u16) -> io::Result<DuplexStream> {
        let node = self.read(|cluster| {
            let node = cluster.nodes.iter().find(|node| host == cluster.host && node.port == port)?;
            cluster.is_reachable(node.id).then_some(node.id)
        });
        let refused = || format!("no node of the embedded broker is running at {host}:{port}");
        let node = node.ok_or_else(|| io::Error::new(io::ErrorKind::ConnectionRefused, refused()))?;
        let (theirs, ours) = tokio::io::duplex(PIPE_BYTES);
        self.spawn(Some(node), connection::serve(self.clone(), node, ours));
        Ok(theirs)
    }

    pub(crate) fn cut_connections(&self, node: i32) {
        lock(&self.tasks).iter().flatten().filter(|(owner, _)| *owner == Some(node)).for_each(|(_, task)| task.abort());
    }

    pub(crate) fn shut_down(&self) {
        lock(&self.listeners).clear();
        lock(&self.tasks).take().into_iter().flatten().for_each(|(_, task)| task.abort());
    }

    /// The cluster, with everything done that was due by now.
    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        // A paused clock belongs to its runtime, and the caller may be on another thread.
        let _entered = self.runtime.enter();
        let mut cluster = lock(&self.cluster);
        if cluster.advance(self.origin + millis(self.started.elapsed())) {
            self.changed.notify_waiters();
        }
        cluster
    }

    fn spawn(&self, node: Option<i32>, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *lock(&self.tasks) {
            tasks.retain(|(_, task)| !task.is_finished());
            tasks.push((node, self.runtime.spawn(task).abort_handle()));
        }
    }

    /// Waits for `changed` or for the cluster's time to reach `deadline`.
    async fn wait(&self, changed: impl Future<Output = ()>, deadline: Millis) {
        let since_start = Duration::from_millis((deadline - self.origin).try_into().unwrap_or(0));
        timeout(since_start.saturating_sub(self.started.elapsed()), changed).await.unwrap_or_default();
    }

    /// Looks at the cluster whenever something is due, which is what makes it happen.
    async fn keep_time(self: Arc<Self>) {
        loop {
            let changed = self.changed.notified();
            match self.read(Cluster::next_deadline) {
                Some(deadline) => self.wait(changed, deadline).await,
                None => changed.await,
            }
        }
    }

    async fn accept(self: Arc<Self>, node: i32, index: usize) {
        loop {
            let accepted =
                poll_fn(|context| lock(&self.listeners).get(index).map_or(Poll::Pending, |it| it.poll_accept(context)));
            match accepted.await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) if self.read(|cluster| cluster.is_reachable(node)) => {
                    self.spawn(Some(node), connection::serve(self.clone(), node, stream));
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!(node, %error, "cannot accept a connection");
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(FOREVER as u128) as Millis
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
