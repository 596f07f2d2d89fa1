//! What one counter has used and when, in bounded memory. Times are the ledger's, in microseconds.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::amount::Amount;
use crate::time::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Of the windows of the limits that read it.
    pub shortest: Span,
    pub longest: Span,
    /// Oldest first.
    buckets: VecDeque<Bucket>,
}

/// The uses from `first` to `last`. All count as made at `last`, so none leaves a window early.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    first: u64,
    last: u64,
    amount: Amount,
}

pub fn micros(span: Duration) -> u64 {
    span.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Bucket {
    fn leaves(&self, window: Span) -> u64 {
        self.last.saturating_add(micros(window.0)).saturating_add(1)
    }
}

impl Tally {
    pub fn new(window: Span) -> Self {
        Self { shortest: window, longest: window, buckets: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    fn within(&self, window: Span, now: u64) -> impl Iterator<Item = &Bucket> {
        self.buckets.range(self.buckets.partition_point(|it| it.leaves(window) <= now)..)
    }

    pub fn used(&self, window: Span, now: u64) -> Amount {
        self.within(window, now).fold(Amount::ZERO, |sum, bucket| sum.plus(bucket.amount))
    }

    /// How long until some of what is used, and at least `wanted`, has left the window.
    pub fn wait_for(&self, wanted: Amount, window: Span, now: u64) -> Option<Duration> {
        let mut freed = Amount::ZERO;
        let enough = self.within(window, now).find(|bucket| {
            freed = freed.plus(bucket.amount);
            freed >= wanted
        })?;
        Some(Duration::from_micros(enough.leaves(window).saturating_sub(now)))
    }

    /// `at` is later than every use so far.
    pub fn add(&mut self, at: u64, amount: Amount) {
        self.buckets.push_back(Bucket { first: at, last: at, amount });
    }

    pub fn take_back(&mut self, at: u64, amount: Amount) {
        if let Some(bucket) = self.buckets.iter_mut().rfind(|it| it.first <= at && at <= it.last) {
            bucket.amount = bucket.amount.minus(amount);
        }
        self.buckets.retain(|bucket| bucket.amount > Amount::ZERO);
    }

    /// Forgets what no window holds, and joins neighbours until at most `most` buckets are left.
    pub fn shrink(&mut self, most: usize, now: u64) {
        while self.buckets.front().is_some_and(|oldest| oldest.leaves(self.longest) <= now) {
            self.buckets.pop_front();
        }
        while self.buckets.len() > most {
            let Some(at) = self.closest_pair(now) else { return };
            if let Some(older) = self.buckets.remove(at)
                && let Some(newer) = self.buckets.get_mut(at)
            {
                (newer.first, newer.amount) = (older.first, newer.amount.plus(older.amount));
            }
        }
    }

    /// The pair whose joining delays the older least, in proportion to a window that still holds it.
    fn closest_pair(&self, now: u64) -> Option<usize> {
        let shortest = micros(self.shortest.0);
        let delay = |(older, newer): (&Bucket, &Bucket)| {
            let window = now.saturating_sub(newer.last).max(shortest);
            newer.last.saturating_sub(older.first) as f64 / window as f64
        };
        let delays = self.buckets.iter().zip(self.buckets.iter().skip(1)).map(delay);
        delays.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    }
}
