//! From an address to a byte stream, through the user's hooks if any.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Address;
use super::fault::Fault;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub(crate) type Stream = Pin<Box<dyn Duplex>>;

type Hook<T> = Arc<dyn Fn(String, u16) -> Pin<Box<dyn Future<Output = io::Result<T>> + Send>> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Dialer {
    resolve: Option<Hook<Vec<SocketAddr>>>,
    dial: Option<Hook<Stream>>,
}

impl Dialer {
    pub(crate) fn resolve_with<F>(&mut self, hook: impl Fn(String, u16) -> F + Send + Sync + 'static)
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        self.resolve = Some(Arc::new(move |host, port| Box::pin(hook(host, port))));
    }

    pub(crate) fn dial_with<F, S>(&mut self, hook: impl Fn(String, u16) -> F + Send + Sync + 'static)
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        self.dial = Some(Arc::new(move |host, port| {
            let dialing = hook(host, port);
            Box::pin(async move { Ok(Box::pin(dialing.await?) as Stream) })
        }));
    }

    /// Tries each of the host's addresses in turn, for at most `patience` each.
    pub(super) async fn dial(&self, address: &Address, patience: Duration) -> Result<Stream, Fault> {
        let (host, port) = (address.host(), address.port());
        let unreachable = |source| Fault::Connect { address: address.clone(), source };
        if let Some(dial) = &self.dial {
            return limited(patience, dial(host.to_owned(), port)).await.map_err(unreachable);
        }
        let resolved = match &self.resolve {
            Some(resolve) => limited(patience, resolve(host.to_owned(), port)).await,
            None => limited(patience, lookup_host((host, port))).await.map(Vec::from_iter),
        };
        let unresolved = |source| Fault::Resolve { address: address.clone(), source };
        let mut failure = unresolved(io::Error::new(io::ErrorKind::NotFound, "the name has no address"));
        let sockets = resolved.map_err(unresolved)?;
        for socket in &sockets {
            let connected = limited(patience, TcpStream::connect(socket)).await;
            match connected.and_then(|stream| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => return Ok(Box::pin(stream)),
                Err(source) => {
                    // The error that is returned tells of only one address.
                    if sockets.len() > 1 {
                        tracing::debug!(%socket, %source, "cannot connect");
                    }
                    failure = unreachable(source);
                }
            }
        }
        Err(failure)
    }
}

async fn limited<T>(patience: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {patience:.1?}"));
    timeout(patience, work).await.map_err(late)?
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer").field("resolve", &self.resolve.is_some()).field("dial", &self.dial.is_some()).finish()
    }
}
