//! One replica at work: its state, and the thread that keeps it in step with the database.
//!
//! Mutexes are taken in the order `rounds`, `locking` or the engine's, `state`. Only `state` is never held across a wait.

mod port;
mod round;
mod serving;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use sealpoint_audit::Signer;
use sealpoint_core::cluster::{BEAT, Held, ReplicaId, Standing};
use sealpoint_core::op::OpError;
use sealpoint_core::sync::hold;
use sealpoint_engine::Engine;
use sealpoint_os::clock;
use sealpoint_os::memory::Locked;
use sealpoint_os::process::say;
use sealpoint_postgres::Database;
use sealpoint_store::Home;

use self::round::Rounds;
use crate::cells::Cells;
use crate::locks::Locks;
use crate::messages::Messages;
use crate::{Identity, Published, Status};

/// The pause between two reads of the database, and the same while something here waits for another replica.
const POLL: Duration = Duration::from_millis(25);
const QUICK_POLL: Duration = Duration::from_millis(3);
const RETRY: Duration = Duration::from_millis(200);
/// A replica whose status is older than this is asked nothing.
const SILENCE: Duration = BEAT.saturating_mul(3);

pub struct Replica {
    pub identity: Identity,
    pub published: Published,
    /// How the database contradicts this home's chain. The gate stays closed meanwhile.
    pub(crate) conflict: Mutex<Option<&'static str>>,
    signer: Signer,
    engine: Weak<Engine>,
    messages: Arc<Messages>,
    cells: Cells,
    /// A connection of its own, so that no round delays a lock.
    locking: Mutex<Database>,
    locks: Mutex<Locks>,
    rounds: Mutex<Rounds>,
    state: Mutex<State>,
    /// Signalled when the next round should not wait.
    hurry: Condvar,
}

struct State {
    standing: Standing,
    /// There while `standing` holds an epoch.
    key: Option<Locked<32>>,
    /// When it got the key, or last extended its lease.
    key_used: Duration,
    life: Life,
    /// The others' signed statuses, each with the time when it was first seen.
    statuses: BTreeMap<ReplicaId, (Status, Duration)>,
    /// When the last read was sent, and the members that it showed to have stopped or lapsed.
    read: Option<(Duration, Vec<ReplicaId>)>,
    problem: Option<String>,
    is_hurried: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    /// In an owner's command, or in a daemon that has stopped or does not listen yet.
    Stopped,
    /// The front doors of an earlier process are still connecting.
    Starting,
    Running,
}

impl State {
    /// Drops the key unless an epoch is held.
    fn tidy(&mut self) {
        if self.standing.held().is_none() {
            self.key = None;
        }
    }

    fn forget_key(&mut self) {
        self.standing.forget();
        self.tidy();
    }
}

impl Replica {
    /// Makes `engine`, whose store has `published`, one of the cluster's. Asks the database nothing yet.
    pub fn join(
        home: &Home,
        identity: Identity,
        published: Published,
        engine: &Arc<Engine>,
    ) -> Result<Arc<Self>, OpError> {
        let (locks, standing) = Locks::open(home)?;
        let replica = Arc::new(Self {
            published,
            conflict: Mutex::default(),
            signer: identity.signer(),
            engine: Arc::downgrade(engine),
            messages: Arc::new(Messages::new(&identity)),
            cells: Cells::new(&identity)?,
            locking: Mutex::new(Database::new(&identity.database)),
            locks: Mutex::new(locks),
            rounds: Mutex::new(Rounds::new(Database::new(&identity.database), standing.ended())),
            state: Mutex::new(State {
                standing,
                key: None,
                key_used: Duration::ZERO,
                life: Life::Stopped,
                statuses: BTreeMap::new(),
                read: None,
                problem: None,
                is_hurried: false,
            }),
            hurry: Condvar::new(),
            identity,
        });
        engine.join(Arc::<Self>::clone(&replica));
        Ok(replica)
    }

    /// Keeps in step from here on. The gate stays closed until `await_doors` has returned.
    pub fn start(self: &Arc<Self>, await_doors: impl FnOnce() + Send + 'static) -> io::Result<()> {
        hold(&self.state).life = Life::Starting;
        let (starting, running) = (Arc::clone(self), Arc::clone(self));
        std::thread::Builder::new().spawn(move || {
            await_doors();
            starting.may_open();
        })?;
        std::thread::Builder::new().name("cluster".into()).spawn(move || running.run()).map(drop)
    }

    /// Tells the others, if the database is there, that no lock need wait for this replica.
    pub fn stop(&self) {
        let _ = self.round();
    }

    /// The cluster's epoch, while this replica has its key.
    pub fn epoch(&self) -> Option<i64> {
        self.held().map(|held| held.epoch)
    }

    pub(crate) fn held(&self) -> Option<Held> {
        hold(&self.state).standing.held()
    }

    fn may_open(&self) {
        let mut state = hold(&self.state);
        if state.life == Life::Starting {
            state.life = Life::Running;
        }
    }

    fn run(&self) {
        let (mut said, mut is_migrated) = (None, false);
        while hold(&self.state).life != Life::Stopped {
            is_migrated = is_migrated || Database::new(&self.identity.database).upgrade().is_ok();
            let pause = match self.round() {
                Err(_) => RETRY,
                Ok(_) if self.messages.awaits_answers() => QUICK_POLL,
                Ok(_) => POLL,
            };
            let problem = hold(&self.state).problem.clone();
            match (&problem, &said) {
                (Some(problem), None) => say(format_args!("this replica can't serve: {problem}")),
                (None, Some(_)) => {
                    say(format_args!("this replica is in step with its cluster again"))
                }
                _ => {}
            }
            said = problem;
            drop(self.hurry.wait_timeout_while(hold(&self.state), pause, |it| !it.is_hurried));
            hold(&self.state).is_hurried = false;
        }
    }

    fn hurry(&self, state: &mut State) {
        state.is_hurried = true;
        self.hurry.notify_all();
    }

    fn engine(&self) -> Result<Arc<Engine>, OpError> {
        self.engine.upgrade().ok_or_else(|| OpError::refused("the daemon has stopped"))
    }

    /// The other members that run, as far as their statuses tell.
    fn running(&self) -> Vec<(ReplicaId, Status)> {
        let (record, now) = (self.published.newest(), clock::since_boot());
        let runs = |(id, (status, seen)): &(&ReplicaId, &(Status, Duration))| {
            !status.is_stopped && now < *seen + SILENCE && record.roster().member(id).is_some()
        };
        let state = hold(&self.state);
        state.statuses.iter().filter(runs).map(|(id, (it, _))| (id.clone(), it.clone())).collect()
    }

    /// Stores what a restart must not forget. A lock goes on if the disk fails.
    fn remember_locks(&self) -> Result<(), OpError> {
        let mut locks = hold(&self.locks);
        let standing = hold(&self.state).standing.clone();
        let unwritten = |why| OpError::refused(format!("its locks can't be stored: {why}"));
        locks.store(&standing).map_err(unwritten)
    }

    /// Writes the locks that were asked for here to the database.
    fn deliver(&self) -> Result<(), OpError> {
        // One at a time. Two that counted the same lock would take a later one for delivered.
        let database = hold(&self.locking);
        let standing = hold(&self.state).standing.clone();
        if standing.undelivered() == 0 {
            return Ok(());
        }
        // The database comes first, since the disk may stall.
        let delivered = database.lock(standing.ended()).map(|epoch| {
            let mut state = hold(&self.state);
            state.standing.delivered(standing.undelivered(), epoch);
            state.tidy();
        });
        drop(database);
        let _ = self.remember_locks();
        Ok(delivered?)
    }
}
