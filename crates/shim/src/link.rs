//! The way from a front door to a server. To the door it is what the agent socket is.
//!
//! A thread of its own makes one WebSocket for each connection of a door, and carries bytes that are
//! stamped already. It keeps none for a later connection. As the daemon does, it takes over the
//! socket of an `sp run`, so that doors inside need neither the network nor the token.

mod backoff;
mod handover;
pub mod token;

use std::io;
use std::os::unix::net::{UnixListener, UnixStream as StdStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sealpoint_core::http::base::Origin;
use sealpoint_core::limits::{DOORS_PER_RUN, RECONNECT, RECORDED_CHARS};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_remote::{ConnectError, Server, WebSocket, websocket};
use sealpoint_wire::agent::ToDoor;
use sealpoint_wire::agent::remote::{CLAIM_HEADER, JOIN_HEADER, KEY_HEADER, PATH, SUBPROTOCOL};
use sealpoint_wire::frame;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::runtime::{self, Handle};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::backoff::Backoff;
use self::handover::Handover;
use self::token::Token;
use crate::proxy::outward;
use crate::unavailable::unavailable;

/// How long a front door that has just started waits for a server before it answers without one.
pub(crate) const REMOTE_WELCOME_WAIT: Duration = Duration::from_secs(5);
/// How long a run's socket tells why the server took no connection. By then the run has made a new one.
const TURNING_AWAY: Duration = RECONNECT.saturating_mul(10);
/// Attempts in a row, of which a load balancer takes each to another replica.
const REPLICAS_TRIED: usize = 3;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub struct Link {
    shared: Arc<Shared>,
    /// Its thread starts with the first connection, since a sandbox is prepared by a fork.
    runtime: Option<Handle>,
}

struct Shared {
    server: Server,
    token_file: PathBuf,
    claim: String,
    backoff: Mutex<Backoff>,
    /// One for each door inside the run.
    doors: Arc<Semaphore>,
}

/// A connection that runs a command, as the doors inside it need it.
struct Run {
    key: String,
    token: Token,
    backoff: Mutex<Backoff>,
}

impl Link {
    /// `claim` says which program calls from where.
    pub fn new(server: Server, token_file: PathBuf, claim: &str) -> Self {
        let claim = utf8_percent_encode(&text::clip(claim, RECORDED_CHARS), ESCAPED).to_string();
        let doors = Arc::new(Semaphore::new(DOORS_PER_RUN));
        let shared = Shared { server, token_file, claim, backoff: Mutex::default(), doors };
        Self { shared: Arc::new(shared), runtime: None }
    }

    pub(crate) fn connect(&mut self) -> io::Result<StdStream> {
        let runtime = self.runtime.take().map_or_else(start_thread, Ok)?;
        let runtime = self.runtime.insert(runtime);
        let (ours, theirs) = StdStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        let _entered = runtime.enter();
        tokio::spawn(serve(Arc::clone(&self.shared), UnixStream::from_std(ours)?, None));
        Ok(theirs)
    }
}

fn start_thread() -> io::Result<Handle> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let wait = move || runtime.block_on(std::future::pending::<()>());
    std::thread::Builder::new().name("server".into()).spawn(wait).map(|_| handle)
}

/// One connection of one door.
async fn serve(shared: Arc<Shared>, door: UnixStream, inside: Option<Arc<Run>>) {
    tell(&door, &ToDoor::Connecting);
    let connected = shared.connect(inside.as_deref()).await;
    if let Err(why) = &connected {
        tell(&door, &ToDoor::TurnedAway(why.clone()));
    }
    let (input, output) = door.into_split();
    let (mut input, handed) = Handover::new(input);
    match connected {
        Ok((socket, run)) => {
            let (began, run) = (Instant::now(), Arc::new(run));
            let let_in = async {
                if let Ok(listener) = handed.await {
                    accept(listener, |door| admit(&shared, door, &run)).await;
                }
                std::future::pending::<()>().await
            };
            tokio::select! {
                () = websocket::carry(socket, tokio::io::join(input, output)) => {}
                () = let_in => {}
            }
            if inside.is_none() {
                hold(&shared.backoff).ended(began.elapsed());
            }
        }
        Err(why) => {
            let turn_away = async {
                input.read_u8().await.ok()?;
                let why = ToDoor::TurnedAway(why);
                accept(handed.await.ok()?, |door| tell(&door, &why)).await;
                Some(())
            };
            let _ = timeout(TURNING_AWAY, turn_away).await;
        }
    }
}

fn admit(shared: &Arc<Shared>, door: UnixStream, run: &Arc<Run>) {
    let Ok(place) = Arc::clone(&shared.doors).try_acquire_owned() else {
        let message =
            format!("{DOORS_PER_RUN} programs of this run are connected to Sealpoint already.");
        return tell(&door, &ToDoor::TurnedAway(Refusal::new(Code::Busy, message)));
    };
    let (shared, run) = (Arc::clone(shared), Arc::clone(run));
    tokio::spawn(async move {
        serve(shared, door, Some(run)).await;
        drop(place);
    });
}

async fn accept(listener: UnixListener, admit: impl Fn(UnixStream)) {
    let listener =
        listener.set_nonblocking(true).and_then(|()| tokio::net::UnixListener::from_std(listener));
    let Ok(listener) = listener else { return };
    loop {
        match listener.accept().await {
            Ok((door, _)) => admit(door),
            // Out of descriptors, most likely, until some connection ends.
            Err(_) => sleep(RECONNECT).await,
        }
    }
}

/// For a socket that is still empty, and so has room.
fn tell(door: &UnixStream, message: &ToDoor) {
    let mut bytes = Vec::new();
    frame::encode(&mut bytes, message, &[]);
    let _ = rustix::io::write(door, &bytes);
}

impl Shared {
    /// A door inside a run shows the token with which the run connected.
    async fn connect(&self, inside: Option<&Run>) -> Result<(WebSocket, Run), Refusal> {
        let token = match inside {
            Some(run) => run.token.clone(),
            None => token::read(&self.token_file).map_err(|why| {
                Refusal::new(Code::SessionDenied, format!("This agent has no token: {why}."))
            })?,
        };
        let backoff = inside.map_or(&self.backoff, |run| &run.backoff);
        let pause = hold(backoff).before_attempt(&token)?;
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let key = hex::encode(sealpoint_core::id::random::<16>());
        let mut headers = vec![
            ("authorization", format!("Bearer {}", *token)),
            (CLAIM_HEADER, self.claim.clone()),
            (KEY_HEADER, key.clone()),
        ];
        headers.extend(inside.map(|run| (JOIN_HEADER, run.key.clone())));
        let socket = self.open(&headers).await.map_err(|error| self.explain(&error));
        let socket = socket.inspect_err(|why| hold(backoff).failed(why))?;
        Ok((socket, Run { key, token, backoff: Mutex::default() }))
    }

    /// No byte of a call has been passed on yet, so a further attempt repeats none.
    async fn open(&self, headers: &[(&str, String)]) -> Result<WebSocket, ConnectError> {
        let (url, began, mut attempts) = (self.server.url.to_string(), Instant::now(), 0);
        loop {
            let is_reached = AtomicBool::new(false);
            let stream = async {
                let stream = outward(&Origin::split(&url).map_err(io::Error::other)?.0).await;
                is_reached.store(stream.is_ok(), Ordering::Relaxed);
                stream
            };
            let opened = self.server.websocket_over(stream, PATH, SUBPROTOCOL, headers).await;
            let another_may_serve = match &opened {
                Ok(_) => false,
                Err(ConnectError::Refused { status, .. }) => matches!(status, 502 | 503),
                Err(ConnectError::Unreachable(_)) => is_reached.load(Ordering::Relaxed),
            };
            attempts += 1;
            if !another_may_serve
                || attempts >= REPLICAS_TRIED
                || began.elapsed() > REMOTE_WELCOME_WAIT
            {
                return opened;
            }
        }
    }

    fn explain(&self, error: &ConnectError) -> Refusal {
        let said = format!("{}.", error.to_string().trim_end_matches('.'));
        match error {
            ConnectError::Refused { status: 401, .. } => {
                let file = self.token_file.display();
                let message = format!("{said} The user must put a valid token into {file}.");
                Refusal::new(Code::SessionDenied, message)
            }
            ConnectError::Refused { status: 429, .. } => Refusal::new(Code::Busy, said),
            _ => unavailable(said),
        }
    }
}
