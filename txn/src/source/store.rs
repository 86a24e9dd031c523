//! Where a source's positions are kept: in a compacted topic, or in a group's offset metadata.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BufMut;
use fencepost_client::seam::request::existing_topic;
use fencepost_client::seam::{Compose, Internals};
use fencepost_client::{Assignment, Client, Consumer, Error, ErrorKind, Isolation, Offsets, Record, Result};
use snafu::Snafu;
use tokio::time::Instant;

use crate::Transaction;
use crate::inquiry::offset_metadata;
use crate::stored::{Format, put_bytes, put_text};

/// One position, as the value of a record.
static ONE: Format = Format { name: "source position", magic: *b"FPP", version: 1, prefix: "" };
/// All of a source's positions, as the metadata of an offset.
static ALL: Format = Format { name: "source position", magic: *b"FPG", version: 1, prefix: "fencepost-positions_" };

/// What a source has read, by the source's own keys.
pub(super) type Positions = BTreeMap<String, Vec<u8>>;
/// New positions, and `None` for those that are removed.
pub(super) type Changes = BTreeMap<String, Option<Vec<u8>>>;

/// Where a [`SourceWriter`](super::SourceWriter) keeps its positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PositionStore(pub(super) Place);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Topic(String),
    Group { anchor: String },
}

#[derive(Debug, Snafu)]
#[snafu(display("another transaction on topic {topic:?} is still open, and hides the positions behind it"))]
struct HeldBack {
    topic: String,
}

impl PositionStore {
    /// In partition 0 of a topic with `cleanup.policy=compact`, which any number of sources can share.
    pub fn topic(name: impl Into<String>) -> Self {
        Self(Place::Topic(name.into()))
    }

    /// In the group that has the source's name, as the metadata of its offset for partition 0 of `anchor_topic`.
    ///
    /// That needs no topic of its own. But the source has one task, its positions must fit in about 3 KB together, and
    /// they are lost after `offsets.retention.minutes` without a commit, or when the group or that topic is deleted.
    pub fn group(anchor_topic: impl Into<String>) -> Self {
        Self(Place::Group { anchor: anchor_topic.into() })
    }

    pub(super) fn is_group(&self) -> bool {
        matches!(self.0, Place::Group { .. })
    }

    /// The committed positions, after waiting at most `patience` for open transactions that may hide some.
    pub(super) async fn read(&self, client: &Client, source: &str, patience: Duration) -> Result<Positions> {
        match &self.0 {
            Place::Topic(topic) => {
                let (prefix, mut positions) = (key(POSITION, source, ""), Positions::new());
                scan(client, topic, Isolation::ReadCommitted, patience, |_, key, value| {
                    let Some(key) = key.strip_prefix(&prefix) else { return Ok(()) };
                    match value {
                        Some(value) => {
                            positions.insert(key.to_owned(), ONE.open(value, |body| Ok(body.bytes()?.to_vec()))?)
                        }
                        None => positions.remove(key),
                    };
                    Ok(())
                })
                .await?;
                Ok(positions)
            }
            Place::Group { anchor } => {
                existing_topic(client, anchor).await?;
                offset_metadata(client, source, (anchor, 0))
                    .await?
                    .map_or(Ok(Positions::new()), |text| from_text(&text))
            }
        }
    }

    /// Adds the changes to the transaction. `all` is what the positions are with them.
    pub(super) async fn write(
        &self,
        txn: &Transaction,
        source: &str,
        changes: &Changes,
        all: impl FnOnce() -> Positions,
    ) -> Result<()> {
        match &self.0 {
            Place::Topic(topic) => {
                for (name, position) in changes {
                    let (key, value) = (key(POSITION, source, name), position.as_deref().map(to_value));
                    txn.enqueue(topic, Record::from_parts(Some(key.as_bytes()), value.as_deref()).partition(0)).await?;
                }
            }
            Place::Group { anchor } => {
                let mut offsets = Offsets::new();
                offsets.insert(anchor, 0, 0).set_metadata(to_text(&all()));
                txn.send_offsets(source, &offsets);
            }
        }
        Ok(())
    }
}

const POSITION: &str = "position";

/// The key of a record in a positions topic. A source's name has no `|`.
pub(super) fn key(kind: &str, source: &str, name: impl std::fmt::Display) -> String {
    format!("fencepost|{kind}|{source}|{name}")
}

/// Shows `visit` the offset, key and value of each record of partition 0 below the present high watermark.
///
/// The last stable offset would not do: another task's open transaction can hide this task's last commit.
pub(super) async fn scan(
    client: &Client,
    topic: &str,
    isolation: Isolation,
    patience: Duration,
    mut visit: impl FnMut(i64, &str, Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    // The reads below would create a missing topic under `auto_create_topics`.
    existing_topic(client, topic).await?;
    let end = client.watermarks(topic, 0).await?.high();
    let whole = Assignment::partition(topic, 0).until(end);
    let mut consumer = Consumer::builder(client).isolation(isolation).assign([whole]).await?;
    let held_back =
        || Error::timed_out(patience, Some(Error::new(ErrorKind::Transaction, HeldBack { topic: topic.to_owned() })));
    while let Some(batch) =
        client.runtime().within(Instant::now() + patience, consumer.recv()).await.ok_or_else(held_back)??
    {
        for record in batch.records() {
            if let Some(key) = record.key().and_then(|key| str::from_utf8(key).ok()) {
                visit(record.offset(), key, record.value())?;
            }
        }
    }
    Ok(())
}

fn to_value(position: &[u8]) -> Vec<u8> {
    ONE.seal(|out| put_bytes(out, position))
}

fn to_text(positions: &Positions) -> String {
    ALL.to_text(&ALL.seal(|out| {
        out.put_u32(positions.len() as u32);
        for (key, position) in positions {
            put_text(out, key);
            put_bytes(out, position);
        }
    }))
}

fn from_text(text: &str) -> Result<Positions> {
    let entries = |body: &mut crate::stored::Reader<'_>| {
        (0..body.u32()?).map(|_| Ok((body.text()?.to_owned(), body.bytes()?.to_vec()))).collect()
    };
    Ok(ALL.open(&ALL.read_text(text)?, entries)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_positions_of_format_1_still_open() {
        let positions = Positions::from([("a.log".into(), b"1204".to_vec()), ("b.log".into(), vec![0, 255])]);
        let text = include_str!("../../../testdata/positions/group-format-1.txt");
        assert_eq!((from_text(text).unwrap(), to_text(&positions).as_str()), (positions, text.trim()));

        let value = include_bytes!("../../../testdata/positions/topic-format-1.bin");
        assert_eq!(ONE.open(value, |body| Ok(body.bytes()?.to_vec())).unwrap(), b"1204");
        assert_eq!(
            (&to_value(b"1204")[..], key(POSITION, "logs", "a.log").as_str()),
            (&value[..], "fencepost|position|logs|a.log")
        );
    }
}
