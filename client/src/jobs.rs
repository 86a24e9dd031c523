//! Futures that one task runs side by side.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

/// A small set of futures, polled in the order added. Dropping it cancels them.
pub(crate) struct Jobs<'a, T>(Vec<Pin<Box<dyn Future<Output = T> + Send + 'a>>>);

impl<'a, T> Jobs<'a, T> {
    /// Adds a job, which starts at the next [`next`](Self::next).
    pub(crate) fn push(&mut self, job: impl Future<Output = T> + Send + 'a) {
        self.0.push(Box::pin(job));
    }

    /// Whether no job is running.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The result of the next job to finish, or `None` if there is no job. Cancelling loses nothing.
    pub(crate) async fn next(&mut self) -> Option<T> {
        poll_fn(|context| {
            for index in 0..self.0.len() {
                if let Poll::Ready(result) = self.0[index].as_mut().poll(context) {
                    drop(self.0.remove(index));
                    return Poll::Ready(Some(result));
                }
            }
            if self.0.is_empty() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}

impl<T> Default for Jobs<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> fmt::Debug for Jobs<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Jobs({})", self.0.len())
    }
}

/// Runs the futures, at most `width` at a time, and returns their results in the order given.
pub async fn side_by_side<F>(width: usize, futures: Vec<F>) -> Vec<F::Output>
where
    F: Future + Send,
{
    let mut results = Vec::with_capacity(futures.len());
    let mut jobs = Jobs::default();
    for (index, future) in futures.into_iter().enumerate() {
        if jobs.0.len() >= width {
            let finished = jobs.next().await;
            results.extend(finished);
        }
        jobs.push(async move { (index, future.await) });
    }
    while let Some(finished) = jobs.next().await {
        results.push(finished);
    }
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
