//! Standard output, for people and for scripts. Whatever passes here is inert on a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use sealpoint_core::text;
use serde::Serialize;
use serde_json::Value;

use crate::cli::Context;

pub fn line(line: impl Display) {
    print(&text::line(&line.to_string()));
}

/// One value on one line.
pub fn json(value: &impl Serialize) {
    match serde_json::to_string(value) {
        Ok(json) => print(&text::json(&json)),
        Err(error) => give_up(&error.into()),
    }
}

/// Says that a command has had its effect.
pub fn done(cx: &Context, sentence: &str, value: Value) {
    if cx.json { json(&value) } else { line(sentence) }
}

/// Aligned columns under their headings.
pub fn table(headings: &[&str], rows: Vec<Vec<String>>) {
    let headings: Vec<String> = headings.iter().map(|heading| heading.to_uppercase()).collect();
    let rows = rows.iter().map(|row| row.iter().map(|cell| text::line(cell)).collect());
    let rows: Vec<Vec<String>> = std::iter::once(headings).chain(rows).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for row in &rows {
        let mut shown = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            shown.push_str(cell);
            shown.extend(std::iter::repeat_n(' ', width - cell.chars().count() + 2));
        }
        print(shown.trim_end());
    }
}

fn print(line: &str) {
    if let Err(error) = writeln!(io::stdout(), "{line}") {
        give_up(&error);
    }
}

fn give_up(error: &io::Error) -> ! {
    // A reader such as `head` has seen all that it wants.
    if error.kind() == io::ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
    let _ = writeln!(io::stderr(), "sp: the output could not be written: {error}");
    std::process::exit(2)
}

pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "sp: warning: {}", text::line(message));
}
