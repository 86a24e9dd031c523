//! Sends the originals again, and counts them as the brokers acknowledge them.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fencepost_client::seam::log::RecordDecoder;
use fencepost_client::{Delivered, Delivery, Record};
use tokio::time::Instant;

use super::pace::Pace;
use super::progress::Tracker;
use super::republish::Stop;
use super::superseded::{KeyCheck, Waits};
use super::{Salvage, SalvageProgress, SalvageStep};
use crate::Transaction;

/// One attempt's copies.
pub(super) struct Copier<'a> {
    salvage: &'a Salvage,
    tracker: Tracker<'a>,
    started: Instant,
    /// The timeout of the attempt's transaction.
    timeout: Duration,
    unacknowledged: VecDeque<Sent>,
    /// In the token's order.
    partitions: Vec<Copies>,
}

/// The copies of one original batch. They are stored once the last of them is.
struct Sent {
    last: Delivery,
    partition: usize,
    count: u64,
}

/// The acknowledged copies in one partition.
#[derive(Clone, Copy, Default)]
struct Copies {
    count: u64,
    /// The offset after the last of them, unless the broker left it unsaid.
    end: Option<i64>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(salvage: &'a Salvage, records: u64, timeout: Duration) -> Self {
        Self {
            salvage,
            tracker: Tracker::start(salvage, SalvageStep::Copying, records),
            started: Instant::now(),
            timeout,
            unacknowledged: VecDeque::new(),
            partitions: vec![Copies::default(); salvage.token.partitions().len()],
        }
    }

    pub(super) fn pace(&self) -> Pace {
        self.pace_at(self.tracker.progress())
    }

    /// Stores a copy of each original that is not known to be superseded, and then checks what others wrote meanwhile.
    pub(super) async fn run(&mut self, txn: &Transaction, check: &mut KeyCheck<'_>, waits: Waits) -> Result<(), Stop> {
        self.send_all(txn, check, waits).await?;
        while let Some(mut sent) = self.unacknowledged.pop_front() {
            let delivered = (&mut sent.last).await?;
            self.acknowledged(&sent, delivered)?;
        }
        txn.flush().await?;

        let mut ends = Vec::new();
        for (partition, copies) in self.partitions.iter().enumerate() {
            match copies.end {
                Some(end) => {
                    check.skip_copies(partition, copies.count, end);
                    ends.push(end);
                }
                None if copies.count == 0 => ends.push(0),
                None => ends.push(self.salvage.log_ends().await?[partition]),
            }
        }
        check.read_until(&ends, waits).await.map_err(Stop::of_read)
    }

    async fn send_all(&mut self, txn: &Transaction, check: &KeyCheck<'_>, waits: Waits) -> Result<(), Stop> {
        let salvage = self.salvage;
        let mut decoder = RecordDecoder::default();
        let mut found = Vec::new();
        for (partition, written) in salvage.token.partitions().iter().enumerate() {
            let mut originals = salvage.originals(written, waits.stall).await?;
            let mut indexes = 0..;
            while let Some(batch) = originals.next().await? {
                let mut headers = Vec::new();
                let mut last = None;
                let mut count = 0;
                for (original, index) in decoder.records(&batch)?.zip(&mut indexes) {
                    let original = original?;
                    if check.is_superseded(partition, index) {
                        continue;
                    }
                    headers.clear();
                    headers.extend(original.headers());
                    let copy = Record::from_parts(original.key(), original.value()).headers(&headers);
                    let copy = copy.partition(written.partition).timestamp(original.timestamp());
                    last = Some(txn.send(written.topic(), copy).await?);
                    count += 1;
                }
                self.unacknowledged.extend(last.map(|last| Sent { last, partition, count }));
                self.count_acknowledged()?;
            }
            found.push((written, originals.found()));
        }
        salvage.check_whole(&found).map_err(Stop::Lost)
    }

    /// Counts the copies that are stored by now, without waiting for any.
    fn count_acknowledged(&mut self) -> Result<(), Stop> {
        while let Some(mut sent) = self.unacknowledged.pop_front() {
            match Pin::new(&mut sent.last).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(delivered) => self.acknowledged(&sent, delivered?)?,
                Poll::Pending => {
                    self.unacknowledged.push_front(sent);
                    break;
                }
            }
        }
        Ok(())
    }

    fn acknowledged(&mut self, sent: &Sent, delivered: Delivered) -> Result<(), Stop> {
        let copies = &mut self.partitions[sent.partition];
        copies.count += sent.count;
        copies.end = delivered.offset().map(|offset| offset + 1);
        match self.tracker.advance(sent.count).map(|progress| self.pace_at(progress)) {
            Some(pace) if pace.is_hopeless() => Err(Stop::TooSlow(pace)),
            _ => Ok(()),
        }
    }

    fn pace_at(&self, progress: SalvageProgress) -> Pace {
        Pace { progress, elapsed: self.started.elapsed(), timeout: self.timeout }
    }
}
