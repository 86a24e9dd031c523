//! Fencing the tasks that ran under another task count, without a leader to do it.
//!
//! A generation is a task count, and has transactional ids of its own. A task takes its id, announces its generation in
//! the positions topic, reads the announcements, and fences every other generation that is announced. Of two tasks from
//! different generations, the one that announces later therefore sees and fences the other, before it reads positions.
//!
//! These records are outside transactions and are read uncommitted, so that no open transaction can hide one.

use std::collections::BTreeMap;

use bytes::BufMut;
use fencepost_client::seam::request::may_use_id;
use fencepost_client::seam::{Internals, side_by_side};
use fencepost_client::{Client, Isolation, Producer, Record, Result};

use super::store::{key, scan};
use crate::coordinator::fence;
use crate::stored::Format;

/// The offset of the last announcement that a fencing covered, or -1 in an announcement itself.
static NOTE: Format = Format { name: "source generation record", magic: *b"FPN", version: 1, prefix: "" };
const STARTED: &str = "started";
const FENCED: &str = "fenced";
/// More tasks than this are a mistake, or a foreign record.
pub(super) const MOST_TASKS: u32 = 100_000;

pub(super) fn id(source: &str, task: u32, count: u32) -> String {
    format!("{source}-{task}-of-{count}")
}

pub(super) async fn fence_others(client: &Client, topic: &str, source: &str, count: u32) -> Result<()> {
    let builder = Producer::builder(client).linger(Default::default()).delivery_timeout(client.settings().timeout);
    let producer = builder.build().await?;
    let note = async |kind, count: u32, offset: i64| {
        let (key, value) = (key(kind, source, count), NOTE.seal(|out| out.put_i64(offset)));
        producer.send(topic, Record::new(&value).key(&key).partition(0)).await?.await
    };
    note(STARTED, count, -1).await?;
    for (other, announced_at) in unfenced(client, topic, source, count).await? {
        tracing::info!(?source, tasks = other, "fencing the tasks of another generation");
        fence(client, &(0..other).map(|task| id(source, task, other)).collect::<Vec<_>>()).await?;
        note(FENCED, other, announced_at).await?;
    }
    Ok(())
}

/// Fails if the principal may not take an id that [`fence_others`] would. It changes nothing.
pub(super) async fn may_fence_others(client: &Client, topic: &str, source: &str, count: u32) -> Result<()> {
    for other in unfenced(client, topic, source, count).await?.into_keys() {
        let asking = (0..other).map(|task| async move { may_use_id(client, &id(source, task, other)).await });
        side_by_side(32, asking.collect()).await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

/// The other generations in which a task has started since they were last fenced, with that announcement's offset.
async fn unfenced(client: &Client, topic: &str, source: &str, count: u32) -> Result<BTreeMap<u32, i64>> {
    let (mut started, mut fenced) = (BTreeMap::new(), BTreeMap::new());
    let prefixes = [STARTED, FENCED].map(|kind| key(kind, source, ""));
    scan(client, topic, Isolation::ReadUncommitted, client.settings().timeout, |offset, key, value| {
        let count_after = |prefix| key.strip_prefix(prefix)?.parse::<u32>().ok().filter(|count| *count <= MOST_TASKS);
        match (prefixes.each_ref().map(count_after), value) {
            ([Some(count), _], Some(_)) => started.insert(count, offset),
            ([_, Some(count)], Some(value)) => fenced.insert(count, NOTE.open(value, |body| body.i64())?),
            _ => None,
        };
        Ok(())
    })
    .await?;
    started.retain(|other, at| *other != count && fenced.get(other).is_none_or(|through| *through < *at));
    Ok(started)
}
