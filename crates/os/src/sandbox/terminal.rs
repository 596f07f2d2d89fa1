//! The sandbox's own terminal, and the relay between it and the owner's.
//!
//! A command that held the owner's terminal could take it over from the background and read what is
//! typed for the shell. So it gets a session and a terminal of its own, which gets keys only while
//! its run is in the foreground.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::process;
use rustix::pty::{self, OpenptFlags};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    self, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios, isatty,
};

use crate::file::is_ready;
use crate::terminal::END_OF_INPUT;

/// How often the relay looks at the window's size and at who has the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn owners() -> Option<BorrowedFd<'static>> {
    [stdout(), stderr(), stdin()].into_iter().find(|stream| isatty(stream))
}

/// In a pipeline the owner's terminal keeps its line editing, since other programs use it too.
fn is_interactive() -> bool {
    isatty(stdin()) && isatty(stdout())
}

/// Gives `command` a session of its own and, in place of each stream that is a terminal, a new one.
/// Returns that terminal's other end.
pub(super) fn separate(command: &mut Command) -> io::Result<Option<OwnedFd>> {
    let (mut master, mut own) = (None, None);
    if let Some(outer) = owners() {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = master.insert(pty::openpt(flags)?);
        pty::unlockpt(&master)?;
        let inner = own.insert(pty::ioctl_tiocgptpeer(&master, flags)?);
        let mut modes = termios::tcgetattr(outer)?;
        if !is_interactive() {
            modes.local_modes -= LocalModes::ECHO;
            modes.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(&inner, OptionalActions::Now, &modes)?;
        termios::tcsetwinsize(&inner, termios::tcgetwinsize(outer)?)?;
        let streams = [
            (stdin(), Command::stdin::<OwnedFd> as fn(&mut Command, _) -> &mut Command),
            (stdout(), Command::stdout),
            (stderr(), Command::stderr),
        ];
        for (_, replace) in streams.into_iter().filter(|(stream, _)| isatty(stream)) {
            replace(command, inner.try_clone()?);
        }
    }
    // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            process::setsid()?;
            Ok(own.as_ref().map_or(Ok(()), process::ioctl_tiocsctty)?)
        })
    };
    Ok(master)
}

/// Runs until it is dropped, which must be after the sandbox has ended.
pub struct Relay {
    ended: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Relay {
    pub(super) fn start(master: OwnedFd) -> io::Result<Self> {
        let (ended, master) = (Arc::new(AtomicBool::new(false)), File::from(master));
        let outer = owners().ok_or(io::ErrorKind::NotFound)?;
        let (mut screen, mut output) =
            (File::from(outer.try_clone_to_owned()?), master.try_clone()?);
        let shows = move || {
            let mut bytes = [0; 16 << 10];
            while let Ok(count @ 1..) = output.read(&mut bytes) {
                let _ = screen.write_all(bytes.get(..count).unwrap_or_default());
            }
        };
        let over = Arc::clone(&ended);
        let threads = vec![
            thread::Builder::new().spawn(shows)?,
            thread::Builder::new().spawn(move || pass_keys(outer, master, &over))?,
        ];
        Ok(Self { ended, threads })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The output first: it was made for a terminal that is still raw.
        for thread in self.threads.drain(..) {
            let _ = thread.join();
            self.ended.store(true, Ordering::SeqCst);
        }
    }
}

fn pass_keys(outer: BorrowedFd<'_>, mut master: File, ended: &AtomicBool) {
    let (mut before, mut keys) = (None::<Termios>, [0; 1024]);
    let in_front =
        || termios::tcgetpgrp(outer).ok().is_none_or(|group| group == process::getpgrp());
    while !ended.load(Ordering::SeqCst) {
        let _ = termios::tcgetwinsize(outer).and_then(|size| termios::tcsetwinsize(&master, size));
        if !isatty(stdin()) || !in_front() {
            thread::sleep(POLL_INTERVAL);
            continue;
        }
        // Also after a stop, from which a shell returns the terminal in its own modes.
        if let Ok(mut modes) = termios::tcgetattr(outer)
            && modes.local_modes.contains(LocalModes::ISIG)
            && is_interactive()
        {
            before.get_or_insert(modes.clone());
            modes.make_raw();
            let _ = termios::tcsetattr(outer, OptionalActions::Now, &modes);
        }
        if is_ready(&master, PollFlags::OUT, POLL_INTERVAL)
            && is_ready(stdin(), PollFlags::IN, POLL_INTERVAL)
            && in_front()
        {
            let _ = match rustix::io::read(stdin(), &mut keys) {
                Ok(count @ 1..) => master.write_all(keys.get(..count).unwrap_or_default()),
                _ => master.write_all(&[END_OF_INPUT]).map(|()| thread::sleep(POLL_INTERVAL)),
            };
        }
    }
    if let Some(modes) = before.filter(|_| in_front()) {
        // What the terminal answered to the command's queries is not for the shell.
        let _ = termios::tcflush(outer, QueueSelector::IFlush);
        let _ = termios::tcsetattr(outer, OptionalActions::Now, &modes);
    }
}
