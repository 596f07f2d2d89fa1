//! The card of a git push.

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::Shell;
use super::git::backend;
use crate::terminal::console;

fn confirming(receiver: &Receiver) -> Home {
    let home = Home::open(receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["action", "edit", "api", "--confirm", "POST,PUT /**"]).ok();
    home
}

fn commit(bytes: usize) -> String {
    format!(
        "head -c {bytes} /dev/urandom >one/file && git -C one add file && \
         git -C one -c user.name=A -c user.email=a@example.com commit -qm file"
    )
}

#[test]
fn push_takes_one_card_that_names_its_refs_and_size() {
    let receiver = Receiver::tls();
    let home = confirming(&receiver);
    let root = home.scratch("");
    let mut shell = Shell::start(&home, &[]);
    shell.ok(&format!("git init -q --bare {}/r.git && git init -q one", root.display()));
    shell.ok("git config --global core.compression 0");
    let receiver = receiver.answering(move |request| backend(&root, request));
    let push = format!("git -C one push -q {}/r.git", receiver.url());
    let tmux = console(&home);
    for (bytes, refs, shown) in [
        (3_000_000, "HEAD:refs/heads/feat", "git push: create refs/heads/feat, 3 MB"),
        (20_000, "HEAD:feat", "git push: update refs/heads/feat, 20 kB"),
        (20_000_000, "HEAD:feat", "git push: update refs/heads/feat, at least 1"),
        (1, ":feat", "git push: delete refs/heads/feat "),
    ] {
        shell.begin(&format!("{} && {push} {refs}", commit(bytes)));
        println!("{}", tmux.expect(shown).expect("y approve").screen());
        assert!(!tmux.screen().contains("more line"));
        tmux.press("y");
        shell.succeeded();
    }
    for verb in ["create", "delete"] {
        let target = format!("POST /r.git/git-receive-pack ({verb} refs/heads/feat)");
        home.row("activity", |row| row["target"] == target);
    }
    tmux.expect("delete refs/heads/feat in /r.git");
    home.owner(&["journal", "activity"]).ok().says("create refs/heads/feat in /r.git");
}

const PUSH_TYPE: &str = "application/x-git-receive-pack-request";

#[test]
fn proxy_answers_gits_probe_itself_unless_the_vault_is_locked() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let probe = format!(
        "curl -sS --fail-with-body -H 'content-type: {PUSH_TYPE}' -d 0000 {}/job/build/git-receive-pack",
        receiver.url()
    );
    shell.ok(&probe);
    shell.begin(&probe.replace("0000", "00000"));
    home.deny(&home.card("call"));
    shell.failed("call_denied");
    home.lock();
    shell.fails(&probe, "vault_locked");
    assert!(receiver.paths().is_empty());
}

#[test]
fn call_in_the_form_of_gits_probe_takes_a_card() {
    let receiver = Receiver::http();
    let home = confirming(&receiver);
    let mut agent = home.agent();
    let mut is_asked_about = || {
        let probe = json!({
            "method": "POST", "path": "/job/build/git-receive-pack", "body": "0000",
            "headers": {"content-type": PUSH_TYPE},
        });
        let call = agent.begin("http_request", probe);
        home.deny(&home.card("call"));
        agent.answer(call).refused("call_denied");
    };
    is_asked_about();
    home.owner(&["action", "edit", "api", "--remove-confirm", "POST,PUT /**"])
        .args(&["--otherwise", "confirm"])
        .ok();
    is_asked_about();
    assert!(receiver.paths().is_empty());
}
