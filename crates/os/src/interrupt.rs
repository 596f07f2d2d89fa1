//! Lets a command clean up after Ctrl-C, a hang-up or SIGTERM.

use std::sync::atomic::{AtomicBool, Ordering};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: libc::c_int) {
    INTERRUPTED.store(true, Ordering::SeqCst);
}

/// From here on these signals end nothing by themselves; the caller must ask [`happened`].
pub fn catch() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler does one atomic store, which is safe in any context.
        unsafe { libc::signal(signal, note as extern "C" fn(_) as libc::sighandler_t) };
    }
}

pub fn happened() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}
