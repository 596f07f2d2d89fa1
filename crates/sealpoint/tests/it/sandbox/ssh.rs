//! Plain `ssh` and `scp`, and the aliases of `~/.ssh/config`, with and without the sandbox.

use sealpoint_testkit::{Run, SSH_USER, SshKey, Sshd};

use super::Scene;

/// OpenSSH finds the home folder in `/etc/passwd`, so the user gets an account in a namespace.
const AS_ADA: &str = r#"echo "ada:x:1000:1000::$HOME:/bin/sh" > "$ROOT/passwd"
    mount --bind "$ROOT/passwd" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@""#;
const BOTH: [&[&str]; 2] = [&[], &["--sandbox"]];

impl Scene {
    fn with_server(sshd: &Sshd, rules: &[&str]) -> Self {
        let (scene, key) = (Self::new(), SshKey::ed25519());
        sshd.authorize(&key.public);
        let add = scene.owner_of_server(&["action", "add", "ssh", "web", "--secret", "key"]);
        let add = add.args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public]);
        add.args(rules).stdin(&key.private).ok();
        scene.outside(&format!(
            "cd ~/.ssh; mkdir hosts; echo 'Include hosts/*' > config; chmod 600 config
             printf 'Host My_web\nHostName 127.0.0.1\nUser {SSH_USER}\nPort {}\n' > hosts/web; chmod 600 hosts/*",
            sshd.port()
        ));
        scene
    }

    fn owner_of_server(&self, args: &[&str]) -> Run {
        self.sp(args).arg("--passphrase-file").arg(self.path("passphrase"))
    }

    fn run_as_ada(&self, flags: &[&str], script: &str) -> Run {
        let run = self.as_user("unshare").args(&["-Urm", "sh", "-c", AS_ADA, "sh", "sp", "run"]);
        run.args(flags).args(&["--", "sh", "-ec", script])
    }
}

#[test]
fn git_and_plain_ssh_reach_an_alias_under_the_rules_and_are_recorded() {
    let sshd = Sshd::start();
    let rules = ["--allow", "git-upload-pack *", "--allow", "echo *", "--allow", "cat"];
    let scene = Scene::with_server(&sshd, &rules);
    let make = "git init -qb main shop; git -C shop -c user.name=A -c user.email=a@b commit -qm a --allow-empty";
    Run::program("sh").args(&["-ec", make]).current_dir(sshd.path("")).ok();
    let script = format!(
        "git ls-remote My_web:shop main | cut -f2; echo one | ssh -T My_web cat
         echo two | {{ ssh -n My_web cat; cat; }}; ssh 127.0.0.1 -o Port={0} -- echo three
         ssh ssh://{SSH_USER}@127.0.0.1:{0} echo four",
        sshd.port()
    );
    for flags in BOTH {
        let output = scene.run_as_ada(flags, &script).ok();
        assert_eq!(output.stdout, "refs/heads/main\none\ntwo\nthree\nfour\n");
        let rows = scene.owner_of_server(&["journal", "activity", "--json"]).ok().json_lines();
        let row = rows.iter().rfind(|row| row["target"] == "echo four").unwrap();
        scene
            .owner_of_server(&["journal", "show", row["call_id"].as_str().unwrap()])
            .ok()
            .says("| four");
        scene.run_as_ada(flags, "ssh My_web touch ran").exits(255).says("not_allowed");
    }
    assert!(!sshd.path("ran").exists());
    scene.run_as_ada(&["--sandbox"], "! ls ~/.ssh").ok();
}

#[test]
fn scp_copies_both_ways_under_rules_that_see_the_path() {
    let sshd = Sshd::start();
    let rules = ["--allow", "scp ** -t in/", "--allow", "scp ** -f in/*"];
    let scene = Scene::with_server(&sshd, &rules);
    std::fs::create_dir(sshd.path("in")).unwrap();
    let script = format!(
        "rm -rf sent back; mkdir sent; head -c 1M /dev/urandom > sent/a; scp -rp sent My_web:in/
         scp -P {} 127.0.0.1:in/sent/a back; cmp sent/a back; scp back local",
        sshd.port()
    );
    for flags in BOTH {
        scene.run_as_ada(flags, &script).ok();
        scene.run_as_ada(flags, "scp My_web:host_key stolen").exits(1).says("not_allowed");
    }
    assert!(!scene.has("stolen"));
}

#[test]
fn another_host_gets_the_real_ssh_and_scp_with_the_users_own_key() {
    let (sshd, other) = (Sshd::start(), Sshd::with("Subsystem sftp internal-sftp"));
    let scene = Scene::with_server(&sshd, &[]);
    other.authorize(&scene.outside(&format!(
        "cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f own; cat own.pub
         echo '[127.0.0.1]:{0} {1}' > known_hosts
         printf 'Host other\nHostName 127.0.0.1\nUser {SSH_USER}\nPort {0}\nIdentityFile ~/.ssh/own\n' >> config",
        other.port(),
        other.host_key.public
    )));
    let script = "echo a > a; scp -v a other:b; ssh other cat b";
    assert_eq!(scene.run_as_ada(&[], script).ok().says("subsystem: sftp").stdout, "a\n");
    let script = format!("ssh -p {} 127.0.0.1 true", other.port());
    scene.run_as_ada(&["--sandbox"], &script).exits(255).says("sp action add ssh");
    assert_eq!((sshd.connections(), other.connections()), (0, 2));
}

#[test]
fn looking_up_an_alias_for_the_sandbox_runs_nothing_outside() {
    let sshd = Sshd::start();
    let scene = Scene::with_server(&sshd, &[]);
    scene.outside(r#"echo 'Match exec "touch %d/ran"' >> ~/.ssh/config"#);
    scene.run_as_ada(&["--sandbox"], "ssh My_web true").ok();
    assert!(!scene.path("user/ran").exists());
    scene.run_as_ada(&[], "ssh My_web true").ok();
    assert!(scene.path("user/ran").exists());
}

#[test]
fn git_keeps_the_users_own_ssh_command_and_rewritten_urls() {
    let (sshd, other) = (Sshd::start(), Sshd::start());
    let scene = Scene::with_server(&sshd, &[]);
    let make = "git init -qb main shop; git -C shop -c user.name=A -c user.email=a@b commit -qm a --allow-empty";
    for server in [&sshd, &other] {
        Run::program("sh").args(&["-ec", make]).current_dir(server.path("")).ok();
    }
    other.authorize(&scene.outside(&format!(
        "cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f own; cat own.pub
         echo '[127.0.0.1]:{0} {1}' > known_hosts
         printf 'HostName 127.0.0.1\nUser {SSH_USER}\nHost other\nPort {0}\nIdentityFile ~/.ssh/own\nHost forge\nPort {2}\n' > for-git
         git config --global url.My_web:.insteadOf short:",
        other.port(),
        other.host_key.public,
        sshd.port()
    )));
    let own = "/usr/bin/env ssh -F ~/.ssh/for-git";
    let script = format!(
        "git ls-remote short:shop; git -c core.sshCommand='{own}' ls-remote other:shop
         git clone -qc core.sshCommand='{own}' other:shop; git -C shop pull -q"
    );
    scene.run_as_ada(&[], &script).ok();
    let both = "git ls-remote other:shop; git ls-remote forge:shop";
    scene.run_as_ada(&[], both).env("GIT_SSH_COMMAND", own).ok();
    scene.outside(&format!("git config --global core.sshCommand '{own}'"));
    scene.run_as_ada(&[], both).ok();
    assert_eq!(other.connections(), 5);
    scene.run_as_ada(&["--sandbox"], "git ls-remote forge:shop").ok();
    scene.outside("git config --global core.sshCommand 'ssh -i ~/.ssh/own'");
    scene.run_as_ada(&["--sandbox"], "git ls-remote short:shop").ok();
}
