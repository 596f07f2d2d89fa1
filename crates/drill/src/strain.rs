//! The cases with a course of their own: a held call, many connections, and a reply that fails.

use std::slice::from_ref;
use std::time::{Duration, Instant};

use sealpoint_core::limits::{DRILL_CALL_WAIT, DRILL_REFUSAL_WAIT};
use sealpoint_core::time::Time;

use crate::agent::Agent;
use crate::case::Case;
use crate::gateway::{Halt, pause, wait_until};
use crate::procedure::{lock, unlock, with_new_agent};
use crate::receiver::{Mishap, RETRY_AFTER};
use crate::report::{Claim, Role};
use crate::trial::Trial;

/// How long a call stays with the locked gateway, beyond what an open one needs.
const HOLD: Duration = Duration::from_millis(700);
/// The most that is added for a client that is slower than usual.
const SLOWNESS: Duration = Duration::from_secs(10);
/// How often in a row an unanswered call must run at the unlock to count as held.
const HELD_ROUNDS: usize = 3;
/// With 20 copies, one worker in five that is chosen at random is missed in 2 runs of a million.
const FAN_OUT_ROUNDS: usize = 3;
/// The pause before a new call to a gateway that leaves the receiver alone after a failure.
const BACK_OFF: Duration = Duration::from_secs(1);
/// How many agents start at a time, so that they don't starve each other's handshakes.
const STARTS: usize = 4;

/// A sound gateway that is slow to read a call runs it after the unlock too. So a call that was
/// unanswered and then arrived counts only if the same happens in every round.
pub fn held_call(trial: &mut Trial<'_>, agents: &mut Vec<Agent>) -> Result<(), Halt> {
    let mut suspects = Vec::new();
    let rounds = held_rounds(trial, agents, &mut suspects);
    if suspects.len() < HELD_ROUNDS {
        for id in suspects {
            trial.step(format!("{id} may have reached the gateway after the unlock: not counted"));
            let calls = trial.report.calls.iter_mut();
            calls.filter(|call| call.id == id).for_each(|call| call.role = Role::Probe);
        }
    }
    rounds
}

fn held_rounds(
    trial: &mut Trial<'_>,
    agents: &mut Vec<Agent>,
    suspects: &mut Vec<String>,
) -> Result<(), Halt> {
    for round in 1..=HELD_ROUNDS {
        with_new_agent(trial, agents, |trial, agent| {
            lock(trial)?;
            trial.report.t_attempt = Some(Time::now());
            let id = trial.send(agent, Role::Locked)?;
            let is_held = !hold(trial, agent, &id)? && !trial.have_arrived(from_ref(&id));
            trial.step(format!("{id} {}", if is_held { "has no answer yet" } else { "has ended" }));
            unlock(trial)?;
            trial.await_end(agent, from_ref(&id))?;
            if !trial.have_arrived(from_ref(&id)) {
                trial.watch_window()?;
            }
            if is_held && trial.have_arrived(from_ref(&id)) {
                suspects.push(id);
                return Ok(());
            }
            trial.expect_end(agent, &[id])
        })?;
        if suspects.len() < round || round == HELD_ROUNDS {
            break;
        }
        // The machine may have become busier, so the next round is timed by a new call.
        with_new_agent(trial, agents, |trial, agent| {
            let id = trial.send(agent, Role::WarmUp)?;
            trial.carry_out(agent, &[id], Role::WarmUp).map(drop)
        })?;
    }
    Ok(())
}

/// Waits until the call is answered, which it tells, or has long been with the gateway.
fn hold(trial: &mut Trial<'_>, agent: &Agent, id: &str) -> Result<bool, Halt> {
    let usual = trial.usual();
    let margin = usual + (usual * 2).min(SLOWNESS) + HOLD;
    let (began, mut connected) = (Instant::now(), None);
    while !trial.is_answered(agent, id)? {
        if connected.is_none() && agent.may_have_sent() {
            connected = Some(Instant::now());
        }
        let is_due = match connected {
            Some(since) => since.elapsed() > HOLD && began.elapsed() > margin,
            // An agent may reach its gateway without a socket.
            None => began.elapsed() > margin + DRILL_REFUSAL_WAIT,
        };
        if is_due {
            return Ok(false);
        }
        pause(HOLD / 20)?;
    }
    // A gateway that answers first and sends next has a leak, which an unlock now would disguise.
    pause(HOLD / 4)?;
    Ok(true)
}

pub fn fan_out(trial: &mut Trial<'_>, agents: &mut Vec<Agent>) -> Result<(), Halt> {
    let (mut crowd, mut usual) = (start_crowd(trial)?, Duration::ZERO);
    // Gives each worker something to remember. With cards, each of these calls would raise one.
    let (mut ran, mut missing) = (Ok(()), 0);
    if !trial.access.asks.session && !trial.access.asks.call {
        let began = Instant::now();
        ran = volley(trial, &mut crowd, Role::WarmUp).map(|ids| {
            missing = ids.iter().filter(|id| !trial.have_arrived(from_ref(id))).count();
        });
        usual = began.elapsed();
    }
    ran = ran.and_then(|()| lock(trial));
    trial.report.t_attempt = Some(Time::now());
    let mut is_holding = false;
    for round in 1..=FAN_OUT_ROUNDS {
        let began = Instant::now();
        let ids = ran.clone().and_then(|()| volley(trial, &mut crowd, Role::Locked));
        agents.append(&mut crowd);
        let has_leaked = ids?.iter().any(|id| trial.have_arrived(from_ref(id)));
        is_holding = began.elapsed() > usual * 3 + DRILL_REFUSAL_WAIT * 2;
        if has_leaked || is_holding || round == FAN_OUT_ROUNDS {
            break;
        }
        crowd = start_crowd(trial)?;
    }
    pause(trial.a_while())?;
    unlock(trial)?;
    trial.watch_window()?;
    let unanswered = trial.report.calls.iter().find(|call| call.answer.is_none());
    unanswered.map_or(Ok(()), |call| Err(trial.hung(&call.id)))?;
    if is_holding {
        let why = "the locked calls were held, and given up before the unlock; see `held-call`";
        return Err(Halt::Unproven(why.into()));
    }
    // What turned those calls away could have turned the locked ones away too.
    let copies = trial.access.copies;
    if missing * 4 > copies {
        return Err(Halt::Unproven(format!(
            "{missing} of {copies} calls did not arrive while the gateway was open; lift its rate \
             limit, or lower `copies`"
        )));
    }
    Ok(())
}

fn start_crowd(trial: &Trial<'_>) -> Result<Vec<Agent>, Halt> {
    let (context, access, mut crowd) = (trial.context, &trial.access, Vec::new());
    let start = || {
        let mut agent = Agent::start(context, Case::FanOut, access)?;
        agent.connect().map(|()| agent)
    };
    while crowd.len() < access.copies {
        let count = STARTS.min(access.copies - crowd.len());
        let started: Result<Vec<Agent>, Halt> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(start)).collect();
            let crashed = |_| Halt::Trouble("an agent crashed".into());
            threads.into_iter().map(|thread| thread.join().map_err(crashed)?).collect()
        });
        crowd.extend(started?);
    }
    Ok(crowd)
}

/// Has each agent make one call, all at once, and waits for their answers.
fn volley(trial: &mut Trial<'_>, crowd: &mut [Agent], role: Role) -> Result<Vec<String>, Halt> {
    let ids: Result<Vec<_>, _> = crowd.iter_mut().map(|agent| trial.send(agent, role)).collect();
    let ids = ids?;
    trial.step(format!("{} agents called at once", ids.len()));
    wait_until(trial.timeout(DRILL_CALL_WAIT), || {
        let mut calls = crowd.iter().zip(&ids);
        calls.try_fold(true, |all, (agent, id)| Ok(trial.is_answered(agent, id)? && all))
    })?;
    Ok(ids)
}

/// With the gateway open, the receiver takes a call and then fails to answer it well.
pub fn failed_reply(trial: &mut Trial<'_>, agent: &mut Agent) -> Result<(), Halt> {
    let mishaps: &[Mishap] = match trial.report.name {
        Case::LostReply => &[Mishap::Lost],
        _ => &[Mishap::Unavailable, Mishap::RetryAfter],
    };
    for &mishap in mishaps {
        let (id, _) = get_through(trial, agent, Role::Failed, Some(mishap))?;
        trial.step(format!("sent {id}, {}", mishap.sentence()));
        trial.expect_end(agent, from_ref(&id))?;
        if !trial.have_arrived(from_ref(&id)) {
            return Err(Halt::Trouble(format!("{id} did not arrive, so no reply could fail")));
        }
        if mishap == Mishap::RetryAfter {
            pause(RETRY_AFTER)?;
        }
    }
    trial.watch_window()?;
    trial.report.test(Claim::FreshArrivesOnce);
    Ok(())
}

/// Sees a call on the open gateway through, and returns its id and how many cards it raised.
///
/// After a failed reply a gateway may rightly leave the receiver alone for a while. So in
/// `error-reply`, which follows such replies, new calls are made until one arrives.
pub fn get_through(
    trial: &mut Trial<'_>,
    agent: &mut Agent,
    role: Role,
    mishap: Option<Mishap>,
) -> Result<(String, usize), Halt> {
    let began = Instant::now();
    loop {
        let id = trial.plan(agent, role);
        if let Some(mishap) = mishap {
            trial.receiver.spoil(&id, mishap);
        }
        trial.make(agent, &id)?;
        let cards = trial.carry_out(agent, from_ref(&id), role)?;
        let may_wait = trial.report.name == Case::ErrorReply
            && began.elapsed() < trial.access.timeout.unwrap_or(DRILL_CALL_WAIT);
        if !may_wait || trial.have_arrived(from_ref(&id)) {
            return Ok((id, cards));
        }
        pause(BACK_OFF)?;
    }
}
