//! Answers `sp journal`, in the owner's own process or on a server for an auditor.
//!
//! Questions and answers cross the network as they are, so no answer holds a key.

mod cursor;
mod position;
mod rows;
mod scan;
mod source;
mod stream;

use sealpoint_core::excerpt::Part;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::secret::JournalKey;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_core::transcript::Recording;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::position::{Marks, Position};
pub use self::source::Files;
use self::source::{Source, warn_of_unreadable};
use crate::journal::Prefilter;
use crate::journal::summary::{SUMMARY_PERIOD, Summary};
use crate::journal::{self, Activity, Chain, Events, Placed, Sessions, Unavailable};
pub use crate::journal::{Choice, Which};
use crate::recordings::Recordings;
use crate::{Checkpoint, Report};

type Read<T = ()> = Result<T, OpError>;

/// Whoever has asked.
pub trait Asker {
    /// Asked for anew after each pause, and when the log's keys have changed.
    fn key(&self) -> Read<JournalKey>;

    /// Whether nothing may be read for now. Fails once nothing may be read any more.
    fn is_paused(&self) -> Read<bool>;

    /// What is left of each limit, with any secret in its text masked.
    fn limits(&self) -> Read<Vec<LimitState>>;

    fn tell(&self, said: Said) -> Read;

    /// So much of a long stage is `done`.
    fn progress(&self, _stage: Stage, _done: u64, _total: u64) {}
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Rows { journal: Which, choice: Choice, last: Option<u32>, follow: bool },
    Call(String),
    Summary { since: Option<Time> },
    Stream { after: Option<Position>, follow: bool },
}

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Verifying,
    Searching,
}

/// A part of an answer.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Said {
    Warning(String),
    /// The rows say which of these replicas wrote them. More may be added.
    Replicas(Vec<String>),
    /// Rows follow, if there are any.
    Begin,
    Row(Value),
    /// The stream has reached the log's end, for now.
    CaughtUp,
    Call(Box<WholeCall>),
    Summary(Box<Summary>),
    Report {
        report: Box<Report>,
        /// [`crate::Fault::advises`], which a report's JSON lacks.
        advises: bool,
    },
    Checkpoint(Checkpoint),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WholeCall {
    pub row: Value,
    pub request: Value,
    pub result: Value,
    pub recording: Result<Option<Recording>, Unavailable>,
}

impl Question {
    pub fn answer(&self, files: &Files<'_>, asker: &dyn Asker) -> Read {
        let source = &Source::new(files, asker)?;
        match *self {
            Self::Rows { journal, ref choice, last, follow } => match journal {
                Which::Activity => rows::tell::<Activity>(source, journal, choice, last, follow),
                Which::Sessions => rows::tell::<Sessions>(source, journal, choice, last, follow),
                Which::Events => rows::tell::<Events>(source, journal, choice, last, follow),
            },
            Self::Call(ref id) => asker.tell(Said::Call(Box::new(call(source, id)?))),
            Self::Summary { since } => asker.tell(Said::Summary(Box::new(summary(source, since)?))),
            Self::Stream { ref after, follow } => stream::tell(source, after.as_ref(), follow),
        }
    }
}

fn call(source: &Source<'_>, id: &str) -> Read<WholeCall> {
    let recordings = Recordings::new(source.files.recordings.clone());
    let choice = Choice { grep: Some(id.to_owned()), ..Choice::default() };
    let filter = |chain: &Chain| Prefilter::new(Which::Activity, &choice, chain, &recordings);
    let (found, _) =
        source.newest::<Activity>(1, filter, |_, row| row.call.call_id.as_str() == id)?;
    let Placed { chain, row, .. } = found.into_iter().next().ok_or_else(|| {
        OpError::refused(format!(
            "the journal has no call {}; see `sp journal activity`, or name an --archive",
            text::quoted(id)
        ))
    })?;
    let key = source.asker.key()?;
    // Any replica may have removed the recording.
    let others = source.home.all.iter().filter(|it| it.dir != chain.dir);
    let logs: Vec<_> = [chain].into_iter().chain(others).map(|it| it.dir.as_path()).collect();
    let whole = |part| journal::excerpt(&recordings, &row, part, &logs, &key);
    Ok(WholeCall {
        row: chain.labelled(&row),
        request: whole(Part::Request)?,
        result: whole(Part::Result)?,
        recording: journal::recording(&recordings, &row, &logs, &key)?,
    })
}

fn summary(source: &Source<'_>, since: Option<Time>) -> Read<Summary> {
    let now = Time::now();
    let since = since.unwrap_or(Time(now.0.checked_sub(SUMMARY_PERIOD).unwrap_or(now.0)));
    let (key, limits) = (source.asker.key()?, source.asker.limits()?);
    let read = |stopped| Summary::read(&source.chains, &key, since, stopped, limits.clone());
    // A daemon that starts meanwhile has not crashed.
    let was_stopped = source.is_stopped();
    let mut summary = read(was_stopped)?;
    if was_stopped && !source.is_stopped() {
        summary = read(false)?;
    }
    source.warn_unless_all_verified(&summary.reach)?;
    warn_of_unreadable(source.asker, summary.unreadable_rows)?;
    Ok(summary)
}
