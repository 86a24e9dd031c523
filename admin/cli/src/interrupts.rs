//! Ctrl-C, and the request to terminate.

use std::io;

use crate::failure::{Exit, Failure, Result};

/// While this exists, the signals no longer end the process. None is missed between two waits.
pub(crate) struct Interrupts {
    #[cfg(unix)]
    signals: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    signals: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
}

impl Interrupts {
    pub(crate) fn catch() -> Result<Self> {
        Self::listen().map_err(|error| Failure::new(Exit::Failed, format!("cannot catch Ctrl-C: {error}")))
    }

    /// The result of `work`, unless a signal comes first.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let (first, second) = &mut self.signals;
        let interrupted = Err(Failure::new(Exit::Failed, "interrupted"));
        tokio::select! {
            biased;
            _ = first.recv() => interrupted,
            _ = second.recv() => interrupted,
            result = work => Ok(result),
        }
    }

    #[cfg(unix)]
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { signals: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    fn listen() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self { signals: (ctrl_c()?, ctrl_break()?) })
    }
}
