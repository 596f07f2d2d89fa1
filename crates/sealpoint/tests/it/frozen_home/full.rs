//! The sample `full-1`: its home, its backup and its export each open whole, and all in them works.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use sealpoint_testkit::{Agent, Home, Receiver, Request, Run, SSH_PASSWORD};
use serde_json::json;

use super::counterparts::{Console, Targets};
use super::{column, frozen, thawed};
use crate::passphrase::{adopt, recovering};
use crate::sdk::node;
use crate::vault::secrets;

const RECOVERY_CODE: &str = "3A86-J16V-R5HM-FF6N-V104-5ECE-YJKN-HF4K";
const ACTIONS: [&str; 9] =
    ["api", "bucket", "crm", "guarded", "inner", "jump", "local", "remote", "robot"];
const SECRETS: [&str; 9] = [
    "aws-id",
    "aws-key",
    "aws-session",
    "client-secret",
    "inner",
    "jump",
    "token",
    "touched",
    "unused",
];

#[test]
fn the_home_opens_whole_and_works() {
    assert_whole_and_working(&thawed("full-1/home"));
}

#[test]
fn the_backup_restores_whole_and_works() {
    let home = Home::empty();
    home.owner(&["restore"]).arg(frozen("full-1/backup")).ok();
    assert_whole_and_working(&home);
}

#[test]
fn the_home_stays_whole_across_a_recovery() {
    let home = thawed("full-1/home");
    recovering(&home, RECOVERY_CODE).ok();
    adopt(&home);
    assert_whole_and_working(&home);
}

#[test]
fn the_export_still_describes_the_home() {
    let home = thawed("full-1/home");
    home.owner(&["apply", "--check", "--prune"]).arg(frozen("full-1/export.toml")).ok();
}

/// An export carries no passkey, no login and no key, so the new vault does without those.
#[test]
fn the_export_sets_up_a_new_vault_that_works() {
    let home = Home::initialized();
    for (name, value) in [
        ("aws-id", "AKIDFROZENSAMPLE"),
        ("aws-key", "frozen-sample-signing-key"),
        ("aws-session", "frozen-sample-session"),
        ("client-secret", "frozen-client-secret"),
        ("inner", SSH_PASSWORD),
        ("jump", SSH_PASSWORD),
        ("token", "frozen-sample-token"),
        ("touched", "frozen-touched-token"),
    ] {
        home.set_secret(name, value);
    }
    let export = fs::read_to_string(frozen("full-1/export.toml")).unwrap();
    let export = export.replace("\"verify\"", "\"off\"").replace("verify = true", "verify = false");
    home.owner(&["apply", "-"]).stdin(export).ok();
    let actions = home.owner(&["action", "list", "--json"]).ok().json_lines();
    assert_eq!(column(&actions, "name"), json!(ACTIONS));

    let targets = Targets::start();
    home.unlock();
    assert_secrets_reach_their_targets(&mut home.agent(), &targets);
    home.stop();
}

fn assert_whole_and_working(home: &Home) {
    assert_whole(home);
    let targets = Targets::start();
    home.unlock();
    let console = Console::signed_in(home, &targets);
    let mut agent = home.agent();

    let call = agent.begin("http_request", json!({"action": "guarded", "path": "/"}));
    for kind in ["session", "call"] {
        let card = home.card(kind);
        assert_eq!(card["needs_passkey"], true);
        console.approve_by_touch(&card);
    }
    agent.answer(call).ok();
    assert_eq!(authorization(&targets.http, "/guarded/"), "Bearer frozen-touched-token");

    assert!(agent.call("crm__run", json!({})).text().contains("it ran"));
    let renewal = targets.http.wait_for("/token").text();
    assert!(renewal.contains("refresh_token=refresh-token-2"), "{renewal}");
    assert!(renewal.contains("client_id=registered"), "{renewal}");
    assert_eq!(authorization(&targets.http, "/mcp"), "Bearer access-token-3");

    assert_secrets_reach_their_targets(&mut agent, &targets);
    assert!(targets.jump.read("log").contains("Accepted publickey"));
    home.stop();
    let report = home.sp(&["audit", "verify", "--json"]).ok().json();
    assert_eq!(report["accepted_break_count"], 0);
}

fn assert_whole(home: &Home) {
    home.sp(&["audit", "verify"]).ok();
    assert_eq!(column(&secrets(home), "name"), json!(SECRETS));
    let actions = home.owner(&["action", "list", "--json"]).ok().json_lines();
    assert_eq!(column(&actions, "name"), json!(ACTIONS));
    home.owner(&["config", "get", "session-approval"]).ok().says("verify");
    home.owner(&["passkey", "list"]).ok().says("Blue key").says("http://localhost:29641");
    let calls = home.journal("activity");
    assert_eq!(calls.len(), 13);
    assert_eq!(calls[12]["approved_by"], "passkey");
    let shown = home.owner(&["journal", "show", "c-3d1c11d89f88775e-4", "--json"]).ok().json();
    assert_eq!(shown["recording"]["stdout"], "frozen\n");
}

fn assert_secrets_reach_their_targets(agent: &mut Agent, targets: &Targets) {
    let http = &targets.http;
    for action in ["api", "bucket", "robot"] {
        agent.http(json!({"action": action, "path": "/a"})).ok();
    }
    agent.http(json!({"action": "api", "path": "/admin/a"})).refused("not_allowed");
    assert_eq!(authorization(http, "/api/a"), "Bearer frozen-sample-token");
    assert_signed(&http.wait_for("/bucket/a"));
    let client = BASE64_STANDARD.encode("robot:frozen-client-secret");
    assert_eq!(authorization(http, "/robot-token"), format!("Basic {client}"));
    assert_eq!(authorization(http, "/robot/a"), "Bearer robot-access-token");

    assert!(agent.call("remote__run", json!({})).text().contains("it ran"));
    assert_eq!(authorization(http, "/remote/mcp"), "Bearer frozen-sample-token");
    // The server answers with its plain variable, and with `cksum` of its secret.
    assert_eq!(agent.call("local__run", json!({})).text(), "eu 2817787760 19");

    let through = agent.call("ssh_exec", json!({"action": "inner", "command": "echo again"}));
    assert_eq!(through.ok()["stdout"], "again\n");
    assert!(targets.inner.read("log").contains("Accepted password"));
    assert_eq!(targets.jump.connections(), 1);
}

#[track_caller]
fn authorization(receiver: &Receiver, target: &str) -> String {
    receiver.wait_for(target).header("authorization").unwrap().to_owned()
}

/// Prints the SigV4 signature of a canonical request.
const SIGN: &str = "
    const { createHash, createHmac } = require('node:crypto');
    const [secret, time, scope, request] = process.argv.slice(1);
    const mac = (key, text) => createHmac('sha256', key).update(text).digest();
    const text = ['AWS4-HMAC-SHA256', time, scope, createHash('sha256').update(request).digest('hex')];
    console.log(mac(scope.split('/').reduce(mac, `AWS4${secret}`), text.join('\\n')).toString('hex'));
";

fn assert_signed(request: &Request) {
    let header = |name: &str| request.header(name).unwrap();
    let part = |name: &str| {
        header("authorization").split([' ', ',']).find_map(|part| part.strip_prefix(name)).unwrap()
    };
    assert_eq!(header("x-amz-security-token"), "frozen-sample-session");
    let scope = part("Credential=AKIDFROZENSAMPLE/");
    assert!(scope.ends_with("/eu-west-1/s3/aws4_request"), "{scope}");
    let names = part("SignedHeaders=");
    let lines = names.split(';').map(|name| format!("{name}:{}\n", header(name)));
    let lines = lines.collect::<Vec<_>>().concat();
    let body = header("x-amz-content-sha256");
    let canonical = format!("GET\n{}\n\n{lines}\n{names}\n{body}", request.target);
    let words = ["-e", SIGN, "frozen-sample-signing-key", header("x-amz-date"), scope, &canonical];
    assert_eq!(Run::program(node()).args(&words).ok().stdout.trim(), part("Signature="));
}
