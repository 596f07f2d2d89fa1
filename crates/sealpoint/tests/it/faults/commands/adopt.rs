//! `sp setup --adopt`: the token is in the client's file or in the vault, and ends up only there.
//!
//! The stages are those of the command and of the daemon, and a fault strikes whichever is at work.

use std::fs;

use crate::faults::day;
use sealpoint_core::op::Op;
use sealpoint_core::secret::DataKey;
use sealpoint_testkit::{Output, Receiver, Reply, Request, Run, Running, eventually};
use serde_json::{Value, json};

use super::vault::initialize;
use super::{Disk, Image, Place, Scenario, names, sweep, unsealed};

const TOKEN: &str = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";
const CONFIG: &str = "user/.cursor/mcp.json";

struct Adopt {
    before: Image,
    key: DataKey,
    _server: Receiver,
}

/// An MCP server that works only with its token.
fn serve(request: &Request) -> Reply {
    if !request.complete || request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
        return Reply::status(401);
    }
    let result = match request.json()["method"].as_str() {
        Some("initialize") => json!({"protocolVersion": "2025-06-18"}),
        Some("tools/list") => json!({"tools": [{"name": "work", "inputSchema": {}}]}),
        Some("tools/call") => json!({"content": [], "structuredContent": {}}),
        _ => return Reply::status(202),
    };
    Reply::json(&json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result}))
}

impl Adopt {
    fn new() -> Self {
        let (place, server) = (Place::new(), Receiver::http().answering(serve));
        let key = initialize(&place);
        place.home.configure("session-approval", "off");
        let headers = json!({"Authorization": format!("Bearer {TOKEN}")});
        let config = json!({"mcpServers": {"crm": {"url": server.url(), "headers": headers}}});
        fs::create_dir_all(place.root.join("user/.cursor")).unwrap();
        fs::write(place.root.join(CONFIG), format!("{config:#}")).unwrap();
        Self { before: place.image(), key, _server: server }
    }

    /// Starts `daemon` and unlocks it with the key, which spares the trial an Argon2 run.
    fn open(&self, place: &Place, daemon: Run) -> Running {
        let daemon = daemon.spawn();
        let socket = eventually("the daemon to listen", || day::connect(place.home.dir()));
        let reply = day::ask(&socket, &self.key, Op::Unlock { if_locks: None });
        assert!(matches!(reply, Some(sealpoint_core::reply::Reply::Done)), "{reply:?}");
        daemon
    }
}

fn config_has_the_token(place: &Place) -> bool {
    let config: Value =
        serde_json::from_slice(&fs::read(place.root.join(CONFIG)).unwrap()).unwrap();
    let has_it = config["mcpServers"]["crm"].to_string().contains(TOKEN);
    assert!(has_it || config["mcpServers"]["sealpoint"].is_object(), "{config}");
    has_it
}

impl Scenario for Adopt {
    const APART: &str = "user";

    fn before(&self) -> Image {
        self.before.clone()
    }

    fn command(&self, place: &Place) -> Run {
        let adopt = place.home.owner(&["setup", "cursor", "--adopt", "--yes"]);
        adopt.env("HOME", place.root.join("user")).current_dir(place.root.join("user"))
    }

    fn run(&self, place: &Place, disk: &Disk, strike: impl FnOnce()) -> Output {
        let daemon = self.open(place, disk.under(place.home.sp(&["daemon"])));
        strike();
        let ended = disk.under(self.command(place)).output();
        disk.kill(&daemon.process());
        assert!(!daemon.stderr().contains("disk.c"), "{}", daemon.stderr());
        ended
    }

    /// A daemon that was killed can give no cause.
    fn names_causes(&self) -> bool {
        false
    }

    fn judge(&self, place: &Place, ended: &Output) {
        let vault = unsealed(place.home.dir(), &self.key);
        if config_has_the_token(place) {
            assert_ne!(ended.code, Some(0));
            return;
        }
        let secrets = vault.reveal_to_owner(&self.key, &vault.actions()["crm"].secrets()).unwrap();
        assert!(secrets.values().any(|value| value.expose() == TOKEN.as_bytes()));
    }

    fn finish(&self, place: &Place) {
        let daemon = self.open(place, place.home.sp(&["daemon"]));
        self.command(place).ok();
        assert!(!config_has_the_token(place));
        assert_eq!(names(&place.root.join("user/.cursor")), ["mcp.json"]);
        let (agent, _) = sealpoint_testkit::Agent::with_own_process(place.home.sp(&["mcp"]));
        agent.initialized().call("crm__work", json!({})).ok();
        daemon.process().kill();
    }
}

#[test]
fn no_fault_in_an_adoption_loses_the_token_or_leaves_a_copy_of_it() {
    sweep(&Adopt::new(), 41);
}
