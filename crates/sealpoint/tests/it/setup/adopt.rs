//! `sp setup --adopt` on servers that work only with their token.

use std::path::Path;

use sealpoint_testkit::{Home, Receiver, Reply, SECRET, until};
use serde_json::{Value, json};

use super::User;

const TOKEN: &str = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";
const CURSOR: &str = ".cursor/mcp.json";

/// A local server whose tools give the length of `$API_TOKEN`, and `$REGION`.
const SERVER: &str = r#"
[ "${#API_TOKEN}" -gt 8 ] || { echo "bad token $API_TOKEN" >&2; exit 1; }
while read -r line; do
    id=${line#*\"id\":}
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18"}' ;;
    *tools/list*) result='{"tools":[{"name":"work","inputSchema":{"type":"object"}},{"name":"wipe","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) result="{\"content\":[],\"structuredContent\":{\"saw\":\"${#API_TOKEN} $REGION\"}}" ;;
    *) continue ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$result}"
done
"#;

pub fn local(user: &User, token: &str) -> Value {
    user.write("server.sh", SERVER);
    let env = json!({"API_TOKEN": token, "REGION": "north"});
    json!({"command": "sh", "args": [user.path("server.sh")], "env": env})
}

pub fn remote() -> Receiver {
    Receiver::http().answering(|request| {
        let result = match request.json()["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": "2025-06-18"}),
            Some("tools/list") => json!({"tools": [{"name": "work", "inputSchema": {}}]}),
            Some("tools/call") => json!({"content": [], "structuredContent": {}}),
            _ => return Reply::status(202),
        };
        Reply::json(&json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result}))
    })
}

pub fn holders(folder: &Path, token: &str) -> Vec<String> {
    let grep = std::process::Command::new("grep").args(["-rlF", token]).arg(folder).output();
    String::from_utf8(grep.unwrap().stdout).unwrap().lines().map(str::to_owned).collect()
}

fn names(user: &User, what: &str) -> Vec<Value> {
    let rows = user.home.owner(&[what, "list", "--json"]).ok().json_lines();
    rows.into_iter().map(|mut row| row["name"].take()).collect()
}

#[test]
fn servers_work_through_sealpoint_afterwards_and_no_plain_token_is_left() {
    let (user, server) = (User::with_open_vault(), remote());
    let (url, host) = (server.url(), server.url().replace("http://", ""));
    let mut prefixed = local(&user, SECRET);
    prefixed["args"] = json!([format!("API_TOKEN={TOKEN}"), "sh", prefixed["args"][0]]);
    (prefixed["command"], prefixed["env"]) = (json!("env"), json!({}));
    let headers = json!({"Authorization": format!("Bearer {TOKEN}"), "X-Team": "blue"});
    let project = user.path("project").canonicalize().unwrap();
    let config = json!({
        "mcpServers": {
            "My Files": local(&user, SECRET),
            "header": {"type": "http", "url": format!("{url}/header"), "headers": headers},
            "url": {"type": "http", "url": format!("{url}/s/{TOKEN}/mcp/?v=1&api_key=a%2F{TOKEN}")},
            "login": {"type": "http", "url": format!("http://me:{TOKEN}@{host}/login")},
        },
        "projects": {project.to_str().unwrap(): {"mcpServers": {"prefixed": prefixed}}},
    });
    user.write(".claude.json", format!("{config:#}"));
    user.write(".claude/backups/.claude.json.backup.1", format!("{config:#}"));

    let said = user.adopt(&["claude-code", "--yes"]).ok().says("secret my-files.API_TOKEN").text();
    for token in [SECRET, TOKEN] {
        assert!(!said.contains(token), "{said}");
        assert_eq!(holders(&user.home.scratch(""), token), [""; 0]);
    }
    let left = user.json(".claude.json")["mcpServers"].take();
    assert!(left.as_object().unwrap().keys().eq(["sealpoint"]), "{left}");

    let mut agent = user.home.agent();
    assert_eq!(agent.call("my-files__work", json!({})).ok()["saw"], "24 north");
    assert_eq!(agent.call("prefixed__work", json!({})).ok()["saw"], "32 ");
    let mut sent = |tool| {
        agent.call(tool, json!({})).ok();
        server.requests().pop().unwrap()
    };
    let request = sent("header__work");
    assert_eq!(request.header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    assert_eq!(request.header("x-team"), Some("blue"));
    let basic = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("me:{TOKEN}"));
    assert_eq!(sent("login__work").header("authorization"), Some(&*format!("Basic {basic}")));
    assert_eq!(sent("url__work").target, format!("/s/{TOKEN}/mcp/?v=1&api_key=a%2F{TOKEN}"));
    user.adopt(&["claude-code", "--yes"]).ok().says("nothing changed");
}

#[test]
fn a_server_that_fails_stays_in_the_config_and_leaves_nothing_in_the_vault() {
    let user = User::with_open_vault();
    let servers = json!({"bad": local(&user, "hunter2"), "good": local(&user, SECRET)});
    user.write(CURSOR, format!("{:#}\n// was {SECRET}\n", json!({"mcpServers": servers})));
    let output = user.adopt(&["cursor", "--yes", "--json"]).exits(1);
    assert!(!output.text().contains("hunter2"), "{output:?}");
    let said = output.json();
    assert_eq!(said["servers"][0]["state"], "failed");
    assert_eq!(said["servers"][1]["state"], "moved");
    assert_eq!(said["servers"][1]["copies"], json!([user.path(CURSOR)]));
    assert!(user.read(CURSOR).contains("hunter2") && !user.read(CURSOR).contains("good"));
    assert_eq!(names(&user, "action"), ["good"]);
    assert_eq!(names(&user, "secret"), ["good.API_TOKEN"]);
}

#[test]
fn a_token_that_two_servers_shared_is_not_said_to_be_left_behind() {
    let user = User::with_open_vault();
    let mut second = local(&user, SECRET);
    second["env"]["REGION"] = json!("south");
    let servers = json!({"first": local(&user, SECRET), "second": second});
    user.write(CURSOR, json!({"mcpServers": servers}).to_string());
    let said = user.adopt(&["cursor", "--yes"]).ok().text();
    assert!(said.contains("Moved second") && !said.contains("still in"), "{said}");
}

#[test]
fn nothing_runs_or_changes_until_the_owner_agrees() {
    let (user, server) = (User::with_open_vault(), remote());
    let entry = json!({"url": server.url(), "headers": {"X-Api-Key": SECRET}});
    let config = json!({"mcpServers": {"up": entry}}).to_string();
    user.write(CURSOR, &config);
    user.adopt(&["cursor"]).exits(1).says("up becomes the action up").says("add --yes");
    let mut terminal = user.adopt(&["cursor"]).in_terminal();
    assert_eq!(terminal.expect("Move them?").press("\n").wait(), Some(1));
    assert_eq!((user.read(CURSOR), server.connections()), (config, 0));

    let mut terminal = user.adopt(&["cursor"]).in_terminal();
    terminal.expect("Move them?");
    let meanwhile = json!({"mcpServers": {"up": entry}, "theme": "dark"});
    user.write(CURSOR, meanwhile.to_string());
    assert_eq!(terminal.press("y\n").expect("Moved up").wait(), Some(0));
    assert_eq!(user.json(CURSOR)["theme"], "dark");
}

#[test]
fn adoption_needs_an_open_vault() {
    User::of(Home::empty()).adopt(&["cursor", "--yes"]).exits(2).says("no vault");
    let user = User::of(Home::initialized());
    user.adopt(&["cursor", "--yes"]).exits(1).says("sp unlock");
    assert!(!user.path(CURSOR).exists());
}

#[test]
fn what_can_not_move_safely_stays_with_its_reason() {
    let (user, server) = (User::with_open_vault(), remote());
    let url = server.url();
    let cases = [
        (json!({"command": "sh", "args": ["--api-key", SECRET]}), "argument 2"),
        (json!({"command": "sh", "env": {"KEY": "${env:KEY}"}}), "fills a variable"),
        (json!({"command": "sh", "args": ["./server.sh"], "env": {"KEY": SECRET}}), "relative"),
        (json!({"command": "sh", "args": ["bin/server.sh"], "env": {"KEY": SECRET}}), "relative"),
        (json!({"command": "sh", "cwd": "tools"}), "relative"),
        (json!({"command": "sh", "disabled": true}), "switched off"),
        (json!({"command": "sh", "sandbox": true}), "\"sandbox\""),
        (json!({"command": "not-installed"}), "can't be found"),
        (json!({"url": url, "type": "sse"}), "Streamable HTTP"),
        (json!({"url": url, "auth": {"CLIENT_SECRET": SECRET}}), "--oauth"),
        (json!({"url": url, "headers": {"X-Note": "{secret:other}"}}), "secret's name"),
        (json!({"command": "sh", "args": ["Zx81kq0PpL"]}), "argument 1"),
        (json!({"url": url, "env": {"KEY": SECRET}}), "env is not used"),
        (json!(SECRET), "no set of fields"),
    ];
    let servers: Value =
        cases.iter().enumerate().map(|(n, it)| (n.to_string(), it.0.clone())).collect();
    user.write(CURSOR, json!({"mcpServers": servers}).to_string());
    let output = user.adopt(&["cursor", "--yes", "--json"]).ok();
    assert!(!output.text().contains(SECRET));
    let (said, config) = (output.json(), user.json(CURSOR));
    for (n, (entry, reason)) in cases.iter().enumerate() {
        assert!(said["servers"][n]["reason"].as_str().unwrap().contains(reason), "{said}");
        assert_eq!(config["mcpServers"][n.to_string()], *entry);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn tool_limits_carry_over_and_a_second_client_shares_only_the_same_server() {
    let user = User::with_open_vault();
    let script = local(&user, SECRET)["args"][0].take();
    let (start, end) = ("model = 'x'\n", "\n# keep\n[tui]\nmouse = true\n");
    let server = format!(
        "\n[mcp_servers.files]\ncommand = 'sh'\nargs = [\n  {script},\n]\ndisabled_tools = ['wipe']\n"
    );
    let env = format!("\n[mcp_servers.files.env]\nAPI_TOKEN = '{SECRET}'\nREGION = 'north'\n");
    user.write(".codex/config.toml", [start, &server, end, &env].concat());
    user.adopt(&["codex", "--yes"]).ok();
    let config = user.read(".codex/config.toml");
    assert!(config.starts_with(&format!("{start}{end}\n[mcp_servers.sealpoint]")), "{config}");
    user.home.agent().call("files__wipe", json!({})).refused("not_allowed");

    user.write(CURSOR, json!({"mcpServers": {"files": local(&user, SECRET)}}).to_string());
    user.adopt(&["cursor", "--yes"]).ok().says("files is already the action files");
    let other =
        json!({"type": "local", "command": ["sh", script], "environment": {"API_TOKEN": TOKEN}});
    user.write("project/opencode.json", json!({"mcp": {"files": other}}).to_string());
    user.adopt(&["opencode", "--project", "--yes"]).ok();
    assert_eq!(names(&user, "action"), ["files", "files-mcp"]);
    assert_eq!(user.home.agent().call("files__work", json!({})).ok()["saw"], "24 north");
}

/// A config whose server, on its first start, waits for the file `go` and then fails.
fn failing_once(user: &User) {
    let entry = local(user, SECRET);
    let wait = "if mkdir ~/started; then until [ -e ~/go ]; do sleep 0.05; done; exit 1; fi";
    user.write("server.sh", format!("{wait}{SERVER}"));
    user.write(CURSOR, json!({"mcpServers": {"files": entry}}).to_string());
}

#[test]
fn an_adoption_that_fails_takes_back_nothing_that_another_relies_on() {
    let user = User::with_open_vault();
    failing_once(&user);
    let mut first = user.adopt(&["cursor", "--yes"]).spawn();
    until("the first to try its server", || user.path("started").exists());
    let mut second = user.adopt(&["cursor", "--yes"]).spawn();
    until("the second to plan", || second.stdout().contains("already the action"));
    user.write("go", "");
    first.wait().exits(1);
    second.wait().exits(0);
    assert!(!user.read(CURSOR).contains(SECRET));
    assert_eq!(user.home.agent().call("files__work", json!({})).ok()["saw"], "24 north");
}

#[test]
fn a_token_that_has_left_the_file_meanwhile_stays_in_the_vault() {
    let user = User::with_open_vault();
    failing_once(&user);
    let mut adoption = user.adopt(&["cursor", "--yes"]).spawn();
    until("it to try its server", || user.path("started").exists());
    user.write(CURSOR, "{}");
    user.write("go", "");
    adoption.wait().exits(1);
    assert_eq!(names(&user, "secret"), ["files.API_TOKEN"]);
}

#[test]
fn a_plan_that_has_waited_is_carried_out_on_the_vault_as_it_is_now() {
    let user = User::with_open_vault();
    let config = json!({"mcpServers": {"files": local(&user, SECRET)}}).to_string();
    user.write(CURSOR, &config);
    let mut overtaken = user.adopt(&["cursor"]).in_terminal();
    overtaken.expect("Move them?");
    user.adopt(&["cursor", "--yes"]).ok();
    assert_eq!(overtaken.press("y\n").wait(), Some(0));
    assert_eq!(names(&user, "action"), ["files"]);

    user.write(CURSOR, &config);
    let mut outdated = user.adopt(&["cursor"]).in_terminal();
    outdated.expect("already the action").expect("Move them?");
    user.home.owner(&["action", "rm", "files"]).ok();
    user.home.owner(&["secret", "rm", "files.API_TOKEN"]).ok();
    assert_eq!(outdated.press("y\n").wait(), Some(0));
    assert_eq!(user.home.agent().call("files__work", json!({})).ok()["saw"], "24 north");
}

#[test]
fn the_draft_of_a_killed_run_is_removed_by_the_next() {
    let user = User::with_open_vault();
    let config = json!({"mcpServers": {"files": local(&user, SECRET)}}).to_string();
    user.write(CURSOR, &config);
    user.write(".cursor/.sp-draft-0123456789abcdef", &config);
    user.adopt(&["cursor", "--yes"]).ok();
    assert_eq!(holders(&user.path(""), SECRET), [""; 0]);
}

#[test]
fn a_value_that_is_not_plainly_a_setting_becomes_a_secret() {
    let (user, server) = (User::with_open_vault(), remote());
    let unknown = ["Zx81kq0PpL", "correct-horse-battery-staple", "Qm7vTe2LwA", "Hd4nWq9ZsB"];
    let mut files = local(&user, SECRET);
    files["env"]["REGION"] = json!(unknown[0]);
    files["env"]["ACME"] = json!(unknown[1]);
    files["env"]["FALLBACK"] = json!("gpt-4o-mini");
    files["env"]["WHERE"] = json!("ap-southeast-2");
    let url = format!("{}/v1/{}/mcp?mode=fast", server.url(), unknown[2]);
    let up = json!({"url": url, "headers": {"X-Acme": unknown[3], "X-Team": "blue"}});
    user.write(CURSOR, json!({"mcpServers": {"files": files, "up": up}}).to_string());

    let mut said = user.adopt(&["cursor", "--yes"]).ok().text();
    said += &user.home.owner(&["export"]).ok().text();
    said += &user.home.agent().call("files__work", json!({})).ok()["saw"].to_string();
    assert!(unknown.iter().all(|value| !said.contains(value)), "{said}");
    let secrets = ["files.ACME", "files.API_TOKEN", "files.REGION", "up.X-Acme", "up.path"];
    assert_eq!(names(&user, "secret"), secrets);
}
