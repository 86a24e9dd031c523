//! Asks a leader where epochs end in its log. A reader who is beyond that has read records that are gone.

use super::leader::{Target, ask_leader};
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::request::{EpochEnd, OffsetForLeaderEpoch};

/// One attempt for targets that one broker leads, in their order. `None` is a leader that cannot tell.
pub(super) async fn look_up(client: &Client, node: i32, targets: &[Target]) -> Vec<Result<Option<EpochEnd>>> {
    let request = OffsetForLeaderEpoch { epochs: targets.iter().map(|target| (target.key(), target.epoch)).collect() };
    let answers = ask_leader(client, node, targets, &request).await.into_iter();
    answers
        .map(|answer| {
            answer.or_else(|error| if error.kind() == ErrorKind::Unsupported { Ok(None) } else { Err(error) })
        })
        .collect()
}
