//! What most parts need: nginx as the target and as the peer proxy, and an open home in front of it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use sealpoint_testkit::{Home, Process, Run, Running, SECRET, binary, until, with_tools};

use crate::client::Client;

pub const MIB: f64 = 1024.0 * 1024.0;
pub const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/clients/dist/peer.js");

pub struct Rig {
    pub home: Home,
    /// Answers 200 only to a request that carries the secret.
    pub target: u16,
    /// Adds the secret and passes the request on.
    pub nginx_proxy: u16,
    _servers: [Running; 2],
}

impl Rig {
    pub fn new() -> Self {
        let home = Home::fresh();
        let answer = format!(
            r#"if ($http_authorization != "Bearer {SECRET}") {{ return 401; }}
            default_type application/json; return 200 '{{"id":"ord_1042","status":"accepted"}}';"#
        );
        let (target, first) = nginx(&home, "", &answer);
        let upstream = format!(
            "upstream target {{ server 127.0.0.1:{target}; keepalive 64; keepalive_requests 100000000; }}"
        );
        let pass_on = format!(
            r#"proxy_pass http://target; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_set_header Authorization "Bearer {SECRET}";"#
        );
        let (nginx_proxy, second) = nginx(&home, &upstream, &pass_on);
        home.configure("session-approval", "off");
        let url = format!("http://127.0.0.1:{target}");
        home.owner(&["action", "add", "http", "api", "--url", &url, "--secret", "token"])
            .stdin(SECRET)
            .ok();
        home.unlock();
        Self { home, target, nginx_proxy, _servers: [first, second] }
    }

    /// An MCP server on the TypeScript SDK that makes the same request with `fetch`.
    pub fn peer(&self) -> Client {
        let target = format!("http://127.0.0.1:{}", self.target);
        Client::start(Command::new("node").args([PEER, &target]).env("TOKEN", SECRET))
    }
}

/// `sp` itself, with no launcher in front whose start would be timed too.
pub fn sp(home: &Home, command: &str) -> Command {
    let mut sp = Command::new(binary());
    sp.arg(command).arg("--home").arg(home.dir()).stdout(Stdio::null());
    sp
}

pub fn agent(home: &Home) -> Client {
    Client::start(&mut sp(home, "mcp"))
}

/// One process, which logs nothing.
fn nginx(home: &Home, upstream: &str, location: &str) -> (u16, Running) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let folder = home.scratch(&format!("nginx-{port}"));
    fs::create_dir(&folder).unwrap();
    let spools = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"));
    let config = format!(
        "daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}
        http {{ access_log off; keepalive_requests 100000000; {} {upstream}
            server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ {location} }} location /long {{ root ..; }} }} }}",
        spools.join(" ")
    );
    fs::write(folder.join("config"), config).unwrap();
    let setpriv = with_tools(Run::program("setpriv")).args(&["--pdeathsig", "KILL"]);
    let running =
        setpriv.args(&["nginx", "-e", "stderr", "-c", "config", "-p"]).arg(&folder).spawn();
    until("nginx to listen", || {
        assert!(running.process().is_alive(), "{}", running.stderr());
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (port, running)
}

/// A field of `/proc/PID/status`, in bytes. Zero once the process has ended.
pub fn memory(process: &Process, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.map_or(0.0, |kib| kib.parse::<f64>().unwrap() * 1024.0)
}
