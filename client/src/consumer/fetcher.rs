//! The task that makes the requests that a consumer's state asks for.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::Shared;
use super::leader::attempt;
use super::state::{Lane, Order};
use super::{fetch, watermarks};
use crate::client::Internals;
use crate::error::Result;
use crate::jobs::Jobs;
use crate::network::Links;
use crate::runtime::{alarm, lock, millis};

/// However it ends, even with a runtime that never ran it, a waiting `recv` hears of it.
struct Fetcher {
    shared: Arc<Shared>,
    polls: Links,
    catch_ups: Links,
}

/// Starts the task, which ends with `abandoned`.
pub(super) fn start(shared: &Arc<Shared>, abandoned: impl Future + Send + 'static) {
    let client = &shared.client;
    let fetcher = Fetcher { shared: shared.clone(), polls: client.private_links(), catch_ups: client.private_links() };
    client.runtime().spawn(async move {
        tokio::select! {
            biased;
            _ = abandoned => {}
            () = fetcher.run() => {}
        }
    });
}

impl Fetcher {
    async fn run(&self) {
        let Shared { client, state, replan, news, .. } = &*self.shared;
        let mut requests = Jobs::default();
        loop {
            let plan = lock(state).plan(Instant::now(), client.runtime().random());
            if plan.refresh {
                client.cluster().request_refresh();
            }
            for order in plan.orders {
                requests.push(self.carry_out(order));
            }
            news.notify_one();
            tokio::select! {
                biased;
                Some(()) = requests.next() => {}
                () = replan.notified() => {}
                () = alarm(plan.wake_at) => {}
            }
        }
    }

    async fn carry_out(&self, order: Order) {
        let Shared { client, config, state, .. } = &*self.shared;
        tracing::debug!(broker = order.node, lane = ?order.lane, partitions = order.targets.len(), "asking");
        if order.lane == Lane::LookUp {
            let answers = watermarks::look_up(client, order.node, &order.targets, config.isolation).await;
            self.refresh_after_failure(&answers);
            lock(state).looked_up(&order, answers, Instant::now(), client.runtime().random());
        } else {
            let answers = self.fetch(&order).await;
            self.refresh_after_failure(&answers);
            lock(state).fetched(&order, answers, Instant::now(), client.runtime().random());
        }
    }

    async fn fetch(&self, order: &Order) -> Vec<Result<fetch::Fetched>> {
        let Shared { client, config, .. } = &*self.shared;
        let (links, hold) = match order.lane {
            Lane::Poll => (&self.polls, config.fetch_max_wait),
            Lane::CatchUp | Lane::LookUp => (&self.catch_ups, Duration::ZERO),
        };
        let (request, versions) =
            fetch::request(&order.targets, config.isolation, order.max_bytes, config.partition_fetch_bytes);
        let min_bytes = fetch::byte_limit(config.fetch_min_bytes.min(order.max_bytes));
        let request = request.max_wait_ms(millis(hold)).min_bytes(min_bytes);
        match attempt(client, links, order.node, &request, versions, hold).await {
            Ok(response) => fetch::read(&order.targets, response, config),
            Err(error) => order.targets.iter().map(|_| Err(error.clone())).collect(),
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
        self.shared.news.notify_one();
    }
}
