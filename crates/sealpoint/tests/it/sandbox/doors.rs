//! The front doors inside an `sp run` are in its session and under its limit.

use std::io::{PipeWriter, Write};
use std::process::Stdio;

use sealpoint_core::limits::{CALLS_PER_SESSION, DOORS_PER_RUN};
use sealpoint_testkit::{Agent, Output, Running, eventually, until};
use sealpoint_wire::PROTOCOL;
use serde_json::{Value, json};

use super::Scene;

/// Says that it has no limit, in every way that the wire allows, and calls the action in its argument.
const WIRE_CLIENT: &str = r#"
    use IO::Socket::UNIX;
    my ($protocol, $action) = @ARGV;
    my $socket = IO::Socket::UNIX->new(Peer => "/run/sealpoint/agent.sock") or die $!;
    sub say { print $socket pack("NN", length $_[0], length $_[1]), @_ }
    sub hear {
        while (read $socket, my $sizes, 8) {
            my ($message, $payload) = unpack "NN", $sizes;
            read $socket, my $frame, $message + $payload;
            return $frame if $frame =~ $_[0];
        }
    }
    my ($epoch) = hear(qr/^."welcome/) =~ /"opening":("\w+")/;
    say qq({"hello":{"protocol":$protocol,"actions":$_,"barred":false}}), "" for "null", '["api","other"]';
    say '{"runs_command":{"depth":1}}', "";
    say qq({"call":{"ticket":1,"stamp":$epoch,"tool":"http_request"}}), qq({"action":"$action","path":"/wire"});
    print hear(qr/^."(result|refused)/);
"#;

/// A shell under `sp run`, which starts doors when the test asks.
struct Shell<'a> {
    scene: &'a Scene,
    commands: PipeWriter,
    doors: usize,
    _run: Running,
}

impl<'a> Shell<'a> {
    fn start(scene: &'a Scene, flags: &[&str]) -> Self {
        let (input, commands) = std::io::pipe().unwrap();
        let run = scene.sp(&["run"]).args(flags).args(&["--", "sh"]);
        Self { scene, commands, doors: 0, _run: run.spawn_on(input, Stdio::null()) }
    }

    /// Runs `command` inside, with its input and output joined to the agent's by named pipes.
    fn door(&mut self, command: &str) -> Agent {
        self.doors += 1;
        let n = self.doors;
        self.scene.outside(&format!("mkfifo in{n} out{n}"));
        writeln!(self.commands, "{command} <in{n} >out{n} &").unwrap();
        let relay = format!("cat out{n} & exec cat >in{n}");
        Agent::on_pipes(self.scene.as_user("sh").args(&["-c", &relay])).initialized()
    }

    fn kill_last_door(&mut self) {
        writeln!(self.commands, "kill -9 $!").unwrap();
    }
}

impl Scene {
    /// With the further action `other`.
    fn of_two_actions(session_approval: &str) -> Self {
        let scene = Self::new();
        let url = format!("{}/other", scene.receiver.url());
        scene.as_owner(&["action", "add", "http", "other", "--url", &url, "--secret", "token"]);
        scene.as_owner(&["config", "set", "session-approval", session_approval]);
        scene
    }

    fn as_owner(&self, args: &[&str]) -> Output {
        self.sp(args).arg("--passphrase-file").arg(self.path("passphrase")).ok()
    }

    fn listed(&self, what: &[&str]) -> Vec<Value> {
        self.sp(what).arg("--json").ok().json_lines()
    }

    /// Waits for the one card to have so many calls behind it, and returns its id.
    fn card_of(&self, calls: usize) -> String {
        eventually("one card for all calls", || match self.listed(&["approvals"]).as_slice() {
            [card] if card["waiting"] == calls => card["id"].as_str().map(str::to_owned),
            _ => None,
        })
    }

    fn only_session(&self) -> String {
        let sessions = self.listed(&["session", "list"]);
        assert_eq!(sessions.len(), 1, "{sessions:?}");
        sessions[0]["session_id"].as_str().unwrap().to_owned()
    }

    fn restart(&self) {
        self.sp(&["stop"]).ok();
        self.as_owner(&["unlock"]);
    }
}

fn on(action: &str) -> Value {
    json!({"action": action, "path": "/"})
}

/// A door may be slower to come back than the unlock is.
fn once_reconnected(door: &mut Agent, arguments: &Value) -> String {
    eventually("the door to reconnect", || {
        let code = door.http(arguments.clone()).code().unwrap_or("ok").to_owned();
        Some(code).filter(|code| !["gateway_unavailable", "vault_locked"].contains(&&**code))
    })
}

#[test]
fn no_door_in_the_sandbox_gets_more_than_the_runs_actions() {
    let scene = Scene::of_two_actions("off");
    let flags = ["--sandbox", "--action", "api"];
    let mut shell = Shell::start(&scene, &flags);
    let commands =
        ["sp mcp", "sp run --action api --action other -- sp mcp --action other --action api"];
    let mut doors = commands.map(|command| shell.door(command));
    for door in &mut doors {
        door.http(on("other")).refused("not_allowed");
        door.http(on("api")).ok();
        let listed = door.call("list_actions", json!({})).ok();
        assert_eq!(listed["actions"].as_array().unwrap().len(), 1);
    }
    scene.only_session();

    scene.restart();
    for door in &mut doors {
        assert_eq!(once_reconnected(door, &on("other")), "not_allowed");
        door.http(on("api")).ok();
    }
    scene.only_session();

    let wire = format!(r#"perl -e "$CLIENT" {PROTOCOL}"#);
    let url = scene.receiver.url();
    let script =
        format!("{wire} api; {wire} other; sp run --action other -- curl -s {url}/other/x");
    let said = scene.confined(&flags[1..], &script).env("CLIENT", WIRE_CLIENT).ok().stdout;
    assert_eq!(said.matches(r#""code":"not_allowed""#).count(), 2, "{said}");
    assert_eq!(scene.receiver.paths(), ["/", "/", "/", "/", "/wire"]);
}

#[test]
fn one_card_admits_the_run_and_the_owners_answers_bind_every_door() {
    let scene = Scene::of_two_actions("ask");
    let mut shell = Shell::start(&scene, &["--sandbox"]);
    let (mut first, mut second) = (shell.door("sp mcp"), shell.door("sp mcp"));
    let allowed = first.begin("http_request", on("api"));
    let narrowed = second.begin("http_request", on("other"));
    scene.as_owner(&["approve", &scene.card_of(2), "--action", "api"]);
    first.answer(allowed).ok();
    second.answer(narrowed).refused("not_allowed");

    let mut late = shell.door("sp mcp");
    late.http(on("other")).refused("not_allowed");
    late.http(on("api")).ok();
    shell.door("sp mcp --action other").http(on("api")).refused("not_allowed");

    scene.sp(&["session", "revoke", &scene.only_session()]).ok();
    first.http(on("api")).refused("session_denied");
    shell.door("sp mcp").http(on("api")).refused("session_denied");
    scene.restart();
    assert_eq!(once_reconnected(&mut shell.door("sp mcp"), &on("api")), "session_denied");
    assert_eq!(scene.receiver.paths(), ["/", "/"]);
}

#[test]
fn doors_share_the_runs_quota_and_each_takes_only_its_own_calls_along() {
    let scene = Scene::of_two_actions("ask");
    let mut shell = Shell::start(&scene, &[]);
    let [mut stays, mut ends, mut dies] = ["sp mcp"; 3].map(|command| shell.door(command));
    let call = stays.begin("http_request", on("api"));
    ends.begin("http_request", on("other"));
    for _ in 2..CALLS_PER_SESSION {
        dies.begin("http_request", on("other"));
    }
    scene.card_of(CALLS_PER_SESSION);
    ends.http(on("api")).refused("busy");

    ends.close_input();
    scene.card_of(CALLS_PER_SESSION - 1);
    shell.kill_last_door();
    scene.sp(&["deny", &scene.card_of(1)]).ok();
    stays.answer(call).refused("session_denied");
    shell.door("sp mcp").http(on("api")).refused("session_denied");
    assert_eq!(scene.receiver.connections(), 0);
}

#[test]
fn a_door_in_the_sandbox_refuses_what_waited_across_an_unlock() {
    let scene = Scene::new();
    let mut shell = Shell::start(&scene, &["--sandbox"]);
    let mut door = shell.door("sp mcp");
    scene.sp(&["lock"]).ok();
    writeln!(shell.commands, "kill -STOP $!; touch frozen").unwrap();
    until("the door to freeze", || scene.has("frozen"));
    let waited = door.begin_post("/waited");
    scene.as_owner(&["unlock"]);
    writeln!(shell.commands, "kill -CONT $!").unwrap();
    door.answer(waited).refused("vault_locked");
    door.post("/fresh").ok();
    assert_eq!(scene.receiver.paths(), ["/fresh"]);
}

#[test]
fn a_run_has_only_so_many_doors() {
    let connect = r#"my @open = map { IO::Socket::UNIX->new(Peer => "/run/sealpoint/agent.sock") } 0..shift;
        sysread $open[-1], my $said, 999; print $said"#;
    let script = format!("perl -MIO::Socket::UNIX -e '{connect}' {DOORS_PER_RUN}");
    Scene::new().confined(&[], &script).ok().says("programs of this run are connected");
}
