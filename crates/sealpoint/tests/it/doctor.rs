//! `sp doctor` finds each fault, and its advice mends it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use sealpoint_testkit::{Home, Run, SECRET};
use serde_json::{Value, json};

use crate::setup::User;

fn doctor(user: &User) -> Run {
    user.runs(user.home.sp(&["doctor"]))
}

/// Each problem of one kind, with its fix.
fn problems(user: &User, kind: &str) -> Vec<String> {
    let output = doctor(user).arg("--json").output();
    assert!(!output.text().contains(SECRET));
    let report = output.json();
    output.exits((report["ok"] == false).into());
    let wanted = |check: &&Value| check["check"] == kind && check["status"] == "problem";
    let checks = report["checks"].as_array().unwrap().iter().filter(wanted);
    checks.map(|it| [&it["message"], &it["fix"]].map(|it| it.as_str().unwrap()).join(" ")).collect()
}

#[track_caller]
fn finds(user: &User, kind: &str, expected: &[&str]) {
    let found = problems(user, kind);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    assert!(expected.iter().all(|text| found.iter().any(|it| it.contains(text))), "{found:#?}");
}

#[test]
fn a_sound_set_up_passes_open_or_locked_and_a_stopped_one_does_not() {
    let user = User::of(Home::empty());
    doctor(&user).exits(1).says("no vault").says("sp up");
    assert!(!user.home.dir().exists());
    user.home.owner(&["init"]).ok();
    finds(&user, "daemon", &["stopped"]);
    user.home.unlock();
    user.setup(&["codex"]).ok();
    doctor(&user).ok().says("starts Sealpoint on this home").says("nothing wrong");
    user.home.lock();
    doctor(&user).ok().says("locked");
}

#[test]
fn wide_permissions_are_found_and_the_advice_can_be_pasted() {
    let user = User::of(Home::empty_at("it's home"));
    user.home.owner(&["init"]).ok();
    fs::set_permissions(user.home.dir(), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(user.home.dir().join("vault"), Permissions::from_mode(0o644)).unwrap();
    finds(&user, "permissions", &["chmod 700", "chmod 600"]);
    for problem in problems(&user, "permissions") {
        user.runs(Run::program("sh").args(&["-c", problem.split('`').nth(1).unwrap()])).ok();
    }
    finds(&user, "permissions", &[]);
}

#[test]
fn a_client_with_a_missing_binary_another_home_or_a_broken_file_is_found() {
    let user = User::of(Home::empty());
    let gone = json!({"command": "/gone/sp", "args": ["mcp", "--home", user.home.dir()]});
    user.write(".cursor/mcp.json", json!({"mcpServers": {"sealpoint": gone}}).to_string());
    user.runs(Run::sp().args(&["setup", "codex", "--project", "--home"]).arg(user.path("other")))
        .ok();
    user.write(".gemini/settings.json", "{");
    finds(&user, "client", &["/gone/sp", "`sp setup codex --project`", "not valid JSON"]);
    user.setup(&["cursor"]).ok();
    user.setup(&["codex", "--project"]).ok();
    finds(&user, "client", &["not valid JSON"]);
}

#[test]
fn plain_tokens_are_named_and_never_shown() {
    let user = User::of(Home::empty());
    let servers = json!({
        "a": {"command": "a", "env": {"API_KEY": SECRET, "REGION": "north"}},
        "b": {"command": "b", "args": ["--token", SECRET]},
        "c": {"command": "c", "env": {"API_KEY": "${API_KEY}"}},
    });
    user.write(".claude.json", json!({"projects": {"/p": {"mcpServers": servers}}}).to_string());
    user.write("project/.env", format!("\u{feff}export DB_PASSWORD=\"{SECRET}\"\r\nPORT=1\r\n"));
    finds(&user, "tokens", &["\"API_KEY\". Run", "argument 2", ": DB_PASSWORD."]);
}

#[test]
fn passphrase_files_are_found_by_name_and_by_use() {
    let user = User::of(Home::empty());
    user.write("project/passphrase.rs", "fn main() {}");
    user.write(".bashrc", "alias open='sp unlock --passphrase-file ~/keys/open'\n");
    finds(&user, "passphrase", &[]);
    user.write("keys/open", SECRET);
    user.write(".sp-passphrase", SECRET);
    finds(&user, "passphrase", &["keys/open", ".sp-passphrase"]);
}

#[test]
fn a_system_without_user_namespaces_is_found() {
    let user = User::of(Home::empty());
    finds(&user, "kernel", &[]);
    // The limit holds only inside the namespace that this makes.
    let script = r#"exec unshare --map-root-user sh -c \
        'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"' sh "$@""#;
    doctor(&user).under_shell(script).exits(1).says("`sp run --sandbox` won't start");
}
