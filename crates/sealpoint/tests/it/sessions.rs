//! Sessions: one card for each run of an agent, what it shows, and how a session ends.

use sealpoint_testkit::{Agent, Home, Receiver, Run, SECRET, mcp, until};
use serde_json::{Value, json};

/// Has `agent` admitted by way of one call to `api`, and returns its session's id.
#[track_caller]
fn admit(home: &Home, agent: &mut Agent, flags: &[&str]) -> String {
    let call = agent.begin("http_request", json!({"action": "api", "path": "/first"}));
    let card = home.card("session");
    home.owner(&["approve", card["id"].as_str().unwrap()]).args(flags).ok();
    agent.answer(call).ok();
    card["session_id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn ended(home: &Home, session: &str) -> Value {
    home.row("sessions", |row| row["session_id"] == session && !row["ended"].is_null())
}

fn sha256(path: &str) -> String {
    let sum = Run::program("sha256sum").arg(path).ok().stdout;
    sum.split(' ').next().unwrap().to_owned()
}

#[test]
fn one_card_admits_a_run_with_all_its_waiting_calls_and_no_other_run() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    assert!(home.cards().is_empty());
    let calls = ["/a", "/b", "/c"].map(|path| agent.begin_post(path));
    // Answered after the daemon has read the three.
    agent.call("list_actions", json!({})).ok();
    let card = home.card("session");
    assert_eq!(home.cards().len(), 1);
    assert!(receiver.paths().is_empty());
    home.approve(&card);
    for call in calls {
        agent.answer(call).ok();
    }
    agent.post("/later").ok();
    let listed = home.sessions();
    assert_eq!(listed.len(), 1);
    assert_eq!(listed[0]["session_id"], card["session_id"]);
    assert_eq!(listed[0]["admitted_by"], "passphrase");

    let mut other = home.agent();
    other.begin_post("/other");
    assert_ne!(home.card("session")["session_id"], card["session_id"]);
    assert_eq!(receiver.paths().len(), 4);
}

#[test]
fn card_shows_the_program_its_hash_script_parents_and_folder_as_the_kernel_tells() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let folder = home.scratch("").canonicalize().unwrap();
    let script = folder.join("agent.sh").to_str().unwrap().to_owned();
    std::fs::write(&script, "\"$@\"\nexit\n").unwrap();
    let shim = home.sp(&["mcp"]).under_shell(&format!(r#"exec /bin/sh '{script}' "$@""#));
    let mut agent = Agent::on_pipes(shim.current_dir(&folder)).initialized();
    agent.begin_post("/call");

    let card = home.card("session");
    let shown = &card["agent"];
    assert_eq!(shown["pid"], agent.shim().pid());
    assert_eq!(shown["exe"], json!(std::fs::canonicalize("/bin/sh").unwrap()));
    assert_eq!(shown["sha256"], sha256("/bin/sh"));
    assert_eq!(shown["script"], json!({"path": script, "sha256": sha256(&script)}));
    assert_eq!(shown["cwd"], json!(folder));
    assert_eq!(shown["parents"][0]["pid"], std::process::id());
    assert_eq!(card["client"]["name"], "testkit");
    home.sp(&["approvals"]).ok().says(&sha256("/bin/sh")).says(&script);
}

#[test]
fn name_that_a_client_gives_itself_stays_inert_and_short() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = Agent::on_pipes(home.sp(&["mcp"]));
    let mut hello = mcp::initialize(0, "2025-06-18");
    let name = format!("good\u{1b}[2J\u{202e}\nProgram{}", "x".repeat(1 << 20));
    hello["params"]["clientInfo"]["name"] = name.into();
    agent.send(&hello);
    agent.reply(0);
    admit(&home, &mut agent, &[]);
    home.lock();
    home.unlock();
    agent.begin_post("/second");
    home.card("session");
    for command in [&["approvals"][..], &["session", "list"], &["journal", "sessions"]] {
        let shown = home.owner(command).ok().stdout;
        assert!(!shown.contains(['\u{1b}', '\u{202e}']) && shown.len() < 10_000, "{shown:.2000}");
    }
}

#[test]
fn denied_run_is_not_asked_about_again_even_after_a_lock_or_a_restart() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/denied");
    let card = home.card("session");
    home.deny(&card);
    agent.answer(call).refused("session_denied");
    agent.post("/again").refused("session_denied");
    assert_eq!(ended(&home, card["session_id"].as_str().unwrap())["end_reason"], "denied");
    for close in [Home::lock, Home::stop] {
        close(&home);
        home.unlock();
        agent.post("/later").refused("session_denied");
    }
    home.configure("session-approval", "off");
    agent.post("/without-cards").refused("session_denied");
    assert!(home.cards().is_empty() && receiver.paths().is_empty());
    home.agent().post("/new-run").ok();
}

#[test]
fn revoke_ends_one_session_with_its_waiting_calls_and_spares_the_others() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.add_action("guarded", &receiver, &["--secret", "token", "--confirm", "* /**"]);
    let (mut revoked, mut spared) = (home.agent(), home.agent());
    let session = admit(&home, &mut revoked, &[]);
    admit(&home, &mut spared, &[]);
    let waiting = revoked.begin("http_request", json!({"action": "guarded", "path": "/waiting"}));
    home.card("call");

    home.sp(&["session", "revoke", &session]).ok();
    revoked.answer(waiting).refused("session_denied");
    revoked.http(json!({"action": "api", "path": "/revoked"})).refused("session_denied");
    spared.http(json!({"action": "api", "path": "/spared"})).ok();
    assert!(home.cards().is_empty());
    assert_eq!(ended(&home, &session)["end_reason"], "revoked");
    home.sp(&["session", "revoke", &session]).exits(1);
    assert_eq!(receiver.paths(), ["/first", "/first", "/spared"]);
}

#[test]
fn lock_ends_an_admission_and_a_repeated_call_is_marked_on_the_next_card() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let session = admit(&home, &mut agent, &[]);
    home.lock();
    assert_eq!(ended(&home, &session)["end_reason"], "locked");
    let refused = agent.post("/order");
    refused.refused("vault_locked");
    let row = home.row("activity", |row| row["call_id"] == refused.call_id());
    let while_locked = row["session_id"].as_str().unwrap();
    assert_ne!(while_locked, session);
    home.unlock();
    assert!(ended(&home, while_locked)["admitted_by"].is_null());
    assert!(home.cards().is_empty());

    agent.begin_post("/order");
    let card = home.card("session");
    assert!(card["session_id"] != session && card["session_id"] != while_locked);
    assert_eq!(card["repeats"], refused.call_id());
    assert_eq!(receiver.paths(), ["/first"]);
}

#[test]
fn card_dies_with_its_shim() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    agent.begin_post("/orphan");
    let card = home.card("session");
    agent.shim().kill();
    assert_eq!(ended(&home, card["session_id"].as_str().unwrap())["end_reason"], "disconnected");
    assert!(home.cards().is_empty() && home.sessions().is_empty());
    home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1);
    assert!(receiver.paths().is_empty());
}

#[test]
fn session_ends_with_its_agent_though_another_process_holds_the_pipe() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let (agent, process) = Agent::with_own_process(home.sp(&["mcp"]));
    let mut agent = agent.initialized();
    let session = admit(&home, &mut agent, &[]);
    process.kill();
    assert_eq!(ended(&home, &session)["end_reason"], "agent_exited");
    agent.send(&mcp::post(1, "/heir"));
    until("the call to be refused or asked about", || {
        !home.cards().is_empty() || home.journal("activity").len() == 2
    });
    home.stop();
    assert_eq!(receiver.paths(), ["/first"]);
}

#[test]
fn shim_limited_by_action_sees_and_uses_only_that_action() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.add_action("other", &receiver, &["--secret", "token"]);
    home.agent().post("/which").refused("ambiguous_action");
    let mut agent = Agent::on_pipes(home.sp(&["mcp", "--action", "api"])).initialized();
    agent.http(json!({"action": "other", "path": "/outside"})).refused("not_allowed");
    agent.post("/the-only-one").ok();
    let listed = agent.call("list_actions", json!({})).ok()["actions"].take();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(receiver.paths(), ["/the-only-one"]);
}

#[test]
fn owner_narrows_a_session_at_its_card_also_for_calls_that_wait() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.add_action("other", &receiver, &["--secret", "token"]);
    let mut agent = home.agent();
    let outside = json!({"action": "other", "path": "/outside"});
    let waiting = agent.begin("http_request", outside.clone());
    let session = admit(&home, &mut agent, &["--action", "api"]);
    agent.answer(waiting).refused("not_allowed");
    agent.http(outside).refused("not_allowed");
    assert_eq!(home.sessions()[0]["actions"], json!(["api"]));
    drop(agent);
    assert_eq!(ended(&home, &session)["actions"], json!(["api"]));
    assert_eq!(receiver.paths(), ["/first"]);
}

#[test]
fn approval_cannot_widen_the_limit_that_the_shim_set() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.add_action("other", &receiver, &["--secret", "token"]);
    let mut agent = Agent::on_pipes(home.sp(&["mcp", "--action", "api"])).initialized();
    admit(&home, &mut agent, &["--action", "api", "--action", "other"]);
    agent.http(json!({"action": "other", "path": "/outside"})).refused("not_allowed");
}

#[test]
fn turning_session_cards_on_asks_about_runs_that_came_in_without_one() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.post("/unasked").ok();
    home.configure("session-approval", "ask");
    agent.begin_post("/asked");
    assert!(!home.card("session").to_string().contains(SECRET));
    assert_eq!(receiver.paths(), ["/unasked"]);
}
