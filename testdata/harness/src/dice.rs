//! Choices that follow from a seed.

use std::ops::Range;
use std::time::Duration;

/// A xorshift generator. A seed gives the same choices on every machine and in every release.
#[derive(Debug)]
pub struct Dice(u64);

impl Dice {
    /// Neighbouring seeds give unrelated choices.
    pub fn new(seed: u64) -> Self {
        let mut dice = Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 63);
        (0..8).for_each(|_| _ = dice.roll());
        dice
    }

    /// A number of 48 bits, such as the seed of other dice.
    pub fn roll(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 16
    }

    /// A number in `0..end`.
    pub fn below(&mut self, end: usize) -> usize {
        (self.roll() % end as u64) as usize
    }

    /// True once in so many times.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    /// A time in this range of milliseconds.
    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(range.start + self.roll() % (range.end - range.start))
    }

    /// Puts the items in any order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_that_was_written_down_keeps_its_meaning() {
        let mut dice = Dice::new(417);
        assert_eq!([(); 4].map(|()| dice.below(1000)), [213, 856, 770, 161]);
    }
}
