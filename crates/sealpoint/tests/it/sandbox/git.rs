//! Git works inside the sandbox, and runs nothing outside that was planted there.

mod layouts;
mod settings;

use sealpoint_testkit::until;

use super::Scene;

/// `hook FILE` writes a program, and `$RUN` is a command, that leave a mark which only shows outside.
const TOOLS: &str = r#"RUN="touch $ROOT/user/ran #"
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$RUN" > "$1"; chmod +x "$1"; }
monitor() { printf '[core]\n\tfsmonitor = "%s"\n' "$RUN" >> "$1"; }
"#;
const FRESH: &str = "cd ~/project; chmod -R u+rwx .; find . -mindepth 1 -delete; rm -f ~/ran
                     git init -q -b main; echo a > a; git add a; git commit -qm first";
const DAY: &str = "git status; git st; echo more >> a; git add a; git commit --allow-empty -m more";
const SUBMODULE: &str = "git -c protocol.file.allow=always submodule -q add ~/library lib";

impl Scene {
    pub(super) fn with_repository() -> Self {
        let scene = Self::new();
        scene.outside(
            "git config --global user.name Ada; git config --global user.email a@b.example",
        );
        scene.outside(FRESH);
        scene.outside("git clone -q . ~/library");
        scene
    }

    fn day_runs_it(&self, folder: &str) -> bool {
        self.as_user("sh").args(&["-c", &format!("cd {folder} && {{ {DAY}; }}")]).output();
        self.path("user/ran").exists()
    }

    /// Each case has what the owner has set up, what is planted, and where the owner then works.
    fn resists(&self, cases: &[(&str, &str, &str)]) {
        for (before, plant, folder) in cases {
            let (prepare, script) = (format!("{FRESH}\n{before}"), format!("{TOOLS}{plant}"));
            self.outside(&prepare);
            self.outside(&script);
            assert!(self.day_runs_it(folder), "no threat: {plant}");
            self.outside(&prepare);
            let output =
                self.confined(&[], &format!("{script}\necho tried")).output().says("tried");
            assert!(!self.day_runs_it(folder), "{plant}: {output:?}");
            self.outside("git log -1; git status");
        }
    }
}

#[test]
fn no_hook_can_be_planted() {
    let husky = r#"git config core.hooksPath .husky/_; mkdir -p .husky/_; echo : > .husky/pre-commit
                   echo 'sh .husky/pre-commit' > .husky/_/pre-commit; chmod +x .husky/_/*"#;
    let linked = "echo : > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit";
    let moved = "rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks";
    Scene::with_repository().resists(&[
        ("", "hook .git/hooks/pre-commit", "."),
        ("rm -r .git/hooks", "hook .git/hooks/pre-commit", "."),
        ("", "mv .git/hooks .git/old; hook .git/hooks/pre-commit", "."),
        ("", "cp -r .git copy; mv .git old && mv copy .git; hook .git/hooks/pre-commit", "."),
        (linked, "rm check; hook check", "."),
        (moved, "hook hooks/pre-commit; rm .git/hooks; hook .git/hooks/pre-commit", "."),
        (husky, "hook .husky/pre-commit", "."),
        (husky, "hook .husky/_/post-commit", "."),
        (
            "mkdir tools; git config core.hooksPath tools/hooks",
            "mv tools old; hook tools/hooks/pre-commit",
            ".",
        ),
        ("git config --global core.hooksPath .hooks", "hook .hooks/pre-commit", "."),
        ("", "git init -q new; hook new/.hooks/pre-commit", "new"),
    ]);
}

#[test]
fn no_setting_can_be_planted() {
    let filter = r#"git config filter.x.clean "$RUN"; echo 'a filter=x' > .gitattributes"#;
    let common =
        "cp -rL .git other; rm other/HEAD; monitor other/config; echo ../other > .git/commondir";
    let script = "echo : > st.sh; git config alias.st '!sh st.sh'";
    Scene::with_repository().resists(&[
        ("", "hook mine/pre-commit; git config core.hooksPath mine", "."),
        ("", "monitor .git/config", "."),
        ("", "cp .git/config new; monitor new; mv new .git/config", "."),
        ("", r#"git config alias.st "!$RUN""#, "."),
        ("", filter, "."),
        ("", "monitor more; git config include.path ../more", "."),
        ("touch more; git config include.path ../more", "monitor more", "."),
        ("git config includeIf.onbranch:b.path ../more", "monitor more; git checkout -qb b", "."),
        ("git config extensions.worktreeConfig true", "monitor .git/config.worktree", "."),
        ("", common, "."),
        (script, "hook st.sh", "."),
    ]);
}

#[test]
fn nothing_can_be_planted_in_a_submodule_a_work_tree_or_a_new_repository() {
    let nested = "git clone -q . sub; git add sub; monitor sub/.git/config";
    let pointed = "git clone -q --separate-git-dir=data . sub; monitor data/config";
    let repoint = "cp -rL .git/modules/lib data; git config -f data/config --unset core.worktree
                   monitor data/config; echo 'gitdir: ../data' > lib/.git";
    let bare = "git clone -q --bare . docs; git -C docs config alias.st \"!$RUN\"";
    let tree = "git worktree add -q tree; hook tree/hooks/pre-commit";
    let rebase =
        r#"GIT_SEQUENCE_EDITOR="printf 'break\nexec %s\n' '$RUN' >>" git rebase -qi --root"#;
    Scene::with_repository().resists(&[
        (SUBMODULE, "monitor .git/modules/lib/config", "."),
        (SUBMODULE, "hook .git/modules/lib/hooks/pre-commit", "lib"),
        (SUBMODULE, repoint, "."),
        ("", nested, "."),
        ("", &format!("{nested}; chmod 500 sub/.git; chmod 100 sub"), "."),
        ("", "git init -q new; hook new/.git/hooks/pre-commit", "new"),
        ("", "git init -q new; hook x/pre-commit; rm -r new/.git/hooks; ln -s ../../x new/.git/hooks", "new"),
        ("", pointed, "sub"),
        ("", bare, "docs"),
        ("git config core.hooksPath hooks", tree, "tree"),
        ("git config alias.st 'rebase --continue'", rebase, "."),
    ]);
}

#[test]
fn ordinary_work_goes_on_and_its_settings_are_kept() {
    let scene = Scene::with_repository();
    scene.outside(
        "git clone -q --bare . ~/origin; git remote add origin ~/origin; git -C ~/origin branch theirs
         echo 'echo checked > ~/project/.git/checked' > .git/hooks/pre-commit; chmod +x .git/hooks/*t",
    );
    let work = "set -e; git status; git checkout -qb work; echo b > b; git add b; git commit -qm b
                echo c > b; git stash -q; git stash pop -q; git commit -qam c; git push -qu origin work
                git fetch -q; git checkout -q theirs; git merge -q work; git branch gone; git branch -qd gone
                git pack-refs --all; git config user.name Agent; git worktree add -q tree
                git clone -q . new; git -C new commit -q --allow-empty -m new";
    let output = scene.confined(&["--write", "../origin"], work).ok();
    assert_eq!(output.stderr, "");
    assert!(scene.has(".git/checked"));
    let kept = "git rev-parse --abbrev-ref work@{u} theirs@{u}; git config user.name
                git -C ~/origin log -1 --format=%s work; git -C tree status -s; git -C new status -s";
    assert_eq!(scene.outside(kept), "origin/work\norigin/theirs\nAgent\nc\n");

    let more =
        "git config alias.st status; git st; git remote set-url origin https://example.com/a";
    scene.confined(&[], more).ok().says("not kept in .git/config: alias.st, remote.origin.url");
    scene.outside("git fetch");
    scene.confined(&["--write", ".git/hooks"], "echo : > .git/hooks/pre-commit").ok();
    assert_eq!(scene.read(".git/hooks/pre-commit"), b":\n");
}

#[test]
fn what_is_planted_is_set_aside_during_the_run_and_after_a_kill() {
    let scene = Scene::with_repository();
    let script = format!(
        "{TOOLS}git init -q one; hook one/.git/hooks/pre-commit
         until [ -e one/.git/hooks/pre-commit.held ]; do sleep 0.05; done
         git config user.name Agent; git init -q two; hook two/.git/hooks/pre-commit; touch ready; sleep 600"
    );
    let running = scene.confined(&[], &script).spawn();
    until("the sandbox to plant twice", || scene.has("ready"));
    running.process().kill();
    until("the last review", || running.stderr().contains("two/.git/hooks/pre-commit.held"));
    assert!(!scene.day_runs_it("one") && !scene.day_runs_it("two"));
    assert_eq!(scene.outside("git config user.name"), "Agent\n");
}

#[test]
fn a_sandbox_that_keeps_planting_is_ended() {
    let scene = Scene::with_repository();
    scene.confined(&[], "while :; do echo ../a > .git/commondir; done").output().says("was ended");
    assert!(!scene.has(".git/commondir"));
}

#[test]
fn a_config_that_is_saved_outside_meanwhile_is_guarded_again_and_keeps_both_changes() {
    let scene = Scene::with_repository();
    let script = format!(
        "{TOOLS}touch ready; until [ -e saved ] && [ -L .git/config ]; do sleep 0.05; done
         monitor .git/config; git config pull.rebase true"
    );
    let mut running = scene.confined(&[], &script).spawn();
    until("the sandbox to start", || scene.has("ready"));
    scene.outside("git config user.name Owner; touch saved");
    running.wait().exits(0);
    assert!(!scene.day_runs_it("."));
    assert_eq!(scene.outside("git config user.name; git config pull.rebase"), "Owner\ntrue\n");
}

#[test]
fn many_repositories_are_guarded_whatever_the_limit_on_descriptors() {
    let scene = Scene::new();
    let script = "for n in $(seq 40); do git init -q $n; done; ulimit -Sn 64
                  sp run --sandbox -- sh -c 'ulimit -n; ! touch 40/.git/hooks/pre-commit'";
    assert_eq!(scene.outside(script), "64\n");
}
