//! The task that keeps a subscribed consumer in its group. [`Membership`] decides, and this does.

mod coordinator;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use fencepost_protocol::Uuid;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(super) use topics::Interest;
use topics::Topics;

use super::handle::Shared;
use super::offsets::Offsets;
use super::state::{Change, Handover, Partition};
use crate::client::Internals;
use crate::error::{Compose, Error, ErrorKind, Result};
use crate::failures::Activity;
use crate::group::{Action, Answer, GroupSettings, Membership, Partitions};
use crate::jobs::Jobs;
use crate::runtime::{alarm, lock};
use crate::watch;
use coordinator::Line;
use topics::catalog;

/// How long the task of a dropped consumer tries to tell the coordinator.
const PARTING: Duration = Duration::from_secs(1);

/// Asks the task to leave the group by a deadline, and to say how that went.
pub(super) type Farewell = (Instant, oneshot::Sender<Result<()>>);

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) group: String,
    pub(super) settings: GroupSettings,
    pub(super) interest: Interest,
    pub(super) topics: Topics,
    /// Where each partition stops, if they do. One that is not here had nothing to read.
    pub(super) ends: Option<Offsets>,
}

/// However it ends, even with a runtime that never ran it, a waiting `recv` hears of it.
struct Member {
    shared: Arc<Shared>,
    line: Line,
    ends: Option<Offsets>,
}

enum Done {
    Asked(Answer, Instant),
    Released,
}

/// Starts the task, which ends when `farewell` is sent or dropped.
pub(super) fn start(shared: &Arc<Shared>, subscription: Subscription, farewell: oneshot::Receiver<Farewell>) {
    let Subscription { group, settings, interest, topics, ends } = subscription;
    let runtime = shared.client.runtime();
    let id = Uuid::from_bytes((u128::from(runtime.random()) << 64 | u128::from(runtime.random())).to_be_bytes());
    let member = Member { shared: shared.clone(), line: Line::new(&shared.client, &group), ends };
    runtime.spawn(shared.span(), async move {
        let mut membership = Membership::new(group, settings, catalog(&topics), id, Instant::now());
        let (publish, topics) = watch::channel(topics);
        let farewell = tokio::select! {
            biased;
            farewell = farewell => farewell.ok(),
            () = member.run(&mut membership, topics) => None,
            () = interest.follow(&member.shared.client, &publish) => None,
        };
        member.handover(|handover| handover.push(Change::Lose));
        let deadline = farewell.as_ref().map_or(Instant::now() + PARTING, |(deadline, _)| *deadline);
        let left = match membership.leave(None) {
            Some(question) => Some(member.line.ask(question, Some(deadline)).await),
            None => None,
        };
        if let Some((_, reply)) = farewell {
            drop(reply.send(if let Some(Answer::Left(result)) = left { result } else { Ok(()) }));
        }
    });
}

impl Member {
    async fn run(&self, membership: &mut Membership, mut topics: watch::Receiver<Topics>) {
        let mut jobs = Jobs::default();
        loop {
            let (read_at, now) = (self.handover(|handover| handover.read_at), Instant::now());
            for action in membership.actions(read_at, now) {
                match action {
                    Action::Ask(question) => {
                        jobs.push(async move { Done::Asked(self.line.ask(*question, None).await, now) });
                    }
                    Action::Forget => jobs = Jobs::default(),
                    Action::Refresh => drop(self.shared.client.cluster().request_refresh()),
                    Action::Identify(member) => self.handover(|handover| handover.member = Some(member)),
                    Action::Assign(partitions) => {
                        tracing::info!(?partitions, "the group assigns partitions");
                        self.hand(Change::Assign(self.open(partitions)));
                    }
                    Action::Revoke(partitions) => {
                        tracing::info!(?partitions, "the group takes partitions back");
                        self.hand(Change::Revoke(partitions));
                    }
                    Action::Lose(cause) => {
                        if let Some(cause) = cause {
                            self.reported("the partitions are lost", Error::new(ErrorKind::Broker, cause));
                        }
                        self.hand(Change::Lose);
                    }
                    Action::Report(error) => {
                        let error = self.reported("the member tries again", error);
                        lock(&self.shared.state).report(error);
                    }
                    Action::Fail(error) => {
                        let error = self.reported("the member gives up", error);
                        self.handover(|handover| handover.failure = Some(error));
                    }
                }
            }
            self.handover(|handover| handover.lease = membership.lease());
            if let Some(slots) = self.handover(Handover::take_release) {
                jobs.push(self.release(slots));
            }
            self.shared.wake_reader();
            tokio::select! {
                biased;
                Some(done) = jobs.next() => match done {
                    Done::Asked(answer, sent) => membership.answered(answer, sent),
                    Done::Released => membership.released(),
                },
                () = self.shared.released.notified() => {}
                Ok(()) = topics.changed() => membership.surveyed(catalog(&topics.borrow()), &self.line.described()),
                () = alarm(membership.deadline(read_at, now)) => {}
            }
        }
    }

    fn open(&self, partitions: Partitions) -> Vec<Partition> {
        let open = |(name, index): (String, i32)| {
            // The names are those of the subscription, and so valid.
            let topic = self.shared.client.cluster().track(&name).ok()?;
            let until = self.ends.as_ref().map(|ends| ends.get(&name, index).map_or(0, |end| end.next_offset()));
            Some(Partition::from_committed(topic, index, self.shared.config.start, until))
        };
        partitions.into_iter().filter_map(open).collect()
    }

    async fn release(&self, slots: Vec<usize>) -> Done {
        if !slots.is_empty() {
            self.shared.commit_automatically().await;
            // A commit that a handle has begun still needs the marks and the generation.
            let _turn = self.shared.committing.lock().await;
            lock(&self.shared.state).remove(&slots);
        }
        Done::Released
    }

    /// Names the group in the error, and tells those who watch for failures.
    fn reported(&self, what: &str, error: Error) -> Error {
        let error = self.line.blame(error);
        self.shared.client.report(Activity::Joining, what, &error);
        error
    }

    fn hand(&self, change: Change) {
        self.handover(|handover| handover.push(change));
    }

    fn handover<T>(&self, change: impl FnOnce(&mut Handover) -> T) -> T {
        change(lock(&self.shared.state).handover.as_mut().expect("a subscribed consumer has a handover"))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.handover(|handover| {
            handover.push(Change::Lose);
            handover.failure.get_or_insert_with(|| Error::closed("consumer"));
        });
        self.shared.wake_reader();
    }
}
