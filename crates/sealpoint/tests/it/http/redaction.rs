//! What is taken out of results and what is left alone, on every way that a call can take.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::{Home, Latch, Receiver, Reply, SECRET, mcp, until, with_tools};
use serde_json::{Value, json};

use super::curl;
use crate::sdk::installed;

const OTHER: &str = "zq7-Other-58c1d0e9b3a4";

/// What an application's `.env` holds.
const DOTENV: &str = r#"OTHER=zq7-Other-58c1d0e9b3a4
DATABASE_URL='postgresql://shop_admin:hunter2!x@db.example.com/orders'
ACCOUNT='{"project_id":"acme-prod-123456","client_email":"bot@example.com","token":"S3cr3tPw"}'
DB_PASSWORD=pässwörd-42
PIN=1234
DEBUG=true
DB_USER=postgres
NODE_ENV=production
S3_BUCKET=shop-uploads-2026
SITE=https://shop.example.com
"#;
const CREDENTIALS: &str = "zq7-Other-58c1d0e9b3a4 hunter2!x S3cr3tPw pässwörd-42";
const HARMLESS: &str = "41234 true postgres production shop-uploads-2026 https://shop.example.com \
                        shop_admin db.example.com orders acme-prod-123456 bot@example.com project_id";

fn import(home: &Home, dotenv: &str) {
    std::fs::write(home.scratch(".env"), dotenv).unwrap();
    home.owner(&["secret", "import"]).arg(home.scratch(".env")).ok();
}

fn both() -> String {
    format!("{CREDENTIALS} {HARMLESS}")
}

/// In a stream, stars make up an echo's length, and a short echo gets the start of the marker.
#[track_caller]
fn assert_only_credentials_went(said: &str) {
    let (gone, kept) = said.trim_end().split_at(said.find(" 41234").expect(said));
    assert_eq!(kept.trim_start(), HARMLESS);
    let markers = gone.split(' ').filter(|word| word.starts_with("[REDACTE"));
    assert_eq!(markers.count(), 4, "{said}");
}

#[test]
fn every_stored_credential_goes_from_a_reply_and_no_setting_does() {
    let receiver = Receiver::http().answering(|request| match request.target.as_str() {
        "/latin-1" => Reply::status(200).body(b"is p\xe4ssw\xf6rd-42".as_slice()),
        _ => Reply::text(&both()).header("X-Other", OTHER),
    });
    let home = Home::open(&receiver);
    import(&home, DOTENV);
    let result = home.agent().post("/").ok();
    assert_only_credentials_went(result["body"].as_str().unwrap());
    assert_eq!(result["headers"]["x-other"], "[REDACTED]");
    assert_only_credentials_went(&curl(&home, &receiver, "/").stdout);
    assert_eq!(home.agent().post("/latin-1").ok()["body"], "is [REDACTED]");

    // The owner has now said that this one is a credential.
    home.add_action("bucket", &receiver, &["--secret", "S3_BUCKET"]);
    let result = home.agent().http(json!({"action": "api", "path": "/"})).ok();
    assert!(!result["body"].as_str().unwrap().contains("shop-uploads"), "{result}");
}

#[test]
fn a_short_secret_leaves_replies_alone_but_for_its_basic_auth_form() {
    let receiver = Receiver::http().answering(|request| {
        let others = STANDARD.encode("bob:1234");
        Reply::json(&json!({"id": 41234, "sent": request.header("authorization"), "bob": others}))
    });
    let home = super::open_with(&receiver, &["--auth", "basic:ada"]);
    home.add_action("other", &receiver, &["--secret", "token", "--auth", "basic:bob"]);
    home.set_secret("token", "1234");
    let result = home.agent().http(json!({"action": "api", "path": "/"})).ok();
    assert_eq!(result["body"], r#"{"id":41234,"sent":"Basic [REDACTED]","bob":"[REDACTED]"}"#);
}

#[test]
fn json_stays_valid_where_a_number_or_an_object_is_an_echo() {
    let reply = json!({"n": 839_201_746_352_u64, "env": {"pin": "1234"}, "id": 7});
    let receiver = Receiver::http().answering(move |_| Reply::json(&reply));
    let home = Home::open(&receiver);
    home.set_secret("token", "839201746352");
    home.set_secret("settings", r#"{"pin":"1234"}"#);
    let expected = r#"{"n":"[REDACTED]","env":"[REDACTED]","id":7}"#;
    assert_eq!(home.agent().post("/").ok()["body"], expected);
    assert_eq!(curl(&home, &receiver, "/").stdout.replace('*', ""), expected);
}

#[test]
fn a_secret_that_is_stored_while_a_call_runs_goes_from_its_reply() {
    let latch = Latch::new();
    let reply = Reply::text(OTHER).after(&latch);
    let receiver = Receiver::http().answering(move |_| reply.clone());
    let home = super::open_with(&receiver, &["--timeout", "80s"]);
    let mut agent = home.agent();
    let call = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    home.set_secret("other", OTHER);
    latch.release();
    assert_eq!(agent.answer(call).ok()["body"], "[REDACTED]");
}

#[test]
fn the_journal_keeps_no_stored_secret_that_an_agent_wrote() {
    let receiver = Receiver::http();
    let home = super::open_with(&receiver, &["--deny", "* /denied/**"]);
    home.set_secret("other", OTHER);
    let mut agent = home.agent();
    // The last is cut by the row's own limit.
    for path in ["/sent/", "/denied/", "/../", &format!("/{}", "a".repeat(490))] {
        let answer = agent.post(&format!("{path}{OTHER}"));
        let row = home.row("activity", |row| row["call_id"] == answer.call_id());
        let target = row["target"].as_str().unwrap();
        assert!(target.contains("[REDACTED]") && !target.contains("zq7"), "{row}");
    }
    assert_eq!(receiver.paths()[0], format!("/sent/{OTHER}"));
}

#[test]
fn a_stream_does_not_wait_for_the_rest_of_a_chance_start() {
    // Neither reply ever ends.
    let receiver = Receiver::http().answering(|request| {
        let text = if request.target == "/chance" { "done 0000" } else { "is sp-test-4f9c" };
        Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{text}"))
    });
    let home = Home::open(&receiver);
    let many: String = (0..2000).map(|n| format!("KEY_{n}={n:04}-Kq2LmP0vRz7Y\n")).collect();
    many.lines().collect::<Vec<_>>().chunks(500).for_each(|some| import(&home, &some.join("\n")));
    let fetch = |path: &str| {
        with_tools(home.sp(&["run", "--", "curl", "-sN"])).arg(receiver.url() + path).spawn()
    };
    let echo = fetch("/echo");
    until("what precedes the echo", || echo.stdout().starts_with("is "));
    let chance = fetch("/chance");
    until("the whole message", || chance.stdout() == "done 0000");
    assert_eq!(echo.stdout(), "is ");
    home.lock();
}

#[test]
fn output_of_a_command_and_its_recording_lose_every_credential_and_a_cut_echo() {
    let (sshd, home) = crate::ssh::served(&[]);
    import(&home, DOTENV);
    std::fs::write(sshd.path("both"), both()).unwrap();
    let mut agent = home.agent();
    let whole = agent.call("ssh_exec", json!({"command": "cat both"}));
    assert_only_credentials_went(whole.ok()["stdout"].as_str().unwrap());

    let command = "head -c 12 both; while [ -e config ]; do sleep 0.05; done";
    let late = agent.call("ssh_exec", json!({"command": command, "timeout_s": 5}));
    late.failed("timeout", "unknown");
    assert_eq!(late.structured()["stdout"], "[REDACTED]");

    // Both the cap on `stderr` and that on recorded input fall 12 bytes into an echo.
    let command = "{ yes | head -c 1048564; cat both; } >&2";
    let stdin = format!("{}{OTHER}", "y\n".repeat(32_762));
    let capped = agent.call("ssh_exec", json!({"command": command, "stdin": stdin}));
    let end = json!({"call_id": capped.call_id(), "offset": capped.ok()["total_bytes"].as_u64().unwrap() - 12});
    assert_eq!(agent.call("read_result", end).ok()["stderr"], "y\n[REDACTED]");

    for answer in [whole, late, capped] {
        home.row("activity", |row| {
            row["call_id"] == answer.call_id() && !row["executed"].is_null()
        });
        let shown = home.owner(&["journal", "show", answer.call_id(), "--json"]).ok().text();
        assert!(
            shown.contains("[REDACTED]") && !shown.contains("zq7") && !shown.contains("hunter2")
        );
    }
}

#[test]
fn a_running_local_server_cannot_show_a_secret_that_was_stored_after_its_start() {
    let home = Home::open(&Receiver::http());
    let folder = home.scratch("server");
    std::fs::create_dir(&folder).unwrap();
    let tool = json!({"name": "work", "description": OTHER, "inputSchema": {"type": "object"}});
    std::fs::write(folder.join("tools.json"), json!([tool]).to_string()).unwrap();
    let add = home.owner(&["action", "add", "mcp", "up", "--plain-env", &format!("TOKEN={OTHER}")]);
    add.arg("--").arg(installed(".venv/bin/python")).arg(installed("counting.py")).arg(folder).ok();
    let mut agent = home.agent();
    let before = agent.call("up__work", json!({"do": "announce"})).ok();

    import(&home, DOTENV);
    let after = agent.call("up__work", json!({"say": both()})).ok();
    assert_eq!(before["pid"], after["pid"]);
    assert_only_credentials_went(after["arguments"]["say"].as_str().unwrap());
    let params =
        json!({"name": "up__work", "arguments": {"do": "hang"}, "_meta": {"progressToken": 1}});
    agent.send(&mcp::request("hangs", "tools/call", params));
    let report = agent.message(|message| message["method"] == "notifications/progress");
    assert_eq!(report["params"]["message"], "[REDACTED]");
    for (fault, said) in [("error", "bad [REDACTED]"), ("crash", "giving up on [REDACTED]")] {
        let answer = agent.call("up__work", json!({"do": fault}));
        assert!(answer.text().contains(said), "{answer:?}");
    }
}

#[test]
fn a_remote_servers_result_and_error_lose_every_credential() {
    let outcome = Arc::new(Mutex::new(("result", json!({"structuredContent": {"say": both()}}))));
    let scripted = Arc::clone(&outcome);
    let server = Receiver::http().answering(move |request| {
        let asked: Value = request.json();
        let (member, value) = match asked["method"].as_str().unwrap() {
            "initialize" => ("result", json!({"protocolVersion": "2025-06-18"})),
            "tools/list" => {
                ("result", json!({"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}))
            }
            "tools/call" => scripted.lock().unwrap().clone(),
            _ => return Reply::status(202),
        };
        Reply::json(&json!({"jsonrpc": "2.0", "id": asked["id"], member: value}))
    });
    let home = Home::open(&server);
    home.owner(&["action", "add", "mcp", "up", "--secret", "token", "--url", &server.url()]).ok();
    import(&home, DOTENV);
    let mut agent = home.agent();
    assert_only_credentials_went(agent.call("up__work", json!({})).ok()["say"].as_str().unwrap());
    *outcome.lock().unwrap() =
        ("error", json!({"code": 1, "message": format!("{SECRET} {OTHER}")}));
    assert!(agent.call("up__work", json!({})).text().contains("[REDACTED] [REDACTED]"));
}
