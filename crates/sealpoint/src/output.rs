//! Standard output, for people and for scripts. Whatever passes here is inert on a terminal.
//!
//! Output that can't be written never makes the exit status lie. Until a command has changed
//! something, the failure ends it with status 2. From then on, and whenever the reader has merely
//! left as `head` does, the rest is dropped and the command runs to its own end. What no command
//! can show again goes through [`once`], before the change that it belongs to.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::FileType;
use rustix::io::Errno;

use sealpoint_core::text;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

use crate::cli::Context;
use crate::exit::{Done, Failure};

static STATUS_COUNTS: AtomicBool = AtomicBool::new(false);
static ENDS_WITH_READER: AtomicBool = AtomicBool::new(false);
static LOST: AtomicBool = AtomicBool::new(false);

/// Says that the command has changed something, so that lost output no longer ends it.
pub fn changed() {
    STATUS_COUNTS.store(true, Ordering::Relaxed);
}

/// For a command that may print without end: when its reader leaves, it ends with status 0.
pub fn end_with_reader() {
    ENDS_WITH_READER.store(true, Ordering::Relaxed);
}

pub fn line(line: impl Display) {
    print(&text::line(&line.to_string()));
}

/// One value on one line.
pub fn json(value: &impl Serialize) {
    match serde_json::to_string(value) {
        Ok(json) => print(&text::json(&json)),
        Err(error) => lose(&error.into()),
    }
}

/// Says that a command has had its effect.
pub fn done(cx: &Context, sentence: &str, value: Value) {
    changed();
    if cx.json { json(&value) } else { line(sentence) }
}

/// Shows `what` that can't be shown again, and only once that is written makes the `change`.
///
/// With `--json` there is still one object: `fields` before the change, and after it `ok` and what
/// `outcome` gives for that.
pub fn once<T>(
    cx: &Context,
    what: &str,
    (sentences, fields): (&str, Value),
    change: impl FnOnce() -> Done<T>,
    outcome: impl FnOnce(bool) -> Value,
) -> Done<T> {
    let first = if cx.json {
        let fields = text::json(&fields.to_string());
        format!("{},", fields.strip_suffix('}').unwrap_or_default())
    } else {
        sentences.lines().map(|line| text::line(line) + "\n").collect()
    };
    write_through(&first).map_err(|error| {
        Failure::usage(format!(
            "{what} could not be written: {error}. Nothing was changed; send the output elsewhere"
        ))
    })?;
    changed();
    let made = change();
    if cx.json {
        let mut rest = outcome(made.is_ok()).as_object().cloned().unwrap_or_default();
        rest.insert("ok".into(), made.is_ok().into());
        print(text::json(&Value::Object(rest).to_string()).strip_prefix('{').unwrap_or_default());
    }
    made
}

/// A file gets the text onto its disk, or a power cut could keep the change and lose the text.
fn write_through(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()?;
    match rustix::fs::fsync(&out) {
        // A pipe, a socket or a terminal.
        Err(Errno::INVAL | Errno::ROFS | Errno::NOTSUP) => Ok(()),
        synced => Ok(synced?),
    }
}

/// Whether the output goes to `/dev/null`, which is also where a closed one ends up.
pub fn is_discarded() -> bool {
    let device = |file: rustix::fs::Stat| (FileType::from_raw_mode(file.st_mode), file.st_rdev);
    let null = rustix::fs::stat("/dev/null").map(device);
    null.is_ok() && rustix::fs::fstat(io::stdout()).map(device) == null
}

/// Aligned columns under their headings.
pub fn table(headings: &[&str], rows: Vec<Vec<String>>) {
    let mut table = TabWriter::new(Vec::new()).minwidth(0);
    let headings = headings.iter().map(|heading| heading.to_uppercase()).collect();
    for row in std::iter::once(headings).chain(rows) {
        let cells: Vec<_> = row.iter().map(|cell| text::line(cell)).collect();
        // Writing to memory can't fail.
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    let table = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table).lines().for_each(|row| print(row.trim_end()));
}

fn print(line: &str) {
    verbatim(&format!("{line}\n"));
}

/// Only for text of Sealpoint's own making, since nothing in it is spelled out.
pub fn verbatim(text: &str) {
    if !LOST.load(Ordering::Relaxed)
        && let Err(error) = io::stdout().write_all(text.as_bytes())
    {
        lose(&error);
    }
}

fn lose(error: &io::Error) {
    LOST.store(true, Ordering::Relaxed);
    if error.kind() == io::ErrorKind::BrokenPipe {
        if ENDS_WITH_READER.load(Ordering::Relaxed) {
            std::process::exit(0);
        }
    } else if STATUS_COUNTS.load(Ordering::Relaxed) {
        warn(&format!("the output could not be written: {error}; go by the exit status"));
    } else {
        let _ = writeln!(io::stderr(), "sp: the output could not be written: {error}");
        std::process::exit(2);
    }
}

pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "sp: warning: {}", text::line(message));
}
