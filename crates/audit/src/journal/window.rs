//! Keeps rows in order while some of them still wait for their end.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;

use super::Unfinished;

pub(super) struct Window<K, R> {
    /// Both keyed by arrival: row numbers can repeat in a damaged log.
    unfinished: BTreeMap<u64, R>,
    finished: BTreeMap<u64, R>,
    arrival_of: HashMap<K, u64>,
    arrivals: u64,
}

impl<K, R> Default for Window<K, R> {
    fn default() -> Self {
        let (unfinished, finished) = Default::default();
        Self { unfinished, finished, arrival_of: HashMap::new(), arrivals: 0 }
    }
}

impl<K: Eq + Hash, R> Window<K, R> {
    pub fn add(&mut self, row: R) {
        self.arrivals += 1;
        self.finished.insert(self.arrivals, row);
    }

    pub fn begin(&mut self, key: K, row: R) {
        self.finish(&key, |_| {});
        self.arrivals += 1;
        self.arrival_of.insert(key, self.arrivals);
        self.unfinished.insert(self.arrivals, row);
    }

    pub fn get(&mut self, key: &K) -> Option<&mut R> {
        self.unfinished.get_mut(self.arrival_of.get(key)?)
    }

    pub fn finish(&mut self, key: &K, end: impl FnOnce(&mut R)) {
        if let Some(arrival) = self.arrival_of.remove(key)
            && let Some(mut row) = self.unfinished.remove(&arrival)
        {
            end(&mut row);
            self.finished.insert(arrival, row);
        }
    }

    pub fn finish_all(&mut self, end: impl FnMut(&mut R)) {
        self.arrival_of.clear();
        self.unfinished.values_mut().for_each(end);
        self.finished.extend(std::mem::take(&mut self.unfinished));
    }

    pub fn awaits_end(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn pop(&mut self, unfinished: Unfinished) -> Option<R> {
        if unfinished == Unfinished::Done {
            self.finish_all(|_| {});
        }
        let next = self.finished.keys().next()?;
        let held = unfinished == Unfinished::InOrder
            && self.finished.len() <= JOURNAL_WINDOW_ROWS
            && self.unfinished.keys().next().is_some_and(|earlier| earlier < next);
        if held { None } else { self.finished.pop_first().map(|(_, row)| row) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_wait_for_an_earlier_one_but_only_up_to_the_limit() {
        let mut window = Window::default();
        window.begin("slow", 0);
        (1..=JOURNAL_WINDOW_ROWS).for_each(|row| window.add(row));
        assert_eq!(window.pop(Unfinished::InOrder), None);
        window.add(usize::MAX);
        assert_eq!(window.pop(Unfinished::InOrder), Some(1));
        assert_eq!(window.pop(Unfinished::InOrder), None);
        assert_eq!(window.pop(Unfinished::Live), Some(2));
        window.finish(&"slow", |_| {});
        assert_eq!(window.pop(Unfinished::InOrder), Some(0));
    }
}
