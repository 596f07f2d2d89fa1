//! Servers that offer one algorithm of a kind, or none that is sound.

use sealpoint_testkit::{SshKey, Sshd};

use super::{add, assert_says, exec, open_home, served};

#[test]
fn server_with_one_of_opensshs_sound_defaults_is_reached() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    let kex = [
        "curve25519-sha256@libssh.org",
        "sntrup761x25519-sha512@openssh.com",
        "ecdh-sha2-nistp256",
        "ecdh-sha2-nistp384",
        "ecdh-sha2-nistp521",
        "diffie-hellman-group-exchange-sha256",
        "diffie-hellman-group14-sha256",
        "diffie-hellman-group16-sha512",
        "diffie-hellman-group18-sha512",
    ];
    let ciphers = [
        "aes128-gcm@openssh.com",
        "aes256-gcm@openssh.com",
        "aes128-ctr\nMACs hmac-sha2-256",
        "aes128-ctr\nMACs hmac-sha2-512",
        "aes192-ctr\nMACs hmac-sha2-256-etm@openssh.com",
        "aes256-ctr\nMACs hmac-sha2-512-etm@openssh.com",
    ];
    let kex = kex.map(|name| format!("KexAlgorithms {name}"));
    for options in kex.into_iter().chain(ciphers.map(|name| format!("Ciphers {name}"))) {
        let before = sshd.connections();
        sshd.restart_with(&options);
        let answer = exec(&mut agent, "true");
        assert_eq!(answer.code(), None, "{options}: {}", answer.text());
        assert_eq!(sshd.connections(), before + 1);
    }
}

#[test]
fn rsa_takes_either_sha2_and_both_lists_are_named_when_nothing_matches() {
    let (mut sshd, home) = (Sshd::start(), open_home());
    let key = SshKey::generate(&["-t", "rsa", "-b", "2048"], "");
    sshd.authorize(&key.public);
    let private = key.private.clone();
    sshd.change_host_key(key);
    add(&home, "box", &sshd).stdin(private).ok();
    let mut agent = home.agent();
    for name in ["rsa-sha2-256", "rsa-sha2-512"] {
        sshd.restart_with(&format!("HostKeyAlgorithms {name}\nPubkeyAcceptedAlgorithms {name}"));
        exec(&mut agent, "true").ok();
    }
    sshd.restart_with("PubkeyAcceptedAlgorithms ssh-rsa");
    exec(&mut agent, "true").refused("authorization_needed");

    for (option, theirs, ours) in [
        ("KexAlgorithms", "diffie-hellman-group14-sha1", "curve25519-sha256"),
        ("HostKeyAlgorithms", "ssh-rsa", "rsa-sha2-256"),
        ("Ciphers", "aes128-cbc", "aes128-gcm@openssh.com"),
        ("Ciphers aes128-ctr\nMACs", "hmac-sha1", "hmac-sha2-256"),
    ] {
        sshd.restart_with(&format!("{option} {theirs}"));
        let error = exec(&mut agent, "true").refused("target_unreachable");
        assert_says(&error, &format!("The server offers {theirs}."));
        assert_says(&error, ours);
        let add = ["action", "add", "ssh", "b", "--secret", "box", "--to", &sshd.destination()];
        home.owner(&add).exits(2).says(theirs).says(ours);
    }
}
