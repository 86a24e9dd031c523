//! How a consumer takes part in its group.

use std::time::Duration;

use snafu::Snafu;

use super::Assignor;
use crate::error::{Compose, Error, ErrorKind, Result};

/// How the members of a group agree on who reads what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// All members join each rebalance, and one of them runs the [`Assignor`]. Every broker has it.
    #[default]
    Classic,
    /// The coordinator assigns the partitions, and moves them one by one (KIP-848). It needs Kafka 4.0.
    Consumer,
}

/// The settings that [`ConsumerBuilder`](crate::ConsumerBuilder) documents.
#[derive(Clone, Debug)]
pub(crate) struct GroupSettings {
    pub(crate) protocol: GroupProtocol,
    pub(crate) assignors: Vec<Assignor>,
    pub(crate) server_assignor: Option<String>,
    pub(crate) instance_id: Option<String>,
    pub(crate) rack: Option<String>,
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Option<Duration>,
    pub(crate) max_poll_interval: Duration,
}

#[derive(Debug, Snafu)]
enum Invalid {
    #[snafu(display("the classic group protocol needs at least one assignor"))]
    NoAssignor,
    #[snafu(display("an instance id cannot be empty"))]
    EmptyInstanceId,
    #[snafu(display("`{setting}` must be at least 1 ms"))]
    Zero { setting: &'static str },
    #[snafu(display("the heartbeat interval of {interval:?} must be shorter than the session timeout of {session:?}"))]
    SlowHeartbeat { interval: Duration, session: Duration },
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            protocol: GroupProtocol::default(),
            assignors: vec![Assignor::Range, Assignor::CooperativeSticky],
            server_assignor: None,
            instance_id: None,
            rack: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: None,
            max_poll_interval: Duration::from_secs(300),
        }
    }
}

impl GroupSettings {
    pub(crate) fn check(&self) -> Result<()> {
        let (interval, session) = (self.heartbeat_interval(), self.session_timeout);
        let durations = [
            ("session_timeout", session),
            ("heartbeat_interval", interval),
            ("max_poll_interval", self.max_poll_interval),
        ];
        let invalid = if let Some((setting, _)) = durations.into_iter().find(|(_, value)| value.as_millis() == 0) {
            Invalid::Zero { setting }
        } else if interval >= session {
            Invalid::SlowHeartbeat { interval, session }
        } else if self.protocol == GroupProtocol::Classic && self.assignors.is_empty() {
            Invalid::NoAssignor
        } else if self.instance_id.as_deref() == Some("") {
            Invalid::EmptyInstanceId
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, invalid))
    }

    pub(super) fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(Duration::from_secs(3).min(self.session_timeout / 3))
    }

    /// Whether partitions are kept through a classic rebalance. Any of the assignors may be chosen for it, and one that
    /// does not cooperate gives away what is still held.
    pub(super) fn cooperates(&self) -> bool {
        self.assignors.iter().all(|assignor| *assignor == Assignor::CooperativeSticky)
    }
}
