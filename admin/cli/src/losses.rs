//! Telling why a member keeps dropping out of its group, which no call reports.

use std::time::{Duration, Instant};

use fencepost::Client;
use fencepost_client::seam::is_loss;

use crate::output;

/// How long the same warning is not repeated.
const QUIET: Duration = Duration::from_secs(60);

/// Warns of each loss from now on, for as long as the client lives.
pub(crate) fn warn_of_losses(client: &Client) {
    let mut failures = client.failures();
    tokio::spawn(async move {
        let mut last: Option<(String, Instant)> = None;
        while let Some(failure) = failures.recv().await {
            let warning = failure.error.to_string();
            let is_repeated = last.as_ref().is_some_and(|(said, at)| *said == warning && at.elapsed() < QUIET);
            if is_loss(&failure.error) && !is_repeated {
                output::warn(&warning);
                last = Some((warning, Instant::now()));
            }
        }
    });
}
