//! Shutting out the writers of other ids.

use fencepost_client::seam::request;
use fencepost_client::{Client, Result};

/// Takes each id, which aborts its open transaction. It tries them all before it reports a failure.
pub(crate) async fn fence(client: &Client, ids: &[String]) -> Result<()> {
    request::fence(client, ids).await.into_iter().try_for_each(|fenced| fenced.map(drop))
}
