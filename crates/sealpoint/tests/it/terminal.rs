//! The full-screen console, in tmux at 80 by 24.

mod answers;
mod bounds;
mod detach;
mod place;
mod rights;

use std::time::Duration;

use sealpoint_testkit::{Agent, Home, PASSPHRASE, Receiver, SECRET, SshKey, Sshd, Tmux, until};
use serde_json::{Value, json};

/// In the row of keys once a card takes an answer.
pub const ARMED: &str = "n deny";

pub fn console(home: &Home) -> Tmux {
    let tmux = Tmux::start(home.owner(&["up"]));
    tmux.expect("OPEN");
    tmux
}

/// With the action `guarded`, whose every call asks.
fn guarded(receiver: &Receiver) -> Home {
    let home = Home::open(receiver);
    home.configure("approval-timeout", "10m");
    home.add_action("guarded", receiver, &["--confirm", "* /**"]);
    home
}

/// Waits until the countdown on the screen has ticked this often.
fn count_down(tmux: &Tmux, seconds: usize) -> &Tmux {
    let left =
        || tmux.screen().split("s left").next().unwrap().rsplit(' ').next().map(String::from);
    for _ in 0..seconds {
        let before = left();
        until("the countdown", || left() != before);
    }
    tmux
}

fn to(path: &str) -> Value {
    json!({"action": "guarded", "path": path})
}

#[test]
fn newcomer_reads_the_recovery_code_fills_in_the_form_and_approves_a_call() {
    let (receiver, home) = (Receiver::http(), Home::empty());
    let tmux = Tmux::start(home.sp(&["up"]));
    tmux.expect("passphrase").write(&format!("{PASSPHRASE}\n"));
    // The second Enter is one too many, and must not skip the code.
    tmux.expect("Repeat").write(&format!("{PASSPHRASE}\n\n")).expect("recovery code, press Enter");
    home.lock();
    tmux.expect("Press u to unlock");
    assert_eq!(tmux.variable("alternate_on"), "0");
    home.unlock();
    tmux.press("Enter").expect("sp action add github").expect("sp setup claude-code");

    tmux.press("a").expect("PRESET").press("Enter");
    tmux.expect("Base URL").write(&format!("Shop\t{}\t", receiver.url()));
    tmux.paste(&format!("{SECRET}\n")).expect("••••").write("\n\n\n\n");
    assert!(!tmux.expect("can't name an action").screen().contains(SECRET));
    tmux.write("\t\x15shop").press("Up").press("Enter").expect("Added the action shop");

    let mut agent = home.agent();
    let call = agent.begin_post("/orders");
    tmux.expect("New session").expect("s left").expect("SHA-256").expect(ARMED).press("y");
    agent.answer(call).ok();
    tmux.expect("RESULT").expect("200").expect("POST /orders");
    assert_eq!(receiver.only().header("authorization"), Some(format!("Bearer {SECRET}").as_str()));
    assert_eq!(home.sessions()[0]["admitted_by"], "console");
}

#[test]
fn however_it_ends_the_vault_locks_and_the_terminal_is_given_back() {
    let home = Home::initialized();
    let endings: [fn(&Tmux); 4] = [
        |tmux| _ = tmux.press("q"),
        |tmux| _ = tmux.press("4").press("a").expect("New secret").press("C-c"),
        |tmux| tmux.process().terminate(),
        |tmux| tmux.process().interrupt(),
    ];
    for end in endings {
        let tmux = console(&home);
        end(&tmux);
        tmux.expect("\nicrnl\necho\nexited with 0");
        let modes = ["alternate_on", "cursor_flag", "wrap_flag"].map(|name| tmux.variable(name));
        assert_eq!(modes, ["0", "1", "1"]);
        assert_eq!(home.state(), "locked");
    }
    let tmux = console(&home);
    let process = tmux.process();
    tmux.hang_up();
    process.wait_for_exit();
    until("the lock", || home.state() == "locked");
    let tmux = console(&home);
    home.stop();
    tmux.expect("\nicrnl\necho\nexited with 0");
}

#[test]
fn a_form_locks_too_and_only_the_passphrase_unlocks() {
    let home = Home::initialized();
    let tmux = Tmux::start(home.sp(&["up"]));
    tmux.expect("Passphrase").write(&format!("{PASSPHRASE}\n")).expect("OPEN");
    tmux.press("4").press("a").write("lql\tvalue").expect("•••••").press("C-s").press("C-l");
    tmux.expect("LOCKED").expect_no("lql");
    tmux.press("u").expect("Passphrase").write("a wrong guess\n").expect("Not done");
    home.row("events", |row| row["kind"] == "failed_unlock");
    assert_eq!(home.state(), "locked");
    tmux.write(&format!("{PASSPHRASE}\n")).expect("OPEN").press("l").expect("LOCKED");
}

#[test]
fn keys_that_are_early_pasted_or_in_a_stream_answer_no_card() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    tmux.process().freeze();
    tmux.press("y");
    let first = agent.begin("http_request", to("/first"));
    home.card("call");
    tmux.process().thaw();
    tmux.expect("/first").expect(ARMED);
    for stream in ["yy", "hey", "yes"] {
        count_down(tmux.write(stream), 2).expect(ARMED);
    }
    count_down(tmux.paste("y"), 2).expect(ARMED);

    // Back from another view, the card needs its reading time again.
    tmux.press("2").expect("1 card waits").write("1y").expect(ARMED).press("n");
    agent.answer(first).refused("call_denied");
    assert!(receiver.paths().is_empty());
}

#[test]
fn card_shows_over_a_form_and_takes_none_of_its_keys() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    tmux.press("a").expect("PRESET").press("Enter");
    assert_eq!(tmux.expect("Base URL").variable("window_bell_flag"), "0");
    let call = agent.begin("http_request", to("/call"));
    tmux.expect("1 card waits");
    assert_eq!(tmux.variable("window_bell_flag"), "1");
    count_down(&tmux, 2).press("y").expect("Name      y").press("Escape");
    tmux.expect(ARMED).press("n");
    agent.answer(call).refused("call_denied");
}

#[test]
fn no_card_takes_the_place_of_one_that_vanished() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    agent.begin("http_request", to("/first"));
    let first = home.card("call");
    let second = agent.begin("http_request", to("/second"));
    let third = agent.begin("http_request", to("/third"));
    tmux.expect("1 of 3").expect(ARMED);
    home.deny(&first);
    count_down(tmux.expect("That card is gone"), 5).press("y").expect("That card is gone");
    tmux.press("Enter").expect("1 of 2").press("Right").expect("2 of 2").expect(ARMED).press("y");
    agent.answer(third).ok();
    tmux.expect_no("2 of 2").expect(ARMED).press("n");
    agent.answer(second).refused("call_denied");
    assert_eq!(receiver.paths(), ["/third"]);
}

#[test]
fn long_call_is_approved_only_once_all_of_it_was_on_screen() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let body = format!("\x1b[2J\u{202e}\n{}{}the-end", "line\n".repeat(40), "漢".repeat(300));
    let call = agent.begin("http_request", json!({"action": "guarded", "path": "/", "body": body}));
    tmux.expect("┃ │ | \\u{1b}[2J\\u{202e}").expect("more lines").expect(ARMED);
    tmux.press("y").expect("has not been on screen");
    tmux.resize(30, 8).expect("1 card waits").expect("Ctrl-L locks").press("End").press("y");
    tmux.resize(60, 20).expect("more lines").expect("read on");
    assert!(receiver.paths().is_empty());
    tmux.press("End").expect("the-end").expect("read on");
    assert_eq!(tmux.screen().matches('漢').count(), 300);
    until("all of the card", || tmux.press("Space").screen().contains("y approve"));
    tmux.press("y");
    agent.answer(call).ok();
}

#[test]
fn approval_for_a_time_covers_the_next_call() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    let call = agent.begin("http_request", to("/first"));
    tmux.expect("t for a time").press("t").expect("15m").write("soon\n").expect("not a duration");
    tmux.write("\x151h\n").expect("for 1h");
    agent.answer(call).ok();
    agent.http(to("/second")).ok();
    home.row("activity", |row| row["approved_by"] == "grant");
}

#[test]
fn revoke_ends_the_chosen_session_and_never_its_neighbour() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let tmux = console(&home);
    let [first, mut second] = [(); 2].map(|()| {
        let mut agent =
            Agent::on_pipes(home.sp(&["mcp"]).under_shell(r#""$@"; true"#)).initialized();
        agent.post("/hello").ok();
        agent
    });
    tmux.expect("Sessions (2)").press("2").expect("Details");
    drop(first);
    tmux.expect("Sessions (1)").press("r").expect("No session is chosen");
    second.post("/still").ok();
    tmux.press("Down").expect("Details").press("r").expect("Revoked");
    second.post("/late").refused("session_denied");
}

#[test]
fn pasted_private_key_is_stored_whole_whether_or_not_the_terminal_marks_the_paste() {
    let (sshd, key, home) = (Sshd::start(), SshKey::ed25519(), Home::initialized());
    sshd.authorize(&key.public);
    home.configure("session-approval", "off");
    let tmux = console(&home);
    let lines = format!("• {} lines", key.private.lines().count());
    tmux.press("4").press("a").write("marked\t").paste(&"x".repeat(70_000)).expect("holds 64 KiB");
    tmux.paste(&key.private.replace('\n', "\r\n")).expect(&lines).write("\n\n");
    tmux.expect("Stored the secret marked").press("a").write(&format!("bare\t{}", key.private));
    tmux.expect(&lines).write("yes\n").expect("Stored the secret bare").expect("every use");
    tmux.press("a").write("bare\tanother\n\n").expect("secret bare already").press("Escape");

    let mut agent = home.agent();
    for name in ["marked", "bare"] {
        let add = home.owner(&["action", "add", "ssh", name, "--secret", name]);
        add.args(&["--to", &sshd.destination(), "--host-key", &sshd.host_key.public]).ok();
        let call = agent.begin("ssh_exec", json!({"action": name, "command": "true"}));
        if name == "bare" {
            tmux.expect("1 card waits").press("1").expect(ARMED).press("y");
        }
        assert_eq!(agent.answer(call).ok()["exit_code"], 0);
    }
}

#[test]
fn preset_asks_only_for_its_secret() {
    let home = Home::initialized();
    let tmux = console(&home);
    tmux.press("3").press("a").expect("PRESET");
    while !tmux.screen().contains("›github ") {
        let before = tmux.screen();
        tmux.press("Down");
        until("the choice to move", || tmux.screen() != before);
    }
    tmux.press("Enter").expect("https://api.github.com").paste(SECRET).press("Enter");
    tmux.expect("Added github").expect("KIND").press("4").expect("USED BY").expect("github");
}

#[test]
fn no_color_leaves_no_colour() {
    let home = Home::initialized();
    assert!(console(&home).styled_screen().contains("[38;5;"));
    let tmux = Tmux::start(home.owner(&["up"]).under_shell(r#"NO_COLOR=1 exec "$@""#));
    let screen = tmux.expect("OPEN").styled_screen();
    assert!(!screen.contains("8;5;") && screen.contains("7m"), "{screen:?}");
}

#[test]
fn idle_console_writes_nothing() {
    let home = Home::initialized();
    let mut terminal = home.owner(&["up"]).in_terminal();
    terminal.expect("quit");
    // Only time can show that nothing happens: this is ten refreshes.
    let written = [(); 2].map(|()| {
        std::thread::sleep(Duration::from_secs(1));
        terminal.screen()
    });
    assert_eq!(written[0], written[1]);
}

#[test]
fn word_typed_into_the_wrong_window_neither_approves_nor_unlocks() {
    let receiver = Receiver::http();
    let home = guarded(&receiver);
    let (tmux, mut agent) = (console(&home), home.agent());
    // One command of tmux's, so that a busy machine can't stretch the gap between the keys.
    let slowly = |first, second| tmux.press_with_gap(first, second).expect("came too soon");
    agent.begin("http_request", to("/typed"));
    tmux.expect(ARMED);
    slowly("y", "e");
    assert_eq!(home.cards().len(), 1);
    assert!(receiver.paths().is_empty());

    tmux.press("l").expect("LOCKED").expect_no("came too soon");
    slowly("u", "d");
    assert_eq!(home.state(), "locked");
}
