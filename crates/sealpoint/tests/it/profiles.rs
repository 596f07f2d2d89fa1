//! Profiles: how a session gets one, and that it only narrows.

use std::fs;

use sealpoint_testkit::{Agent, Home, Receiver, binary, with_tools};
use serde_json::json;

use crate::setup::User;
use crate::upstream::{Counting, open_home, tool};

fn add(home: &Home, name: &str, flags: &[&str]) {
    home.owner(&["profile", "add", name]).args(flags).ok();
}

fn agent(home: &Home, profile: &str) -> Agent {
    Agent::on_pipes(home.sp(&["mcp", "--profile", profile])).initialized()
}

#[test]
fn profile_narrows_its_actions_and_never_widens_them() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--deny", "* /admin", "--confirm", "* /ok/asks"]).ok();
    home.add_action("other", &receiver, &["--secret", "token"]);
    let rules =
        ["--allow", "api: POST /ok/**", "--allow", "api: * /admin", "--deny", "api:* /ok/no"];
    add(&home, "night", &[&rules[..], &["--action", "api", "--unattended"]].concat());

    let mut night = agent(&home, "night");
    night.post("/ok/1").ok();
    for path in ["/admin", "/elsewhere", "/ok/no", "/ok/asks"] {
        night.post(path).refused("not_allowed");
    }
    night.http(json!({"action": "other", "path": "/ok/2"})).refused("not_allowed");
    let listed = night.call("list_actions", json!({})).ok()["actions"].take();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["profiles"][0]["rules"]["deny"], json!(["* /ok/no"]));
    assert_eq!(home.sessions()[0]["profiles"], json!(["night"]));
    agent(&home, "nihgt").http(json!({"action": "api", "path": "/ok/3"})).refused("not_allowed");
    assert_eq!(receiver.paths(), ["/ok/1"]);
    assert_eq!(home.row("activity", |row| row["rule"] == "* /ok/no")["profile"], "night");

    let check = |path| home.owner(&["rules", "check", "api", path, "--profile", "night"]);
    check("POST /ok/1").ok().says("allow");
    check("POST /elsewhere").exits(1).says("night");
    check("POST /ok/asks").exits(1).says("unattended");
}

#[test]
fn run_gives_its_profile_to_the_proxy_and_to_every_door_inside() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    add(&home, "reads", &["--allow", "api: GET /**"]);
    add(&home, "wide", &[]);
    let (url, sp) = (receiver.url(), binary().display().to_string());
    let script = format!(
        "curl -fs {url}/read && ! curl -fs -d x {url}/direct && \
         ! {sp} run --profile wide -- curl -fs -d x {url}/nested"
    );
    let run = |profile| with_tools(home.sp(&["run", "--profile", profile, "--"]));
    run("reads").args(&["sh", "-c", &script]).env("SP_HOME", home.dir()).ok();
    let mut inside = Agent::on_pipes(run("reads").arg(&sp).arg("mcp").env("SP_HOME", home.dir()));
    inside = inside.initialized();
    inside.post("/inside").refused("not_allowed");
    assert_eq!(receiver.paths(), ["/read"]);
    run("raeds").arg("true").exits(2).says("no profile raeds");
}

#[test]
fn folder_gives_a_session_its_profile_and_a_change_ends_only_that_sessions_calls() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--confirm", "POST /asks/*"]).ok();
    let start = |folder: &str| {
        fs::create_dir_all(home.scratch(folder)).unwrap();
        Agent::on_pipes(home.sp(&["mcp"]).current_dir(home.scratch(folder))).initialized()
    };
    let (mut within, mut beside) = (start("shop/src"), start("shop2"));
    let (first, other) = (within.begin_post("/asks/1"), beside.begin_post("/asks/2"));
    sealpoint_testkit::until("both cards", || home.cards().len() == 2);

    let shop = home.scratch("shop").display().to_string();
    add(&home, "shop", &["--folder", &shop, "--deny", "api: * /no"]);
    within.answer(first).refused("not_allowed");
    within.post("/no").refused("not_allowed");
    let second = within.begin_post("/asks/3");
    sealpoint_testkit::until("both cards", || home.cards().len() == 2);
    home.owner(&["profile", "edit", "shop", "--remove-deny", "api: * /no"]).ok();
    within.answer(second).refused("not_allowed");
    home.approve(&home.card("call"));
    beside.answer(other).ok();
    within.post("/no").ok();
    assert_eq!(receiver.paths(), ["/asks/2", "/no"]);
}

#[test]
fn admission_under_a_profile_judges_the_calls_that_waited_for_it() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    add(&home, "careful", &["--deny", "api: * /no", "--confirm", "api: * /asks"]);
    let mut waiting = home.agent();
    let [no, asks, fine] = ["/no", "/asks", "/fine"].map(|path| waiting.begin_post(path));
    sealpoint_testkit::until("three calls", || home.card("session")["waiting"] == 3);
    let card = home.card("session");
    home.owner(&["approve", card["id"].as_str().unwrap(), "--profile", "careful"]).ok();
    waiting.answer(no).refused("not_allowed");
    waiting.answer(fine).ok();
    assert_eq!(home.card("call")["profiles"], json!(["careful"]));
    home.deny(&home.card("call"));
    waiting.answer(asks).refused("call_denied");

    // A profile admits nobody. Trust does, and its profile judges the first call too.
    add(&home, "night", &["--unattended"]);
    let mut night = agent(&home, "night");
    assert!(night.post("/unadmitted").text().contains("sp trust add"));
    let session = card["session_id"].as_str().unwrap();
    home.owner(&["trust", "add", "--session", session, "--profile", "careful"]).ok();
    night.post("/no").refused("not_allowed");
    night.post("/trusted").ok();
    assert_eq!(receiver.paths(), ["/fine", "/trusted"]);
}

#[test]
fn tools_that_a_profile_refuses_are_not_listed() {
    let home = open_home();
    let server = Counting::offering(&home, "db", &[tool("read"), tool("wipe")]);
    server.adding(&home, "db", &[]).ok();
    home.owner(&["profile", "add", "x", "--deny", "db: wpie"]).exits(2).says("did you mean");
    add(&home, "reader", &["--deny", "db: wipe"]);
    let mut reader = agent(&home, "reader");
    let listed = reader.request("tools/list", json!({})).to_string();
    assert!(listed.contains("db__read") && !listed.contains("db__wipe"), "{listed}");
    reader.call("db__wipe", json!({})).refused("not_allowed");
}

#[test]
fn profile_is_checked_when_stored_and_goes_through_export_and_setup() {
    let home = Home::open(&Receiver::http());
    for (flags, cause) in [
        (["--deny", "GET /a"], "start with its action"),
        (["--deny", "apu: GET /a"], "no action apu"),
        (["--allow", "api: GET"], "METHODS PATH"),
        (["--folder", "/no/such/folder"], "no folder"),
    ] {
        home.owner(&["profile", "add", "bad"]).args(&flags).exits(2).says(cause);
    }
    let flags = ["--action", "api", "--confirm", "api: POST /**", "--approval-timeout", "9m"];
    add(&home, "night", &[&flags[..], &["--folder", "/usr", "--unattended"]].concat());
    let show = || home.owner(&["profile", "show", "night", "--json"]).ok().json();
    let (before, export) = (show(), home.owner(&["export"]).ok().text());
    assert_eq!(before["confirm"], json!(["api: POST /**"]));
    home.owner(&["profile", "rm", "night"]).ok();
    fs::write(home.scratch("export"), export).unwrap();
    home.owner(&["apply", "--check"]).arg(home.scratch("export")).exits(1).says("night");
    home.owner(&["apply"]).arg(home.scratch("export")).ok();
    assert_eq!(show(), before);

    let action = "[actions.new]\nkind = 'http'\nurl = 'https://example.com'";
    let profile = "[profiles.new]\nunattended = true\nallow = 'api: GET /a'";
    let server = "[actions.new]\nkind = 'mcp'\nurl = 'https://example.com/mcp'";
    for (table, key, good, bad) in [
        (server, "deny", "merge if args.a == 1", "merge if args.a = 1"),
        (action, "deny", "GET /a", "PSOT /a"),
        (action, "limit", "5/1h", "5/1x"),
        (action, "deny-ref", "refs/tags/**", "agent/**"),
        (profile, "limit", "api: 5/1h", "api: 5/1h sum bdy.a"),
        (profile, "deny", "api: GET /a if query.b == 1", "api: GET /a if query.b = 1"),
        (profile, "deny", "api: GET /a if query.b == 1", "ipa: GET /a"),
    ] {
        let file = format!("version = 1\n{table}\n{key} = [\n'{good}',\n'{bad}',\n]\n");
        fs::write(home.scratch("wrong"), file).unwrap();
        home.owner(&["apply", "--check"]).arg(home.scratch("wrong")).exits(2).says("line 7: ");
    }

    let user = User::of(home);
    for profile in [&["--profile", "day"][..], &["--profile", "night"], &[]] {
        user.setup(&["cursor"]).args(profile).ok();
    }
    let words = user.json(".cursor/mcp.json")["mcpServers"]["sealpoint"]["args"].take();
    assert_eq!(words.as_array().unwrap()[3..], [json!("--profile"), json!("night")]);
}
