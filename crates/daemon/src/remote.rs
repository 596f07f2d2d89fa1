//! The front door of a remote agent, whose bytes a server brings.
//!
//! Its token decides who it is. It has no process and no project here, and is sent no mark.

mod elsewhere;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use sealpoint_core::agent::{Agent, Remote};
use sealpoint_core::id::RunId;
use sealpoint_core::limits::{KIB, RECORDED_CHARS, WELCOME_WAIT};
use sealpoint_core::mcp::Project;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Bearer, Hash};
use sealpoint_core::text;
use sealpoint_engine::Notice;
use sealpoint_wire::agent::ToDoor;
use sealpoint_wire::agent::remote::{LONGEST_PAUSE, VERSION};
use tokio::io::DuplexStream;
use tokio::sync::watch;

use crate::connection::{AgentConnection, Entrance, Session};
use crate::host::Hosted;
use crate::outbox::Outbox;
use crate::run::{Inside, Run};

const REMOTE_CONNECTIONS: usize = 4096;
/// Under one token or workload.
const CONNECTIONS_PER_AGENT: usize = 2048;
/// What may be under way, in each direction, between the server's thread and the one for calls.
const PIPE_BYTES: usize = 64 * KIB;
/// How long a server that has just started lets its agents reconnect before its first unlock.
const REMOTE_RECONNECT_GRACE: Duration = LONGEST_PAUSE.saturating_add(Duration::from_secs(1));

/// A front door that the server has authenticated.
pub struct RemoteDoor {
    pub bearer: Bearer,
    pub address: String,
    pub claim: Option<String>,
    /// By this, doors with the same token may join it.
    pub key: Option<Hash>,
    pub inside: Option<Inside>,
    /// For a stock client: names its session on every replica.
    pub session: Option<Hash>,
}

#[derive(Default)]
pub struct RemoteDoors {
    pub grace: OnceLock<Duration>,
    connected: Mutex<HashMap<RunId, Connected>>,
    shed: watch::Sender<()>,
}

struct Connected {
    bearer: Bearer,
    key: Option<Hash>,
    entrance: watch::Receiver<Option<Inside>>,
    stands_in: bool,
}

/// The end of a run's token. Its connections stay until the calls that began before are answered.
#[derive(Default)]
pub struct Lapse {
    why: watch::Sender<Option<Refusal>>,
    calls: watch::Sender<()>,
}

impl Lapse {
    /// To be kept until the call's answer is written. The engine refuses a call that gets none.
    pub fn begin_call(&self) -> Option<watch::Receiver<()>> {
        self.why.borrow().is_none().then(|| self.calls.subscribe())
    }

    async fn settled(&self) -> Option<Refusal> {
        let why = self.why.subscribe().wait_for(Option::is_some).await.ok()?.clone();
        self.calls.closed().await;
        why
    }
}

impl Hosted {
    /// An agent that hears of an unlock only after it must take its next call for an old one. So the
    /// first unlock waits for those that an earlier server may have left.
    pub fn expect_remote_agents(&self) {
        self.engine.answer_for_sessions();
        self.answer_for_runs();
        let team = self.engine.team();
        if !team.tokens.is_empty() || !team.workloads.is_empty() {
            let _ = self.daemon.remote.grace.set(REMOTE_RECONNECT_GRACE);
        }
    }

    /// The run of the connection that has this key and this token, once it has stated its scope.
    pub async fn run_to_join(&self, key: Hash, bearer: &Bearer) -> Result<Inside, Refusal> {
        let key = bound(key, bearer);
        let inside =
            match self.entrance(|door| door.key == Some(key) && door.bearer == *bearer).await {
                None => self.run_elsewhere(key, bearer).await,
                here => here,
            };
        inside.ok_or_else(|| {
            let message = "The sp run around this program has lost its connection to the server.";
            Refusal::new(Code::GatewayUnavailable, message)
        })
    }

    async fn entrance(&self, is_it: impl Fn(&Connected) -> bool) -> Option<Inside> {
        let mut entrance = {
            let connected = hold(&self.daemon.remote.connected);
            connected.values().find(|door| !door.stands_in && is_it(door))?.entrance.clone()
        };
        let opened = async { entrance.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::time::timeout(WELCOME_WAIT, opened).await.ok().flatten()
    }

    /// Closes the connection of each door that makes a new one by itself, once its calls are answered.
    /// False if there is none.
    pub fn shed_remote(&self) -> bool {
        self.daemon.remote.shed.send(()).is_ok()
    }

    /// Serves the agent socket's frames on the stream that this returns, until it is dropped.
    pub fn serve_remote(&self, door: RemoteDoor) -> Result<DuplexStream, Refusal> {
        let RemoteDoor { bearer, address, claim, key, inside, session } = door;
        let key = key.map(|key| bound(key, &bearer));
        let Self { engine, daemon, .. } = self.clone();
        let mut connected = hold(&self.daemon.remote.connected);
        check_room(&connected, &bearer)?;
        let place = inside.as_ref().map(Inside::take_place).transpose()?;
        let shared = inside.as_ref().map_or_else(|| Run::new(None, &daemon), |it| it.run.clone());
        let (outbox, writer) = Outbox::new(Arc::clone(&shared.unread));
        outbox.tell_of_quarantine(&engine);
        let notify = {
            let (outbox, lapsed) = (outbox.clone(), shared.lapse.why.clone());
            move |notice: Notice<'_>| match notice {
                Notice::Lapsed(why) => drop(lapsed.send_replace(Some(why.clone()))),
                notice => outbox.pass_on(notice, VERSION, |_| None),
            }
        };
        let claim = claim.map(|said| text::clip(&text::line(&said), RECORDED_CHARS));
        let agent = Agent::from(Remote { claim, ..bearer.remote(address) });
        let parent = inside.as_ref().map(|inside| &inside.parent);
        let within = inside.as_ref().map(|inside| inside.within.clone()).unwrap_or_default();
        let run = engine.connect_remote(bearer.clone(), parent, &within, notify)?;
        session.into_iter().for_each(|session| engine.share(&run, session));
        let (opening, entrance) = watch::channel(None);
        connected.insert(run.clone(), Connected { bearer, key, entrance, stands_in: false });
        let entrance = Entrance::Key(opening, key.filter(|_| inside.is_none()));
        let shed = key.map(|_| daemon.remote.shed.subscribe());

        let session = Session {
            run: run.clone(),
            shared: Arc::clone(&shared),
            is_inside: inside.is_some(),
            agent: watch::channel(Some(Arc::new(agent))).1,
            project: Project::Unknown,
        };
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        self.runtime().spawn(async move {
            let (input, output) = tokio::io::split(ours);
            let mut connection = AgentConnection::new(&engine, &daemon, session, outbox.clone());
            let shed = async {
                shed?.changed().await.ok()?;
                shared.lapse.calls.closed().await;
                Some(())
            };
            let follow = async {
                tokio::select! {
                    biased;
                    Some(why) = shared.lapse.settled() => {
                        outbox.tell_last(ToDoor::TurnedAway(why)).await
                    }
                    () = Inside::parent_left(inside.as_ref()) => {}
                    Some(()) = shed => {}
                }
            };
            tokio::select! {
                biased;
                _ = connection.read(input, Some(entrance)) => {}
                () = writer.run(output) => {}
                () = follow => {}
            }
            hold(&daemon.remote.connected).remove(&run);
            drop(place);
        });
        Ok(theirs)
    }
}

/// A door's key counts only with its token.
fn bound(key: Hash, bearer: &Bearer) -> Hash {
    Hash::of(&format!("run {} {key}", bearer.owner()))
}

fn check_room(connected: &HashMap<RunId, Connected>, bearer: &Bearer) -> Result<(), Refusal> {
    let name = bearer.name();
    let own = connected.values().filter(|door| door.bearer.name() == name).count();
    let full = if own >= CONNECTIONS_PER_AGENT {
        format!("{name} has {CONNECTIONS_PER_AGENT} connections to the server already.")
    } else if connected.len() >= REMOTE_CONNECTIONS {
        format!("{REMOTE_CONNECTIONS} agents are connected to the server already.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(Code::Busy, full))
}
