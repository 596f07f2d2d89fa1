//! Proof that an input is younger than an unlock, which no setting of a clock can fake.
//!
//! The kernel numbers pipes and sockets from one counter. Each CPU takes a batch of numbers from it
//! and uses them in order, so numbers rise within a batch, and from one batch to the next.

use serde::{Deserialize, Serialize};

/// Where the counter stood just after an unlock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Names the running kernel. The agent socket may have been forwarded to another.
    pub boot: String,
    /// The first number of a batch that was taken after the unlock.
    pub fresh: u32,
    /// What was left of each CPU's batch after that: its first and last number.
    pub unused: Vec<(u32, u32)>,
}

impl Mark {
    /// Whether the pipe or socket with `number` was made after the mark. `fresh` is the first number
    /// of a batch that was taken after both, and is needed since the counter wraps around.
    pub fn precedes(&self, boot: &str, number: u32, fresh: u32) -> bool {
        let in_later_batch = number.wrapping_sub(self.fresh) < fresh.wrapping_sub(self.fresh);
        let was_unused = self.unused.iter().any(|(first, last)| (*first..=*last).contains(&number));
        boot == self.boot && (in_later_batch || was_unused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_given_out_after_the_mark_count_as_younger() {
        let mark = Mark { boot: "a".into(), fresh: 4097, unused: vec![(1500, 2048)] };
        for (number, younger) in
            [(1499, false), (1500, true), (2048, true), (2049, false), (4096, false), (4097, true)]
        {
            assert_eq!(mark.precedes("a", number, 8193), younger, "{number}");
            assert!(!mark.precedes("another kernel", number, 8193));
        }
    }

    #[test]
    fn a_high_number_from_before_the_counter_wrapped_is_old() {
        let after = Mark { boot: "a".into(), fresh: 1025, unused: Vec::new() };
        assert!(!after.precedes("a", u32::MAX - 5, 4097));
        assert!(!after.precedes("a", 5000, 4097));
        let before = Mark { fresh: u32::MAX - 1022, ..after };
        assert!(before.precedes("a", 7, 4097));
    }
}
