//! Fencing many ids.

use std::time::Duration;

use fencepost_client::ErrorClass;
use fencepost_client::seam::request::fence;
use fencepost_mock::{ApiKey, Broker, Fault};

use super::{TIMEOUT, connect};

fn ids(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("worker-{number}")).collect()
}

#[tokio::test(start_paused = true)]
async fn each_id_has_its_own_deadline() {
    let broker = Broker::builder().in_memory().unwrap();
    let client = connect(&broker).await;
    // Four connections serve 40 ids a second, so all of them take several times the client's timeout.
    broker.on(ApiKey::INIT_PRODUCER_ID).always().inject(Fault::DelayReply(Duration::from_millis(100)));
    let results = fence(&client, &ids(2500)).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 2500);
}

#[tokio::test(start_paused = true)]
async fn a_silent_coordinator_does_not_get_a_timeout_for_each_of_its_ids() {
    let broker = Broker::builder().nodes(2).in_memory().unwrap();
    let client = connect(&broker).await;
    broker.on(ApiKey::INIT_PRODUCER_ID).node(2).always().inject(Fault::DelayRequest(TIMEOUT * 100));
    let ids = ids(2000);
    let results = fence(&client, &ids).await;
    let mut classes = Vec::new();
    for (id, result) in ids.iter().zip(results) {
        assert_eq!(result.is_ok(), broker.transaction_coordinator(id) == Some(1), "{id}: {result:?}");
        classes.extend(result.err().map(|error| error.class()));
    }
    let in_doubt = classes.iter().filter(|class| **class == ErrorClass::OutcomeUnknown).count();
    let unsent = classes.iter().filter(|class| **class == ErrorClass::Retriable).count();
    assert!((1..=128).contains(&in_doubt) && in_doubt + unsent == classes.len(), "{in_doubt} and {unsent}");
}
