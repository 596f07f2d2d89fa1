//! Rules mean what the owner meant: spellings, rules that can't match, `--otherwise` and `sp rules check`.

use std::fs;

use sealpoint_core::change::Change;
use sealpoint_testkit::{Home, Receiver, Run};
use serde_json::{Value, json};

use crate::upstream::{Counting, open_home, tool};

const BASE: &str = "https://git.example.com/api/v1";

fn add(home: &Home, name: &str, flags: &[&str]) -> Run {
    home.owner(&["action", "add", "http", name, "--url", BASE]).args(flags)
}

/// The decision and its rule, as `deny: RULE` or `deny`.
#[track_caller]
fn check(home: &Home, action: &str, what: &str) -> String {
    let output = home.owner(&["rules", "check", "--json", action, what]).output();
    let answer = output.json();
    let decision = answer["decision"].as_str().unwrap_or_else(|| panic!("{answer}"));
    output.exits((decision == "deny").into());
    answer["rule"].as_str().map_or(decision.into(), |rule| format!("{decision}: {rule}"))
}

fn grant(home: &Home, card: &Value) -> Run {
    home.owner(&["approve", card["id"].as_str().unwrap(), "--for", "1h"])
}

#[test]
fn check_takes_a_path_as_the_journal_shows_it() {
    let home = Home::initialized();
    add(&home, "git", &["--allow", "GET /**", "--deny", "* /admin/**"]).ok();
    assert_eq!(check(&home, "git", "GET /api/v1/admin/users"), "deny: * /admin/**");
    for other in ["/api/v1", "/api/v1x/admin", "https://git.example.com/api/v1/api/v1/admin"] {
        assert_eq!(check(&home, "git", other), "allow: GET /**", "{other}");
    }
    home.owner(&["rules", "check", "git", "/api/v1/user"]).ok().says("give the whole URL");
}

#[test]
fn a_deny_matches_the_spellings_of_cards_and_of_api_docs() {
    let home = Home::initialized();
    for (n, rule) in [
        "PATCH /api/v1/repos/*/*",
        "PATCH /v1/repos/*/*",
        "PATCH https://git.example.com/api/v1/repos/*/*",
        "PATCH /repos/{owner}/{repo}",
        "patch /repos/:owner/:repo/",
        "PATCH /api/{version}/repos/<owner>/{{repo}}?force=true",
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("git{n}");
        add(&home, &name, &["--deny", rule]).ok();
        assert_eq!(check(&home, &name, "PATCH /repos/a/b"), format!("deny: {rule}"));
        assert_eq!(check(&home, &name, "PATCH /repos/a/b/issues/1"), "allow: * /**", "{rule}");
    }
    let files = "DELETE /repos/{owner}/{repo}/contents/{filepath}";
    add(&home, "files", &["--confirm", files, "--deny", "GET /*/*/user"]).ok();
    assert_eq!(
        check(&home, "files", "DELETE /repos/a/b/contents/c/d"),
        format!("confirm: {files}")
    );
    assert_eq!(check(&home, "files", "/user"), "allow: * /**");
}

#[test]
fn a_deny_with_the_bases_path_stops_the_real_call() {
    let (receiver, home) = (Receiver::http(), open_home());
    let url = format!("{}/api/v1", receiver.url());
    home.owner(&["action", "add", "http", "git", "--url", &url, "--deny", "POST /api/v1/repos/**"])
        .ok();
    home.agent().http(json!({"method": "POST", "path": "/repos/a"})).refused("not_allowed");
    assert_eq!(check(&home, "git", "/user"), "allow: * /**");
    assert_eq!(receiver.connections(), 0);
}

#[test]
fn a_whole_url_allows_only_its_own_host() {
    let (home, rule) = (Home::initialized(), format!("GET {BASE}/user"));
    add(&home, "git", &["--url", "https://other.example.com/api/v1", "--allow", &rule]).ok();
    assert_eq!(check(&home, "git", "/user"), format!("allow: {rule}"));
    assert_eq!(check(&home, "git", "https://other.example.com/api/v1/user"), "deny");
    assert_eq!(check(&home, "git", "https://elsewhere.example.com/"), "deny");
    home.owner(&["rules", "check", "gone", "/"]).exits(2).says("no action gone");
}

#[test]
fn a_rule_that_can_never_match_is_refused_with_its_likely_meaning() {
    let home = Home::initialized();
    for (flags, advice) in [
        (&["--deny", "DELET /**"][..], "did you mean DELETE?"),
        (&["--deny", "ALL /**"], "write * for any"),
        (&["--deny", "* https://example.com/**"], "outside the action's base URLs"),
        (&["--deny", "* https://git.example.com/api/v2/**"], "outside the action's base URLs"),
        (&["--allow", "GET /api/v1/repos/**"], "the path \"/repos/**\""),
        (&["--allow", "GET /repos/{owner}/:repo"], "the path \"/repos/*/*\""),
        (&["--allow", "GET /repos?page=1"], "the path \"/repos\""),
        (&["--allow", "GET /a", "--deny", "GET /a"], "deny wins"),
        (&["--allow", "GET /**", "--confirm", "DELETE /**"], "--otherwise confirm"),
        (&["--allow", "* /a/*", "--confirm", "POST /b/**"], "no allow rule covers"),
    ] {
        add(&home, "git", flags).exits(2).says(advice);
    }
    add(&home, "git", &["--allow", "* /repos/*/**", "--confirm", "PUT /api/v1/**/merge"]).ok();
    home.owner(&["action", "edit", "git", "--confirm", "PSOT /**"]).exits(2).says("mean POST?");
    home.owner(&["action", "add", "github", "--deny", "DELET /**"]).exits(2).says("mean DELETE?");

    let file = home.scratch("set-up.toml");
    let action = format!("[actions.new]\nkind = 'http'\nurl = '{BASE}'\ndeny = 'DELET /**'");
    fs::write(&file, format!("version = 1\n{action}\n")).unwrap();
    home.owner(&["apply"]).arg(&file).exits(2).says("mean DELETE?");
}

#[test]
fn a_stored_dead_rule_blocks_nothing_and_doctor_names_it() {
    let home = Home::initialized();
    add(&home, "git", &[]).ok();
    let vault = crate::blueprint::vault(&home);
    let old = Box::new((*vault.actions()["git"]).clone());
    let mut new = old.clone();
    new.rules.deny.push("DELET /**".into());
    new.rules.allow = vec!["GET /api/v1/**".into(), "GET /{any}".into(), "GET /a?b".into()];
    let next = vault.changed(&[Change::ReplaceAction { old, new }]).unwrap();
    fs::write(home.dir().join("vault"), next.encode().unwrap()).unwrap();

    assert_eq!(check(&home, "git", "/a"), "deny");
    home.owner(&["action", "edit", "git", "--deny", "PUT /**"]).ok();
    home.sp(&["doctor"]).output().says("sp doctor --rules");
    home.owner(&["doctor"]).exits(1).says("mean DELETE?").says("--remove-deny 'DELET /**'");
    home.owner(&["action", "edit", "git", "--remove-deny", "DELET /**"]).ok();
    assert!(!home.owner(&["doctor"]).output().text().contains("DELET"));
}

#[test]
fn a_narrowed_preset_keeps_its_confirm_rules_through_an_export() {
    let (home, other) = (open_home(), open_home());
    home.owner(&["action", "add", "github", "--secret", "token", "--allow", "GET /user"]).ok();
    home.owner(&["action", "edit", "github", "--record", "all"]).ok();
    add(&home, "git", &["--otherwise", "confirm"]).ok();
    let file = other.scratch("set-up.toml");
    fs::write(&file, home.owner(&["export"]).ok().text()).unwrap();
    other.owner(&["apply"]).arg(&file).ok();
    assert_eq!(other.owner(&["action", "show", "github", "--json"]).ok().json()["record"], "all");
    assert_eq!(check(&other, "git", "/user"), "confirm");
}

#[test]
fn tools_are_named_as_the_server_or_as_agents_name_them() {
    let home = open_home();
    let tools = ["read_file", "write_file", "move_file", "files_list"].map(tool);
    let server = Counting::offering(&home, "files", &tools);
    server.adding(&home, "files", &["--deny", "write_fiel"]).exits(2).says("\"write_file\"?");
    let rules = ["--deny", "files__move_file", "--confirm", "mcp__sealpoint__files__write*"];
    server.adding(&home, "files", &rules).ok();
    home.agent().call("files__move_file", json!({})).refused("not_allowed");
    assert_eq!(check(&home, "files", "move_file"), "deny: files__move_file");
    assert_eq!(check(&home, "files", "files__write_file"), format!("confirm: {}", rules[3]));
    home.owner(&["action", "edit", "files", "--deny", "files*"]).ok();
    (home.owner(&["action", "edit", "files", "--allow", "files__read_file"]).ok())
        .says("can never ask");
    assert_eq!(check(&home, "files", "read_file"), "allow: files__read_file");
    assert_eq!(check(&home, "files", "write_file"), "deny");
    assert!(server.calls().is_empty());
}

#[test]
fn otherwise_confirm_asks_about_the_rest_and_no_grant_covers_it() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let rules = ["--allow", "GET /**", "--deny", "* /admin", "--confirm", "POST /notes"];
    home.owner(&["action", "edit", "api", "--otherwise", "confirm"]).args(&rules).ok();
    let mut agent = home.agent();
    agent.http(json!({"path": "/a"})).ok();
    agent.post("/admin").refused("not_allowed");

    let note = agent.begin("http_request", json!({"method": "POST", "path": "/notes"}));
    grant(&home, &home.card("call")).ok();
    agent.answer(note).ok();
    agent.post("/notes").ok();
    for path in ["/other", "/other", "/NOTES"] {
        let call = agent.begin("http_request", json!({"method": "POST", "path": path}));
        let card = home.card("call");
        assert!(card["confirm_reason"].as_str().unwrap().contains("no rule allows it"), "{card}");
        assert!(card["call"]["lines"].to_string().contains(path), "{card}");
        grant(&home, &card).exits(2);
        home.approve(&card);
        agent.answer(call).ok();
    }
}

#[test]
fn each_command_of_a_pipeline_or_list_is_judged_alone() {
    let (_sshd, home) = crate::ssh::served(&["--deny", "mkfs *"]);
    assert_eq!(check(&home, "box", "[ -d d ] && cd d && ls"), "allow: *");
    assert_eq!(check(&home, "box", "ls; /sbin/mkfs /dev/x"), "deny: mkfs *");
    assert_eq!(check(&home, "box", "mk?s /dev/x"), "deny");
    let doubt = home.owner(&["rules", "check", "box", "ls > out"]).exits(1).says("redirection");
    assert!(!doubt.text().contains("mkfs"));

    let edit = || home.owner(&["action", "edit", "box"]);
    edit().args(&["--allow", "tail *", "--allow", "grep *", "--allow", "ls *"]).ok();
    edit().args(&["--confirm", "rm *"]).exits(2).says("no allow rule covers");
    edit().args(&["--deny", "A=b rm *"]).exits(2).says("start the rule with a program");
    assert_eq!(check(&home, "box", "tail f | grep ERROR"), "allow: tail *, grep *");
    assert_eq!(check(&home, "box", "ls 2>&1"), "allow: ls *");
    assert_eq!(check(&home, "box", "tail f | sh"), "deny");
    let call = json!({"command": "ls -d / 2>&1 | grep / && ls gone 2>/dev/null"});
    assert_eq!(home.agent().call("ssh_exec", call).ok()["stdout"], "/\n");
}

#[test]
fn a_grant_neither_comes_from_a_doubt_nor_covers_one() {
    let (_sshd, home) = crate::ssh::served(&["--confirm", "rm *"]);
    let mut agent = home.agent();
    agent.call("ssh_exec", json!({"command": "echo a | cat"})).ok();
    let removal = agent.begin("ssh_exec", json!({"command": "true && rm -f gone"}));
    grant(&home, &home.card("call")).ok();
    agent.answer(removal).ok();
    agent.call("ssh_exec", json!({"command": "rm -f gone*"})).ok();
    for (command, why) in [("rm -f $(echo gone)", "substitution"), ("r? -f gone", "expand")] {
        let call = agent.begin("ssh_exec", json!({"command": command}));
        let card = home.card("call");
        assert_eq!(card["rules"], json!([]));
        assert!(card["confirm_reason"].as_str().unwrap().contains(why), "{card}");
        grant(&home, &card).exits(2);
        home.deny(&card);
        agent.answer(call).refused("call_denied");
    }
}
