//! `sp audit`: verifies a log, prints its checkpoint, extracts or archives rows, and accepts a break.

mod extract;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use sealpoint_audit::reading::Said;
use sealpoint_audit::{ChainReport, Checkpoint, Expected, Fault, Fingerprint, Report};
use sealpoint_client::Holder;
use sealpoint_cluster::Reconciled;
use sealpoint_core::op::OpError;
use sealpoint_core::time::Time;
use sealpoint_server::journal::Wanted;
use serde_json::json;

use crate::journal::remote;
use crate::{Context, Done, Failure, Owner, output, progress};

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Check every row and signature. Needs no passphrase and no daemon
    Verify {
        /// A copy of the audit folder, or an extract [default: the home's own]
        dir: Option<PathBuf>,
        /// Require that the log still holds this checkpoint
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// Require that the log is signed by this key, or by one that replaced it
        #[arg(id = crate::cli::KEY_OPTION, long = "key", value_name = "FINGERPRINT")]
        key: Option<String>,
        /// Leave out the segments before the one that holds this row
        #[arg(long, value_name = "ROW")]
        from: Option<u64>,
    },
    /// Write a period's rows readably, with what an auditor needs to verify them
    Extract(extract::ExtractCommand),
    /// Move the log's old segments to another folder. Both parts still verify
    Archive {
        /// A new folder, or the one that the last archiving filled
        dir: PathBuf,
        /// Only segments that ended by this time: RFC 3339, a date in UTC, or an age such as 90d
        #[arg(long, value_name = "TIME", value_parser = crate::journal::moment)]
        until: Time,
    },
    /// Print the newest signed checkpoint, to keep elsewhere
    Checkpoint {
        /// Ask for the passphrase and sign all rows first; implied by --passphrase-file and --key
        #[arg(long)]
        sign: bool,
    },
    /// Record a known break in the log, and leave quarantine
    Accept,
}

impl AuditCommand {
    /// The command's name, if no server carries it out.
    pub fn needs_the_home(&self) -> Option<&'static str> {
        match self {
            Self::Verify { .. } | Self::Checkpoint { .. } => None,
            Self::Extract(_) => Some("audit extract"),
            Self::Archive { .. } => Some("audit archive"),
            Self::Accept => Some("audit accept"),
        }
    }

    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Verify { dir, checkpoint, key, from } => {
                let key = key.map(|key| key.parse::<Fingerprint>()).transpose()?;
                verify(cx, dir.as_deref(), checkpoint.as_deref(), key, from)
            }
            Self::Extract(command) => command.run(cx),
            Self::Archive { dir, until } => archive(cx, &dir, until),
            Self::Checkpoint { sign } => {
                checkpoint(cx, sign || cx.passphrase_file.is_some() || cx.key.is_some())
            }
            Self::Accept => accept(cx),
        }
    }
}

fn verify(
    cx: &Context,
    copy: Option<&Path>,
    checkpoint: Option<&Path>,
    key: Option<Fingerprint>,
    from: Option<u64>,
) -> Done {
    let given = checkpoint.map(Checkpoint::read).transpose()?;
    let expected = Expected { key, from, checkpoint: given.clone().flatten() };
    let report = match copy {
        Some(dir) if sealpoint_audit::extract::is_extract(dir) => {
            return extract::verify(cx, dir, &expected, given == Some(None));
        }
        Some(dir) => sealpoint_audit::verify(dir, &expected, show_progress).map_err(Failure::from),
        None if cx.is_remote() => verify_on_server(cx, expected).map_err(Failure::could_not_run),
        None => sealpoint_cluster::verify(&cx.home, &expected, show_progress)
            .map_err(|why| Failure::from(why).could_not_run()),
    };
    // A fault or an error ends the check with the bar still drawn.
    progress::erase();
    let mut report = report?;
    report.fail((given == Some(None)).then(|| Fault::general("the given checkpoint is malformed")));
    if cx.json {
        output::json(&report);
    } else {
        describe(&report, key.is_some() || checkpoint.is_some());
    }
    if report.ok {
        Ok(())
    } else {
        Err(Failure::silent(if is_incomplete(&report) { 2 } else { 1 }))
    }
}

/// The database was away, and the home's own copies showed no damage.
fn is_incomplete(report: &Report) -> bool {
    report.database_error.is_some() && report.fault.as_ref().is_some_and(|fault| fault.advises)
}

fn verify_on_server(cx: &Context, expected: Expected) -> Done<Report> {
    // Here `--key` is the log's fingerprint.
    let cx = &Context { key: None, ..cx.clone() };
    let said = remote::ask_for_one(cx, &Wanted::Verify(expected))?;
    let Said::Report { mut report, advises } = said else { return Err(remote::unexpected()) };
    report.fault.iter_mut().for_each(|fault| fault.advises = advises);
    Ok(*report)
}

fn show_progress(done: u64, total: u64) {
    progress::show("Verifying", done, total);
}

fn describe(report: &Report, pinned: bool) {
    let field = |name: &str, value: String| output::line(format!("  {name:<17}{value}"));
    if let Some(fault) = &report.fault {
        let verdict = if is_incomplete(report) { "INCOMPLETE" } else { "FAILED" };
        output::line(format!("{verdict}: {fault}."));
        report.chains.iter().for_each(describe_chain);
        if let Some(why) = report.database_error.as_ref().filter(|_| !is_incomplete(report)) {
            output::line(format!("Only this home's copies were checked: {why}."));
        }
        let is_running = |chain: &ChainReport| !chain.ok && !chain.own && !chain.removed;
        match report.chains.iter().find(|chain| is_running(chain)) {
            _ if fault.advises => {}
            Some(ChainReport { replica, .. }) => output::line(format!(
                "Replica {replica} has the original; start it, and run `sp audit verify` there. A \
                 faulty copy in this home's `chains` is fetched anew once you move it away."
            )),
            None => output::line(
                "Restore the log from a good copy, or record the break with `sp audit accept`.",
            ),
        }
        return;
    }
    let Report { first_row, rows, signed_rows, archived_rows, .. } = *report;
    if first_row > 1 {
        output::line(format!("OK: rows {first_row} to {rows}, signed up to row {signed_rows}."));
        let whereabouts = if archived_rows >= first_row - 1 { "archived, and " } else { "" };
        field("earlier rows", format!("{whereabouts}not checked here"));
    } else {
        output::line(format!("OK: {rows} rows, {signed_rows} of them signed."));
    }
    report.key.iter().for_each(|key| field("key", key.to_string()));
    for earlier in &report.earlier_keys {
        field("earlier key", format!("{}, up to row {}", earlier.key, earlier.last_row));
    }
    report.log.iter().for_each(|log| field("log", log.to_string()));
    report.signed_at.iter().for_each(|time| field("last signed", time.to_string()));
    let (keyless, entries) = (report.keyless_rows, report.entries);
    field("without a key", format!("{keyless} of {entries} entries were signed only later"));
    if report.torn_bytes > 0 {
        field("torn end", format!("{} bytes of an unfinished row", report.torn_bytes));
    }
    field("unclean stops", report.unclean_stop_count.to_string());
    for stop in &report.unclean_stops {
        output::line(format!(
            "    before row {}, noticed {}: {} torn bytes, {} unsigned rows missing",
            stop.row, stop.noticed, stop.torn_bytes, stop.missing_rows
        ));
    }
    field("accepted breaks", report.accepted_break_count.to_string());
    for accepted in &report.accepted_breaks {
        output::line(format!("    row {}, {}: {}", accepted.row, accepted.time, accepted.reason));
    }
    for restore in &report.restores {
        field("restored", format!("{}; a new log begins at row {}", restore.time, restore.row));
    }
    report.chains.iter().for_each(describe_chain);
    if !pinned {
        output::line("Anyone can make a log that agrees with itself: pass --key or --checkpoint.");
    }
}

fn describe_chain(chain: &ChainReport) {
    let ChainReport { replica, rows, signed_rows, .. } = chain;
    let found = match &chain.fault {
        Some(fault) => format!("fails: {fault}"),
        None => format!("{rows} rows, {signed_rows} of them signed"),
    };
    let role = match (chain.own, chain.removed) {
        (true, _) => " (this home)",
        (false, true) => " (removed)",
        (false, false) => "",
    };
    output::line(format!("  {:<17}{replica}{role}: {found}", "chain"));
    for accepted in chain.accepted_breaks.iter().filter(|_| !chain.own) {
        let (row, time) = (accepted.row, accepted.time);
        output::line(format!("    accepted break at row {row}, {time}: {}", accepted.reason));
    }
}

fn checkpoint(cx: &Context, sign: bool) -> Done {
    cx.require_vault()?;
    if sign {
        Owner::prove(cx, "audit checkpoint")?.client.checkpoint()?;
    }
    if cx.is_remote() {
        let newest = remote::ask_for_one(cx, &Wanted::Checkpoint)?;
        let Said::Checkpoint(newest) = newest else { return Err(remote::unexpected()) };
        output::json(&newest);
    } else {
        output::json(&Checkpoint::newest(&cx.home.audit())?);
    }
    Ok(())
}

fn archive(cx: &Context, dir: &Path, until: Time) -> Done {
    let owner = Owner::prove(cx, "audit archive")?;
    // A backup must see the segments either all here or all gone.
    let _no_backup = cx.home.lock_segments();
    owner.client.checkpoint()?;
    let keys = cx.home.audit_keys(owner.key()?)?;
    let Some(copied) = sealpoint_audit::archive::copy(&cx.home.audit(), dir, until, &keys)? else {
        let said = "No whole segment is that old, so nothing was moved.";
        return output::done(cx, said, json!({"first_row": null, "last_row": null, "bytes": 0}));
    };
    owner.client.archive(copied.last_row)?;
    copied.remove_originals()?;
    if let Err(why) = sealpoint_cluster::drop_archived(&cx.home) {
        output::warn(&format!(
            "the database keeps these rows until this replica's daemon reaches it: {why}"
        ));
    }
    let said =
        format!("Moved rows {} to {} to {}.", copied.first_row, copied.last_row, dir.display());
    output::done(cx, &said, json!(copied))
}

fn accept(cx: &Context) -> Done {
    let owner = Owner::prove(cx, "audit accept")?;
    let stop = || {
        output::warn("this replica's log and the database's copy differ, so its daemon is stopped");
        cx.local().stop().map_err(OpError::refused)?;
        match cx.local().holder().map_err(OpError::refused)? {
            Holder::Us(lock) => Ok(lock),
            _ => Err(OpError::refused("a daemon has started again; stop its service first")),
        }
    };
    let Reconciled { reason, resent } = sealpoint_cluster::reconcile(&cx.home, owner.key()?, stop)?;
    let reasons: Vec<_> = reason.into_iter().chain(owner.client.accept()?).collect();
    let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
    let sentence = match &reason {
        Some(reason) => format!("Accepted, and recorded for good: {reason}."),
        None => "The vault and the log agree; there is nothing to accept.".to_owned(),
    };
    let resent = resent.iter().map(|id| {
        format!("The database's copy of the chain of {} was replaced with this home's.", id.name())
    });
    let said: Vec<_> = resent.chain([sentence]).collect();
    output::done(cx, &said.join(" "), json!({"accepted": reason.is_some(), "reason": reason}))
}
