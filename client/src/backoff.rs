//! Pauses between attempts.

use std::time::Duration;

/// No pause before the first retry, then one that doubles up to a limit, each shortened at random by up to half.
///
/// The first retry is immediate because the commonest passing refusal, a commit's markers still being written, is
/// over within a round trip.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
}

impl Backoff {
    /// Pauses that grow from `first` to `limit`.
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit }
    }

    pub(crate) fn bounds(self) -> (Duration, Duration) {
        (self.first, self.limit)
    }

    /// The pause after `failures` failures in a row.
    pub fn pause(self, failures: u32, random: u64) -> Duration {
        let Some(doublings) = failures.checked_sub(2) else { return Duration::ZERO };
        let full = self.first.saturating_mul(1 << doublings.min(30)).min(self.limit.max(self.first));
        full - full / 2048 * (random % 1024) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_start_at_zero_double_and_stop_at_the_limit() {
        let backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(50));
        let pauses = [1, 2, 3, 4, 5, u32::MAX].map(|failures| backoff.pause(failures, 0).as_millis());
        assert_eq!(pauses, [0, 10, 20, 40, 50, 50]);
        assert_eq!(backoff.pause(4, 1023).as_millis(), 20);
    }
}
