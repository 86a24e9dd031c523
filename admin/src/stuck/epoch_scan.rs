//! What a stretch of one partition's log shows of one producer epoch. No I/O.

use fencepost_client::seam::log::MarkerCount;
use fencepost_protocol::records::RawBatch;

use super::LoggedMarker;

const MARKERS_KEPT: usize = 3;

/// It is fed every batch of the stretch, in order.
#[derive(Clone, Debug)]
pub(super) struct EpochScan {
    producer_id: i64,
    epoch: i16,
    next_offset: i64,
    /// The epoch of the producer's last entry, if that was a batch of records.
    open_epoch: Option<i16>,
    /// The producer's last few markers, oldest first.
    pub(super) markers: Vec<LoggedMarker>,
    /// How many markers carry the epoch, if the stretch begins before the epoch and nothing has been removed since.
    pub(super) marker_count: Option<MarkerCount>,
    /// Whether a commit marker of the epoch ends records of the one before. Only protocol v2 commits that way, and its
    /// answer is what gave the writer the epoch.
    pub(super) began_under_v2: bool,
    /// Whether a marker of the epoch ends records of the epoch, as under protocol v1.
    pub(super) ended_under_v1: bool,
    /// The marker of the next epoch that ends records of this one.
    pub(super) final_marker: Option<LoggedMarker>,
}

impl EpochScan {
    pub(super) fn new(producer_id: i64, epoch: i16, from: i64) -> Self {
        Self {
            producer_id,
            epoch,
            next_offset: from,
            open_epoch: None,
            markers: Vec::new(),
            marker_count: (from == 0).then(MarkerCount::default),
            began_under_v2: false,
            ended_under_v1: false,
            final_marker: None,
        }
    }

    pub(super) fn push(&mut self, batch: &RawBatch) {
        // Compaction or retention has removed something here, which may have been the producer's.
        if batch.base_offset() > self.next_offset || batch.count() == 0 {
            self.open_epoch = None;
            self.marker_count = None;
        }
        self.next_offset = batch.last_offset().saturating_add(1);
        if batch.producer_id() != self.producer_id {
            return;
        }
        if batch.producer_epoch() < self.epoch {
            self.marker_count = Some(MarkerCount::default());
        }
        match LoggedMarker::of(batch) {
            Some(marker) => self.push_marker(marker),
            None => self.open_epoch = (!batch.is_control()).then(|| batch.producer_epoch()),
        }
    }

    fn push_marker(&mut self, marker: LoggedMarker) {
        let relative = |epoch: i16| i32::from(epoch) - i32::from(self.epoch);
        let open_epoch = self.open_epoch.take();
        match (open_epoch.map(relative), relative(marker.producer_epoch)) {
            (Some(-1), 0) => self.began_under_v2 |= marker.is_commit,
            (Some(0), 0) => self.ended_under_v1 = true,
            (Some(0), 1) => self.final_marker = Some(marker),
            _ => {}
        }
        if marker.producer_epoch == self.epoch
            && let Some(count) = &mut self.marker_count
        {
            count.all += 1;
            count.after_records += u64::from(open_epoch == Some(self.epoch));
        }
        if self.markers.len() == MARKERS_KEPT {
            self.markers.remove(0);
        }
        self.markers.push(marker);
    }
}
