//! `sp journal`: has the log read, in this process or by a server, and prints the answer.

mod calls;
mod feed;
mod filter;
mod layout;
mod local;
pub mod remote;
mod show;
mod stream;
mod summary;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use sealpoint_audit::reading::{Position, Question, Said, Which};
use sealpoint_audit::recordings::{PruneError, Recordings};
use sealpoint_core::limits::JOURNAL_WINDOW_ROWS;
use sealpoint_core::time::Time;
use sealpoint_server::journal::Wanted;
use serde_json::json;

use self::filter::Filter;

pub use self::filter::moment;
use self::layout::{Format, ReplicaColumn};
use crate::{Context, Done, Owner, output};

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
    /// Only the newest N rows. Reads no more of the log than it must
    #[arg(long, value_name = "N", conflicts_with_all = ["follow", "call"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=JOURNAL_WINDOW_ROWS as i64))]
    last: Option<u32>,
    /// Read a folder that `sp audit archive` has filled
    #[arg(long, value_name = "DIR", conflicts_with = "follow")]
    archive: Option<PathBuf>,
    /// Keep printing new rows; calls and sessions appear when they end
    #[arg(long)]
    follow: bool,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
    /// For `stream`: only what follows the line with this `seq`, or in a cluster this `cursor`
    #[arg(long, value_name = "SEQ")]
    after: Option<Position>,
    /// For `stream`: append to this file, and go on where the last run ended
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum View {
    /// One row per call, allowed or refused
    Activity,
    /// One row per run of an agent
    Sessions,
    /// Starts, unlocks, locks and changes to the vault
    Events,
    /// What each agent did, what was refused and what is left of each limit. Without --since, the last 24 hours
    Summary,
    /// All three journals as JSON Lines in the order of the log, for a SIEM
    Stream,
    /// One call in full, with its request and its recording
    Show,
    /// Remove the recordings made up to --until; their rows stay
    Prune,
}

impl JournalCommand {
    pub fn run(self, cx: &Context) -> Done {
        let format = match (cx.json, self.csv) {
            (true, true) => return Err(usage!("choose one of --json and --csv")),
            (true, false) => Format::Json,
            (false, true) => Format::Csv,
            (false, false) => Format::Text,
        };
        if self.filter.is_for_calls() && !matches!(self.view, View::Activity) {
            return Err(usage!("only `sp journal activity` takes --action and --refused"));
        }
        if (self.after.is_some() || self.out.is_some()) && !matches!(self.view, View::Stream) {
            return Err(usage!("only `sp journal stream` takes --after and --out"));
        }
        let Self { view, call, asciicast, filter, last, archive, follow, csv, after, out } = self;
        if archive.is_some() {
            cx.require_local("--archive")?;
        }
        let is_plain = last.is_none() && archive.is_none();
        let rows = |journal, filter: Filter| Question::Rows {
            journal,
            choice: filter.choice(),
            last,
            follow,
        };
        let (question, layout) = match (view, call) {
            (View::Show, call) => (Question::Call(call.unwrap_or_default()), None),
            (View::Activity, None) => (rows(Which::Activity, filter), Some(&layout::ACTIVITY)),
            (View::Sessions, None) => (rows(Which::Sessions, filter), Some(&layout::SESSIONS)),
            (View::Events, None) => (rows(Which::Events, filter), Some(&layout::EVENTS)),
            (View::Summary, None) => {
                let Some(since) = filter.only_since().filter(|_| is_plain && !follow && !csv)
                else {
                    return Err(usage!(
                        "summary takes only --since and --json, as in `sp journal summary --since 12h`"
                    ));
                };
                if let Some(since) = since.filter(|since| *since > Time::now()) {
                    return Err(usage!(
                        "--since {since} is in the future; give an earlier time, or an age like 12h"
                    ));
                }
                (Question::Summary { since }, None)
            }
            (View::Stream, None) if filter.is_empty() && last.is_none() && !csv => {
                return stream::run(cx, archive.as_deref(), after, out.as_deref(), follow);
            }
            (View::Stream, _) => {
                return Err(usage!("stream takes only --after, --out, --follow and --archive"));
            }
            (View::Prune, call) => {
                let until = filter.only_until().filter(|_| is_plain && call.is_none());
                let wrong = || {
                    usage!(
                        "prune takes --until and no other filter, as in `sp journal prune --until 30d`"
                    )
                };
                return prune(cx, until.ok_or_else(wrong)?);
            }
            _ => return Err(usage!("only `sp journal show` takes a call's id")),
        };
        let mut replicas = None;
        let print = |said: Said| -> Done {
            match (said, layout) {
                (Said::Warning(warning), _) => output::warn(&warning),
                (Said::Replicas(names), _) => replicas = Some(ReplicaColumn::of(&names)),
                (Said::Begin, Some(layout)) => layout.print_headings(format, replicas),
                (Said::Row(row), Some(layout)) => layout.print_row(&row, format, replicas),
                (Said::Call(call), _) => show::run(cx, *call, asciicast)?,
                (Said::Summary(summary), _) => summary::print(cx, &summary)?,
                _ => {}
            }
            Ok(())
        };
        if cx.is_remote() {
            Ok(remote::ask(cx, &Wanted::Journal(question), print)?)
        } else {
            local::ask(cx, archive.as_deref(), &question, print)
        }
    }
}

fn prune(cx: &Context, until: Time) -> Done {
    cx.require_local("`sp journal prune`")?;
    let owner = Owner::prove(cx, "journal prune")?;
    let until = std::time::UNIX_EPOCH + until.since(Time(jiff::Timestamp::UNIX_EPOCH));
    sealpoint_cluster::fetch_chains(&cx.home)?;
    let record = |event: sealpoint_core::record::Event| -> Done {
        owner.client.record(event.clone())?;
        Ok(sealpoint_cluster::share_removal(&cx.home, &event)?)
    };
    let pruned = Recordings::new(cx.home.recordings()).prune(Some(until), record);
    let pruned = pruned.map_err(|error| match error {
        PruneError::Files(error) => refused!("pruning stopped: {error}"),
        PruneError::Unrecorded(failure) => failure,
    })?;
    let said = format!("Removed {} recordings, {} bytes.", pruned.recordings, pruned.bytes);
    output::done(cx, &said, json!(pruned))
}
