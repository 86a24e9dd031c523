//! Finding the broker that a request must go to.

use fencepost_protocol::messages::find_coordinator::FindCoordinatorRequest;

use super::Wire;
use crate::wait::until;

impl Wire {
    /// Connects to the leader of a partition.
    pub async fn to_leader(bootstrap: &str, topic: &str, partition: i32) -> Self {
        Role::Leader { topic, partition }.connect(bootstrap).await
    }

    /// Connects to the coordinator of a transactional id.
    pub async fn to_transaction_coordinator(bootstrap: &str, transactional_id: &str) -> Self {
        Role::TransactionCoordinator(transactional_id).connect(bootstrap).await
    }

    /// Connects to the coordinator of a group.
    pub async fn to_group_coordinator(bootstrap: &str, group: &str) -> Self {
        Role::GroupCoordinator(group).connect(bootstrap).await
    }
}

/// A duty that one broker has at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role<'a> {
    Leader { topic: &'a str, partition: i32 },
    TransactionCoordinator(&'a str),
    GroupCoordinator(&'a str),
}

impl Role<'_> {
    /// Asks once who has the role, and returns that node's id and address.
    pub(crate) async fn holder(self, bootstrap: &str) -> Result<(i32, String), String> {
        let mut wire = Wire::try_connect(bootstrap).await.map_err(|error| error.to_string())?;
        let (key_type, key) = match self {
            Self::GroupCoordinator(group) => (0, group),
            Self::TransactionCoordinator(id) => (1, id),
            Self::Leader { topic, partition } => {
                let metadata = wire.metadata(&[topic]).await;
                let mut partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
                let leader = partitions.find(|found| found.partition_index == partition).map(|found| found.leader_id);
                let broker = metadata.brokers.iter().find(|broker| Some(broker.node_id) == leader);
                let broker = broker.ok_or_else(|| format!("{:?}", metadata.topics))?;
                return Ok((broker.node_id, format!("{}:{}", broker.host, broker.port)));
            }
        };
        let found = wire.call(2, &FindCoordinatorRequest::default().key_type(key_type).key(key)).await;
        let holder = (found.node_id, format!("{}:{}", found.host, found.port));
        found.error.is_ok().then_some(holder).ok_or_else(|| found.error.to_string())
    }

    async fn connect(self, bootstrap: &str) -> Wire {
        until(format!("a connection to {self:?}"), || async {
            let (_, address) = self.holder(bootstrap).await?;
            Wire::try_connect(&address).await.map_err(|error| format!("{address}: {error}"))
        })
        .await
    }
}
