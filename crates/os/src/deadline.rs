//! A write that can't happen after its deadline, wherever the process is frozen.
//!
//! A look at the clock is not enough, since a freeze may come between it and the system call. So a timer
//! signals the writing thread at the deadline. A thawed thread runs the handler before its next
//! instruction, and the handler empties the list of buffers that the system call is about to be given.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};

use crate::clock;

/// Ignored by default, so a handler changes nothing for whoever else may send it.
const SIGNAL: libc::c_int = libc::SIGURG;
/// How many buffers one write takes.
const PARTS: usize = 64;

/// An `iovec` that a handler may change.
#[repr(C)]
struct Part {
    base: AtomicUsize,
    len: AtomicUsize,
}

thread_local! {
    // Constant and without a destructor, so that a handler may use it.
    static PENDING: [Part; PARTS] =
        const { [const { Part { base: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; PARTS] };
}

extern "C" fn empty(_: libc::c_int) {
    PENDING.with(|pending| pending.iter().for_each(|part| part.len.store(0, SeqCst)));
}

/// Writes to `to`, which must not block. Fails with `Interrupted`, and writes nothing, once
/// [`clock::since_boot`] has reached `deadline`.
pub fn write(to: impl AsFd, parts: &[IoSlice<'_>], deadline: Duration) -> io::Result<usize> {
    write_after(|| (), to, parts, deadline)
}

/// `pause` runs at the worst moment for a freeze.
fn write_after(
    pause: impl FnOnce(),
    to: impl AsFd,
    parts: &[IoSlice<'_>],
    deadline: Duration,
) -> io::Result<usize> {
    PENDING.with(|pending| {
        let mut count = 0;
        for (slot, part) in pending.iter().zip(parts.iter().filter(|part| !part.is_empty())) {
            slot.base.store(part.as_ptr().expose_provenance(), SeqCst);
            slot.len.store(part.len(), SeqCst);
            count += 1;
        }
        // Its `EAGAIN` must not pass for a full buffer.
        let _timer = Timer::at(deadline).map_err(io::Error::other)?;
        // A timer that is set to the past fires soon, but not at once.
        if clock::since_boot() >= deadline {
            return Err(ErrorKind::Interrupted.into());
        }
        pause();
        // SAFETY: a `Part` has the layout of an `iovec`, and each of the first `count` is empty or
        // describes one of `parts`, which outlive the call.
        let written =
            unsafe { libc::writev(to.as_fd().as_raw_fd(), pending.as_ptr().cast(), count) };
        match usize::try_from(written) {
            Ok(0) if count > 0 => Err(ErrorKind::Interrupted.into()),
            Ok(written) => Ok(written),
            Err(_) => Err(io::Error::last_os_error()),
        }
    })
}

/// Lasts for one write, so that its signal interrupts nothing else that the thread does.
struct Timer(libc::timer_t);

impl Timer {
    fn at(deadline: Duration) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only stores to atomics of its own thread.
        HANDLER.call_once(|| unsafe {
            libc::signal(SIGNAL, empty as extern "C" fn(_) as libc::sighandler_t);
        });
        // The process may have been started with it blocked.
        mask(libc::SIG_UNBLOCK);

        // SAFETY: all zeros are valid for both.
        let (mut event, mut when): (libc::sigevent, libc::itimerspec) = unsafe { mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = SIGNAL;
        event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
        when.it_value.tv_sec = deadline.as_secs().try_into().map_err(io::Error::other)?;
        when.it_value.tv_nsec = deadline.subsec_nanos() as _;

        let mut id = ptr::null_mut();
        // SAFETY: both pointers outlive the call.
        if unsafe { libc::timer_create(libc::CLOCK_BOOTTIME, &raw mut event, &raw mut id) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let timer = Self(id);
        // SAFETY: the timer exists, and `when` outlives the call.
        match unsafe {
            libc::timer_settime(id, libc::TIMER_ABSTIME, &raw const when, ptr::null_mut())
        } {
            0 => Ok(timer),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and nothing uses it after this.
        unsafe { libc::timer_delete(self.0) };
    }
}

fn mask(how: libc::c_int) {
    // SAFETY: all zeros are the empty set, which outlives both calls.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigaddset(&raw mut set, SIGNAL);
        libc::pthread_sigmask(how, &raw const set, ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: Duration = Duration::from_millis(250);

    /// What arrives of a write that has `time`, with `pause` after its last look at the clock.
    fn arrives(time: Duration, pause: impl FnOnce()) -> String {
        let (reader, writer) = io::pipe().unwrap();
        let parts = ["a ", "", "call"].map(|part| IoSlice::new(part.as_bytes()));
        let written = write_after(pause, writer, &parts, clock::since_boot() + time);
        let arrived = io::read_to_string(reader).unwrap();
        let expected = Some(arrived.len()).filter(|len| *len > 0).ok_or(ErrorKind::Interrupted);
        assert_eq!(written.map_err(|error| error.kind()), expected);
        arrived
    }

    #[test]
    fn a_write_that_is_held_up_past_its_deadline_writes_nothing() {
        let outwait = || std::thread::sleep(TIME + TIME / 5);
        assert_eq!(arrives(Duration::ZERO, || ()), "");
        assert_eq!(arrives(TIME, outwait), "");
        assert_eq!(arrives(TIME * 100, || ()), "a call");

        // It is the signal that stops it, and the next write gets the signal back.
        let unguarded = || {
            mask(libc::SIG_BLOCK);
            outwait();
        };
        assert_eq!(arrives(TIME, unguarded), "a call");
        mask(libc::SIG_UNBLOCK);
        mask(libc::SIG_BLOCK);
        assert_eq!(arrives(TIME, outwait), "");
    }
}
