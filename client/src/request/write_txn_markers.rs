//! WriteTxnMarkers: ending a transaction in one partition, past its coordinator.

use fencepost_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use snafu::Snafu;

use super::{FanOut, Partition, Target, left_out, unless_refused};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorKind};
use crate::producer::Identity;

#[derive(Debug, Snafu)]
#[snafu(display("the connection to the leader was lost after the check, so no marker was sent"))]
struct Disconnected;

/// A COMMIT or ABORT marker. It names no offset, and so ends whatever its producer has open in the partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker {
    /// Where it goes.
    pub partition: Partition,
    /// The producer id, and the epoch that the partition shows for it.
    pub producer: Identity,
    /// The coordinator epoch that the partition shows, or -1. A higher one shuts the real coordinator out.
    pub coordinator_epoch: i32,
    /// Whether it commits.
    pub commit: bool,
}

/// What came of sending a [`Marker`].
#[derive(Clone, Debug)]
pub enum MarkerResult {
    /// The leader has appended it. It does so even if the producer had nothing open.
    Written,
    /// It was not sent, or was refused before the append.
    NotWritten(Error),
    /// The leader answered with an error that can follow the append. The marker is in the log now or never will be.
    MaybeWritten(Error),
    /// No reply came. The marker may still arrive, and end a later transaction of the same producer id and epoch.
    Unanswered(Error),
}

/// Sends the marker once, and never again, because a late copy could end a later transaction.
///
/// It goes over the open connection on which this fan-out has just checked the partition. If that is gone, nothing is
/// sent, since the check could be old by the time that a new one is made.
pub async fn write_txn_marker(fan_out: &FanOut<'_>, marker: &Marker) -> MarkerResult {
    let deadline = fan_out.deadline();
    let (topic, index) = &marker.partition;
    let mut call = fan_out.call(deadline);
    let entry = WritableTxnMarker::default()
        .producer_id(marker.producer.id)
        .producer_epoch(marker.producer.epoch)
        .coordinator_epoch(marker.coordinator_epoch)
        .transaction_result(marker.commit)
        .topics(vec![WritableTxnMarkerTopic::default().name(topic).partition_indexes(vec![*index])]);
    let sending = async {
        let leader = fan_out.locate(&[Target::Leader(topic.clone(), *index)], deadline).await.remove(0)?;
        let connection = call.links.to(&fan_out.client.cluster().broker(leader)?).open();
        let connection = connection.ok_or_else(|| Error::new(ErrorKind::Disconnected, Disconnected))?;
        tracing::debug!(?marker, leader, "writing a marker");
        let response = call.send_on(&connection, &WriteTxnMarkersRequest::default().markers(vec![entry])).await?;
        let topics = response.markers.iter().flat_map(|marker| &marker.topics);
        let answer = topics.flat_map(|topic| &topic.partitions).next().ok_or_else(left_out)?;
        unless_refused(answer.error, ())
    };
    let Err(error) = sending.await else { return MarkerResult::Written };
    call.note_refusal(&error);
    if call.unanswered() {
        MarkerResult::Unanswered(error)
    } else if call.maybe_applied() {
        MarkerResult::MaybeWritten(error)
    } else {
        MarkerResult::NotWritten(error)
    }
}
