//! An ordinary paste gives the clean value at every way in, and an unusable one replaces nothing.

use sealpoint_testkit::{Home, Receiver, SECRET, SshKey, until};
use serde_json::json;

use crate::blueprint::vault;
use crate::ssh::served;
use crate::terminal::{ARMED, console};

const TOKEN: &str = "sp-test-61c8d0f4b7e2a935";

fn padded() -> String {
    format!("\n\u{feff} {TOKEN}\u{a0}\u{200b}\n")
}

#[track_caller]
fn assert_holds(home: &Home, name: &str, value: impl Into<Vec<u8>>) {
    let value = sealpoint_core::secret::SecretValue::new(value.into());
    assert!(vault(home).holds(&name.parse().unwrap(), &value).unwrap(), "{name}");
}

#[test]
fn every_command_stores_the_clean_token() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    home.set_secret("token", &padded());
    agent.post("/").ok();
    assert_eq!(receiver.only().header("authorization").unwrap(), format!("Bearer {TOKEN}"));

    let mut terminal = home.owner(&["secret", "set", "prompted"]).in_terminal();
    assert_eq!(terminal.enter_hidden("Value of prompted", &padded()).wait(), Some(0));
    home.owner(&["action", "add", "github"]).stdin(padded()).ok();
    let utf16 = format!("\u{feff}{TOKEN}\r\n");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    home.owner(&["secret", "set", "powershell"]).stdin(utf16).ok();
    home.owner(&["secret", "import", "-"]).stdin(format!("IMPORTED={TOKEN}\u{200b}")).ok();
    agent
        .begin("request_credential", json!({"name": "shop", "url": receiver.url(), "reason": "-"}));
    let card = home.card("credential");
    home.owner(&["approve", card["id"].as_str().unwrap()]).stdin(padded()).ok();
    for name in ["prompted", "GITHUB_TOKEN", "powershell", "IMPORTED", "shop"] {
        assert_holds(&home, name, TOKEN);
    }
}

#[test]
fn either_terminal_console_stores_the_clean_token() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let wish = |name| json!({"name": name, "url": receiver.url(), "reason": "-"});
    let (tmux, mut agent) = (console(&home), home.agent());
    tmux.press("4").press("a").write("marked\t").paste(&padded()).write("\n\n");
    tmux.expect("Stored the secret marked").press("a").write(&format!("bare\t{}", padded()));
    assert!(!tmux.expect("••••").screen().contains(TOKEN));
    tmux.press("Enter").expect("Stored the secret bare");
    tmux.press("a").write("blank\t   \t\n").expect("only white space").press("Escape");
    let call = agent.begin("request_credential", wish("card"));
    tmux.expect("1 card waits").press("1").expect(ARMED).press("y");
    tmux.expect("Credential for card").paste(&padded()).write("\n\n");
    agent.answer(call).ok();
    tmux.expect("Added the action card").press("q").expect("exited with 0");

    let mut terminal = home.owner(&["up"]).under_shell(r#"TERM=dumb exec "$@""#).in_terminal();
    until("the vault to open", || home.state() == "open");
    let mut agent = home.agent();
    let call = agent.begin("request_credential", wish("lines"));
    terminal.expect("y or n").press("y").enter_hidden("Value for lines", &padded());
    agent.answer(call).ok();
    for name in ["marked", "bare", "card", "lines"] {
        assert_holds(&home, name, TOKEN);
    }
}

#[test]
fn a_blank_value_replaces_nothing_and_an_exact_one_keeps_its_spaces() {
    let home = Home::initialized();
    home.set_secret("token", SECRET);
    for blank in ["   ", "\u{feff}\u{a0}\r\n"] {
        home.owner(&["secret", "set", "token"]).stdin(blank).exits(2).says("white space");
    }
    assert_holds(&home, "token", SECRET);
    home.owner(&["secret", "set", "token", "--exact"]).stdin(" pass phrase \n").ok();
    assert_holds(&home, "token", " pass phrase \n");
    home.owner(&["secret", "set", "binary"]).stdin(b" \x80\x00\n").ok();
    assert_holds(&home, "binary", *b" \x80\x00\n");
}

#[test]
fn a_console_gives_an_ssh_action_no_value_that_cannot_log_in() {
    let (sshd, home) = served(&[]);
    let (key, protected) = (SshKey::ed25519(), SshKey::generate(&["-t", "ed25519"], "its words"));
    sshd.authorize(&key.public);
    home.owner(&["secret", "set", "box"]).stdin(&key.public).exits(2).says("public key");
    let tmux = console(&home);
    tmux.press("3").expect("KIND");
    home.owner(&["secret", "rm", "box"]).ok();
    tmux.expect("missing: box").press("4").press("a");
    tmux.write("box\t").paste(&key.public).write("\n\n").expect("this is a public key");
    tmux.press("Up").press("C-u").paste(&protected.private).write("\n\n").expect("is protected");
    tmux.press("Up").press("C-u").paste(&format!("\n {}\u{200b}", key.private.trim()));
    tmux.write("\n\n").expect("Stored the secret box");
    home.agent().call("ssh_exec", json!({"command": "true"})).ok();
}
