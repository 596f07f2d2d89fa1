//! Stored formats are for ever: a home that format 1 wrote must open in every version.
//!
//! Never write the sample again. A new format gets a new sample beside it.

mod counterparts;
mod full;

use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Receiver};
use serde_json::{Value, json};

use crate::passphrase::{adopt, recovering, saved};
use crate::quarantine::copy;
use crate::vault::secrets;

fn frozen(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen").join(name)
}

pub fn thawed(name: &str) -> Home {
    let home = Home::empty();
    copy(&frozen(name), home.dir());
    home
}

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn the_frozen_vault_still_holds_its_secrets_actions_and_settings() {
    let home = thawed("home-1");
    let secrets = secrets(&home);
    assert_eq!(column(&secrets, "name"), json!(["deploy.KEY", "token"]));
    assert_eq!(column(&secrets, "confirm"), json!([true, false]));
    assert_eq!(column(&secrets, "actions"), json!([["header"], ["basic", "bearer", "query"]]));
    let settings = home.owner(&["config", "get", "--json"]).ok().json_lines();
    for (key, value) in
        [("session-approval", "off"), ("approval-timeout", "40s"), ("auto-lock", "off")]
    {
        assert!(settings.contains(&json!({"key": key, "value": value})), "{settings:?}");
    }
    let shown = home.owner(&["action", "show", "header", "--json"]).ok();
    ["https://*.example.com/v2", "x-api-key", "GET,POST /repos/**", "* /admin/**", "POST /**"]
        .into_iter()
        .fold(shown, |shown, part| shown.says(part));
}

#[test]
fn the_frozen_log_still_verifies_and_reads() {
    let home = thawed("home-1");
    home.sp(&["audit", "verify"]).ok();
    let calls = home.journal("activity");
    assert_eq!(column(&calls, "decision"), json!(["allowed", "refused"]));
    assert_eq!(column(&calls, "code"), json!([null, "vault_locked"]));
    assert_eq!(home.journal("sessions").len(), 2);
    assert_eq!(home.journal("events")[0]["kind"], "init");
}

#[test]
fn the_frozen_home_unlocks_and_goes_on() {
    let (home, receiver) = (thawed("home-1"), Receiver::http());
    home.unlock();
    home.add_action("today", &receiver, &["--secret", "token"]);
    home.agent().http(json!({"action": "today", "path": "/"})).ok();
    assert_eq!(receiver.only().header("authorization"), Some("Bearer frozen-sample-token"));
    home.stop();
    home.sp(&["audit", "verify"]).ok();
}

/// Opens `backup-1`, and `home-1-restored`, which was made from it.
const RECOVERY_CODE: &str = "N2TK-8164-YJ50-M5N7-A0K1-V53K-KWVA-3JKE";

#[track_caller]
fn assert_holds_one_of_each_kind(home: &Home) {
    assert_eq!(column(&secrets(home), "name"), json!(["inner", "jump", "token"]));
    let actions = home.owner(&["action", "list", "--json"]).ok().json_lines();
    assert_eq!(column(&actions, "kind"), json!(["http", "ssh", "ssh", "mcp"]));
    assert_eq!(actions[3]["tools"][0]["name"], "work");
    home.owner(&["config", "get", "auto-lock"]).ok().says("3h");
    home.owner(&["trust", "list"]).ok().says("/usr/bin/true");
    let shown = home.owner(&["journal", "show", "c-0e843d4417bb22bb-1", "--json"]).ok().json();
    assert_eq!(shown["recording"]["stdout"], "frozen");
    let report = home.sp(&["audit", "verify", "--json"]).ok().json();
    assert_eq!((&report["restore_count"], &report["accepted_break_count"]), (&json!(1), &json!(0)));
    home.unlock();
}

#[test]
fn the_frozen_backup_still_restores() {
    let home = Home::empty();
    let code = saved(&home, "code", RECOVERY_CODE);
    home.sp(&["restore", "--check", "--recovery-code-file"]).arg(code).arg(frozen("backup-1")).ok();
    home.owner(&["restore"]).arg(frozen("backup-1")).ok();
    assert_holds_one_of_each_kind(&home);
}

#[test]
fn the_frozen_recovery_code_still_sets_a_passphrase_and_loses_nothing() {
    let home = thawed("home-1-restored");
    for _ in 0..2 {
        recovering(&home, RECOVERY_CODE).ok();
    }
    adopt(&home);
    assert_holds_one_of_each_kind(&home);
}
