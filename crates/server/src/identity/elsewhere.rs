//! The steps of a sign-in by the provider, each of which may reach another replica than the one before.

use std::sync::Arc;

use sealpoint_core::name::PersonName;
use sealpoint_core::time::Time;

use super::attempt::{Attempt, Purpose};
use super::codes::Vouched;
use super::provider::Provider;
use crate::Shared;
use crate::peers::Topic;

static STATE: Topic<String, Vec<u8>> =
    Topic::new("login-state", |shared, state| Some(resume_here(shared, &state)?.key));
static SPEND: Topic<(PersonName, Time), bool> =
    Topic::new("login-spend", |shared, (name, at)| Some(shared.identity.codes.spend(name, at)));
static CODE: Topic<(Purpose, String, String), Vouched> =
    Topic::new("login-code", |shared, (purpose, code, verifier)| {
        shared.identity.codes.take(purpose, &code, &verifier)
    });

pub fn answer_peers(shared: &Arc<Shared>) {
    STATE.listen(shared);
    SPEND.listen(shared);
    CODE.listen(shared);
}

fn resume_here(shared: &Shared, state: &str) -> Option<Attempt> {
    Attempt::resume(&shared.identity.key, &Provider::of(shared)?.settings, state)
}

pub async fn resume(shared: &Shared, state: &str) -> Option<Attempt> {
    match resume_here(shared, state) {
        None => Attempt::take_over(STATE.find(shared, state.to_owned()).await?, state),
        here => here,
    }
}

/// False also if a replica, which may have seen that login, does not answer.
pub async fn spend(shared: &Shared, name: &PersonName, logged_in: Time) -> bool {
    if !shared.identity.codes.spend(name.clone(), logged_in) {
        return false;
    }
    let answers = SPEND.ask(shared, None, (name.clone(), logged_in)).await;
    answers.are_all && !answers.given.contains(&false)
}

pub async fn take(
    shared: &Shared,
    purpose: Purpose,
    code: &str,
    verifier: &str,
) -> Option<Vouched> {
    match shared.identity.codes.take(purpose, code, verifier) {
        None => CODE.find(shared, (purpose, code.to_owned(), verifier.to_owned())).await,
        here => here,
    }
}
