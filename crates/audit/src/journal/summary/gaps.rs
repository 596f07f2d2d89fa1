//! The times at which the vault was not open, which explain why no call was sent.

use std::time::Duration;

use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use super::SUMMARY_ROWS;
use crate::journal::history::lock_words;
use crate::journal::{State, Step, Turn};

/// Every daemon starts locked. The first start is no news if an unlock follows this soon.
const FIRST_UNLOCK: Duration = Duration::from_secs(60);
const START: &str = "start";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// It may lie before the period. For a crash, the time of the last row before it.
    pub from: Time,
    /// The next unlock, if there was one.
    pub to: Option<Time>,
    /// What began it: a lock's reason, `crash` or `start`.
    pub cause: String,
    /// Whether a daemon's death began it, or left none running in it.
    pub crashed: bool,
}

impl Gap {
    pub fn label(&self) -> String {
        let label = match self.cause.as_str() {
            "crash" => return "down after a crash".to_owned(),
            "stop" => "stopped".to_owned(),
            START => "started, but not unlocked".to_owned(),
            reason => format!("locked ({})", lock_words(reason)),
        };
        if self.crashed { label + ", then a crash" } else { label }
    }
}

/// The newest gaps that reach past `since`, newest first, and the number of earlier ones.
pub(super) fn find(turns: Vec<Turn>, since: Time) -> (Vec<Gap>, u64) {
    let (mut gaps, mut current) = (Vec::new(), None::<Gap>);
    for Turn { time, state, step } in turns {
        let cause = match step {
            _ if state == State::Open => {
                gaps.extend(current.take().map(|gap| Gap { to: Some(time), ..gap }));
                continue;
            }
            None => "crash".to_owned(),
            Some(Step::Start | Step::Unlock) => START.to_owned(),
            Some(Step::Stop) => "stop".to_owned(),
            Some(Step::Lock(reason)) => reason.to_string(),
        };
        let gap =
            current.get_or_insert(Gap { from: time, to: None, cause, crashed: step.is_none() });
        gap.crashed |= state == State::Crashed;
    }
    gaps.extend(current);
    gaps.retain(|gap| {
        let is_first = gap.cause == START && !gap.crashed;
        gap.to.is_none_or(|to| to >= since && !(is_first && to.since(gap.from) < FIRST_UNLOCK))
    });
    gaps.reverse();
    let more = gaps.len().saturating_sub(SUMMARY_ROWS);
    gaps.truncate(SUMMARY_ROWS);
    (gaps, more as u64)
}
