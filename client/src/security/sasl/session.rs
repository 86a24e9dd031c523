//! When a connection must log in again (KIP-368).

use std::time::Duration;

use tokio::time::Instant;

use crate::runtime::bounded;

/// A broker refuses a login that comes within a second of the last.
const LEAST_INTERVAL: Duration = Duration::from_millis(1010);

/// A login that the broker honours for a limited time. It closes the connection on any later request but a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Session {
    /// From when requests are held back. The rest of the lifetime is for those that are already on their way.
    pub(crate) due: Instant,
    /// The earliest time for the next login.
    pub(crate) renewable: Instant,
}

impl Session {
    /// The broker's clock started between `sent` and `answered`. A lifetime of zero has no end.
    pub(super) fn new(lifetime_ms: i64, sent: Instant, answered: Instant, random: u64) -> Option<Self> {
        // An expired token that the broker's tolerance lets in has a negative lifetime.
        let lifetime = (lifetime_ms != 0).then(|| bounded(Duration::from_millis(lifetime_ms.max(0) as u64)))?;
        // Connections that were opened together spread out.
        let due = sent + lifetime * (600 + (random % 100) as u32) / 1000;
        Some(Self { due, renewable: answered + LEAST_INTERVAL })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_due_well_before_it_ends() {
        let now = Instant::now();
        let due = |lifetime_ms, random| Session::new(lifetime_ms, now, now, random).map(|session| session.due - now);
        assert_eq!(
            (due(10_000, 0), due(10_000, 99)),
            (Some(Duration::from_secs(6)), Some(Duration::from_millis(6990)))
        );
        assert_eq!((due(0, 0), due(i64::MIN, 0)), (None, Some(Duration::ZERO)));
        assert!(due(i64::MAX, u64::MAX) > Some(Duration::from_secs(86_400)));
    }
}
