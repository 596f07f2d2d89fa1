//! What `sp journal summary` tells, for the page.

use sealpoint_audit::journal::summary::Summary;
use sealpoint_audit::limits;
use sealpoint_core::reply::State;
use sealpoint_core::time::{Span, Time};
use serde::Deserialize;
use serde_json::json;

use super::problem::{Handled, Problem};
use super::sign_in::SignIn;

#[derive(Deserialize)]
pub struct Period {
    /// It ends now.
    last: Span,
}

pub fn read(sign_in: &SignIn, Period { last }: Period) -> Handled {
    let (log, key, view) = (sign_in.home.audit(), &sign_in.journal_key()?, sign_in.view()?);
    // A locked daemon can't read its limits.
    let left = match view.status.state {
        State::Open => view.limits,
        _ => limits::states(&log, key, sign_in.last_inventory()?).map_err(Problem::refused)?,
    };
    let since = Time(Time::now().0.checked_sub(last.0).map_err(Problem::refused)?);
    let chains = sign_in.home.journals().map_err(Problem::refused)?;
    let summary = Summary::read(&chains.all, key, since, false, left).map_err(Problem::refused)?;
    let labels: Vec<_> = summary.gaps.iter().map(|gap| gap.label()).collect();
    Ok(json!({"summary": summary, "gap_labels": labels}))
}
