//! What the controller's refusal of a change is worth.

use fencepost_client::seam::{Call, Route};
use fencepost_client::{Error, Result};
use fencepost_protocol::ErrorCode;

/// Waits before the next attempt, or returns the error that ends the call.
pub(super) async fn await_retry(call: &mut Call<'_>, refusal: Error) -> Result<()> {
    match refusal.code() {
        // These come before anything is changed.
        Some(ErrorCode::NOT_CONTROLLER | ErrorCode::THROTTLING_QUOTA_EXCEEDED) => {
            call.pause(Route::Controller, refusal).await
        }
        _ => call.retry(Route::Controller, refusal).await,
    }
}
