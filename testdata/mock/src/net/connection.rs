//! One connection: a request is read, met by its fault and answered before the next is read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fencepost_protocol::frame::{self, RequestHeader};
use fencepost_protocol::{ApiKey, ErrorCode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::Shared;
use crate::Fault;
use crate::api::{self, Call, Progress, Reply, Step};

/// Kafka's `socket.request.max.bytes`.
const MAX_PRODUCE_BYTES: usize = 100 << 20;
/// Other requests are lists of small things, which take many times their size once decoded.
const MAX_REQUEST_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct Arrival {
    node: i32,
    header: RequestHeader,
    body: Bytes,
}

pub(super) async fn serve(shared: Arc<Shared>, node: i32, mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let error = loop {
        if let Err(error) = serve_one(&shared, node, &mut stream).await {
            break error;
        }
    };
    if error.kind() == io::ErrorKind::InvalidData {
        tracing::warn!(node, %error, "closing a connection");
    }
}

async fn serve_one(
    shared: &Arc<Shared>,
    node: i32,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<()> {
    let body = read_request(stream).await?;
    let arrival = Arrival { node, header: frame::peek_request(&body).map_err(api::invalid)?, body };
    let fault = shared.rules().strike(node, &arrival.header);
    tracing::trace!(node, api = %arrival.header.api_key, version = arrival.header.version, ?fault, "request");
    let cut = || Err(io::ErrorKind::ConnectionAborted.into());

    match fault {
        Some(Fault::LoseRequest) => return cut(),
        Some(Fault::StrandRequest(delay)) => {
            arrive_later(shared, arrival, delay);
            return cut();
        }
        Some(Fault::DelayRequest(delay)) => sleep(delay).await,
        Some(Fault::FailAfter(_)) => drop(answer(shared, &arrival, None).await?),
        _ => {}
    }
    let refusal = match fault {
        Some(Fault::Refuse(code) | Fault::FailAfter(code)) => Some(code),
        _ => None,
    };
    let mut replies = Vec::from_iter(answer(shared, &arrival, refusal).await?);
    match fault {
        Some(Fault::LoseReply) => return cut(),
        Some(Fault::DelayReply(delay)) => sleep(delay).await,
        Some(Fault::RepeatRequest(delay)) => arrive_later(shared, arrival, delay),
        Some(Fault::RepeatReply) => replies.extend_from_within(..),
        _ => {}
    }
    for mut reply in replies {
        stream.write_all_buf(&mut reply.frame).await?;
        if let Ok(throttle @ 1..) = u64::try_from(reply.throttle_ms) {
            sleep(Duration::from_millis(throttle)).await;
        }
    }
    Ok(())
}

/// The buffer grows with the bytes that come, and not with the length that is claimed.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = stream.read_u32().await? as usize;
    let out_of_range = |limit| api::invalid(format!("a request claims {length} bytes, and may have 10 to {limit}"));
    if !(10..=MAX_PRODUCE_BYTES).contains(&length) {
        return Err(out_of_range(MAX_PRODUCE_BYTES));
    }
    let key = stream.read_i16().await?;
    if length > MAX_REQUEST_BYTES && ApiKey::new(key) != ApiKey::PRODUCE {
        return Err(out_of_range(MAX_REQUEST_BYTES));
    }
    let mut body = Vec::with_capacity(length.min(64 << 10));
    body.extend(key.to_be_bytes());
    stream.take(length as u64 - 2).read_to_end(&mut body).await?;
    if body.len() < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(body.into()) }
}

async fn answer(shared: &Shared, arrival: &Arrival, refusal: Option<ErrorCode>) -> io::Result<Option<Reply>> {
    let Arrival { node, header, body } = arrival;
    let call = Call {
        node: *node,
        version: header.version,
        received_at: shared.read(|cluster| cluster.now),
        client_id: header.client_id.clone(),
        size: body.len(),
        refusal,
    };
    let mut resume = match shared.change(|cluster| api::dispatch(cluster, &call, header, body.clone()))? {
        Step::Done(reply) => return Ok(Some(reply)),
        Step::Held(resume) => resume,
    };
    loop {
        let changed = shared.changed.notified();
        let progress = resume(&mut shared.cluster());
        if !matches!(progress, Ok(Progress::Waiting(_))) {
            shared.changed.notify_waiters();
        }
        match progress? {
            Progress::Ready(reply) => return Ok(reply),
            Progress::Waiting(Some(deadline)) => shared.wait(changed, deadline).await,
            Progress::Waiting(None) => changed.await,
        }
    }
}

/// The request is in the network, so it outlives its connection and a restart of its node, though not its cluster.
fn arrive_later(shared: &Arc<Shared>, arrival: Arrival, delay: Duration) {
    let owned = shared.clone();
    let cluster_id = shared.read(|cluster| cluster.id);
    shared.spawn(None, async move {
        sleep(delay).await;
        if owned.read(|cluster| cluster.id) != cluster_id {
            return;
        }
        if let Err(error) = answer(&owned, &arrival, None).await {
            tracing::debug!(node = arrival.node, %error, "a late request was not served");
        }
    });
}
