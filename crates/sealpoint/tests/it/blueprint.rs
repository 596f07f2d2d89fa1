//! `sp export` and `sp apply`.

use std::fs;

use sealpoint_core::change::Change;
use sealpoint_core::passkey::Passkey;
use sealpoint_core::secret::{DataKey, Passphrase, SecretValue};
use sealpoint_core::time::Time;
use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Run, SECRET, SshKey, Sshd};
use sealpoint_vault::{Sealed, Vault};
use serde_json::{Value, json};

use crate::sdk::installed;

const FROZEN: &str = include_str!("../frozen/blueprint-1.toml");
const API: &str =
    "version = 1\n[actions.api]\nkind = 'http'\nurl = 'https://a.test'\nsecret = 'token'\n";

pub fn saved(home: &Home, contents: impl AsRef<[u8]>) -> String {
    let file = home.scratch("file");
    fs::write(&file, contents).unwrap();
    file.to_str().unwrap().to_owned()
}

pub fn apply(home: &Home, toml: &str) -> Run {
    home.owner(&["apply", &saved(home, toml)])
}

pub fn export(home: &Home) -> String {
    home.owner(&["export"]).ok().stdout
}

/// No command shows a value, so a test of one opens the file itself.
pub fn vault(home: &Home) -> Vault {
    opened(home).0
}

pub fn opened(home: &Home) -> (Vault, DataKey) {
    let sealed = Sealed::read(&home.dir().join("vault")).unwrap();
    let key = sealed.unwrap_key(&Passphrase::new(PASSPHRASE.into())).unwrap();
    (sealed.open(&key).unwrap(), key)
}

/// Enrolling takes a browser, and these tests never ask for a touch.
pub fn give_passkey(home: &Home) {
    let (credential_id, user_handle, key, state) = (vec![1], vec![2], vec![3], vec![4]);
    let passkey = Passkey {
        name: "key".into(),
        origin: "http://localhost:1".into(),
        added: Time::now(),
        credential_id,
        user_handle,
        key,
        state,
    };
    let next = vault(home).changed(&[Change::AddPasskey(passkey)]).unwrap();
    fs::write(home.dir().join("vault"), next.encode().unwrap()).unwrap();
}

fn stored(home: &Home) -> Vec<u8> {
    fs::read(home.dir().join("vault")).unwrap()
}

fn import(home: &Home, lines: &str) {
    home.owner(&["secret", "import", "-"]).stdin(lines).ok();
}

fn differences(report: &Value) -> Vec<String> {
    let brief =
        |one: &Value| ["change", "kind", "name"].map(|f| one[f].as_str().unwrap()).join(" ");
    report["differences"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn the_frozen_sample_applies_and_is_exported_as_it_was() {
    let home = Home::initialized();
    import(&home, &format!("KEY={SECRET}\nTOKEN={SECRET}\nproxy.password={SECRET}"));
    (apply(&home, FROZEN).ok().says("sp action login tracker"))
        .says("files needs /no/such/server")
        .says(r"Quotes ''' and \u{202e}.");

    let exported = export(&home);
    let (head, rest) = FROZEN.split_once("[secrets]").unwrap();
    assert_eq!(exported.split_once("[secrets]").unwrap().1, rest);
    assert!(head.lines().all(|line| exported.lines().any(|own| own == line)), "{exported}");
    let vault = vault(&home);
    assert_eq!(
        vault.actions()["api"].about.as_deref(),
        Some("Says \"é\" \\ and\nhides \u{202e}\u{e0041}.")
    );
    assert!(vault.actions()["bastion"].rules.allow.is_empty());
    let windows = format!("\u{feff}{}", FROZEN.replace('\n', "\r\n"));
    apply(&home, &windows).arg("--check").arg("--prune").ok().says("matches");
    let typed = (FROZEN.replace("version = 1", "version\u{a0}=\u{a0}\"1\""))
        .replace("kind = \"http\"", "\u{a0} kind\u{200b} = \"HTTP\"");
    let pasted = format!("```toml\n{typed}```\n");
    apply(&home, &pasted).arg("--check").arg("--prune").ok().says("matches");
}

#[test]
fn an_export_makes_every_kind_of_action_work_in_another_home() {
    let (receiver, sshd, key) = (Receiver::tls(), Sshd::start(), SshKey::ed25519());
    sshd.authorize(&key.public);
    let (first, second) = (Home::open(&receiver), Home::initialized());
    let secrets = format!("token={SECRET}\nkey=\"{}\"", key.private);
    import(&first, &secrets);
    let ssh = ["--to", &sshd.destination(), "--secret", "key", "--host-key", &sshd.host_key.public];
    first.owner(&["action", "add", "ssh", "jump"]).args(&ssh).ok();
    first.owner(&["action", "add", "ssh", "box", "--via", "jump"]).args(&ssh).ok();
    let tools =
        json!([{"name": "work", "description": "Does it.", "inputSchema": {"type": "object"}}]);
    fs::write(first.scratch("tools.json"), tools.to_string()).unwrap();
    (first.owner(&["action", "add", "mcp", "up", "--env", "TOKEN=token", "--"]))
        .arg(installed(".venv/bin/python"))
        .arg(installed("counting.py"))
        .arg(first.scratch(""))
        .ok();
    let toml = export(&first);
    assert!(!toml.contains(SECRET) && !toml.contains("PRIVATE KEY"), "{toml}");

    import(&second, &secrets);
    second.unlock();
    apply(&second, &toml).ok();
    let (original, copy) = (vault(&first), vault(&second));
    assert_eq!((original.actions(), original.settings()), (copy.actions(), copy.settings()));
    let mut agent = second.agent();
    agent.post("/copied").ok();
    assert_eq!(receiver.only().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    let ran = agent.call("ssh_exec", json!({"action": "box", "command": "echo hi"})).ok();
    assert_eq!(ran["stdout"], "hi\n");
    assert_eq!(agent.call("up__work", json!({"n": 1})).code(), None);

    // A file that leaves the tools out keeps the pins, but not for another server.
    let unpinned = toml.split("[actions.up.tools]").next().unwrap();
    apply(&second, unpinned).arg("--check").ok();
    let other = unpinned.replace("counting.py", "other.py");
    apply(&second, &other).ok().says("- tools.work").says("sp action refresh up");
}

#[test]
fn check_reports_drift_and_changes_nothing_and_only_prune_removes() {
    let home = Home::open(&Receiver::http());
    let toml = export(&home);
    home.owner(&["action", "add", "http", "extra", "--url", "https://b.test"]).ok();
    apply(&home, &toml).arg("--check").ok().says("stay without --prune: extra");
    home.owner(&["action", "edit", "api", "--deny", "DELETE /**"]).ok();
    home.owner(&["secret", "set", "token", "--confirm"]).stdin(SECRET).ok();
    home.configure("auto-lock", "1h");
    home.stop();

    let before = stored(&home);
    let report = apply(&home, &toml).args(&["--check", "--prune", "--json"]).exits(1).json();
    let drift = [
        "change setting auto-lock",
        "change secret token",
        "change action api",
        "remove action extra",
    ];
    assert_eq!(differences(&report), drift);
    assert_eq!(report["differences"][2]["lines"], json!([r#"- deny = "DELETE /**""#]));
    assert_eq!(stored(&home), before);

    apply(&home, &toml).ok().says("Applied 3 changes");
    assert_eq!(
        differences(&apply(&home, &toml).args(&["--prune", "--json"]).ok().json()),
        drift[3..]
    );
    assert_eq!(export(&home), toml);
    let revision = vault(&home).revision();
    apply(&home, &toml).ok().says("matches");
    assert_eq!(vault(&home).revision(), revision);
}

#[test]
fn a_check_that_could_not_run_is_not_drift() {
    let home = Home::initialized();
    fs::write(home.passphrase_file(), "another").unwrap();
    apply(&home, API).arg("--check").exits(2);
}

#[test]
fn a_file_that_cannot_be_applied_whole_changes_nothing() {
    let home = Home::initialized();
    home.set_secret("pem", "two\nlines");
    let before = stored(&home);
    let with_setting = |toml: &str| format!("{toml}[settings]\nauto-lock = '1h'\n");
    apply(&home, &with_setting(API))
        .exits(1)
        .says("lacks these secrets: token")
        .says("sp secret set");
    let report = apply(&home, API).args(&["--check", "--json"]).exits(1).json();
    assert_eq!(report["missing_secrets"], json!(["token"]));
    apply(&home, &with_setting(&API.replace("token", "pem"))).exits(2).says("line break");
    let jumpless = FROZEN.replace(r#"via = "bastion""#, r#"via = "gone""#);
    apply(&home, &jumpless).exits(2).says("gone");
    for verifying in
        ["[settings]\nsession-approval = 'verify'", "[secrets]\npem = { verify = true }"]
    {
        apply(&home, &format!("version = 1\n{verifying}")).exits(1).says("no passkey");
    }
    assert_eq!(stored(&home), before);
}

#[test]
fn marks_change_only_where_the_file_names_them() {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    give_passkey(&home);
    for (marks, confirm, verify) in [
        ("verify = true", true, true),
        ("", true, true),
        ("verify = false", true, false),
        ("confirm = true, verify = true", true, true),
        ("confirm = false", false, false),
    ] {
        apply(&home, &format!("{API}[secrets]\ntoken = {{ {marks} }}")).ok();
        let (vault, name) = (vault(&home), "token".parse().unwrap());
        assert_eq!((vault.confirms(&name), vault.verifies(&name)), (confirm, verify), "{marks}");
        assert!(vault.holds(&name, &SecretValue::new(SECRET.into())).unwrap());
    }
}

#[test]
fn on_a_terminal_apply_shows_the_difference_and_asks_and_takes_the_missing_secret() {
    let home = Home::initialized();
    let (file, before) = (saved(&home, API), stored(&home));
    let answered = |answer: &str| {
        let mut terminal = home.sp(&["apply", &file]).in_terminal();
        terminal.enter_hidden("Passphrase", PASSPHRASE).expect(r#"+ url = "https://a.test""#);
        terminal.expect("[y/N]").press(answer);
        terminal
    };
    assert_eq!(answered("\n").wait(), Some(1));
    assert_eq!(stored(&home), before);
    let mut terminal = answered("y\n");
    terminal.enter_hidden("Value of token", SECRET).expect("Applied 2 changes");
    assert_eq!(terminal.wait(), Some(0));
    assert!(!terminal.screen().contains(SECRET));
    apply(&home, API).arg("--check").ok();
}

#[test]
fn an_error_names_its_line_and_no_value_before_the_passphrase_is_asked() {
    let home = Home::empty();
    let mcp = "version = 1\n[actions.up]\nkind = 'mcp'\n";
    let local = format!("{mcp}command = ['/bin/x']\n");
    for (toml, error) in [
        (format!("{API}denny = ['* /**']"), r#"line 6: an HTTP action has no key "denny""#),
        (format!("{API}to = 'a@b'"), "line 6: an HTTP action has no key"),
        (format!("{API}deny = [\n'GET /a',\n'DELETE',\n]"), "line 8: the rule"),
        (format!("{API}timeout = 30"), "line 6: timeout takes"),
        (format!("{API}header = 'X-Key {SECRET}'"), "line 6: write a header"),
        (format!("{API}header = 'X-Key: {SECRET}"), "line 6: this is not valid TOML"),
        (format!("{API}ca = 'ca.pem'"), "line 6: the CA"),
        (format!("{API}secret = 'again'"), "line 6: this is not valid TOML"),
        (format!("{API}auth = 'sigv4'"), "line 2: --auth sigv4"),
        (API.replace("token", &format!("{SECRET}==")), "line 5: give a secret's name"),
        (format!("{API}[secrets]\ntoken = '{SECRET}'"), "line 7: write a secret as"),
        (format!("{API}[secrets.token]\nvalue = '{SECRET}'"), "line 7: a secret has no key"),
        (format!("{API}[settings]\nautolock = '1h'"), "line 7: [settings] has no key"),
        (format!("{API}[settings]\nauto-lock = 'soon'"), "line 7: \"soon\" is not"),
        (format!("{API}[action.other]"), r#"line 6: the file has no key "action""#),
        (API.replace("= 1", "= 2\nfuture = 1"), "line 1: the file has version 2"),
        (API.replace("= 1", "= '2'"), "line 1: the file has version 2"),
        (format!("\n```toml\n{API}timeout\u{a0}= 30\n```"), "line 8: timeout takes"),
        (format!("Try this:\n```toml\n{API}```"), "line 2: this is a Markdown fence"),
        (format!("{API}about = “{SECRET}”"), "line 6: this line has a curly quote"),
        (format!("{API}deny = [\n'GET /a\u{200b}',\n]"), "line 7: the value holds an invisible"),
        (format!("{mcp}url = 'https://a.test/mcp\u{a0}'"), "line 4: the value holds an invisible"),
        (String::new(), "line 1: the file must start with"),
        (FROZEN.replacen("host-key = \"ssh-ed25519 A", "host-key = \"", 1), "a host key reads"),
        (format!("{mcp}command = 'npx server'"), "line 4: command is a list"),
        (format!("{local}env = 'A=a'\nplain-env = 'A=1'"), "line 6: the variable"),
        (format!("{local}tools = {{ a = '{{}}' }}"), "line 5: the tool \"a\""),
        (format!("{local}tools = {{ 'a b' = '{{\"name\": \"a\"}}' }}"), "line 5: the tool"),
    ] {
        let output = home.sp(&["apply", &saved(&home, toml)]).exits(2).says(error);
        assert!(!output.text().contains(SECRET), "{error}");
    }
}
