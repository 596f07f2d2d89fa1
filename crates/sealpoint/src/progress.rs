//! A progress bar on standard error, if that is a terminal.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::Mutex;

use rustix::fs::{FileType, fstat};
use sealpoint_core::sync::hold;

const WIDTH: u64 = 40;

/// The line that is on the screen.
static SHOWN: Mutex<String> = Mutex::new(String::new());

/// Erases the bar once all is `done`. Leaves the cursor at the start of the line.
pub fn show(doing: &str, done: u64, total: u64) {
    if done >= total {
        return erase();
    }
    let filled = "#".repeat((done * WIDTH / total) as usize);
    draw(format!("{doing} [{filled:-<0$}] {1:3}%", WIDTH as usize, done * 100 / total));
}

/// As [`show`], unless the output goes to another program, which may be using the terminal.
pub fn show_beside_output(doing: &str, done: u64, total: u64) {
    let kind = fstat(stdout()).map(|file| FileType::from_raw_mode(file.st_mode));
    if !matches!(kind, Ok(FileType::Fifo | FileType::Socket)) {
        show(doing, done, total);
    }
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
