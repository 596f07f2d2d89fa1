//! git over HTTPS and over SSH, and rsync.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use sealpoint_testkit::{Home, Receiver, Reply, Request, SshKey, Sshd};

use super::{Shell, assert_fenced, bearer};

const COMMIT: &str = "head -c 20M /dev/urandom >one/large && git -C one add large && \
                      git -C one -c user.name=A -c user.email=a@example.com commit -qm large";

fn init(shell: &mut Shell, path: &Path) {
    shell.ok(&format!(
        "git config --global core.compression 0; git init -q --bare {}",
        path.display()
    ));
}

/// git's own server, as CGI.
pub fn backend(root: &Path, request: &Request) -> Reply {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let mut body = std::fs::File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(root.join("body"))
        .unwrap();
    body.write_all(&request.body).unwrap();
    body.rewind().unwrap();
    let mut git = Command::new("git");
    git.arg("http-backend").stdin(body).env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "a"),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("REQUEST_METHOD", &request.method),
        ("CONTENT_TYPE", request.header("content-type").unwrap_or_default()),
        ("HTTP_GIT_PROTOCOL", request.header("git-protocol").unwrap_or_default()),
    ]);
    let said = git.output().unwrap().stdout;
    let end = said.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&said[..end]);
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers
        .fold(Reply::status(200), |reply, (name, value)| reply.header(name, value))
        .body(&said[end + 4..])
}

#[test]
fn git_clones_and_pushes_over_https_and_is_fenced() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let root: PathBuf = home.scratch("");
    let mut shell = Shell::start(&home, &[]);
    init(&mut shell, &root.join("r.git"));
    let receiver = receiver.answering(move |request| backend(&root, request));
    let url = format!("{}/r.git", receiver.url());
    shell.ok(&format!("git clone -q {url} one && {COMMIT}"));

    let (push, before) = ("git -C one push -q origin HEAD", receiver.paths());
    assert_fenced(&home, &mut shell, push);
    assert_eq!(receiver.paths(), before);
    shell.ok(&format!("{push} && git clone -q {url} two && cmp one/large two/large"));
    let requests = receiver.requests();
    assert!(requests.iter().all(|request| request.header("authorization") == Some(&bearer())));
    assert!(requests.iter().any(|request| {
        request.body.len() > 20 << 20 && request.header("transfer-encoding") == Some("chunked")
    }));

    home.owner(&["action", "edit", "api", "--deny", "POST /*/git-receive-pack"]).ok();
    shell.fails(
        &format!("{push}:other"),
        "! [remote rejected] HEAD -> other (Sealpoint: not_allowed",
    );
    assert!(!shell.ok("git -C one ls-remote").contains("other"));
}

pub fn home_for(sshd: &Sshd, rules: &[&str]) -> Home {
    let (home, key) = (Home::initialized(), SshKey::ed25519());
    sshd.authorize(&key.public);
    home.configure("session-approval", "off");
    home.configure("approval-timeout", "10m");
    home.set_secret("key", &key.private);
    home.owner(&["action", "add", "ssh", "host", "--secret", "key", "--timeout", "80s"])
        .args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public])
        .args(rules)
        .ok();
    home.unlock();
    home
}

/// A server whose commands find the tools that the tests have.
fn sshd() -> Sshd {
    let conda = super::repository("target/tools/conda/bin");
    Sshd::with(&format!("SetEnv \"PATH={}:{}\"", conda.display(), std::env::var("PATH").unwrap()))
}

#[test]
fn git_clones_and_pushes_over_ssh_under_rules_and_is_fenced() {
    let sshd = sshd();
    let rules = ["--allow", "git-*-pack */r.git", "--confirm", "git-receive-pack *"];
    let home = home_for(&sshd, &rules);
    let mut shell = Shell::start(&home, &[]);
    init(&mut shell, &sshd.path("r.git"));
    let url = format!("ssh://{}{}", sshd.destination(), sshd.path("r.git").display());
    shell.ok(&format!("git clone -q {url} one && {COMMIT}"));
    shell.fails(&format!("git clone -q {}", url.replace("r.git", "s.git")), "not_allowed");

    let (push, before) = ("git -C one push -q origin HEAD", sshd.connections());
    assert_fenced(&home, &mut shell, push);
    assert_eq!(sshd.connections(), before);
    shell.begin(push);
    let card = home.card("call");
    let shown = card["call"].to_string();
    assert!(shown.contains("git-receive-pack") && shown.contains("NOT SHOWN"), "{shown}");
    assert!(shown.contains("may create, update or delete any"), "{shown}");
    home.approve(&card);
    shell.succeeded();
    shell.ok(&format!("git clone -q {url} two && cmp one/large two/large"));
}

#[test]
fn rsync_copies_both_ways() {
    let sshd = sshd();
    let home = home_for(&sshd, &["--allow", "rsync --server *"]);
    let mut shell = Shell::start(&home, &[]);
    let rsync = format!("rsync -e \"$RSYNC_RSH -p {}\"", sshd.port());
    shell.ok(&format!("head -c 8M /dev/urandom >sent && {rsync} sent 127.0.0.1:there"));
    shell.ok(&format!("{rsync} 127.0.0.1:there back && cmp sent back"));
}

#[test]
fn lock_ends_a_command_that_streams() {
    let sshd = sshd();
    let home = home_for(&sshd, &[]);
    let mut shell = Shell::start(&home, &[]);
    let ssh = format!("eval \"$GIT_SSH_COMMAND\" -p {} 127.0.0.1", sshd.port());
    shell.begin(&format!("{ssh} exit 9"));
    assert_eq!(shell.finish().0, 9);
    shell.begin(&format!("{ssh} \"'while echo tick; do sleep 0.1; done'\""));
    shell.expect("tick");
    home.lock();
    shell.failed("locked");
    sshd.await_disconnection();
}

#[test]
fn host_without_an_action_goes_to_the_real_ssh() {
    let sshd = Sshd::start();
    let home = Home::empty();
    let ssh = format!(
        "eval \"$GIT_SSH_COMMAND\" -F none -o BatchMode=yes -p {} 127.0.0.1 true",
        sshd.port()
    );
    Shell::start(&home, &[]).fails(&ssh, "Host key verification failed");
}
