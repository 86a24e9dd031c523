//! Proves what became of a transaction in one partition, and reads as little of the log as that takes.

use fencepost_client::seam::Identity;
use fencepost_client::seam::log::{Fate, Log, Probe, Reader, damaged};
use fencepost_client::{Isolation, Result};

use super::scan::{Gap, LastBatch, Scan};
use super::{Finding, Patience, Survivors};

/// What has been read of one leader's log. A later call goes on from there, so waiting for a marker reads nothing twice.
#[derive(Debug)]
pub(super) struct PartitionProof {
    scan: Scan,
    /// For the first of the transaction's batches that still has records.
    head: Option<Probe>,
    /// For the last such batch that the scan has read.
    latest: Option<Probe>,
    tail: Tail,
}

/// The transaction's last batch, which is fetched by itself when the range is longer than one fetch.
#[derive(Debug)]
enum Tail {
    Unread,
    /// It is missing or emptied, so the whole range has to be read.
    Useless,
    Found(LastBatch, Probe),
}

impl PartitionProof {
    pub(super) fn new(writer: Identity, offsets: (i64, i64), records: u64) -> Self {
        Self { scan: Scan::new(writer, offsets, records), head: None, latest: None, tail: Tail::Unread }
    }

    /// The finding, or `None` if a batch that it was to rest on has gone meanwhile. The proof must then begin again.
    pub(super) async fn find(&mut self, log: &Log) -> Result<Option<Finding>> {
        self.count(log).await?;
        if let Some(finding) = self.counted().finding() {
            return Ok(Some(finding));
        }
        let Some(head) = &mut self.head else { return Ok(None) };
        head.unmarked_until(self.scan.position());
        let fate = head.ask(log).await?;
        let finding = match fate {
            Fate::Committed => Finding::Committed,
            Fate::Aborted => Finding::Aborted,
            Fate::Open => return Ok(Some(Finding::Unmarked)),
            Fate::Gone => return Ok(None),
        };
        let is_torn = match head.marker_offset() {
            Some(offset) => Some(offset <= self.scan.last_offset()),
            None => self.is_torn_in_gap(log, fate).await?,
        };
        Ok(is_torn.map(|is_torn| if is_torn { Finding::Torn } else { finding }))
    }

    /// What became of the records that a truncated log still holds, or `None` if they have gone meanwhile.
    pub(super) async fn survivors(&mut self, log: &Log, patience: Patience) -> Result<Option<Survivors>> {
        let seen = self.scan.survivors();
        let needs_probe = seen == Survivors::Unknown && patience == Patience::ForSurvivors;
        let Some(latest) = self.latest.as_mut().filter(|_| needs_probe) else { return Ok(Some(seen)) };
        Ok(match latest.ask(log).await? {
            Fate::Committed => Some(Survivors::Committed),
            Fate::Aborted | Fate::Open => Some(Survivors::NotCommitted),
            Fate::Gone => None,
        })
    }

    pub(super) fn missing_records(&self) -> u64 {
        self.counted().missing_records()
    }

    /// Reads until the records are counted: the whole range, or its first fetch and its last batch.
    async fn count(&mut self, log: &Log) -> Result<()> {
        let mut reader = self.reader(log);
        while !self.scan.is_past_the_records() && self.gap().is_none() {
            if self.head.is_some() && matches!(self.tail, Tail::Unread) {
                let batch = log.batch_at(self.scan.last_offset()).await?.filter(|batch| self.scan.is_own(batch));
                let found = batch.and_then(|batch| Some(Tail::Found(LastBatch::of(&batch), Probe::of(&batch)?)));
                self.tail = found.unwrap_or(Tail::Useless);
            } else {
                self.read_one_fetch(&mut reader).await?;
            }
        }
        Ok(())
    }

    /// Whether a marker lies in the unread part of the range, given that the transaction's head has ended this way.
    ///
    /// A probe speaks of one batch. Somebody who writes a marker by hand, or ends a live transaction by its id under
    /// protocol v1, gives the batches on either side of that marker fates of their own.
    async fn is_torn_in_gap(&mut self, log: &Log, head_fate: Fate) -> Result<Option<bool>> {
        if !self.gap().is_some_and(Gap::may_hold_marker) {
            return Ok(Some(false));
        }
        let Tail::Found(_, tail) = &mut self.tail else { return Ok(Some(false)) };
        match tail.ask(log).await? {
            Fate::Gone => return Ok(None),
            fate if fate != head_fate => return Ok(Some(true)),
            _ => {}
        }
        if let Some(first_offset) = tail.first_offset() {
            return Ok(Some(first_offset >= self.scan.position()));
        }

        // Both ends are committed, which leaves an aborted middle. A broker lists that only to a fetch that reaches it.
        let mut reader = self.reader(log);
        while !self.scan.is_past_the_records() && self.gap().is_none_or(Gap::may_hold_transaction) {
            self.read_one_fetch(&mut reader).await?;
        }
        Ok(match self.counted().finding() {
            Some(Finding::Torn) => Some(true),
            Some(Finding::Truncated | Finding::Gone) => None,
            _ => Some(false),
        })
    }

    /// It goes past the range, so that a marker which closely follows the records comes in the same fetch.
    fn reader(&self, log: &Log) -> Reader {
        log.read(self.scan.position()..i64::MAX, Isolation::ReadUncommitted)
    }

    async fn read_one_fetch(&mut self, reader: &mut Reader) -> Result<()> {
        let mut next = reader.next().await?;
        self.scan.begin_fetch(reader.log_start());
        if next.is_none() {
            self.scan.end_of_log(reader.end().min(reader.position()));
        }
        while let Some(batch) = next {
            self.scan.read(&batch).map_err(damaged)?;
            if let Some(probe) = Probe::of(&batch).filter(|_| self.scan.is_own(&batch)) {
                self.head.get_or_insert_with(|| probe.clone());
                self.latest = Some(probe);
            }
            next = reader.next_fetched()?;
        }
        Ok(())
    }

    /// The unread part of the range, if the last batch is known and lies ahead.
    fn gap(&self) -> Option<Gap> {
        let Tail::Found(last_batch, _) = &self.tail else { return None };
        self.scan.gap_before(last_batch)
    }

    /// The scan, with the gap counted by sequences.
    fn counted(&self) -> Scan {
        let Tail::Found(last_batch, _) = &self.tail else { return self.scan.clone() };
        self.scan.skipped_to(last_batch).unwrap_or_else(|| self.scan.clone())
    }
}
