//! Pages of the journals, and the chain's status, read from the files by this process.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use http::StatusCode;
use jiff::tz::TimeZone;
use sealpoint_audit::Expected;
use sealpoint_audit::journal::{
    self, Activity, ActivityRow, EventRow, Events, History, Journal, JournalRow, Merged, Moment,
    Placed, Search, SessionRow, Sessions,
};
use sealpoint_audit::recordings::Recordings;
use sealpoint_core::call_end::CallEnd;
use sealpoint_core::limits::{CONSOLE_PAGE_ROWS, CONSOLE_SEARCH_WORDS, JOURNAL_WINDOW_ROWS};
use sealpoint_core::name::Invalid;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::problem::{Handled, Problem};
use super::recordings::lines;
use super::sign_in::SignIn;

#[derive(Deserialize)]
pub struct Wanted {
    journal: Kind,
    #[serde(default)]
    search: String,
    /// Only rows with a lower `seq`.
    before: Option<Before>,
    until: Option<Time>,
    /// Asks only for what is new to a page that has these rows.
    since: Option<BTreeMap<String, Progress>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Before {
    Row(u64),
    /// By the chain's id, since the next request may reach another replica. Other chains are left out.
    Each(BTreeMap<String, u64>),
}

impl Before {
    fn row(&self, chain: &str) -> u64 {
        match self {
            Self::Row(row) => *row,
            Self::Each(rows) => rows.get(chain).copied().unwrap_or(0),
        }
    }
}

/// How far a page has read in one chain.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    /// The newest row.
    head: u64,
    /// The rows that were still running.
    running: BTreeSet<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Activity,
    Recordings,
    Sessions,
    Events,
}

/// The words of a row on the page that are not among its fields. A search covers them too.
trait Worded: JournalRow {
    fn words(&self) -> Value;
}

impl Worded for ActivityRow {
    fn words(&self) -> Value {
        let result = match (self.outcome, self.call.code) {
            _ if self.running => "running".to_owned(),
            (CallEnd::Refused | CallEnd::NotSent, Some(code)) => code.to_string().replace('_', " "),
            (CallEnd::Unknown, _) => "no outcome".to_owned(),
            (end, _) => end.label(&self.call.tool, self.status),
        };
        let target = self.call.target.as_deref().unwrap_or(&self.call.tool);
        let target = lines(&text::target_line(target, self.detail.as_deref()));
        json!({"result": result, "target": target, "took": format!("{} ms", self.call.duration_ms)})
    }
}

impl Worded for SessionRow {
    fn words(&self) -> Value {
        let end =
            self.end_reason.map_or("running".to_owned(), |it| it.to_string().replace('_', " "));
        let admitted = self.admitted_by.map_or("nobody".to_owned(), |by| by.to_string());
        json!({"end": end, "admitted": admitted})
    }
}

impl Worded for EventRow {
    fn words(&self) -> Value {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let Value::Object(mut fields) = json!(self.record.event) else { return Value::Null };
        let kind = fields.shift_remove("kind").map(|kind| plain(&kind).replace('_', " "));
        let details = fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| {
            let listed = value.as_array().map(|items| text::listed(items.iter().map(plain)));
            format!("{}: {}", name.replace('_', " "), listed.unwrap_or_else(|| plain(value)))
        });
        json!({"event": kind, "details": details.collect::<Vec<_>>().join(" · ")})
    }
}

impl Worded for Moment {
    fn words(&self) -> Value {
        match self {
            Self::Call(call) => call.words(),
            Self::State(change) => json!({"state": change.label()}),
        }
    }
}

pub fn page(sign_in: &SignIn, wanted: Wanted) -> Handled {
    match wanted.journal {
        Kind::Activity => rows::<History>(sign_in, &wanted, |_| true),
        Kind::Recordings => rows::<Activity>(sign_in, &wanted, |row| {
            row.seal.is_some() || row.recording_lost.is_some()
        }),
        Kind::Sessions => rows::<Sessions>(sign_in, &wanted, |_| true),
        Kind::Events => rows::<Events>(sign_in, &wanted, |_| true),
    }
}

/// `rows` are the newest that fit and that the page lacks. With `since`, `found` counts all of
/// those, and `known` has the rows that were running.
fn rows<J: Journal<Row: Worded>>(
    sign_in: &SignIn,
    wanted: &Wanted,
    fits: impl Fn(&J::Row) -> bool,
) -> Handled {
    let key = sign_in.journal_key()?;
    let chains = sign_in.home.journals().map_err(Problem::refused)?;
    let recordings = Recordings::new(sign_in.home.recordings());
    let terms: Vec<_> =
        terms(&wanted.search)?.iter().map(|it| Search::new(it, &recordings)).collect();
    let zone = TimeZone::system();
    let matches = |Placed { chain, row, .. }: &Placed<'_, J::Row>| {
        let time = || zone.to_datetime(row.time().0).to_string();
        let words = LazyCell::new(|| json!([row.words(), time(), chain.name()]));
        wanted.before.as_ref().is_none_or(|before| row.seq() < before.row(chain.id()))
            && wanted.until.is_none_or(|until| row.time() <= until)
            && fits(row)
            && terms.iter().all(|term| term.is_in(&words) || term.finds(row))
    };

    let turn = sign_in.searches.fetch_add(1, Ordering::SeqCst) + 1;
    let is_overtaken = || sign_in.searches.load(Ordering::SeqCst) != turn;
    let (since, unread) = (wanted.since.clone().unwrap_or_default(), Progress::default());
    let mut all =
        Merged::<J>::new(&chains.all, &key, |it| it.later(false)).map_err(Problem::refused)?;
    let mut now = since.clone();
    for (chain, newest) in all.heads().map_err(Problem::refused)? {
        // This replica's copy of a chain may be behind what another replica has shown.
        if let Some(before @ Before::Each(_)) = &wanted.before
            && !chain.is_own
            && newest.seq().saturating_add(1) < before.row(chain.id())
        {
            return Err(Problem::refused("this replica lacks some of those rows yet; try again"));
        }
        let progress = now.entry(chain.id().to_owned()).or_default();
        progress.head = progress.head.max(newest.seq());
        progress.running.retain(|row| *row > newest.seq());
    }
    let (mut rows, mut known, mut found) = (Vec::new(), Vec::new(), 0);
    while (wanted.since.is_some() || found <= CONSOLE_PAGE_ROWS)
        && !is_overtaken()
        && let Some(placed) = all.older().map_err(Problem::refused)?
    {
        let (id, seq) = (placed.chain.id(), placed.row.seq());
        let since = since.get(id).unwrap_or(&unread);
        if seq < since.running.first().copied().unwrap_or(since.head.saturating_add(1)) {
            all.leave(placed.chain);
            continue;
        }
        if let Some(now) = now.get_mut(id).filter(|_| placed.row.is_running())
            && now.running.len() < JOURNAL_WINDOW_ROWS
        {
            now.running.insert(seq);
        }
        if seq > since.head && matches(&placed) {
            found += 1;
            rows.extend((found <= CONSOLE_PAGE_ROWS).then(|| shown(&placed)));
        } else if since.running.contains(&seq) && matches(&placed) {
            known.push(shown(&placed));
        }
    }
    if is_overtaken() {
        return Err(Problem::new(StatusCode::CONFLICT, "a later search has ended this one"));
    }
    let mut archived = 0;
    for chain in &chains.all {
        archived += journal::archived_rows(&chain.dir).map_err(Problem::refused)?;
    }
    Ok(json!({
        "rows": rows, "found": found, "known": known, "unreadable": all.unreadable(),
        "progress": now, "archived": archived, "warnings": chains.warnings(),
    }))
}

fn shown(Placed { chain, order, row }: &Placed<'_, impl Worded>) -> Value {
    let mut fields = chain.labelled(row);
    if let Some(fields) = fields.as_object_mut() {
        fields.extend([("words".into(), row.words()), ("running".into(), row.is_running().into())]);
        fields.insert("chain".into(), chain.id().into());
        fields.extend(chain.is_shared.then(|| ("order".to_owned(), json!(order))));
    }
    fields
}

/// Each word, and each phrase in double quotes.
fn terms(search: &str) -> Result<Vec<String>, Invalid> {
    let search = search.replace(text::LEFT_TO_RIGHT_MARK, "");
    let parts = search.split('"').enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    let terms: Vec<_> = parts.filter(|term| !term.is_empty()).map(str::to_owned).collect();
    if terms.len() > CONSOLE_SEARCH_WORDS {
        let most = CONSOLE_SEARCH_WORDS;
        return Err(Invalid(format!("a search has {most} words at most; put a phrase in quotes")));
    }
    Ok(terms)
}

pub fn chain(sign_in: &SignIn) -> Handled {
    // This needs no key, but it is for those who may have one.
    sign_in.journal_key()?;
    let report = sealpoint_cluster::verify(&sign_in.home, &Expected::default(), |_, _| {});
    Ok(json!(report.map_err(Problem::refused)?))
}
