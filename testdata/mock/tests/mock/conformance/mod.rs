//! Each case sends raw requests and writes the answers down. Apache Kafka's list and the embedded broker's must be equal.

mod admin;
mod classic;
mod consumer;
mod coordinator;
mod failures;
mod last_epoch;
mod offsets;
mod probe;
mod reading;
mod sessions;
mod writing;

use fencepost_harness::{Cluster, Flavor};
use fencepost_mock::{Broker, BrokerBuilder};
use tokio::sync::RwLock;

use self::probe::Probe;

/// Kafka puts many transactions in one request of its own, so one case can change another's answers. A case takes this
/// for writing, and has the brokers to itself, if:
///
/// - it has a marker refused, which drops the other markers of that request;
/// - it writes to a partition that is not added. All writes that are verified together are refused with the code that
///   suits the version of the first.
static BROKERS: RwLock<()> = RwLock::const_new(());

/// Makes a test of each case, which runs at `transaction.version` 2 and 1.
macro_rules! conform {
    ($($(#[$doc:meta])* async fn $name:ident($probe:ident) $body:block)+) => {$(
        $(#[$doc])*
        #[fencepost_harness::test]
        async fn $name() {
            let _shared = super::BROKERS.read().await;
            super::at_both_levels(async |$probe| $body).await;
        }
    )+};
}
use conform;

async fn alone(case: impl AsyncFn(&mut Probe)) {
    let _alone = BROKERS.write().await;
    at_both_levels(case).await;
}

async fn at_both_levels(case: impl AsyncFn(&mut Probe)) {
    let at = async |flavor: Flavor| {
        let mock = Broker::builder().transaction_version(flavor.transaction_version().unwrap());
        differences(Cluster::shared(flavor).await, mock, &case).await
    };
    let (two, one) = tokio::join!(at(Flavor::V2), at(Flavor::V1));
    assert!(two.is_empty() && one.is_empty(), "\nat level 2:\n{two}\nat level 1:\n{one}");
}

async fn differences(kafka: &Cluster, mock: BrokerBuilder, case: impl AsyncFn(&mut Probe)) -> String {
    let mock = mock.listen().unwrap();
    let mut lists = Vec::new();
    for bootstrap in [kafka.bootstrap(), mock.bootstrap()] {
        let mut probe = Probe::connect(bootstrap).await;
        case(&mut probe).await;
        lists.push(probe.into_answers());
    }
    compare(&lists[0], &lists[1])
}

/// Lists the answers of Kafka that the embedded broker gives otherwise.
fn compare(theirs: &[String], ours: &[String]) -> String {
    assert!(!theirs.is_empty(), "the case wrote nothing down");
    assert_eq!(theirs.len(), ours.len(), "Kafka: {theirs:#?}\nembedded: {ours:#?}");
    // For `--nocapture`, which then shows what Kafka does.
    println!("{}\n", theirs.join("\n"));
    let differing = theirs.iter().zip(ours).filter(|(theirs, ours)| theirs != ours);
    differing.map(|(theirs, ours)| format!("   Kafka  {theirs}\nembedded  {ours}\n")).collect()
}
