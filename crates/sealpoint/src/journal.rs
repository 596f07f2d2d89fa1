//! `sp journal`: decrypts the log in this process and prints one of its three views.

mod filter;
mod layout;
mod show;

use std::io::Write;

use clap::{Args, ValueEnum};
use sealpoint_audit::journal::{Activity, Events, Journal, Patience, Sessions};
use sealpoint_audit::recordings::Recordings;
use sealpoint_audit::{AuditKeys, Expected, Item, Reader};
use sealpoint_core::limits::JOURNAL_POLL;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_os::lock::PidFile;
use serde_json::json;

use self::filter::Filter;
use self::layout::{Format, Layout};
use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::output;
use crate::owner::Owner;

#[derive(Args)]
pub struct JournalCommand {
    #[arg(value_enum)]
    view: View,
    /// For `show`: the call
    #[arg(value_name = "CALL_ID", required_if_eq("view", "show"))]
    call: Option<String>,
    /// For `show`: print the call's recording as an asciicast
    #[arg(long, requires = "call")]
    asciicast: bool,
    #[command(flatten)]
    filter: Filter,
    /// Keep printing new rows; calls and sessions appear when they end
    #[arg(long)]
    follow: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// One row per call, allowed or refused
    Activity,
    /// One row per run of an agent
    Sessions,
    /// Starts, unlocks, locks and changes to the vault
    Events,
    /// One call in full, with its recording
    Show,
    /// Remove the recordings made up to --until; their rows stay
    Prune,
}

impl JournalCommand {
    pub fn run(self, cx: &Context) -> Done {
        let format = match (cx.json, self.csv) {
            (true, true) => return Err(Failure::usage("choose one of --json and --csv")),
            (true, false) => Format::Json,
            (false, true) => Format::Csv,
            (false, false) => Format::Text,
        };
        match (self.view, &self.call, self.filter.only_until()) {
            (View::Show, ..) | (View::Activity | View::Sessions | View::Events, None, _) => {}
            (View::Prune, None, Some(until)) => return prune(cx, until),
            (View::Prune, ..) => {
                return Err(Failure::usage(
                    "prune takes --until and no other filter, as in `sp journal prune --until 30d`",
                ));
            }
            _ => return Err(Failure::usage("only `sp journal show` takes a call's id")),
        }
        let keys = AuditKeys::derive(Owner::prove(cx, "journal")?.vault.audit_seed());

        // Anyone can encrypt to a public key, so a row that decrypts is not yet a true one.
        let expected = Expected { key: Some(keys.public().fingerprint()), checkpoint: None };
        if let Some(fault) = sealpoint_audit::verify(&cx.home.audit(), &expected, |_, _| {})?.fault
        {
            warn(&format!("the log fails verification, so rows may be missing or false: {fault}"));
        }

        let reader = Reader::new(&cx.home.audit(), keys);
        match self.view {
            View::Activity => self.print::<Activity>(cx, reader, &layout::ACTIVITY, format),
            View::Sessions => self.print::<Sessions>(cx, reader, &layout::SESSIONS, format),
            View::Events => self.print::<Events>(cx, reader, &layout::EVENTS, format),
            View::Show => {
                show::run(cx, reader, self.call.as_deref().unwrap_or_default(), self.asciicast)
            }
            View::Prune => Ok(()),
        }
    }

    fn print<J: Journal>(
        &self,
        cx: &Context,
        mut reader: Reader,
        layout: &Layout,
        format: Format,
    ) -> Done {
        let print_due = |journal: &mut J, patience| {
            let due = std::iter::from_fn(|| journal.pop(patience));
            due.filter(|row| self.filter.covers(row))
                .map(|row| json!(row))
                .filter(|row| self.filter.finds(row))
                .for_each(|row| layout.print_row(&row, format));
        };
        let stopped = || PidFile::holder(&cx.home.pid_file()).is_none();
        let mut journal = J::default();
        layout.print_headings(format);
        loop {
            let (was_stopped, mut unreadable) = (stopped(), 0_u64);
            while let Some(item) = reader.read()? {
                unreadable += u64::from(matches!(item, Item::Unreadable));
                journal.feed(item);
                print_due(&mut journal, Patience::InOrder);
            }
            if unreadable > 0 {
                warn(&format!(
                    "{unreadable} rows are left out: they are damaged, or from another vault or a \
                     newer Sealpoint"
                ));
            }
            if was_stopped && stopped() {
                // A daemon that died has ended its sessions, though no row says so yet.
                journal.feed(Item::NewWriter);
            }
            if !self.follow {
                print_due(&mut journal, Patience::Done);
                return Ok(());
            }
            print_due(&mut journal, Patience::Live);
            std::thread::sleep(JOURNAL_POLL);
        }
    }
}

fn prune(cx: &Context, until: Time) -> Done {
    Owner::prove(cx, "journal prune")?;
    let until = std::time::UNIX_EPOCH + until.since(Time(jiff::Timestamp::UNIX_EPOCH));
    let pruned = Recordings::new(cx.home.recordings()).prune(Some(until));
    let pruned = pruned.map_err(|error| Failure::refused(format!("pruning stopped: {error}")))?;
    let said = format!("Removed {} recordings, {} bytes.", pruned.recordings, pruned.bytes);
    output::done(cx, &said, json!(pruned));
    Ok(())
}

fn warn(message: &str) {
    let _ = writeln!(std::io::stderr(), "sp: warning: {}", text::line(message));
}
