//! Keys in the formats that people have, passwords, and what is said when they don't work.

use sealpoint_testkit::{Home, SSH_PASSWORD, SshKey, Sshd};

use super::{add, assert_says, authorized, exec, exec_on, open_home, served};

pub const KEY_PASSPHRASE: &str = "the key's own words";

pub fn key_passphrase(home: &Home, words: &str) -> String {
    std::fs::write(home.scratch("key-passphrase"), format!("{words}\n")).unwrap();
    home.scratch("key-passphrase").display().to_string()
}

/// Each kind of key, every other one with CRLF, logs in at the first attempt.
fn all_log_in(kinds: &[&str], passphrase: &str) -> Sshd {
    let (sshd, home) = (Sshd::with("MaxAuthTries 1"), open_home());
    let file = key_passphrase(&home, passphrase);
    for (n, kind) in kinds.iter().enumerate() {
        let key = SshKey::generate(&kind.split(' ').collect::<Vec<_>>(), passphrase);
        sshd.authorize(&key.public);
        let text = if n % 2 == 1 { key.private.replace('\n', "\r\n") } else { key.private };
        add(&home, &format!("k{n}"), &sshd)
            .args(&["--key-passphrase-file", &file])
            .stdin(text)
            .ok();
    }
    let mut agent = home.agent();
    for (n, kind) in kinds.iter().enumerate() {
        assert_eq!(
            exec_on(&mut agent, &format!("k{n}"), "echo in").ok()["stdout"],
            "in\n",
            "{kind}"
        );
    }
    assert!(!sshd.read("log").contains("Failed"), "a key was offered that doesn't fit");
    sshd
}

#[test]
fn keys_of_every_format_log_in_and_only_the_fitting_one_is_offered() {
    let kinds = [
        "-t ed25519",
        "-t ed25519",
        "-t ecdsa -b 256",
        "-t ecdsa -b 384 -m PEM",
        "-t ecdsa -b 521 -m PKCS8",
        "-t rsa -b 2048 -m PEM",
        "-t rsa -b 2048",
        "-t rsa -b 2048 -m PKCS8",
    ];
    all_log_in(&kinds, "");
}

#[test]
fn protected_keys_of_every_format_log_in() {
    let kinds = ["-t ed25519", "-t ecdsa", "-t ecdsa -m PKCS8", "-t rsa -b 2048 -m PEM"];
    all_log_in(&kinds, KEY_PASSPHRASE);
}

#[test]
fn each_fault_of_a_key_has_its_own_error_and_stores_nothing() {
    let (sshd, home) = (Sshd::start(), Home::initialized());
    let (plain, add) = (SshKey::ed25519(), || add(&home, "box", &sshd));
    add().stdin(&plain.public).exits(2).says("public key");
    add().stdin(&plain.private.as_bytes()[..200]).exits(2).says("private key that can be read");

    let wrong = ["--key-passphrase-file", &key_passphrase(&home, "other words")];
    for kind in ["-t ed25519", "-t ecdsa -m PKCS8", "-t rsa -b 2048 -m PEM"] {
        let key = SshKey::generate(&kind.split(' ').collect::<Vec<_>>(), KEY_PASSPHRASE).private;
        add().stdin(&key).exits(2).says("--key-passphrase-file");
        add().args(&wrong).stdin(&key).exits(1).says("the key's passphrase is wrong");
    }
    assert!(home.owner(&["secret", "list", "--json"]).ok().stdout.is_empty());
}

#[test]
fn key_passphrase_is_asked_for_on_the_terminal() {
    let (sshd, home) = (Sshd::start(), open_home());
    let key = SshKey::generate(&["-t", "ed25519"], KEY_PASSPHRASE);
    sshd.authorize(&key.public);
    home.set_secret("box", &key.private);
    let mut terminal = add(&home, "box", &sshd).in_terminal();
    assert_eq!(terminal.enter_hidden("Passphrase of the key", KEY_PASSPHRASE).wait(), Some(0));
    assert!(!terminal.screen().contains(KEY_PASSPHRASE));
    exec(&mut home.agent(), "true").ok();
}

#[test]
fn generated_key_prints_only_its_public_half_and_logs_in() {
    let (sshd, home) = (Sshd::start(), open_home());
    let public = home.owner(&["secret", "generate", "box", "--ssh"]).ok().text();
    assert!(public.starts_with("ssh-ed25519 ") && public.lines().count() == 1, "{public}");
    home.owner(&["secret", "generate", "box", "--ssh"]).exits(1).says("already");
    sshd.authorize(&public);
    add(&home, "box", &sshd).ok();
    home.owner(&["action", "test", "box", "echo in"]).ok().says("exit code 0\nin");
    home.owner(&["action", "test", "box", "exit 3"]).exits(1).says("exit code 3");
}

#[test]
fn password_logs_in_either_way_and_a_wrong_one_is_tried_once() {
    let dialogue = "PasswordAuthentication no\nKbdInteractiveAuthentication yes\nUsePAM yes";
    for (options, way) in [("", "password"), (dialogue, "keyboard-interactive/pam")] {
        let (sshd, home) = (Sshd::with(options), open_home());
        add(&home, "box", &sshd).stdin("not the password").ok();
        let mut agent = home.agent();
        let error = exec(&mut agent, "true").refused("authorization_needed");
        assert_says(&error, "refused authentication with the password");
        home.set_secret("box", SSH_PASSWORD);
        exec(&mut agent, "true").ok();
        for word in ["Failed", "Accepted"] {
            assert_eq!(sshd.read("log").matches(&format!("{word} {way} ")).count(), 1);
        }
    }
}

#[test]
fn replaced_key_is_used_at_once_and_its_refusal_is_named() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    home.set_secret("box", &SshKey::ed25519().private);
    let error = exec(&mut agent, "true").refused("authorization_needed");
    assert_says(&error, "refused authentication with the key");
    assert!(!sshd.read("log").contains("password"), "a key went out as a password");
    home.set_secret("box", &authorized(&sshd).private);
    exec(&mut agent, "true").ok();
}
