//! Proving a decision by the markers in the producer's other partitions.
//!
//! A marker at the next epoch shows how the *last* transaction of an epoch ended. That is the transaction of the open
//! records only if the epoch had no other, so the markers must also show that the writer used protocol v2.

use std::collections::{BTreeMap, BTreeSet};

use fencepost_client::seam::Connection;
use fencepost_client::seam::log::Proof;
use fencepost_client::seam::request::{
    ActiveProducer, Call, DescribeProducers, FanOut, ListOffsets, Partition, Route, left_out, transaction_version,
};
use fencepost_client::{Isolation, Result};

use crate::stuck::OFFSETS_TOPIC;
use crate::stuck::epoch_scan::EpochScan;
use crate::stuck::evidence::{self, DISTANCES};
use crate::stuck::survey::Candidate;

/// How many of a producer's partitions are read for one epoch.
const PARTITIONS_READ: usize = 8;

/// The partitions that remember some producers, and what has been read of them.
pub(super) struct Siblings<'a> {
    fan_out: &'a FanOut<'a>,
    partitions: BTreeMap<i64, Vec<(Partition, ActiveProducer)>>,
    /// By producer id and epoch.
    scans: BTreeMap<(i64, i16), Vec<EpochScan>>,
}

impl<'a> Siblings<'a> {
    /// Looks for these producers in every partition that answers.
    pub(super) async fn find(fan_out: &'a FanOut<'a>, producer_ids: &BTreeSet<i64>) -> Self {
        let mut siblings = Self { fan_out, partitions: BTreeMap::new(), scans: BTreeMap::new() };
        // After a downgrade of the cluster, a writer goes on under v1 at the epoch that it got under v2.
        if !has_v2(fan_out).await.unwrap_or(false) {
            return siblings;
        }
        let topics = fan_out.all_topics().await.unwrap_or_default();
        let topics = topics.iter().filter(|(name, topic)| !topic.is_internal || *name == OFFSETS_TOPIC);
        let all = topics.flat_map(|(name, topic)| topic.partitions.iter().map(|p| (name.clone(), p.partition_index)));
        for (partition, producers) in fan_out.ask_once(&DescribeProducers { replica: None }, all.collect()).await {
            for producer in producers.into_iter().flatten().filter(|found| producer_ids.contains(&found.producer_id()))
            {
                siblings.partitions.entry(producer.producer_id()).or_default().push((partition.clone(), producer));
            }
        }
        siblings
    }

    pub(super) async fn proof(&mut self, candidate: &Candidate) -> Option<Proof> {
        let producer = (candidate.blocker.producer_id(), candidate.blocker.producer_epoch());
        if !self.scans.contains_key(&producer) {
            let scans = self.read(producer).await;
            self.scans.insert(producer, scans);
        }
        let scans: Vec<_> = self.scans[&producer].iter().chain(&candidate.before_start).collect();
        let used_v2 = scans.iter().any(|scan| scan.began_under_v2) && !scans.iter().any(|scan| scan.ended_under_v1);
        let decisions: BTreeSet<_> = scans.iter().filter_map(|scan| Some(scan.final_marker?.is_commit())).collect();
        match Vec::from_iter(decisions)[..] {
            [true] if used_v2 => Some(Proof::Committed),
            [false] if used_v2 => Some(Proof::Aborted),
            _ => None,
        }
    }

    /// Reads the partitions that have seen a later epoch, beginning with those where the producer did least afterwards.
    async fn read(&self, producer: (i64, i16)) -> Vec<EpochScan> {
        let partitions = self.partitions.get(&producer.0).into_iter().flatten();
        let mut later: Vec<_> = partitions.filter(|(_, state)| state.producer_epoch() > producer.1).collect();
        later.sort_by_key(|(_, state)| state.producer_epoch());
        let mut scans = Vec::new();
        for (partition, state) in later.into_iter().take(PARTITIONS_READ) {
            match self.read_partition(partition, state, producer).await {
                Ok(scan) => scans.extend(scan),
                Err(error) => tracing::debug!(?partition, %error, "cannot read a producer's markers"),
            }
        }
        scans
    }

    async fn read_partition(
        &self,
        partition: &Partition,
        state: &ActiveProducer,
        producer: (i64, i16),
    ) -> Result<Option<EpochScan>> {
        let Some(anchor) = self.last_entry(partition, state).await? else { return Ok(None) };
        let log = evidence::open(self.fan_out.client, partition).await?;
        let mut found = None;
        for distance in DISTANCES {
            let offsets = anchor.saturating_sub(distance).max(0)..anchor.saturating_add(distance);
            let is_from_start = offsets.start == 0;
            let Some(scan) = evidence::scan_epoch(&log, producer, offsets).await? else { break };
            let is_enough = scan.final_marker.is_some() && (scan.began_under_v2 || is_from_start);
            found = Some(scan);
            if is_enough {
                break;
            }
        }
        Ok(found)
    }

    /// An offset near the producer's last entry. That is a marker, which has the leader's timestamp, unless the
    /// producer has a transaction open. The timestamp only says where to look.
    async fn last_entry(&self, partition: &Partition, state: &ActiveProducer) -> Result<Option<i64>> {
        if state.start_offset().is_some() {
            return Ok(state.start_offset());
        }
        let written_at = state.last_timestamp().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let Some(written_at) = written_at.and_then(|since| i64::try_from(since.as_millis()).ok()) else {
            return Ok(None);
        };
        let query = ListOffsets::at(written_at, Isolation::ReadUncommitted);
        self.fan_out.ask(&query, vec![partition.clone()]).await.into_values().next().ok_or_else(left_out)?
    }
}

async fn has_v2(fan_out: &FanOut<'_>) -> Result<bool> {
    let mut call = Call::new(fan_out.client).versions(0..=4);
    let response = call.ask(Route::Any, &Connection::api_versions_request(), |response| response.error).await?;
    Ok(transaction_version(&response) >= 2)
}
