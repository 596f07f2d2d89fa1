//! When a notice is due. A flood of cards or refusals becomes a few notices with counts.
//!
//! `now` is always the time since boot.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Cause, Notice};
use crate::id::CardId;
use crate::time::Time;

/// The least time between two notices. Slack takes one message a second.
pub const NOTICE_GAP: Duration = Duration::from_secs(1);
/// The longest pause between notices of cards, which is less than a card waits by default.
pub const CARD_PAUSE: Duration = Duration::from_secs(30);
/// The longest pause between notices of one cause, unless its limit frees later.
pub const REFUSAL_PAUSE: Duration = Duration::from_secs(3600);
/// How many causes are kept. A further one is not announced until one of them has gone quiet.
pub const NOTICE_CAUSES: usize = 256;

#[derive(Default)]
pub struct Schedule {
    next: Duration,
    /// The waiting cards that were announced.
    announced: BTreeSet<CardId>,
    card_pause: Pause,
    causes: Vec<Tally>,
}

pub enum Due {
    Cards(Vec<CardId>),
    Refused(Notice),
}

struct Tally {
    cause: Cause,
    /// The refusals since its last notice.
    count: u64,
    frees: Option<Time>,
    is_due: bool,
    pause: Pause,
}

/// Doubles with each notice, and starts over after a quiet time.
#[derive(Default)]
struct Pause {
    until: Duration,
    length: Duration,
}

impl Pause {
    fn has_lapsed(&self, now: Duration, longest: Duration) -> bool {
        now > self.until.saturating_add(longest)
    }

    fn begin(&mut self, now: Duration, longest: Duration) {
        let doubled = if self.has_lapsed(now, longest) { Duration::ZERO } else { self.length * 2 };
        self.length = doubled.min(longest).max(NOTICE_GAP);
        self.until = now.saturating_add(self.length);
    }
}

impl Schedule {
    /// Counts a refusal. `frees` is when its limit has room again, and how long that is from now.
    pub fn refused(&mut self, cause: Cause, frees: Option<(Time, Duration)>, now: Duration) {
        self.causes.retain(|it| it.is_due || !it.pause.has_lapsed(now, REFUSAL_PAUSE));
        if self.causes.len() < NOTICE_CAUSES && self.causes.iter().all(|it| it.cause != cause) {
            let (cause, pause) = (cause.clone(), Pause::default());
            self.causes.push(Tally { cause, count: 0, frees: None, is_due: false, pause });
        }
        let Some(tally) = self.causes.iter_mut().find(|it| it.cause == cause) else { return };
        tally.count = tally.count.saturating_add(1);
        if now >= tally.pause.until {
            let wait = frees.map_or(REFUSAL_PAUSE, |(_, wait)| wait);
            tally.pause.begin(now, REFUSAL_PAUSE);
            tally.pause.until = tally.pause.until.max(now.saturating_add(wait));
            tally.frees = frees.map(|(time, _)| time);
            tally.is_due = true;
        }
    }

    /// What to announce now, given the cards that wait. It is never given again.
    pub fn take(&mut self, mut waiting: Vec<CardId>, now: Duration) -> Option<Due> {
        if now < self.next {
            return None;
        }
        let due = if now >= self.card_pause.until
            && waiting.iter().any(|card| !self.announced.contains(card))
        {
            let known = std::mem::replace(&mut self.announced, waiting.iter().cloned().collect());
            waiting.retain(|card| !known.contains(card));
            self.card_pause.begin(now, CARD_PAUSE);
            Due::Cards(waiting)
        } else {
            let tally = self.causes.iter_mut().find(|it| it.is_due)?;
            tally.is_due = false;
            let count = std::mem::take(&mut tally.count);
            Due::Refused(Notice::Refused { cause: tally.cause.clone(), frees: tally.frees, count })
        };
        self.next = now.saturating_add(NOTICE_GAP);
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts in the notices of `seconds` with a refusal in each, by a limit that frees every `window`.
    fn counts(seconds: u64, window: u64) -> Vec<u64> {
        let (mut schedule, mut counts) = (Schedule::default(), Vec::new());
        let cause =
            Cause::Limit { action: "api".parse().unwrap(), profile: None, limit: "".into() };
        for second in 0..seconds {
            let (now, wait) = (Duration::from_secs(second), window - second % window);
            schedule.refused(cause.clone(), Some((Time::now(), Duration::from_secs(wait))), now);
            if let Some(Due::Refused(Notice::Refused { count, .. })) = schedule.take(vec![], now) {
                counts.push(count);
            }
        }
        counts
    }

    #[test]
    fn a_limit_gets_one_notice_until_it_frees_and_few_if_it_frees_often() {
        assert_eq!(counts(7200, 7200), [1]);
        assert_eq!(counts(7201, 7200), [1, 7200]);
        assert_eq!(counts(8 * 3600, 1).len(), 19);
    }

    #[test]
    fn a_flood_of_cards_gets_few_notices_and_each_card_is_in_one() {
        let (mut schedule, mut waiting, mut told) = (Schedule::default(), Vec::new(), Vec::new());
        for second in 0..150 {
            waiting.extend((second < 120).then(CardId::fresh));
            if let Some(Due::Cards(new)) =
                schedule.take(waiting.clone(), Duration::from_secs(second))
            {
                told.push(new);
            }
        }
        assert_eq!((told.len(), told.concat()), (9, waiting));
    }
}
