//! A warm `ssh_exec` of `true`, beside `ssh` with ControlMaster on the same server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use sealpoint_testkit::{Home, SSH_USER, SshKey, Sshd};

use crate::rig::agent;
use crate::table::Goal::AtMost;
use crate::table::Unit::Seconds;
use crate::table::{beside, latency, rounds};

/// A server, and the key with which the action `box` logs in there.
pub fn server(home: &Home) -> (Sshd, SshKey) {
    let (sshd, key) = (Sshd::start(), SshKey::ed25519());
    sshd.authorize(&key.public);
    let add = home.owner(&["action", "add", "ssh", "box", "--secret", "key"]);
    let add = add.args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public]);
    add.stdin(&key.private).ok();
    (sshd, key)
}

pub fn run() {
    let home = Home::fresh();
    let (sshd, key) = server(&home);
    home.configure("session-approval", "off");
    home.unlock();
    let mut ours = agent(&home).calling("ssh_exec", r#"{"command":"true"}"#, r#""exit_code":0"#);

    let config = format!(
        "HostName 127.0.0.1\nPort {}\nUser {SSH_USER}\nIdentityFile key\nIdentitiesOnly yes\nHostKeyAlias box\n\
         UserKnownHostsFile known\nControlMaster auto\nControlPath control\nControlPersist 30\n",
        sshd.port()
    );
    let known = format!("box {}", sshd.host_key.public);
    for (name, text) in [("config", config), ("key", key.private), ("known", known)] {
        fs::write(home.scratch(name), text).unwrap();
        fs::set_permissions(home.scratch(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    let ssh = |words: &[&str]| {
        let mut ssh = Command::new("ssh");
        ssh.current_dir(home.scratch("")).args(["-qnF", "config"]).args(words);
        assert!(ssh.stdout(Stdio::null()).status().unwrap().success());
    };
    let times = rounds(|| (latency(30, || ours.call()), latency(30, || ssh(&["box", "true"]))));
    ssh(&["-O", "exit", "box"]);
    let peer = "`ssh` with ControlMaster, its start included";
    beside("Warm SSH command", peer, Seconds, &times, AtMost(1.0));
}
