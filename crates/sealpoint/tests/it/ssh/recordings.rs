//! Each command's recording: shown, exported, tied to its row, and pruned.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Run, SECRET};
use serde_json::{Value, json};

use super::served;
use crate::quarantine::copy;

/// Runs a command, and returns its id once its outcome is in the log.
fn record(home: &Home, command: &str, stdin: &str) -> String {
    let answer = home.agent().call("ssh_exec", json!({"command": command, "stdin": stdin}));
    answer.ok();
    home.row("activity", |row| row["call_id"] == answer.call_id() && row["executed"] == "yes");
    answer.call_id().to_owned()
}

fn file(home: &Home, id: &str) -> PathBuf {
    home.dir().join(format!("recordings/{id}.rec"))
}

fn show(home: &Home, id: &str) -> Run {
    home.owner(&["journal", "show", id])
}

/// The text of an asciicast's events of one kind.
fn played(cast: &[Value], kind: &str) -> String {
    cast.iter().filter(|event| event[1] == kind).map(|event| event[2].as_str().unwrap()).collect()
}

#[test]
fn show_prints_a_call_in_full_from_an_encrypted_file_that_its_row_names() {
    let (_sshd, home) = served(&[]);
    let command = format!("tr a-z A-Z; echo grumble >&2; exit 7 # {}", "long ".repeat(200));
    let id = record(&home, &command, "quiet words\n");
    home.stop();
    show(&home, &id).ok().says(&command).says("QUIET WORDS").says("grumble");
    let shown = show(&home, &id).arg("--json").ok().json();
    let expected = json!({
        "command": command, "exit_code": 7, "signal": null, "omitted_bytes": 0,
        "omitted": {"stdin": 0, "stdout": 0, "stderr": 0},
        "stdin": "quiet words\n", "stdout": "QUIET WORDS\n", "stderr": "grumble\n",
    });
    assert_eq!(shown["recording"], expected);
    let digest = Run::program("sha256sum").arg(file(&home, &id)).ok().stdout;
    assert_eq!(shown["recording_sha256"], digest.split(' ').next().unwrap());
    assert!(!String::from_utf8_lossy(&fs::read(file(&home, &id)).unwrap()).contains("grumble"));
    home.sp(&["journal", "show", &id]).exits(2);
    show(&home, "c-none").exits(1).says("no call");
}

#[test]
fn asciicast_keeps_the_order_and_no_control_character() {
    let (_sshd, home) = served(&[]);
    let id =
        record(&home, r"cat; printf '\303'; sleep 0.2; printf '\251\033]0;title\007\n'", "a\n");
    let cast = show(&home, &id).arg("--asciicast").ok().json_lines();
    assert_eq!(cast[0]["version"], 2);
    assert!(cast[1..].is_sorted_by_key(|event| event[0].as_f64().unwrap()));
    assert_eq!(played(&cast, "i"), "a\r\n");
    let output = played(&cast, "o");
    assert!(output.starts_with("a\r\né") && output.contains("title"), "{output:?}");
    for text in [output, show(&home, &id).ok().text()] {
        assert!(!text.contains(['\x1b', '\x07']));
    }
}

#[test]
fn changed_or_swapped_recording_is_detected() {
    let (_sshd, home) = served(&[]);
    let ids = ["echo one", "echo two"].map(|command| record(&home, command, ""));
    let mut flipped = fs::read(file(&home, &ids[0])).unwrap();
    flipped[40] ^= 1;
    for bytes in [flipped, fs::read(file(&home, &ids[1])).unwrap(), Vec::new()] {
        fs::write(file(&home, &ids[0]), bytes).unwrap();
        show(&home, &ids[0]).exits(1).says("changed or damaged");
        assert!(show(&home, &ids[0]).arg("--asciicast").exits(1).stdout.is_empty());
    }
}

#[test]
fn recording_is_capped_names_the_stream_that_was_cut_and_keeps_the_last_error() {
    let (_sshd, home) = served(&[]);
    let id = record(&home, "yes | head -c 3000000; sleep 0.5; echo disk full >&2", "");
    let recording = show(&home, &id).arg("--json").ok().json()["recording"].take();
    let cut = 3_000_000 - (1 << 20);
    assert_eq!(recording["stdout"].as_str().unwrap().len(), 1 << 20);
    assert_eq!(recording["stderr"], "disk full\n");
    assert_eq!(recording["omitted_bytes"], cut);
    assert_eq!(recording["omitted"], json!({"stdin": 0, "stdout": cut, "stderr": 0}));
    show(&home, &id).ok().says(&format!("{cut} bytes of stdout\n"));
}

#[test]
fn flood_of_errors_keeps_its_end_and_no_part_of_a_secret() {
    let (_sshd, home) = served(&[]);
    home.set_secret("token", SECRET);
    let id = record(&home, r#"yes "$(cat)" | head -n 100000 >&2; echo disk full >&2"#, SECRET);
    let recording = show(&home, &id).arg("--json").ok().json()["recording"].take();
    let (_, end) = recording["stderr"].as_str().unwrap().split_once("not recorded]\n").unwrap();
    assert_eq!(end.replace("[REDACTED]\n", "").trim(), "disk full");
    assert!(recording["omitted"]["stderr"].as_u64().unwrap() > 1 << 20);
    let cast = show(&home, &id).arg("--asciicast").ok().json_lines();
    assert!(played(&cast, "o").ends_with("disk full\r\n"));
}

#[test]
fn command_of_several_lines_is_drawn_as_lines_behind_a_bar() {
    let (_sshd, home) = served(&["--confirm", "*"]);
    let (tmux, mut agent) = (crate::terminal::console(&home), home.agent());
    let call = agent.begin("ssh_exec", json!({"command": "echo one\necho two"}));
    let card = home.card("call");
    home.sp(&["approvals"]).ok().says("  | | echo one\n  | | echo two\n");
    tmux.expect("┃ │ | echo one ").expect("┃ │ | echo two ");
    home.approve(&card);
    let id = agent.answer(call).call_id().to_owned();
    home.row("activity", |row| row["executed"] == "yes");
    show(&home, &id).ok().says("command\n  | echo one\n  | echo two\n");
    tmux.expect_no("is gone")
        .press("Down")
        .expect("Call       echo one ")
        .expect("│            echo two ");
}

#[test]
fn pruning_removes_old_recordings_and_leaves_the_chain_intact() {
    let (_sshd, home) = served(&[]);
    let [old, new] = ["echo old", "echo new"].map(|command| record(&home, command, ""));
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(40 * 86_400);
    fs::File::open(file(&home, &old)).unwrap().set_modified(long_ago).unwrap();
    let prune = || home.owner(&["journal", "prune", "--json"]);
    prune().exits(2);
    // A filter that was ignored would remove more than was asked.
    prune().args(&["--until", "1s", "--session", "s-other"]).exits(2);
    assert_eq!(prune().args(&["--until", "30d"]).ok().json()["recordings"], 1);
    show(&home, &old).ok().says("echo old").says("pruned by the owner");
    let row = home.row("events", |row| row["kind"] == "recordings_removed");
    assert_eq!(json!([row["cause"], row["calls"]]), json!(["pruned", [old]]));
    assert_eq!(show(&home, &new).arg("--json").ok().json()["recording"]["stdout"], "new\n");
    home.stop();
    home.sp(&["audit", "verify"]).ok();
}

fn fate(home: &Home, id: &str) -> Value {
    show(home, id).arg("--json").ok().json()["recording"]["cause"].take()
}

#[test]
fn evicted_recording_leaves_a_row_and_is_told_from_a_deleted_one() {
    let (_sshd, home) = served(&[]);
    let [old, deleted] = ["echo old", "echo deleted"].map(|command| record(&home, command, ""));
    fs::remove_file(file(&home, &deleted)).unwrap();
    home.stop();
    fs::File::create(file(&home, "c-large")).unwrap().set_len((1 << 30) - 4096).unwrap();
    home.unlock();
    let new = record(&home, "echo new", "");

    assert!(!file(&home, &old).exists());
    let row = home.row("events", |row| row["kind"] == "recordings_removed");
    assert_eq!(json!([row["cause"], row["calls"]]), json!(["evicted", [old]]));
    let fates = [&old, &deleted, &new].map(|id| fate(&home, id));
    assert_eq!(json!(fates), json!(["evicted", "missing", null]));
    show(&home, &deleted).ok().says("no row says");
}

#[test]
fn recording_that_cannot_be_stored_or_is_cut_short_is_told_in_its_row() {
    let (_sshd, home) = served(&[]);
    fs::write(home.dir().join("recordings"), "in the way").unwrap();
    let id = record(&home, "echo lost", "");
    assert_eq!(fate(&home, &id), "lost");
    let why = home.journal("activity")[0]["recording_lost"].clone();
    assert!(why.as_str().unwrap().contains("Not a directory"), "{why}");

    let mut agent = home.agent();
    agent.begin("ssh_exec", json!({"command": "sleep 30"}));
    let row = home.row("activity", |row| row["target"] == "sleep 30");
    home.daemon().kill();
    assert_eq!(fate(&home, row["call_id"].as_str().unwrap()), "unfinished");
}

/// Never write the sample again. A new format gets a new sample beside it.
#[test]
fn frozen_ssh_actions_and_recording_still_read() {
    let home = Home::empty();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/home-1-ssh"), home.dir());
    home.sp(&["audit", "verify"]).ok();
    home.owner(&["action", "show", "inner"]).ok().says("ssh-ed25519 ").says("via         jump");
    let row = home.journal("activity").remove(0);
    let shown = show(&home, row["call_id"].as_str().unwrap()).arg("--json").ok().json();
    let expected = json!({
        "command": "cat; echo err >&2; exit 3", "exit_code": 3, "signal": null,
        "omitted_bytes": 0, "omitted": null,
        "stdin": "frozen", "stdout": "frozen", "stderr": "err\n",
    });
    assert_eq!(shown["recording"], expected);
}
