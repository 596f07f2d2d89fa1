//! What has been used of every limit, and the two forms in which the log keeps that.
//!
//! The ledger has a time of its own, in microseconds. It follows the time since boot, so setting the
//! wall clock frees nothing. Only the time from one boot to the next is read from the wall clock.

pub(super) mod shared;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::amount::Amount;
use super::tally::{Tally, micros};
use super::{Demand, LimitState, Limits, Meter};
use crate::cluster::ReplicaId;
use crate::refusal::Refusal;
use crate::time::{Span, Time};

/// The buckets of one counter. Up to so many uses in a window, each leaves it at its own time.
pub(super) const COUNTER_BUCKETS: usize = 256;
/// Those of all counters together, so that [`Counts`] fit in one row.
const LEDGER_BUCKETS: usize = 50 * COUNTER_BUCKETS;
/// How long a use is kept whose limit was removed before the log had its duration.
const UNKNOWN_WINDOW: Span = Span::seconds(31 * 86_400);

/// The machine's clocks at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    /// The kernel's id of this boot.
    boot: Option<String>,
    uptime: u64,
    wall: Time,
}

impl Clock {
    pub fn new(boot: Option<String>, uptime: Duration, wall: Time) -> Self {
        Self { boot, uptime: micros(uptime), wall }
    }

    fn since(&self, earlier: &Self) -> u64 {
        if self.boot.is_some() && self.boot == earlier.boot {
            return self.uptime.saturating_sub(earlier.uptime);
        }
        micros(self.wall.since(earlier.wall))
    }
}

/// What one call has used, by counter. It is part of the row that allows the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// No two charges or counts have the same.
    at: u64,
    amounts: BTreeMap<String, Amount>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    by: Option<ReplicaId>,
}

/// The whole ledger. It holds the charges up to `at`, even one whose row follows it in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    at: u64,
    clock: Clock,
    counters: BTreeMap<String, Tally>,
    /// How often a cluster has replaced its counts.
    #[serde(default, skip_serializing_if = "is_zero")]
    version: u64,
    /// The last charge that it holds of each replica.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    marks: BTreeMap<ReplicaId, u64>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// A log's newest counts, and the charges in the rows after them.
#[derive(Clone, Default)]
pub struct History {
    pub counts: Option<Counts>,
    pub charges: Vec<Charge>,
}

pub struct Ledger {
    counters: BTreeMap<String, Tally>,
    /// Its time at `started`.
    start: u64,
    started: Clock,
    /// The last time that it gave to a charge or to counts.
    last: u64,
    /// As in [`Counts`].
    version: u64,
    marks: BTreeMap<ReplicaId, u64>,
}

impl Ledger {
    pub fn resume(History { counts, mut charges }: History, limits: &Limits, clock: Clock) -> Self {
        let start = match &counts {
            Some(it) => it.at.saturating_add(clock.since(&it.clock)),
            None => clock.wall.0.as_microsecond().try_into().unwrap_or(0),
        };
        let (counters, last, version, marks) =
            counts.map(|it| (it.counters, it.at, it.version, it.marks)).unwrap_or_default();
        let mut ledger = Self { counters, start, started: clock, last, version, marks };
        ledger.adopt(limits);
        charges.sort_by_key(|charge| charge.at);
        for charge in charges.iter().filter(|charge| charge.by.is_some() || charge.at > last) {
            ledger.enter_if_missing(charge);
        }
        ledger.start = ledger.start.max(ledger.last);
        ledger
    }

    /// Takes over the windows of `limits`. The counter of a removed limit stays until its uses have
    /// left its window, for when it returns.
    pub fn adopt(&mut self, limits: &Limits) {
        let mut windows = BTreeMap::new();
        for meter in limits.meters() {
            let window = meter.limit.window;
            let (shortest, longest) = windows.entry(&meter.counter).or_insert((window, window));
            (*shortest, *longest) = (window.min(*shortest), window.max(*longest));
        }
        self.counters.retain(|_, tally| !tally.is_empty());
        for (counter, (shortest, longest)) in windows {
            let tally = self.counters.entry(counter.clone()).or_insert_with(|| Tally::new(longest));
            (tally.shortest, tally.longest) = (shortest, longest);
        }
    }

    fn now(&self, uptime: Duration) -> u64 {
        let elapsed = micros(uptime).saturating_sub(self.started.uptime);
        self.start.saturating_add(elapsed).max(self.last)
    }

    fn next_time(&self, uptime: Duration) -> u64 {
        self.now(uptime).max(self.last.saturating_add(1))
    }

    fn buckets_each(&self) -> usize {
        (LEDGER_BUCKETS / self.counters.len().max(1)).clamp(1, COUNTER_BUCKETS)
    }

    /// False for a replica's charge that it holds already.
    fn enter_if_missing(&mut self, charge: &Charge) -> bool {
        let mark = charge.by.as_ref().and_then(|by| self.marks.get(by));
        let is_missing = mark.is_none_or(|mark| charge.at > *mark);
        if is_missing {
            self.enter(charge);
        }
        is_missing
    }

    /// A charge that was lost may come after later ones. It then counts as made after them.
    fn enter(&mut self, Charge { at, amounts, by }: &Charge) {
        self.marks.extend(by.clone().map(|by| (by, *at)));
        let (at, most) = (self.last.saturating_add(1).max(*at), self.buckets_each());
        for (counter, amount) in amounts {
            let tally = self.counters.entry(counter.clone());
            let tally = tally.or_insert_with(|| Tally::new(UNKNOWN_WINDOW));
            tally.add(at, *amount);
            tally.shrink(most, at);
        }
        self.last = at;
    }

    fn used(&self, meter: &Meter, now: u64) -> Amount {
        let tally = self.counters.get(&meter.counter);
        tally.map_or(Amount::ZERO, |tally| tally.used(meter.limit.window, now))
    }

    fn wait_for(&self, meter: &Meter, wanted: Amount, now: u64) -> Option<Duration> {
        self.counters.get(&meter.counter)?.wait_for(wanted, meter.limit.window, now)
    }

    /// Refuses a call that doesn't fit, in the name of the limit that keeps it out longest.
    pub fn check(&self, demand: &Demand, uptime: Duration) -> Result<(), Refusal> {
        let now = self.now(uptime);
        let passed = demand.0.iter().filter_map(|(meter, amount)| {
            let used = self.used(meter, now);
            let excess = used.plus(*amount).minus(meter.limit.max);
            (excess > Amount::ZERO).then(|| (meter, used, self.wait_for(meter, excess, now)))
        });
        let longest = passed.max_by_key(|(_, _, wait)| wait.unwrap_or(Duration::MAX));
        let Some((meter, used, wait)) = longest else { return Ok(()) };
        let when = match wait {
            Some(wait) => {
                format!("Enough for it frees in {}, at {}.", spoken(wait), Time::now().plus(wait))
            }
            None => "It is more than the whole limit, so waiting won't help.".to_owned(),
        };
        let (max, left) = (meter.limit.max, meter.limit.max.minus(used));
        Err(meter.refusal(&format!("has {left} of {max} left, too little for this call. {when}")))
    }

    /// Takes all of `demand` or none.
    pub(crate) fn take(&mut self, demand: &Demand, uptime: Duration) -> Result<Charge, Refusal> {
        self.take_as(None, demand, uptime)
    }

    fn take_as(
        &mut self,
        by: Option<ReplicaId>,
        demand: &Demand,
        uptime: Duration,
    ) -> Result<Charge, Refusal> {
        self.check(demand, uptime)?;
        let amounts = demand.0.iter().map(|(meter, amount)| (meter.counter.clone(), *amount));
        let charge = Charge { at: self.next_time(uptime), amounts: amounts.collect(), by };
        self.enter(&charge);
        Ok(charge)
    }

    /// For a call of which nothing left. The log learns of it with the next counts.
    pub fn give_back(&mut self, Charge { at, amounts, .. }: Charge) {
        for (counter, amount) in amounts {
            self.counters.entry(counter).and_modify(|tally| tally.take_back(at, amount));
        }
    }

    /// Their row must be queued before any further charge is taken.
    pub fn counts(&mut self, uptime: Duration, wall: Time) -> Counts {
        let (at, most) = (self.next_time(uptime), self.buckets_each());
        self.last = at;
        self.counters.values_mut().for_each(|tally| tally.shrink(most, at));
        let mut counters = self.counters.clone();
        counters.retain(|_, tally| !tally.is_empty());
        let clock = Clock::new(self.started.boot.clone(), uptime, wall);
        Counts { at, clock, counters, version: self.version, marks: self.marks.clone() }
    }

    /// Tells one state of a cluster's ledger from the next.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// By action, each one's own first.
    pub fn states(&self, limits: &Limits, uptime: Duration) -> Vec<LimitState> {
        let (now, wall) = (self.now(uptime), Time::now());
        let state = |meter: &Meter| {
            let (max, used) = (meter.limit.max, self.used(meter, now));
            LimitState {
                action: meter.action.clone(),
                profile: meter.profile.clone(),
                limit: meter.limit.written.clone(),
                max: max.approximate(),
                used: used.approximate(),
                left: max.minus(used).approximate(),
                frees: self.wait_for(meter, Amount::ZERO, now).map(|wait| wall.plus(wait)),
            }
        };
        limits.meters().map(|meter| state(meter)).collect()
    }
}

/// Rounded up.
fn spoken(wait: Duration) -> String {
    let seconds = wait.as_secs().saturating_add(1);
    match seconds.div_ceil(60) {
        ..=2 => format!("{seconds}s"),
        minutes @ 3..120 => format!("{minutes}m"),
        minutes => format!("{}h{}m", minutes / 60, minutes % 60),
    }
}
