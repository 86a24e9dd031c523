//! Getting a marker into a partition without tearing the owner's next transaction, and confirming it.

use fencepost_client::seam::request::{
    Call, Coordinator, Deadline, DescribeProducers, FanOut, Marker, MarkerResult, Poller, Route, add_group_request,
    add_partitions_request, added_partitions, describe_transaction, end_txn_request, fence, left_out,
    try_init_producer_id, unless_refused, write_txn_marker,
};
use fencepost_client::seam::{Compose, Identity};
use fencepost_client::{Client, Error, ErrorClass, ErrorKind, Outcome, Result};
use snafu::Snafu;

use super::guard::{Fencing, Objection};
use super::{Blocker, OFFSETS_TOPIC, evidence};
use crate::ActiveProducer;

#[derive(Debug, Snafu)]
enum Unrepaired {
    #[snafu(display("another marker came first, and it is {outcome}"))]
    Overtaken { outcome: Outcome },
    #[snafu(display("it is not known how it has ended, or whether; diagnose again"))]
    Unconfirmed,
    #[snafu(display("its producer wrote to the partition before the fence; diagnose again"))]
    WroteMeanwhile,
    #[snafu(display("its owner is fenced now, but no marker was written"))]
    AfterFence,
}

/// Ends a blocker that has just been diagnosed. `Ok` means that the log shows it ended as asked.
pub(super) async fn end(fan_out: &FanOut<'_>, blocker: &Blocker, commit: bool, fencing: Fencing) -> Result<()> {
    let fenced = fence_owner(fan_out, blocker, fencing).await?;
    let doubt = match send(fan_out, blocker, commit, fenced).await {
        Ok(doubt) => doubt,
        Err(error) => {
            // The owner's own marker brings a newer producer epoch or coordinator epoch, for which this one is refused.
            if let Ok(Some(marker)) = evidence::marker_after(fan_out.client, blocker).await {
                return expect(commit, marker.is_commit);
            }
            return Err(if fenced.is_some() { after_fence(error) } else { error });
        }
    };

    // A marker for the wrong producer is answered with success too, and the owner's own may have come first. Only the
    // log tells how the transaction has ended.
    let confirming = async {
        match sample(fan_out, blocker).await? {
            Some(_) => Ok(None),
            None => evidence::marker_after(fan_out.client, blocker).await,
        }
    };
    let failure = match confirming.await {
        Ok(Some(marker)) => return expect(commit, marker.is_commit),
        result => result.err(),
    };
    let mut error = Error::new(ErrorKind::Transaction, Unrepaired::Unconfirmed);
    if let Some(cause) = doubt.or(failure) {
        error = error.because(cause);
    }
    Err(error.classed(ErrorClass::OutcomeUnknown).ended(Outcome::Unknown, ()))
}

/// The owner's new producer id and epoch, which no writer has, if it was fenced.
async fn fence_owner(fan_out: &FanOut<'_>, blocker: &Blocker, fencing: Fencing) -> Result<Option<Identity>> {
    let Some(id) = blocker.transactional_id().filter(|_| fencing != Fencing::No) else { return Ok(None) };
    let fenced = match fencing {
        Fencing::Always => fence(fan_out.client, &[id.to_owned()]).await.remove(0),
        _ => fence_if_unchanged(fan_out.client, blocker, id).await,
    };
    match (fenced, fencing) {
        (Ok(fenced), _) => Ok(Some(fenced)),
        (Err(error), Fencing::IfIdle { or_go_on }) if error.kind() == ErrorKind::Denied => {
            if or_go_on {
                Ok(None)
            } else {
                Err(Objection::MayNotFence.into_error().because(error))
            }
        }
        (Err(error), _) => Err(error),
    }
}

/// InitProducerId aborts whatever is open, and has no form that refuses instead. So each attempt directly follows a look
/// at the owner, on the same connection.
async fn fence_if_unchanged(client: &Client, blocker: &Blocker, id: &str) -> Result<Identity> {
    let coordinator = Coordinator::of_transaction(id);
    let mut call = Call::new(client).changes();
    loop {
        let described = describe_transaction(&mut Call::new(client), &coordinator).await?;
        let Some(owner) = described.filter(|now| Some(now) == blocker.owner()) else {
            // The change may be an earlier attempt's own doing, and the epoch that it gave is not known.
            if call.maybe_applied() {
                return fence(client, &[id.to_owned()]).await.remove(0);
            }
            return Err(Objection::OwnerChanged.into_error());
        };
        match try_init_producer_id(&mut call, &coordinator, owner.timeout(), None).await {
            Ok(fenced) => return Ok(fenced),
            Err(error) => call.retry(Route::Coordinator(&coordinator), error).await?,
        }
    }
}

/// The inner error leaves open whether the marker was written. After the outer one it was not.
async fn send(
    fan_out: &FanOut<'_>,
    blocker: &Blocker,
    commit: bool,
    fenced: Option<Identity>,
) -> Result<Option<Error>> {
    if fenced.is_some() && sample(fan_out, blocker).await? != Some(blocker.producer) {
        return Err(Error::new(ErrorKind::Transaction, Unrepaired::WroteMeanwhile));
    }
    let marker = Marker {
        partition: blocker.partition.clone(),
        producer: Identity { id: blocker.producer_id(), epoch: blocker.producer_epoch() },
        coordinator_epoch: blocker.producer.coordinator_epoch().unwrap_or(-1),
        commit,
    };
    let refusal = match write_txn_marker(fan_out, &marker).await {
        MarkerResult::Written => return Ok(None),
        MarkerResult::MaybeWritten(error) | MarkerResult::Unanswered(error) => return Ok(Some(error)),
        MarkerResult::NotWritten(error) => error,
    };
    // A commit never goes through the coordinator: a timeout or a new writer between the two requests would make it
    // write an abort marker over committed records.
    let is_barred = matches!(refusal.kind(), ErrorKind::Denied | ErrorKind::Unsupported);
    let Some(fenced) = fenced.filter(|_| is_barred && !commit) else { return Err(refusal) };
    let mut call = Call::new(fan_out.client).versions(0..=3).changes();
    match abort_through_coordinator(&mut call, blocker, fenced).await {
        Ok(()) => Ok(wait_until_ended(fan_out.client, blocker).await.err()),
        Err(error) if call.maybe_applied() => Ok(Some(error)),
        Err(error) => Err(error),
    }
}

/// Begins an empty transaction in the partition and aborts it, for which the coordinator writes a marker. It must be at
/// a new epoch: at the records' own, a commit from their writer or token would be accepted meanwhile.
async fn abort_through_coordinator(call: &mut Call<'_>, blocker: &Blocker, fenced: Identity) -> Result<()> {
    let id = blocker.transactional_id().unwrap_or_default();
    let coordinator = Coordinator::of_transaction(id);
    let route = Route::Coordinator(&coordinator);
    if let Some(group) = blocker.groups().first().filter(|_| blocker.topic() == OFFSETS_TOPIC) {
        call.ask(route, &add_group_request(id, fenced, group), |response| response.error).await?;
    } else {
        let request = add_partitions_request(id, fenced, std::slice::from_ref(&blocker.partition));
        call.ask_for(route, &request, |response| {
            let (_, _, code) = added_partitions(&response).next().ok_or_else(left_out)?;
            unless_refused(code, ())
        })
        .await?;
    }
    call.ask(route, &end_txn_request(id, fenced, false), |response| response.error).await.map(drop)
}

/// A coordinator answers before it writes its markers, and a leader shows one before it is replicated and can be read.
async fn wait_until_ended(client: &Client, blocker: &Blocker) -> Result<()> {
    let mut poller = Poller::new(client, Deadline::of(client));
    while evidence::marker_after(client, blocker).await?.is_none() && poller.wait().await {}
    Ok(())
}

/// The producer's state in the partition, if the blocker is still open there.
async fn sample(fan_out: &FanOut<'_>, blocker: &Blocker) -> Result<Option<ActiveProducer>> {
    let answers = fan_out.ask(&DescribeProducers { replica: None }, vec![blocker.partition.clone()]).await;
    let producers = answers.into_values().next().ok_or_else(left_out)??;
    Ok(producers.into_iter().find(|now| blocker.is_shown_by(now)))
}

fn expect(asked_to_commit: bool, committed: bool) -> Result<()> {
    if committed == asked_to_commit {
        return Ok(());
    }
    let outcome = if committed { Outcome::Committed } else { Outcome::Aborted };
    Err(Error::new(ErrorKind::Transaction, Unrepaired::Overtaken { outcome }).ended(outcome, ()))
}

fn after_fence(cause: Error) -> Error {
    Error::new(cause.kind(), Unrepaired::AfterFence).because(cause)
}
