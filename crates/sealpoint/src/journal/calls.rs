//! The activity journal as a table that fits a terminal. The other formats cut nothing.

use sealpoint_core::call_end::CallEnd;
use sealpoint_core::text;
use serde::Deserialize;
use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output;

/// The table takes more only in a wider terminal.
const COLUMNS: usize = 120;
const GAP: &str = "  ";
const KEYLESS: &str = "  (keyless)";
/// The heading and width of each column before the target. An id is never cut.
const LEADING: [(&str, usize); 6] =
    [("TIME (UTC)", 14), ("CALL_ID", 21), ("AGENT", 7), ("OUTCOME", 9), ("WHY", 17), ("ACTION", 7)];

pub fn print_headings(lead: &str) {
    output::line(
        lead.to_owned() + &leading(LEADING.map(|(heading, _)| heading.to_owned())) + "TARGET",
    );
}

pub fn print_row(lead: &str, row: &Value) {
    let columns = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col);
    let room = COLUMNS.max(columns.into()).saturating_sub(lead.width());
    output::line(format!("{lead}{}", line(row, room)).trim_end());
}

fn line(row: &Value, columns: usize) -> String {
    let field = |name| row.get(name).and_then(Value::as_str);
    let tool = field("tool").unwrap_or_default();
    let end = row.get("outcome").and_then(|end| CallEnd::deserialize(end).ok());
    let status = row.get("status").and_then(Value::as_i64);
    let people = row.get("approvers").and_then(Value::as_array).into_iter().flatten();
    let people = people.filter_map(Value::as_str).collect::<Vec<_>>().join(",");
    // In a home of one person, how they approved says more than that they did.
    let by = if matches!(people.as_str(), "" | "owner") {
        field("approved_by")
    } else {
        Some(people.as_str())
    };
    let why = match (field("decision"), by, field("rule")) {
        (Some("refused"), _, Some(rule)) if field("code") == Some("not_allowed") => {
            format!("deny {rule}")
        }
        (Some("refused"), ..) => field("code").unwrap_or_default().to_owned(),
        (_, Some(by), Some(rule)) => format!("{by}: {rule}"),
        (_, by, rule) => by.or(rule).unwrap_or_default().to_owned(),
    };
    let cell = |text: Option<&str>, width| start(&text::line(text.unwrap_or_default()), width);
    let leading = leading([
        field("time").and_then(|time| time.get(5..19)).unwrap_or_default().replace('T', " "),
        cell(field("call_id"), 40),
        cell(field("agent"), 7),
        end.map(|end| end.label(tool, status)).unwrap_or_default(),
        cell(Some(&why), 17),
        cell(field("action"), 12),
    ]);
    let mark = if row.get("keyless") == Some(&Value::Bool(true)) { KEYLESS } else { "" };
    let target = text::target_line(field("target").unwrap_or(tool), field("detail"));
    let room = columns.saturating_sub(leading.width() + mark.len());
    format!("{leading}{}{mark}", both_ends(&text::line(&target), room))
}

fn leading(cells: [String; 6]) -> String {
    let padded = cells.iter().zip(LEADING).map(|(cell, (_, width))| {
        let cell = if cell.is_empty() { "-" } else { cell };
        format!("{cell}{}{GAP}", " ".repeat(width.saturating_sub(cell.width())))
    });
    padded.collect()
}

pub fn start(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    within(text.chars(), width.saturating_sub(1)).chain(['…']).collect()
}

/// Cuts the middle, since a path ends with its file's name.
pub fn both_ends(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let head = start(text, width / 3 + 1);
    let tail: Vec<_> = within(text.chars().rev(), width.saturating_sub(head.width())).collect();
    head.chars().chain(tail.into_iter().rev()).collect()
}

fn within(chars: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    chars.scan(width, |room, c| {
        *room = room.checked_sub(c.width().unwrap_or(0))?;
        Some(c)
    })
}
