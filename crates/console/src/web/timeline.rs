//! A period's calls, counted in columns, and the times at which the vault was open.

use sealpoint_audit::journal::{History, JournalRow, Merged, Moment, Placed, State, States, Turn};
use sealpoint_core::limits::{TIMELINE_CHANGES, TIMELINE_COLUMNS};
use sealpoint_core::record::Decision;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;

/// In milliseconds since 1970.
#[derive(Clone, Copy, Deserialize)]
pub struct Period {
    from: i64,
    to: i64,
}

#[derive(Serialize)]
struct Band {
    from: i64,
    to: i64,
    kind: State,
}

pub fn period(sign_in: &SignIn, period: Period) -> Handled {
    let key = sign_in.journal_key()?;
    let chains = sign_in.home.journals().map_err(Problem::refused)?.all;
    let mut moments =
        Merged::<History>::new(&chains, &key, |it| it.later(false)).map_err(Problem::refused)?;
    let (mut states, mut columns) = (States::new(false), vec![[0_u64; 2]; TIMELINE_COLUMNS]);
    while let Some(Placed { chain, row, .. }) = moments.older().map_err(Problem::refused)? {
        states.take(chain, &row);
        let at = row.time().0.as_millisecond();
        if let Moment::Call(call) = &row
            && let Some([allowed, refused]) = column(period, at).and_then(|it| columns.get_mut(it))
        {
            *(if call.call.decision == Decision::Allowed { allowed } else { refused }) += 1;
        }
        // The state at the period's start is known from a row that was written with the key.
        if at < period.from && !row.is_keyless() {
            moments.leave(chain);
        }
    }
    let mut bands = bands(states.finish(), period);
    let is_cut = bands.len() > TIMELINE_CHANGES;
    bands.truncate(TIMELINE_CHANGES);
    Ok(json!({"bands": bands, "columns": columns, "cut": is_cut}))
}

/// Newest first.
fn bands(turns: Vec<Turn>, period: Period) -> Vec<Band> {
    let (mut bands, mut to) = (Vec::<Band>::new(), period.to);
    for Turn { time, state: kind, .. } in turns.into_iter().rev() {
        let at = time.0.as_millisecond();
        let from = at.max(period.from);
        match bands.last_mut() {
            _ if from > to => {}
            Some(later) if later.kind == kind && later.from == to => later.from = from,
            _ => bands.push(Band { from, to, kind }),
        }
        to = to.min(at);
    }
    bands
}

fn column(Period { from, to }: Period, at: i64) -> Option<usize> {
    let (passed, length) = (i128::from(at) - i128::from(from), i128::from(to) - i128::from(from));
    let index = (passed * TIMELINE_COLUMNS as i128).checked_div(length).filter(|_| passed >= 0)?;
    index.try_into().ok()
}
