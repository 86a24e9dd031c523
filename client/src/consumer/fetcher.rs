//! The task that makes the requests that a consumer's state asks for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_protocol::ErrorCode;
use tokio::time::Instant;

use super::handle::Shared;
use super::leader::{Target, attempt};
use super::session::Session;
use super::state::{Lane, Order};
use super::{committed, epochs, fetch, watermarks};
use crate::client::Internals;
use crate::error::{Compose, Error, Result};
use crate::jobs::Jobs;
use crate::network::Links;
use crate::runtime::{alarm, lock, millis};

/// However it ends, even with a runtime that never ran it, a waiting `recv` hears of it.
struct Fetcher {
    shared: Arc<Shared>,
    polls: Links,
    catch_ups: Links,
    /// Those of the polls, by broker. One is taken out while its request is in flight.
    sessions: Mutex<BTreeMap<i32, Session>>,
}

/// Starts the task, which ends with `abandoned`.
pub(super) fn start(shared: &Arc<Shared>, abandoned: impl Future + Send + 'static) {
    let client = &shared.client;
    let fetcher = Fetcher {
        shared: shared.clone(),
        polls: client.private_links(),
        catch_ups: client.private_links(),
        sessions: Mutex::default(),
    };
    client.runtime().spawn(shared.span(), async move {
        tokio::select! {
            biased;
            _ = abandoned => {}
            () = fetcher.run() => {}
            () = fetcher.shared.commit_periodically() => {}
        }
    });
}

impl Fetcher {
    async fn run(&self) {
        let Shared { client, state, replan, .. } = &*self.shared;
        let mut requests = Jobs::default();
        loop {
            let plan = lock(state).plan(Instant::now(), client.runtime().random(), client.cluster().failure());
            if plan.refresh {
                client.cluster().request_refresh();
            }
            for order in plan.orders {
                requests.push(self.carry_out(order));
            }
            self.shared.wake_reader();
            tokio::select! {
                biased;
                Some(()) = requests.next() => {}
                () = replan.notified() => {}
                () = alarm(plan.wake_at) => {}
            }
        }
    }

    async fn carry_out(&self, order: Order) {
        let Shared { client, config, state, group, .. } = &*self.shared;
        let (node, targets, random) = (order.node, &order.targets, client.runtime().random());
        tracing::trace!(broker = node, lane = ?order.lane, partitions = targets.len(), "asking");
        match order.lane {
            Lane::Recall => {
                let answers = committed::look_up(client, group.as_ref(), targets).await;
                lock(state).recalled(&order, answers, Instant::now(), random);
            }
            Lane::LookUp => {
                let answers = watermarks::look_up_starts(client, node, targets, config.isolation).await;
                self.refresh_after_failure(&answers);
                lock(state).looked_up(&order, answers, Instant::now(), random);
            }
            Lane::Validate => {
                let answers = epochs::look_up(client, node, targets).await;
                self.refresh_after_failure(&answers);
                lock(state).validated(&order, answers, Instant::now(), random);
            }
            Lane::Poll | Lane::CatchUp => {
                let mut answers = self.fetch(&order).await;
                self.confirm_out_of_range(targets, &mut answers).await;
                self.refresh_after_failure(&answers);
                lock(state).fetched(&order, answers, Instant::now(), random);
            }
        }
    }

    async fn fetch(&self, order: &Order) -> Vec<Result<fetch::Fetched>> {
        let Shared { client, config, rack, .. } = &*self.shared;
        let (links, hold) = match order.lane {
            Lane::Poll => (&self.polls, config.fetch_max_wait),
            _ => (&self.catch_ups, Duration::ZERO),
        };
        let (request, versions) =
            fetch::request(&order.targets, config.isolation, order.max_bytes, config.partition_fetch_bytes);
        let min_bytes = fetch::byte_limit(config.fetch_min_bytes.min(order.max_bytes));
        let mut request = request.max_wait_ms(millis(hold)).min_bytes(min_bytes).rack_id(rack);
        let mut session = order.in_session.then(|| lock(&self.sessions).remove(&order.node).unwrap_or_default());
        if let Some(session) = &mut session {
            request = session.narrow(request, &order.targets);
        }
        let (session_id, mut answers) = match attempt(client, links, order.node, &request, versions, hold).await {
            Ok(response) => {
                let incremental = session.as_ref().is_some_and(Session::is_incremental);
                let session_id = response.error.is_ok().then_some(response.session_id);
                (session_id, fetch::read(&order.targets, response, incremental, config))
            }
            Err(error) => (None, order.targets.iter().map(|_| Err(error.clone())).collect()),
        };
        if let Some(mut session) = session {
            match session_id {
                Some(id) => session.advance(id, &order.targets, &mut answers),
                None => session.restart(),
            }
            lock(&self.sessions).insert(order.node, session);
        }
        answers
    }

    /// Lets OFFSET_OUT_OF_RANGE stand only if fresh metadata names the same leader. A deposed leader gives that answer
    /// for every offset that its successor has written, and a reset would then repeat or skip records.
    async fn confirm_out_of_range(&self, targets: &[Target], answers: &mut [Result<fetch::Fetched>]) {
        let is_out_of_range = |answer: &Result<_>| {
            answer.as_ref().is_err_and(|error: &Error| error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE))
        };
        if !answers.iter().any(is_out_of_range) {
            return;
        }
        let refreshed = self.shared.client.cluster().refresh().await;
        for (target, answer) in targets.iter().zip(answers).filter(|(_, answer)| is_out_of_range(answer)) {
            match refreshed.clone().and_then(|()| target.topic.leader(target.partition)) {
                Ok(leader) if leader == target.leader => {}
                Ok(_) => *answer = Err(Error::refused(ErrorCode::FENCED_LEADER_EPOCH)),
                Err(error) => *answer = Err(error),
            }
        }
    }

    fn refresh_after_failure<T>(&self, answers: &[Result<T>]) {
        if answers.iter().any(Result::is_err) {
            self.shared.client.cluster().request_refresh();
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        lock(&self.shared.state).close();
        self.shared.wake_reader();
    }
}
