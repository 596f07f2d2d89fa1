//! Takes the terminal over, writes what has changed on it, and gives it back.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::{Duration, Instant};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions};
use sealpoint_core::text;
use sealpoint_os::terminal::{self, Keys};

use super::input::{self, Key};
use super::style;

/// The alternate screen, bracketed paste, and no wrapping: where the terminal and we disagree on a
/// character's width, an agent's text still can't run over into a row of ours. Mode 8 asks a terminal
/// that lays out right-to-left text to leave every cell where it is.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?2004h\x1b[?7l\x1b[8l\x1b[?25l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?25h\x1b[8h\x1b[?7h\x1b[?2004l\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";
const BELL_PAUSE: Duration = Duration::from_secs(1);
/// Columns and rows beyond these stay empty.
const SIDE_CELLS: u16 = 500;

pub fn is_possible() -> bool {
    let capable = std::env::var_os("TERM").is_some_and(|name| !name.is_empty() && name != "dumb");
    capable && io::stdout().is_terminal() && terminal::available() && !size().is_empty()
}

fn size() -> Rect {
    termios::tcgetwinsize(io::stdout()).map_or(Rect::ZERO, |size| {
        Rect::new(0, 0, size.ws_col.min(SIDE_CELLS), size.ws_row.min(SIDE_CELLS))
    })
}

/// Does to a page what [`text::ordered_line`] does to a line, for terminals that don't know mode 8.
fn mark_directions(page: &mut Buffer) {
    for row in page.content.chunks_mut(usize::from(page.area.width).max(1)) {
        let mut next_is_reversed = false;
        for cell in row.iter_mut().rev() {
            let is_reversed = cell.symbol().starts_with(text::is_right_to_left);
            if is_reversed != std::mem::replace(&mut next_is_reversed, is_reversed) {
                cell.set_symbol(&format!("{}{}", cell.symbol(), text::LEFT_TO_RIGHT_MARK));
            }
        }
    }
}

pub struct Screen {
    keys: Keys,
    out: CrosstermBackend<BufWriter<Stdout>>,
    shown: Buffer,
    cursor: Option<Position>,
    colours: bool,
    rang: Option<Instant>,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let (before, report) = (termios::tcgetattr(io::stdout())?, std::panic::take_hook());
        // A panic aborts, and so drops nothing.
        std::panic::set_hook(Box::new(move |panic| {
            let _ = rustix::io::write(io::stdout(), LEAVE);
            let _ = termios::tcsetattr(io::stdout(), OptionalActions::Now, &before);
            report(panic);
        }));
        let keys = Keys::take()?;
        let mut modes = termios::tcgetattr(&keys)?;
        // Ctrl-S would freeze the console, and a pasted CRLF would become two lines.
        modes.input_modes -= InputModes::IXON | InputModes::ICRNL;
        modes.local_modes -= LocalModes::IEXTEN;
        termios::tcsetattr(&keys, OptionalActions::Now, &modes)?;
        let mut screen = Self {
            keys,
            out: CrosstermBackend::new(BufWriter::new(io::stdout())),
            shown: Buffer::empty(Rect::ZERO),
            cursor: None,
            colours: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            rang: None,
        };
        screen.out.write_all(ENTER)?;
        Ok(screen)
    }

    /// Writes not one byte unless the page has changed. `draw` says where the cursor goes.
    pub fn show(&mut self, draw: impl FnOnce(&mut Buffer) -> Option<Position>) -> io::Result<()> {
        let mut page = Buffer::empty(size());
        let cursor = draw(&mut page);
        mark_directions(&mut page);
        if !self.colours {
            style::strip_colours(&mut page);
        }
        if page != self.shown || cursor != self.cursor {
            if page.area != self.shown.area {
                self.out.write_all(CLEAR)?;
                self.shown = Buffer::empty(page.area);
            }
            self.out.hide_cursor()?;
            self.out.draw(self.shown.diff(&page).into_iter())?;
            if let Some(place) = cursor {
                self.out.set_cursor_position(place)?;
                self.out.show_cursor()?;
            }
            (self.shown, self.cursor) = (page, cursor);
        }
        Write::flush(&mut self.out)
    }

    pub fn ring(&mut self) -> io::Result<()> {
        if self.rang.is_some_and(|last| last.elapsed() < BELL_PAUSE) {
            return Ok(());
        }
        self.rang = Some(Instant::now());
        self.out.write_all(b"\x07")
    }

    /// `None` means that nothing at all was typed during `wait`.
    pub fn key(&mut self, wait: Duration) -> io::Result<Option<Key>> {
        let first = self.byte(wait)?;
        Ok(first.map(|first| input::decode(first, |wait| self.byte(wait).ok().flatten())))
    }

    fn byte(&mut self, wait: Duration) -> io::Result<Option<u8>> {
        let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
        let mut watched = [PollFd::new(&self.keys, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut watched, Some(&wait)))? == 0 {
            return Ok(None);
        }
        self.keys.read().map(Some).ok_or_else(|| io::Error::other("the terminal is gone"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = self.out.write_all(LEAVE).and_then(|()| Write::flush(&mut self.out));
        // What was meant for a form must not reach the shell.
        self.keys.discard();
    }
}
