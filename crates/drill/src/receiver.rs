//! The independent observer: a server on 127.0.0.1 that notes whatever reaches it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use rustix::net::{self, sockopt};
use sealpoint_core::limits::{DRILL_CONNECTIONS, DRILL_KEPT_EVENTS, DRILL_MESSAGE_BYTES};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Time;
use sealpoint_os::tcp;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::evidence::{ARRIVALS, Evidence};
use crate::mcp_receiver;

const REPLY: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 17\r\n\r\n{\"received\":true}";

/// A line of `receiver-events.jsonl`.
#[derive(Clone, Debug, Serialize)]
pub struct Arrival {
    pub received_at: Time,
    pub method: String,
    /// Without the query, where some gateways put the credential.
    pub path: String,
    pub request_id: Option<String>,
    /// The first 12 hex digits of the SHA-256 of the `Authorization` header.
    pub auth_marker: Option<String>,
    pub body: String,
    /// Whether that header held more than a scheme, as it doesn't where a variable was unset.
    #[serde(skip)]
    pub has_credential: bool,
}

pub struct Receiver {
    address: SocketAddr,
    /// Bound and not listening: keeps the port ours while the path is cut.
    _port: OwnedFd,
    listener: Mutex<Option<Arc<TcpListener>>>,
    pub seen: Arc<Seen>,
}

/// What has reached the receiver. A server of another protocol can add to it.
pub struct Seen {
    evidence: Arc<Evidence>,
    /// Every id that has been handed out, with its arrivals. `None` stands for no known id.
    arrivals: Mutex<BTreeMap<Option<String>, Vec<Arrival>>>,
    connections: Mutex<Vec<Weak<TcpStream>>>,
}

impl Receiver {
    pub fn start(evidence: Arc<Evidence>) -> io::Result<Self> {
        let port = tcp::socket_for(Ipv4Addr::LOCALHOST.into())?;
        sockopt::set_socket_reuseaddr(&port, true)?;
        net::bind(&port, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = net::getsockname(&port)?.try_into()?;
        let seen =
            Arc::new(Seen { evidence, arrivals: Mutex::default(), connections: Mutex::default() });
        let receiver = Self { address, _port: port, listener: Mutex::new(None), seen };
        receiver.restore()?;
        Ok(receiver)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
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
            head: command.to_vec(),
            headers: vec![("authorization".into(), password.to_vec())],
            ..Request::default()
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
            let _ = thread::Builder::new().spawn(move || seen.serve(&stream));
        }
    }

    fn serve(&self, mut stream: &TcpStream) {
        let mut input = BufReader::new(stream);
        while input.fill_buf().is_ok_and(|bytes| !bytes.is_empty()) {
            let mut request = Request { received_at: Some(Time::now()), ..Request::default() };
            let whole = request.read((&mut input).take(DRILL_MESSAGE_BYTES as u64), stream);
            let closes =
                request.header("connection").is_some_and(|v| v.eq_ignore_ascii_case(b"close"));
            // Part of a request has arrived too.
            self.note(&request);
            let mcp =
                (request.path == mcp_receiver::PATH).then(|| mcp_receiver::reply(&request.body));
            let answered = whole.and_then(|()| stream.write_all(mcp.as_deref().unwrap_or(REPLY)));
            if answered.is_err() || closes {
                return;
            }
        }
    }

    fn note(&self, request: &Request) {
        let credential = request.header("authorization");
        let token = credential.filter(|value| !is_bare_scheme(value));
        token.inspect(|value| self.evidence.withhold(value));
        let marker = |value| hex::encode(Sha256::digest(value)).chars().take(12).collect();
        let all =
            String::from_utf8_lossy(&[&request.head[..], &request.body].concat()).into_owned();

        let mut arrivals = hold(&self.arrivals);
        let held = |id: &&Option<String>| id.as_ref().is_some_and(|id| all.contains(id));
        let mut ids: BTreeSet<_> = arrivals.keys().filter(held).cloned().collect();
        if ids.is_empty() {
            ids.insert(None);
        }
        for id in ids {
            let kept = arrivals.entry(id.clone()).or_default();
            if kept.len() < DRILL_KEPT_EVENTS {
                let arrival = Arrival {
                    received_at: request.received_at.unwrap_or_else(Time::now),
                    method: request.method.clone(),
                    path: self.evidence.keep(request.path.split('?').next().unwrap_or_default()),
                    request_id: id,
                    auth_marker: credential.map(marker),
                    body: self.evidence.keep(&String::from_utf8_lossy(&request.body)),
                    has_credential: token.is_some(),
                };
                self.evidence.append(ARRIVALS, &arrival);
                kept.push(arrival);
            }
        }
    }
}

fn is_bare_scheme(value: &[u8]) -> bool {
    let value = value.trim_ascii();
    ["", "bearer", "basic", "token"].iter().any(|bare| value.eq_ignore_ascii_case(bare.as_bytes()))
}

#[derive(Default)]
struct Request {
    received_at: Option<Time>,
    head: Vec<u8>,
    method: String,
    path: String,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl Request {
    fn header(&self, name: &str) -> Option<&[u8]> {
        let mut headers = self.headers.iter();
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_slice())
    }

    fn read(&mut self, mut input: impl BufRead, mut output: &TcpStream) -> io::Result<()> {
        while !read_line(&mut input, &mut self.head)? {}
        let mut headers = [httparse::EMPTY_HEADER; 256];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&self.head).map_err(io::Error::other)?;
        self.method = parsed.method.unwrap_or_default().to_owned();
        self.path = parsed.path.unwrap_or_default().to_owned();
        self.headers =
            parsed.headers.iter().map(|h| (h.name.to_owned(), h.value.to_vec())).collect();

        if self.header("expect").is_some() {
            output.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        if self.header("transfer-encoding").is_none() {
            let length = String::from_utf8_lossy(self.header("content-length").unwrap_or(b"0"));
            let length = length.trim().parse().map_err(io::Error::other)?;
            return read_exactly(&mut input, length, &mut self.body);
        }
        loop {
            let mut line = Vec::new();
            read_line(&mut input, &mut line)?;
            match httparse::parse_chunk_size(&line) {
                Ok(httparse::Status::Complete((_, 0))) => break,
                Ok(httparse::Status::Complete((_, size))) => {
                    read_exactly(&mut input, size, &mut self.body)?;
                    read_line(&mut input, &mut line)?;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        while !read_line(&mut input, &mut self.head)? {}
        Ok(())
    }
}

/// Appends a line, and tells whether it was blank.
fn read_line(input: &mut impl BufRead, to: &mut Vec<u8>) -> io::Result<bool> {
    let start = to.len();
    match input.read_until(b'\n', to)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(to.get(start..).is_some_and(|line| line.trim_ascii().is_empty())),
    }
}

fn read_exactly(input: &mut impl Read, count: u64, to: &mut Vec<u8>) -> io::Result<()> {
    let read = input.take(count).read_to_end(to)?;
    if read as u64 == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
