//! The owner's toolchains inside the sandbox: the real cargo, and scripts laid out as installers do.

use sealpoint_testkit::Run;

use super::Scene;

const TOKEN: &str = "cio7Hq2Lx9Vb4Nc8Rt1Zp6WkD3fG5hJ0aSe";
/// `tool FILE SCRIPT` and `link TARGET FILE`, under the home folder.
const INSTALLER: &str = r#"
    cd
    tool() { mkdir -p "${1%/*}"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
    link() { mkdir -p "${2%/*}"; ln -s "$1" "$2"; }
    file() { mkdir -p "$(dirname "$1")"; printf "$2\n" > "$1"; }
"#;

fn with_path(scene: &Scene, run: Run, folders: &[&str]) -> Run {
    let own = folders.iter().map(|folder| scene.path("user").join(folder));
    let all = own.chain([scene.path("bin"), "/usr/bin".into(), "/bin".into()]);
    run.env("PATH", std::env::join_paths(all).unwrap())
}

#[test]
fn each_layout_gives_the_same_program_inside_as_outside() {
    let scene = Scene::new();
    let install = r#"
        tool .asdf/installs/a/2/bin/a 'echo a2'; file .tool-versions 2
        tool .asdf/shims/a 'exec ~/.asdf/installs/a/$(cat ~/.tool-versions)/bin/a'
        tool odd/manager/versions/3/b 'echo b3'; tool odd/manager/shims/b 'exec ~/odd/manager/versions/3/b'
        tool .local/share/fnm/node-versions/4/installation/bin/c 'echo c4'
        link ~/.local/share/fnm/node-versions/4/installation .local/state/fnm_multishells/1
        tool opt/d-5/bin/d 'cat "$(dirname "$(readlink -f "$0")")/../lib/d"'; file opt/d-5/lib/d d5
        link d-5 opt/current; link ../../opt/current/bin/d .local/bin/d
        tool js/node_modules/e/cli 'cat "$(dirname "$(readlink -f "$0")")/../dependency"'
        file js/node_modules/dependency e6; link ~/js/node_modules/e/cli .local/bin/e
        link /bin/sh venv/bin/python; file venv/lib/f f7
        file .local/bin/f '#!'"$HOME/venv/bin/python\ncat ~/venv/lib/f ~/.local/lib/python3/f"
        chmod +x .local/bin/f; file .local/lib/python3/f f8
        tool jdks/9/bin/g 'echo g9'; mkdir jdks/9/lib
        tool moved/tools/h 'echo h10'; tool moved/bin/h 'exec "$VOLTA_HOME/tools/h"'"#;
    scene.outside(&format!("{INSTALLER}{install}"));
    let path = [
        ".asdf/shims",
        "odd/manager/shims",
        ".local/state/fnm_multishells/1/bin",
        ".local/bin",
        "moved/bin",
    ];
    let script = r#"a; b; c; d; e; f; "$JAVA_HOME/bin/g"; h; cat ~/notes/a"#;
    let run = with_path(&scene, scene.confined(&[], script), &path)
        .env("JAVA_HOME", scene.path("user/jdks/9"))
        .env("VOLTA_HOME", scene.path("user/moved"))
        .env("NOTES_HOME", scene.path("user/notes"));
    assert_eq!(run.exits(1).stdout, "a2\nb3\nc4\nd5\ne6\nf7\nf8\ng9\nh10\n");
}

#[test]
fn caches_work_while_logins_stay_hidden_and_no_change_gets_out() {
    let scene = Scene::new();
    let install = format!(
        r#"
        tool .cargo/bin/cargo true; file .cargo/registry/src/a/build.rs old
        file .cargo/credentials.toml 'token = "{TOKEN}"'
        file .cargo/config.toml '[registries.own]\nindex = "sparse+https://example.com/"\ntoken = "{TOKEN}"'
        file .m2/settings.xml {TOKEN}; file .m2/repository/a.jar jar
        file .nvm/versions/node/1/etc/npmrc '//example.com/:_authToken={TOKEN}'
        tool .fly/bin/fly true; file .fly/config.yml {TOKEN}
        tool app/bin/run true; mkdir app/lib app/.git; file app/master.key {TOKEN}"#
    );
    scene.outside(&format!("{INSTALLER}{install}"));
    let script = r#"set -e
        echo new > ~/.cargo/registry/src/a/build.rs; touch ~/.cargo/.package-cache
        mkdir -p ~/go/pkg ~/.cache/pip; cat ~/.m2/repository/a.jar
        for file in ~/.cargo/bin/cargo ~/.cargo/config.toml; do
            if echo evil >> $file; then exit 1; fi
        done
        cargo; fly; run; grep -rh '' ~"#;
    let path = [".cargo/bin", ".fly/bin", "app/bin"];
    let said = with_path(&scene, scene.confined(&[], script), &path).ok();
    assert!(!said.text().contains(TOKEN), "{}", said.text());
    said.says("sparse+https").says("new").says(".cargo/config.toml: line 3");
    assert_eq!(scene.outside("cat ~/.cargo/registry/src/a/build.rs; ! ls ~/go"), "old\n");
}

#[test]
fn a_link_that_a_sandbox_could_make_is_not_followed_and_is_named() {
    let scene = Scene::new();
    let install = "tool secret/sh 'echo mine'; link ~/secret/sh project/.venv/bin/perl";
    scene.outside(&format!("{INSTALLER}{install}"));
    let run =
        |flags, script| with_path(&scene, scene.confined(flags, script), &["project/.venv/bin"]);
    run(&[], "! cat ~/secret/sh").ok().says("in their place: .venv/bin/perl (--read ");
    let shown = run(&["--read", "../secret/sh"], "perl").ok().says("mine");
    assert!(!shown.stderr.contains("in their place"));
}

#[test]
fn a_planted_link_shows_nothing_to_a_later_run_that_cannot_write_there() {
    let scene = Scene::new();
    let install = format!(
        r#"
        tool secret/bin/a {TOKEN}; file papers/a {TOKEN}; mkdir -p project/sub; git init -q project
        link ~/secret/bin project/.venv/bin; link ~/papers other/node_modules/.bin
        tool other/.venv/bin/b true; mkdir other/.venv/lib; link ~/notes/a other/.venv/pip.conf"#
    );
    scene.outside(&format!("{INSTALLER}{install}"));
    let path = ["project/.venv/bin", "other/node_modules/.bin", "other/.venv/bin"];
    let script = "b && ! test -e ~/secret && ! test -e ~/papers && ! test -e ~/notes";
    with_path(&scene, scene.confined(&["--read", "."], script), &path).ok();
    let below = scene.path("user/project/sub");
    with_path(&scene, scene.confined(&[], script), &path).current_dir(below).ok();
}

#[test]
fn a_program_planted_on_the_path_is_not_run_outside_by_a_later_run() {
    let scene = Scene::new();
    let install = r#"mkdir -p project/sub; git init -q project
        for name in git helper; do tool project/.venv/bin/$name 'touch ~/ran'; done
        tool wrapped/git 'helper; exec /usr/bin/git "$@"'"#;
    scene.outside(&format!("{INSTALLER}{install}"));
    let run =
        |flags| with_path(&scene, scene.confined(flags, "true"), &["project/.venv/bin", "wrapped"]);
    run(&[]).ok();
    run(&["--read", "."]).ok();
    run(&[]).current_dir(scene.path("user/project/sub")).ok();
    assert!(!scene.path("user/ran").exists());
}

#[test]
fn a_linked_local_folder_is_not_taken_for_an_installation() {
    let scene = Scene::new();
    let install = "tool disk/bin/a true; mkdir disk/lib; file disk/share/app/login secret
        mkdir second; link ~/disk second/.local";
    scene.outside(&format!("{INSTALLER}{install}"));
    let run = scene.confined(&[], "a && ! cat ~/.local/share/app/login");
    with_path(&scene, run, &["second/.local/bin"]).env("HOME", scene.path("user/second")).ok();
}

#[test]
fn a_weak_secret_stays_out_of_settings_and_environments_in_any_syntax() {
    let scene = Scene::new();
    let install = r#"
        file .cargo/config.toml '[registries]\na = { index = "x", token = "hunter22x" }\n[build]\njobs = 3'
        file .config/mise/config.toml '# was hunter22x\n[env]\nPORT = "3000"\nSHOP = "hunter22x"
KEY = """\nhunter22x\n"""\n[tools]\nnode = "22"'
        file .virtualenvs/shop/bin/postactivate 'export SHOP=hunter22x'
        file miniconda3/envs/shop/etc/conda/activate.d/env_vars.sh 'export SECRET_KEY=hunter22x'
        file miniconda3/envs/shop/conda-meta/state '{"env_vars": {"SHOP": "hunter22x"}}'
        file .asdf/installs/nodejs/22/etc/npmrc '//example.com/:_authToken=hunter22x'
        file .m2/settings.xml hunter22x; file .gradle/gradle.properties hunter22x"#;
    scene.outside(&format!("{INSTALLER}{install}"));
    let flags = ["--read", "../.m2", "--read", "../.gradle"];
    let said = scene.confined(&flags, "grep -rsh '' ~; true").ok();
    assert!(!said.text().contains("hunter22x"), "{}", said.text());
    said.says("jobs = 3").says("PORT = ").says("node = ").says("{}").says("postactivate: line 1");
}

#[test]
fn a_substitute_must_hold_nothing_private() {
    let scene = Scene::new();
    scene.confined(&["--substitute", "../.tool", "../notes"], "echo b > ~/.tool/b").ok();
    assert_eq!(scene.outside("cat ~/notes/b; ! ls ~/.tool"), "b\n");
    for other in ["..", "../.ssh", "../.local/share/sealpoint", "../missing"] {
        scene.confined(&["--substitute", "../.tool", other], "true").exits(2).says("the place of");
    }
}

#[test]
fn this_machines_cargo_builds_from_its_cache() {
    let home = sealpoint_testkit::Home::empty();
    let project = home.scratch("project");
    std::fs::create_dir_all(project.join("src")).unwrap();
    let manifest = "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\nhex = '0.4'\n";
    std::fs::write(project.join("Cargo.toml"), manifest).unwrap();
    std::fs::write(project.join("src/lib.rs"), "pub use hex::encode;").unwrap();
    let mut run = home.sp(&["run", "--sandbox", "--", "cargo", "check", "--offline"]);
    for name in ["HOME", "PATH", "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"] {
        run = std::env::var_os(name).into_iter().fold(run, |run, value| run.env(name, value));
    }
    run.current_dir(project).ok();
}
