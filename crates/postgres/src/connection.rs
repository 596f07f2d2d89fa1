//! One connection to the first host that takes writes. It does nothing between two statements.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use sealpoint_core::limits::MIB;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, NoTls};

use crate::address::Host;
use crate::error::{self, SILENT, STANDBY};
use crate::socket::{self, Handle, Peer, Socket};
use crate::{Address, DatabaseError, password, tls};

/// A statement gets a second more for each so many bytes that it has moved, up to `LONGEST_TRANSFER`.
const BYTES_A_SECOND: u64 = MIB as u64;
const LONGEST_TRANSFER: Duration = Duration::from_secs(300);
/// How many addresses of one name are tried.
const PEERS: usize = 8;

const PROBE: &str = "SELECT current_setting('transaction_read_only') = 'on',
                         current_setting('transaction_isolation') LIKE 'read %'";
/// At a higher level, two replicas' statements on one row would make each other fail.
const READ_COMMITTED: &str = r"-c default_transaction_isolation=read\ committed";

pub struct Connection {
    link: Link,
    reactor: Reactor,
}

/// The client is dropped first, which has the driver say goodbye.
struct Link {
    client: Client,
    driver: Driver,
    socket: Handle,
}

/// Reads and writes for the client, while it is polled.
struct Driver(Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>);

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self.0.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
}

/// A runtime that may be dropped in a task, and then waits for no name lookup.
struct Reactor(Option<Runtime>);

impl Reactor {
    fn run<T>(
        &self,
        work: impl Future<Output = Result<T, DatabaseError>>,
    ) -> Result<T, DatabaseError> {
        self.0.as_ref().ok_or_else(|| DatabaseError(SILENT.into()))?.block_on(work)
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Connection {
    pub fn open(address: &Address) -> Result<Self, DatabaseError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let reactor = Reactor(Some(runtime.map_err(|why| DatabaseError(error::unreached(&why)))?));
        let link = reactor.run(async {
            let mut failures = Vec::new();
            for host in &address.hosts {
                match reach(address, host).await {
                    Ok(link) => return Ok(link),
                    Err(why) => failures.push(format!("at {host}: {why}")),
                }
            }
            let failures = sealpoint_core::text::line(&failures.join(". Nor "));
            Err(DatabaseError(format!("the database can't be used {failures}")))
        })?;
        Ok(Self { link, reactor })
    }

    pub fn is_closed(&self) -> bool {
        self.link.socket.is_closed()
    }

    /// After a failure the connection is closed.
    pub fn run<T>(
        &mut self,
        wait: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, DatabaseError> {
        self.reactor.run(self.link.run(wait, work))
    }
}

impl Link {
    async fn run<T>(
        &mut self,
        wait: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, Error>,
    ) -> Result<T, DatabaseError> {
        let Self { client, driver, socket } = self;
        let (began, before) = (Instant::now(), socket.moved());
        let deadline = || {
            let earned = Duration::from_secs((socket.moved() - before) / BYTES_A_SECOND);
            began + wait + earned.min(LONGEST_TRANSFER)
        };
        let overdue = async {
            while Instant::now() < deadline() {
                sleep_until(deadline()).await;
            }
        };
        let ended = async {
            let _ = driver.0.as_mut().await;
            // The server's last words may be waiting for `work`.
            tokio::task::yield_now().await;
        };
        let done = tokio::select! {
            biased;
            done = work(&*client) => done.map_err(DatabaseError::from),
            () = ended => Err(DatabaseError(error::LOST.into())),
            () = overdue => Err(DatabaseError(SILENT.into())),
        };
        done.inspect_err(|_| socket.reset())
    }
}

async fn reach(address: &Address, host: &Host) -> Result<Link, String> {
    let peers = match (host.socket(), host.ip) {
        (Some(path), _) => vec![Peer::Unix(path)],
        (None, Some(ip)) => vec![Peer::Tcp(SocketAddr::new(ip, host.port))],
        (None, None) => {
            let lookup = tokio::net::lookup_host((host.name.as_str(), host.port));
            let found = timeout(address.connect_wait, lookup).await.ok().and_then(Result::ok);
            found.into_iter().flatten().take(PEERS).map(Peer::Tcp).collect()
        }
    };
    let mut failure = None;
    for peer in &peers {
        match writable(address, host, peer).await {
            Ok(link) => return Ok(link),
            // What a server has said tells more than that nothing listens on another address.
            Err(why) if why.starts_with(error::UNREACHED) => failure = failure.or(Some(why)),
            Err(why) => failure = Some(why),
        }
    }
    Err(failure.unwrap_or_else(|| "its name can't be looked up; check the URL and DNS".into()))
}

async fn writable(address: &Address, host: &Host, peer: &Peer) -> Result<Link, String> {
    let attempt = async |options: Option<&str>| -> Result<Option<Link>, String> {
        let link = timeout(address.connect_wait, sign_in(address, host, peer, options)).await;
        let mut link = link.map_err(|_| error::unreached(&"no answer in time"))??;
        let probed = link.run(address.connect_wait, async |client: &Client| {
            let row = client.query_typed_one(PROBE, &[]).await?;
            Ok((row.try_get::<_, bool>(0)?, row.try_get::<_, bool>(1)?))
        });
        let (is_read_only, is_read_committed) = probed.await.map_err(|why| why.0)?;
        if is_read_only { Err(STANDBY.into()) } else { Ok(is_read_committed.then_some(link)) }
    };
    let options = address.get("options");
    if let Some(link) = attempt(options).await? {
        return Ok(link);
    }
    // Only now, since a pooler refuses or ignores options. `SET` would reach its other clients.
    let options = format!("{} {READ_COMMITTED}", options.unwrap_or_default());
    attempt(Some(&options)).await.ok().flatten().ok_or_else(|| {
        "its transactions are not read committed; as this role, run ALTER ROLE CURRENT_USER SET \
         default_transaction_isolation = 'read committed', and have the pooler reconnect"
            .into()
    })
}

async fn sign_in(
    address: &Address,
    host: &Host,
    peer: &Peer,
    options: Option<&str>,
) -> Result<Link, String> {
    let user = address.get("user").map(str::to_owned).or_else(|| whoami::username().ok());
    let user = user.ok_or("this account has no name; put a user in the URL")?;
    let database = address.get("dbname").unwrap_or(&user);
    let mut config = Config::new();
    config.user(&user).dbname(database);
    config.application_name(address.get("application_name").unwrap_or("sealpoint"));
    config.channel_binding(match address.get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    if let Some(options) = options {
        config.options(options);
    }
    let file = password::find(address, host, database, &user).map(|(password, file)| {
        config.password(password.as_slice());
        file
    });
    let is_tls = matches!(peer, Peer::Tcp(peer) if tls::is_needed(address, host, peer.ip()));
    let connector = is_tls.then(|| tls::connector(address)).transpose()?;
    let (stream, socket) = socket::connect(peer).await.map_err(|why| error::unreached(&why))?;
    let connected = if let Some(mut connector) = connector {
        let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &host.name);
        let connected = config.ssl_mode(SslMode::Require).connect_raw(stream, tls).await;
        connected.map(|(client, driver)| (client, Driver(Box::pin(driver))))
    } else {
        let connected = config.ssl_mode(SslMode::Disable).connect_raw(stream, NoTls).await;
        connected.map(|(client, driver)| (client, Driver(Box::pin(driver))))
    };
    let (client, driver) = connected.map_err(|why| error::at_sign_in(&why, &file))?;
    Ok(Link { client, driver, socket })
}
