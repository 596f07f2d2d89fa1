//! The views that the daemon sends a console whenever something has changed.

use std::io;
use std::sync::{Condvar, Mutex};
use std::time::Instant;

use sealpoint_core::limits::{FEED_CALLS, VIEW_HEARTBEAT};
use sealpoint_core::reply::View;
use sealpoint_core::sync::hold;

/// Keeps the latest view, with the calls that the console has not taken yet.
pub struct Events(Mutex<State>, Condvar);

struct State {
    view: View,
    is_new: bool,
    /// How many views have come.
    count: u64,
    heard: Instant,
    closed: bool,
}

impl Default for Events {
    fn default() -> Self {
        let (view, heard) = (View::default(), Instant::now());
        Self(
            Mutex::new(State { view, is_new: false, count: 0, heard, closed: false }),
            Condvar::new(),
        )
    }
}

impl Events {
    pub(crate) fn push(&self, mut view: View) {
        let mut state = hold(&self.0);
        if !view.signed_out {
            view.calls.splice(..0, std::mem::take(&mut state.view.calls));
            let dropped = view.calls.drain(..view.calls.len().saturating_sub(FEED_CALLS)).count();
            view.missed += state.view.missed + dropped as u64;
        }
        let count = state.count + 1;
        *state = State { view, is_new: true, count, heard: Instant::now(), closed: false };
        self.1.notify_all();
    }

    pub(crate) fn close(&self) {
        hold(&self.0).closed = true;
        self.1.notify_all();
    }

    /// Waits until more than `seen` views have come, or for a heartbeat's time. Returns their number.
    pub fn wait(&self, seen: u64) -> u64 {
        let is_quiet = |state: &mut State| state.count <= seen && !state.closed;
        drop(self.1.wait_timeout_while(hold(&self.0), VIEW_HEARTBEAT, is_quiet));
        hold(&self.0).count
    }

    /// The latest view, and whether it has come since the last time. Each call is given once.
    pub fn take(&self) -> io::Result<(View, bool)> {
        let state = &mut *hold(&self.0);
        if state.closed {
            return Err(io::Error::other("the daemon has closed the connection"));
        }
        let calls = std::mem::take(&mut state.view.calls);
        let missed = std::mem::take(&mut state.view.missed);
        Ok((View { calls, missed, ..state.view.clone() }, std::mem::take(&mut state.is_new)))
    }

    /// Whether the console has lost its rights or its connection.
    pub fn is_over(&self) -> bool {
        let state = hold(&self.0);
        state.closed || state.view.signed_out
    }

    /// Whether the daemon has missed its heartbeat.
    pub fn is_silent(&self) -> bool {
        hold(&self.0).heard.elapsed() > 2 * VIEW_HEARTBEAT + VIEW_HEARTBEAT / 2
    }
}
