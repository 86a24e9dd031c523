//! Turns each request into calls on the cluster, and their outcomes into a response.

mod classic_group;
mod configs;
mod consumer_group;
mod fetch;
mod leader_epoch;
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
use fencepost_protocol::{ApiKey, ErrorCode, Request, Response, messages};

use crate::cluster::{Cluster, Millis};

/// The circumstances of a request.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) node: i32,
    pub(crate) version: i16,
    pub(crate) received_at: Millis,
    pub(crate) client_id: Option<String>,
    /// The request's length in bytes.
    pub(crate) size: usize,
    /// The answer that a fault has chosen.
    pub(crate) refusal: Option<ErrorCode>,
}

impl Call {
    /// Every handler asks this before it changes anything, at the place where its response carries an error.
    fn admitted(&self) -> Result<(), ErrorCode> {
        self.refusal.map_or(Ok(()), Err)
    }

    fn check_node(&self, cluster: &Cluster) -> io::Result<()> {
        if cluster.is_reachable(self.node) { Ok(()) } else { Err(io::ErrorKind::ConnectionAborted.into()) }
    }
}

/// A response, ready to be sent.
#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) frame: Frame,
    /// How long the connection is then left unread.
    pub(crate) throttle_ms: i32,
}

pub(crate) enum Step {
    Done(Reply),
    /// Ask for the reply now, and again whenever the cluster changes.
    Held(Resume),
}

/// Ends with the reply, if the request takes one.
type Resume = Box<dyn FnMut(&mut Cluster) -> io::Result<Progress<Option<Reply>>> + Send>;

pub(crate) enum Progress<T> {
    Ready(T),
    /// With the time at which to ask again, even if nothing has changed.
    Waiting(Option<Millis>),
}

/// A request whose answer may have to wait.
trait Hold: Request + 'static {
    type Held: Send + 'static;

    /// Applies it, once.
    fn begin(self, cluster: &mut Cluster, call: &Call) -> Self::Held;

    /// Changes nothing while it waits.
    fn resume(held: &Self::Held, cluster: &mut Cluster, call: &Call) -> Progress<Self::Response>;

    /// Whether the response is sent. An error closes the connection.
    fn is_answered(_held: &Self::Held, _response: &Self::Response) -> io::Result<bool> {
        Ok(true)
    }
}

/// A request that is answered at once.
trait Serve: Request {
    const SERVED: RangeInclusive<i16> = Self::VERSIONS;

    fn serve(&self, cluster: &mut Cluster, call: &Call) -> Self::Response;
}

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    run: fn(&mut Cluster, &Call, Bytes) -> io::Result<Step>,
}

const fn api<R: Serve>() -> Api {
    Api { key: R::KEY, versions: R::SERVED, run: run::<R> }
}

const fn held<R: Hold>() -> Api {
    Api { key: R::KEY, versions: R::VERSIONS, run: hold::<R> }
}

/// What is served, and so what is advertised.
const APIS: &[Api] = &[
    held::<messages::produce::ProduceRequest>(),
    held::<messages::fetch::FetchRequest>(),
    api::<messages::list_offsets::ListOffsetsRequest>(),
    api::<messages::metadata::MetadataRequest>(),
    api::<messages::offset_commit::OffsetCommitRequest>(),
    api::<messages::offset_fetch::OffsetFetchRequest>(),
    api::<messages::find_coordinator::FindCoordinatorRequest>(),
    held::<messages::join_group::JoinGroupRequest>(),
    api::<messages::heartbeat::HeartbeatRequest>(),
    api::<messages::leave_group::LeaveGroupRequest>(),
    held::<messages::sync_group::SyncGroupRequest>(),
    api::<messages::list_groups::ListGroupsRequest>(),
    api::<messages::api_versions::ApiVersionsRequest>(),
    api::<messages::create_topics::CreateTopicsRequest>(),
    api::<messages::delete_topics::DeleteTopicsRequest>(),
    api::<messages::delete_records::DeleteRecordsRequest>(),
    api::<messages::init_producer_id::InitProducerIdRequest>(),
    api::<messages::offset_for_leader_epoch::OffsetForLeaderEpochRequest>(),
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
    api::<messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest>(),
];

/// These time out at a deposed node.
const NEED_THE_CONTROLLER: [ApiKey; 5] = [
    ApiKey::CREATE_TOPICS,
    ApiKey::DELETE_TOPICS,
    ApiKey::CREATE_PARTITIONS,
    ApiKey::INCREMENTAL_ALTER_CONFIGS,
    ApiKey::DELETE_RECORDS,
];

/// An error closes the connection.
pub(crate) fn dispatch(cluster: &mut Cluster, call: &Call, header: &RequestHeader, body: Bytes) -> io::Result<Step> {
    call.check_node(cluster)?;
    match APIS.iter().find(|api| api.key == header.api_key && api.versions.contains(&header.version)) {
        Some(api) => (api.run)(cluster, call, body),
        None if header.api_key == ApiKey::API_VERSIONS => versions::refuse_version(header.correlation_id),
        None => Err(invalid(format!("the embedded broker does not serve {} v{}", header.api_key, header.version))),
    }
}

fn run<R: Serve>(cluster: &mut Cluster, call: &Call, body: Bytes) -> io::Result<Step> {
    let (header, request) = frame::decode_request::<R>(body).map_err(invalid)?;
    let cluster = state_for(R::KEY, cluster, call.node);
    let mut call = call.clone();
    if cluster.is_stale && NEED_THE_CONTROLLER.contains(&R::KEY) {
        call.refusal.get_or_insert(ErrorCode::REQUEST_TIMED_OUT);
    }
    let reply = encode::<R>(&request.serve(cluster, &call), &header)?;
    let Some(wait) = cluster.replication_wait.take() else { return Ok(Step::Done(reply)) };
    let until = call.received_at + wait;
    Ok(Step::Held(Box::new(move |cluster| {
        call.check_node(cluster)?;
        let waits = cluster.is_deposed(call.node) && cluster.now < until;
        Ok(if waits { Progress::Waiting(Some(until)) } else { Progress::Ready(Some(reply.clone())) })
    })))
}

fn hold<R: Hold>(cluster: &mut Cluster, call: &Call, body: Bytes) -> io::Result<Step> {
    let (header, request) = frame::decode_request::<R>(body).map_err(invalid)?;
    let cluster = state_for(R::KEY, cluster, call.node);
    let held = request.begin(cluster, call);
    cluster.replication_wait = None;
    let call = call.clone();
    Ok(Step::Held(Box::new(move |cluster| {
        call.check_node(cluster)?;
        let response = match R::resume(&held, state_for(R::KEY, cluster, call.node), &call) {
            Progress::Waiting(until) => return Ok(Progress::Waiting(until)),
            Progress::Ready(response) => response,
        };
        R::is_answered(&held, &response)?.then(|| encode::<R>(&response, &header)).transpose().map(Progress::Ready)
    })))
}

/// What a request is served from. The two that write to a partition may change the true log even at a deposed node.
fn state_for(api: ApiKey, cluster: &mut Cluster, node: i32) -> &mut Cluster {
    if matches!(api, ApiKey::PRODUCE | ApiKey::WRITE_TXN_MARKERS) { cluster } else { cluster.seen_by_mut(node) }
}

fn encode<R: Request>(response: &R::Response, header: &RequestHeader) -> io::Result<Reply> {
    let frame = frame::encode_response::<R>(response, header.version, header.correlation_id).map_err(invalid)?;
    Ok(Reply { frame, throttle_ms: response.throttle_ms() })
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn code<T>(outcome: &Result<T, ErrorCode>) -> ErrorCode {
    outcome.as_ref().err().copied().unwrap_or(ErrorCode::NONE)
}
