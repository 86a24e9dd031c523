//! Shutting out the writers of other ids.

use fencepost_client::seam::{Compose, side_by_side, with_fencing_timeout};
use fencepost_client::{Client, Result};

use super::Line;

/// Takes each id, which aborts its open transaction. It tries them all before it reports a failure.
pub(crate) async fn fence(client: &Client, ids: &[String]) -> Result<()> {
    let fencing = ids.iter().map(|id| async move {
        let line = Line::new(client, id)?;
        let deadline = line.deadline();
        let fenced = with_fencing_timeout(|timeout| line.init(timeout, None, deadline)).await;
        fenced.map(drop).map_err(|error| error.during(format!("fence {id:?}")))
    });
    side_by_side(32, fencing.collect()).await.into_iter().collect()
}
