//! What each broker says about a topic, which lags behind the controller.

use fencepost_client::seam::request::{Call, Deadline, Retries, Route, topic_metadata};
use fencepost_client::seam::{Compose, Internals, side_by_side};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Result};
use fencepost_protocol::messages::metadata::MetadataResponseTopic;
use snafu::Snafu;

#[derive(Debug, Snafu)]
enum Lagging {
    #[snafu(display("broker {node} does not show the change yet"))]
    Behind { node: i32 },
    #[snafu(display("the brokers' metadata differs"))]
    Differs,
    #[snafu(display("the change was accepted, but not every broker shows it"))]
    Unconfirmed,
}

/// Waits until every live broker has the same view of a topic, and `is_ready` accepts it.
pub(super) async fn agreed_view(
    client: &Client,
    deadline: Deadline,
    topic: &str,
    is_ready: impl Fn(&MetadataResponseTopic) -> bool,
) -> Result<MetadataResponseTopic> {
    let mut retries = Retries::new(client, deadline);
    loop {
        // A broker that has just died stays listed for a while, so one round does not get all the time.
        let round_ends = deadline.capped(client.settings().request_timeout);
        let nodes: Vec<_> = client.cluster().brokers().into_keys().collect();
        let asking = nodes.iter().map(|node| async move {
            topic_metadata(&mut Call::new(client).until(round_ends), Route::Broker(*node), topic).await
        });
        let answers = side_by_side(usize::MAX, asking.collect()).await;
        let views = nodes.into_iter().zip(answers).map(|(node, answer)| match answer {
            Ok(view) if !is_ready(&view) => Err(behind(node)),
            answer => answer,
        });
        match views.collect::<Result<Vec<_>>>().and_then(common) {
            Ok(view) => return Ok(view),
            Err(error) => retries.pause(error).await?,
        }
    }
}

fn common(mut views: Vec<MetadataResponseTopic>) -> Result<MetadataResponseTopic> {
    let layout = |view: &MetadataResponseTopic| {
        (view.error, view.topic_id, view.partitions.iter().map(|partition| partition.leader_id).collect::<Vec<_>>())
    };
    let last = views.pop().filter(|last| views.iter().all(|view| layout(view) == layout(last)));
    last.ok_or_else(|| retriable(Lagging::Differs))
}

/// The error of a change that the controller has accepted, and that not every broker shows.
pub(super) fn unconfirmed(error: Error) -> Error {
    Error::new(error.kind(), Lagging::Unconfirmed).because(error).classed(ErrorClass::OutcomeUnknown)
}

pub(super) fn behind(node: i32) -> Error {
    retriable(Lagging::Behind { node })
}

fn retriable(cause: Lagging) -> Error {
    Error::new(ErrorKind::Broker, cause).classed(ErrorClass::Retriable)
}
