//! Kafka's own Java client, as an independent witness and a foreign writer.
//!
//! One JVM serves all the tests of a process. Its admin client is behind methods of [`Cluster`](crate::Cluster).

mod fields;
mod member;
mod peer;
mod producer;
mod record;

pub(crate) use fields::Fields;
pub use member::JavaMember;
use peer::Peer;
pub use producer::JavaProducer;
pub use record::{JavaRecord, NewRecord, Written};

/// Every value of Java's `compression.type`.
pub const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Which records Java's consumer is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Those below the last stable offset, less the aborted ones.
    ReadCommitted,
    /// All below the high watermark.
    ReadUncommitted,
}

/// Reads a topic from its beginning to its present end under `isolation`, ordered by partition and then by offset.
///
/// A commit is answered before its markers are written, so use [`read_settled`] to see one that has just been made.
pub async fn read(bootstrap: &str, topic: &str, isolation: Isolation) -> Vec<JavaRecord> {
    read_topic(bootstrap, topic, isolation, false).await
}

/// Waits until every transaction now open on the topic has its marker, then reads the committed records.
pub async fn read_settled(bootstrap: &str, topic: &str) -> Vec<JavaRecord> {
    read_topic(bootstrap, topic, Isolation::ReadCommitted, true).await
}

/// Writes records outside any transaction, compressed by one of [`CODECS`], and says where each went.
///
/// The records of a partition share one batch, up to a megabyte.
pub async fn write(
    bootstrap: &str,
    topic: &str,
    compression: &str,
    records: impl IntoIterator<Item: Into<NewRecord>>,
) -> Vec<Written> {
    let command = Fields::command("write").with(bootstrap).with_pairs(&[("compression.type", compression)]);
    let answer = call(NewRecord::encode_all(command, topic, records)).await;
    Written::decode_all(answer.unwrap_or_else(|error| panic!("Java cannot write to {topic}: {error}")))
}

/// Writes one record with the settings of a properties file, which Java reads for itself.
pub async fn write_with_file(bootstrap: &str, properties: &str, topic: &str, record: impl Into<NewRecord>) {
    let command = Fields::command("write").with(bootstrap).with_pairs(&[("properties.file", properties)]);
    let answer = call(NewRecord::encode_all(command, topic, [record])).await;
    answer.unwrap_or_else(|error| panic!("Java cannot write with {properties}: {error}"));
}

async fn read_topic(bootstrap: &str, topic: &str, isolation: Isolation, settle: bool) -> Vec<JavaRecord> {
    let isolation = match isolation {
        Isolation::ReadCommitted => "read_committed",
        Isolation::ReadUncommitted => "read_uncommitted",
    };
    let answer = call(Fields::command("read").with(bootstrap).with(topic).with(isolation).with(settle)).await;
    answer.unwrap_or_else(|error| panic!("Java cannot read {topic}: {error}")).items(JavaRecord::decode).collect()
}

pub(crate) async fn call(command: Fields) -> Result<Fields, String> {
    Peer::get().await.call(command).await
}
