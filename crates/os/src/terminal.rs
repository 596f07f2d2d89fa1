//! Questions on the controlling terminal, whatever standard input and output are.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::termios::{
    self, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios,
};
use zeroize::Zeroizing;

/// Enough for the longest secret, reserved at once so that growth leaves no copy behind.
const ANSWER_BYTES: usize = 64 << 10;

pub const INTERRUPT: u8 = 0x03;
pub const END_OF_INPUT: u8 = 0x04;
const ERASE_LINE: u8 = 0x15;

fn open() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/tty")
}

pub fn available() -> bool {
    open().is_ok()
}

/// The terminal, giving each key as it is pressed and showing none, until this is dropped.
/// Ctrl-C is then a key like any other, so that it can't leave the terminal mute.
pub struct Keys {
    terminal: File,
    before: Termios,
}

impl Keys {
    pub fn take() -> io::Result<Self> {
        let terminal = open()?;
        let before = termios::tcgetattr(&terminal)?;
        let mut raw = before.clone();
        raw.local_modes -= LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
        raw.special_codes[SpecialCodeIndex::VMIN] = 1;
        raw.special_codes[SpecialCodeIndex::VTIME] = 0;
        termios::tcsetattr(&terminal, OptionalActions::Now, &raw)?;
        Ok(Self { terminal, before })
    }

    /// The next byte; `None` once the terminal is gone.
    pub fn read(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.terminal.read_exact(&mut byte).ok().map(|()| u8::from_ne_bytes(byte))
    }

    /// Forgets what has been typed and not yet read.
    pub fn discard(&self) {
        let _ = termios::tcflush(&self.terminal, QueueSelector::IFlush);
    }
}

impl AsFd for Keys {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.terminal.as_fd()
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &self.before);
    }
}

/// One line, not shown as it is typed. Ctrl-C is the error `Interrupted`.
pub fn ask_hidden(prompt: &str) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut keys = Keys::take()?;
    keys.terminal.write_all(prompt.as_bytes())?;
    let mut answer = Zeroizing::new(Vec::with_capacity(ANSWER_BYTES));
    let ended = loop {
        match keys.read() {
            Some(b'\r' | b'\n') => break Ok(()),
            None | Some(INTERRUPT | END_OF_INPUT) => {
                break Err(io::Error::new(io::ErrorKind::Interrupted, "no answer was given"));
            }
            Some(ERASE_LINE) => answer.clear(),
            // Erases a whole character, of however many bytes.
            Some(0x08 | 0x7f) => while answer.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
            Some(_) if answer.len() == ANSWER_BYTES => {
                keys.discard();
                break Err(io::Error::other("the answer is longer than 64 KiB"));
            }
            Some(byte) => answer.push(byte),
        }
    };
    keys.terminal.write_all(b"\n")?;
    ended.map(|()| answer)
}

/// One line, shown as it is typed, without the space around it.
pub fn ask(prompt: &str) -> io::Result<String> {
    let mut terminal = open()?;
    terminal.write_all(prompt.as_bytes())?;
    // The terminal hands over one line per read, of at most this size.
    let mut line = [0; 4096];
    match terminal.read(&mut line)? {
        0 => Err(io::Error::new(io::ErrorKind::Interrupted, "no answer was given")),
        count => Ok(String::from_utf8_lossy(line.get(..count).unwrap_or_default()).trim().into()),
    }
}
