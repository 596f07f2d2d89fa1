//! A target on loopback that notes every request. It is the witness of what left the gateway, so it
//! parses HTTP by itself and counts a request as soon as its first line is in, finished or not.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::reply::Reply;
use crate::wait::{Latch, eventually, until};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// Path and query, byte for byte.
    pub target: String,
    /// In order, with names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Which connection carried it, counted from 0.
    pub connection: usize,
    /// Whether all of it has arrived.
    pub complete: bool,
}

impl Request {
    /// The value of a header, which must not be repeated.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.iter().filter(|(have, _)| have.eq_ignore_ascii_case(name));
        let value = values.next().map(|(_, value)| value.as_str());
        assert!(values.next().is_none(), "{name} is repeated in {:?}", self.headers);
        value
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("a JSON body")
    }
}

type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    script: Option<Script>,
    stall: Option<Latch>,
    requests: Vec<Request>,
    connections: usize,
    closed: usize,
    stopped: bool,
}

/// Answers `200 ok` until it is given a script.
pub struct Receiver {
    port: u16,
    authority: Option<NamedTempFile>,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub fn http() -> Self {
        Self::listen(None, None)
    }

    /// With a certificate from an authority of its own; see `ca_file`.
    pub fn tls() -> Self {
        let (config, authority) = crate::tls::server();
        Self::listen(Some(config), Some(authority))
    }

    fn listen(tls: Option<Arc<ServerConfig>>, authority: Option<NamedTempFile>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let receiver = Self { port, authority, state: Arc::default() };
        let state = receiver.state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut now = state.lock().unwrap();
                if now.stopped {
                    return;
                }
                let connection = Connection { number: now.connections, state: state.clone() };
                now.connections += 1;
                let (tls, stall) = (tls.clone(), now.stall.clone());
                std::thread::spawn(move || connection.run(socket, tls, stall));
            }
        });
        receiver
    }

    /// Has `script` answer each request from now on. It runs on the connection's own thread.
    pub fn answering(self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        self.state().script = Some(Arc::new(script));
        self
    }

    /// Reads nothing from a new connection, not even a TLS hello, until `latch` is released.
    pub fn stalling(self, latch: &Latch) -> Self {
        self.state().stall = Some(latch.clone());
        self
    }

    /// With no slash at its end.
    pub fn url(&self) -> String {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        format!("{scheme}://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn ca_file(&self) -> Option<&Path> {
        self.authority.as_ref().map(NamedTempFile::path)
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.clone()
    }

    /// The target of every request so far, in order of arrival.
    pub fn paths(&self) -> Vec<String> {
        self.state().requests.iter().map(|request| request.target.clone()).collect()
    }

    /// Expects exactly one request so far.
    #[track_caller]
    pub fn only(&self) -> Request {
        assert_eq!(self.paths().len(), 1, "expected one request: {:?}", self.paths());
        self.requests().remove(0)
    }

    /// Waits for a whole request to `target`.
    #[track_caller]
    pub fn wait_for(&self, target: &str) -> Request {
        let wanted = |request: &&Request| request.complete && request.target == target;
        eventually(target, || self.state().requests.iter().find(wanted).cloned())
    }

    /// Connections accepted so far.
    pub fn connections(&self) -> usize {
        self.state().connections
    }

    /// Waits until every connection has ended, so that nothing more can arrive on them.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        until("the receiver's connections to end", || {
            let state = self.state();
            state.closed == state.connections
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.state().stopped = true;
        // Wakes the listening thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

struct Connection {
    number: usize,
    state: Arc<Mutex<State>>,
}

impl Connection {
    fn run(self, socket: TcpStream, tls: Option<Arc<ServerConfig>>, stall: Option<Latch>) {
        stall.iter().for_each(Latch::wait);
        let _ = socket.set_nodelay(true);
        // The gateway is free to cut a connection at any point.
        let _ = match tls {
            Some(tls) => self.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
            None => self.serve(socket),
        };
        self.state.lock().unwrap().closed += 1;
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let first = read_line(&mut stream)?;
            let mut words = first.split(' ').map(str::to_owned);
            let mut request = Request {
                method: words.next().unwrap_or_default(),
                target: words.next().unwrap_or_default(),
                connection: self.number,
                ..Request::default()
            };
            let (place, script) = {
                let mut state = self.state.lock().unwrap();
                state.requests.push(request.clone());
                (state.requests.len() - 1, state.script.clone())
            };
            let rest = read_rest(&mut stream, &mut request);
            request.complete = rest.is_ok();
            self.state.lock().unwrap().requests[place] = request.clone();
            rest?;
            let reply = script.map_or_else(Reply::ok, |script| script(&request));
            if !reply.write(&request.method, stream.get_mut())? {
                return Ok(());
            }
        }
    }
}

fn read_rest(stream: &mut impl BufRead, request: &mut Request) -> io::Result<()> {
    while let Some((name, value)) = read_line(stream)?.split_once(':') {
        request.headers.push((name.to_ascii_lowercase(), value.trim_matches([' ', '\t']).into()));
    }
    if request.header("transfer-encoding").is_none() {
        let length = request.header("content-length").unwrap_or("0").parse();
        return read_body(stream, length.map_err(io::Error::other)?, &mut request.body);
    }
    loop {
        let length = usize::from_str_radix(&read_line(stream)?, 16).map_err(io::Error::other)?;
        read_body(stream, length, &mut request.body)?;
        read_line(stream)?;
        if length == 0 {
            return Ok(());
        }
    }
}

fn read_body(stream: &mut impl BufRead, length: usize, body: &mut Vec<u8>) -> io::Result<()> {
    let read = stream.take(length as u64).read_to_end(body)?;
    if read == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    if stream.read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned())
}
