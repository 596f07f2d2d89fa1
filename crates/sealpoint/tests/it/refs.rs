//! Rules on refs, with real git against Gitea and sshd.

mod doubt;

use std::path::Path;

use sealpoint_testkit::{Gitea, Home, Run, Sshd, until, with_tools};
use serde_json::json;

const RULES: [&str; 6] = [
    "--allow-ref",
    "refs/heads/agent/**",
    "--deny-ref",
    "delete refs/heads/agent/keep",
    "--confirm-ref",
    "refs/tags/v*",
];
const NOT_ALLOWED: &str = "allow-ref rules allow only \"refs/heads/agent/**\"";
const LARGE: &str = "head -c 3M /dev/urandom >large && git add large && git commit -qm large";

/// A shell script under `sp run`, in the clone if there is one.
fn script(home: &Home, flags: &[&str], script: &str) -> Run {
    let folder = home.scratch("work");
    std::fs::create_dir_all(&folder).unwrap();
    let settings = "[user]\nname = A\nemail = a@example.com\n[core]\ncompression = 0\n";
    std::fs::write(home.scratch(".gitconfig"), settings).unwrap();
    with_tools(home.sp(&["run"]).args(flags).args(&["--", "sh", "-c", script]))
        .env("HOME", home.scratch(""))
        .current_dir(folder)
}

/// Each ref with its object, as the server has them.
fn refs(repository: &Path) -> String {
    let git = with_tools(Run::program("git")).arg("--git-dir").arg(repository);
    git.args(&["for-each-ref", "--format=%(refname) %(objectname)"]).ok().stdout
}

/// The same pushes over either transport, on an action with `RULES`.
fn assert_pushes_are_judged(home: &Home, url: &str, repository: &Path) {
    home.owner(&["profile", "add", "night", "--unattended"]).ok();
    let night = |line: &str| script(home, &["--profile", "night"], line);
    night(&format!(
        "git clone -q {url} . && {LARGE} && git tag v1 && git tag other &&
         git push -q --atomic origin HEAD:agent/a HEAD:agent/b/c HEAD:agent/keep &&
         git push origin HEAD:agent/a && git commit -q --amend -m again &&
         git push -q --force origin HEAD:agent/a :agent/b/c && git fetch -q && {LARGE}"
    ))
    .ok();
    let before = refs(repository);
    assert!(before.contains("agent/a") && !before.contains("agent/b/c"), "{before}");

    for (push, ref_said, rule_said) in [
        ("HEAD:main", "\"refs/heads/main\"", NOT_ALLOWED),
        ("HEAD:agent/a HEAD:main", "HEAD -> agent/a (Sealpoint: not_allowed", NOT_ALLOWED),
        ("--atomic --force HEAD:agent/new other", "create \"refs/tags/other\"", NOT_ALLOWED),
        (
            ":agent/keep",
            "delete \"refs/heads/agent/keep\"",
            "rule \"delete refs/heads/agent/keep\"",
        ),
        ("HEAD:refs/for/main/topic", "\"refs/for/main/topic\"", NOT_ALLOWED),
        ("v1", "v1 -> v1", "unattended"),
    ] {
        let said = night(&format!("git push origin {push}")).exits(1);
        said.says("! [remote rejected]").says(ref_said).says(rule_said);
    }
    night("git push -o repo.private=false origin HEAD:agent/a").exits(1).says("repo.private");
    assert_eq!(refs(repository), before);
    let row = home.row("activity", |row| row["rule"] == "delete refs/heads/agent/keep");
    assert!(row["target"].as_str().unwrap().ends_with("(delete refs/heads/agent/keep)"), "{row}");
    home.row("activity", |row| row["reason"].as_str().is_some_and(|it| it.contains(NOT_ALLOWED)));

    let push = "git push origin HEAD:agent/a v1";
    let mut locked = script(home, &[], push).spawn();
    home.card("call");
    home.lock();
    home.unlock();
    locked.wait().exits(1).says("vault_locked");

    let mut approved = script(home, &[], push).spawn();
    let card = home.card("call");
    let named = "a git push: update refs/heads/agent/a, create refs/tags/v1";
    assert!(card["summary"].as_str().unwrap().contains(named), "{card}");
    assert_eq!(refs(repository), before);
    home.approve(&card);
    approved.wait().exits(0);
    assert!(refs(repository).contains("refs/tags/v1"));
}

fn home() -> Home {
    let home = Home::initialized();
    home.configure("session-approval", "off");
    home.configure("approval-timeout", "10m");
    home
}

#[test]
fn gitea_preset_lets_an_unattended_agent_push_only_to_its_own_branches() {
    let (gitea, home) = (Gitea::start(), home());
    let asks = "POST /*/*/git-receive-pack";
    (home.owner(&["action", "add", "gitea", "--url", gitea.url()]).args(&RULES))
        .stdin(&gitea.token)
        .ok()
        .says(&format!("sp action edit gitea --remove-confirm '{asks}'"));
    home.owner(&["action", "edit", "gitea", "--remove-confirm", asks]).ok();
    home.owner(&["action", "upgrade", "gitea"]).ok().says("is up to date");
    home.unlock();
    let (url, repository) = gitea.repository("shop");
    assert_pushes_are_judged(&home, &url, &repository);

    let (api, before) = (format!("{}/api/v1/repos/ann/shop", gitea.url()), refs(&repository));
    let post = |path: &str, body: &str| {
        let curl = format!("curl -s -H 'content-type: application/json' -d '{body}' {api}/{path}");
        script(&home, &["--profile", "night"], &curl).ok()
    };
    post("branches", r#"{"new_branch_name": "release"}"#).says("not_allowed");
    post("contents/x", r#"{"content": "eA=="}"#).says("not_allowed");
    assert_eq!(refs(&repository), before);
    post("pulls", r#"{"base": "main", "head": "agent/a", "title": "A"}"#).says("\"number\":1");
}

/// The action `host`, and the URL of the server's `r.git`, which has two commits on `main`.
fn ssh_home(sshd: &Sshd, rules: &[&str]) -> (Home, String) {
    let home = crate::run::git::home_for(sshd, rules);
    let made = "git init -q -b main seed && for n in 1 2; do
        git -C seed -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m $n; done &&
        git clone -q --bare seed r.git && git -C r.git config receive.advertisePushOptions true &&
        git -C r.git config receive.certNonceSeed seed";
    with_tools(Run::program("sh")).args(&["-c", made]).current_dir(sshd.path("")).ok();
    (home, format!("ssh://{}{}", sshd.destination(), sshd.path("r.git").display()))
}

#[test]
fn push_over_ssh_is_judged_by_its_refs() {
    let sshd = Sshd::start();
    let (home, url) = ssh_home(&sshd, &RULES);
    let repository = sshd.path("r.git");
    assert_pushes_are_judged(&home, &url, &repository);

    let before = refs(&repository);
    for program in
        ["/usr/bin/git-receive-pack", "cat | git-receive-pack", "git -c a.b=c receive-pack"]
    {
        let push = format!("git push --receive-pack='{program}' origin HEAD:main");
        script(&home, &[], &push).exits(128).says("another form");
    }
    let signed = r#"printf '#!/bin/sh\ncat >/dev/null; echo sig; echo "\n[GNUPG:] SIG_CREATED " >&2' >gpg &&
        chmod +x gpg && git -c gpg.program=./gpg push --signed origin HEAD:agent/signed"#;
    script(&home, &[], signed).exits(1).says("can't be read");

    // git runs this hook between the server's list of refs and its own updates.
    let held = r#"mkdir hooks && printf '#!/bin/sh\ntouch listed; until [ -e go ]; do sleep 0.05; done' \
        >hooks/pre-push && chmod +x hooks/* && git -c core.hooksPath=hooks push origin HEAD:agent/late"#;
    let mut held = script(&home, &[], held).spawn();
    until("the list of refs", || home.scratch("work/listed").exists());
    home.lock();
    home.unlock();
    std::fs::write(home.scratch("work/go"), "").unwrap();
    held.wait().exits(1).says("HEAD -> agent/late (Sealpoint: vault_locked");
    assert_eq!(refs(&repository), before);

    // A shallow clone writes its bounds even when it has nothing to push.
    let shallow = format!(
        "git clone -q --depth 1 {url} ../shallow && cd ../shallow && git push origin main &&
         git push -o ci.skip origin HEAD:refs/heads/agent/shallow"
    );
    script(&home, &[], &shallow).ok().says("up-to-date").says("[new branch]");
}

#[test]
fn push_over_ssh_takes_one_card_which_ends_with_its_git_or_a_change() {
    let sshd = Sshd::start();
    let rules = ["--deny-ref", "refs/heads/main", "--confirm", "git-receive-pack *"];
    let (home, url) = ssh_home(&sshd, &rules);
    let before = refs(&sshd.path("r.git"));
    script(&home, &[], &format!("git clone -q {url} .")).ok();
    let begin = |command: &str| {
        let running = script(&home, &[], command).spawn();
        let card = home.card("call");
        assert!(card["summary"].as_str().unwrap().contains("create refs/heads/a"), "{card}");
        (running, card)
    };
    let push = "git push origin HEAD:a";

    let interrupted = format!(
        "setsid {push} & until [ -e stop ]; do sleep 0.05; done; kill -TERM -$!; exec sleep 90"
    );
    let (running, _) = begin(&interrupted);
    std::fs::write(home.scratch("work/stop"), "").unwrap();
    until("the card to end", || home.cards().is_empty());
    running.process().terminate();

    let (mut changed, _) = begin(push);
    home.owner(&["action", "edit", "host", "--deny-ref", "refs/tags/**"]).ok();
    changed.wait().exits(1).says("[remote rejected]");
    assert_eq!(refs(&sshd.path("r.git")), before);

    let (mut approved, card) = begin(push);
    home.approve(&card);
    approved.wait().exits(0).says("[new branch]");

    // Where a fetch asks, so does the list of refs.
    home.owner(&["action", "edit", "host", "--confirm", "git-upload-pack *"]).ok();
    let mut listing = script(&home, &[], push).spawn();
    let card = home.card("call");
    assert!(card["call"].to_string().contains("only lists the refs"), "{card}");
    home.deny(&card);
    listing.wait().exits(128).says("call_denied");

    home.owner(&["action", "edit", "host", "--remove-confirm", "git-receive-pack *"])
        .args(&["--limit", "1/1h git-receive-pack *"])
        .ok();
    let twice = script(&home, &[], "git push origin HEAD:c && git push origin HEAD:d").exits(1);
    twice.says("[new branch]").says("HEAD -> d (Sealpoint: limit_reached");

    let mut agent = home.agent();
    let stdin = doubt::push(&["refs/heads/b"], "");
    for command in [
        "git-receive-pack 'r.git'",
        "git receive-pack r.git",
        "'git-receive'-pack r.git",
        "git-receive-pack --stateless-rpc r.git",
        "true; git-receive-pack r.git",
        "sh -c 'git-rec\"eive\"-pack r.git'",
        "/usr/bin/git-rec*-pack r.git",
        "git receive-{p,}ack r.git",
        "$(echo git-receive)-pack r.git",
    ] {
        let refused = agent.call("ssh_exec", json!({"command": command, "stdin": stdin}));
        refused.refused("not_allowed");
        assert!(refused.text().contains("rules on refs"), "{command}: {}", refused.text());
    }
    agent.call("ssh_exec", json!({"command": "ls r.git/* | wc -l"})).ok();
}
