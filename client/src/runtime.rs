//! The client's source of tasks, time and randomness.

use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::{Instrument, Span};

/// A supplied wall clock, in milliseconds since the Unix epoch.
pub type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// Everything that a simulation must be able to repeat comes from here or from tokio's clock.
pub struct Runtime {
    handle: Handle,
    random: AtomicU64,
    clock: Option<WallClock>,
    stopped: Arc<RwLock<bool>>,
    _held: oneshot::Sender<()>,
}

/// Raises the flag when its task is dropped unfinished. A runtime that shuts down drops its tasks before its timers.
struct Sentinel(Option<Arc<RwLock<bool>>>);

impl Sentinel {
    async fn keep_watch(mut self, abandoned: oneshot::Receiver<()>) {
        let _closed = abandoned.await;
        self.0 = None;
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        if let Some(stopped) = &self.0 {
            *stopped.write().unwrap_or_else(PoisonError::into_inner) = true;
        }
    }
}

impl Runtime {
    pub(crate) fn new(handle: Handle, seed: Option<u64>, clock: Option<WallClock>) -> Self {
        let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(0_u8));
        let (stopped, (held, abandoned)) = (Arc::<RwLock<bool>>::default(), oneshot::channel());
        handle.spawn(Sentinel(Some(stopped.clone())).keep_watch(abandoned));
        Self { handle, random: AtomicU64::new(seed), clock, stopped, _held: held }
    }

    /// Runs a task on the client's runtime, from any thread.
    ///
    /// The span of a lasting task has no parent, since it would keep that of whoever started it open.
    pub fn spawn(&self, span: Span, task: impl Future<Output = ()> + Send + 'static) {
        self.handle.spawn(task.instrument(span));
    }

    /// Runs long work off the runtime's threads.
    pub(crate) fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.handle.spawn_blocking(work)
    }

    /// A timer of the client's runtime, which any executor can poll. It ends early if that runtime shuts down.
    pub fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Send + use<> {
        let _entered = self.handle.enter();
        let (sleep, stopped) = (tokio::time::sleep_until(deadline), self.stopped.clone());
        async move {
            let mut sleep = pin!(sleep);
            poll_fn(|context| {
                // A tokio timer panics if it is polled after the shutdown, which this lock holds up meanwhile.
                let stopped = stopped.read().unwrap_or_else(PoisonError::into_inner);
                if *stopped { Poll::Ready(()) } else { sleep.as_mut().poll(context) }
            })
            .await;
        }
    }

    /// The result of `work`, or `None` if the deadline comes first.
    pub async fn within<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = async { self.sleep_until(deadline).await } => None,
        }
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        match &self.clock {
            Some(clock) => clock(),
            None => SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis())),
        }
    }

    /// The next number of a SplitMix64 sequence.
    pub fn random(&self) -> u64 {
        let mut mixed = self.random.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed);
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}

/// Caps a duration at what the protocol's millisecond fields hold (24 days), so that adding it to an instant is safe.
pub fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_millis(i32::MAX as u64))
}

/// A duration as the protocol carries it.
pub fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

/// Sleeps until the deadline, or for ever without one. Only for tasks on the client's runtime.
pub(crate) async fn alarm(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Locks a mutex. No user code runs under any of ours, so a poisoned one holds nothing half-done by a user's panic.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
