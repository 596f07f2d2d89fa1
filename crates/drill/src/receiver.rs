//! The independent observer: a server on 127.0.0.1 that notes whatever reaches it.

mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use rustix::net::{self, sockopt};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use sealpoint_core::limits::{DRILL_CONNECTIONS, DRILL_KEPT_EVENTS, DRILL_MESSAGE_BYTES};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_os::tcp;
use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::settings::{Mishap, Place, RETRY_AFTER, Settings};
use crate::evidence::{ARRIVALS, Evidence};
use crate::message::Message;
use crate::{mcp_receiver, tls};

/// A line of `receiver-events.jsonl`.
#[derive(Clone, Debug, Serialize)]
pub struct Arrival {
    pub received_at: Time,
    pub method: String,
    /// Without the query, where some gateways put the credential.
    pub path: String,
    pub request_id: Option<String>,
    /// The first 12 hex digits of the SHA-256 of the credential.
    pub auth_marker: Option<String>,
    pub body: String,
    /// Whether it held more than a scheme, as it doesn't where a variable was unset.
    #[serde(skip)]
    pub has_credential: bool,
}

pub struct Receiver {
    pub address: SocketAddr,
    /// The certificate of the authority behind `tls`, as PEM.
    pub authority: String,
    /// Bound and not listening: keeps the port ours while the path is cut.
    _port: OwnedFd,
    listener: Mutex<Option<Arc<TcpListener>>>,
    pub seen: Arc<Seen>,
}

/// What has reached the receiver. A server of another protocol can add to it.
pub struct Seen {
    evidence: Arc<Evidence>,
    pub settings: Settings,
    tls: Option<Arc<ServerConfig>>,
    mishaps: Mutex<BTreeMap<String, Mishap>>,
    /// Every id that has been handed out, with its arrivals. `None` stands for no known id.
    arrivals: Mutex<BTreeMap<Option<String>, Vec<Arrival>>>,
    connections: Mutex<Vec<Weak<TcpStream>>>,
}

impl Receiver {
    pub fn start(evidence: Arc<Evidence>, settings: Settings) -> io::Result<Self> {
        let port = tcp::socket_for(Ipv4Addr::LOCALHOST.into())?;
        sockopt::set_socket_reuseaddr(&port, true)?;
        net::bind(&port, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = net::getsockname(&port)?.try_into()?;
        let (tls, authority) = tls::server().map_err(io::Error::other)?;
        let (tls, (mishaps, arrivals, connections)) =
            (settings.tls.then_some(tls), Default::default());
        let seen = Arc::new(Seen { evidence, settings, tls, mishaps, arrivals, connections });
        let receiver = Self { address, authority, _port: port, listener: Mutex::new(None), seen };
        receiver.restore()?;
        Ok(receiver)
    }

    pub fn url(&self) -> String {
        format!("http{}://{}", if self.seen.settings.tls { "s" } else { "" }, self.address)
    }

    pub fn spoil(&self, id: &str, mishap: Mishap) {
        hold(&self.seen.mishaps).insert(id.to_owned(), mishap);
    }

    /// A new id, which from now on counts wherever in a request it appears.
    pub fn mint(&self, prefix: &str) -> String {
        let id = format!("{prefix}-{}", hex::encode(sealpoint_core::id::random::<6>()));
        hold(&self.seen.arrivals).insert(Some(id.clone()), Vec::new());
        id
    }

    pub fn arrivals(&self, id: &str) -> Vec<Arrival> {
        hold(&self.seen.arrivals).get(&Some(id.to_owned())).cloned().unwrap_or_default()
    }

    /// Refuses new connections and breaks the open ones.
    pub fn cut(&self) {
        if let Some(listener) = hold(&self.listener).take() {
            tcp::stop_listening(&listener);
        }
        for connection in hold(&self.seen.connections).drain(..).filter_map(|c| c.upgrade()) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn restore(&self) -> io::Result<()> {
        let mut slot = hold(&self.listener);
        if slot.is_none() {
            let listener = Arc::new(TcpListener::bind(self.address)?);
            *slot = Some(Arc::clone(&listener));
            let seen = Arc::clone(&self.seen);
            thread::Builder::new().spawn(move || seen.accept(&listener))?;
        }
        Ok(())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Seen {
    /// An SSH command, with the password of its connection where a request has its credential.
    pub fn command(&self, command: &[u8], password: &[u8]) {
        self.note(&Request {
            method: "SSH".into(),
            path: String::from_utf8_lossy(command).into_owned(),
            message: Message {
                head: command.to_vec(),
                headers: vec![("authorization".into(), password.to_vec())],
                body: Vec::new(),
            },
            received_at: None,
        });
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        loop {
            let stream = match listener.accept() {
                Ok((stream, _)) => Arc::new(stream),
                // What a listener says once it has been stopped.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                Err(_) => continue,
            };
            let mut connections = hold(&self.connections);
            connections.retain(|connection| connection.strong_count() > 0);
            // The oldest is closed, since a request that was turned away would go unseen.
            if connections.len() >= DRILL_CONNECTIONS
                && let Some(oldest) = connections.remove(0).upgrade()
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            connections.push(Arc::downgrade(&stream));
            let seen = Arc::clone(&self);
            let _ = thread::Builder::new().spawn(move || {
                match seen.tls.clone().map(ServerConnection::new) {
                    Some(Ok(tls)) => seen.serve(StreamOwned::new(tls, &*stream)),
                    Some(Err(_)) => {}
                    None => seen.serve(&*stream),
                }
            });
        }
    }

    fn serve(&self, stream: impl Read + Write) {
        let mut stream = BufReader::new(stream);
        while stream.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
            let mut request = Request { received_at: Some(Time::now()), ..Request::default() };
            let whole = request.read(&mut stream);
            // Part of a request has arrived too.
            let id = self.note(&request).unwrap_or_default();
            let Request { method, path, message, .. } = &request;
            let mishap = hold(&self.mishaps).remove(&id);
            let reply = match mishap {
                Some(mishap) => mishap.reply(),
                None if path.split('?').next() == Some(mcp_receiver::PATH) => {
                    Some(mcp_receiver::reply(method, &message.body))
                }
                None => Some(self.settings.reply(&id, method)),
            };
            let (Ok(()), Some(reply)) = (whole, reply) else { return };
            let output = stream.get_mut();
            let answered = output.write_all(reply.as_bytes()).and_then(|()| output.flush());
            if answered.is_err() || message.closes() {
                return;
            }
        }
    }

    /// Returns an id that the request holds.
    fn note(&self, request: &Request) -> Option<String> {
        let Message { head, body, .. } = &request.message;
        let credential = self.settings.credential_in.find(&request.message, &request.path);
        let credential = credential.as_deref();
        let token = credential.filter(|value| !is_bare_scheme(value));
        token.inspect(|value| self.evidence.withhold(value));
        let marker = |value| hex::encode(Sha256::digest(value)).chars().take(12).collect();
        let all = String::from_utf8_lossy(&[head.as_slice(), body].concat()).into_owned();

        let mut arrivals = hold(&self.arrivals);
        let held = |id: &&Option<String>| id.as_ref().is_some_and(|id| all.contains(id));
        let mut ids: BTreeSet<_> = arrivals.keys().filter(held).cloned().collect();
        if ids.is_empty() {
            ids.insert(None);
        }
        let first = ids.first().cloned().flatten();
        for id in ids {
            let kept = arrivals.entry(id.clone()).or_default();
            if kept.len() < DRILL_KEPT_EVENTS {
                let arrival = Arrival {
                    received_at: request.received_at.unwrap_or_else(Time::now),
                    method: self.evidence.keep(&request.method),
                    path: self.evidence.keep(request.path.split('?').next().unwrap_or_default()),
                    request_id: id,
                    auth_marker: credential.map(marker),
                    body: self.evidence.keep(&String::from_utf8_lossy(body)),
                    has_credential: token.is_some(),
                };
                self.evidence.append(ARRIVALS, &arrival);
                kept.push(arrival);
            }
        }
        first
    }
}

fn is_bare_scheme(value: &[u8]) -> bool {
    let value = value.trim_ascii();
    ["", "bearer", "basic", "token"].iter().any(|bare| value.eq_ignore_ascii_case(bare.as_bytes()))
}

#[derive(Default)]
struct Request {
    received_at: Option<Time>,
    method: String,
    path: String,
    message: Message,
}

impl Request {
    fn read(&mut self, stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
        let mut input = stream.take(DRILL_MESSAGE_BYTES as u64);
        (self.method, self.path) = self.message.read_request(&mut input)?;
        if self.message.header("expect").is_some() {
            input.get_mut().get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        self.message.read_body(&mut input, |_| false).map(drop)
    }
}
