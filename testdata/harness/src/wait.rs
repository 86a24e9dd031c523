//! Waiting without blocking a test's runtime.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

/// How long the harness waits for anything. It bounds a failure; a passing test never sees it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Asks again and again until `condition` holds, and panics with `what` if it has not within 90 seconds.
pub async fn eventually<F: Future<Output = bool>>(what: impl Display, mut condition: impl FnMut() -> F) {
    until(what, || {
        let holds = condition();
        async { holds.await.then_some(()).ok_or("no") }
    })
    .await;
}

/// Repeats `attempt` until it succeeds. Its last error explains the panic when patience runs out.
pub(crate) async fn until<T, E: Display, F>(what: impl Display, mut attempt: impl FnMut() -> F) -> T
where
    F: Future<Output = Result<T, E>>,
{
    let what = what.to_string();
    let deadline = Instant::now() + PATIENCE;
    loop {
        match patiently(&what, attempt()).await {
            Ok(value) => return value,
            Err(_) if Instant::now() < deadline => {}
            Err(error) => panic!("gave up after {PATIENCE:?} waiting for {what}; the last answer was: {error}"),
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Awaits `future`, and panics with `what` if it has not ended within 90 seconds.
pub async fn patiently<T>(what: impl Display, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up after {PATIENCE:?} waiting for {what}"))
}

/// Runs `work` on a thread that belongs to no runtime, so it is finished even if the calling test ends first.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, outcome) = oneshot::channel();
    std::thread::spawn(move || drop(done.send(catch_unwind(AssertUnwindSafe(work)))));
    outcome.await.expect("the thread sends its outcome").unwrap_or_else(|panic| resume_unwind(panic))
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").to_owned()
}

/// Locks what a test's closure may have poisoned. Its panic is reported once, and not by every later user.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
