//! Hosts that plain `ssh` reaches through the owner's configuration.

use std::path::Path;

use sealpoint_testkit::{Home, SSH_PASSWORD, SSH_USER, Sshd, until};
use serde_json::json;

use super::hosts::{add_unpinned, dot_ssh};
use super::{LINGER, add, assert_says, authorized, exec, exec_on, open_home};

/// Relays to a port of this machine, and leaves its process number in a file.
const RELAY: &str =
    r#"echo $$ > "$0.pid"; exec 3<>"/dev/tcp/127.0.0.1/$1"; cat <&3 & exec cat >&3"#;

fn shown(home: &Home) -> String {
    home.owner(&["action", "show", "box"]).ok().stdout
}

#[test]
fn alias_is_found_with_a_user_in_an_include_by_a_match_and_in_gits_command() {
    let (sshd, home) = (Sshd::start(), Home::initialized());
    home.set_secret("box", SSH_PASSWORD);
    let file = |name: &str| home.scratch("user/.ssh").join(name).display().to_string();
    let config = format!("Include {}\nMatch originalhost web user ada\nPort 2200\n", file("more"));
    dot_ssh(&home, "config", &config);
    dot_ssh(&home, "more", "Host web\nHostName 127.0.0.1\nUser bo\n");
    std::fs::set_permissions(file("more"), std::os::unix::fs::PermissionsExt::from_mode(0o600))
        .unwrap();
    dot_ssh(&home, "for-git", "Host forge\nHostName 127.0.0.2\nPort 2201\n");
    for (to, stored) in [
        ("web", "bo@127.0.0.1:22"),
        ("ada@web", "ada@127.0.0.1:2200"),
        ("ada@web:2202", "ada@127.0.0.1:2202"),
        ("git@forge", "git@127.0.0.2:2201"),
    ] {
        let add = add_unpinned(&home, to).args(&["--host-key", &sshd.host_key.public]);
        add.env("GIT_SSH_COMMAND", format!("ssh -F {}", file("for-git"))).ok();
        assert!(shown(&home).contains(stored), "{to}");
        home.owner(&["action", "rm", "box"]).ok();
    }
}

#[test]
fn proxy_command_is_shown_carries_calls_and_dies_at_the_lock() {
    let (sshd, home) = (Sshd::start(), open_home());
    dot_ssh(&home, "relay", RELAY);
    let relay = home.scratch("user/.ssh/relay").display().to_string();
    let config = format!("Host web\nUser {SSH_USER}\nPort {}\n", sshd.port());
    dot_ssh(&home, "config", &format!("{config}ProxyCommand bash {relay} %p %n\n"));
    let command = format!("bash {relay} {} web", sshd.port());
    add_unpinned(&home, "web").exits(2).says(&command).says(&sshd.host_key.fingerprint);
    let add = add_unpinned(&home, "web").args(&["--host-key", &sshd.host_key.public]);
    add.stdin(authorized(&sshd).private).ok().says(&command);
    assert!(shown(&home).contains(&format!("bash {relay} %p web")));

    let mut agent = home.agent();
    assert_eq!(exec(&mut agent, "echo in").ok()["stdout"], "in\n");
    let pid = std::fs::read_to_string(format!("{relay}.pid")).unwrap();
    let call = agent.begin("ssh_exec", json!({"command": format!("touch began; {LINGER}")}));
    until("the command to begin", || sshd.path("began").exists());
    home.lock();
    assert_eq!(agent.answer(call).code(), Some("vault_locked"));
    until("the relay to end", || !Path::new("/proc").join(pid.trim()).exists());
    sshd.await_disconnection();

    home.unlock();
    let edit = |command| home.owner(&["action", "edit", "box", "--proxy-command", command]);
    edit("relay %x").exits(2).says("%x");
    edit("sh -c 'echo no tunnel to %h >&2'").ok();
    assert_says(&exec(&mut home.agent(), "true").refused("target_unreachable"), "no tunnel to web");
    edit("none").ok();
    assert!(!shown(&home).contains("proxy-command"));
}

#[test]
fn lock_leaves_a_stalled_proxy_command_nothing_to_deliver() {
    let (sshd, home) = (Sshd::start(), open_home());
    dot_ssh(&home, "relay", RELAY);
    let relay = home.scratch("user/.ssh/relay").display().to_string();
    let add = add(&home, "box", &sshd).args(&["--proxy-command", &format!("bash {relay} %p")]);
    add.stdin(SSH_PASSWORD).ok();
    exec(&mut home.agent(), "true").ok();
    let pid = std::fs::read_to_string(format!("{relay}.pid")).unwrap().trim().parse().unwrap();
    let stalled = rustix::process::Pid::from_raw(pid).unwrap();
    rustix::process::kill_process(stalled, rustix::process::Signal::STOP).unwrap();
    let mut agent = home.agent();
    let call = agent.begin("ssh_exec", json!({"command": "touch ran"}));
    agent.ping();
    home.lock();
    assert!(agent.answer(call).code().is_some());
    until("the relay to end", || !Path::new(&format!("/proc/{pid}")).exists());
    sshd.await_disconnection();
    assert!(!sshd.path("ran").exists());
}

#[test]
fn lock_ends_what_a_proxy_command_started_though_its_keeper_was_killed() {
    let (sshd, home) = (Sshd::start(), open_home());
    let stray = r#"setsid sleep 60 <&- >&- 2>&- & echo $! $PPID > "$0.left""#;
    dot_ssh(&home, "relay", &format!("{stray}; {RELAY}"));
    let relay = home.scratch("user/.ssh/relay").display().to_string();
    let add = add(&home, "box", &sshd).args(&["--proxy-command", &format!("bash {relay} %p")]);
    add.stdin(SSH_PASSWORD).ok();
    exec(&mut home.agent(), "true").ok();
    let left = std::fs::read_to_string(format!("{relay}.left")).unwrap();
    let (stray, keeper) = left.trim().split_once(' ').unwrap();
    let runs = |pid| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| !it.is_empty());
    let killed = rustix::process::Pid::from_raw(keeper.parse().unwrap()).unwrap();
    rustix::process::kill_process(killed, rustix::process::Signal::KILL).unwrap();
    until("the keeper to end", || !runs(keeper));
    home.lock();
    assert!(!runs(stray));
}

#[test]
fn proxy_jump_goes_through_the_owners_ssh_or_through_the_action_for_that_host() {
    let ([first, second, inner], home) = ([(); 3].map(|()| Sshd::start()), open_home());
    let (key, file) = (authorized(&first), |name: &str| home.scratch("user/.ssh").join(name));
    second.authorize(&key.public);
    dot_ssh(&home, "key", &key.private);
    std::fs::set_permissions(file("key"), std::os::unix::fs::PermissionsExt::from_mode(0o600))
        .unwrap();
    let line = |it: &Sshd| format!("[127.0.0.1]:{} {}\n", it.port(), it.host_key.public);
    dot_ssh(&home, "known_hosts", &[&first, &second, &inner].map(line).concat());
    let config = format!(
        "HostName 127.0.0.1\nUser {SSH_USER}\nIdentityFile {}\nUserKnownHostsFile {}\n\
         Host first\nPort {}\nHost inner\nPort {}\nProxyJump first,{SSH_USER}@second:{}\n",
        file("key").display(),
        file("known_hosts").display(),
        first.port(),
        inner.port(),
        second.port()
    );
    dot_ssh(&home, "config", &config);
    let pinned = || add_unpinned(&home, "inner").args(&["--host-key", &inner.host_key.public]);
    add_unpinned(&home, "inner").exits(2).says("known_hosts agrees");
    pinned().stdin(SSH_PASSWORD).ok().says("-J first");
    exec(&mut home.agent(), "true").ok();
    assert_eq!([&first, &second, &inner].map(Sshd::connections), [2, 2, 2]);

    home.owner(&["action", "rm", "box"]).ok();
    add(&home, "hop", &second).stdin(SSH_PASSWORD).ok();
    pinned().ok().says("through the action hop");
    exec_on(&mut home.agent(), "box", "true").ok();
    assert_eq!([&first, &second, &inner].map(Sshd::connections), [2, 3, 3]);
}
