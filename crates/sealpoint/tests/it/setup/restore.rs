//! `sp setup --restore`: users leave with the configuration that they came with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use sealpoint_core::agent::Agent;
use sealpoint_core::authorize::authorize;
use sealpoint_core::op::{Op, Principal, Role, Touch};
use sealpoint_testkit::{Run, SECRET};
use serde_json::{Value, json};

use super::User;
use super::adopt::{holders, local, remote};

const TOKEN: &str = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";
const CURSOR: &str = ".cursor/mcp.json";

fn restore(user: &User, args: &[&str]) -> Run {
    user.runs(user.home.owner(&["setup", "--restore"]).args(args))
}

fn mode(user: &User, file: &str) -> u32 {
    fs::metadata(user.path(file)).unwrap().permissions().mode() & 0o777
}

fn releases(user: &User) -> Vec<Value> {
    user.home.journal("events").into_iter().filter(|row| row["kind"] == "release").collect()
}

#[test]
fn every_json_client_gets_back_the_file_that_it_had_in_both_scopes() {
    let user = User::with_open_vault();
    let mut entry = local(&user, SECRET);
    entry["autoApprove"] = json!(["work"]);
    entry["timeout"] = json!(5000);
    let words = json!(["sh", user.path("server.sh")]);
    let opencode =
        json!({"type": "local", "command": words, "environment": entry["env"], "enabled": true});
    for (client, key, entry, own, project) in [
        ("claude-code", "mcpServers", &entry, ".claude.json", ".mcp.json"),
        ("claude-desktop", "mcpServers", &entry, ".config/Claude/claude_desktop_config.json", ""),
        ("cursor", "mcpServers", &entry, CURSOR, CURSOR),
        ("vscode", "servers", &entry, ".config/Code/User/mcp.json", ".vscode/mcp.json"),
        ("gemini", "mcpServers", &entry, ".gemini/settings.json", ".gemini/settings.json"),
        ("opencode", "mcp", &opencode, ".config/opencode/opencode.json", "opencode.json"),
    ] {
        let before = format!("// mine\n{:#}\n", json!({key: {"My Files": entry}, "theme": "dark"}));
        let scopes = [(own.to_owned(), &[][..]), (format!("project/{project}"), &["--project"])];
        for (file, scope) in scopes.into_iter().take(if project.is_empty() { 1 } else { 2 }) {
            user.write(&file, &before);
            user.adopt(&[client, "--yes"]).args(scope).ok();
            assert!(!user.read(&file).contains(SECRET));
            let said = restore(&user, &[client, "--yes"]).args(scope).ok().text();
            assert_eq!((user.read(&file), mode(&user, &file)), (before.clone(), 0o600), "{said}");
            assert!(!said.contains(SECRET), "{said}");
        }
    }
    // VS Code also takes and gives back the server in Claude Code's `.mcp.json`.
    assert_eq!(releases(&user).len(), 12);
    assert_eq!(holders(user.home.dir(), SECRET), [""; 0]);
}

#[test]
fn codex_gets_back_names_switches_and_numbers_in_both_scopes() {
    let user = User::with_open_vault();
    local(&user, SECRET);
    let before = format!(
        "model = \"x\" # mine\n\n[mcp_servers.\"my.files\"]\ncommand = \"sh\"\nargs = [{:?}]\n\
         enabled = true\nstartup_timeout_sec = 2.5\ndisabled_tools = [\"wipe\"]\n\
         env = {{ API_TOKEN = \"{SECRET}\", PORT = 80 }}\n",
        user.path("server.sh")
    );
    for (file, scope) in
        [(".codex/config.toml", &[][..]), ("project/.codex/config.toml", &["--project"])]
    {
        user.write(file, &before);
        user.adopt(&["codex", "--yes"]).args(scope).ok();
        restore(&user, &["codex", "--yes"]).args(scope).ok();
        assert_eq!(user.read(file), before);
    }
}

#[test]
fn each_token_goes_back_to_its_own_place_with_its_current_value() {
    let (user, server) = (User::with_open_vault(), remote());
    let (url, host) = (server.url(), server.url().replace("http://", ""));
    let project = user.path("project").canonicalize().unwrap();
    let config = |path: &str, word: &str| {
        let mut twice = local(&user, word);
        twice["description"] = json!("postgresql");
        twice["env"]["PIN_TOKEN"] = json!(918273645546372819_u64);
        let prefixed = [&format!("API_TOKEN={TOKEN}"), "sh", twice["args"][0].as_str().unwrap()];
        json!({
            "mcpServers": {
                "header": {"url": url, "headers": {"Authorization": format!("bearer  {TOKEN}")}},
                "url": {"url": format!("{url}/s/{path}/mcp/?v=1&api_key=a%2F{TOKEN}&token=b/{TOKEN}")},
                "login": {"url": format!("http://me:{TOKEN}@{host}/login")},
                "db": twice,
            },
            "projects": {project.to_str().unwrap(): {"mcpServers": {
                "prefixed": {"command": "env", "args": prefixed},
            }}},
        })
    };
    user.write(".claude.json", config(TOKEN, "postgresql").to_string());
    user.adopt(&["claude-code", "--yes"]).ok();
    user.home.set_secret("url.path", "rotated#0123456789");
    user.home.set_secret("db.API_TOKEN", SECRET);
    user.home.owner(&["passphrase", "--new-recovery-code"]).ok();
    user.home.stop();
    restore(&user, &["claude-code", "--yes"]).ok();
    assert_eq!(user.json(".claude.json"), config("rotated%230123456789", SECRET));
}

#[test]
fn remove_points_to_restore_and_nothing_leaves_the_vault_until_the_owner_agrees() {
    let user = User::with_open_vault();
    user.home.set_secret("other", TOKEN);
    let before = json!({"mcpServers": {"a": local(&user, SECRET)}});
    user.write(CURSOR, before.to_string());
    user.adopt(&["cursor", "--yes"]).ok();
    let adopted = user.read(CURSOR);
    let mut terminal = user.setup(&["cursor", "--remove"]).in_terminal();
    assert_eq!(terminal.expect("--restore").expect("without them?").press("\n").wait(), Some(1));
    restore(&user, &["cursor"]).exits(1).says("a goes back as it was").says("add --yes");
    assert_eq!((user.read(CURSOR), releases(&user).len()), (adopted, 0));

    user.setup(&["cursor", "--remove"]).ok().says("sp setup cursor --restore");
    restore(&user, &["gemini", "--yes"]).ok().says("No server was adopted").says(CURSOR);
    let mut terminal = restore(&user, &["cursor"]).in_terminal();
    assert_eq!(terminal.expect("Go ahead?").press("y\n").expect("Restored a").wait(), Some(0));
    assert_eq!(user.json(CURSOR), before);
    let again = restore(&user, &["cursor", "--json"]).ok().json();
    assert_eq!(
        (&again["changed"], &again["servers"][0]["state"]),
        (&json!(false), &json!("present"))
    );
    let released: Vec<_> = releases(&user).iter().map(|row| row["secrets"].clone()).collect();
    assert_eq!(released, [json!(["a.API_TOKEN"])]);
}

#[test]
fn a_server_that_can_not_go_back_keeps_sealpoint_in_the_file() {
    let user = User::with_open_vault();
    let entry = local(&user, SECRET);
    user.write(CURSOR, json!({"mcpServers": {"a": entry, "b": entry, "c": entry}}).to_string());
    user.adopt(&["cursor", "--yes"]).ok();
    user.home.owner(&["secret", "rm", "a.API_TOKEN"]).ok();
    let mut config = user.json(CURSOR);
    config["mcpServers"]["b"] = json!({"command": "newer"});
    user.write(CURSOR, config.to_string());
    restore(&user, &["cursor", "--yes"]).exits(1).says("was removed").says("another server");
    config["mcpServers"]["c"] = entry;
    assert_eq!(user.json(CURSOR), config);
}

/// Removing an action drops its record, so an export applied again is what an earlier version left.
#[test]
fn a_server_without_a_record_is_rebuilt_and_one_that_was_never_adopted_gives_up_no_secret() {
    let (user, server) = (User::with_open_vault(), remote());
    let url = format!("{}/s/{TOKEN}/mcp?v=1&api_key=a%2F{TOKEN}", server.url());
    let web = json!({"url": url, "headers": {"authorization": format!("Bearer {TOKEN}")}});
    user.write(CURSOR, json!({"mcpServers": {"a": local(&user, SECRET), "web": web}}).to_string());
    user.adopt(&["cursor", "--yes"]).ok();
    user.write("export.toml", user.home.owner(&["export"]).ok().stdout);
    for name in ["a", "web"] {
        user.home.owner(&["action", "rm", name]).ok();
    }
    user.home.owner(&["apply"]).arg(user.path("export.toml")).ok();
    user.home.set_secret("mine", "5e4d3c2b1a09f8e7d6c5b4a3");
    let flags = ["--url", &server.url(), "--auth", "bearer", "--secret", "mine"];
    user.home.owner(&["action", "add", "mcp", "own"]).args(&flags).ok();

    restore(&user, &["cursor", "--action", "own", "--yes"]).exits(1).says("was not adopted");
    restore(&user, &["cursor", "--project", "--yes"]).ok().says("add --action web");
    restore(&user, &["cursor", "--yes"]).ok().says("web is rebuilt");
    let servers = user.json(CURSOR)["mcpServers"].take();
    assert!(servers.as_object().unwrap().keys().eq(["a", "web"]), "{servers}");
    assert_eq!((&servers["web"], &servers["a"]["env"]), (&web, &local(&user, SECRET)["env"]));
    user.adopt(&["cursor", "--yes"]).ok().says("a is already");
}

#[test]
fn no_console_or_passkey_is_given_a_token() {
    let release = Op::Release { actions: Vec::new(), file: String::new() };
    let consoles = [Touch::None, Touch::Identity].map(Role::Console);
    for role in [Role::Agent, Role::Anonymous, Role::Passkey].into_iter().chain(consoles) {
        let (connection, program) =
            (sealpoint_core::id::RunId::fresh(), Arc::new(Agent::default()));
        let principal = Principal { role, connection, program };
        assert!(authorize(&principal, &release, || panic!("the vault is not needed")).is_err());
    }
}
