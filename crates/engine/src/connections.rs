//! Who is connected, and the session that each is in.
//!
//! A session here is only a record. Its rights are in the approvals, behind the gate. A door inside
//! an `sp run` has no session of its own, and is in the run's.

mod remote;
mod shared;

use std::collections::HashMap;
use std::sync::Arc;

use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::gate::Gate;
use sealpoint_core::id::{Epoch, RunId, SessionId};
use sealpoint_core::name::ProfileName;
use sealpoint_core::profile::Scope;
use sealpoint_core::record::{EndReason, Entry, SessionEnd, SessionStart};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::reply::{Session, SessionState};
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Bearer, Hash, Team};
use sealpoint_core::time::Time;

use self::shared::Shared;
use crate::ports::Store;
use crate::unlocked::Unlocked;
use crate::{Engine, Listing};

/// What a front door is told without asking.
pub enum Notice<'a> {
    /// The scope of the run that the door is inside.
    Limited(&'a Scope),
    /// Comes ahead of `Connected`, and at each change.
    Listing(&'a Listing),
    Connected(&'a RunId, Option<Epoch>),
    Opened(Epoch),
    Locked,
    /// The owner has denied or revoked its session.
    Barred,
    /// Its token was revoked or has expired. Its session has ended, and it gets no other.
    Lapsed(&'a Refusal),
}

/// Runs under the mutex that a lock takes, so it must not block.
type Notify = Box<dyn Fn(Notice<'_>) + Send>;

/// The listing as each token's profile narrows it, made when it is first needed.
type Narrowed = HashMap<ProfileName, Listing>;

pub struct Connections {
    /// How often a lock was asked for, also of a gate that was closed.
    pub locks: u64,
    store: Arc<dyn Store>,
    epoch: Option<Epoch>,
    listing: Listing,
    narrowed: Narrowed,
    all: HashMap<RunId, Connection>,
    shared: Shared,
}

/// One connection of a front door, or one command of the owner's.
#[derive(Default)]
pub struct Connection {
    /// `None` for the owner's command.
    notify: Option<Notify>,
    pub client: Option<Client>,
    /// Its own, within those of the runs that it is inside.
    scope: Scope,
    /// Where it was started, as the kernel tells it.
    pub folder: Option<String>,
    /// The outermost run that it is inside. It then has that run's session, and is barred if the run is.
    run: Option<RunId>,
    pub adopted: Option<Epoch>,
    /// Denied or revoked, for as long as the connection lasts.
    pub barred: bool,
    session: Option<SessionStart>,
    /// The session in which it was barred. Its later calls are recorded under that one.
    barred_in: Option<SessionId>,
    /// A remote agent's token while that holds, and afterwards why it doesn't.
    bearer: Option<Box<Bearer>>,
    lapsed: Option<Refusal>,
    /// Names its session on every replica.
    key: Option<Hash>,
    /// Whether it was barred, and admitted, when the other replicas were last told.
    told: (bool, bool),
    /// For a run that is connected to another replica. It has no input of its own to drain.
    pub stands_in: bool,
}

/// The session that a call belongs to.
pub struct Membership {
    pub session: SessionId,
    pub barred: Option<Refusal>,
    /// That of the door that it came through, which may be narrower than the session's.
    pub scope: Scope,
}

impl Connection {
    /// No later word of a front door's can widen its scope.
    pub fn narrow(&mut self, scope: &Scope) {
        self.scope.narrow(scope);
    }

    /// Why its calls are refused, if they are.
    fn bar(&self) -> Option<Refusal> {
        self.lapsed.clone().or_else(|| self.barred.then(Refusal::barred))
    }

    fn session_id(&self) -> Option<&SessionId> {
        self.session.as_ref().map(|start| &start.session_id)
    }

    fn tell(&self, notice: Notice<'_>) {
        if let Some(notify) = &self.notify {
            notify(notice);
        }
    }

    /// A remote agent hears only of what its token's profile may use.
    fn list(&self, listing: &Listing, narrowed: &mut Narrowed) {
        let profile = self.bearer.as_ref().and_then(|bearer| bearer.scope().profiles.pop());
        let listing = match profile {
            _ if self.lapsed.is_some() => return,
            Some(name) => &*narrowed.entry(name).or_insert_with_key(|name| listing.within(name)),
            None => listing,
        };
        self.tell(Notice::Listing(listing));
    }

    fn end_session(&mut self, end_reason: EndReason, store: &dyn Store) -> Option<SessionId> {
        let id = self.session.take()?.session_id;
        let end = SessionEnd { time: Time::now(), session_id: id.clone(), end_reason };
        store.note(Entry::SessionEnd(end));
        Some(id)
    }
}

impl Engine {
    /// Makes a front door known. Its id goes into the principal of its calls.
    pub fn connect(&self, notify: impl Fn(Notice<'_>) + Send + 'static) -> RunId {
        hold(&self.connections).join(Some(Box::new(notify)))
    }

    /// As [`Self::connect`], for a door inside the run of the connection `parent`.
    pub fn connect_inside(
        &self,
        parent: &RunId,
        notify: impl Fn(Notice<'_>) + Send + 'static,
    ) -> RunId {
        let mut connections = hold(&self.connections);
        let inside = connections.inside(parent);
        connections.add(Connection { notify: Some(Box::new(notify)), ..inside })
    }

    /// Takes what a front door says of itself.
    pub fn update(&self, connection: &RunId, change: impl FnOnce(&mut Connection)) {
        hold(&self.connections).all.get_mut(connection).map(change);
        self.adopted.notify_all();
    }

    /// The client will write no more, so nobody is left to wait for a card.
    pub fn end_input(&self, connection: &RunId) {
        let message = "The client's input ended while this call waited for the user.";
        let refusal = Refusal::new(Code::Cancelled, message);
        self.gate.if_open(|open| open.approvals.refuse(|call| connection.made(&call.id), &refusal));
    }

    /// Whoever writes to the connection from here on gets a new session.
    pub fn agent_exited(&self, connection: &RunId) {
        hold(&self.connections).end(connection, EndReason::AgentExited, &self.gate);
        self.feed.notify();
    }

    pub fn disconnect(&self, connection: &RunId) {
        let mut connections = hold(&self.connections);
        connections.end(connection, EndReason::Disconnected, &self.gate);
        connections.all.remove(connection);
        self.adopted.notify_all();
        self.feed.notify();
    }
}

impl Connections {
    /// Also counts those that have not begun. The doors inside a run share its session.
    pub fn has_one_session(&self) -> bool {
        self.all.values().filter(|connection| connection.run.is_none()).nth(1).is_none()
    }

    pub fn new(store: Arc<dyn Store>, listing: Listing) -> Self {
        Self {
            locks: 0,
            store,
            epoch: None,
            listing,
            narrowed: HashMap::new(),
            all: HashMap::new(),
            shared: Shared::default(),
        }
    }

    pub fn join(&mut self, notify: Option<Notify>) -> RunId {
        self.add(Connection { notify, ..Connection::default() })
    }

    fn inside(&self, parent: &RunId) -> Connection {
        // A parent that has just left passes on no action.
        let nothing = Scope { actions: Some(Vec::new()), ..Scope::default() };
        let scope = self.all.get(parent).map_or(nothing, |it| it.scope.clone());
        Connection { scope, run: Some(self.run_of(parent).clone()), ..Connection::default() }
    }

    fn add(&mut self, connection: Connection) -> RunId {
        let id = RunId::fresh();
        if connection.scope != Scope::default() {
            connection.tell(Notice::Limited(&connection.scope));
        }
        connection.list(&self.listing, &mut self.narrowed);
        connection.tell(Notice::Connected(&id, self.epoch));
        self.all.insert(id.clone(), connection);
        id
    }

    /// Tells every front door, if anything has changed.
    pub fn list(&mut self, listing: Listing) {
        // Only `set_team` changes that, since it also works with a vault that a lock has wiped.
        let listing = Listing { team: self.team(), ..listing };
        if listing != self.listing {
            self.narrowed.clear();
            self.all.values().for_each(|connection| connection.list(&listing, &mut self.narrowed));
            self.listing = listing;
        }
    }

    /// Takes over the vault's team, and ends the connections whose tokens it lacks.
    pub fn set_team(&mut self, team: &Arc<Team>, gate: &Gate<Unlocked>) {
        if self.listing.team != *team {
            self.listing.team = Arc::clone(team);
            let now = Time::now();
            self.lapse_where(|bearer| team.admits(bearer, now), gate);
        }
    }

    /// The lock has changed: every session ends, and every front door is told.
    pub fn end_sessions(&mut self, epoch: Option<Epoch>, reason: EndReason) {
        self.epoch = epoch;
        self.shared.forget_admissions();
        for connection in self.all.values_mut() {
            connection.end_session(reason, &*self.store);
            connection.barred_in = None;
            connection.tell(epoch.map_or(Notice::Locked, Notice::Opened));
        }
    }

    pub fn have_adopted(&self) -> bool {
        let Some(epoch) = self.epoch else { return true };
        self.all.values().all(|it| it.notify.is_none() || it.stands_in || it.adopted == Some(epoch))
    }

    /// The connection whose session `door` is in.
    fn run_of<'a>(&'a self, door: &'a RunId) -> &'a RunId {
        self.all.get(door).and_then(|door| door.run.as_ref()).unwrap_or(door)
    }

    /// The session of a door's next call, begun now if need be.
    pub fn membership(&mut self, door: &RunId, agent: &Agent, gate: &Gate<Unlocked>) -> Membership {
        let bearer = self.all.get(door).and_then(|door| door.bearer.as_ref());
        if let Some(Err(expired)) = bearer.map(|bearer| bearer.check_expiry(Time::now())) {
            self.lapse(door, expired, gate);
        }
        let run = self.run_of(door).clone();
        let door = self.all.get(door);
        let client = door.and_then(|door| door.client.clone());
        let scope = door.map(|door| door.scope.clone()).unwrap_or_default();
        let (session, barred) = self.session(&run, agent, client, gate);
        Membership { session, barred, scope }
    }

    /// A connection's session, and why the connection is barred if it is.
    fn session(
        &mut self,
        connection: &RunId,
        agent: &Agent,
        client: Option<Client>,
        gate: &Gate<Unlocked>,
    ) -> (SessionId, Option<Refusal>) {
        let shared_id = self.shared_id(connection);
        let Some(connection) = self.all.get_mut(connection) else {
            return (SessionId::fresh(), Some(Refusal::barred()));
        };
        if let Some(id) = connection.session_id().or(connection.barred_in.as_ref()) {
            return (id.clone(), connection.bar());
        }
        let id = shared_id.unwrap_or_else(SessionId::fresh);
        if let Some(key) = connection.key {
            let bar = self.shared.barred(key).or(self.shared.barred(Hash::of(id.as_str())));
            connection.barred |= bar.is_some();
        }
        let start = SessionStart {
            time: Time::now(),
            session_id: id.clone(),
            client,
            agent: agent.clone(),
            actions: connection.scope.actions.clone(),
            profiles: connection.scope.profiles.clone(),
            folder: connection.folder.clone(),
        };
        self.store.note(Entry::SessionStart(start.clone()));
        if connection.bar().is_some() {
            connection.session = Some(start);
            connection.barred_in = connection.end_session(EndReason::Denied, &*self.store);
        } else {
            gate.if_open(|open| {
                open.approvals.start_session(start.clone());
                if connection.notify.is_none() {
                    open.approvals.admit_owner(&id, |entry| self.store.note(entry));
                }
            });
            connection.session = Some(start);
        }
        (id, connection.bar())
    }

    /// Ends a connection's session, with the calls that wait in it and the results kept for it.
    fn end(&mut self, connection: &RunId, reason: EndReason, gate: &Gate<Unlocked>) {
        let ended = self
            .all
            .get_mut(connection)
            .and_then(|connection| connection.end_session(reason, &*self.store));
        let Some(session) = ended else { return };
        let barred = self.all.get(connection).and_then(Connection::bar);
        let refusal = match reason {
            EndReason::Denied | EndReason::Revoked => barred.unwrap_or_else(Refusal::barred),
            _ => Refusal::new(Code::Cancelled, "The session ended while this call waited."),
        };
        gate.if_open(|open| {
            open.approvals.end_session(&session, &refusal);
            open.results.forget(&session);
            open.senders.end_session(&session);
        });
    }

    /// Ends a session, and refuses its connection any other. False if no session has that id.
    pub fn bar(&mut self, session: &SessionId, reason: EndReason, gate: &Gate<Unlocked>) -> bool {
        let found =
            self.all.iter().find(|(_, connection)| connection.session_id() == Some(session));
        let Some((id, key)) = found.map(|(id, connection)| (id.clone(), connection.key)) else {
            // It may be another replica's, and come here later.
            self.shared.bar(Hash::of(session.as_str()), reason);
            return false;
        };
        match key {
            Some(key) => self.bar_parts(key, reason, gate),
            None => self.bar_connection(&id, reason, gate),
        }
        true
    }

    fn bar_connection(&mut self, id: &RunId, reason: EndReason, gate: &Gate<Unlocked>) {
        let Some(connection) = self.all.get_mut(id) else { return };
        (connection.barred, connection.barred_in) = (true, connection.session_id().cloned());
        connection.tell(Notice::Barred);
        self.end(id, reason, gate);
    }

    pub fn running(&self) -> usize {
        self.all.values().filter(|connection| connection.session.is_some()).count()
    }

    /// Oldest first.
    pub fn sessions(&self, gate: &Gate<Unlocked>) -> Vec<Session> {
        let starts = self.all.values().filter_map(|connection| connection.session.clone());
        let mut sessions: Vec<Session> = starts
            .map(|SessionStart { time, session_id, client, agent, actions, profiles, .. }| {
                let (started, state, admitted_by) = (time, SessionState::Unadmitted, None);
                let grants = Vec::new();
                Session {
                    session_id,
                    started,
                    state,
                    admitted_by,
                    client,
                    agent,
                    actions,
                    profiles,
                    grants,
                    replica: None,
                }
            })
            .collect();
        gate.if_open(|Unlocked { approvals, vault, .. }| {
            for session in &mut sessions {
                let id = &session.session_id;
                session.admitted_by = approvals.admitted_by(id);
                if let Some(start) = approvals.session(id) {
                    Scope { actions: session.actions, profiles: session.profiles } = start.scope();
                    if let Ok(bounds) =
                        start.scope().resolve(vault.profiles(), start.folder.as_deref())
                    {
                        session.actions = bounds.actions;
                        session.profiles =
                            bounds.profiles.iter().map(|it| it.name.clone()).collect();
                    }
                }
                session.grants = approvals.grants(id, Time::now());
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
