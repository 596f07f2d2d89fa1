//! Who is connected, and the session that each is in.
//!
//! A session here is only a record. Its rights are in the approvals, behind the gate.

use std::collections::HashMap;
use std::sync::Mutex;

use sealpoint_audit::Log;
use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::fence::Mark;
use sealpoint_core::gate::Gate;
use sealpoint_core::id::{Epoch, RunId, SessionId};
use sealpoint_core::name::ActionName;
use sealpoint_core::record::{EndReason, Entry, SessionEnd, SessionStart};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_os::input;
use sealpoint_wire::PROTOCOL;
use sealpoint_wire::agent::ToDoor;
use sealpoint_wire::owner::{Session, SessionState};

use crate::gateway::Grants;
use crate::listing::Listing;
use crate::outbox::Outbox;

pub struct Roster {
    /// How often a lock was asked for, also of a gate that was closed.
    pub locks: u64,
    log: Log,
    opening: Option<Epoch>,
    mark: Option<Mark>,
    listing: Listing,
    runs: HashMap<RunId, Run>,
}

/// One connection of a front door, or one command of the owner's.
#[derive(Default)]
pub struct Run {
    /// `None` for the owner's command.
    outbox: Option<Outbox>,
    pub client: Option<Client>,
    pub actions: Option<Vec<ActionName>>,
    pub adopted: Option<Epoch>,
    /// Denied or revoked, for as long as the run lasts.
    pub barred: bool,
    session: Option<SessionStart>,
    /// The session in which it was barred, to which its calls go on being put down.
    barred_in: Option<SessionId>,
}

impl Run {
    fn session_id(&self) -> Option<&SessionId> {
        self.session.as_ref().map(|start| &start.session_id)
    }

    fn tell(&self, news: ToDoor) {
        if let Some(outbox) = &self.outbox {
            outbox.tell(news);
        }
    }

    fn end_session(&mut self, end_reason: EndReason, log: &Log) -> Option<SessionId> {
        let id = self.session.take()?.session_id;
        let end = SessionEnd { time: Time::now(), session_id: id.clone(), end_reason };
        log.note(Entry::SessionEnd(end));
        Some(id)
    }
}

/// Gives the open epoch its mark, unless it has one. That takes milliseconds, for which no lock waits.
pub fn mark_unlock(roster: &Mutex<Roster>) {
    let Some(epoch) = hold(roster).opening else { return };
    let mark = take_mark();
    let mut roster = hold(roster);
    if roster.opening == Some(epoch) && roster.mark.is_none() {
        roster.mark = mark;
    }
}

fn take_mark() -> Option<Mark> {
    // In this order, or a CPU could begin a batch that neither covers.
    let fresh = input::fresh_number()?;
    let unused = input::unused_numbers();
    Some(Mark { boot: input::boot()?, fresh, unused })
}

impl Roster {
    pub fn new(log: Log, listing: Listing) -> Self {
        Self { locks: 0, log, opening: None, mark: None, listing, runs: HashMap::new() }
    }

    pub fn join(&mut self, outbox: Option<Outbox>) -> RunId {
        let (id, run) = (RunId::fresh(), Run { outbox, ..Run::default() });
        run.outbox.iter().for_each(|outbox| self.listing.tell(outbox));
        let (opening, mark) = (self.opening, self.mark.clone());
        run.tell(ToDoor::Welcome { protocol: PROTOCOL, run: id.clone(), opening, mark });
        self.runs.insert(id.clone(), run);
        id
    }

    /// Tells every front door, if anything has changed.
    pub fn list(&mut self, listing: Listing) {
        if listing != self.listing {
            self.runs
                .values()
                .filter_map(|run| run.outbox.as_ref())
                .for_each(|outbox| listing.tell(outbox));
            self.listing = listing;
        }
    }

    pub fn update(&mut self, run: &RunId, change: impl FnOnce(&mut Run)) {
        self.runs.get_mut(run).map(change);
    }

    pub fn leave(&mut self, run: &RunId, gate: &Gate<Grants>) {
        self.end(run, EndReason::Disconnected, gate);
        self.runs.remove(run);
    }

    /// The lock has changed: every session ends, and every front door is told.
    pub fn turn(&mut self, opening: Option<Epoch>, reason: EndReason) {
        self.opening = opening;
        self.mark = None;
        for run in self.runs.values_mut() {
            run.end_session(reason, &self.log);
            run.barred_in = None;
            run.tell(opening.map_or(ToDoor::Locked, ToDoor::Opened));
        }
    }

    pub fn all_adopted(&self) -> bool {
        let Some(opening) = self.opening else { return true };
        self.runs.values().all(|run| run.outbox.is_none() || run.adopted == Some(opening))
    }

    /// The session of a run's next call, begun now if need be, and whether the run is barred.
    pub fn session(
        &mut self,
        run: &RunId,
        agent: &Agent,
        gate: &Gate<Grants>,
    ) -> (SessionId, bool) {
        let Some(run) = self.runs.get_mut(run) else { return (SessionId::fresh(), true) };
        if let Some(id) = run.session_id().or(run.barred_in.as_ref()) {
            return (id.clone(), run.barred);
        }
        let id = SessionId::fresh();
        let start = SessionStart {
            time: Time::now(),
            session_id: id.clone(),
            client: run.client.clone(),
            agent: agent.clone(),
            actions: run.actions.clone(),
        };
        self.log.note(Entry::SessionStart(start.clone()));
        if run.barred {
            run.session = Some(start);
            run.barred_in = run.end_session(EndReason::Denied, &self.log);
        } else {
            gate.if_open(|grants| {
                grants.approvals.start_session(start.clone());
                if run.outbox.is_none() {
                    grants.approvals.vouch(&id, |entry| self.log.note(entry));
                }
            });
            run.session = Some(start);
        }
        (id, run.barred)
    }

    /// Ends a run's session, with the calls that wait in it and the results kept for it.
    pub fn end(&mut self, run: &RunId, reason: EndReason, gate: &Gate<Grants>) {
        let ended = self.runs.get_mut(run).and_then(|run| run.end_session(reason, &self.log));
        let Some(session) = ended else { return };
        let refusal = match reason {
            EndReason::Denied | EndReason::Revoked => Refusal::barred(),
            _ => Refusal::new(Code::Cancelled, "The session ended while this call waited."),
        };
        gate.if_open(|grants| {
            grants.approvals.end_session(&session, &refusal);
            grants.results.forget(&session);
            grants.senders.end_session(&session);
        });
    }

    /// Ends a session on the owner's word, and its run's chances with it. False if none has that id.
    pub fn bar(&mut self, session: &SessionId, reason: EndReason, gate: &Gate<Grants>) -> bool {
        let found = self.runs.iter_mut().find(|(_, run)| run.session_id() == Some(session));
        let Some((id, run)) = found else { return false };
        (run.barred, run.barred_in) = (true, Some(session.clone()));
        run.tell(ToDoor::Barred);
        let id = id.clone();
        self.end(&id, reason, gate);
        true
    }

    pub fn session_of(&self, run: &RunId) -> Option<SessionId> {
        self.runs.get(run)?.session_id().cloned()
    }

    pub fn running(&self) -> usize {
        self.runs.values().filter(|run| run.session.is_some()).count()
    }

    /// Oldest first.
    pub fn sessions(&self, gate: &Gate<Grants>) -> Vec<Session> {
        let starts = self.runs.values().filter_map(|run| run.session.clone());
        let mut sessions: Vec<Session> = starts
            .map(|SessionStart { time, session_id, client, agent, actions }| {
                let (started, state, admitted_by) = (time, SessionState::Unadmitted, None);
                Session { session_id, started, state, admitted_by, client, agent, actions }
            })
            .collect();
        gate.if_open(|Grants { approvals, .. }| {
            for session in &mut sessions {
                let id = &session.session_id;
                session.admitted_by = approvals.admitted_by(id);
                session.actions = approvals.limit(id).map(<[_]>::to_vec);
                if session.admitted_by.is_some() {
                    session.state = SessionState::Admitted;
                } else if approvals.is_waiting(id) {
                    session.state = SessionState::Waiting;
                }
            }
        });
        sessions.sort_by_key(|session| session.started);
        sessions
    }
}
