//! `sp journal show`: one call in full, with its request and its recording.

use sealpoint_audit::AuditKeys;
use sealpoint_audit::journal::{self, ActivityRow, Cause};
use sealpoint_audit::recordings::Recordings;
use sealpoint_core::excerpt::Part;
use sealpoint_core::text;
use sealpoint_core::transcript::{Recording, Stream};
use serde_json::{Value, json};

use super::source::Source;
use crate::{Context, Done, Failure, output};

pub fn run(
    cx: &Context,
    source: &Source,
    keys: &AuditKeys,
    row: Option<ActivityRow>,
    id: &str,
    asciicast: bool,
) -> Done {
    let row = row.ok_or_else(|| {
        refused!(
            "the journal has no call {}; see `sp journal activity`, or name an --archive",
            text::quoted(id)
        )
    })?;
    let recordings = Recordings::new(cx.home.recordings());
    let log = cx.home.audit();
    let mut logs = vec![source.dir.as_path(), &log];
    logs.dedup();
    let opened = journal::recording(&recordings, &row, &logs, &keys.journal_key())?;
    if asciicast {
        let recording = opened.map_err(|why| Failure::refused(why.message))?;
        if row.keyless {
            output::warn("this call's row was written without the key");
        }
        let recording = recording.ok_or_else(|| refused!("that call has no recording"))?;
        print_asciicast(&row, &recording);
        return Ok(());
    }
    let recording = match &opened {
        Ok(recording) => recording.as_ref().map(Recording::in_full).unwrap_or_default(),
        Err(why) => json!(why),
    };
    let whole = |part| journal::excerpt(&recordings, &row, part, &logs, &keys.journal_key());
    let (request, result) = (whole(Part::Request)?, whole(Part::Result)?);
    if cx.json {
        let parts = json!({"request": request, "result": result, "recording": recording});
        output::json(&output::joined(json!(row), parts));
    } else {
        print("", &output::joined(json!(row), json!({"request": null, "result": null})));
        // A command's recording repeats its request.
        for (name, part) in [("request", &request), ("result", &result)] {
            if !part.is_null() && !matches!(opened, Ok(Some(_))) {
                output::line(name);
                print("  ", part);
            }
        }
        let omitted = recording.get("omitted").map(cut_streams);
        print("", &output::joined(recording.clone(), json!({"omitted": omitted})));
    }
    let is_unreadable = |part: &&Value| part.get("cause") == Some(&json!(Cause::Unreadable));
    let unreadable = [&recording, &request, &result].into_iter().find(is_unreadable);
    match unreadable.and_then(|part| part.get("unavailable")?.as_str()) {
        Some(why) => Err(Failure::refused(why)),
        None => Ok(()),
    }
}

/// Such as `12 bytes of stdout`, and empty if no stream was cut.
fn cut_streams(omitted: &Value) -> String {
    let cut = omitted.as_object().into_iter().flatten().filter(|(_, bytes)| **bytes != 0);
    text::listed(cut.map(|(stream, bytes)| format!("{bytes} bytes of {stream}")))
}

fn print(indent: &str, fields: &Value) {
    for (name, value) in fields.as_object().into_iter().flatten() {
        let name = format!("{indent}{name}");
        match value {
            Value::Null => {}
            Value::String(text) if text.is_empty() => {}
            Value::String(text) if text.contains('\n') => {
                output::line(name);
                text.lines().for_each(|line| output::line(format!("{indent}  | {line}")));
            }
            Value::String(text) => output::line(format!("{name:<18}{text}")),
            other => output::line(format!("{name:<18}{other}")),
        }
    }
}

/// Version 2. A player writes it to a terminal, so the server's control characters are escaped.
fn print_asciicast(row: &ActivityRow, recording: &Recording) {
    let (timestamp, title) = (row.call.time.0.as_second(), &row.call.call_id);
    let command = text::line(&recording.command);
    output::json(
        &json!({"version": 2, "width": 120, "height": 30, "timestamp": timestamp, "command": command, "title": title}),
    );
    let inert = |said: &str| {
        let lines = said.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
        let lines =
            lines.map(|line| line.split('\t').map(text::line).collect::<Vec<_>>().join("\t"));
        lines.collect::<Vec<_>>().join("\r\n")
    };
    // The start of a character whose end comes with the stream's next piece.
    let (mut out, mut err) = (Vec::new(), Vec::new());
    for piece in &recording.events {
        let (kind, pending) = match piece.stream {
            Stream::Stdin => ("i", &mut Vec::new()),
            Stream::Stdout => ("o", &mut out),
            Stream::Stderr => ("o", &mut err),
        };
        pending.extend(piece.shown());
        let whole = match str::from_utf8(pending) {
            Err(cut) if cut.error_len().is_none() => cut.valid_up_to(),
            _ => pending.len(),
        };
        let said = inert(&String::from_utf8_lossy(pending.drain(..whole).as_slice()));
        output::json(&json!([piece.at_ms as f64 / 1000.0, kind, said]));
    }
}
