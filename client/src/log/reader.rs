//! The batches of a range of offsets, in order.

use std::ops::Range;

use bytes::Bytes;
use fencepost_protocol::records::{Batches, RawBatch, RecordError};

use super::fetch::{Fetched, Reply, Withheld};
use super::{AbortedFilter, Log, damaged};
use crate::consumer::Isolation;
use crate::error::Result;
use crate::request::Poller;

/// Fetches begin small and grow, because a quota charges for whatever follows a short range in the same reply.
const FIRST_FETCH_BYTES: i32 = 16 << 10;
const LARGEST_FETCH_BYTES: i32 = 1 << 20;

/// Reads a range of a [`Log`], and holds one fetch at a time. Cancelling a call loses no batch.
///
/// It stops at the end of the range, or earlier at the end that the log had while the read was under way: the high
/// watermark, or under read_committed the last stable offset. Offsets below the log start are skipped.
#[derive(Debug)]
pub struct Reader {
    log: Log,
    isolation: Isolation,
    position: i64,
    until: i64,
    log_start: i64,
    log_end: LogEnd,
    fetched: Batches,
    aborted: AbortedFilter,
    fetch_bytes: i32,
    bytes_read: u64,
    /// The last stable offset in the last reply.
    last_stable: i64,
}

#[derive(Clone, Copy, Debug)]
enum LogEnd {
    Unknown,
    /// The first reply's watermark, which is too low while a new leader catches up.
    AtLeast(i64),
    Confirmed(i64),
}

impl Log {
    /// Reads the batches that overlap the range, markers included. Under read_committed it leaves out aborted records.
    pub fn read(&self, offsets: Range<i64>, isolation: Isolation) -> Reader {
        Reader {
            log: self.clone(),
            isolation,
            position: offsets.start,
            until: offsets.end,
            log_start: 0,
            log_end: LogEnd::Unknown,
            fetched: Batches::new(Bytes::new()),
            aborted: AbortedFilter::new(Vec::new()),
            fetch_bytes: FIRST_FETCH_BYTES,
            bytes_read: 0,
            last_stable: -1,
        }
    }
}

impl Reader {
    /// The next batch, whose CRC is checked, or `None` at the end. Compaction may have left it without records.
    pub async fn next(&mut self) -> Result<Option<RawBatch>> {
        loop {
            if let Some(batch) = self.next_fetched()? {
                return Ok(Some(batch));
            }
            let position = self.position;
            // Boxed, so that the future of each batch, and of every caller, is not as large as that of a fetch.
            if !Box::pin(self.advance()).await.map_err(|error| self.log.failed_at(position, error))? {
                return Ok(None);
            }
        }
    }

    /// The next batch, if it came in the same reply as the last one. The cleaner cannot have run between two such.
    pub fn next_fetched(&mut self) -> Result<Option<RawBatch>> {
        self.take_fetched().map_err(|cause| {
            // A caller who tries again fetches the damaged batch again, and is not taken past it.
            self.fetched = Batches::new(Bytes::new());
            self.log.failed_at(self.position, damaged(cause))
        })
    }

    /// The offset before which everything has been read. After the last batch, it is below the end of the range only
    /// if the log ended first.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Where the read is expected to stop. Before the first batch, that is the end of the range.
    pub fn end(&self) -> i64 {
        match self.log_end {
            LogEnd::Unknown => self.until,
            LogEnd::AtLeast(end) | LogEnd::Confirmed(end) => end.min(self.until),
        }
    }

    /// The log start offset, as last seen. DeleteRecords can put it inside a batch, which is still returned whole.
    pub fn log_start(&self) -> i64 {
        self.log_start
    }

    /// How many bytes of batches have been fetched.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// Makes the first fetch bring a single batch.
    pub(super) fn single_batch(mut self) -> Self {
        self.fetch_bytes = 1;
        self
    }

    pub(super) fn last_stable(&self) -> i64 {
        self.last_stable
    }

    fn take_fetched(&mut self) -> Result<Option<RawBatch>, RecordError> {
        while self.position < self.until {
            let Some(batch) = self.fetched.next().transpose()? else { break };
            // Scanners go by headers alone, where one wrong bit could give records to another producer.
            batch.verify_crc()?;
            let is_aborted = self.aborted.hides(&batch)?;
            if batch.base_offset() >= self.until {
                self.position = self.until;
            } else if batch.last_offset() >= self.position {
                self.position = batch.last_offset() + 1;
                if !is_aborted {
                    return Ok(Some(batch));
                }
            }
        }
        Ok(None)
    }

    /// Fetches more, or moves past offsets that have no batch. Returns `false` at the end.
    async fn advance(&mut self) -> Result<bool> {
        let deadline = self.log.limit.deadline();
        let mut poller = Poller::new(&self.log.client, deadline);
        while self.position < self.until {
            match self.log_end {
                LogEnd::AtLeast(end) if self.position >= end => {
                    self.log_end = LogEnd::Confirmed(self.log.end(self.isolation, deadline).await?);
                    continue;
                }
                LogEnd::Confirmed(end) if self.position >= end => break,
                _ => {}
            }
            match self.log.fetch(self.position, self.isolation, self.fetch_bytes, deadline).await? {
                Fetched::Batches(reply) => {
                    self.accept(reply);
                    return Ok(true);
                }
                Fetched::Deleted { log_start } => {
                    self.log_start = log_start;
                    self.position = log_start;
                }
                Fetched::Nothing(watermarks) if watermarks.end > self.position => {
                    self.position = watermarks.end;
                }
                Fetched::Nothing(_) | Fetched::BeyondEnd => {
                    poller.wait_or(Withheld::Empty.into()).await?;
                    self.log_end = LogEnd::AtLeast(self.position);
                }
            }
        }
        Ok(false)
    }

    fn accept(&mut self, reply: Reply) {
        if let LogEnd::Unknown = self.log_end {
            self.log_end = LogEnd::AtLeast(reply.watermarks.end);
        }
        self.log_start = self.log_start.max(reply.watermarks.log_start);
        self.last_stable = reply.watermarks.last_stable;
        self.bytes_read += reply.records.len() as u64;
        self.fetch_bytes = if reply.was_throttled {
            (self.fetch_bytes / 2).max(FIRST_FETCH_BYTES)
        } else {
            (self.fetch_bytes * 4).min(LARGEST_FETCH_BYTES)
        };
        self.aborted = AbortedFilter::new(reply.aborted);
        self.fetched = Batches::new(reply.records);
    }
}
