//! Asks the logs what became of a transaction. They are what readers see, so they outrank the coordinator.

mod finding;
mod partition;
mod scan;

use std::time::Duration;

use fencepost_client::seam::log::{LeaderCheck, Limit, Log};
use fencepost_client::seam::request::{Deadline, Poller};
use fencepost_client::seam::{Identity, side_by_side};
use fencepost_client::{Client, Error, ErrorKind, Result};

pub(crate) use self::finding::Survivors;
pub use self::finding::{Finding, PartitionFinding};
use self::partition::PartitionProof;
use crate::TokenPartition;

/// How many partitions are read at once.
const WIDTH: usize = 16;
/// How long a partition that gives no answer holds up the others in the first round. It doubles with each failure.
const FIRST_STALL: Duration = Duration::from_secs(2);

/// How long to wait for markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Not at all: each log is taken as it is now.
    OnePass,
    /// The same, and a truncated log is also asked what became of the records that it still holds.
    ForSurvivors,
    /// Until the markers come, or the deadline does.
    ForMarkers,
}

/// What each partition shows of the writer's records there. It ends by the deadline.
pub(crate) async fn examine(
    client: &Client,
    writer: Identity,
    partitions: &[TokenPartition],
    patience: Patience,
    deadline: Deadline,
) -> Vec<PartitionFinding> {
    let leaders = LeaderCheck::new(client, partitions.iter().map(TokenPartition::topic));
    let examiner = |written| Examiner::new(client, &leaders, writer, written, patience);
    let mut examiners: Vec<_> = partitions.iter().map(examiner).collect();
    let mut poller = Poller::new(client, deadline);
    let awaits_markers = patience == Patience::ForMarkers;
    loop {
        let unsettled = examiners.iter_mut().filter(|examiner| examiner.is_unsettled(awaits_markers));
        side_by_side(WIDTH, unsettled.map(|examiner| examiner.look(deadline)).collect()).await;
        let is_settled = !examiners.iter().any(|examiner| examiner.is_unsettled(awaits_markers));
        if is_settled || !poller.wait().await {
            return examiners.into_iter().map(|examiner| examiner.found).collect();
        }
    }
}

/// Looks at one partition, as often as it takes.
struct Examiner<'a> {
    client: &'a Client,
    leaders: &'a LeaderCheck<'a>,
    writer: Identity,
    written: &'a TokenPartition,
    patience: Patience,
    /// What has been read, and the leader epoch in which it was.
    proof: Option<(PartitionProof, i32)>,
    stall: Duration,
    found: PartitionFinding,
}

impl<'a> Examiner<'a> {
    fn new(
        client: &'a Client,
        leaders: &'a LeaderCheck<'a>,
        writer: Identity,
        written: &'a TokenPartition,
        patience: Patience,
    ) -> Self {
        let found = PartitionFinding::new(written, Finding::Unreadable);
        Self { client, leaders, writer, written, patience, proof: None, stall: FIRST_STALL, found }
    }

    fn is_unsettled(&self, awaits_markers: bool) -> bool {
        self.found.may_become_readable() || (awaits_markers && self.found.finding == Finding::Unmarked)
    }

    async fn look(&mut self, deadline: Deadline) {
        // Boxed, so that a round holds a large future only for the partitions that are being read.
        match deadline.within(self.client, Box::pin(self.confirmed_finding())).await {
            Ok(Some(found)) => self.found = found,
            Ok(None) => self.found = PartitionFinding::new(self.written, Finding::Unreadable),
            Err(error) => self.failed(error, deadline),
        }
    }

    fn failed(&mut self, error: Error, deadline: Deadline) {
        if error.kind() == ErrorKind::Timeout {
            self.stall = self.stall.saturating_mul(2);
            // A look that the deadline cuts short says less than the one before it.
            let has_seen_more = self.found.finding == Finding::Unmarked || self.found.error.is_some();
            if has_seen_more && deadline.has_passed() {
                return;
            }
        }
        let finding = if error.kind() == ErrorKind::Denied { Finding::Denied } else { Finding::Unreadable };
        self.found = PartitionFinding { error: Some(error), ..PartitionFinding::new(self.written, finding) };
    }

    /// The finding, once other brokers bear it out. A deposed broker has neither the records and markers that came
    /// after its time, nor the topics that were created since, and it still has what an unclean election has cut.
    async fn confirmed_finding(&mut self) -> Result<Option<PartitionFinding>> {
        let written = self.written;
        match self.read().await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                self.leaders.confirm_deleted(written.topic(), written.topic_id(), written.partition).await?;
                Ok(Some(PartitionFinding::of_deleted_topic(written, error)))
            }
            found => found,
        }
    }

    /// `None` if the log changed under the proof.
    async fn read(&mut self) -> Result<Option<PartitionFinding>> {
        let written = self.written;
        let limit = Limit::Stall(self.stall);
        let log = Log::open(self.client, written.topic(), written.partition, written.topic_id(), limit).await?;
        let leader_epoch = log.leader_epoch().await?;
        let Some(offsets) = written.offsets else {
            self.leaders.confirm(&log, leader_epoch).await?;
            return Ok(Some(PartitionFinding::new(written, Finding::Gone)));
        };

        // A log can be truncated at any election, so a proof is made of what one leader has shown in one epoch.
        self.proof.take_if(|(_, epoch)| *epoch != leader_epoch);
        let new_proof = || (PartitionProof::new(self.writer, offsets, written.records), leader_epoch);
        let (proof, _) = self.proof.get_or_insert_with(new_proof);
        let finding = proof.find(&log).await?;
        let survivors = match finding {
            Some(Finding::Truncated) => proof.survivors(&log, self.patience).await?,
            _ => Some(Survivors::Unknown),
        };
        let missing_records = proof.missing_records();
        let has_same_leader = log.leader_epoch().await? == leader_epoch;
        let Some((finding, survivors)) = finding.zip(survivors).filter(|_| has_same_leader) else {
            self.proof = None;
            return Ok(None);
        };
        self.leaders.confirm(&log, leader_epoch).await?;
        Ok(Some(PartitionFinding { missing_records, survivors, ..PartitionFinding::new(written, finding) }))
    }
}
