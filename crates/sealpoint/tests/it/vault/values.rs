//! A secret's life: its targets, a new value, a rollback and its removal.

use sealpoint_testkit::{Home, Receiver, SECRET, SshKey};
use serde_json::json;

use super::secrets;
use crate::blueprint::{apply, give_passkey, vault};

const OTHER: &str = "sp-test-77d0b3e9a1c6f528";
const UNREDACTED: &str = "too short or too common to redact";

fn sent(home: &Home, receiver: &Receiver, path: &str) -> String {
    home.agent().post(path).ok();
    receiver.wait_for(path).header("authorization").unwrap().replace("Bearer ", "")
}

#[test]
fn the_list_names_every_kind_of_target_for_as_long_as_it_has_an_action() {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    let file = format!(
        r#"version = 1
        settings.outbound-proxy = "http://me:{{secret:token}}@proxy.test:3128"
        [actions]
        web = {{ kind = "http", url = "https://a.test/v1", header = "x-key: {{secret:token}}" }}
        robot = {{ kind = "http", url = "https://b.test", secret = "token", auth = "oauth2", auth-param = ["token_url=https://id.test/t", "client_id=me"] }}
        box = {{ kind = "ssh", to = "me@c.test", secret = "token", host-key = "{}" }}
        local = {{ kind = "mcp", command = ["/bin/true"], env = "KEY=token" }}"#,
        SshKey::ed25519().public.trim()
    );
    apply(&home, &file).ok();
    let targets = json!([
        "https://a.test",
        "https://b.test",
        "https://id.test",
        "local: true",
        "proxy: http://proxy.test:3128",
        "ssh://me@c.test:22",
    ]);
    assert_eq!(secrets(&home)[0]["targets"], targets);
    home.owner(&["action", "rm", "robot"]).ok();
    let listed = home.owner(&["secret", "list"]).ok().says("https://a.test");
    assert!(!listed.text().contains("id.test"));
}

#[test]
fn a_secret_that_is_removed_and_set_again_still_asks() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["secret", "set", "token", "--confirm"]).stdin(SECRET).ok();
    home.owner(&["secret", "rm", "token"]).ok();
    let mut agent = home.agent();
    agent.post("/without").refused("authorization_needed");
    home.owner(&["secret", "set", "token"]).stdin(OTHER).ok().says("will ask you");
    let call = agent.begin_post("/asked");
    home.deny(&home.card("call"));
    agent.answer(call).refused("call_denied");
    assert!(receiver.paths().is_empty());
}

#[test]
fn every_way_of_storing_a_removed_secret_keeps_its_marks() {
    let home = Home::initialized();
    give_passkey(&home);
    home.owner(&["secret", "set", "key", "--verify"]).stdin(SECRET).ok();
    let add = ["action", "add", "http", "api", "--url", "https://a.test", "--secret", "key"];
    for (command, input) in [
        (&["secret", "set", "key"][..], SECRET),
        (&["secret", "import", "-"], "key=value"),
        (&["secret", "generate", "key", "--ssh"], ""),
        (&add, SECRET),
    ] {
        home.owner(&["secret", "rm", "key"]).ok();
        assert!(secrets(&home).is_empty());
        home.owner(command).stdin(input).ok();
        assert_eq!(secrets(&home)[0]["verify"], true, "{command:?}");
    }
    home.owner(&["secret", "rm", "key"]).ok();
    home.owner(&["export"]).ok().says("verify = true");
    let file = crate::blueprint::saved(&home, "version = 1\nsecrets.key = {}");
    let mut terminal = home.owner(&["apply", &file]).in_terminal();
    assert_eq!(terminal.enter_hidden("Value of key", SECRET).wait(), Some(0));
    assert_eq!(secrets(&home)[0]["verify"], true);

    home.owner(&["secret", "rm", "key"]).ok();
    home.owner(&["passkey", "rm", "key"]).ok();
    home.owner(&["secret", "set", "key"]).stdin(SECRET).ok().says("will ask you");
}

#[test]
fn a_wrong_paste_is_rolled_back_also_under_a_new_passphrase() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let set = |name| home.owner(&["secret", "set", name]).stdin(OTHER).ok();
    home.owner(&["secret", "rollback", "token"]).exits(2).says("no earlier value");
    set("tokne").says("No action uses it");
    set("token").says("The action api uses it").says(&receiver.url()).says("rollback token");
    // The same value once more is no new value.
    set("token");
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(home.passphrase_file()).ok();

    home.owner(&["secret", "rollback", "token"]).ok().says("api");
    assert_eq!(sent(&home, &receiver, "/first"), SECRET);
    home.owner(&["secret", "rollback", "token"]).ok();
    assert_eq!(sent(&home, &receiver, "/second"), OTHER);
    home.row("events", |row| row["changes"][0] == "roll back secret token");
}

#[test]
fn a_rollback_ends_the_call_that_waits() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["secret", "set", "token", "--confirm"]).stdin(OTHER).ok();
    let mut agent = home.agent();
    let call = agent.begin_post("/waits");
    home.card("call");
    home.owner(&["secret", "rollback", "token"]).ok();
    agent.answer(call).refused("not_allowed");
}

#[test]
fn removal_destroys_both_values() {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    home.owner(&["secret", "set", "token", "--confirm"]).stdin(OTHER).ok();
    let kept =
        || vault(&home).recognize(&[SECRET.into(), OTHER.into()], &Default::default()).unwrap();
    assert_eq!(kept(), [true, true]);
    home.owner(&["secret", "rm", "token"]).ok();
    assert_eq!(kept(), [false, false]);
    home.owner(&["secret", "rollback", "token"]).exits(2).says("no secret");
    home.set_secret("token", OTHER);
    home.owner(&["secret", "rollback", "token"]).exits(2).says("no earlier value");
}

#[test]
fn no_key_is_stored_whose_public_half_nobody_saw() {
    let home = Home::initialized();
    let generate = home.owner(&["secret", "generate", "key", "--ssh"]);
    generate.under_shell(r#"exec "$@" >/dev/full"#).exits(2);
    assert!(secrets(&home).is_empty());
}

#[test]
fn an_import_overwrites_only_when_told_to() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let import =
        |value| home.owner(&["secret", "import", "-"]).stdin(format!("token={value}\nNEW={OTHER}"));
    import(OTHER).exits(1).says("token").says("--replace");
    assert_eq!(super::secret_names(&home), ["token"]);
    assert_eq!(import(SECRET).arg("--json").ok().json()["unchanged"], json!(["token"]));
    import(OTHER).arg("--replace").ok().says("Replaced: token");
    home.owner(&["secret", "rollback", "token"]).ok();
    assert_eq!(sent(&home, &receiver, "/"), SECRET);
}

#[test]
fn every_command_that_stores_a_short_value_says_that_it_is_not_redacted() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.configure("approval-timeout", "10m");
    home.owner(&["secret", "set", "pin"]).stdin("1234").ok().says(UNREDACTED);
    let long = home.owner(&["secret", "set", "pin"]).stdin(OTHER).ok();
    assert!(!long.text().contains(UNREDACTED));
    home.owner(&["secret", "rollback", "pin"]).ok().says(UNREDACTED);
    let both = format!("A=1234\nB={OTHER}");
    home.owner(&["secret", "import", "-"]).stdin(both).ok().says(&format!("A is {UNREDACTED}"));
    home.owner(&["action", "add", "github"]).stdin("1234").ok().says(UNREDACTED);
    home.owner(&["action", "edit", "api", "--secret", "new"]).stdin("1234").ok().says(UNREDACTED);

    let mut agent = home.agent();
    agent
        .begin("request_credential", json!({"name": "mail", "url": receiver.url(), "reason": "-"}));
    let card = home.card("credential");
    home.owner(&["approve", card["id"].as_str().unwrap()]).stdin("1234").ok().says(UNREDACTED);
}

#[test]
fn an_input_that_is_too_long_is_refused_for_that() {
    let home = Home::initialized();
    let (long, key) = ("a".repeat(257), SshKey::ed25519().public);
    let ssh = |to: &str| {
        home.owner(&[
            "action",
            "add",
            "ssh",
            "box",
            "--secret",
            "s",
            "--host-key",
            &key,
            "--to",
            to,
        ])
    };
    ssh(&format!("{long}@a.test")).exits(2).says("user name that is too long").says("256");
    ssh(&format!("me@{long}")).exits(2).says("host name that is too long");
    ssh("m e@a.test").exits(2).says("a space");
    ssh(&format!("{}@a.test", long.split_at(1).1)).stdin(SECRET).ok();
    let http = || home.owner(&["action", "add", "http", "api", "--url"]);
    http().arg(format!("https://{long}")).exits(2).says("too long");
    http().args(&["https://a.test", "--placeholder", &long]).exits(2).says("too long");
    let proxy = format!("http://{}:{{secret:s}}@a.test", long.repeat(9));
    home.owner(&["config", "set", "outbound-proxy", &proxy]).exits(2).says("too long");
    let mcp = || home.owner(&["action", "add", "mcp", "up"]);
    mcp().args(&["--env", &format!("A={long}"), "--", "true"]).exits(2).says("1 to ");
    mcp().arg("--").arg(home.passphrase_file()).exits(2).says("not executable");
}
