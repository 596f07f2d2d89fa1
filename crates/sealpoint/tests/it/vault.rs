//! The owner's commands on the vault: `init`, `secret` and `config`, and the passphrase.

mod pasted;
mod typed;
mod values;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Run, SECRET};
use serde_json::{Value, json};

pub fn secrets(home: &Home) -> Vec<Value> {
    home.owner(&["secret", "list", "--json"]).ok().json_lines()
}

pub fn secret_names(home: &Home) -> Vec<String> {
    secrets(home).iter().map(|secret| secret["name"].as_str().unwrap().to_owned()).collect()
}

/// The regular files at or under `path`.
pub fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => path.is_file().then(|| path.to_owned()).into_iter().collect(),
    }
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn with_passphrase(home: &Home, bytes: &[u8], args: &[&str]) -> Run {
    fs::write(home.scratch("other"), bytes).unwrap();
    home.sp(args).arg("--passphrase-file").arg(home.scratch("other"))
}

#[test]
fn init_makes_a_private_home_whatever_the_umask() {
    let home = Home::empty_at("a folder/with spaces");
    fs::create_dir_all(home.dir()).unwrap();
    home.owner(&["init"]).under_shell(r#"umask 0; exec "$@""#).ok();
    assert_eq!(mode(home.dir()), 0o700);
    for file in files(home.dir()) {
        assert_eq!(mode(&file) & 0o077, 0, "{file:?}");
    }
    assert_eq!(home.journal("events")[0]["kind"], "init");
}

#[test]
fn init_never_overwrites_a_vault_even_a_damaged_one() {
    let home = Home::initialized();
    home.set_secret("kept", SECRET);
    home.owner(&["init"]).exits(1).says("already");
    assert_eq!(secret_names(&home), ["kept"]);

    fs::write(home.dir().join("vault"), "scraps").unwrap();
    home.owner(&["init"]).exits(1);
    assert_eq!(fs::read(home.dir().join("vault")).unwrap(), b"scraps");
}

#[test]
fn of_several_inits_at_once_one_succeeds() {
    let home = Home::empty();
    let mut inits: Vec<_> = (0..3).map(|_| home.owner(&["init"]).spawn()).collect();
    let mut codes: Vec<_> = inits.iter_mut().map(|init| init.wait().code.unwrap()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [0, 1, 1]);
    home.unlock();
}

#[test]
fn init_keeps_the_log_of_a_vault_that_was_removed() {
    let home = Home::initialized();
    fs::remove_file(home.dir().join("vault")).unwrap();
    home.owner(&["init"]).ok();
    let mut entries = fs::read_dir(home.dir()).unwrap().map(|entry| entry.unwrap().path());
    let aside = entries.find(|path| path.to_string_lossy().contains("audit.before-")).unwrap();
    home.sp(&["audit", "verify"]).arg(aside).ok();
    home.unlock();
}

#[test]
fn init_leaves_a_shared_folder_as_it_is() {
    let home = Home::empty();
    fs::create_dir(home.dir()).unwrap();
    fs::set_permissions(home.dir(), fs::Permissions::from_mode(0o1777)).unwrap();
    home.owner(&["init"]).exits(2).says("--home");
    assert_eq!(mode(home.dir()), 0o1777);
}

#[test]
fn the_default_home_follows_xdg_and_sp_home() {
    let home = Home::empty();
    let init = || Run::sp().arg("init").arg("--passphrase-file").arg(home.passphrase_file());
    init().env("HOME", home.scratch("user")).ok();
    init().env("HOME", home.scratch("user")).env("XDG_DATA_HOME", home.scratch("data")).ok();
    init()
        .env("HOME", home.scratch("user"))
        .env("SP_HOME", "own")
        .current_dir(home.scratch(""))
        .ok();
    for made in ["user/.local/share/sealpoint", "data/sealpoint", "own"] {
        assert!(home.scratch(made).join("vault").is_file(), "{made}");
    }
}

#[test]
fn a_typed_passphrase_is_asked_twice_and_never_shown() {
    let home = Home::empty();
    let mut slip = home.sp(&["init"]).in_terminal();
    slip.enter_hidden("choose", PASSPHRASE).enter_hidden("repeat", "something else");
    assert_eq!(slip.wait(), Some(2));
    assert!(!home.dir().join("vault").exists());

    let mut init = home.sp(&["init"]).in_terminal();
    init.enter_hidden("choose", PASSPHRASE).enter_hidden("repeat", PASSPHRASE);
    assert_eq!(init.wait(), Some(0));
    assert!(!init.screen().contains("herons"));
    assert!(secrets(&home).is_empty());
}

#[test]
fn a_passphrase_file_works_as_editors_and_pipes_give_it() {
    let home = Home::initialized();
    for saved in ["{}", "{}\r\n", "{}\n\n", "\u{feff}{}\r\n"] {
        with_passphrase(&home, saved.replace("{}", PASSPHRASE).as_bytes(), &["secret", "list"])
            .ok();
    }
    let padded = format!("{PASSPHRASE} \n");
    with_passphrase(&home, padded.as_bytes(), &["secret", "list"]).exits(1).says("with a space");
    let piped = home.sp(&["secret", "list", "--passphrase-file", "/dev/stdin"]);
    piped.stdin(PASSPHRASE).under_shell(r#"cat | "$@""#).ok();
}

#[test]
fn an_unusable_passphrase_source_is_named_and_creates_nothing() {
    let home = Home::empty();
    home.sp(&["init"]).stdin(PASSPHRASE).exits(2).says("--passphrase-file");
    home.sp(&["init", "--passphrase-file"]).arg(home.scratch("absent")).exits(2).says("absent");
    home.sp(&["init", "--passphrase-file", "/dev/zero"]).exits(2).says("too long");
    with_passphrase(&home, b"\r\n", &["init"]).exits(2).says("empty");
    with_passphrase(&home, b"\xff\xfea\0b\0", &["init"]).exits(2).says("UTF-16");
    assert!(!home.dir().join("vault").exists());
}

#[test]
fn a_wrong_passphrase_changes_nothing_and_is_journaled_in_every_state() {
    let home = Home::initialized();
    let attempt = || {
        let set = with_passphrase(&home, b"a guess", &["secret", "set", "planted"]);
        set.stdin("x").exits(1).says("wrong passphrase");
    };
    attempt();
    home.unlock();
    attempt();
    home.lock();
    attempt();
    home.stop();
    assert!(secrets(&home).is_empty());
    let events = home.journal("events");
    let failed = events.iter().filter(|event| event["kind"] == "failed_unlock");
    assert_eq!(failed.map(|event| &event["command"]).collect::<Vec<_>>(), ["secret set"; 3]);
}

#[test]
fn a_command_without_a_vault_points_to_init() {
    Home::empty().owner(&["secret", "list"]).exits(2).says("sp init");
}

#[test]
fn changes_work_in_every_state_and_never_open_the_gate() {
    let home = Home::initialized();
    home.set_secret("stopped", "1");
    assert_eq!(home.state(), "stopped");
    home.unlock();
    home.set_secret("open", "2");
    home.lock();
    home.set_secret("locked", "3");
    assert_eq!(home.state(), "locked");
    home.stop();
    assert_eq!(secret_names(&home), ["locked", "open", "stopped"]);
    let events = home.journal("events");
    let changes = events.iter().filter_map(|event| event["changes"][0].as_str());
    let expected = ["set secret stopped", "set secret open", "set secret locked"];
    assert_eq!(changes.collect::<Vec<_>>(), expected);
}

#[test]
fn changes_made_at_once_are_all_kept() {
    let home = Home::initialized();
    for names in [["a", "b", "c"], ["d", "e", "f"]] {
        let sets = names.map(|name| home.owner(&["secret", "set", name]).stdin("x").spawn());
        for mut set in sets {
            set.wait().exits(0);
        }
        home.unlock();
    }
    assert_eq!(secret_names(&home), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
fn a_piped_or_typed_value_arrives_exactly() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let mut sent = |path: &str| {
        agent.post(path).ok();
        receiver.wait_for(path).header("authorization").unwrap().to_owned()
    };
    home.set_secret("token", "from-echo\n");
    assert_eq!(sent("/echo"), "Bearer from-echo");
    home.set_secret("token", "\u{feff}from-notepad\r\n");
    assert_eq!(sent("/notepad"), "Bearer from-notepad");

    let mut typing = home.sp(&["secret", "set", "token"]).in_terminal();
    typing.enter_hidden("passphrase", PASSPHRASE).enter_hidden("token", "from-the-keyboard");
    assert_eq!(typing.wait(), Some(0));
    assert!(!typing.screen().contains("keyboard"));
    assert_eq!(sent("/typed"), "Bearer from-the-keyboard");
}

#[test]
fn a_pasted_pem_block_is_read_to_its_end() {
    let home = Home::initialized();
    let set = home.owner(&["secret", "set", "key"]);
    let mut pasting = set.under_shell(r#""$@"; read -r next; echo "next: $next""#).in_terminal();
    pasting.enter_hidden("key", "-----BEGIN KEY-----\nc2VjcmV0\n-----END KEY-----");
    pasting.expect("stored").press("ls\n").expect("next: ls");
    assert!(!pasting.screen().contains("c2VjcmV0"));
}

#[test]
fn an_unusable_value_is_refused_and_the_old_one_stays() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let set = || home.owner(&["secret", "set", "token"]);
    set().stdin("\n").exits(2).says("empty");
    set().stdin("two\nlines").exits(2).says("api");
    set().stdin("x".repeat(64 * 1024 + 1)).exits(2).says("64 KiB");
    set().under_shell(r#"exec "$@" < /dev/zero"#).exits(2).says("64 KiB");
    assert!(!set().arg("in-the-arguments").exits(2).text().contains("in-the-arguments"));
    home.owner(&["secret", "set", "../up"]).stdin("x").exits(2);
    home.set_secret("longest", &format!("{}\r\n", "x".repeat(64 * 1024)));

    home.agent().post("/").ok();
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {SECRET}"));
}

#[test]
fn a_new_value_keeps_confirm_until_told_otherwise() {
    let home = Home::initialized();
    for (flags, confirm) in [(&["--confirm"][..], true), (&[], true), (&["--no-confirm"], false)] {
        home.owner(&["secret", "set", "key"]).args(flags).stdin("x").ok();
        assert_eq!(secrets(&home)[0]["confirm"], confirm, "{flags:?}");
    }
}

#[test]
fn an_action_whose_secret_was_removed_sends_nothing_until_it_is_back() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    assert_eq!(secrets(&home)[0]["actions"], json!(["api"]));
    home.owner(&["secret", "rm", "token"]).ok().says("api");
    home.owner(&["secret", "rm", "token"]).exits(2).says("no secret");

    let mut agent = home.agent();
    let refused = agent.post("/without");
    assert_eq!(refused.structured()["error"]["executed"], "no");
    assert!(refused.text().contains("sp secret set token"), "{}", refused.text());
    home.set_secret("token", "renewed");
    agent.post("/with").ok();
    assert_eq!(receiver.paths(), ["/with"]);
}

#[test]
fn no_file_and_no_listing_holds_a_value_or_the_passphrase() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/").ok();
    home.stop();
    let stored = files(home.dir()).into_iter().map(|file| fs::read(file).unwrap());
    let mut texts: Vec<_> = stored.map(|bytes| String::from_utf8_lossy(&bytes).into()).collect();
    for listing in [&["secret", "list"][..], &["secret", "list", "--json"], &["journal", "events"]]
    {
        texts.push(home.owner(listing).ok().text());
    }
    for text in texts {
        assert!(!text.contains(SECRET) && !text.contains(PASSPHRASE), "{text}");
    }
}

#[test]
fn settings_start_at_their_defaults_and_keep_what_is_set() {
    let home = Home::initialized();
    let all = home.owner(&["config", "get", "--json"]).ok().json_lines();
    for (key, value) in [
        ("session-approval", "ask"),
        ("approval-timeout", "50s"),
        ("auto-lock", "8h"),
        ("outbound-proxy", "off"),
        ("notify-url", "off"),
        ("notify-format", "ntfy"),
    ] {
        assert!(all.contains(&json!({"key": key, "value": value})), "{all:?}");
    }
    home.configure("auto-lock", "1h30m");
    for (key, wrong) in [("auto-lock", "soon"), ("auto-lock", "-5"), ("colour", "red")] {
        home.owner(&["config", "set", key, wrong]).exits(2);
    }
    assert_eq!(home.owner(&["config", "get", "auto-lock"]).ok().stdout, "90m\n");
}
