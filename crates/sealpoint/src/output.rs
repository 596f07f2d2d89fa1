//! Standard output, for people and for scripts. Control characters are escaped on the way.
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
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::{Context, Done};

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
    print(&text::ordered_line(&line.to_string()));
}

pub fn lines(lines: impl IntoIterator<Item: Display>) {
    lines.into_iter().for_each(line);
}

/// Lines for people, which `--json` leaves out.
pub fn notes(cx: &Context, notes: impl IntoIterator<Item: Display>) {
    if !cx.json {
        lines(notes);
    }
}

pub fn note(cx: &Context, note: impl Display) {
    notes(cx, [note]);
}

/// One value on one line.
pub fn json(value: &impl Serialize) {
    match serde_json::to_string(value) {
        Ok(json) => print(&text::json(&json)),
        Err(error) => lose(&error.into()),
    }
}

/// Prints `value` with `--json`, and `text` without. Never fails, so a command can end with it.
pub fn report(cx: &Context, value: impl Serialize, text: impl IntoIterator<Item: Display>) -> Done {
    if cx.json {
        json(&value);
    }
    notes(cx, text);
    Ok(())
}

/// Reports that a command has had its effect.
pub fn done(cx: &Context, sentence: &str, value: Value) -> Done {
    changed();
    report(cx, value, [sentence])
}

/// The object `fields`, followed by the fields of `more`.
pub fn joined(mut fields: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (fields.as_object_mut(), more) {
        fields.extend(more);
    }
    fields
}

/// Prints `what`, which can't be shown again, and makes the `change` only if that succeeded.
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
        usage!(
            "{what} could not be written: {error}. Nothing was changed; send the output elsewhere"
        )
    })?;
    changed();
    let made = change();
    if cx.json {
        let rest = joined(outcome(made.is_ok()), json!({"ok": made.is_ok()}));
        print(text::json(&rest.to_string()).strip_prefix('{').unwrap_or_default());
    }
    made
}

/// Syncs if the output is a file. Otherwise a power cut could keep the change and lose the text.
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

/// Prints each row's value as JSON Lines, or its cells as a table, or `none` if there are no rows.
pub fn list<const N: usize>(
    cx: &Context,
    headings: [&str; N],
    rows: impl IntoIterator<Item = (impl Serialize, [String; N])>,
    none: &str,
) -> Done {
    let (values, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    if cx.json {
        values.iter().for_each(json);
    } else if rows.is_empty() {
        line(none);
    } else {
        table(headings, rows);
    }
    Ok(())
}

fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) {
    let mut table = TabWriter::new(Vec::new()).minwidth(0);
    for row in std::iter::once(headings.map(String::from)).chain(rows) {
        // Writing to memory can't fail.
        let _ = writeln!(table, "{}", row.map(|cell| text::line(&cell)).join("\t"));
    }
    let table = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table).lines().for_each(|row| line(row.trim_end()));
}

fn print(line: &str) {
    verbatim(&format!("{line}\n"));
}

/// Escapes nothing, so use it only for Sealpoint's own text.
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
        say(&format!("sp: the output could not be written: {error}"));
        std::process::exit(2);
    }
}

pub fn warn(message: &str) {
    say(&format!("sp: warning: {message}"));
}

/// Writes to standard error, which is for people even with `--json`.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", text::line(line));
}
