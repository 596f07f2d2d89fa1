//! `sp up`: from nothing to an open vault, and the console as plain lines.

use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Run, SECRET, Terminal, until};
use serde_json::json;

const QUESTION: &str = "y or n";

fn dumb(command: Run) -> Terminal {
    command.under_shell(r#"TERM=dumb exec "$@""#).in_terminal()
}

fn console(home: &Home) -> Terminal {
    let mut terminal = dumb(home.owner(&["up"]));
    terminal.expect("vault is open");
    until("the console to take the keyboard", || !terminal.echoes());
    terminal
}

#[test]
fn newcomer_gets_from_nothing_to_an_approved_call() {
    let receiver = Receiver::http();
    let home = Home::empty();
    let mut terminal = dumb(home.sp(&["up"]));
    terminal.enter_hidden("passphrase", PASSPHRASE).enter_hidden("repeat", PASSPHRASE);
    terminal.expect("vault is open").expect("sp action add").expect("sp setup");
    assert_eq!(home.state(), "open");

    let add = ["action", "add", "http", "api", "--url", &receiver.url(), "--secret", "token"];
    let mut second = home.sp(&add).in_terminal();
    second.enter_hidden("passphrase", PASSPHRASE).enter_hidden("value of token", SECRET);
    assert_eq!(second.wait(), Some(0), "{}", second.screen());

    let mut agent = home.agent();
    let call = agent.begin_post("/orders");
    terminal.expect("SHA-256").expect(QUESTION).press("y");
    agent.answer(call).ok();
    terminal.expect("200").expect("POST /orders");
    assert_eq!(receiver.only().header("authorization"), Some(format!("Bearer {SECRET}").as_str()));
    assert_eq!(home.sessions()[0]["admitted_by"], "console");
    let screens = terminal.screen() + &second.screen();
    assert!(!screens.contains(PASSPHRASE) && !screens.contains(SECRET), "{screens}");
}

#[test]
fn mistyped_repeat_of_the_passphrase_creates_no_vault() {
    let home = Home::empty();
    let mut terminal = dumb(home.sp(&["up"]));
    terminal.enter_hidden("passphrase", PASSPHRASE).enter_hidden("repeat", "something else");
    assert_ne!(terminal.wait(), Some(0));
    home.owner(&["init"]).ok();
}

#[test]
fn leaving_locks_and_gives_the_terminal_back() {
    let home = Home::initialized();
    for key in [Some("q"), Some("\x03"), None] {
        let mut terminal = console(&home);
        assert_eq!(home.state(), "open");
        match key {
            Some(key) => _ = terminal.press(key),
            None => terminal.process().terminate(),
        }
        assert_eq!(terminal.wait(), Some(0), "{}", terminal.screen());
        assert_eq!(home.state(), "locked");
        assert!(terminal.echoes());
    }
}

#[test]
fn killed_console_leaves_the_vault_locked() {
    let home = Home::initialized();
    console(&home).process().kill();
    until("the lock", || home.state() == "locked");
    home.row("events", |row| row["kind"] == "lock" && row["reason"] == "console_closed");
}

#[test]
fn keys_typed_before_a_card_appeared_do_not_answer_it() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut terminal = console(&home);
    let mut agent = home.agent();
    terminal.process().freeze();
    terminal.press(&"y".repeat(1000));
    let call = agent.begin_post("/call");
    home.card("session");
    terminal.process().thaw();
    terminal.expect(QUESTION).press("n");
    agent.answer(call).refused("session_denied");
    assert!(receiver.paths().is_empty());
}

#[test]
fn repeated_key_answers_no_card() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.add_action("guarded", &receiver, &["--confirm", "* /**"]);
    let mut terminal = console(&home);
    let mut agent = home.agent();
    let mut ask = |path| agent.begin("http_request", json!({"action": "guarded", "path": path}));
    let first = ask("/first");
    terminal.expect("/first").expect(QUESTION);
    let second = ask("/second");
    until("both cards", || home.cards().len() == 2);
    terminal.press("yyyy").expect(QUESTION);
    assert_eq!(home.cards().len(), 2);
    terminal.press("y\r").expect("/second").expect(QUESTION).press("n");
    agent.answer(first).ok();
    agent.answer(second).refused("call_denied");
    assert_eq!(receiver.paths(), ["/first"]);
}

#[test]
fn agent_cannot_write_escape_sequences_to_the_console() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.add_action("guarded", &receiver, &["--confirm", "* /**"]);
    let mut terminal = console(&home);
    let (mut agent, text) = (home.agent(), "\u{1b}[2J\u{202e}\u{9b}marker");
    agent.http(json!({"action": text, "path": format!("/{text}")}));
    terminal.expect("marker");
    agent.begin("http_request", json!({"action": "guarded", "path": "/card", "body": text}));
    terminal.expect("marker").expect(QUESTION);
    let screen = terminal.screen();
    assert!(
        !screen.contains("\u{1b}[2J") && !screen.contains(['\u{202e}', '\u{9b}']),
        "{screen:?}"
    );
}

#[test]
fn credential_is_typed_unseen() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let (mut terminal, mut agent) = (console(&home), home.agent());
    let wish = json!({"name": "shop", "url": receiver.url(), "reason": "r"});
    let call = agent.begin("request_credential", wish);
    terminal.expect(QUESTION).press("y").enter_hidden("value for shop", SECRET);
    assert_eq!(agent.answer(call).ok()["action"], "shop");
    assert!(!terminal.screen().contains(SECRET));
}

#[test]
fn console_unlocks_again_only_with_the_passphrase() {
    let home = Home::initialized();
    let mut terminal = dumb(home.sp(&["up"]));
    terminal.enter_hidden("passphrase:", PASSPHRASE).expect("vault is open");
    home.lock();
    terminal.expect("vault is locked").press("u").enter_hidden("passphrase:", "a wrong guess");
    home.row("events", |row| row["kind"] == "failed_unlock");
    assert_eq!(home.state(), "locked");
    until("the console to take the keyboard", || !terminal.echoes());
    terminal.press("u").enter_hidden("passphrase:", PASSPHRASE).expect("vault is open");
    assert_eq!(home.state(), "open");
}

#[test]
fn without_a_terminal_it_stays_prints_cards_and_locks_when_ended() {
    let receiver = Receiver::http();
    let home = Home::empty();
    let up = home.owner(&["up"]).spawn();
    until("the vault to open", || up.stdout().contains("vault is open"));
    home.add_action("api", &receiver, &[]);
    let mut agent = home.agent();
    let call = agent.begin_post("/call");
    let card = home.card("session");
    until("the card to be printed", || up.stdout().contains(card["id"].as_str().unwrap()));
    up.process().terminate();
    agent.answer(call).refused("vault_locked");
}
