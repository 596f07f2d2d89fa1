//! A session that has a part on each replica which its agent has reached through a load balancer.
//!
//! The parts have one key and, within an epoch of the cluster, one id. They tell each other of an
//! admission and of a bar, and hand out pages of kept results. Calls, cards and grants stay where they are.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::agent::Agent;
use sealpoint_core::approvals::Approval;
use sealpoint_core::gate::Gate;
use sealpoint_core::id::{CallId, Epoch, RunId, SessionId};
use sealpoint_core::name::PersonName;
use sealpoint_core::profile::Scope;
use sealpoint_core::record::{Approver, EndReason};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::sync::hold;
use sealpoint_core::team::Hash;
use sealpoint_core::time::Time;
use sealpoint_os::clock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Connection, Connections};
use crate::unlocked::Unlocked;
use crate::{Answer, Engine};

const STANDING: &str = "session-standing";
const PAGE: &str = "session-page";
/// Of each kind, for sessions that may yet come here.
const REMEMBERED_SESSIONS: usize = 8192;
const ADMISSION_REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// Further ones wait, so that agents can't take all of the threads that calls need too.
const QUESTIONS_AT_ONCE: usize = 8;

/// What a replica knows of a session.
#[derive(Serialize, Deserialize)]
struct Standing {
    key: Hash,
    barred: Option<EndReason>,
    admission: Option<Admission>,
}

/// A person's answer to a session's card. Each replica applies settings and tokens by itself.
#[derive(Clone, Serialize, Deserialize)]
struct Admission {
    session: SessionId,
    by: Approver,
    /// `None` for the owner.
    person: Option<PersonName>,
    scope: Scope,
    /// The vault's. Under any other, a change may have taken the admission back.
    revision: u64,
}

#[derive(Default)]
pub(super) struct Shared {
    /// The cluster's, as of the last time that the gate opened.
    epoch: Option<i64>,
    /// By the session's key, or by the hash of its id.
    bars: VecDeque<(Hash, EndReason)>,
    admissions: VecDeque<(Hash, Admission, Duration)>,
}

impl Shared {
    pub fn bar(&mut self, name: Hash, reason: EndReason) {
        if self.barred(name).is_none() {
            push(&mut self.bars, (name, reason));
        }
    }

    pub fn barred(&self, name: Hash) -> Option<EndReason> {
        self.bars.iter().find(|(barred, _)| *barred == name).map(|(_, reason)| *reason)
    }

    /// They end with the epoch.
    pub fn forget_admissions(&mut self) {
        self.admissions.clear();
    }
}

fn push<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() >= REMEMBERED_SESSIONS {
        list.pop_front();
    }
    list.push_back(item);
}

async fn in_turn<T: Send + 'static>(ask: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    static TURNS: Semaphore = Semaphore::const_new(QUESTIONS_AT_ONCE);
    let turn = TURNS.acquire().await;
    let asked = spawn_blocking(move || {
        let _turn = turn;
        ask()
    });
    asked.await.ok()
}

impl Admission {
    fn of(part: &Connection, open: &Unlocked) -> Option<Self> {
        use Approver::{Console, Passkey, Passphrase, Person};
        let (session, approvals) = (part.session_id()?, &open.approvals);
        let by = approvals.admitted_by(session);
        let by = by.filter(|by| matches!(by, Passphrase | Console | Passkey | Person))?;
        let person = approvals.admitter(session).cloned();
        let scope = approvals.session(session)?.scope();
        Some(Self { session: session.clone(), by, person, scope, revision: open.vault.revision() })
    }
}

impl Connections {
    pub fn begin_cluster_epoch(&mut self, epoch: i64) {
        self.shared.epoch = Some(epoch);
    }

    /// The id that a session which `connection` begins now has on every replica.
    pub(super) fn shared_id(&self, connection: &RunId) -> Option<SessionId> {
        let key = self.all.get(connection).filter(|it| it.session.is_none())?.key?;
        let epoch = self.epoch.and(self.shared.epoch)?;
        let id = format!("s-{:.16}", Hash::of(&format!("{key} {epoch}")).to_string());
        let is_free = |id: &SessionId| self.all.values().all(|it| it.session_id() != Some(id));
        Some(SessionId::from(id.as_str())).filter(is_free)
    }

    fn standing(&self, key: Hash, gate: &Gate<Unlocked>) -> Standing {
        let parts = || self.all.values().filter(|part| part.key == Some(key));
        let own = gate.if_open(|open| parts().find_map(|part| Admission::of(part, open))).flatten();
        // A run that connects again says itself that it was barred.
        let said = parts().any(|part| part.barred).then_some(EndReason::Revoked);
        Standing { key, barred: self.shared.barred(key).or(said), admission: own }
    }

    /// Takes over what another replica knows, and what was heard of before.
    fn hear(&mut self, Standing { key, barred, admission }: Standing, gate: &Gate<Unlocked>) {
        let (now, admissions) = (clock::since_boot(), &mut self.shared.admissions);
        admissions.retain(|(of, _, until)| now < *until && (*of != key || admission.is_none()));
        if let Some(admission) = admission {
            push(admissions, (key, admission, now + ADMISSION_REMEMBERED_FOR));
        }
        match barred {
            Some(reason) => self.bar_parts(key, reason, gate),
            None => self.running_parts(key).iter().for_each(|id| self.admit_part(id, gate)),
        }
    }

    /// A replica has two while a client's old connection outlasts the start of its next.
    fn running_parts(&self, key: Hash) -> Vec<RunId> {
        let runs = |part: &Connection| !part.barred || part.session.is_some();
        let parts = self.all.iter().filter(|(_, part)| part.key == Some(key) && runs(part));
        parts.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn bar_parts(&mut self, key: Hash, reason: EndReason, gate: &Gate<Unlocked>) {
        self.shared.bar(key, reason);
        self.running_parts(key).iter().for_each(|id| self.bar_connection(id, reason, gate));
    }

    fn admit_part(&self, id: &RunId, gate: &Gate<Unlocked>) {
        let Some(part) = self.all.get(id) else { return };
        let heard = self.shared.admissions.iter().find(|(key, admission, _)| {
            part.key == Some(*key) && part.session_id() == Some(&admission.session)
        });
        let Some((_, admission, _)) = heard else { return };
        gate.if_open(|open| {
            let Admission { session, by, person, scope, revision } = admission.clone();
            if revision == open.vault.revision() {
                let record = |entry| self.store.note(entry);
                let approval = Approval { by, person, scope, grant: None };
                open.approvals.admit_as(&session, approval, Time::now(), record);
            }
        });
    }

    /// The sessions that were admitted or barred here since the last time.
    fn news(&mut self, gate: &Gate<Unlocked>) -> Vec<Hash> {
        let mut keys = Vec::new();
        for part in self.all.values_mut() {
            let Some(key) = part.key else { continue };
            let is_admitted = gate.if_open(|open| Admission::of(part, open)).flatten().is_some();
            let now = (part.barred, is_admitted);
            if std::mem::replace(&mut part.told, now) != now && (part.barred || is_admitted) {
                if part.barred {
                    self.shared.bar(key, EndReason::Revoked);
                }
                keys.push(key);
            }
        }
        keys
    }
}

impl Engine {
    /// Makes `connection` this replica's part of the session `key`. Whoever knows that key shares the
    /// session, so the host must bind it to the agent's token.
    pub fn share(&self, connection: &RunId, key: Hash) {
        if self.cluster().is_some() {
            self.update(connection, |it| it.key = Some(key));
        }
    }

    /// The client has ended that session.
    pub fn forget_shared(&self, key: Hash) {
        hold(&self.connections).shared.admissions.retain(|(of, ..)| *of != key);
    }

    /// The key and the scope of the outermost run around `door`, and the door's own scope.
    pub fn run_around(&self, door: &RunId) -> Option<(Hash, Scope, Scope)> {
        let connections = hold(&self.connections);
        let run = connections.all.get(connections.run_of(door))?;
        Some((run.key?, run.scope.clone(), connections.all.get(door)?.scope.clone()))
    }

    /// While the gate is open: its epoch, and the cluster's.
    pub fn epochs(&self) -> Option<(Epoch, i64)> {
        let connections = hold(&self.connections);
        connections.epoch.zip(connections.shared.epoch)
    }

    /// Call it before each fresh call. Unless the door's session is admitted here, this asks the others.
    pub async fn meet(self: &Arc<Self>, door: &RunId, agent: &Agent) {
        if let Some(key) = self.cluster().and_then(|_| self.unadmitted_part(door, agent)) {
            let engine = Arc::clone(self);
            in_turn(move || engine.exchange(key)).await;
        }
    }

    /// Begins the session first, so that a revoke which overtakes the answer finds it.
    fn unadmitted_part(&self, door: &RunId, agent: &Agent) -> Option<Hash> {
        let mut connections = hold(&self.connections);
        let key = connections.all.get(connections.run_of(door))?.key?;
        let member = connections.membership(door, agent, &self.gate);
        let admitted = self.gate.if_open(|open| open.approvals.admitted_by(&member.session))?;
        (admitted.is_none() && member.barred.is_none()).then_some(key)
    }

    fn exchange(&self, key: Hash) {
        let Some(cluster) = self.cluster() else { return };
        let own = json!(hold(&self.connections).standing(key, &self.gate));
        let answers = cluster.ask(None, STANDING, &own).into_iter();
        let mut all: Vec<Standing> =
            answers.filter_map(|(_, answer)| serde_json::from_value(answer?).ok()).collect();
        // A bar comes first, since an admission releases calls. Last comes what was heard before.
        all.sort_by_key(|standing| standing.barred.is_none());
        all.push(Standing { key, barred: None, admission: None });
        let mut connections = hold(&self.connections);
        all.into_iter().for_each(|standing| connections.hear(standing, &self.gate));
        self.feed.notify();
    }

    /// Tells the others of new admissions and bars, so that those outlast this replica. Never waits.
    pub(crate) fn spread_sessions(self: &Arc<Self>) {
        let keys = self.cluster().map(|_| hold(&self.connections).news(&self.gate));
        if let Some(keys) = keys.filter(|keys| !keys.is_empty()) {
            let engine = Arc::clone(self);
            let tell = move || keys.into_iter().for_each(|key| engine.exchange(key));
            let _ = std::thread::Builder::new().spawn(tell);
        }
    }

    /// A page of a result that another replica keeps for this session.
    pub(crate) async fn page_elsewhere(
        &self,
        session: &SessionId,
        call: &CallId,
        offset: usize,
    ) -> Option<Result<Answer, Refusal>> {
        let cluster = Arc::clone(self.cluster.get()?);
        let is_it = |part: &Connection| part.key.is_some() && part.session_id() == Some(session);
        if !hold(&self.connections).all.values().any(is_it) {
            return None;
        }
        let question = json!((session, call, offset));
        let answers = in_turn(move || cluster.ask(None, PAGE, &question)).await?;
        answers.into_iter().find_map(|(_, answer)| serde_json::from_value(answer?).ok())
    }

    /// Answers the other replicas about shared sessions from here on.
    pub fn answer_for_sessions(self: &Arc<Self>) {
        let Some(cluster) = self.cluster() else { return };
        type Answerer = fn(&Engine, Value) -> Option<Value>;
        let answerers: [(_, Answerer); 2] =
            [(STANDING, Self::answer_standing), (PAGE, Self::answer_page)];
        for (topic, answer) in answerers {
            let engine = Arc::downgrade(self);
            cluster.answer(
                topic,
                Arc::new(move |_, question| {
                    engine.upgrade().and_then(|it| answer(&it, question)).unwrap_or_default()
                }),
            );
        }
    }

    fn answer_standing(&self, question: Value) -> Option<Value> {
        let theirs: Standing = serde_json::from_value(question).ok()?;
        let (key, mut connections) = (theirs.key, hold(&self.connections));
        connections.hear(theirs, &self.gate);
        self.feed.notify();
        Some(json!(connections.standing(key, &self.gate)))
    }

    fn answer_page(&self, question: Value) -> Option<Value> {
        let (session, call, offset): (SessionId, CallId, usize) =
            serde_json::from_value(question).ok()?;
        let outcome = self.gate.if_open(|open| open.results.find(&session, &call))?.ok()?;
        Some(json!(Answer::page(&call, &outcome, offset)))
    }
}
