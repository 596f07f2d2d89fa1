//! Where an action leads: aliases, pinned host keys and jump hosts.

use sealpoint_testkit::{Home, Receiver, Run, SSH_PASSWORD, SSH_USER, SshKey, Sshd, with_tools};
use serde_json::json;

use super::{add, assert_says, authorized, exec, exec_on, open_home, served};
use crate::blueprint::{apply, export};

/// Writes a file into the `~/.ssh` that `add_unpinned` sees.
pub fn dot_ssh(home: &Home, name: &str, text: &str) {
    std::fs::create_dir_all(home.scratch("user/.ssh")).unwrap();
    std::fs::write(home.scratch("user/.ssh").join(name), text).unwrap();
}

pub fn add_unpinned(home: &Home, to: &str) -> Run {
    with_tools(home.owner(&["action", "add", "ssh", "box", "--secret", "box", "--to", to]))
        .env("HOME", home.scratch("user"))
}

#[test]
fn alias_is_resolved_once_and_stored() {
    let (sshd, home) = (Sshd::start(), open_home());
    let host = format!("HostName 127.0.0.1\nUser {SSH_USER}\nPort {}\n", sshd.port());
    dot_ssh(&home, "config", &format!("Host web\n{host}"));
    let add = |alias| add_unpinned(&home, alias).args(&["--host-key", &sshd.host_key.public]);
    add("web").stdin(authorized(&sshd).private).ok();
    dot_ssh(&home, "config", "");
    home.owner(&["action", "show", "box"]).ok().says(&sshd.destination());
    exec(&mut home.agent(), "true").ok();
}

#[test]
fn unpinned_key_is_shown_with_a_word_on_known_hosts() {
    let (sshd, home) = (Sshd::start(), Home::initialized());
    let shown =
        || add_unpinned(&home, &sshd.destination()).exits(2).says(&sshd.host_key.fingerprint);
    let line = |key: &SshKey| format!("[127.0.0.1]:{} {}\n", sshd.port(), key.public);
    shown().says("has no key for this host").says(&sshd.host_key.public);
    dot_ssh(&home, "known_hosts", &line(&SshKey::ed25519()));
    shown().says("DIFFERENT");
    dot_ssh(&home, "known_hosts", &line(&sshd.host_key));
    shown().says("known_hosts agrees");
    let known_hosts = home.scratch("user/.ssh/known_hosts");
    with_tools(Run::program("ssh-keygen")).args(&["-H", "-f"]).arg(known_hosts).ok();
    shown().says("known_hosts agrees");
    assert!(!sshd.read("log").contains(SSH_USER), "asking for a host key named the user");
}

#[test]
fn shown_key_is_pinned_only_on_a_yes() {
    let (sshd, home) = (Sshd::start(), open_home());
    home.set_secret("box", &authorized(&sshd).private);
    for (keys, status) in [("\n", 1), ("y\n", 0)] {
        let mut terminal = add_unpinned(&home, &sshd.destination()).in_terminal();
        terminal.expect(&sshd.host_key.fingerprint).expect("[y/N]").press(keys);
        assert_eq!(terminal.wait(), Some(status));
    }
    exec(&mut home.agent(), "true").ok();
}

#[test]
fn changed_key_is_refused_before_authentication_with_both_fingerprints() {
    let (mut sshd, home) = (Sshd::start(), open_home());
    add(&home, "box", &sshd).stdin(SSH_PASSWORD).ok();
    let (pinned, mut agent) = (sshd.host_key.fingerprint.clone(), home.agent());
    for kind in ["ed25519", "ecdsa", "rsa"] {
        sshd.change_host_key(SshKey::generate(&["-t", kind], ""));
        let error = exec(&mut agent, "true").refused("host_key_changed");
        assert_says(&error, &pinned);
        assert_says(&error, &sshd.host_key.fingerprint);
    }
    sshd.await_disconnection();
    assert!(!sshd.read("log").contains(SSH_USER), "authentication began");
    home.owner(&["action", "edit", "box", "--host-key", &sshd.host_key.public]).ok();
    exec(&mut agent, "true").ok();
}

#[test]
fn each_hop_is_checked_against_its_own_key_and_offered_its_own_secret() {
    let ((mut jump, home), mut inner) = (served(&[]), Sshd::start());
    add(&home, "inner", &inner).args(&["--via", "box"]).stdin(authorized(&inner).private).ok();
    let mut agent = home.agent();
    let answer = exec_on(&mut agent, "inner", "echo once >> trace");
    answer.ok();
    assert_eq!((jump.read("trace").as_str(), inner.read("trace").as_str()), ("", "once\n"));
    assert_eq!(jump.connections(), 1);
    assert!(!(jump.read("log") + &inner.read("log")).contains("Failed"));
    let row = home.row("activity", |row| row["call_id"] == answer.call_id());
    assert_eq!(row["secrets"], json!(["box", "inner"]));

    jump.cut();
    for hop in [&mut inner, &mut jump] {
        hop.change_host_key(SshKey::ed25519());
        let error = exec_on(&mut agent, "inner", "true").refused("host_key_changed");
        assert_says(&error, &hop.destination());
    }
}

#[test]
fn jump_host_runs_no_command_unless_its_owner_allows_one() {
    let (sshd, home) = served(&[]);
    let mut agent = home.agent();
    exec_on(&mut agent, "box", "true").ok();
    add(&home, "inner", &sshd).args(&["--via", "box"]).stdin(SSH_PASSWORD).ok().says("no command");
    exec_on(&mut agent, "box", "true").refused("not_allowed");
    exec_on(&mut agent, "inner", "true").ok();

    home.owner(&["action", "edit", "box", "--allow", "*"]).ok();
    apply(&home, &export(&home).replace("80s", "81s")).ok();
    exec_on(&mut agent, "box", "true").ok();
    let unruled = export(&home).replace("allow-all = true", "");
    apply(&home, &unruled).ok();
    apply(&home, &unruled).arg("--check").ok();
    exec_on(&mut agent, "box", "true").refused("not_allowed");

    add(&home, "chosen", &sshd).args(&["--allow", "*"]).stdin(SSH_PASSWORD).ok();
    home.owner(&["action", "edit", "inner", "--via", "chosen"]).ok();
    exec_on(&mut agent, "chosen", "true").ok();
}

#[test]
fn jump_host_cannot_be_missing_removed_or_circular() {
    let (sshd, home) = served(&[]);
    let inner = |via| add(&home, "inner", &sshd).args(&["--via", via]).stdin(SSH_PASSWORD).output();
    assert_ne!(inner("nowhere").says("nowhere").code, Some(0));
    inner("box").exits(0);
    assert_ne!(home.owner(&["action", "rm", "box"]).output().says("inner").code, Some(0));
    let circle = home.owner(&["action", "edit", "box", "--via", "inner"]).output();
    assert_ne!(circle.says("circle").code, Some(0));
}

#[test]
fn jump_host_that_forwards_nothing_is_named() {
    let (jump, inner, home) = (Sshd::with("AllowTcpForwarding no"), Sshd::start(), open_home());
    add(&home, "jump", &jump).stdin(SSH_PASSWORD).ok();
    add(&home, "inner", &inner).args(&["--via", "jump"]).stdin(SSH_PASSWORD).ok();
    let error = exec_on(&mut home.agent(), "inner", "true").refused("target_unreachable");
    assert_says(&error, "jump host could not connect");
    assert_eq!(inner.connections(), 0);
}

#[test]
fn unreachable_host_has_its_own_error() {
    let (sshd, home) = served(&[]);
    // Bound and not listening, so that the port stays the test's own.
    let port = rustix::net::socket(
        rustix::net::AddressFamily::INET,
        rustix::net::SocketType::STREAM,
        None,
    )
    .unwrap();
    rustix::net::bind(&port, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&port).unwrap()).unwrap();
    let edit = || home.owner(&["action", "edit", "box", "--to", &format!("{SSH_USER}@{address}")]);
    edit().exits(2).says("--host-key");
    edit().args(&["--host-key", &sshd.host_key.public]).ok();
    exec(&mut home.agent(), "true").refused("target_unreachable");
}

#[test]
fn each_tool_finds_the_only_action_of_its_kind() {
    let ((sshd, home), receiver) = (served(&[]), Receiver::http());
    home.add_action("api", &receiver, &[]);
    let mut agent = home.agent();
    exec(&mut agent, "true").ok();
    agent.post("/x").ok();
    assert!(exec_on(&mut agent, "api", "true").code().is_some());
    agent.call("list_actions", json!({})).text().find(&sshd.destination()).unwrap();
    assert_eq!(receiver.paths(), ["/x"]);
}
