//! `sp audit extract`, and what `sp audit verify` says of an extract.

use std::path::{Path, PathBuf};

use sealpoint_audit::extract::{self, Contents, ExtractReport, OfChain, Period, ROWS};
use sealpoint_audit::{Expected, Fault};
use sealpoint_core::record::Event;
use sealpoint_core::time::Time;
use serde_json::json;

use super::show_progress;
use crate::journal::moment;
use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Args)]
pub struct ExtractCommand {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only rows from this time on: RFC 3339, a date in UTC, or an age such as 30d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Only rows up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,
    /// Also read this archive. Name each one from the period's start on
    #[arg(long, value_name = "DIR")]
    archive: Vec<PathBuf>,
}

impl ExtractCommand {
    pub fn run(self, cx: &Context) -> Done {
        let Self { out, since, until, archive } = self;
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(usage!("--since is later than --until; swap them"));
        }
        extract::check_destination(&out)?;
        let owner = Owner::prove(cx, "audit extract")?;
        let _no_archiving = cx.home.lock_segments();
        owner.client.record(Event::Extract { since, until })?;
        owner.client.checkpoint()?;
        let keys = cx.home.audit_keys(owner.key()?)?;
        let period = Period { since, until };
        let (contents, chains) =
            extract::write_all(&cx.home.journals()?, &archive, &out, period, &keys)?;
        warn_of(&contents);
        for OfChain { replica, found } in &chains {
            warn_of_archived(&format!(" of {}", replica.as_deref().unwrap_or("this home")), found);
        }
        let (file, key) = (out.join(ROWS), keys.public().fingerprint());
        let said = [
            format!("Wrote {} to {}.", extent(&contents), file.display()),
            "Read it before you hand the folder over: it shows all that those rows hold.".into(),
            format!("To check it: sp audit verify {} --key {key}", out.display()),
        ];
        let facts = json!({"ok": true, "file": file.to_string_lossy(), "key": key});
        let each = (!chains.is_empty()).then(|| json!({"chains": chains}));
        let facts = output::joined(output::joined(facts, json!(contents)), json!(each));
        output::report(cx, facts, said)
    }
}

fn warn_of(contents: &Contents) {
    let Contents { outside_period, unreadable, .. } = *contents;
    if outside_period > 0 {
        output::warn(&format!(
            "{outside_period} of the entries have a time outside the period; they lie between \
             two inside it, and an extract has no gaps"
        ));
    }
    if unreadable > 0 {
        output::warn(&format!(
            "{unreadable} of the entries don't open with this vault's key, so `sp audit verify` \
             will report them and fail; choose a period without them"
        ));
    }
    warn_of_archived("", contents);
}

fn warn_of_archived(whose: &str, contents: &Contents) {
    let log_first_row = contents.log_first_row;
    if log_first_row > 1 && contents.period.since.is_none() {
        output::warn(&format!(
            "the rows{whose} before {log_first_row} are archived and left out; --archive DIR adds \
             them"
        ));
    }
}

fn extent(contents: &Contents) -> String {
    match *contents {
        Contents { entries: 0, .. } => "no entry".into(),
        // Those of several chains.
        Contents { entries: 1, last_row: 0, .. } => "1 entry".into(),
        Contents { entries, last_row: 0, .. } => format!("{entries} entries"),
        Contents { entries: 1, first_row, .. } => format!("1 entry (row {first_row})"),
        Contents { entries, first_row, last_row, .. } => {
            format!("{entries} entries (rows {first_row} to {last_row})")
        }
    }
}

pub fn verify(cx: &Context, dir: &Path, expected: &Expected, malformed_checkpoint: bool) -> Done {
    if expected.from.is_some() {
        return Err(usage!("an extract is checked whole; leave out --from"));
    }
    let report = extract::verify(dir, expected, show_progress);
    crate::progress::erase();
    let mut report = report?;
    if report.log.ok && malformed_checkpoint {
        report.log.ok = false;
        report.log.fault = Some(Fault::general("the given checkpoint is malformed"));
    }
    if cx.json {
        output::json(&report);
    } else {
        describe(&report, expected);
    }
    if report.log.ok { Ok(()) } else { Err(Failure::silent(1)) }
}

fn describe(report: &ExtractReport, expected: &Expected) {
    if let Some(fault) = &report.log.fault {
        output::line(format!("FAILED: {fault}."));
        output::line("Don't rely on this extract; ask the log's owner for another.");
        return;
    }
    let Some(contents) = &report.extract else { return };
    let field = |name: &str, value: String| output::line(format!("  {name:<17}{value}"));
    output::line(match contents.entries {
        0 => "OK: the owner has signed that the period has no entry.".into(),
        _ => format!("OK: {ROWS} holds {}, as logged and with none missing.", extent(contents)),
    });
    if !report.chains.is_empty() {
        for OfChain { replica, found } in &report.chains {
            output::line(format!("The chain of {}:", replica.as_deref().unwrap_or("the home")));
            let mut own = expected.clone();
            own.checkpoint.take_if(|given| Some(given.log) != found.log.log);
            describe(found, &own);
        }
        return;
    }
    let Period { since, until } = contents.period;
    let since = since.map_or(format!("row {}", contents.log_first_row), |it| it.to_string());
    let until = until.map_or(contents.made, |until| until.min(contents.made));
    field("period", format!("{since} to {until}"));
    field("its edges", "the owner has signed that no other row is of this period".into());
    field("keyless", format!("{} of these entries, by the owner's word", contents.keyless));
    if contents.outside_period > 0 {
        field("other times", format!("{} of these entries", contents.outside_period));
    }
    if let Some(given) = expected.checkpoint.as_ref().filter(|it| it.rows < contents.last_row) {
        field("checkpoint", format!("ends at row {}; later rows rest on the key", given.rows));
    }
    output::line("The encrypted log that it comes with:");
    super::describe(&report.log, expected.key.is_some() || expected.checkpoint.is_some());
}
