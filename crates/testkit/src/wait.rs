//! Waiting for events. Time only bounds a wait; no test passes because of it.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

/// How long any wait lasts before its test fails. Generous, since machines get crowded.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls `probe` until it finds `what`.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `what` holds.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Holds a receiver's threads back until the test releases them.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn release(&self) {
        let (released, changed) = &*self.0;
        *released.lock().unwrap() = true;
        changed.notify_all();
    }

    pub fn wait(&self) {
        let (released, changed) = &*self.0;
        drop(changed.wait_while(released.lock().unwrap(), |released| !*released));
    }
}
