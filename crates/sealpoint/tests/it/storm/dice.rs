//! The storm's chance: SplitMix64, so that a seed means the same in every version.

use std::time::Duration;

use super::ROUND;

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: usize) -> Self {
        Self(seed as u64)
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.below(usize::MAX))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    /// One card for each cycle of a round: each of `rare` once and the rest `usual`, shuffled.
    pub fn deck<T: Copy>(&mut self, rare: &[T], usual: T) -> Vec<T> {
        let mut deck = rare.to_vec();
        deck.resize(ROUND, usual);
        (1..ROUND).for_each(|last| deck.swap(last, self.below(last + 1)));
        deck
    }

    /// Shifts a race. No verdict depends on how long this takes.
    pub fn pause(&mut self, most_ms: usize) {
        std::thread::sleep(Duration::from_micros(self.below(most_ms * 1000) as u64));
    }
}
