//! `sp trust`: which programs are admitted without a card, and when they ask again.

use std::os::unix::fs::{PermissionsExt, symlink};

use sealpoint_testkit::{Agent, Home, Receiver};
use serde_json::{Value, json};

/// Starts its arguments as a child, as an agent starts `sp mcp`.
const AGENT: &str = "\"$@\"\nexit\n";

fn file(home: &Home, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = home.scratch("").canonicalize().unwrap().join(name);
    std::fs::write(&path, text).unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path.to_str().unwrap().to_owned()
}

/// An agent that is the shell words `command`, with `sp mcp` as its further arguments.
fn agent(home: &Home, command: &str) -> Agent {
    let shim = home.sp(&["mcp"]).under_shell(&format!(r#"exec {command} "$@""#));
    Agent::on_pipes(shim.env("PATH", "/usr/bin:/bin")).initialized()
}

/// Expects the agent's next call to wait for a session's card.
#[track_caller]
fn asks(home: &Home, agent: &mut Agent) -> Value {
    agent.begin("http_request", json!({"action": "api", "path": "/asks"}));
    // Answered after the daemon has judged the call before it.
    agent.call("list_actions", json!({})).ok();
    let card = home.cards().into_iter().find(|card| card["agent"]["pid"] == agent.shim().pid());
    card.filter(|card| card["kind"] == "session").expect("a session's card")
}

fn list(home: &Home) -> Vec<Value> {
    home.owner(&["trust", "list", "--json"]).ok().json_lines()
}

#[test]
fn script_found_by_name_link_and_env_is_admitted_until_it_changes() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let script = file(&home, "agent.sh", format!("#!/usr/bin/env sh\n{AGENT}"));
    symlink(&script, home.scratch("my-agent")).unwrap();
    let path = format!("{}:/usr/bin:/bin", home.scratch("").display());
    let added = home.owner(&["trust", "add", "my-agent", "--json"]).env("PATH", path).ok().json();
    assert_eq!(added["path"], script);
    assert_eq!(added["exe"]["path"], json!(std::fs::canonicalize("/bin/sh").unwrap()));

    let mut trusted = agent(&home, home.scratch("my-agent").to_str().unwrap());
    trusted.post("/trusted").ok();
    assert_eq!(home.sessions()[0]["admitted_by"], "trust");
    assert_eq!(list(&home)[0]["files"], "unchanged");
    drop(trusted);

    file(&home, "agent.sh", format!("#!/usr/bin/env sh\n{AGENT}# changed\n"));
    asks(&home, &mut agent(&home, &script));
    home.owner(&["trust", "list"]).ok().says("A changed program asks again");
    std::fs::remove_file(&script).unwrap();
    assert_eq!(list(&home)[0]["files"], "missing");
    home.owner(&["trust", "rm", "agent.sh"]).ok();
    assert!(list(&home).is_empty());
    assert_eq!(receiver.paths(), ["/trusted"]);
}

#[test]
fn binary_is_admitted_until_it_changes() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut bytes = std::fs::read("/bin/sh").unwrap();
    let binary = file(&home, "agent", &bytes);
    let command = format!("{binary} -c '{AGENT}' sh");
    home.owner(&["trust", "add", &binary]).ok();
    let mut trusted = agent(&home, &command);
    trusted.post("/trusted").ok();
    drop(trusted);
    bytes.push(0);
    std::fs::remove_file(&binary).unwrap();
    file(&home, "agent", &bytes);
    asks(&home, &mut agent(&home, &command));
    assert_eq!(list(&home)[0]["files"], "changed");
}

#[test]
fn other_code_gains_nothing_by_naming_a_trusted_script_and_is_no_program_to_trust() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let (script, other) = (file(&home, "a.sh", AGENT), file(&home, "b.sh", "shift\n\"$@\"\nexit"));
    home.owner(&["trust", "add", "/bin/sh", &script]).ok();
    agent(&home, &format!("/bin/sh -eu {script}")).post("/trusted").ok();
    asks(&home, &mut agent(&home, &format!("/bin/sh {other} {script}")));
    let mut inline = agent(&home, &format!("/bin/sh -ec '{AGENT}' {script}"));
    let card = asks(&home, &mut inline);
    let add = home.owner(&["trust", "add", "--session", card["session_id"].as_str().unwrap()]);
    add.exits(1).says("an interpreter alone can't be trusted");
    assert_eq!(receiver.paths(), ["/trusted"]);
}

#[test]
fn session_is_trusted_as_what_its_launcher_started_and_rm_ends_its_admission() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let script = file(&home, "real.sh", AGENT);
    let launcher = file(&home, "launcher", format!("#!/bin/sh\nexec /bin/sh {script} \"$@\"\n"));
    let mut first = agent(&home, &launcher);
    let card = asks(&home, &mut first);
    let add = home.owner(&["trust", "add", "--session", card["session_id"].as_str().unwrap()]);
    add.ok().says(&script).says("still needs an answer");
    home.deny(&card);
    first.post("/denied").refused("session_denied");

    let mut second = agent(&home, &launcher);
    second.post("/trusted").ok();
    home.owner(&["trust", "rm", &script]).ok();
    asks(&home, &mut second);
    assert_eq!(receiver.paths(), ["/trusted"]);
}

#[test]
fn trust_limits_the_actions_also_where_a_copy_had_more_and_confirms_nothing() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.add_action("narrow", &receiver, &["--confirm", "POST /**"]);
    let (script, copy) = (file(&home, "a.sh", AGENT), file(&home, "copy.sh", AGENT));
    home.owner(&["trust", "add", "/bin/sh", &copy]).ok();
    let add = |action| home.owner(&["trust", "add", "/bin/sh", &script, "--action", action]);
    add("absent").exits(2).says("there is no action absent");
    add("narrow").ok();
    let mut agent = agent(&home, &format!("/bin/sh {script}"));
    agent.http(json!({"action": "api", "path": "/wide"})).refused("not_allowed");
    agent.http(json!({"action": "narrow", "path": "/read"})).ok();
    agent.begin("http_request", json!({"action": "narrow", "path": "/write", "body": "x"}));
    home.card("call");
    add("narrow").ok();
    assert_eq!(home.cards().len(), 1, "repeating the command ends no call");
    assert_eq!(receiver.paths(), ["/read"]);
}

#[test]
fn what_could_never_be_recognised_is_refused_before_the_passphrase() {
    let home = Home::empty();
    let plain = file(&home, "plain.js", "1");
    let shim = file(&home, "python3", "#!/bin/sh\nexec other\n");
    let shimmed = file(&home, "shimmed", format!("#!{shim}\n"));
    let inline = file(&home, "inline", "#!/bin/sh -c\n");
    symlink("/bin/sh", home.scratch("alias")).unwrap();
    for (words, why) in [
        (&["/bin/sh"][..], "is an interpreter"),
        (&[home.scratch("alias").to_str().unwrap()], "is an interpreter"),
        (&[&plain], "name its interpreter"),
        (&[&shimmed], "launches some other program"),
        (&[&shim, &plain], "launches some other program"),
        (&[&inline], "can't follow"),
        (&["/bin/cat", &plain], "no interpreter that Sealpoint knows"),
        (&["/bin/sh", "/dev/null"], "not a regular file"),
        (&["no-such-agent"], "on PATH"),
        (&[], "PROGRAM"),
    ] {
        home.sp(&["trust", "add"]).args(words).exits(2).says(why);
    }
    home.sp(&["trust", "add", "--session", "s-0"]).exits(1).says("sp session list");
}
