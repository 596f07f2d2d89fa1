//! Output that can't be written: the exit status tells whether the change was made, and a recovery
//! code that nobody could see takes no effect.

use std::fs::File;
use std::process::Stdio;

use sealpoint_testkit::{Home, Output, Receiver, Run};
use serde_json::Value;

use crate::passphrase::{adopt, changing, recovering, saved, with_code};
use crate::vault::secret_names;

fn onto_a_full_disk(command: Run) -> Output {
    command.spawn_on(Stdio::null(), File::create("/dev/full").unwrap()).wait()
}

fn into_a_closed_pipe(command: Run) -> Output {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    command.spawn_on(Stdio::null(), writer).wait()
}

const LOSSES: [fn(Run) -> Output; 2] = [onto_a_full_disk, into_a_closed_pipe];

#[test]
fn no_vault_is_made_whose_recovery_code_could_not_be_written() {
    let home = Home::empty();
    for lost in LOSSES {
        for words in [&["init"][..], &["init", "--json"], &["up"]] {
            lost(home.owner(words)).exits(2).says("could not be written");
            assert_eq!(home.status()["has_vault"], false);
        }
    }
    let discarded = home.owner(&["init"]).under_shell(r#"exec "$@" >/dev/null"#);
    discarded.ok().says("--new-recovery-code");
}

#[test]
fn the_old_recovery_code_stays_unless_the_new_one_was_written() {
    let (home, code) = with_code();
    let renewing = || home.owner(&["passphrase", "--new-recovery-code"]);
    for lost in LOSSES {
        lost(renewing()).exits(2).says("Nothing was changed");
        lost(changing(&home).args(&["--new-recovery-code", "--json"])).exits(2);
    }
    for nowhere in [r#"exec "$@" >/dev/null"#, r#"exec "$@" >&-"#] {
        renewing().under_shell(nowhere).exits(2).says("nobody would see");
    }
    assert!(secret_names(&home).is_empty(), "the old passphrase still opens the vault");
    recovering(&home, &code).ok();
}

#[test]
fn a_code_that_was_shown_for_a_change_that_failed_is_not_called_good() {
    let (home, code) = with_code();
    std::fs::create_dir(home.dir().join("vault.new")).unwrap();
    let failed = changing(&home).args(&["--new-recovery-code", "--json"]).exits(1);
    let said = failed.says("keep the old recovery code").json();
    assert_eq!([&said["ok"], &said["passphrase_changed"]], [false, false]);
    std::fs::remove_dir(home.dir().join("vault.new")).unwrap();
    recovering(&home, said["recovery_code"].as_str().unwrap()).exits(1);
    recovering(&home, &code).ok();
}

#[test]
fn a_command_that_made_its_change_ends_with_0_wherever_its_output_went() {
    let home = Home::initialized();
    onto_a_full_disk(changing(&home)).exits(0).says("output could not be written");
    adopt(&home);
    onto_a_full_disk(home.owner(&["backup"]).arg(home.scratch("backup"))).exits(0);
    onto_a_full_disk(home.owner(&["restore", "--force"]).arg(home.scratch("backup"))).exits(0);
    onto_a_full_disk(home.owner(&["unlock"])).exits(0);
    assert_eq!(home.state(), "open");
    onto_a_full_disk(home.sp(&["lock"])).exits(0);
    assert_eq!(home.state(), "locked");
    let setup = home.sp(&["setup", "cursor"]).env("HOME", home.scratch("user"));
    onto_a_full_disk(setup).exits(0);
    assert!(home.scratch("user/.cursor/mcp.json").exists());
}

#[test]
fn apply_ends_with_0_if_and_only_if_it_applied() {
    let home = Home::initialized();
    let mut hours = 0;
    for lost in LOSSES {
        for flags in [&[][..], &["--json"]] {
            hours += 1;
            let toml = format!("version = 1\n[settings]\nauto-lock = '{hours}h'\n");
            let apply = || home.owner(&["apply"]).arg(saved(&home, "file", &toml));
            let ended = lost(apply().args(flags));
            let applied = apply().arg("--check").output().code == Some(0);
            assert_eq!(ended.code == Some(0), applied, "{ended:?}");
        }
    }
}

#[test]
fn a_reader_that_leaves_hides_no_failed_check_and_a_lost_listing_is_a_failure() {
    let home = Home::open(&Receiver::http());
    into_a_closed_pipe(home.owner(&["journal", "events", "--follow"])).exits(0);
    for listing in [&["export"][..], &["secret", "list"], &["status"], &["generate", "systemd"]] {
        onto_a_full_disk(home.owner(listing)).exits(2).says("No space left");
        assert_eq!(into_a_closed_pipe(home.owner(listing)).exits(0).stderr, "");
    }
    home.stop();
    std::fs::write(home.dir().join("audit/head.json"), Value::Null.to_string()).unwrap();
    into_a_closed_pipe(home.sp(&["audit", "verify"])).exits(1);
}
