//! A client whose network can be cut, as by the death of its process.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, UNIX_EPOCH};

use fencepost_client::Client;
use fencepost_client::seam::repeatable;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::time::{Instant, timeout};

use crate::world::{FIRST_PORT, TIMEOUT, World};

/// Client ids, by which rights and quotas are given.
pub(crate) const PROCESS: &str = "process";
pub(crate) const OPERATOR: &str = "operator";
pub(crate) const READER: &str = "reader";
/// It may read no log while the storm lasts, and so has only a coordinator's word to go by.
pub(crate) const BLIND: &str = "blind";

/// A client, and the switch that silences it.
pub(crate) fn client(world: &World) -> (Client, Arc<AtomicBool>) {
    named(world, PROCESS)
}

pub(crate) fn named(world: &World, client_id: &str) -> (Client, Arc<AtomicBool>) {
    build(world, client_id, None)
}

/// A client on the far side of a network partition, which reaches one node and no other.
pub(crate) fn confined(world: &World, client_id: &str, node: i32) -> Client {
    build(world, client_id, Some(FIRST_PORT + node as u16 - 1)).0
}

fn build(world: &World, client_id: &str, only_port: Option<u16>) -> (Client, Arc<AtomicBool>) {
    let (dead, dial) = (Arc::new(AtomicBool::new(false)), world.broker.dialer());
    let switch = dead.clone();
    let builder = Client::builder(world.broker.bootstrap())
        .client_id(client_id)
        .timeout(TIMEOUT)
        .request_timeout(Duration::from_millis(world.pick(&[150, 600])))
        .dialer(move |host, port| {
            let dead = dead.clone();
            let stream = only_port.is_none_or(|only| only == port).then(|| dial(host, port));
            async move {
                if dead.load(Ordering::Relaxed) {
                    std::future::pending::<()>().await;
                }
                Ok(Cable { stream: stream.ok_or(io::ErrorKind::HostUnreachable)?.await?, dead })
            }
        });
    let (origin, started) = (world.broker.now().duration_since(UNIX_EPOCH).expect("a time after 1970"), Instant::now());
    let clock = Arc::new(move || (origin + started.elapsed()).as_millis() as i64);
    (repeatable(builder, world.below(u64::MAX), clock).build_lazy().expect("valid settings"), switch)
}

/// Runs one incarnation after another while the storm lasts. Each ends by itself, is killed, or lingers as a zombie.
pub(crate) async fn supervise<F>(world: &Arc<World>, incarnation: impl Fn(Client) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut zombies = Vec::new();
    while world.is_stormy() {
        let (client, dead) = client(world);
        let mut task = tokio::spawn(incarnation(client));
        match timeout(Duration::from_millis(20 + world.below(2500)), &mut task).await {
            Ok(ended) => ended.expect("an incarnation does not panic"),
            Err(_) if world.one_in(3) => {
                tracing::info!("a process becomes a zombie");
                zombies.push(task);
            }
            Err(_) => {
                // Let it get somewhere into whatever it wakes for at this instant.
                for _ in 0..world.below(16) {
                    tokio::task::yield_now().await;
                }
                tracing::info!("a process is killed");
                dead.store(true, Ordering::Relaxed);
                task.abort();
            }
        }
        world.pause(if world.one_in(4) { 4096 } else { 64 }).await;
    }
    for zombie in zombies {
        zombie.await.expect("a zombie does not panic");
    }
}

struct Cable {
    stream: DuplexStream,
    dead: Arc<AtomicBool>,
}

impl AsyncRead for Cable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Cable {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.dead.load(Ordering::Relaxed) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
