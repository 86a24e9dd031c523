//! The transaction timeout to name when an id is taken only to shut its writer out.

use std::time::Duration;

use fencepost_protocol::ErrorCode;

use crate::error::Result;

/// Calls `init` with a minute, and with less for as long as the broker's `transaction.max.timeout.ms` refuses that.
///
/// The coordinator also takes the timeout as the deadline of its own write to the log, so the short ones come last.
pub async fn with_fencing_timeout<T, F>(init: impl Fn(Duration) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for seconds in [60, 10] {
        match init(Duration::from_secs(seconds)).await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {}
            result => return result,
        }
    }
    init(Duration::from_secs(1)).await
}
