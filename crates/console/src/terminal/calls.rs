//! The latest calls. Their list stands still while the owner reads it.

use std::collections::VecDeque;

use sealpoint_core::reply::Activity;

/// Older calls are in the journal only.
const KEPT_CALLS: usize = 200;

#[derive(Default)]
pub struct Calls {
    /// Newest first, each with its number.
    pub listed: VecDeque<(u64, Activity)>,
    /// The latest of those that ended while the list stood still, in the same form.
    unlisted: VecDeque<(u64, Activity)>,
    count: u64,
    /// How many never reached this console.
    pub missed: u64,
}

impl Calls {
    /// With `hold`, the calls wait until this is called without it.
    pub fn add(&mut self, calls: Vec<Activity>, hold: bool) {
        for call in calls {
            self.count += 1;
            self.unlisted.push_front((self.count, call));
        }
        if !hold || self.listed.is_empty() {
            self.unlisted.append(&mut self.listed);
            std::mem::swap(&mut self.listed, &mut self.unlisted);
        }
        self.listed.truncate(KEPT_CALLS);
        self.unlisted.truncate(KEPT_CALLS);
    }

    pub fn title(&self) -> String {
        let mut title = "Activity".to_owned();
        match self.listed.front().map_or(0, |(newest, _)| self.count - newest) {
            0 => {}
            1 => title += " · 1 new call, Esc shows it",
            new => title += &format!(" · {new} new calls, Esc shows them"),
        }
        if self.missed > 0 {
            title += &format!(" · {} more only in sp journal activity", self.missed);
        }
        title
    }
}
