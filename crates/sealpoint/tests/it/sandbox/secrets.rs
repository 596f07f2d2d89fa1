//! What the sandbox holds back of the owner's variables and of the project's `.env` files.

use sealpoint_testkit::{Run, SECRET, until};

use super::Scene;

const SETTINGS: [(&str, &str); 7] = [
    ("TOKENIZERS_PARALLELISM", "false"),
    ("GIT_AUTHOR_NAME", "Ada King Lovelace"),
    ("KEYTIMEOUT", "20"),
    ("MAX_TOKENS", "4096"),
    ("AWS_REGION", "eu-central-1"),
    ("ANTHROPIC_MODEL", "claude-sonnet-4-5-20250929"),
    ("DATABASE_URL", "postgres://localhost:5432/app"),
];

fn with(run: Run, variables: &[(&str, &str)]) -> Run {
    variables.iter().fold(run, |run, (name, value)| run.env(name, value))
}

/// Runs `check` with the vault open, then locked, then with the daemon stopped.
fn in_each_state(scene: &Scene, check: impl Fn()) {
    check();
    for command in ["lock", "stop"] {
        scene.sp(&[command]).ok();
        check();
    }
}

#[test]
fn credentials_and_stored_secrets_are_held_back_and_settings_pass() {
    let scene = Scene::new();
    let held = [
        ("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("PGPASSWORD", "hunter2"),
        ("CACHE_URL", "redis://:opensesame@cache"),
        ("GREETING", SECRET),
    ];
    in_each_state(&scene, || {
        let run = scene.confined(&[], "env; cat /proc/*/environ /proc/*/cmdline; true");
        let output = with(with(run, &held), &SETTINGS).ok();
        for (name, value) in held {
            assert!(!output.text().contains(value), "{name}");
            assert!(output.stderr.contains(name), "{output:?}");
        }
        for (name, value) in SETTINGS {
            assert!(output.stdout.contains(&format!("{name}={value}\n")), "{name}");
        }
    });
}

#[test]
fn env_passes_or_sets_a_variable() {
    let scene = Scene::new();
    let (flags, script) = (["--env", "API_KEY", "--env", "MODE=a=b"], "echo $API_KEY $MODE");
    let output = scene.confined(&flags, script).env("API_KEY", "mine").ok();
    assert_eq!((&*output.stdout, &*output.stderr), ("mine a=b\n", ""));
    let plain = scene.sp(&["run"]).args(&flags).args(&["--", "sh", "-c", script]);
    assert_eq!(plain.ok().says("API_KEY: it is not set").stdout, "a=b\n");
    assert!(!scene.confined(&["--env", SECRET], "true").ok().text().contains(SECRET));
    scene.confined(&["--env", "=x"], "true").exits(2).says("NAME=VALUE");

    let for_git = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "http.extraheader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer abc"),
    ];
    assert_eq!(
        with(scene.confined(&[], "git config http.extraheader"), &for_git).ok().stdout,
        "\n"
    );
}

#[test]
fn a_stored_secret_is_held_back_in_every_env_file_and_the_rest_stays_readable() {
    let scene = Scene::new();
    let wide = format!("\u{feff}PORT=3000\r\nNOTE={SECRET}\r\n");
    let wide: Vec<u8> = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [
        (".env", format!("PORT=3000\nAPI_TOKEN={SECRET}\n# OLD={SECRET}\n").into_bytes()),
        (".env.local", format!("export A='{SECRET}' # mine\r\nPORT=3000").into_bytes()),
        (".envrc", format!("use flake\nPORT=3000\nB=\"one\n{SECRET}\"\nC=\"{SECRET}").into_bytes()),
        ("api/deep/prod.env", format!("URL=https://me:{SECRET}@host\nPORT=3000\n").into_bytes()),
        ("web/.env", [b"# caf\xe9\nPORT=3000\nA=1 # ", SECRET.as_bytes()].concat()),
        ("win/.env", wide),
        ("private/values", format!("PORT=3000\nA={SECRET}\n").into_bytes()),
    ];
    files.iter().for_each(|(file, contents)| scene.write(file, contents));
    scene.outside("ln -s private/values .env.linked");
    in_each_state(&scene, || {
        for (file, _) in &files {
            let output = scene.confined(&[], &format!("cat {file}")).ok().says(file);
            assert!(output.stdout.contains("PORT=3000"), "{file}: {output:?}");
            assert!(!output.text().replace('\0', "").contains(SECRET), "{file}: {output:?}");
        }
    });
    scene.confined(&["--read", ".env"], "cat .env").ok().says(SECRET);
}

#[test]
fn what_is_not_stored_stays_in_an_env_file_only_if_the_vault_can_say_so() {
    let scene = Scene::new();
    scene.write(".env", "# For development\nDB_PASSWORD=postgres\nMAX_TOKENS=4096\n");
    scene.write(".env.example", "DB_PASSWORD=change-me\n");
    let output = scene.confined(&[], "cat .env && echo A=1 >> .env").ok().says("=postgres");
    assert_eq!(output.stderr, "");
    scene.sp(&["lock"]).ok();
    let output = scene.confined(&[], "cat .env && echo A= >> .env.example").ok().says("sp unlock");
    let rest =
        "# For development\n# DB_PASSWORD is held back from the sandbox\nMAX_TOKENS=4096\nA=1\n";
    assert_eq!(output.stdout, rest);
}

#[test]
fn nothing_inside_damages_the_real_env_file_or_uncovers_it_for_the_next_run() {
    let scene = Scene::new();
    let real = format!("PORT=3000\nAPI_TOKEN={SECRET}\n");
    scene.write("api/.env", &real);
    let harm = "cd api; echo A=1 >> .env; sed -i s/3/4/ .env; cp .env new; mv new .env; mv .env old
                ln .env linked; cd ..; rm -rf api; cat api/*; mv api moved; chmod 100 moved";
    assert!(!scene.confined(&[], harm).ok().text().contains(SECRET));
    let output = scene.confined(&[], "chmod 700 moved; cat moved/.env").output();
    assert!(!output.text().contains(SECRET));
    scene.outside("chmod 700 moved");
    assert_eq!(scene.read("moved/.env"), real.as_bytes());
}

#[test]
fn git_inside_neither_trips_over_a_covered_file_nor_commits_its_copy() {
    let scene = Scene::with_repository();
    scene.write("api/.env", "PORT=3000\n");
    scene.outside("git add -A; git commit -qm env");
    let real = format!("PORT=3000\nAPI_TOKEN={SECRET}\n");
    scene.write("api/.env", &real);
    scene.write(".env.local", &real);
    let work = "set -e; git status --porcelain; echo b > a; git stash -qu; git stash pop -q
                git mv a api/a; git add -A; git commit -qam work; git reset -q --hard; git clean -fdq";
    assert_eq!(scene.confined(&[], work).ok().stdout, "");
    assert_eq!(scene.outside("git status --porcelain"), " M api/.env\n?? .env.local\n");
    assert_eq!(scene.outside("git show HEAD:api/.env"), "PORT=3000\n");
    assert_eq!([scene.read("api/.env"), scene.read(".env.local")], [real.as_bytes(); 2]);
}

#[test]
fn an_env_file_that_is_saved_outside_meanwhile_is_covered_again() {
    let scene = Scene::new();
    scene.write(".env", format!("API_TOKEN={SECRET}\n"));
    let script = "touch ready; until [ -e saved ] && grep -q 'held back' .env; do sleep 0.05; done";
    let mut running = scene.confined(&[], script).spawn();
    until("the sandbox to start", || scene.has("ready"));
    scene.outside("sed -i s/API/OTHER/ .env; touch saved");
    running.wait().exits(0);
}

#[test]
fn a_stored_password_is_held_back_even_if_it_is_too_short_to_redact() {
    let scene = Scene::new();
    for (name, value) in [("pin", "1234"), ("port", "3000")] {
        let store = scene.sp(&["secret", "set", name, "--passphrase-file"]);
        store.arg(scene.path("passphrase")).stdin(value).ok();
    }
    scene.write(".env", "DB_PASSWORD=1234\nPORT=3000\n");
    let output = scene.confined(&[], "cat .env").ok();
    assert_eq!(output.stdout, "# DB_PASSWORD is held back from the sandbox\nPORT=3000\n");
}
