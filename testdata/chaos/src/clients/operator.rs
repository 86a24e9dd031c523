//! An operator who looks for stuck transactions all through the storm, and applies each repair that needs no judgement.
//!
//! A lost marker whose transactional id never writes to that partition again is left to them. They also meet deposed
//! brokers and live transactions, where a wrong verdict would tear a transaction.

use std::time::Duration;

use fencepost_admin::{Admin, Scan, Verdict};
use fencepost_client::Client;
use tokio::time::sleep;

use super::line::{ask, phase};
use crate::plan::Phase;

const PAUSE: Duration = Duration::from_millis(500);

/// How many scans after the storm may still find something, before that counts as a fault.
const LAST_SCANS: usize = 20;

/// Ends once the storm is over and nothing is stuck.
pub(super) async fn run(client: &Client) {
    let admin = Admin::new(client);
    while phase() == Phase::Storm {
        scan_and_repair(&admin).await;
        sleep(PAUSE).await;
    }
    let mut left = Vec::new();
    for _ in 0..LAST_SCANS {
        left = scan_and_repair(&admin).await;
        if left.is_empty() {
            return;
        }
        sleep(PAUSE).await;
    }
    ask(format_args!("fault the operator cannot clear {}", left.join("; ")));
}

/// Describes whatever was stuck, or could not be seen.
async fn scan_and_repair(admin: &Admin) -> Vec<String> {
    let diagnosis = match admin.diagnose(Scan::new()).await {
        Ok(diagnosis) => diagnosis,
        Err(error) => return vec![error.to_string()],
    };
    let mut found: Vec<_> = diagnosis.gaps().iter().map(ToString::to_string).collect();
    for blocker in diagnosis.blockers().iter().filter(|blocker| blocker.verdict() != Verdict::Open) {
        tracing::info!(?blocker, "stuck");
        found.push(format!("{blocker:?}"));
        let Some(repair) = blocker.repair() else { continue };
        match admin.repair(&repair).await {
            Ok(repaired) => drop(ask(format_args!("count repairs of {:?}", repaired.verdict()))),
            Err(error) => tracing::warn!(%error, "a repair failed"),
        }
    }
    found
}
