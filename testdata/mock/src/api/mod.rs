//! Turns each request into calls on the cluster, and their outcomes into a response.

mod configs;
mod fetch;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod produce;
mod repair;
mod topics;
mod transactions;
mod versions;

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use fencepost_protocol::frame::{self, Frame, RequestHeader};
use fencepost_protocol::{ApiKey, ErrorCode, Request, messages};

use crate::cluster::{Cluster, Millis};

/// The circumstances of a request.
pub(crate) struct Call {
    pub(crate) node: i32,
    pub(crate) version: i16,
    pub(crate) received_at: Millis,
    /// The answer that a fault has chosen.
    pub(crate) refusal: Option<ErrorCode>,
}

impl Call {
    /// Every handler asks this before it changes anything, at the place where its response carries an error.
    fn admitted(&self) -> Result<(), ErrorCode> {
        self.refusal.map_or(Ok(()), Err)
    }
}

pub(crate) enum Step {
    /// With the reply, if the request takes one.
    Done(Option<Frame>),
    /// Nothing was applied. Dispatch it again at this time, or when the cluster changes.
    WaitUntil(Millis),
}

trait Serve: Request {
    const SERVED: RangeInclusive<i16> = Self::VERSIONS;

    /// Until when the request is held, unless the cluster changes first.
    fn held_until(&self, _cluster: &Cluster, _call: &Call) -> Option<Millis> {
        None
    }

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> Self::Response;

    /// Whether the response is sent. An error closes the connection.
    fn is_answered(&self, _response: &Self::Response) -> io::Result<bool> {
        Ok(true)
    }
}

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    run: fn(&mut Cluster, &Call, Bytes) -> io::Result<Step>,
}

const fn api<R: Serve>() -> Api {
    Api { key: R::KEY, versions: R::SERVED, run: run::<R> }
}

/// What is served, and so what is advertised.
const APIS: &[Api] = &[
    api::<messages::produce::ProduceRequest>(),
    api::<messages::fetch::FetchRequest>(),
    api::<messages::list_offsets::ListOffsetsRequest>(),
    api::<messages::metadata::MetadataRequest>(),
    api::<messages::offset_commit::OffsetCommitRequest>(),
    api::<messages::offset_fetch::OffsetFetchRequest>(),
    api::<messages::find_coordinator::FindCoordinatorRequest>(),
    api::<messages::list_groups::ListGroupsRequest>(),
    api::<messages::api_versions::ApiVersionsRequest>(),
    api::<messages::create_topics::CreateTopicsRequest>(),
    api::<messages::delete_topics::DeleteTopicsRequest>(),
    api::<messages::delete_records::DeleteRecordsRequest>(),
    api::<messages::init_producer_id::InitProducerIdRequest>(),
    api::<messages::add_partitions_to_txn::AddPartitionsToTxnRequest>(),
    api::<messages::add_offsets_to_txn::AddOffsetsToTxnRequest>(),
    api::<messages::end_txn::EndTxnRequest>(),
    api::<messages::write_txn_markers::WriteTxnMarkersRequest>(),
    api::<messages::txn_offset_commit::TxnOffsetCommitRequest>(),
    api::<messages::describe_configs::DescribeConfigsRequest>(),
    api::<messages::create_partitions::CreatePartitionsRequest>(),
    api::<messages::incremental_alter_configs::IncrementalAlterConfigsRequest>(),
    api::<messages::describe_cluster::DescribeClusterRequest>(),
    api::<messages::describe_producers::DescribeProducersRequest>(),
    api::<messages::describe_transactions::DescribeTransactionsRequest>(),
    api::<messages::list_transactions::ListTransactionsRequest>(),
];

/// An error closes the connection.
pub(crate) fn dispatch(cluster: &mut Cluster, call: &Call, header: &RequestHeader, body: Bytes) -> io::Result<Step> {
    if !cluster.is_running(call.node) {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    match APIS.iter().find(|api| api.key == header.api_key && api.versions.contains(&header.version)) {
        Some(api) => (api.run)(cluster, call, body),
        None if header.api_key == ApiKey::API_VERSIONS => versions::refuse_version(header.correlation_id),
        None => Err(invalid(format!("the embedded broker does not serve {} v{}", header.api_key, header.version))),
    }
}

fn run<R: Serve>(cluster: &mut Cluster, call: &Call, body: Bytes) -> io::Result<Step> {
    let (header, request) = frame::decode_request::<R>(body).map_err(invalid)?;
    if let Some(until) = request.held_until(cluster, call).filter(|&at| call.refusal.is_none() && at > cluster.now) {
        return Ok(Step::WaitUntil(until));
    }
    let response = request.serve(cluster, call);
    let reply = || frame::encode_response::<R>(&response, call.version, header.correlation_id).map_err(invalid);
    request.is_answered(&response)?.then(reply).transpose().map(Step::Done)
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn code<T>(outcome: &Result<T, ErrorCode>) -> ErrorCode {
    outcome.as_ref().err().copied().unwrap_or(ErrorCode::NONE)
}
