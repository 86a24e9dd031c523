//! A sign of life on standard error, on a terminal only.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Awaits `work` under a spinner that shows what is being done and for how long, and then vanishes.
pub(crate) async fn while_showing<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let spinner = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    let spinner = spinner.with_message(doing).with_finish(ProgressFinish::AndClear);
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(Duration::from_millis(120), &mut work).await {
            Ok(result) => return result,
            Err(_) => spinner.tick(),
        }
    }
}
