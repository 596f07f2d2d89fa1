//! Notifications and locking when away, on a private bus with stand-ins for the desktop's services.

use std::os::unix::fs::PermissionsExt;

use sealpoint_testkit::bus::{Bus, LOGIND, NOTIFICATIONS, Peer};
use sealpoint_testkit::{Agent, Home, Receiver, eventually, until};
use serde_json::json;

const MANAGER: &str = "/org/freedesktop/login1";
const SLEEP: &str = "org.freedesktop.login1.Manager.PrepareForSleep";
const LOCK: &str = "org.freedesktop.login1.Session.Lock";
const SAVER: &str = "org.gnome.ScreenSaver";

/// An open vault whose daemon is on `bus`, and in which every call has a card of its own.
fn confirming(bus: &Bus, receiver: &Receiver) -> Home {
    let home = Home::initialized();
    home.configure("session-approval", "off");
    home.configure("approval-timeout", "10m");
    home.add_action("api", receiver, &["--confirm", "POST /**"]);
    bus.serving(home.owner(&["unlock"])).ok();
    home
}

/// Returns once the daemon listens to logind, which it does before it asks for a delay.
fn guarded(bus: &Bus, logind: &Peer) -> Home {
    let home = Home::initialized();
    bus.serving(home.owner(&["unlock"])).ok();
    until("the delay", || logind.inhibitors() == ["sleep delay"]);
    home
}

fn own_session() -> String {
    Peer::session_of(rustix::process::geteuid().as_raw())
}

fn other_session() -> String {
    Peer::session_of(rustix::process::geteuid().as_raw() + 1)
}

/// Returns once the daemon has handled all that logind sent before.
fn settle(logind: &Peer) {
    let before = logind.sessions_asked_about().len();
    logind.signal(&other_session(), LOCK, &());
    until("the daemon's question", || logind.sessions_asked_about().len() > before);
}

fn lock_reasons(home: &Home) -> Vec<String> {
    let locks = home.journal("events").into_iter().filter(|row| row["kind"] == "lock");
    locks.map(|row| row["reason"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn card_is_announced_once_with_deny_and_open_and_leaves_the_screen_when_it_goes() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, home) = (bus.peer(&[NOTIFICATIONS]), confirming(&bus, &receiver));
    let mut agent = home.agent();
    let call = agent.begin_post("/denied");
    let shown = server.notification(1);
    assert_eq!(shown.buttons, ["deny", "Deny", "open", "Open", "default", ""]);
    assert!(shown.title.contains("Confirm") && shown.body.contains("/denied"), "{shown:?}");
    assert!((1..=600_000).contains(&shown.millis), "{shown:?}");
    server.press(1, "approve");
    server.press(1, "deny");
    agent.answer(call).refused("call_denied");
    until("the denied card's to close", || server.notification(1).closed);

    agent.begin_post("/approved");
    server.notification(2);
    home.approve(&home.card("call"));
    until("the approved card's to close", || server.notification(2).closed);
    for (number, end) in [(3, Home::lock as fn(&Home)), (4, Home::stop)] {
        home.unlock();
        agent.begin_post("/ended");
        assert!(!server.notification(number).closed);
        end(&home);
        until("it to close", || server.notification(number).closed);
    }
    assert_eq!(server.notifications().len(), 4);
    assert_eq!(receiver.paths(), ["/approved"]);
}

#[test]
fn notification_holds_no_markup_query_header_or_body_of_the_agents() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, home) = (bus.peer(&[NOTIFICATIONS]), confirming(&bus, &receiver));
    let script = home.scratch("<b>a&b\n\u{202e}");
    std::fs::write(&script, "\"$@\"\nexit\n").unwrap();
    let shim = home.sp(&["mcp"]).under_shell(r#"exec /bin/sh "$SCRIPT" "$@""#);
    let mut agent = Agent::on_pipes(shim.env("SCRIPT", script)).initialized();
    let (query, headers) = (json!({"q": "private"}), json!({"X-Note": "private"}));
    let call = json!({"path": "/a&b", "query": query, "headers": headers, "body": "private"});
    agent.begin("http_request", call);
    let body = server.notification(1).body;
    assert!(body.starts_with("&lt;b&gt;a&amp;b\\n\\u{202e} asks to use api:\nPOST "), "{body}");
    assert!(body.ends_with("/a&amp;b?…") && !body.contains("://"), "{body}");
}

#[test]
fn flood_of_cards_shows_three_and_a_count() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, home) = (bus.peer(&[NOTIFICATIONS]), confirming(&bus, &receiver));
    let mut agent = home.agent();
    for n in 0..16 {
        agent.begin_post(&format!("/{n}"));
    }
    until("the count", || server.notification(4).title.contains("13 more cards"));
    assert!(!server.notification(4).buttons.contains(&"deny".to_owned()));
    home.lock();
    until("all to close", || server.notifications().iter().all(|shown| shown.closed));
    assert_eq!(server.notifications().len(), 4);
}

#[test]
fn only_the_server_presses_buttons_and_only_for_the_card_that_it_shows() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, home) = (bus.peer(&[NOTIFICATIONS]), confirming(&bus, &receiver));
    let mut agent = home.agent();
    let [_, second] = ["/first", "/second"].map(|path| agent.begin_post(path));
    server.notification(2);
    let pressed = "org.freedesktop.Notifications.ActionInvoked";
    bus.peer(&[]).signal_each("/org/freedesktop/Notifications", pressed, &(1u32, "deny"));
    server.press(77, "deny");
    server.press(2, "deny");
    agent.answer(second).refused("call_denied");
    assert_eq!(home.cards().len(), 1);
}

#[test]
fn waiting_card_reaches_a_server_that_comes_late_or_back_unless_notifications_are_off() {
    let (mut bus, receiver) = (Bus::start(), Receiver::http());
    let home = confirming(&bus, &receiver);
    let mut agent = home.agent();
    agent.begin_post("/waits");
    home.card("call");
    bus.peer(&[NOTIFICATIONS]).notification(1);
    bus.peer(&[NOTIFICATIONS]).notification(1);
    bus.restart();
    let server = bus.peer(&[NOTIFICATIONS]);
    server.notification(1);

    home.configure("notifications", "off");
    until("it to close", || server.notification(1).closed);
    assert_eq!((home.cards().len(), server.notifications().len()), (1, 1));
}

#[test]
fn hung_server_holds_up_no_call_and_no_lock() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, logind) = (bus.peer(&[NOTIFICATIONS]), bus.peer(&[LOGIND]));
    let home = confirming(&bus, &receiver);
    until("the delay", || !logind.inhibitors().is_empty());
    server.hang();
    let mut agent = home.agent();
    let waiting = agent.begin_post("/waits");
    until("the notification to be sent", || server.calls() == 1);
    agent.http(json!({"path": "/read"})).ok();
    logind.signal(&own_session(), LOCK, &());
    agent.answer(waiting).refused("vault_locked");
}

#[test]
fn daemon_starts_serves_and_stops_on_a_frozen_bus() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    bus.process().freeze();
    let home = confirming(&bus, &receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/approved");
    home.approve(&home.card("call"));
    agent.answer(call).ok();
    home.sp(&["lock"]).ok().says("The vault is locked");
    home.sp(&["stop"]).ok().says("Sealpoint is stopped");
}

#[test]
fn owners_screen_locks_the_vault_and_nobody_elses_does() {
    let bus = Bus::start();
    let logind = bus.peer(&[LOGIND]);
    let home = guarded(&bus, &logind);
    let stranger = bus.peer(&[]);
    stranger.signal_each(MANAGER, SLEEP, &true);
    stranger.signal_each(&own_session(), LOCK, &());
    logind.hint_locked(&own_session(), false);
    logind.signal(MANAGER, SLEEP, &false);
    logind.hint_locked(&other_session(), true);
    until("the daemon's question", || !logind.sessions_asked_about().is_empty());
    settle(&logind);
    assert_eq!(home.state(), "open");

    logind.signal(&own_session(), LOCK, &());
    until("the lock", || home.state() == "locked");
    until("the delay to end", || logind.inhibitors().is_empty());
    home.unlock();
    logind.hint_locked(&own_session(), true);
    until("the lock", || home.state() == "locked");
    assert_eq!(lock_reasons(&home), ["screen_lock", "screen_lock"]);
}

#[test]
fn screen_saver_locks_the_vault() {
    let bus = Bus::start();
    let (saver, home) = (bus.peer(&[SAVER]), Home::initialized());
    bus.serving(home.owner(&["unlock"])).ok();
    until("the lock", || {
        saver.signal("/org/gnome/ScreenSaver", "org.gnome.ScreenSaver.ActiveChanged", &true);
        home.state() == "locked"
    });
    assert_eq!(lock_reasons(&home), ["screen_lock"]);
}

#[test]
fn sleep_waits_until_the_vault_is_locked_and_again_after_each_unlock() {
    let bus = Bus::start();
    let logind = bus.peer(&[LOGIND]);
    let home = guarded(&bus, &logind);
    let daemon = home.daemon();
    for _ in 0..2 {
        home.unlock();
        until("the delay", || logind.inhibitors() == ["sleep delay"]);
        logind.signal(MANAGER, SLEEP, &true);
        while !logind.inhibitors().is_empty() {
            assert!(daemon.is_alive());
            std::thread::yield_now();
        }
        // The machine sleeps. What the files say now is all that was done in time.
        daemon.freeze();
        let verified = home.sp(&["audit", "verify", "--json"]).ok().json();
        daemon.thaw();
        logind.signal(MANAGER, SLEEP, &false);
        let events = home.journal("events");
        let lock = events.iter().rfind(|row| row["kind"] == "lock").unwrap();
        assert!(lock["seq"].as_u64().unwrap() <= verified["signed_rows"].as_u64().unwrap());
        assert_eq!(home.state(), "locked");
    }
    assert_eq!(lock_reasons(&home), ["suspend", "suspend"]);
}

#[test]
fn with_lock_when_away_off_nothing_locks_and_sleep_is_not_delayed() {
    let bus = Bus::start();
    let logind = bus.peer(&[LOGIND]);
    let home = guarded(&bus, &logind);
    home.configure("lock-when-away", "off");
    until("the delay to end", || logind.inhibitors().is_empty());
    logind.signal(&own_session(), LOCK, &());
    logind.signal(MANAGER, SLEEP, &true);
    home.configure("lock-when-away", "on");
    eventually("the delay", || logind.inhibitors().pop());
    assert_eq!(home.state(), "open");
}

#[test]
fn open_starts_a_console_that_finds_the_browser_and_answers_nothing() {
    let (bus, receiver) = (Bus::start(), Receiver::http());
    let (server, home) = (bus.peer(&[NOTIFICATIONS]), Home::initialized());
    home.add_action("api", &receiver, &[]);
    home.configure("approval-timeout", "10m");
    let (browser, seen) = (home.scratch("xdg-open"), home.scratch("xdg-open.seen"));
    std::fs::write(&browser, "#!/bin/sh\necho \"$1 $DISPLAY ${TOKEN-none}\" > \"$0.seen\"\n")
        .unwrap();
    std::fs::set_permissions(&browser, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/usr/bin:/bin", home.scratch("").display());
    let unlock = home.owner(&["unlock"]).env("BROWSER", browser).env("PATH", path);
    bus.serving(unlock.env("DISPLAY", ":none").env("TOKEN", "private")).ok();
    let mut agent = home.agent();
    agent.begin_post("/waits");
    assert!(server.notification(1).title.contains("New session"));
    server.press(1, "open");
    let whole = || std::fs::read_to_string(&seen).ok().filter(|line| line.ends_with('\n'));
    let line = eventually("the browser", whole);
    assert!(line.starts_with("http://localhost:") && line.ends_with(" :none none\n"), "{line}");
    assert_eq!(home.cards().len(), 1);
    assert!(receiver.paths().is_empty());
}
