//! Shutting out the writers of other ids.

use std::time::Duration;

use fencepost_client::seam::{Compose, side_by_side};
use fencepost_client::{Client, Result};
use fencepost_protocol::ErrorCode;

use super::Line;

/// Takes each id, which aborts its open transaction. It tries them all before it reports a failure.
pub(crate) async fn fence(client: &Client, ids: &[String]) -> Result<()> {
    let fencing = ids.iter().map(|id| async move {
        let line = Line::new(client, id)?;
        let take = async |seconds| line.init(Duration::from_secs(seconds), None, line.deadline()).await;
        // The timeout is also the deadline of the coordinator's own write, so the short one is only for a low limit.
        let fenced = match take(30).await {
            Err(error) if error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => take(1).await,
            fenced => fenced,
        };
        fenced.map(drop).map_err(|error| error.during(format!("fence {id:?}")))
    });
    side_by_side(32, fencing.collect()).await.into_iter().collect()
}
