//! A period of the log in a few figures, for `sp journal summary` and the web console.
//!
//! The log is read once, from its end, and only back to the period's start. Agents choose much of
//! what is counted by, so every list has a bound, past which calls are counted together.

mod agents;
mod deed;
mod gaps;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::time::Duration;

use sealpoint_core::call_end::CallEnd;
use sealpoint_core::id::CallId;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::record::{Approver, Decision};
use sealpoint_core::refusal::Code;
use sealpoint_core::secret::JournalKey;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use self::agents::Agents;
pub use self::agents::{ActionCounts, AgentSummary, Deeds};
use self::deed::Deed;
pub use self::gaps::Gap;
use super::{
    ActivityRow, Chain, History, JournalRow, Merged, Moment, Placed, States, archived_rows,
};
use crate::error::LogError;

/// The period of a summary unless another is asked for.
pub const SUMMARY_PERIOD: Duration = Duration::from_secs(24 * 3600);
/// How many equal parts the period has in a chart.
const SUMMARY_COLUMNS: usize = 48;
/// The length of each list, not counting the rows that stand for all the rest.
const SUMMARY_ROWS: usize = 128;
/// A call is dated when it arrives and logged when it is decided. Its card may wait this long.
const LATEST_DECISION: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub since: Time,
    pub until: Time,
    #[serde(flatten)]
    pub counts: Counts,
    /// The one with the most calls comes first, and likewise among the refusals.
    pub agents: Vec<AgentSummary>,
    pub refusals: Vec<Refusals>,
    /// As of `until`, each over its own duration. The most used comes first.
    pub limits: Vec<LimitState>,
    /// Newest first.
    pub gaps: Vec<Gap>,
    /// Oldest first.
    pub chart: Vec<Column>,
    /// Earlier gaps in the period, which are not listed.
    pub more_gaps: u64,
    /// The calls with a row that anyone who can write the log could have written.
    pub keyless: u64,
    pub unreadable_rows: u64,
    /// Whether the period may reach into rows that have been archived.
    pub archived: bool,
    /// The first row that was read of each chain, unless all were.
    #[serde(skip)]
    pub reach: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub calls: u64,
    /// Allowed, and some of it left or may have. Sealpoint answers a call with no action itself.
    pub sent: u64,
    /// Allowed, and ended badly, whether or not it left.
    pub failed: u64,
    /// Allowed, and the log has no outcome.
    pub unknown: u64,
    /// Allowed on a card or by a grant.
    pub confirmed: u64,
    pub refused: u64,
}

/// The calls that were refused with one code, and by one rule or limit.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusals {
    pub code: Option<Code>,
    pub rule: Option<String>,
    /// The action whose rules or limits refused them.
    pub action: Option<String>,
    pub count: u64,
    /// The latest.
    pub example: Example,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Example {
    pub time: Time,
    pub call_id: CallId,
    pub agent: Option<String>,
    pub action: Option<String>,
    pub target: String,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Column {
    pub sent: u64,
    pub refused: u64,
}

impl Summary {
    /// `stopped` says that no daemon runs, so that a log which doesn't end with a stop tells of a crash.
    pub fn read(
        chains: &[Chain],
        key: &JournalKey,
        since: Time,
        stopped: bool,
        limits: Vec<LimitState>,
    ) -> Result<Self, LogError> {
        let mut tally = Tally::new(since, Time::now(), stopped);
        let mut moments = Merged::<History>::new(chains, key, |chain| chain.later(stopped))?;
        while let Some(Placed { chain, row, .. }) = moments.older()? {
            if tally.take(chain, &row).is_break() {
                moments.leave(chain);
            }
        }
        let mut archived = false;
        for chain in chains.iter().filter(|chain| !tally.past_start.contains(chain.id())) {
            archived |= archived_rows(&chain.dir)? > 0;
        }
        let (reach, unreadable_rows) = (moments.reach(), moments.unreadable());
        Ok(Self { reach, unreadable_rows, archived, ..tally.finish(limits) })
    }
}

impl Example {
    fn of(row: &ActivityRow) -> Self {
        let call = &row.call;
        let target = call.target.as_deref().unwrap_or(&call.tool);
        let target = match deed::of(&call.tool, target) {
            Some(Deed::Push(updates)) => text::listed(updates),
            _ => text::target_line(target, None),
        };
        Self {
            time: call.time,
            call_id: call.call_id.clone(),
            agent: row.agent.clone(),
            action: call.action.clone(),
            target,
            reason: row.reason.clone(),
        }
    }
}

impl Counts {
    fn of(row: &ActivityRow) -> Self {
        use Approver::{Console, Grant, Passkey, Passphrase, Person};
        use CallEnd::{Answered, NotSent, Refused, Unknown};
        let is_allowed = row.call.decision == Decision::Allowed;
        let is_confirmed =
            matches!(row.call.approved_by, Some(Passphrase | Console | Passkey | Person | Grant));
        Self {
            calls: 1,
            sent: (is_allowed && row.call.action.is_some() && row.outcome != NotSent).into(),
            failed: (!matches!(row.outcome, CallEnd::Ok | Answered | Unknown | Refused)).into(),
            unknown: (row.outcome == Unknown).into(),
            confirmed: (is_allowed && is_confirmed).into(),
            refused: (!is_allowed).into(),
        }
    }

    fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.sent += more.sent;
        self.failed += more.failed;
        self.unknown += more.unknown;
        self.confirmed += more.confirmed;
        self.refused += more.refused;
    }
}

/// Takes the log's moments, newest first.
struct Tally {
    since: Time,
    until: Time,
    counts: Counts,
    keyless: u64,
    chart: Vec<Column>,
    agents: Agents,
    refusals: HashMap<Grounds, Refusals>,
    states: States,
    /// The chains that have been read back to the period's start.
    past_start: HashSet<String>,
}

/// A code, an action and a rule.
type Grounds = (Option<Code>, Option<String>, Option<String>);

impl Tally {
    fn new(since: Time, until: Time, stopped: bool) -> Self {
        Self {
            since,
            until,
            counts: Counts::default(),
            keyless: 0,
            chart: vec![Column::default(); SUMMARY_COLUMNS],
            agents: Agents::default(),
            refusals: HashMap::new(),
            states: States::new(stopped),
            past_start: HashSet::new(),
        }
    }

    /// Breaks off once nothing older in `chain` matters.
    fn take(&mut self, chain: &Chain, moment: &Moment) -> ControlFlow<()> {
        self.states.take(chain, moment);
        let keyless = moment.is_keyless();
        if let Moment::Call(row) = moment
            && row.time() >= self.since
        {
            self.count(row);
        }
        // Anyone can append a row with an early date, so only one written with the key ends the reading.
        if !keyless && moment.time() < self.since {
            self.past_start.insert(chain.id().to_owned());
        }
        if !keyless && moment.time().plus(LATEST_DECISION) < self.since {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn count(&mut self, row: &ActivityRow) {
        let counts = Counts::of(row);
        self.counts.add(counts);
        self.keyless += u64::from(row.keyless);
        self.agents.count(row, counts);

        let passed = row.time().since(self.since).as_micros() * SUMMARY_COLUMNS as u128;
        let place = passed / self.until.since(self.since).as_micros().max(1);
        let place = usize::try_from(place).unwrap_or(usize::MAX).min(SUMMARY_COLUMNS - 1);
        if let Some(column) = self.chart.get_mut(place) {
            column.sent += counts.sent;
            column.refused += counts.refused;
        }
        if counts.refused > 0 {
            self.refuse(row);
        }
    }

    fn refuse(&mut self, row: &ActivityRow) {
        let call = &row.call;
        // What an action's rules refuse is told apart by action, even if no single rule did.
        let is_by_rules = row.rule.is_some() || call.code == Some(Code::NotAllowed);
        let key = (call.code, call.action.clone().filter(|_| is_by_rules), row.rule.clone());
        let has_room = self.refusals.len() < SUMMARY_ROWS || self.refusals.contains_key(&key);
        let key = if has_room { key } else { (call.code, None, None) };
        let group = self.refusals.entry(key).or_insert_with_key(|key| {
            let (code, action, rule) = key.clone();
            Refusals { code, rule, action, count: 0, example: Example::of(row) }
        });
        group.count += 1;
    }

    fn finish(self, mut limits: Vec<LimitState>) -> Summary {
        let mut refusals: Vec<_> = self.refusals.into_values().collect();
        refusals.sort_by_key(|group| Reverse((group.count, group.example.time)));
        limits.sort_by(|a, b| (a.left / a.max).total_cmp(&(b.left / b.max)));
        let (gaps, more_gaps) = gaps::find(self.states.finish(), self.since);
        Summary {
            since: self.since,
            until: self.until,
            counts: self.counts,
            agents: self.agents.finish(),
            refusals,
            limits,
            gaps,
            chart: self.chart,
            more_gaps,
            keyless: self.keyless,
            unreadable_rows: 0,
            archived: false,
            reach: Vec::new(),
        }
    }
}
