//! What the owner's `known_hosts` files and lists of revoked keys say about a key.

use sealpoint_testkit::{Home, Run, SSH_PASSWORD, SshKey, Sshd, with_tools};

use super::hosts::{add_unpinned, dot_ssh};
use super::{exec, open_home};
use crate::blueprint::apply;

fn keygen(home: &Home, arguments: &str) {
    let keygen = with_tools(Run::program("ssh-keygen")).current_dir(home.scratch("user/.ssh"));
    keygen.args(&arguments.split(' ').collect::<Vec<_>>()).ok();
}

#[test]
fn known_hosts_is_read_as_openssh_reads_it() {
    let (sshd, home) = (Sshd::start(), Home::initialized());
    let (name, port) = (format!("[127.0.0.1]:{}", sshd.port()), sshd.port());
    let (own, other) = (&sshd.host_key.public, SshKey::ed25519().public);
    let ecdsa = SshKey::generate(&["-t", "ecdsa"], "").public;
    let shown = || add_unpinned(&home, &sshd.destination()).exits(2);
    dot_ssh(&home, "config", "");
    for (lines, verdict) in [
        (format!("[127.0.0.*]:{port} {other}"), "DIFFERENT"),
        (format!("{name}\t{other}"), "DIFFERENT"),
        (format!("{name} {ecdsa}"), "another type (ecdsa-sha2-nistp256)"),
        (format!("no such line\n{name} {ecdsa}\nweb,{name} {own}"), "agrees"),
        (format!("[*]:*,!{name} {own}\n127.0.0.1 {other}"), "has no key"),
        (format!("127.0.0.1 {own}"), "agrees"),
        (format!("@cert-authority * {own}"), "no valid certificate"),
        (format!("@revoked elsewhere {own}\n{name} {own}"), "agrees"),
    ] {
        let file = [&b"# caf\xe9\n"[..], lines.as_bytes(), &b" caf\xe9\n"[..]].concat();
        std::fs::write(home.scratch("user/.ssh/known_hosts"), file).unwrap();
        shown().says(verdict);
    }

    dot_ssh(&home, "known_hosts", "");
    dot_ssh(&home, "more hosts", &format!("web {own}\n"));
    let file = home.scratch("user/.ssh/more hosts");
    for option in ["UserKnownHostsFile", "GlobalKnownHostsFile"] {
        let config = format!("HostKeyAlias web\n{option} /missing \"{}\"\n", file.display());
        dot_ssh(&home, "config", &config);
        shown().says("agrees");
    }
}

#[test]
fn revoked_key_is_never_pinned() {
    let (sshd, home) = (Sshd::start(), Home::initialized());
    let (to, own) = (sshd.destination(), &sshd.host_key.public);
    let listed = format!("[127.0.0.1]:{} {own}\n", sshd.port());
    dot_ssh(&home, "list", &format!("{own}\n"));
    keygen(&home, "-k -f krl list");
    home.set_secret("box", SSH_PASSWORD);
    let toml = format!(
        "version = 1\n[actions.box]\nkind = 'ssh'\nto = '{to}'\nsecret = 'box'\nhost-key = '{own}'"
    );
    for (config, lines) in [
        ("", format!("@revoked {listed}")),
        ("", format!("{listed}@revoked * {own}\n")),
        ("RevokedHostKeys ~/.ssh/list", listed.clone()),
        ("RevokedHostKeys ~/.ssh/krl", listed.clone()),
    ] {
        dot_ssh(&home, "config", config);
        dot_ssh(&home, "known_hosts", &lines);
        assert!(!add_unpinned(&home, &to).exits(1).says("REVOKED").text().contains("agrees"));
        add_unpinned(&home, &to).args(&["--host-key", own]).exits(1).says("REVOKED");
        apply(&home, &toml).env("HOME", home.scratch("user")).exits(1).says("REVOKED");
    }
    add_unpinned(&home, &to).args(&["--host-key", &SshKey::ed25519().public]).ok();
    let edit = || {
        let edit = home.owner(&["action", "edit", "box", "--host-key", own]);
        edit.env("HOME", home.scratch("user"))
    };
    edit().exits(1).says("REVOKED");
    dot_ssh(&home, "config", "RevokedHostKeys ~/.ssh/missing");
    edit().exits(2).says("RevokedHostKeys");
}

#[test]
fn authority_vouches_only_for_the_host_and_the_time_that_it_signed() {
    let (sshd, home) = (Sshd::start(), open_home());
    dot_ssh(&home, "host.pub", &sshd.host_key.public);
    keygen(&home, "-q -t ed25519 -f ca -N ");
    let ca = std::fs::read_to_string(home.scratch("user/.ssh/ca.pub")).unwrap();
    dot_ssh(&home, "known_hosts", &format!("@cert-authority * {ca}"));
    let certificate = home.scratch("user/.ssh/host-cert.pub");
    sshd.restart_with(&format!("HostCertificate {}", certificate.display()));
    let shown = || add_unpinned(&home, &sshd.destination());
    for (flags, verdict) in [
        ("-n elsewhere", "no valid certificate"),
        ("-n 127.0.0.1 -V -2d:-1d", "no valid certificate"),
        ("-n 127.0.0.1", "agrees"),
    ] {
        keygen(&home, &format!("-s ca -h -I host {flags} host.pub"));
        shown().exits(2).says(verdict).says(&sshd.host_key.public);
    }
    shown().args(&["--host-key", &sshd.host_key.public]).stdin(SSH_PASSWORD).ok();
    exec(&mut home.agent(), "true").ok();
    dot_ssh(&home, "known_hosts", &format!("@cert-authority * {ca}@revoked * {ca}"));
    shown().exits(1).says("REVOKED");
}
