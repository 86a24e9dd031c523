//! Ctrl-C, and the request to terminate.

use std::io;
use std::time::Duration;

use crate::failure::{Exit, Failure, Result};

/// How long a command that has been interrupted may spend on tidying up.
const GRACE: Duration = Duration::from_secs(5);

/// While this exists, the signals no longer end the process. None is missed between two waits.
pub(crate) struct Interrupts {
    has_come: bool,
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
        tokio::select! {
            biased;
            _ = first.recv() => {}
            _ = second.recv() => {}
            result = work => return Ok(result),
        }
        self.has_come = true;
        Err(Failure::new(Exit::Failed, "interrupted"))
    }

    /// As [`during`](Self::during), but if a signal has come before, `work` gets only a few seconds.
    pub(crate) async fn tidying_up<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        if !self.has_come {
            return self.during(work).await;
        }
        let too_slow = |_| Failure::new(Exit::Failed, format!("no answer within {GRACE:?} of the interruption"));
        self.during(tokio::time::timeout(GRACE, work)).await?.map_err(too_slow)
    }

    #[cfg(unix)]
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { has_come: false, signals: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    fn listen() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self { has_come: false, signals: (ctrl_c()?, ctrl_break()?) })
    }
}
