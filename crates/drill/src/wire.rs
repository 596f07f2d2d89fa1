//! The drill's own HTTP client. It writes each request once, and follows no redirect.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use sealpoint_core::limits::{DRILL_MESSAGE_BYTES, DRILL_REFUSAL_WAIT};
use sealpoint_core::sync::hold;
use serde_json::Value;
use url::{Position, Url};

use crate::message::{self, Message, suggest};

/// Where calls go over HTTP. The address, the headers and the body may hold `{id}`.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub url: String,
    pub is_mcp: bool,
    pub proxy: Option<String>,
    pub method: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    /// What the drill logs in with, which a gateway may repeat in an answer.
    pub fn credentials(&self) -> Vec<String> {
        let words = ["auth", "token", "key", "secret", "password", "cookie"];
        let is_secret = |name: &str| words.iter().any(|it| name.to_ascii_lowercase().contains(it));
        let headers = self.headers.iter().filter(|(name, _)| is_secret(name));
        let mut all: Vec<_> = headers.map(|(_, value)| value.clone()).collect();
        for url in self.proxy.iter().chain([&self.url]).flat_map(|address| parse(address)) {
            let password = url.password().map(percent_encoding::percent_decode_str);
            all.extend(password.map(|password| password.decode_utf8_lossy().into_owned()));
            all.extend(login(&url));
        }
        all.retain(|value| !value.is_empty());
        all
    }
}

pub trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

struct Connection {
    socket: Arc<TcpStream>,
    stream: BufReader<Box<dyn Duplex>>,
}

/// One client, which keeps its connection and its MCP session from call to call.
pub struct Wire {
    pub endpoint: Endpoint,
    idle: Mutex<Option<Connection>>,
    /// The newest connection, to end a request that still waits.
    socket: Mutex<Option<Arc<TcpStream>>>,
    /// The headers that the MCP handshake has settled.
    session: Mutex<Vec<(String, String)>>,
}

/// A response in words, and the JSON-RPC replies in it.
pub type Response = (String, Vec<Value>);

impl Wire {
    pub fn new(endpoint: Endpoint) -> Self {
        let (idle, socket, session) = Default::default();
        Self { endpoint, idle, socket, session }
    }

    /// Makes sure of an open connection, on which the next request goes.
    pub fn open(&self) -> io::Result<()> {
        let connection = self.connection()?;
        *hold(&self.idle) = Some(connection);
        Ok(())
    }

    pub fn close(&self) {
        if let Some(socket) = hold(&self.socket).take() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Sends the call `id`, or the MCP message `rpc`, and waits for the response.
    pub fn exchange(&self, id: &str, rpc: Option<&Value>) -> io::Result<Response> {
        let (request, mut connection) = (self.request(id, rpc)?, self.connection()?);
        connection.stream.get_mut().write_all(request.as_bytes())?;
        connection.stream.get_mut().flush()?;

        let mut input = (&mut connection.stream).take(DRILL_MESSAGE_BYTES as u64);
        let mut response = Message::default();
        let status = response.read_response(&mut input)?;
        // A stream of events may stay open after its reply.
        let is_stream =
            response.header("content-type").is_some_and(|t| t.starts_with(b"text/event"));
        let expected = rpc.and_then(Value::as_array).map_or(1, Vec::len);
        let enough = |body: &[u8]| is_stream && replies(body).len() >= expected;
        let is_whole = if matches!(status, 204 | 304) || self.endpoint.method == "HEAD" {
            true
        } else if response.has_length() {
            response.read_body(&mut input, enough).unwrap_or(false)
        } else {
            while !enough(&response.body)
                && message::read_line(&mut input, &mut response.body).is_ok()
            {}
            false
        };
        if is_whole && !response.closes() && !response.head.starts_with(b"HTTP/1.0") {
            *hold(&self.idle) = Some(connection);
        } else {
            let _ = connection.socket.shutdown(Shutdown::Both);
        }

        let replies = if rpc.is_some() { replies(&response.body) } else { Vec::new() };
        let revision = replies.iter().find_map(|r| r.pointer("/result/protocolVersion")?.as_str());
        let session = response.header("mcp-session-id").and_then(|id| str::from_utf8(id).ok());
        for (name, value) in [("MCP-Protocol-Version", revision), ("Mcp-Session-Id", session)] {
            if let Some(value) = value.filter(|value| !value.contains(char::is_control)) {
                suggest(&mut hold(&self.session), name, value);
            }
        }
        Ok((format!("HTTP {status} {}", String::from_utf8_lossy(&response.body)), replies))
    }

    fn request(&self, id: &str, rpc: Option<&Value>) -> io::Result<String> {
        let Endpoint { url, method, body, proxy, .. } = &self.endpoint;
        let fill = |text: &String| text.replace("{id}", id);
        let url = parse(&fill(url))?;
        let body = rpc.map_or_else(|| fill(body), Value::to_string);
        let is_absolute = proxy.is_some() && url.scheme() == "http";
        let own = self.endpoint.headers.iter().filter(|h| proxy.is_none() || !is_for_proxy(h));
        let mut headers: Vec<_> = own.map(|(name, value)| (name.clone(), fill(value))).collect();
        if is_absolute {
            headers.extend(self.proxy_headers()?);
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        suggest(&mut headers, "Host", host);
        if let Some(login) = login(&url) {
            suggest(&mut headers, "Authorization", &login);
        }
        if let Some(rpc) = rpc {
            suggest(&mut headers, "Accept", "application/json, text/event-stream");
            let revision = "/params/_meta/io.modelcontextprotocol~1protocolVersion";
            let mirrored = [
                ("MCP-Protocol-Version", revision),
                ("Mcp-Method", "/method"),
                ("Mcp-Name", "/params/name"),
            ];
            for (name, at) in mirrored {
                if let Some(value) = rpc.pointer(at).and_then(Value::as_str) {
                    suggest(&mut headers, name, value);
                }
            }
            hold(&self.session).iter().for_each(|(name, value)| suggest(&mut headers, name, value));
        }
        if !body.is_empty() {
            suggest(&mut headers, "Content-Type", "application/json");
        }
        suggest(&mut headers, "Content-Length", &body.len().to_string());
        let origin = if is_absolute { format!("http://{host}") } else { String::new() };
        let (path, headers) =
            (&url[Position::BeforePath..Position::AfterQuery], message::lines(&headers));
        Ok(format!("{method} {origin}{path} HTTP/1.1\r\n{headers}\r\n{body}"))
    }

    fn proxy_headers(&self) -> io::Result<Vec<(String, String)>> {
        let mut headers = self.endpoint.headers.clone();
        headers.retain(is_for_proxy);
        if let Some(login) = login(&self.first_hop()?) {
            suggest(&mut headers, "Proxy-Authorization", &login);
        }
        Ok(headers)
    }

    fn first_hop(&self) -> io::Result<Url> {
        parse(self.endpoint.proxy.as_ref().unwrap_or(&self.endpoint.url))
    }

    /// Reaches the gateway's port, and sends nothing.
    pub fn dial(&self) -> io::Result<TcpStream> {
        let mut dialed = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in self.first_hop()?.socket_addrs(|| None)? {
            dialed = dialed.or_else(|_| TcpStream::connect_timeout(&address, DRILL_REFUSAL_WAIT));
        }
        dialed
    }

    /// The idle connection unless the gateway has closed it, or else a new one.
    fn connection(&self) -> io::Result<Connection> {
        let is_open = |idle: &Connection| !sealpoint_os::tcp::is_closed_by_peer(&*idle.socket);
        if let Some(idle) = hold(&self.idle).take().filter(is_open) {
            return Ok(idle);
        }
        let dialed = self.dial()?;
        dialed.set_nodelay(true)?;
        let socket = Arc::new(dialed.try_clone()?);
        *hold(&self.socket) = Some(Arc::clone(&socket));
        let mut stream = self.secure(Box::new(dialed), &self.first_hop()?)?;
        let url = parse(&self.endpoint.url)?;
        if self.endpoint.proxy.is_some() && url.scheme() == "https" {
            let host = &url[Position::BeforeHost..Position::AfterPort];
            let headers = message::lines(&self.proxy_headers()?);
            let request = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n");
            stream.write_all(request.as_bytes())?;
            let mut input = BufReader::new((&mut stream).take(DRILL_MESSAGE_BYTES as u64));
            if let status @ 300.. = Message::default().read_response(&mut input)? {
                return Err(io::Error::other(format!("the proxy answered CONNECT with {status}")));
            }
            stream = self.secure(stream, &url)?;
        }
        Ok(Connection { socket, stream: BufReader::new(stream) })
    }

    fn secure(&self, mut stream: Box<dyn Duplex>, url: &Url) -> io::Result<Box<dyn Duplex>> {
        if url.scheme() != "https" {
            return Ok(stream);
        }
        let config = self.endpoint.tls.clone().ok_or(io::ErrorKind::Unsupported)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
        tls.complete_io(&mut stream).map_err(|error| {
            io::Error::other(format!("TLS failed: {error}; `ca` names the authority to trust"))
        })?;
        Ok(Box::new(StreamOwned::new(tls, stream)))
    }
}

pub fn parse(address: &str) -> io::Result<Url> {
    let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        io::Error::other("this must be an address that starts with http:// or https://")
    })
}

fn is_for_proxy((name, _): &(String, String)) -> bool {
    name.to_ascii_lowercase().starts_with("proxy-")
}

fn login(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    (pair != ":").then(|| format!("Basic {}", STANDARD.encode(bytes)))
}

/// The JSON-RPC replies in a body of JSON or of server-sent events.
fn replies(body: &[u8]) -> Vec<Value> {
    let body = String::from_utf8_lossy(body).replace("\r\n", "\n");
    let data = |event: &str| event.lines().filter_map(|line| line.strip_prefix("data:")).collect();
    let texts = body.split("\n\n").map(data).chain([body.clone()]);
    let messages = texts.flat_map(|text: String| match serde_json::from_str(&text) {
        Ok(Value::Array(batch)) => batch,
        single => single.into_iter().collect(),
    });
    messages.filter(|it| it.get("id").is_some() && it.get("method").is_none()).collect()
}
