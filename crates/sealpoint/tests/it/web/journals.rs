//! The journals: their search, their links, the timeline, and the reader's place under live traffic.

use sealpoint_testkit::{Home, Latch, Postgres, Receiver, Reply};
use serde_json::json;

use super::{Browser, Kind, serve, under_traffic};

in_both_browsers!(reader_keeps_the_place_under_traffic);

const ROWS: &str = "document.querySelectorAll('tbody tr')";

#[test]
fn pages_of_a_cluster_hold_each_replicas_rows_once() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.join(&database.url());
    let b = a.replica("b");
    a.start();
    b.start();
    a.unlock();
    let mut agents = [a.agent(), b.agent()];
    for n in 0..110 {
        agents[n % 2].post(&format!("/n/{n}.")).ok();
    }
    let console = serve(&a);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    // New rows wait while the pointer is on the table.
    page.point(5.0, 5.0).press("2").sees("/n/109.").misses("/n/0.");
    agents[1].post("/n/110.").ok();
    page.sees("/n/110.").click("Show older").sees("/n/0.");
    let calls = "[...document.querySelectorAll('tr.opens')].reverse()";
    let cells = "['[title=Replica]', 'code'].map((cell) => it.querySelector(cell).textContent)";
    let replica = |n: usize| if n.is_multiple_of(2) && n < 110 { "a" } else { "b" };
    let made = |n: usize| json!([replica(n), format!("POST /n/{n}.")]);
    assert_eq!(
        page.run(&format!("return {calls}.map((it) => {cells})")),
        json!((0..=110).map(made).collect::<Vec<_>>())
    );
}

#[test]
fn search_finds_what_the_screen_shows() {
    let kind = Kind::CHROMIUM;
    let receiver = Receiver::http();
    let (_sshd, home) = crate::ssh::served(&[]);
    home.add_action("api", &receiver, &["--allow", "POST /people/**", "--allow", "POST /hay"]);
    let mut agent = home.agent();
    agent.post("/people/M%C3%BCller").ok();
    agent.post("/hay").ok();
    home.lock();
    agent.post("/while-locked").refused("vault_locked");
    home.unlock();
    let command =
        "printf 'one\\n\\033[2J<b>%s</b>\\n' two\nyes | head -c 3000000; echo last-$((6*7)) >&2";
    agent.call("ssh_exec", json!({"command": command})).ok();

    let console = serve(&home);
    let mut page = Browser::signed_in(kind, &console);
    page.press("2").sees("Vault locked (owner)").sees("/people/Müller").assert_usable("activity");
    let agent_name = home.row("activity", |_| true)["agent"].as_str().unwrap().to_owned();
    for (search, found) in [
        ("vault locked", "/while-locked"),
        ("müller", "/people/Müller"),
        (&format!("{agent_name} \"exit 0\""), "printf"),
        ("200 api /people/M", "/people/Müller"),
        ("last-42", "printf"),
    ] {
        page.fill("Search", "no such text").sees("Nothing matches");
        page.fill("Search", search).misses("Nothing matches").sees(found).misses("/hay");
    }

    page.press("Escape").keys("j").press("Enter").sees("\\u{1b}[2J<b>two</b>").sees("last-42");
    page.sees("Output was cut")
        .until("document.querySelector('dialog pre').innerText.split('\\n').length === 2");
    page.assert_usable("recording");
    let session = home.row("activity", |row| row["tool"] == "ssh_exec")["session_id"].clone();
    page.follow(session.as_str().unwrap()).until(&format!("{ROWS}.length === 1")).sees("running");
    page.assert_usable("sessions").back().sees("printf").misses("/hay");

    page.fill("Search", "Müller").sees("/people/Müller");
    home.lock();
    page.sees("You are signed out")
        .misses("Müller")
        .sign_in()
        .sees("/people/Müller")
        .misses("/hay");
    page.keys("j").press("Enter").follow("POST /people/**");
    page.until("document.querySelector('tr:focus mark').textContent === 'POST /people/**'");
    page.press("5").sees("exit 0").press("4").sees("add action api").assert_usable("events");
    page.assert_clean(&console);
}

fn reader_keeps_the_place_under_traffic(kind: Kind) {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    (0..320).for_each(|n| drop(agent.post(&format!("/hay/{n}.")).ok()));
    let console = serve(&home);
    let mut page = Browser::signed_in(kind, &console);
    under_traffic(&home, || {
        // With no place to lose, the list follows.
        page.point(5.0, 5.0).press("2").sees("/live/3");
        let pointed = "return document.elementFromPoint(600, 500).closest('tr').innerText";
        page.point(600.0, 500.0).until("document.querySelector('.fresh button')");
        let before = page.run(pointed);
        page.until("parseInt(document.querySelector('.fresh').innerText) > 5").sees("new calls");
        assert_eq!(page.photograph("new-calls").run(pointed), before);

        for rows in [200, 300] {
            let (x, y) = page.aim("document", "Show older");
            page.click_at(x, y).until(&format!("{ROWS}.length === {rows}"));
        }
        let place = page.keys("jj").run("return [scrollY, document.activeElement.rowIndex]");
        assert!(place[1].as_u64().unwrap() > 150, "{place}");
        let count = page.run("return parseInt(document.querySelector('.fresh').innerText)");
        page.until(&format!("parseInt(document.querySelector('.fresh').innerText) > {count} + 2"));
        assert_eq!(page.run("return [scrollY, document.activeElement.rowIndex]"), place);
    });

    let last = receiver.paths().pop().unwrap();
    let shown = page.run(&format!("return parseInt({ROWS}[0].innerText.split('/live/')[1]) + 1"));
    let missing = receiver.paths().len() as u64 - 320 - shown.as_u64().unwrap();
    page.click(&format!("{missing} new calls")).sees(&last).until("scrollY === 0");
}

#[test]
fn running_calls_events_and_changes_appear_by_themselves_and_an_archive_is_named() {
    let (latch, receiver) = (Latch::default(), Receiver::http());
    let held = latch.clone();
    let slow = Receiver::http().answering(move |_| {
        held.wait();
        Reply::json(&json!({}))
    });
    let home = Home::open(&receiver);
    let (console, mut agent) = (serve(&home), home.agent());
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.point(5.0, 5.0).press("3").sees("No sessions yet").press("5").sees("No recordings yet");
    page.press("6").sees("Add an action");
    home.add_action("slow", &slow, &[]);
    page.sees(&slow.url()).press("4").sees("add action slow");
    home.set_secret("later", "a-value-from-a-terminal");
    page.sees("secret later").press("2").sees("No calls yet").photograph("activity-empty");

    let call = agent.begin("http_request", json!({"action": "slow", "path": "/takes-time"}));
    page.sees("running").point(600.0, 400.0).keys("j");
    latch.release();
    agent.answer(call).ok();
    page.sees("ok 200").misses("running");

    // New keys begin a segment, and only whole ones are archived.
    drop(agent);
    home.row("sessions", |row| !row["ended"].is_null());
    home.owner(&["passphrase", "--new-passphrase-file"]).arg(home.passphrase_file()).ok();
    let archive = home.owner(&["audit", "archive", "--until", "2200-01-01"]);
    archive.arg(home.scratch("old")).ok().says("Moved rows");
    page.sees("You are signed out").sign_in();
    page.press("3").sees("sp journal sessions --archive DIR").misses("No sessions yet");
}

#[test]
fn timeline_keeps_old_and_short_locks_and_shows_a_crash() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.agent().post("/first").ok();
    home.lock();
    home.unlock();
    home.agent().post("/second").ok();
    let daemon = home.daemon();
    daemon.kill();
    daemon.wait_for_exit();
    home.unlock();
    let console = serve(&home);
    let mut page = Browser::signed_in(Kind::CHROMIUM, &console);
    page.asks(
        "(async () => { for (let n = 0; n < 55; n++) {
            await request('change', {add_secret: {name: 's', value: 'k3Jx-' + n, marks: {confirm: false, verify: false}}});
            await request('change', {remove_secret: 's'});
        } })()",
    );
    let bands = "[...document.querySelectorAll('.bands span')].reverse()";
    page.press("2").sees("2 calls in ").photograph("timeline");
    assert_eq!(
        page.run(&format!("return {bands}.map((it) => it.className)")),
        json!(["locked", "open", "locked", "open", "crashed", "locked", "open"])
    );
    page.click("Zoom out").click("Zoom out").click("Zoom out").sees("hours");
    assert_eq!(page.run(&format!("return {bands}.every((it) => it.offsetWidth >= 6)")), true);
    page.click("Earlier")
        .sees("0 calls in")
        .click("List the calls up to here")
        .sees("Nothing matches");
    page.click("Now").click("Show the newest").sees("/second").sees("2 calls in ");
}
