//! An open stream to a broker, and requests that have it to themselves: those of the handshake and of a login.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fencepost_protocol::frame::{Frame, decode_response, encode_request};
use fencepost_protocol::{ApiKey, Request, Response};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{sleep_until, timeout};

use super::dial::Stream;
use super::fault::Fault;
use super::reader::FrameReader;
use super::{Address, Network};
use crate::error::Result;

/// What a broker speaks.
#[derive(Clone, Default)]
pub(super) struct Versions(pub(super) Arc<BTreeMap<ApiKey, RangeInclusive<i16>>>);

impl Versions {
    /// The highest version of `R` in `wanted` that both sides speak.
    pub(super) fn highest<R: Request>(&self, wanted: RangeInclusive<i16>, address: &Address) -> Result<i16> {
        let shared = self.0.get(&R::KEY).and_then(|theirs| {
            let lowest = *theirs.start().max(R::VERSIONS.start()).max(wanted.start());
            let highest = *theirs.end().min(R::VERSIONS.end()).min(wanted.end());
            (lowest <= highest).then_some(highest)
        });
        shared.ok_or_else(|| Fault::Version { address: address.clone(), api: R::KEY }.into())
    }
}

pub(crate) struct Line {
    pub(super) network: Arc<Network>,
    pub(super) address: Address,
    pub(super) versions: Versions,
    /// The `FinalizedFeaturesEpoch` of the handshake, or -1.
    pub(super) features_epoch: i64,
    pub(super) reader: FrameReader<ReadHalf<Stream>>,
    pub(super) writer: WriteHalf<Stream>,
    /// It counts down, away from the ids of pipelined requests.
    correlation_id: i32,
}

impl Line {
    pub(super) fn new(stream: Stream, network: &Arc<Network>, address: &Address) -> Self {
        let (read, writer) = tokio::io::split(stream);
        Self {
            network: network.clone(),
            address: address.clone(),
            versions: Versions::default(),
            features_epoch: -1,
            reader: FrameReader::new(read, address.clone(), network.settings.max_reply_bytes),
            writer,
            correlation_id: 0,
        }
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn version<R: Request>(&self, wanted: RangeInclusive<i16>) -> Result<i16> {
        self.versions.highest::<R>(wanted, &self.address)
    }

    /// One request and its reply. No other may be outstanding, and after an error the line is of no more use.
    pub(crate) async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        Ok(self.exchange(request, version).await?)
    }

    pub(super) async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Fault> {
        self.correlation_id = (self.correlation_id - 1) & i32::MAX;
        let (address, id, after) = (self.address.clone(), self.correlation_id, self.network.settings.request_timeout);
        let frame = encode_request(request, version, id, &self.network.settings.client_id)
            .map_err(|source| Fault::Encode { source })?;
        if let Some(until) = self.network.throttled_until(&address) {
            sleep_until(until).await;
        }
        tracing::trace!(broker = %address, api = %R::KEY, version, correlation_id = id, "request");
        let Ok(reply) = timeout(after, self.round_trip(frame)).await else {
            return Err(Fault::Silent { address, api: R::KEY, after });
        };
        let reply = reply?;
        if !reply.starts_with(&id.to_be_bytes()) {
            return Err(Fault::Unasked { address });
        }
        let (_, response) = decode_response::<R>(reply, version).map_err(|source| Fault::Decode { address, source })?;
        if response.throttle_ms() > 0 {
            self.network.throttle(&self.address, Duration::from_millis(response.throttle_ms() as u64));
        }
        Ok(response)
    }

    async fn round_trip(&mut self, frame: Frame) -> Result<Bytes, Fault> {
        let written = write_out(&mut self.writer, &mut Some(frame)).await;
        // A peer that has hung up may have left its reason to be read.
        let reply = self.reader.next().await?;
        written.map(|()| reply).map_err(|source| Fault::Lost { address: self.address.clone(), source })
    }
}

/// Writes the rest of the frame, and never ends without one. Cancelling loses nothing.
pub(super) async fn write_out(stream: &mut WriteHalf<Stream>, frame: &mut Option<Frame>) -> io::Result<()> {
    let Some(frame) = frame else { return std::future::pending().await };
    while frame.has_remaining() {
        if stream.write_buf(frame).await? == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    stream.flush().await
}
