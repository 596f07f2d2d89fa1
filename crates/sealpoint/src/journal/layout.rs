//! A journal's rows as text, CSV or JSON. Rows are printed as they come, so widths are fixed.

use sealpoint_core::agent::Remote;
use sealpoint_core::text;
use serde::Deserialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::calls;
use crate::output;

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Csv,
    Json,
}

/// Columns are named by their field, with a dot for nesting.
pub struct Layout {
    text: Table,
    csv: &'static [&'static str],
}

enum Table {
    Columns(&'static [(&'static str, usize)]),
    Calls,
}

/// The column for the fields that only some kinds of event have.
const DETAILS: &str = "details";
/// The mark on a row that anyone who can write the log could have written.
const KEYLESS: &str = "keyless";
/// What a spreadsheet may take for the start of a formula. Some take the full-width forms too.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const REPLICA: &str = "replica";
const COMMON: [&str; 6] = ["time", "kind", "seq", "hash", KEYLESS, REPLICA];
const TIME: usize = "2026-03-01T09:30:00.000000Z".len();
const SESSION: usize = "s-0123456789abcdef".len();

#[rustfmt::skip]
pub const ACTIVITY: Layout = Layout {
    text: Table::Calls,
    csv: &[
        "call_id", "time", "session_id", "tool", "action", "target", "decision", "code", "executed",
        "status", "duration_ms", "secrets", "approved_by", "repeats", "digest", "seq", "hash",
        KEYLESS, "agent", "rule", "reason", "outcome", "detail", "recording_sha256",
        "recording_lost", "profile", "approvers", "remote", "person",
    ],
};

#[rustfmt::skip]
pub const SESSIONS: Layout = Layout {
    text: Table::Columns(&[
        ("started", TIME), ("session_id", SESSION), ("admitted_by", 11), ("end_reason", 14),
        (KEYLESS, 7), ("client.name", 16), ("agent.pid", 9), ("agent.exe", 0),
    ]),
    csv: &[
        "session_id", "started", "ended", "end_reason", "admitted_by", "client.name",
        "client.version", "agent.pid", "agent.uid", "agent.exe", "agent.sha256", "agent.started",
        "agent.script.path", "agent.script.sha256", "agent.cwd", "agent.parents", "actions", "seq",
        "hash", KEYLESS, "profiles", "folder", "approver", "agent.remote.name", "agent.remote.kind",
        "agent.remote.person", "agent.remote.subject", "agent.remote.address", "agent.remote.claim",
    ],
};

pub const EVENTS: Layout = Layout {
    text: Table::Columns(&[("time", TIME), ("kind", 18), (KEYLESS, 7), (DETAILS, 0)]),
    csv: &["time", "kind", DETAILS, "seq", "hash", KEYLESS],
};

/// The width of the column that a cluster's tables begin with.
#[derive(Clone, Copy)]
pub struct ReplicaColumn(usize);

impl ReplicaColumn {
    pub fn of(names: &[String]) -> Self {
        Self(names.iter().map(String::len).fold(REPLICA.len(), usize::max))
    }
}

impl Layout {
    pub fn print_headings(&self, format: Format, replicas: Option<ReplicaColumn>) {
        let first = replicas.map(|ReplicaColumn(width)| (REPLICA, width));
        match (format, &self.text) {
            (Format::Text, Table::Calls) => calls::print_headings(&lead(first, str::to_uppercase)),
            (Format::Text, Table::Columns(columns)) => {
                print_aligned(&after(first, columns), str::to_uppercase)
            }
            (Format::Csv, _) => output::line(self.csv_columns(replicas).join(",")),
            (Format::Json, _) => {}
        }
    }

    pub fn print_row(&self, row: &Value, format: Format, replicas: Option<ReplicaColumn>) {
        let first = replicas.map(|ReplicaColumn(width)| (REPLICA, width));
        match (format, &self.text) {
            (Format::Text, Table::Calls) => calls::print_row(&lead(first, |it| cell(row, it)), row),
            (Format::Text, Table::Columns(columns)) => {
                print_aligned(&after(first, columns), |column| match column {
                    KEYLESS if row.get(KEYLESS) == Some(&Value::Bool(true)) => KEYLESS.into(),
                    KEYLESS => String::new(),
                    _ => in_words(row, column).unwrap_or_else(|| cell(row, column)),
                })
            }
            (Format::Csv, _) => {
                let columns = self.csv_columns(replicas);
                let cells: Vec<_> = columns.iter().map(|column| csv(&cell(row, column))).collect();
                output::line(cells.join(","));
            }
            (Format::Json, _) => output::json(row),
        }
    }

    /// The replica comes last, so that every other column keeps its place.
    fn csv_columns(&self, replicas: Option<ReplicaColumn>) -> Vec<&'static str> {
        self.csv.iter().copied().chain(replicas.map(|_| REPLICA)).collect()
    }
}

type Column = (&'static str, usize);

fn after(first: Option<Column>, columns: &[Column]) -> Vec<Column> {
    first.into_iter().chain(columns.iter().copied()).collect()
}

/// What a line of the calls' table begins with.
fn lead(first: Option<Column>, cell: impl Fn(&str) -> String) -> String {
    first.map(|(column, width)| format!("{:width$}  ", cell(column))).unwrap_or_default()
}

fn print_aligned(columns: &[(&str, usize)], cell: impl Fn(&str) -> String) {
    let pad = |(column, width): &(&str, usize)| match cell(column) {
        cell if cell.is_empty() && *width > 0 => format!("{:width$}", "-"),
        cell => format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()))),
    };
    output::line(columns.iter().map(pad).collect::<Vec<_>>().join("  ").trim_end());
}

/// What a table says of a team's people and remote agents, in place of the column's own value.
fn in_words(row: &Value, column: &str) -> Option<String> {
    let field = |name: &str| row.get(name).and_then(Value::as_str);
    let words = match column {
        "admitted_by" => field("approver").filter(|name| *name != "owner")?.to_owned(),
        "agent.exe" => {
            let remote = Remote::deserialize(row.pointer("/agent/remote")?).ok()?;
            let subject = remote.subject.iter().map(|subject| format!("; subject {subject}"));
            let claim = remote.claim.iter().map(|claim| format!("; claims to be {claim}"));
            format!(
                "{}, {}{}",
                remote.name,
                remote.about(),
                subject.chain(claim).collect::<String>()
            )
        }
        DETAILS => format!("{}: {}", field("person")?, field("did")?),
        _ => return None,
    };
    Some(text::line(&words))
}

/// The column's value, on one line and with control characters escaped.
fn cell(row: &Value, column: &str) -> String {
    text::line(&if column == DETAILS {
        let fields = row.as_object().into_iter().flatten();
        named(fields.filter(|(name, _)| !COMMON.contains(&name.as_str())))
    } else {
        column.split('.').try_fold(row, Value::get).map(plain).unwrap_or_default()
    })
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(string) => string.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => named(fields.iter()),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn named<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    fields.map(|(name, value)| format!("{name}={}", plain(value))).collect::<Vec<_>>().join(" ")
}

/// Quotes a cell that has no line break. Agents write these, so whatever a spreadsheet could take
/// for a formula gets an apostrophe: also after a semicolon, at which some locales split.
fn csv(cell: &str) -> String {
    let defuse = |part: &str| {
        let formula = part
            .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
            .starts_with(FORMULA_SIGNS);
        if formula { format!("'{part}") } else { part.to_owned() }
    };
    let cell = cell.split(';').map(defuse).collect::<Vec<_>>().join(";");
    if cell.contains([',', '"', ';']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_cells_are_quoted_and_never_formulas() {
        assert_eq!(csv("GET /a"), "GET /a");
        assert_eq!(csv("a,\"b\""), "\"a,\"\"b\"\"\"");
        assert_eq!(csv(" =1+1"), "' =1+1");
        assert_eq!(csv("\u{3000}＝1+1"), "'\u{3000}＝1+1");
        assert_eq!(csv("GET /a;@SUM(A1)"), "\"GET /a;'@SUM(A1)\"");
    }
}
