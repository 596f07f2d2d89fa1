//! What the owner does with a preset: checks it, narrows it, moves it and brings it up to date.

use sealpoint_blueprint::preset;
use sealpoint_testkit::{Home, SECRET};
use serde_json::json;

use crate::blueprint::apply;

fn home() -> Home {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    home
}

fn add(home: &Home, words: &[&str]) {
    home.owner(&["action", "add"]).args(words).args(&["--secret", "token"]).ok();
}

/// Each case is a decision, an action and a call.
fn check(home: &Home, cases: &[&str]) {
    for case in cases {
        let [decision, action, call] = case.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!()
        };
        let checked = home.owner(&["rules", "check", action, call, "--json"]).output().json();
        assert_eq!(checked["decision"], decision, "{case}");
    }
}

#[test]
fn an_allow_rule_narrows_a_preset_and_what_asked_still_asks() {
    let home = home();
    add(&home, &["github"]);
    check(&home, &["confirm github POST /orgs/a/hooks", "allow github PUT /user/starred/a/b"]);
    add(&home, &["github", "--name", "added", "--allow", "* /repos/a/b/**"]);
    home.owner(&["action", "edit", "github", "--allow", "* /repos/a/b/**"]).ok();
    check(
        &home,
        &[
            "allow added POST /repos/a/b/issues",
            "confirm added POST /repos/a/b/releases",
            "confirm added PUT /repos/a/b/collaborators/c",
            "deny added GET /repos/a/c",
            "confirm github PUT /repos/a/b/collaborators/c",
            "deny github GET /repos/a/c",
        ],
    );
    add(&home, &["github", "--name", "wider", "--confirm", "unless POST /repos/a/b/forks"]);
    check(&home, &["allow wider POST /repos/a/b/forks", "confirm wider POST /repos/a/c/forks"]);
    home.owner(&["action", "edit", "wider", "--deny", "unless GET /**"]).exits(2).says("only a");
    home.owner(&["action", "edit", "wider", "--otherwise", "deny"]).ok();
    check(&home, &["allow wider POST /repos/a/b/forks", "deny wider POST /repos/a/c/forks"]);
    assert!(!home.owner(&["doctor"]).output().text().contains("lags the"));
}

#[test]
fn doctor_names_a_released_action_that_lags_and_upgrade_keeps_what_is_the_owners() {
    let home = home();
    let about = preset::named("github").unwrap().actions[0].about.clone().unwrap();
    let released = format!(
        r#"version = 1
        [actions.work]
        kind = "http"
        about = "{about}"
        url = "https://github.test"
        secret = "token"
        deny = ["* /repos/a/secret/**"]
        confirm = ["DELETE /**", "PUT /**", "POST /repos/a/b/pulls"]
        [actions.narrow]
        kind = "http"
        url = "https://gitlab.com/api"
        secret = "token"
        allow = ["* /v4/projects/1/**"]"#
    );
    apply(&home, &released).ok();
    home.sp(&["doctor"]).output().says("Not checked").says("lags its preset");
    home.owner(&["doctor"])
        .exits(1)
        .says("sp action upgrade work")
        .says("sp action upgrade narrow");
    home.owner(&["action", "upgrade", "work"]).ok().says("+ otherwise");
    home.owner(&["action", "upgrade", "narrow"]).ok();
    check(
        &home,
        &[
            "confirm work POST /user/gpg_keys",
            "allow work PUT /user/starred/a/b",
            "confirm work POST /repos/a/b/pulls",
            "deny work GET /repos/a/secret",
            "confirm narrow GET /v4/projects/1/variables",
            "confirm narrow POST /v4/projects/1/remote_mirrors",
            "deny narrow GET /v4/projects/2",
        ],
    );
    let work = home.owner(&["action", "show", "work", "--json"]).ok().json();
    assert_eq!(
        json!([work["preset"], work["urls"], work["secrets"]]),
        json!(["github", ["https://github.test"], ["token"]])
    );
    assert!(!home.owner(&["doctor"]).output().text().contains("lags the"));
}

#[test]
fn url_moves_a_preset_to_a_server_of_ones_own() {
    for (name, given, expected) in [
        ("github", "https://h.test", "/api/v3 /api/uploads /api "),
        ("github", "https://h.test/api/v3/", "/api/v3 /api/uploads /api "),
        ("gitlab", "https://h.test/lab/api/v4", "/lab/api"),
        ("gitlab-git", "https://h.test/lab", "/lab"),
        ("sentry", "https://h.test", "/api/0"),
        ("gitea", "https://h.test/git/api/v1", "/git/api/v1 /git"),
        ("forgejo", "https://h.test/", "/api/v1 "),
    ] {
        let urls = preset::named(name).unwrap().at(Some(given)).unwrap().actions[0].places();
        assert_eq!(urls.join(" ").replace("https://h.test", ""), expected, "{name}");
    }
    let hosted = preset::named("github").unwrap().at(Some("https://github.com")).unwrap();
    assert_eq!(hosted.actions, preset::named("github").unwrap().actions);
    Home::initialized().owner(&["action", "add", "gitea"]).exits(2).says("needs --url");
}
