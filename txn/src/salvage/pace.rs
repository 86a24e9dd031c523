//! How long the copies' transaction may take, and what to do when that is not enough. It does no I/O.

use std::fmt;
use std::time::Duration;

use super::SalvageProgress;

/// A default broker's `transaction.max.timeout.ms`.
pub(super) const USUAL_LONGEST_TIMEOUT: Duration = Duration::from_secs(900);

/// The first attempt allows for this many bytes a second.
const SLOW_RATE: u64 = 128 << 10;

/// The transaction timeout of the first attempt. A salvager that dies holds readers back for this long.
pub(super) fn first_timeout(bytes: u64) -> Duration {
    Duration::from_secs(60 + bytes / SLOW_RATE).min(USUAL_LONGEST_TIMEOUT)
}

/// The part of a transaction's timeout in which its copies must be stored and checked. The rest is for the commit.
pub(super) fn time_to_copy(timeout: Duration) -> Duration {
    timeout - timeout / 10
}

/// How fast an attempt has been.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    pub(super) progress: SalvageProgress,
    pub(super) elapsed: Duration,
    /// The timeout of the attempt's transaction.
    pub(super) timeout: Duration,
}

impl Pace {
    /// How long all records would take at this pace. `None` if none was stored.
    fn needed(&self) -> Option<Duration> {
        let SalvageProgress { done, total, .. } = self.progress;
        let share = if done >= total { 1.0 } else { done as f64 / total as f64 };
        Duration::try_from_secs_f64(self.elapsed.as_secs_f64() / share).ok()
    }

    /// Whether a quota makes the attempt so slow that going on would hold readers back in vain.
    ///
    /// Other delays pass, so they end an attempt only when its time is up.
    pub(super) fn is_hopeless(&self) -> bool {
        let is_throttled = self.progress.throttled >= self.elapsed / 2;
        let is_measured = self.elapsed >= self.timeout / 10;
        is_throttled && is_measured && self.needed().is_some_and(|needed| needed > self.timeout * 2)
    }

    /// The timeout to ask for in one more attempt, or `None` if this one got nowhere.
    pub(super) fn next_timeout(&self) -> Option<Duration> {
        Some(self.needed()?.max(self.timeout).saturating_mul(2))
    }

    /// Whether an attempt with this timeout would succeed at this pace.
    pub(super) fn fits(&self, timeout: Duration) -> bool {
        timeout > self.timeout && self.needed().is_some_and(|needed| needed < time_to_copy(timeout))
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SalvageProgress { done, total, throttled, .. } = self.progress;
        write!(f, "the copies do not fit in one transaction: {done} of {total} were stored in {:.0?}", self.elapsed)?;
        if !throttled.is_zero() {
            write!(f, ", and brokers throttled this client for {throttled:.0?}")?;
        }
        write!(f, "; nothing was republished")?;
        let Some(needed) = self.needed() else { return Ok(()) };
        f.write_str("; raise ")?;
        if !throttled.is_zero() {
            f.write_str("its quota (producer_byte_rate, and consumer_byte_rate to read them), or ")?;
        }
        write!(f, "the brokers' transaction.max.timeout.ms to well over {:.0?}", needed.max(self.timeout))
    }
}

impl std::error::Error for Pace {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SalvageStep;

    fn pace(done: u64, elapsed: u64, throttled: u64) -> Pace {
        let throttled = Duration::from_secs(throttled);
        let progress = SalvageProgress { step: SalvageStep::Copying, done, total: 1000, throttled };
        Pace { progress, elapsed: Duration::from_secs(elapsed), timeout: Duration::from_secs(100) }
    }

    #[test]
    fn only_a_lasting_quota_ends_an_attempt_early() {
        assert!(pace(10, 20, 18).is_hopeless());
        assert!(!pace(10, 20, 0).is_hopeless());
        assert!(!pace(1, 2, 2).is_hopeless());
        assert!(!pace(150, 20, 18).is_hopeless());
    }

    #[test]
    fn another_attempt_needs_a_timeout_that_the_measured_pace_fits() {
        let slow = pace(250, 90, 80);
        assert_eq!(slow.next_timeout(), Some(Duration::from_secs(720)));
        assert!(slow.fits(Duration::from_secs(500)));
        assert!(!slow.fits(Duration::from_secs(380)));
        assert_eq!(pace(0, 90, 0).next_timeout(), None);
    }
}
