//! A progress bar on standard error, if that is a terminal.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::Mutex;

use rustix::fs::{FileType, fstat};
use rustix::termios::tcgetwinsize;
use sealpoint_core::sync::hold;

const WIDEST: usize = 40;

/// The line that is on the screen.
static SHOWN: Mutex<String> = Mutex::new(String::new());

/// Erases the bar once all is `done`. Leaves the cursor at the start of the line.
pub fn show(doing: &str, done: u64, total: u64) {
    // A program that reads the output may be using the terminal.
    let output = fstat(stdout()).map(|file| FileType::from_raw_mode(file.st_mode));
    if done >= total || matches!(output, Ok(FileType::Fifo | FileType::Socket)) {
        return erase();
    }
    // A line that wraps can't be written over. A terminal that has no size gives zero.
    let columns = tcgetwinsize(stderr()).ok().and_then(|size| size.ws_col.checked_sub(1));
    let room = columns.map_or(usize::MAX, usize::from);
    let width = room.saturating_sub(doing.len() + " [] 100%".len()).min(WIDEST);
    let filled = "#".repeat((done * width as u64 / total) as usize);
    let line = format!("{doing} [{filled:-<width$}] {:3}%", done * 100 / total);
    draw(line.chars().take(room).collect());
}

pub fn erase() {
    draw(String::new());
}

fn draw(line: String) {
    let mut shown = hold(&SHOWN);
    if *shown != line && stderr().is_terminal() {
        let _ = stderr().write_all(format!("{line:0$}\r", shown.len()).as_bytes());
        *shown = line;
    }
}
