//! The journals, recordings and the chain's status, read from the files by this process.

use sealpoint_audit::journal::{self, Activity, Events, Journal, Page, Search, Sessions};
use sealpoint_audit::recordings::Recordings;
use sealpoint_audit::{Expected, PublicKeys, verify};
use sealpoint_client::Local;
use sealpoint_core::excerpt::Part;
use sealpoint_core::limits::CONSOLE_PAGE_ROWS;
use serde::Deserialize;
use serde_json::{Value, json};

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;

#[derive(Deserialize)]
pub struct Wanted {
    journal: Kind,
    #[serde(default)]
    search: String,
    /// Only rows with a lower `seq`.
    before: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Activity,
    Recordings,
    Sessions,
    Events,
}

#[derive(Deserialize)]
pub struct Recorded {
    call_id: String,
}

pub fn page(local: &Local, sign_in: &SignIn, wanted: Wanted) -> Handled {
    let older = |seq| wanted.before.is_none_or(|before| seq < before);
    let search = wanted.search.trim();
    match wanted.journal {
        Kind::Activity => rows::<Activity>(local, sign_in, search, |row| older(row.seq)),
        Kind::Recordings => rows::<Activity>(local, sign_in, search, |row| {
            older(row.seq) && (row.seal.is_some() || row.recording_lost.is_some())
        }),
        Kind::Sessions => rows::<Sessions>(local, sign_in, search, |row| older(row.seq)),
        Kind::Events => rows::<Events>(local, sign_in, search, |row| older(row.seq)),
    }
}

fn rows<J: Journal>(
    local: &Local,
    sign_in: &SignIn,
    search: &str,
    fits: impl Fn(&J::Row) -> bool,
) -> Handled {
    let recordings = Recordings::new(local.home.recordings());
    let finder = Search::new(search, &recordings);
    let wanted = |row: &J::Row| fits(row) && (search.is_empty() || finder.finds(row));
    let (log, key) = (local.home.audit(), &sign_in.journal_key);
    let page = journal::newest::<J>(&log, key, CONSOLE_PAGE_ROWS, false, wanted);
    let Page { rows, unreadable, .. } = page.map_err(Problem::refused)?;
    Ok(json!({"more": rows.len() == CONSOLE_PAGE_ROWS, "rows": rows, "unreadable": unreadable}))
}

pub fn recording(local: &Local, sign_in: &SignIn, Recorded { call_id }: Recorded) -> Handled {
    let (log, key) = (local.home.audit(), &sign_in.journal_key);
    let found = journal::newest::<Activity>(&log, key, 1, false, |row| {
        row.call.call_id.as_str() == call_id
    });
    let none = || Problem::refused("that call has no recording");
    let row = found.map_err(Problem::refused)?.rows.pop().ok_or_else(none)?;
    let recordings = Recordings::new(local.home.recordings());
    let opened = journal::recording(&recordings, &row, &[&log], key).map_err(Problem::refused)?;
    let whole = |part| {
        let fields = journal::excerpt(&recordings, &row, part, &[&log], key);
        fields.map(in_lines).map_err(Problem::refused)
    };
    let (request, result) = (whole(Part::Request)?, whole(Part::Result)?);
    let mut fields = match opened {
        Ok(Some(recording)) => in_lines(recording.in_full()),
        Ok(None) if request.is_null() => return Err(none()),
        Ok(None) => json!({}),
        Err(why) if request.is_null() => return Err(Problem::refused(why.message)),
        Err(why) => json!(why),
    };
    if let Some(fields) = fields.as_object_mut() {
        fields.extend([("request".into(), request), ("result".into(), result)]);
    }
    Ok(fields)
}

/// Long texts as lines, since a line break within a string is spelled out.
fn in_lines(mut fields: Value) -> Value {
    for name in ["stdin", "stdout", "stderr", "headers", "arguments", "body"] {
        if let Some(text) = fields.get_mut(name) {
            let lines = text.as_str().unwrap_or_default().lines();
            *text = lines.map(|line| Value::from(line.replace('\t', "    "))).collect();
        }
    }
    fields
}

pub fn chain(local: &Local) -> Handled {
    let keys = local.sealed().ok().and_then(|it| PublicKeys::deserialize(it.audit_keys()).ok());
    let expected = Expected { key: keys.map(|keys| keys.fingerprint()), ..Expected::default() };
    Ok(json!(verify(&local.home.audit(), &expected, |_, _| {}).map_err(Problem::refused)?))
}
