//! The servers and the passkey that the sample `full-1` was made with, at the ports that it names.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::{fs, thread};

use sealpoint_testkit::{
    Home, Receiver, Reply, Request, Run, Running, SshKey, Sshd, eventually, until,
};
use serde_json::{Value, json};

use super::frozen;
use crate::sdk::node;

const JUMP_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIO+x3zx7q8Ky3tz3BuZR3IPnhjJkPkcQjW/m9Midpy2V";
const CONSOLE: &str = "localhost:29641";

pub struct Targets {
    pub http: Receiver,
    pub jump: Sshd,
    pub inner: Sshd,
    _ports: [Port; 3],
}

impl Targets {
    /// Waits for any other test that has the ports.
    pub fn start() -> Self {
        let http = Receiver::http().answering(answer);
        let [jump, inner] = [(); 2].map(|()| {
            let private = fs::read_to_string(frozen("full-1/ssh-host-key")).unwrap();
            let mut sshd = Sshd::start();
            sshd.change_host_key(SshKey { private, public: "".into(), fingerprint: "".into() });
            sshd
        });
        jump.authorize(JUMP_KEY);
        let ports = [(29638, http.port()), (29639, jump.port()), (29640, inner.port())];
        Self { http, jump, inner, _ports: ports.map(|(port, to)| Port::forward(port, to)) }
    }
}

fn answer(request: &Request) -> Reply {
    let granted = |access: &str, refresh: Option<&str>| {
        Reply::json(
            &json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}),
        )
    };
    match request.target.as_str() {
        "/token" => granted("access-token-3", Some("refresh-token-3")),
        "/robot-token" => granted("robot-access-token", None),
        "/mcp" | "/remote/mcp" => serve_mcp(&request.json()),
        _ => Reply::ok(),
    }
}

fn serve_mcp(message: &Value) -> Reply {
    let result = match message["method"].as_str().unwrap() {
        "initialize" => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        "tools/list" => json!({"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}),
        "tools/call" => json!({"content": [{"type": "text", "text": "it ran"}]}),
        _ => return Reply::status(202),
    };
    Reply::json(&json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
}

/// A fixed port that leads to one of the test's own servers.
struct Port(Arc<TcpListener>);

impl Port {
    fn forward(port: u16, to: u16) -> Self {
        let bind = || TcpListener::bind(("127.0.0.1", port)).ok();
        let listener = Arc::new(eventually(&format!("port {port} to be free"), bind));
        let accepting = Arc::clone(&listener);
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                let server = TcpStream::connect(("127.0.0.1", to)).unwrap();
                pass_on(client.try_clone().unwrap(), server.try_clone().unwrap());
                pass_on(server, client);
            }
        });
        Self(listener)
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.0, rustix::net::Shutdown::Both);
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}

/// Answers a WebAuthn challenge as a security key does, with its user verified.
const TOUCH: &str = "
    const { createHash, sign } = require('node:crypto');
    const [file, origin, options] = process.argv.slice(1);
    const { challenge, allowCredentials: [{ id }] } = JSON.parse(options);
    const hash = (bytes) => createHash('sha256').update(bytes).digest();
    const client = Buffer.from(JSON.stringify({ type: 'webauthn.get', challenge, origin, crossOrigin: false }));
    const device = Buffer.concat([hash('localhost'), Buffer.from([5, 0, 0, 0, 0])]);
    const signature = sign('sha256', Buffer.concat([device, hash(client)]), require('node:fs').readFileSync(file));
    const response = {
        clientDataJSON: client.toString('base64url'),
        authenticatorData: device.toString('base64url'),
        signature: signature.toString('base64url'),
    };
    console.log(JSON.stringify({ id, rawId: id, type: 'public-key', clientExtensionResults: {}, response }));
";

/// The web console, signed in, with the sample's passkey at hand.
pub struct Console {
    token: String,
    _process: Running,
}

impl Console {
    /// Takes the targets as proof that no other test has the port.
    pub fn signed_in(home: &Home, _: &Targets) -> Self {
        let process = home.sp(&["console", "--port", "29641", "--no-browser"]).spawn();
        until("the console's address", || process.stdout().contains(CONSOLE));
        let mut console = Self { token: String::new(), _process: process };
        let passphrase = fs::read_to_string(home.passphrase_file()).unwrap();
        let signed_in = console.ask("sign-in", json!({"passphrase": passphrase.trim_end()}));
        console.token = signed_in["token"].as_str().unwrap().to_owned();
        console
    }

    pub fn approve_by_touch(&self, card: &Value) {
        let options = self.ask("touch", json!({"id": card["id"]}))["options"].to_string();
        let device = Run::program(node()).args(&["-e", TOUCH]).arg(frozen("full-1/passkey.pem"));
        let touch = device.args(&[&format!("http://{CONSOLE}"), &options]).ok().stdout;
        self.ask("approve", json!({"id": card["id"], "touch": touch}));
    }

    #[track_caller]
    fn ask(&self, name: &str, body: Value) -> Value {
        let body = body.to_string();
        let request = format!(
            "POST /api/{name} HTTP/1.1\r\nHost: {CONSOLE}\r\nOrigin: http://{CONSOLE}\r\n\
             Content-Type: application/json\r\nAuthorization: Bearer {}\r\n\
             Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            self.token,
            body.len()
        );
        let mut stream = TcpStream::connect(CONSOLE).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{name}: {reply}");
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}
