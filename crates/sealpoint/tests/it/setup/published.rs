//! Six published servers give the same tools and results before and after `sp setup --adopt`.

use std::fs;

use sealpoint_testkit::{Run, SECRET};
use serde_json::{Value, json};

use super::User;
use crate::sdk::{installed, node};

const COMMIT: &str =
    "git init -qb main && git add . && git commit -qm 'First commit' && echo more >> notes.txt";

/// Each server's name, its entry, and the calls to make.
fn servers(user: &User) -> Vec<(&'static str, Value, Value)> {
    let npm = |folder: &str, name: &str, args: &[&str]| {
        let script =
            format!("{folder}node_modules/@modelcontextprotocol/server-{name}/dist/index.js");
        let script = installed(&script).canonicalize().unwrap();
        json!({"command": node(), "args": ([&[script.to_str().unwrap()][..], args].concat())})
    };
    let pypi = |name: &str, args: &[&str]| {
        let program = installed(&format!("servers/.venv/bin/mcp-server-{name}"));
        json!({"command": program.canonicalize().unwrap(), "args": args})
    };
    let mut memory = npm("servers/", "memory", &[]);
    memory["env"] =
        json!({"MEMORY_FILE_PATH": user.path("project/memory.jsonl"), "API_TOKEN": SECRET});
    let entity = json!({"name": "Ada", "entityType": "person", "observations": ["likes tea"]});
    let thought = json!({"thought": "Begin", "thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": true});
    vec![
        (
            "files",
            // With no folder among its arguments, it has only the client's roots. It takes those
            // in while it already answers calls, so the first call waits for that.
            npm("servers/", "filesystem", &[]),
            json!([
                ["list_allowed_directories", {}, "project"],
                ["read_text_file", {"path": "notes.txt"}],
                ["write_file", {"path": "new.txt", "content": "grüß\n"}],
                ["read_text_file", {"path": "new.txt"}],
                ["read_text_file", {"path": user.path("outside.txt")}],
            ]),
        ),
        (
            "git",
            pypi("git", &["--repository", "."]),
            json!([
                ["git_status", {"repo_path": "."}],
                ["git_diff_unstaged", {"repo_path": "."}],
                ["git_show", {"repo_path": ".", "revision": "missing"}],
            ]),
        ),
        (
            "db",
            pypi("sqlite", &["--db-path", "./shop.db"]),
            json!([
                ["create_table", {"query": "CREATE TABLE orders (item TEXT, price REAL)"}],
                ["write_query", {"query": "INSERT INTO orders VALUES ('tea', 2.5)"}],
                ["read_query", {"query": "SELECT * FROM orders"}],
                ["read_query", {"query": "SELECT * FROM missing"}],
            ]),
        ),
        (
            "memory",
            memory,
            json!([["create_entities", {"entities": [entity]}], ["read_graph", {}]]),
        ),
        (
            "thinking",
            npm("servers/", "sequential-thinking", &[]),
            json!([["sequentialthinking", thought]]),
        ),
        (
            "all",
            npm("", "everything", &[]),
            json!([
                ["get-sum", {"a": 2, "b": 3}],
                ["get-tiny-image", {}],
                ["get-structured-content", {"location": "Chicago"}],
                ["get-resource-links", {"count": 2}],
                ["get-annotated-message", {"messageType": "error"}],
            ]),
        ),
    ]
}

/// What the SDK's client gets from each of `entries`, in a project that is made anew.
fn seen(user: &User, entries: Vec<Value>) -> Vec<Value> {
    let project = user.path("project");
    fs::remove_dir_all(&project).unwrap();
    user.write("project/notes.txt", "first\n");
    user.runs(Run::program("sh").args(&["-c", COMMIT])).ok();
    let client = Run::program(node()).arg(installed("compare.js")).arg(json!(entries).to_string());
    let seen = user.runs(client).ok().json_lines();
    assert!(project.join("shop.db").exists(), "{seen:?}");
    seen
}

/// What a model is told of a tool. Hints and `outputSchema` are withheld on purpose.
fn meaning(tool: &Value) -> Value {
    let mut properties = tool["inputSchema"]["properties"].clone();
    // Sealpoint spells out the type that an `anyOf` implies.
    for property in properties.as_object_mut().into_iter().flat_map(|it| it.values_mut()) {
        if property.get("anyOf").is_some() {
            property.as_object_mut().unwrap().shift_remove("type");
        }
    }
    json!([tool["title"], tool["description"], properties, tool["inputSchema"]["required"]])
}

#[test]
fn six_published_servers_give_the_same_tools_and_results_after_adoption() {
    let user = User::with_open_vault();
    user.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n");
    user.write("outside.txt", "not in the project");
    let servers = servers(&user);
    let with_calls = |entry: &Value, calls: &Value| {
        let mut entry = entry.clone();
        entry["calls"] = calls.clone();
        entry
    };
    let before =
        seen(&user, servers.iter().map(|(_, entry, calls)| with_calls(entry, calls)).collect());
    assert!(before[0]["results"][1].to_string().contains("more"), "{}", before[0]["results"]);

    let entries: Value = servers.iter().map(|(name, entry, _)| (*name, entry.clone())).collect();
    user.write(".claude.json", json!({"mcpServers": entries}).to_string());
    let report = user.adopt(&["claude-code", "--yes", "--json"]).ok().json();
    let left = user.json(".claude.json")["mcpServers"].take();
    assert!(left.as_object().unwrap().keys().eq(["sealpoint"]), "{report:#}");

    let renamed = servers.iter().flat_map(|(name, _, calls)| {
        let calls = calls.as_array().unwrap().iter();
        calls.map(move |call| {
            json!([format!("{name}__{}", call[0].as_str().unwrap()), call[1], call[2]])
        })
    });
    let after = seen(&user, vec![with_calls(&left["sealpoint"], &renamed.collect())]).remove(0);
    let mut results = after["results"].as_array().unwrap().iter();
    let mut differences = Vec::new();
    for ((name, _, calls), before) in servers.iter().zip(&before) {
        let prefix = format!("{name}__");
        let own_name =
            |tool: &Value| Some(tool["name"].as_str()?.strip_prefix(&prefix)?.to_owned());
        let mut now: Vec<_> =
            after["tools"].as_array().unwrap().iter().filter(|it| own_name(it).is_some()).collect();
        for tool in before["tools"].as_array().unwrap() {
            let at = now.iter().position(|it| own_name(it).as_deref() == tool["name"].as_str());
            let new = at.map(|at| now.remove(at));
            // The plan names a tool that runs only as a task, which no plain call can start.
            let is_task = tool["execution"]["taskSupport"] == "required";
            if !is_task && new.map(meaning) != Some(meaning(tool)) {
                differences.push(format!("{name}: {tool}\n  became {}", json!(new)));
            }
        }
        differences.extend(now.iter().map(|tool| format!("{name} gained {}", tool["name"])));
        for (call, old) in
            calls.as_array().unwrap().iter().zip(before["results"].as_array().unwrap())
        {
            let new = results.next().unwrap();
            let parts = |it: &Value| {
                json!([it["content"], it["structuredContent"], it["isError"] == true, it["thrown"]])
            };
            if parts(old) != parts(new) {
                differences.push(format!("{name}: {call} gave {old}\n  and then {new}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
