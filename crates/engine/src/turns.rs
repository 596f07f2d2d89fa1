//! Lets one replica at a time renew a login, so that no refresh token is spent twice.
//!
//! The turn is a cell that its holder writes again at every beat. Another takes it over once it has
//! stood still for longer than the holder's request may write. The cell also passes on what the holder
//! could not store, and the latest access token. Both are sealed under the login, which only an open
//! vault has.

use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::Duration;

use sealpoint_actions::vault_access::{ClusterTurn, Waiting};
use sealpoint_core::cluster::{BEAT, KEY_HOLD, LEASE, LEASE_WAIT, Term};
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::AUTHORIZATION_WAIT;
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::SendLease;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::time::Time;
use sealpoint_os::clock;
use sealpoint_vault::renewal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;

use crate::ports::{Cell, Cluster, Store};

/// How long a renewal waits for those of other replicas.
const TURN_WAIT: Duration = AUTHORIZATION_WAIT.saturating_mul(2);
const TURN_POLL: Duration = Duration::from_millis(40);
/// How many renewals that were set aside a cell keeps. Only the one for the stored login opens.
const SET_ASIDE: usize = 8;
const TOPIC: &str = "renewal";

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    holder: Option<Epoch>,
    set_aside: Vec<String>,
    token: Option<SharedToken>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SharedToken {
    /// The cluster's. An access token is not used after a lock.
    epoch: i64,
    /// By the database's clock.
    until: Option<Time>,
    sealed: String,
}

/// What a holder leaves in the cell.
#[derive(Default)]
struct Left {
    set_aside: Vec<String>,
    token: Option<SharedToken>,
}

struct Turn {
    lease: SendLease,
    epoch: Option<i64>,
    found: State,
    /// The database's time, and the time since boot just before.
    clocks: (Time, Duration),
    left: Left,
    release: mpsc::Sender<(Left, oneshot::Sender<()>)>,
}

/// The thread that takes, keeps and releases one turn.
struct Keeper {
    cluster: Arc<dyn Cluster>,
    action: ActionName,
    cell: String,
    id: Epoch,
    /// The epoch's.
    lease: SendLease,
}

/// Tells a replica that takes a turn over what this one has on its disk.
pub fn answer_peers(cluster: &dyn Cluster, store: Arc<dyn Store>) {
    cluster.answer(
        TOPIC,
        Arc::new(move |_, action| {
            let file = ActionName::deserialize(action).ok().and_then(|it| store.renewal(&it));
            json!(file.and_then(|file| String::from_utf8(file).ok()))
        }),
    );
}

pub async fn take(
    cluster: Arc<dyn Cluster>,
    action: ActionName,
    lease: SendLease,
) -> Result<Box<dyn ClusterTurn>, Refusal> {
    let (cell, id) = (format!("renewal {action}"), Epoch::fresh());
    let keeper = Keeper { cluster, action, cell, id, lease: lease.of_epoch() };
    let (reply, taken) = oneshot::channel();
    // Without a thread, `reply` is dropped.
    let _ =
        std::thread::Builder::new().name("renewal".into()).spawn(move || keeper.run(lease, reply));
    let turn = taken.await.map_err(|_| unavailable(OpError::refused("no thread can start")))??;
    Ok(Box::new(turn))
}

fn unavailable(why: OpError) -> Refusal {
    let message = format!("The replicas could not agree who renews the login: {why}.");
    Refusal::new(Code::AuditUnavailable, message)
}

impl Keeper {
    fn run(&self, lease: SendLease, reply: oneshot::Sender<Result<Turn, Refusal>>) {
        let (mut found, clocks) = match self.acquire() {
            Ok(acquired) => acquired,
            Err(why) => return drop(reply.send(Err(why))),
        };
        let term = Arc::new(Term::new(self.end_of_term(clocks.1), clock::since_boot));
        let mut left = Left::default();
        if found.holder.is_some() {
            let answers = self.cluster.ask(None, TOPIC, &json!(self.action));
            left.set_aside
                .extend(answers.iter().filter_map(|it| Some(it.1.as_ref()?.as_str()?.to_owned())));
            found.set_aside.extend(left.set_aside.iter().cloned());
            self.beat(&term);
        }
        // Nobody asks the others again after this turn, so even one that fails must pass that on.
        let gathered = Left { set_aside: left.set_aside.clone(), token: None };
        let (release, released) = mpsc::channel();
        let turn = self.cluster.refresh().map_err(unavailable).map(|()| {
            let (lease, epoch) = (lease.under(Arc::clone(&term)), self.cluster.held_epoch());
            Turn { lease, epoch, found, clocks, left, release }
        });
        drop(reply.send(turn));
        let (left, done) = loop {
            match released.recv_timeout(BEAT) {
                Ok((left, done)) => break (left, Some(done)),
                Err(mpsc::RecvTimeoutError::Timeout) => self.beat(&term),
                Err(mpsc::RecvTimeoutError::Disconnected) => break (gathered, None),
            }
        };
        self.release(&left, done);
    }

    /// Gives the cell as it was, with the clocks of when that was read.
    fn acquire(&self) -> Result<(State, (Time, Duration)), Refusal> {
        let began = clock::since_boot();
        let mut unchanged = (None, began);
        loop {
            self.lease.check()?;
            let sent = clock::since_boot();
            let (cell, state) = self.read().map_err(unavailable)?;
            if cell.digest != unchanged.0 {
                unchanged = (cell.digest.clone(), clock::since_boot());
            }
            if state.holder.is_none() || sent >= unchanged.1 + LEASE_WAIT {
                let held = State { holder: Some(self.id), ..state.clone() };
                if self.swap(&cell, &held).map_err(unavailable)? {
                    return Ok((state, (cell.now, sent)));
                }
            }
            if sent > began + TURN_WAIT {
                let message = "Another replica is still renewing this action's login.";
                return Err(Refusal::new(Code::Timeout, message));
            }
            sleep(TURN_POLL);
        }
    }

    /// Never later than the replica's own.
    fn end_of_term(&self, sent: Duration) -> Duration {
        self.lease.deadline().unwrap_or_default().min(sent + LEASE)
    }

    fn beat(&self, term: &Term) {
        let sent = clock::since_boot();
        let beat = self.read().and_then(|(cell, state)| {
            Ok(state.holder == Some(self.id) && self.swap(&cell, &state)?)
        });
        if beat == Ok(true) {
            term.extend(self.end_of_term(sent));
        }
    }

    /// Outlasts an outage, since `left` may hold the only refresh token that works. `done` is dropped
    /// after the first try.
    fn release(&self, left: &Left, mut done: Option<oneshot::Sender<()>>) {
        let began = clock::since_boot();
        while clock::since_boot() < began + KEY_HOLD {
            let released = self.read().and_then(|(cell, mut state)| {
                if state.holder.take_if(|holder| *holder == self.id).is_some() {
                    state.token = left.token.clone().or(state.token.take());
                }
                state.set_aside.retain(|old| !left.set_aside.contains(old));
                state.set_aside.extend(left.set_aside.iter().cloned());
                state.set_aside.drain(..state.set_aside.len().saturating_sub(SET_ASIDE));
                self.swap(&cell, &state)
            });
            if released == Ok(true) {
                return;
            }
            drop(done.take());
            sleep(if released.is_ok() { TURN_POLL } else { BEAT });
        }
    }

    /// A forged cell counts as held by somebody unknown.
    fn read(&self) -> Result<(Cell, State), OpError> {
        let cell = self.cluster.cell(&self.cell)?;
        let state = cell.value.as_deref().and_then(|json| serde_json::from_slice(json).ok());
        let holder = cell.digest.as_ref().map(|_| Epoch::fresh());
        Ok((cell, state.unwrap_or(State { holder, ..State::default() })))
    }

    fn swap(&self, old: &Cell, state: &State) -> Result<bool, OpError> {
        self.cluster.swap(&self.cell, old, json!(state).to_string().as_bytes())
    }
}

fn seal(stored: &SecretValue, value: &SecretValue) -> Option<String> {
    String::from_utf8(renewal::seal(stored, value).ok()?).ok()
}

impl ClusterTurn for Turn {
    fn lease(&self) -> &SendLease {
        &self.lease
    }

    fn renewal(&self, stored: &SecretValue) -> Option<SecretValue> {
        self.found.set_aside.iter().rev().find_map(|it| renewal::open(stored, it.as_bytes()))
    }

    fn set_aside(&mut self, stored: &SecretValue, next: &SecretValue) {
        self.left.set_aside.extend(seal(stored, next));
    }

    fn token(&self, stored: &SecretValue) -> Option<(SecretValue, Option<Duration>)> {
        let token = self.found.token.as_ref().filter(|it| Some(it.epoch) == self.epoch)?;
        let (time, uptime) = self.clocks;
        let until = token.until.map(|until| uptime.saturating_add(until.since(time)));
        Some((renewal::open(stored, token.sealed.as_bytes())?, until))
    }

    fn share(&mut self, stored: &SecretValue, token: &SecretValue, until: Option<Duration>) {
        let (time, uptime) = self.clocks;
        let until = until.map(|until| time.plus(until.saturating_sub(uptime)));
        let shared = self.epoch.zip(seal(stored, token));
        self.left.token = shared.map(|(epoch, sealed)| SharedToken { epoch, until, sealed });
    }

    fn release(self: Box<Self>) -> Waiting<()> {
        let (done, tried) = oneshot::channel();
        let _ = self.release.send((self.left, done));
        Box::pin(async move {
            let _ = tried.await;
        })
    }
}
