//! Repositories that reach beyond the working folder.

use sealpoint_testkit::{Run, SECRET};

use super::{FRESH, Scene, TOOLS};

/// How each is made from `~/project`, and the folder under `~` that the sandbox starts in.
const LAYOUTS: [(&str, &str); 5] = [
    ("git worktree add -q ~/tree; git worktree add -q ~/other", "tree"),
    ("mkdir -p deep/sub", "project/deep/sub"),
    ("git clone -q --separate-git-dir ~/data . ~/tree; git -C ~/tree remote rm origin", "tree"),
    (
        "git clone -q --bare . ~/data; cd ~/data; git remote rm origin; git worktree add -q ~/tree",
        "tree",
    ),
    (
        "git -c protocol.file.allow=always submodule -q add ~/library lib; git -C lib remote rm origin",
        "project/lib",
    ),
];

impl Scene {
    fn lay_out(&self, script: &str) {
        self.outside(&format!("rm -rf ~/tree ~/other ~/data ~/origin\n{FRESH}\n{script}"));
    }

    fn confined_in(&self, folder: &str, flags: &[&str], script: &str) -> Run {
        self.confined(flags, script).current_dir(self.path("user").join(folder))
    }
}

#[test]
fn status_commit_and_push_work_wherever_the_repository_lies() {
    let scene = Scene::with_repository();
    let origin = scene.path("user/origin").display().to_string();
    let work =
        "set -e; git status -s; git checkout -qb work; echo b > b; git add b; git commit -qm b
                git remote add up ~/origin; git push -qu up work; git gc -q; git worktree prune";
    for (layout, folder) in LAYOUTS {
        scene.lay_out(&format!("{layout}; git init -q --bare ~/origin"));
        let output = scene.confined_in(folder, &["--write", &origin], work).ok();
        assert_eq!(output.stdout, "", "{layout}");
        let after = format!(
            "cd ~/{folder}; git status -s; git rev-parse --abbrev-ref @{{u}}
             git -C ~/origin log -1 --format=%s work; [ ! -e ~/other ] || git -C ~/other status -s"
        );
        assert_eq!(scene.outside(&after), "up/work\nb\n", "{layout}: {output:?}");
    }
}

#[test]
fn nothing_can_be_planted_in_a_repository_beyond_the_working_folder() {
    let scene = Scene::with_repository();
    let plant = format!(
        r#"{TOOLS}own=$(git rev-parse --absolute-git-dir); common=$(git rev-parse --git-common-dir)
           hook "$common/hooks/pre-commit"; monitor "$common/config"; git config alias.st "!$RUN"
           cp -rL "$common" /tmp/copy; mv /tmp/copy "$common/copy"; monitor "$common/copy/config"
           (cd "$common/copy" && pwd) > "$own/commondir"; echo tried"#
    );
    for (layout, folder) in LAYOUTS {
        scene.lay_out(layout);
        let output = scene.confined_in(folder, &[], &plant).output().says("tried");
        assert!(!scene.day_runs_it(&format!("~/{folder}")), "{layout}: {output:?}");
        assert!(!scene.day_runs_it("~/project"), "{layout}: {output:?}");
        scene.outside(&format!("cd ~/{folder}; set +e; {plant}"));
        assert!(scene.day_runs_it(&format!("~/{folder}")), "no threat: {layout}");
    }
}

#[test]
fn from_a_subfolder_the_rest_is_read_only_and_its_env_files_are_covered() {
    let scene = Scene::with_repository();
    scene.outside("mkdir sub; git worktree add -q ~/tree");
    scene.write(".env", format!("API_TOKEN={SECRET}\n"));
    let script = "cat ../a ../.env && ! touch ../a && git status -s";
    let output = scene.confined_in("project/sub", &[], script).ok();
    assert_eq!(output.stdout, "a\n# API_TOKEN is held back from the sandbox\n");

    scene.outside("cp .env ~/tree");
    let script = "git status -s && ! cat ~/project/a";
    assert_eq!(scene.confined_in("tree", &[], script).ok().stdout, "");
    scene.confined_in("tree", &["--read", "."], "git log -1 && ! git branch new").ok();
}

#[test]
fn neither_a_home_nor_another_work_trees_repository_comes_along() {
    let scene = Scene::with_repository();
    scene.outside("git worktree add -q ~/tree; mkdir ~/unpacked");
    for target in ["project/.git", "project/.git/worktrees/tree"] {
        scene.outside(&format!("cd ~/unpacked; echo gitdir: ~/{target} > .git; git log -1"));
        scene.confined_in("unpacked", &[], "! git log -1").ok().says("another work tree");
    }
    scene.outside("rm ~/unpacked/.git; git init -q ~");
    scene.confined_in("unpacked", &[], "! cat ~/notes/a && ! ls ~/.git").ok().says("your home");
}

#[test]
fn borrowed_objects_are_shown_and_the_sandbox_cannot_borrow_more() {
    let scene = Scene::with_repository();
    scene.outside("git clone -qs ~/library ~/data; git clone -qs ~/data ~/tree");
    let script = "git log -1 && ! cat ~/library/a && ! touch ~/library/.git/objects/a";
    scene.confined_in("tree", &[], script).ok();

    let borrow = "echo ~/notes >> .git/objects/info/alternates";
    for (before, folder) in [("", "tree"), ("", "project"), ("git init -q new; cd new", "project")]
    {
        scene.confined_in(folder, &[], &format!("{before}\n{borrow}")).output();
    }
    for folder in ["tree", "project", "project/new"] {
        scene.confined_in(folder, &[], "! cat ~/notes/a").ok();
    }
    scene.outside(borrow);
    scene.confined(&[], "cat ~/notes/a").ok();
}

#[test]
fn a_repository_that_is_finished_in_a_later_run_is_checked_too() {
    let scene = Scene::with_repository();
    let begin = format!("{TOOLS}git init -q new; rm new/.git/HEAD; monitor new/.git/config");
    scene.confined(&[], &begin).ok();
    scene.confined(&[], "echo ref: refs/heads/main > new/.git/HEAD").ok();
    assert!(!scene.day_runs_it("new"));
}

#[test]
fn a_folder_that_was_given_once_does_not_come_along_as_a_git_folder() {
    let scene = Scene::with_repository();
    scene.outside("mkdir ~/tree ~/other");
    let plant = "git init -q; cp -r .git/* ~/notes; rm -r .git; echo gitdir: ~/notes > .git";
    scene.confined_in("tree", &["--write", "../notes"], plant).ok();
    scene.confined_in("tree", &[], "! cat ~/notes/a").ok();

    let output = scene.confined(&["--write", "../other"], "git worktree add -q ~/other/new").ok();
    assert_eq!(output.stderr, "");
}
