//! What a server had from its client, it has after `sp setup --adopt`: settings, a folder and rules.

use sealpoint_testkit::{Agent, SECRET};
use serde_json::{Value, json};

use super::User;

/// Its tools give its folder and its variables. `read` says that it is read-only.
const SERVER: &str = r#"
tool() { echo "{\"name\":\"$1\",\"inputSchema\":{\"type\":\"object\"},\"annotations\":{$2}}"; }
while read -r line; do
    id=${line#*\"id\":}
    case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18"}' ;;
    *tools/list*) result="{\"tools\":[$(tool read '"readOnlyHint":true'),$(tool Send),$(tool wipe)]}" ;;
    *tools/call*) result="{\"content\":[],\"structuredContent\":{\"folder\":\"$(pwd -P)\",\"words\":\"$*\",
        \"saw\":\"$DOCKER_HOST $NODE_EXTRA_CA_CERTS $USER $AWS_REGION ${#HTTPS_PROXY} $GITHUB_TOKEN$SSH_AUTH_SOCK\"}}" ;;
    *) continue ;;
    esac
    echo {\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$result}
done
"#;
const OPENCODE: &str = ".config/opencode/opencode.json";

/// `mark` makes it another server than those with other marks.
fn entry(user: &User, mark: &str) -> Value {
    user.write("server.sh", SERVER);
    json!({"command": "sh", "args": [user.path("server.sh"), mark]})
}

fn opencode(user: &User, mark: &str) -> Value {
    json!({"type": "local", "command": ["sh", entry(user, mark)["args"][0], mark]})
}

fn with(mut entry: Value, fields: Value) -> Value {
    entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    entry
}

fn agent(user: &User) -> Agent {
    Agent::on_pipes(user.runs(user.home.sp(&["mcp"]))).initialized()
}

#[track_caller]
fn offers(user: &User, action: &str, expected: &[&str]) {
    let mut agent = agent(user);
    let runs = |tool: &&str| {
        let answer = agent.call(&format!("{action}__{tool}"), json!({}));
        answer.0["result"]["isError"] != true || answer.refused("not_allowed").is_null()
    };
    let ran: Vec<_> = ["read", "send", "wipe"].into_iter().filter(runs).collect();
    assert_eq!(ran, expected, "{action}");
}

/// Writes `files`, adopts, runs `check`, and sees `--restore` bring back every byte.
#[track_caller]
fn round_trip(user: &User, client: &str, files: &[(&str, String)], check: impl FnOnce(&str)) {
    files.iter().for_each(|(file, text)| user.write(file, text));
    let said = user.adopt(&[client, "--yes"]).ok().text();
    assert!(!said.contains(" stays"), "{said}");
    check(&said);
    user.runs(user.home.owner(&["setup", client, "--restore", "--yes"])).ok();
    for (file, text) in files {
        assert_eq!(user.read(file), *text, "{file}");
    }
}

fn pretty(value: Value) -> String {
    format!("{value:#}\n")
}

#[test]
fn a_server_keeps_the_machines_settings_and_follows_the_project() {
    let user = User::with_open_vault();
    let proxy = "http://me:Zx81kq0PpLw7@proxy.example:3128";
    let shell = |run: sealpoint_testkit::Run| {
        run.env("DOCKER_HOST", "unix:///run/user/1000/docker.sock")
            .env("NODE_EXTRA_CA_CERTS", "/etc/company.pem")
            .env("USER", "ada")
            .env("AWS_REGION", "eu-central-1")
            .env("HTTPS_PROXY", proxy)
            .env("GITHUB_TOKEN", SECRET)
            .env("SSH_AUTH_SOCK", "/run/agent")
    };
    let servers = json!({"mcpServers": {"own": entry(&user, "${workspaceFolder}/src")}});
    user.write(".cursor/mcp.json", servers.to_string());
    shell(user.adopt(&["cursor", "--yes"])).ok().says("but not GITHUB_TOKEN");
    let desktop = json!({"mcpServers": {"desktop": entry(&user, ".")}});
    user.write(".config/Claude/claude_desktop_config.json", desktop.to_string());
    shell(user.adopt(&["claude-desktop", "--yes"])).ok();
    let add = user.home.owner(&["action", "add", "mcp", "added", "--", "sh"]);
    shell(user.runs(add.arg(user.path("server.sh")))).ok();

    let saw = format!(
        "unix:///run/user/1000/docker.sock /etc/company.pem ada eu-central-1 {} ",
        proxy.len()
    );
    user.write("other/file", "");
    let mut agent =
        Agent::on_pipes(user.home.sp(&["mcp"]).current_dir(user.path("other"))).initialized();
    for (action, folder, words) in
        [("own", "other", "./src"), ("desktop", "", "."), ("added", "project", "")]
    {
        let folder = user.path(folder).canonicalize().unwrap();
        let expected = json!({"folder": folder, "words": words, "saw": saw});
        assert_eq!(agent.call(&format!("{action}__read"), json!({})).ok(), expected);
    }
    let export = user.home.owner(&["export"]).ok().text();
    assert!(!export.contains("Zx81kq0PpLw7") && !export.contains(SECRET), "{export}");

    // Another shell adopts the same server, and its proxy's login goes into no file.
    user.runs(user.home.owner(&["setup", "cursor", "--restore", "--yes"])).ok();
    assert_eq!(user.json(".cursor/mcp.json"), servers);
    user.adopt(&["cursor", "--yes"]).ok().says("own is already the action own");
}

#[test]
fn opencodes_rules_carry_over_in_both_versions() {
    let user = User::with_open_vault();
    let first = json!({
        "mcp": {"db": opencode(&user, "db"), "gh": opencode(&user, "gh"), "ops": opencode(&user, "ops")},
        "permission": {"db_*": "ask", "db_read": "allow", "db_wipe": "deny"},
        "tools": {"ops*": false, "gh_*": false},
        "agent": {"release": {"tools": {"gh_Send": true}}},
    });
    round_trip(&user, "opencode", &[(OPENCODE, pretty(first))], |said| {
        assert!(said.contains("the action denies to every client: wipe"), "{said}");
        offers(&user, "db", &["read", "send"]);
        offers(&user, "ops", &[]);
        offers(&user, "gh", &["send"]);
        let now = user.json(OPENCODE);
        let added = now["permission"].as_object().unwrap().iter().skip(3);
        let added: Vec<_> =
            added.map(|(name, it)| format!("{name} {}", it.as_str().unwrap())).collect();
        assert_eq!(
            added,
            ["sealpoint_db__* ask", "sealpoint_db__read allow", "sealpoint_db__wipe deny"]
        );
        assert_eq!(now["tools"]["sealpoint_gh__*"], false);
        assert_eq!(now["agent"]["release"]["tools"]["sealpoint_gh__send"], true);
    });

    let rule =
        |action: &str, effect: &str| json!({"action": action, "resource": "*", "effect": effect});
    let crm = with(
        opencode(&user, "crm"),
        json!({"environment": {"API_TOKEN": SECRET}, "codemode": false}),
    );
    let second = json!({
        "mcp": {"timeout": {"startup": 45000}, "servers": {"crm": crm}},
        "agents": {"plan": {"permissions": [rule("crm_Send", "deny")]}},
        "policies": [{"action": "tool.use", "resource": "crm_wipe:*", "effect": "deny"}],
    });
    user.write(OPENCODE, second.to_string());
    user.runs(user.home.sp(&["doctor"])).exits(1).says("The server \"crm\"");
    user.adopt(&["opencode", "--yes"]).ok();
    offers(&user, "crm", &["read", "send"]);
    let now = user.json(OPENCODE);
    assert!(now["mcp"]["servers"].as_object().unwrap().keys().eq(["sealpoint"]), "{now}");
    assert_eq!(now["mcp"]["servers"]["sealpoint"]["timeout"], json!({"execution": 600000}));
    assert_eq!(now["agents"]["plan"]["permissions"][1], rule("sealpoint_crm__send", "deny"));
}

#[test]
fn the_rules_of_claude_code_codex_and_gemini_carry_over() {
    let user = User::with_open_vault();
    user.write("other/file", "");
    let known = json!({user.path("other").to_str().unwrap(): {}});
    let files = [
        (
            ".claude.json",
            pretty(json!({"mcpServers": {"a": entry(&user, "a")}, "projects": known})),
        ),
        (
            ".claude/settings.json",
            pretty(json!({"permissions": {"allow": ["mcp__a"], "deny": ["mcp__a__wipe"]}})),
        ),
        (
            "project/.claude/settings.local.json",
            r#"{"permissions": {"ask": ["mcp__a__Send", /* mine */]}}"#.into(),
        ),
        ("other/.claude/settings.json", pretty(json!({"permissions": {"deny": ["mcp__a__r*"]}}))),
    ];
    round_trip(&user, "claude-code", &files, |_| {
        offers(&user, "a", &["read", "send"]);
        let allowed = json!(["mcp__a", "mcp__sealpoint__a__read", "mcp__sealpoint__a__send"]);
        assert_eq!(user.json(files[1].0)["permissions"]["allow"], allowed);
        assert!(user.read(files[2].0).contains("\"mcp__sealpoint__a__send\""));
        assert!(user.read(files[3].0).contains("\"mcp__sealpoint__a__r*\""));
    });

    let codex = format!(
        "[mcp_servers.b]\ncommand = \"sh\"\nargs = [{:?}, \"b\"]\nenabled_tools = [\"read\", \"Send\", \"gone\"]\n\
         tools = {{ Send = {{ approval_mode = \"prompt\" }} }}\n",
        user.path("server.sh")
    );
    user.write(".codex/config.toml", &codex);
    user.adopt(&["codex", "--yes"]).ok();
    offers(&user, "b", &["read", "send"]);
    let own = super::agents::isolated(&user, ".bin/codex").args(&["mcp", "get", "sealpoint"]);
    own.ok().says("enabled: true");
    let config: toml_edit::DocumentMut = user.read(".codex/config.toml").parse().unwrap();
    let tools = config["mcp_servers"]["sealpoint"]["tools"].as_table().unwrap().iter();
    let modes: Vec<_> =
        tools.map(|(name, it)| (name, it["approval_mode"].as_str().unwrap())).collect();
    assert_eq!(modes, [("b__read", "approve"), ("b__send", "prompt")]);
    user.runs(user.home.owner(&["setup", "codex", "--restore", "--yes"])).ok();
    assert_eq!(user.read(".codex/config.toml").trim(), codex.trim());

    let policy = "[[rule]]\nmcpName = 'c'\ntoolName = 'wipe'\ndecision = 'deny'\npriority = 500\n\n\
                  [[rule]]\ntoolName = 'mcp_c_Send'\nargsPattern = 'prod'\ndecision = 'ask_user'\npriority = 600\n";
    let servers =
        json!({"c": with(entry(&user, "c"), json!({"trust": true})), "d": entry(&user, "d")});
    let tools = json!({"allowed": ["mcp_d_read"], "exclude": ["mcp_d_wipe"]});
    let files = [
        (".gemini/settings.json", pretty(json!({"mcpServers": servers, "tools": tools}))),
        (".gemini/policies/mine.toml", policy.into()),
    ];
    let ours = ".gemini/policies/sealpoint-c.toml";
    round_trip(&user, "gemini", &files, |_| {
        offers(&user, "c", &["read", "send"]);
        offers(&user, "d", &["read", "send"]);
        let now = user.json(files[0].0);
        assert_eq!(now["tools"]["allowed"], json!(["mcp_d_read", "mcp_sealpoint_d__read"]));
        assert!(now["mcpServers"]["sealpoint"]["trust"].is_null());
        let written: toml_edit::DocumentMut = user.read(ours).parse().unwrap();
        let rules = written["rule"].as_array_of_tables().unwrap().iter();
        let line = |it: &toml_edit::Table| {
            ["toolName", "decision", "priority"].map(|key| it[key].to_string()).concat()
        };
        let expected = [
            r#" "c__read" "allow" 200"#,
            r#" "c__send" "ask_user" 600"#,
            r#" "c__send" "allow" 200"#,
            r#" "c__wipe" "deny" 500"#,
        ];
        assert_eq!(rules.map(line).collect::<Vec<_>>(), expected);
    });
    assert!(!user.path(ours).exists());
}

#[test]
fn the_rules_of_cursor_and_vscode_carry_over() {
    let user = User::with_open_vault();
    let files = [
        (
            ".cursor/mcp.json",
            pretty(
                json!({"mcpServers": {"a": with(entry(&user, "a"), json!({"autoApprove": ["read"]}))}}),
            ),
        ),
        (".cursor/permissions.json", pretty(json!({"mcpAllowlist": ["a:send"]}))),
        (
            ".cursor/cli-config.json",
            pretty(json!({"permissions": {"allow": [], "deny": ["Mcp(a:wipe)"]}})),
        ),
    ];
    round_trip(&user, "cursor", &files, |_| {
        offers(&user, "a", &["read", "send"]);
        assert_eq!(
            user.json(files[0].0)["mcpServers"]["sealpoint"]["autoApprove"],
            json!(["a__read"])
        );
        assert_eq!(user.json(files[1].0)["mcpAllowlist"], json!(["a:send", "sealpoint:a__send"]));
    });

    let b = with(
        entry(&user, "b"),
        json!({"type": "local", "tools": ["read", "Send"], "env": {"API_TOKEN": SECRET}}),
    );
    let approval =
        |server: &str, tool: &str| json!({"kind": "mcp", "serverName": server, "toolName": tool});
    let files = [
        (".copilot/mcp-config.json", pretty(json!({"mcpServers": {"b": b}}))),
        (
            ".copilot/permissions-config.json",
            pretty(json!({"locations": {"/w": {"tool_approvals": [approval("b", "read")]}}})),
        ),
        (
            ".config/Code/User/settings.json",
            pretty(json!({"chat.tools.eligibleForAutoApproval": {"b/Send": false}})),
        ),
    ];
    round_trip(&user, "vscode", &files, |_| {
        offers(&user, "b", &["read", "send"]);
        assert_eq!(user.json(files[0].0)["mcpServers"]["sealpoint"]["tools"], json!(["*"]));
        assert!(user.json(".config/Code/User/mcp.json")["servers"]["sealpoint"].is_object());
        assert_eq!(
            user.json(files[1].0)["locations"]["/w"]["tool_approvals"][1],
            approval("sealpoint", "b__read")
        );
        assert!(user.read(files[2].0).contains("\"sealpoint/b__send\": false"));
    });
    user.runs(user.home.sp(&["doctor"])).exits(1).says("mcp-config.json has a plain token");
}

#[test]
fn no_client_loses_a_denial_or_a_question_to_another_or_to_a_rule_for_all_of_sealpoint() {
    let user = User::with_open_vault();
    let desktop = json!({"mcpServers": {"twin": entry(&user, "db")}});
    user.write(".config/Claude/claude_desktop_config.json", desktop.to_string());
    user.adopt(&["claude-desktop", "--yes"]).ok();
    user.write(".claude.json", json!({"mcpServers": {"db": entry(&user, "db")}}).to_string());
    let allowed = json!({"permissions": {"allow": ["mcp__sealpoint", "mcp__db__read"]}});
    user.write(".claude/settings.json", allowed.to_string());
    user.adopt(&["claude-code", "--yes"]).ok();
    let asked = json!(["mcp__sealpoint__db__send", "mcp__sealpoint__db__wipe"]);
    assert_eq!(user.json(".claude/settings.json")["permissions"]["ask"], asked);

    let config = json!({"mcp": {"db": opencode(&user, "db")}, "permission": {"db_wipe": "deny"}});
    user.write(OPENCODE, config.to_string());
    user.adopt(&["opencode", "--yes"])
        .ok()
        .says("db is already the action db")
        .says("so does twin");
    offers(&user, "db", &["read", "send"]);
    offers(&user, "twin", &["read", "send"]);
    // The action stays, and Sealpoint too, so its denial does.
    user.runs(user.home.owner(&["setup", "opencode", "--restore", "--action", "db", "--yes"])).ok();
    assert_eq!(user.json(OPENCODE)["permission"]["sealpoint_db__wipe"], "deny");
}

#[test]
fn a_server_stays_if_one_of_its_rules_can_not_be_carried_over() {
    let user = User::with_open_vault();
    let claude = json!({"mcpServers": {"db": entry(&user, "db")}}).to_string();
    for file in [".claude.json", "project/.mcp.json", ".gemini/settings.json"] {
        user.write(file, &claude);
    }
    user.write(OPENCODE, json!({"mcp": {"db": opencode(&user, "db")}}).to_string());
    user.write(".codex/config.toml", "[mcp_servers.db]\ncommand = 'sh'\n");
    let hook = r#"{"hooks": {"PreToolUse": [{"matcher": "mcp__db__.*"}]}}"#;
    let cases: [(&[&str], &str, &str, &str); 8] = [
        (&["claude-code"], ".claude/settings.json", hook, "can't rewrite"),
        (&["claude-code"], ".claude/settings.json", "{", "not valid JSON"),
        (
            &["claude-code"],
            ".claude/agents/a.md",
            "---\ndisallowedTools: mcp__db__wipe\n---\n",
            "can't rewrite",
        ),
        (
            &["vscode", "--project"],
            "project/.claude/settings.json",
            r#"{"disabledMcpjsonServers": ["db"]}"#,
            "switches it off",
        ),
        (
            &["opencode"],
            "project/.opencode/agents/a.md",
            "---\ntools:\n  db*: false\n---\n",
            "can't rewrite",
        ),
        (
            &["opencode"],
            "project/opencode.json",
            r#"{"mcp": {"db": {"enabled": false}}}"#,
            "switches it off",
        ),
        (
            &["codex"],
            "project/.codex/config.toml",
            "mcp_servers.db.disabled_tools = ['wipe']",
            "merges",
        ),
        (
            &["gemini"],
            ".gemini/mcp-server-enablement.json",
            r#"{"db": {"enabled": false}}"#,
            "switches it off",
        ),
    ];
    for (args, file, text, reason) in cases {
        user.write(file, text);
        user.adopt(args).ok().says("db stays").says(file).says(reason);
        std::fs::remove_file(user.path(file)).unwrap();
    }
}
