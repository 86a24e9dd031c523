//! The process that is never killed. One client serves a workload of each kind and a reader, from start to end.

use std::time::Duration;

use fencepost_harness::Dice;
use tokio::time::{Instant, sleep};

use super::line::{ask, phase, reach};
use super::usage::{heap_kib, sockets, tasks};
use super::{client, reader, work};
use crate::plan::Phase;

pub(super) async fn run(bootstrap: &str, dice: &mut Dice) {
    let idle = (tasks(), sockets());
    let client = client(bootstrap, 10);
    let mut workloads = tokio::task::JoinSet::new();
    workloads.spawn(reader::run(client.clone()));
    for role in ["writer-0", "sink-0", "pipeline-0"] {
        let (client, mut dice) = (client.clone(), Dice::new(dice.roll()));
        workloads.spawn(async move {
            while phase() == Phase::Storm {
                work(role, &client, &mut dice, false).await;
                sleep(Duration::from_millis(200)).await;
            }
            reach(Phase::Calm).await;
            work(role, &client, &mut dice, true).await;
            ask(format_args!("count last lives in the veteran"));
        });
    }
    while phase() == Phase::Storm {
        ask(format_args!("usage {} {} {}", heap_kib(), tasks(), sockets()));
        sleep(Duration::from_millis(250)).await;
    }
    workloads.join_all().await;

    drop(client);
    let deadline = Instant::now() + Duration::from_secs(30);
    while (tasks(), sockets()) != idle {
        if Instant::now() > deadline {
            ask(format_args!("fault {} tasks and {} sockets outlive their client", tasks(), sockets() - idle.1));
            break;
        }
        sleep(Duration::from_millis(20)).await;
    }
}
