//! The engine's host on HTTPS, for remote agents and a team's people. It runs beside the daemon's sockets.

mod agent;
mod bearer;
mod connection;
mod crowd;
mod exchange;
mod guesses;
mod identity;
pub mod journal;
mod life;
mod listener;
mod log;
mod mcp;
mod metrics;
mod peers;
mod people;
mod routes;
mod tls;
mod web;
mod websocket;

use std::io;
use std::net::TcpListener;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use sealpoint_core::id::Epoch;
use sealpoint_daemon::Hosted;
use sealpoint_remote::ServerUrl;
use tokio::sync::{mpsc, watch};

pub use self::connection::last_hop;
use self::crowd::{Crowd, Room};
pub use self::exchange::bearer_token;
use self::guesses::Guesses;
pub use self::identity::jwt;
use self::life::Life;
pub use self::tls::Tls;

pub struct Config {
    pub listener: TcpListener,
    pub url: ServerUrl,
    /// `None` behind a proxy.
    pub tls: Option<Tls>,
    pub logs_json: bool,
}

/// What all requests share.
struct Shared {
    tls: Option<Arc<Tls>>,
    crowd: Arc<Crowd>,
    guesses: Guesses,
    calls: Mutex<metrics::Calls>,
    leases_lost: AtomicU64,
    phase: watch::Sender<Phase>,
    hosted: Hosted,
    url: ServerUrl,
    console: web::Console,
    mcp: mcp::Sessions,
    identity: identity::Identity,
}

#[derive(Default)]
struct Phase {
    /// The latest epoch before which the backlog was emptied.
    epoch: Option<Epoch>,
    is_closing: bool,
}

/// Serves on a thread of its own, so that no handshake delays a call and no call a person's lock.
pub fn start(Config { listener, url, tls, logs_json }: Config, hosted: Hosted) -> io::Result<()> {
    log::start(logs_json)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    hosted.expect_remote_agents();
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, listener::BACKLOG.into())?;
    let address = listener.local_addr()?;
    let watched = {
        let _entered = runtime.enter();
        tokio::net::TcpListener::from_std(listener.try_clone()?)?
    };
    let tls = tls.map(Arc::new);
    if let Some(tls) = tls.clone() {
        std::thread::Builder::new()
            .name("certificate".into())
            .spawn(move || tls.follow_renewals())?;
    }
    let descriptors = getrlimit(Resource::Nofile).current.and_then(|most| most.try_into().ok());
    let shared = Arc::new(Shared {
        tls,
        crowd: Crowd::new(descriptors.map_or(Room::FULL, Room::within)),
        guesses: Guesses::new(),
        calls: Mutex::default(),
        leases_lost: AtomicU64::new(0),
        phase: watch::Sender::default(),
        console: web::Console::new(&url),
        mcp: mcp::Sessions::default(),
        identity: identity::Identity::new(),
        hosted,
        url,
    });
    runtime.spawn(web::sweep(Arc::clone(&shared)));
    runtime.spawn(mcp::sweep(Arc::clone(&shared)));
    runtime.spawn(life::report_strangers(Arc::clone(&shared)));
    if shared.hosted.engine.cluster().is_some() {
        mcp::SESSION.listen(&shared);
        web::answer_peers(&shared);
        identity::answer_peers(&shared);
        runtime.spawn(peers::shed_agents(Arc::clone(&shared)));
    }
    let (orders, received) = mpsc::unbounded_channel();
    runtime.spawn(listener::accept(listener, watched, received, Arc::clone(&shared)));
    shared.hosted.attach(Box::new(Life { shared: Arc::clone(&shared), address, orders }));
    std::thread::Builder::new()
        .name("https".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map(drop)
}
