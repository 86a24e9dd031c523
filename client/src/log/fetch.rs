//! One fetch from one partition, asked again until the reply says something about the log.

use bytes::Bytes;
use fencepost_protocol::ErrorCode;
use fencepost_protocol::messages::fetch::{
    AbortedTransaction, FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData,
};
use fencepost_protocol::records::{Batches, RawBatch, RecordError};
use snafu::Snafu;

use super::{Log, damaged};
use crate::consumer::{Isolation, list_offsets};
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::request::{Call, Deadline, EARLIEST, LATEST, Poller, Route};

/// The last version of Fetch that names topics. Later ones know them only by id.
const LAST_WITH_NAMES: i16 = 12;

/// What the leader has at an offset.
#[derive(Debug)]
pub(super) enum Fetched {
    /// At least one whole batch, of which the first ends at or after the offset.
    Batches(Reply),
    /// The offset is at or after the high watermark or, for read_committed, nothing before the last stable offset is left.
    Nothing(Watermarks),
    /// Retention or DeleteRecords has taken the offset.
    Deleted { log_start: i64 },
    /// The log ends before the offset.
    BeyondEnd,
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) records: Bytes,
    /// Empty under read_uncommitted.
    pub(super) aborted: Vec<AbortedTransaction>,
    pub(super) watermarks: Watermarks,
    /// Whether a quota made the broker withhold an earlier reply.
    pub(super) was_throttled: bool,
}

/// The offsets that came with a reply. A new leader's can lag behind acknowledged records.
#[derive(Clone, Copy, Debug)]
pub(super) struct Watermarks {
    pub(super) log_start: i64,
    /// The high watermark or the last stable offset, by the isolation level of the fetch.
    pub(super) end: i64,
    pub(super) last_stable: i64,
    pub(super) high: i64,
}

#[derive(Debug, Snafu)]
pub(super) enum Withheld {
    #[snafu(display("the broker throttles this client's fetches: see its consumer_byte_rate and request quotas"))]
    Throttled,
    #[snafu(display("the broker returns no records, though it has some there: its tiered storage may be slow"))]
    Empty,
}

impl Log {
    /// Fetches about `max_bytes`, and the first batch whole.
    pub(super) async fn fetch(
        &self,
        offset: i64,
        isolation: Isolation,
        max_bytes: i32,
        deadline: Deadline,
    ) -> Result<Fetched> {
        let highest = if self.topic.id().is_some() { i16::MAX } else { LAST_WITH_NAMES };
        let mut call = Call::new(&self.client).until(deadline).versions(0..=highest);
        let mut poller = Poller::new(&self.client, deadline);
        let mut was_throttled = false;
        loop {
            // A broker sends nothing of a reply that would exceed the quota, so a smaller one gets through sooner.
            let max_bytes = if was_throttled { max_bytes / 4 + 1 } else { max_bytes };
            let (data, is_throttled) = self.ask(&mut call, offset, isolation, max_bytes).await?;
            was_throttled |= is_throttled;
            match data {
                Some(data) if data.error == ErrorCode::OFFSET_OUT_OF_RANGE => {
                    let log_start = self.list_offset(EARLIEST, isolation, deadline).await?;
                    return Ok(if offset < log_start { Fetched::Deleted { log_start } } else { Fetched::BeyondEnd });
                }
                Some(data) => {
                    let reply = Reply::new(data, isolation, was_throttled);
                    if reply.has_batch_from(offset) {
                        return Ok(Fetched::Batches(reply));
                    }
                    if !is_throttled && self.has_nothing(offset, isolation, reply.watermarks, deadline).await? {
                        return Ok(Fetched::Nothing(reply.watermarks));
                    }
                }
                None => {}
            }

            // A throttled reply leaves the partition out, and a slow read from tiered storage leaves its records out.
            let withheld = if is_throttled { Withheld::Throttled } else { Withheld::Empty };
            poller.wait_or(withheld.into()).await?;
        }
    }

    /// Where a reader stops. Unlike the watermarks of a fetch, this never lags: a new leader refuses ListOffsets until
    /// its high watermark has reached the end that its log had at the election (KIP-207).
    pub(super) async fn end(&self, isolation: Isolation, deadline: Deadline) -> Result<i64> {
        self.list_offset(LATEST, isolation, deadline).await
    }

    async fn list_offset(&self, timestamp: i64, isolation: Isolation, deadline: Deadline) -> Result<i64> {
        let offsets =
            list_offsets(&self.client, &[(&self.topic, self.partition, timestamp)], isolation, deadline).await?;
        self.check_topic_id(self.topic.id())?;
        Ok(offsets[0])
    }

    /// Whether a reply without batches is the truth about the log.
    async fn has_nothing(
        &self,
        offset: i64,
        isolation: Isolation,
        seen: Watermarks,
        deadline: Deadline,
    ) -> Result<bool> {
        if offset >= seen.end || isolation == Isolation::ReadUncommitted {
            return Ok((0..=offset).contains(&seen.end));
        }
        // Compaction can remove every batch from the offset up to the last stable offset.
        match Box::pin(self.fetch(offset, Isolation::ReadUncommitted, 1, deadline)).await? {
            Fetched::Batches(reply) => Ok(reply.first_batch_from(offset)?.base_offset() >= seen.end),
            _ => Ok(false),
        }
    }

    /// The leader's reply, which has no error but OFFSET_OUT_OF_RANGE, and whether it came with a throttle.
    async fn ask(
        &self,
        call: &mut Call<'_>,
        offset: i64,
        isolation: Isolation,
        max_bytes: i32,
    ) -> Result<(Option<PartitionData>, bool)> {
        let route = Route::Leader(&self.topic, self.partition);
        loop {
            let connection = call.connection(route).await?;
            let attempt = async {
                let request = self.request(offset, isolation, max_bytes)?;
                let response = call.send_on(&connection, &request).await?;
                let is_throttled = response.throttle_time_ms > 0;
                Ok((self.own_part(response)?, is_throttled))
            };
            match attempt.await {
                Err(error) => call.pause(route, error).await?,
                reply => return reply,
            }
        }
    }

    /// It names the leader epoch, so a broker serves it only in the epoch that the client's metadata shows.
    fn request(&self, offset: i64, isolation: Isolation, max_bytes: i32) -> Result<FetchRequest> {
        let leader = self.leader()?;
        let partition = FetchPartition::default()
            .partition(self.partition)
            .current_leader_epoch(leader.epoch)
            .fetch_offset(offset)
            .partition_max_bytes(max_bytes);
        let topic =
            FetchTopic::default().topic(self.topic.name()).topic_id(leader.topic_id).partitions(vec![partition]);
        Ok(FetchRequest::default().max_bytes(max_bytes).isolation_level(isolation.level()).topics(vec![topic]))
    }

    fn own_part(&self, response: FetchResponse) -> Result<Option<PartitionData>> {
        if !response.error.is_ok() {
            return Err(Error::refused(response.error));
        }
        let mut partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
        match partitions.find(|data| data.partition_index == self.partition) {
            Some(data) if !matches!(data.error, ErrorCode::NONE | ErrorCode::OFFSET_OUT_OF_RANGE) => {
                Err(Error::refused(data.error))
            }
            data => Ok(data),
        }
    }
}

impl Reply {
    fn new(data: PartitionData, isolation: Isolation, was_throttled: bool) -> Self {
        let is_committed = isolation == Isolation::ReadCommitted;
        let watermarks = Watermarks {
            log_start: data.log_start_offset.max(0),
            end: if is_committed { data.last_stable_offset } else { data.high_watermark },
            last_stable: data.last_stable_offset,
            high: data.high_watermark,
        };
        let aborted = data.aborted_transactions.filter(|_| is_committed).unwrap_or_default();
        Self { records: data.records.unwrap_or_default(), aborted, watermarks, was_throttled }
    }

    /// Damage counts, so that the reader meets and reports it.
    fn has_batch_from(&self, offset: i64) -> bool {
        self.batches_from(offset).next().is_some()
    }

    /// The batch that holds the offset which was fetched, or else the next one.
    pub(super) fn first_batch_from(&self, offset: i64) -> Result<RawBatch> {
        let batch = self.batches_from(offset).next().expect("a reply is kept only if it has a batch");
        let batch = batch.map_err(damaged)?;
        batch.verify_crc().map_err(damaged)?;
        Ok(batch)
    }

    fn batches_from(&self, offset: i64) -> impl Iterator<Item = Result<RawBatch, RecordError>> {
        Batches::new(self.records.clone())
            .filter(move |batch| !batch.as_ref().is_ok_and(|batch| batch.last_offset() < offset))
    }
}

impl From<Withheld> for Error {
    fn from(withheld: Withheld) -> Self {
        Self::new(ErrorKind::Timeout, withheld)
    }
}
