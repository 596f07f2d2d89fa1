//! Servers that others wrote: the reference server, and one on the official Python SDK.

use sealpoint_testkit::{Agent, Home, Run, Running, SECRET, binary, eventually};
use serde_json::json;

use super::{follow, names, open_home};
use crate::sdk::{self, installed, node};

const EVERYTHING: &str = "node_modules/@modelcontextprotocol/server-everything/dist";

/// Has the reference server listen on loopback alone, on a free port that it prints.
const ON_LOOPBACK: &str = "
    const { prototype } = require('net').Server, { listen } = prototype;
    prototype.listen = function () {
        return listen.call(this, 0, '127.0.0.1', () => console.log(this.address().port));
    };
    import(process.argv[1]);";

fn add_local(home: &Home) -> Run {
    home.owner(&["action", "add", "mcp", "up", "--env", "TOKEN=token", "--"])
}

fn add_remote(home: &Home, server: Run) -> Running {
    let server = server.spawn();
    let port: u16 = eventually("a port", || server.stdout().lines().find_map(|l| l.parse().ok()));
    let url = format!("http://127.0.0.1:{port}/mcp");
    home.owner(&["action", "add", "mcp", "up", "--url", &url, "--secret", "token"]).ok();
    server
}

fn everything_works(home: &Home) {
    let mut agent = home.agent();
    assert!(names(&mut agent).contains(&"up__get-sum".to_owned()));
    assert_eq!(agent.call("up__echo", json!({"message": SECRET})).text(), "Echo: [REDACTED]");
    let image = agent.call("up__get-tiny-image", json!({})).0["result"]["content"][1].take();
    assert!(image["type"] == "image" && image["data"].as_str().unwrap().starts_with("iVBOR"));
    let weather = agent.call("up__get-structured-content", json!({"location": "Chicago"})).ok();
    assert!(weather["temperature"].is_number(), "{weather}");
    assert_eq!(agent.call("up__get-sum", json!({"a": "one"})).0["result"]["isError"], true);

    let long = json!({"duration": 0.2, "steps": 2});
    let report = follow(&mut agent, "up__trigger-long-running-operation", long);
    assert_eq!(report, json!({"progressToken": "p", "progress": 1, "total": 2}));
    assert!(agent.answer("followed").text().contains("completed"));
    home.owner(&["action", "refresh", "up"]).ok().says("as pinned");
}

#[test]
fn reference_server_works_over_stdio() {
    let home = open_home();
    add_local(&home).arg(node()).arg(installed(EVERYTHING).join("index.js")).arg("stdio").ok();
    everything_works(&home);
    let environment = home.owner(&["action", "test", "up", "get-env"]).ok().says("[REDACTED]");
    assert!(!environment.text().contains(SECRET));
}

#[test]
fn reference_server_works_over_http() {
    let (home, script) = (open_home(), installed(EVERYTHING).join("transports/streamableHttp.js"));
    let _server = add_remote(&home, Run::program(node()).args(&["-e", ON_LOOPBACK]).arg(script));
    everything_works(&home);
}

fn python_server_works(home: &Home) {
    let mut agent = home.agent();
    assert_eq!(names(&mut agent), ["up__add", "up__picture", "up__fail"]);
    assert_eq!(follow(&mut agent, "up__add", json!({"a": 2, "b": 3}))["message"], "half way");
    assert_eq!(agent.answer("followed").ok(), json!({"total": 5}));
    let picture = agent.request("tools/call", json!({"name": "up__picture"}));
    assert_eq!(picture["result"]["content"][0]["mimeType"], "image/png");
    let failed = agent.call("up__fail", json!({})).0;
    assert!(failed["result"]["isError"] == true && !failed.to_string().contains(SECRET));
}

#[test]
fn python_sdk_server_works_over_http() {
    let (home, python) = (open_home(), Run::program(installed(".venv/bin/python")));
    let _server = add_remote(&home, python.arg(installed("server.py")).arg("http"));
    python_server_works(&home);
}

#[test]
fn python_sdk_server_works_over_stdio_also_for_clients_that_check_results() {
    let home = open_home();
    add_local(&home).arg(installed(".venv/bin/python")).arg(installed("server.py")).ok();
    python_server_works(&home);
    for client in [sdk::typescript("v1"), sdk::typescript("auto"), sdk::python("auto")] {
        home.unlock();
        let shim = client.arg(binary()).args(&["mcp", "--home"]).arg(home.dir());
        let mut agent = Agent::on_pipes(shim);
        assert!(agent.reply("ready")["tools"].as_array().unwrap().contains(&json!("up__add")));
        assert_eq!(agent.call("up__add", json!({"a": 1})).ok(), json!({"total": 1}));
        home.lock();
        agent.call("up__add", json!({"a": 1})).refused("vault_locked");
    }
}

#[test]
fn python_sdk_server_that_redirects_and_closes_its_streams_runs_each_call_once() {
    let (home, python) = (open_home(), Run::program(installed(".venv/bin/python")));
    let _server = add_remote(&home, python.arg(installed("server.py")).arg("polling"));
    let mut agent = home.agent();
    for count in ["1", "2"] {
        assert_eq!(agent.call("up__count", json!({})).text(), count);
    }
}
