//! Single requests, for the set-up and for a client that is not fencepost. No fault rule strikes them.

use std::time::Duration;

use fencepost_mock::{Broker, Fault};
use fencepost_protocol::messages::list_transactions::ListTransactionsRequest;
use fencepost_protocol::{Request, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::world::NODES;

const CLIENT_ID: &str = "foreign";

/// The oldest rule that strikes a request hides it from the others, so this must come before them.
pub(crate) fn shield(broker: &Broker) {
    broker.on_any().client_id(CLIENT_ID).always().inject(Fault::DelayReply(Duration::ZERO));
}

/// The ids that the nodes which answer know of.
pub(crate) async fn transactional_ids(broker: &Broker) -> Vec<String> {
    let mut ids = Vec::new();
    for node in 1..=NODES {
        let listed = ask(broker, Some(node), 0, &ListTransactionsRequest::default()).await;
        ids.extend(listed.into_iter().flat_map(|listed| listed.transaction_states).map(|state| state.transactional_id));
    }
    ids
}

/// Gives `None` if there is no such node, or if it does not answer.
pub(crate) async fn ask<R: Request>(
    broker: &Broker,
    node: Option<i32>,
    version: i16,
    request: &R,
) -> Option<R::Response> {
    let bootstrap = broker.bootstrap();
    let (host, port) = bootstrap.split(',').nth(node? as usize - 1)?.split_once(':')?;
    let mut stream = broker.connect(host, port.parse().ok()?).ok()?;
    let mut frame = frame::encode_request(request, version, 1, CLIENT_ID).expect("a valid request");
    stream.write_all_buf(&mut frame).await.ok()?;
    let mut body = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut body).await.ok()?;
    Some(frame::decode_response::<R>(body.into(), version).expect("a valid response").1)
}
