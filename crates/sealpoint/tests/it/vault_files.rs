//! The vault's files under damage, full disks and crashes.

use std::fs;

use sealpoint_testkit::{Home, Receiver, Run, SECRET, until};

use crate::vault::secret_names;

/// No file may grow past `blocks` of 512 bytes: a write that would is cut short, as on a full disk.
fn with_room_for(blocks: usize, command: Run) -> Run {
    command.under_shell(&format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$@""#))
}

#[test]
fn a_damaged_or_newer_vault_is_named_and_left_as_it_is() {
    let home = Home::fresh();
    home.set_secret("kept", SECRET);
    let path = home.dir().join("vault");
    let good = fs::read_to_string(&path).unwrap();
    for (bad, said) in [
        (String::new(), "damaged"),
        (good.chars().take(good.len() / 2).collect(), "damaged"),
        (good.replacen(r#""passes":3"#, r#""passes":2"#, 1), "damaged"),
        ("\0".repeat(good.len()), "damaged"),
        (good.replacen("sealpoint-vault 2", "sealpoint-vault 3", 1), "newer version"),
    ] {
        fs::write(&path, &bad).unwrap();
        home.owner(&["secret", "set", "more"]).stdin("x").exits(2).says(said);
        home.owner(&["unlock"]).exits(2).says(said);
        assert_eq!(fs::read_to_string(&path).unwrap(), bad);
    }
    fs::write(&path, good).unwrap();
    home.unlock();
    assert_eq!(secret_names(&home), ["kept"]);
}

#[test]
fn a_huge_file_or_a_pipe_in_the_vaults_place_is_refused() {
    let home = Home::initialized();
    let path = home.dir().join("vault");
    fs::File::options().write(true).open(&path).unwrap().set_len(8 << 30).unwrap();
    let list = || home.owner(&["secret", "list"]).under_shell(r#"ulimit -v 1000000; exec "$@""#);
    list().exits(2).says("larger");
    fs::remove_file(&path).unwrap();
    Run::program("mkfifo").arg(&path).ok();
    list().exits(2).says("not a regular file");
}

#[test]
fn a_lock_neither_needs_nor_overwrites_a_vault_damaged_while_open() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let path = home.dir().join("vault");
    let good = fs::read(&path).unwrap();
    fs::write(&path, "sealpoint-vault 3\n").unwrap();
    home.lock();
    home.agent().post("/locked").refused("vault_locked");
    home.stop();
    assert_eq!(fs::read(&path).unwrap(), b"sealpoint-vault 3\n");

    fs::write(&path, good).unwrap();
    home.unlock();
    home.agent().post("/").ok();
}

#[test]
fn a_full_disk_leaves_the_old_vault_whole() {
    let home = Home::initialized();
    home.set_secret("large", &"x".repeat(60_000));
    let before = fs::read(home.dir().join("vault")).unwrap();
    let set = home.owner(&["secret", "set", "more"]).stdin("x");
    with_room_for(before.len() / 512, set).exits(1).says("Nothing was changed");
    assert_eq!(fs::read(home.dir().join("vault")).unwrap(), before);
    assert!(!home.dir().join("vault.new").exists());
    home.set_secret("more", "x");
}

#[test]
fn wherever_the_disk_fills_the_status_tells_which_vault_is_there() {
    let home = Home::initialized();
    let mut kept = Vec::new();
    for blocks in (2..42).step_by(3) {
        let name = format!("s{blocks:02}");
        let set = with_room_for(blocks, home.owner(&["secret", "set", &name]).stdin("x"));
        if set.output().code == Some(0) {
            kept.push(name);
        }
    }
    home.unlock();
    assert_eq!(secret_names(&home), kept);
    home.sp(&["audit", "verify"]).ok();
    let events = home.journal("events");
    for name in kept {
        let change = format!("set secret {name}");
        assert!(events.iter().any(|event| event["changes"][0] == *change), "{name}");
    }
}

#[test]
fn an_init_that_runs_out_of_room_can_be_repeated() {
    let home = Home::empty();
    with_room_for(1, home.owner(&["init"])).exits(1);
    assert_eq!(fs::read_dir(home.dir()).unwrap().count(), 0);
    home.owner(&["init"]).ok();
    home.unlock();
}

#[test]
fn a_draft_left_by_a_crash_is_neither_read_nor_followed() {
    let home = Home::initialized();
    fs::write(home.scratch("bystander"), "untouched").unwrap();
    std::os::unix::fs::symlink(home.scratch("bystander"), home.dir().join("vault.new")).unwrap();
    home.set_secret("token", SECRET);
    assert_eq!(secret_names(&home), ["token"]);
    assert_eq!(fs::read(home.scratch("bystander")).unwrap(), b"untouched");
}

#[test]
fn a_lost_or_edited_manifest_grants_nothing_and_is_mended() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let path = home.dir().join("manifest.json");
    let good = fs::read_to_string(&path).unwrap();
    assert!(good.contains(r#""api""#) && !good.contains("token"), "{good}");
    for bad in [None, Some("{".to_owned()), Some(good.replace(r#""api""#, r#""planted""#))] {
        home.stop();
        bad.map_or_else(|| fs::remove_file(&path), |bad| fs::write(&path, bad)).unwrap();
        home.unlock();
        until("the manifest to be mended", || fs::read_to_string(&path).is_ok_and(|m| m == good));
    }
    let planted = serde_json::json!({"action": "planted", "path": "/"});
    home.agent().http(planted).refused("unknown_action");
}
