//! An MCP server that counts its calls, and is its own authorization server with rotating tokens.

use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard};

use sealpoint_testkit::{Home, Latch, Output, Receiver, Reply, Request, Run, eventually};
use serde_json::{Value, json};

pub struct Issuer {
    pub receiver: Receiver,
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Tokens are numbered, and only the latest pair is good.
    pub issued: usize,
    pub life: f64,
    pub revoked: bool,
    /// The token is revoked between the list of tools and the call.
    pub revokes_at_call: bool,
    pub no_refresh_token: bool,
    /// Stands in for the token endpoint's answer.
    pub outage: Option<Reply>,
    pub hold: Option<Latch>,
    pub metadata: Value,
    pub resource: Value,
}

/// A token's life, in seconds, that is over before the next request.
pub const AN_INSTANT: f64 = 1e-6;

impl Issuer {
    pub fn start() -> Self {
        let receiver = Receiver::http();
        Self::on(receiver.url(), receiver)
    }

    pub fn on(url: String, receiver: Receiver) -> Self {
        let metadata = json!({
            "issuer": url,
            "authorization_endpoint": format!("{url}/authorize"),
            "token_endpoint": format!("{url}/token"),
            "registration_endpoint": format!("{url}/register"),
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": true,
        });
        let resource = json!({"resource": format!("{url}/mcp"), "authorization_servers": [url]});
        let state =
            Arc::new(Mutex::new(State { life: 3600.0, metadata, resource, ..State::default() }));
        let shared = Arc::clone(&state);
        let receiver = receiver.answering(move |request| shared.lock().unwrap().answer(request));
        Self { receiver, url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The command that adds this server as `crm`.
    pub fn add(&self, home: &Home) -> Run {
        let url = format!("{}/mcp", self.url);
        let add = home.owner(&["action", "add", "mcp", "crm", "--oauth", "--url", &url]);
        self.receiver.ca_file().into_iter().fold(add, |add, ca| add.arg("--ca").arg(ca))
    }

    /// Runs `command`, and pastes the address on which a browser would have ended.
    #[track_caller]
    pub fn log_in(&self, command: Run) -> Output {
        paste(command, |page| self.callback(page))
    }

    pub fn callback(&self, page: &str) -> String {
        let (back, state) = (field(page, "redirect_uri"), field(page, "state"));
        format!("{back}?code=the-code&state={state}&iss={}", self.url)
    }

    /// The bodies of the requests to the token endpoint.
    pub fn grants(&self) -> Vec<String> {
        let requests = self.receiver.requests();
        requests.iter().filter(|request| request.target == "/token").map(Request::text).collect()
    }

    /// The argument `n` of each tool call that arrived, accepted or not.
    pub fn calls(&self) -> Vec<u64> {
        let requests = self.receiver.requests();
        let calls = requests.iter().filter(|request| request.text().contains("tools/call"));
        calls.map(|call| call.json()["params"]["arguments"]["n"].as_u64().unwrap()).collect()
    }

    pub fn handshakes(&self) -> usize {
        self.receiver.requests().iter().filter(|r| r.text().contains("\"initialize\"")).count()
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let token = format!("Bearer access-token-{}", self.issued);
        self.revoked |=
            request.text().contains("tools/call") && std::mem::take(&mut self.revokes_at_call);
        match request.target.as_str() {
            "/.well-known/oauth-protected-resource/mcp" => Reply::json(&self.resource),
            "/.well-known/oauth-authorization-server" => Reply::json(&self.metadata),
            "/register" => Reply::json(&json!({"client_id": "registered"})),
            "/token" => self.outage.clone().unwrap_or_else(|| self.grant(&request.text())),
            target if target.starts_with("/.well-known") => Reply::status(404),
            _ if self.revoked || request.header("authorization") != Some(&token) => {
                Reply::status(401)
            }
            "/mcp" => serve(request),
            _ => Reply::text(&token),
        }
    }

    fn grant(&mut self, form: &str) -> Reply {
        let spent = field(form, "refresh_token");
        if !spent.is_empty() && spent != format!("refresh-token-{}", self.issued) {
            let error = json!({"error": "invalid_grant", "error_description": spent});
            return Reply::status(400).body(error.to_string());
        }
        (self.issued, self.revoked) = (self.issued + 1, false);
        let reply = Reply::json(&json!({
            "access_token": format!("access-token-{}", self.issued),
            "refresh_token": (!self.no_refresh_token).then(|| format!("refresh-token-{}", self.issued)),
            "token_type": "Bearer",
            "expires_in": self.life,
        }));
        self.hold.iter().fold(reply, Reply::after)
    }
}

/// An MCP server with the one tool `run`.
pub fn serve(request: &Request) -> Reply {
    let message = request.json();
    let result = match message["method"].as_str().unwrap() {
        "initialize" => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        "tools/list" => json!({"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}),
        "tools/call" => {
            let text = format!("ran with {}", request.header("authorization").unwrap());
            json!({"content": [{"type": "text", "text": text}]})
        }
        _ => return Reply::status(202),
    };
    Reply::json(&json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
}

/// Runs `command`, and types what `answer` makes of the page that it prints.
#[track_caller]
pub fn paste(command: Run, answer: impl FnOnce(&str) -> String) -> Output {
    let (input, mut keyboard) = std::io::pipe().unwrap();
    let mut running = command.spawn_on(input, std::process::Stdio::null());
    eventually("the login's page", || {
        (running.stderr().contains("Paste") || !running.process().is_alive()).then_some(())
    });
    if let Some(page) = running.stderr().lines().find(|line| line.starts_with("http")) {
        let _ = writeln!(keyboard, "{}", answer(page));
    }
    running.wait()
}

/// A field of a query or a form, or nothing.
pub fn field(form: &str, name: &str) -> String {
    let value = form.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().replace("%3A", ":").replace("%2F", "/").replace('+', " ")
}
