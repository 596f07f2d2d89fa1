//! A lock ends the calls that are under way: at a card, in a handshake, in a socket, at the target.

use sealpoint_testkit::{Home, Latch, Receiver, Reply, until};
use serde_json::json;

use crate::fence::Scene;

#[test]
fn lock_ends_a_call_that_waits_for_its_session_card() {
    let receiver = Receiver::http();
    let scene = Scene { home: Home::asking(&receiver), receiver };
    let home = &scene.home;
    let mut agent = home.agent();
    let stale = agent.begin_post("/stale");
    let card = home.card("session");
    home.lock();
    agent.answer(stale).refused("vault_locked");
    let approve = || home.owner(&["approve", card["id"].as_str().unwrap()]);
    approve().exits(1);
    home.unlock();
    assert!(home.cards().is_empty(), "an unlock raises no card");
    approve().exits(1);

    let fresh = agent.begin_post("/fresh");
    home.approve(&home.card("session"));
    agent.answer(fresh).ok();
    scene.only_the_fresh_call_arrived();
}

#[test]
fn lock_ends_a_call_that_waits_for_its_own_card() {
    let scene = Scene::open();
    let home = &scene.home;
    home.add_action("guarded", &scene.receiver, &["--secret", "token", "--confirm", "* /**"]);
    let mut agent = home.agent();
    let stale = agent.begin("http_request", json!({"action": "guarded", "path": "/stale"}));
    let card = home.card("call");
    home.lock();
    agent.answer(stale).refused("vault_locked");
    home.unlock();
    assert!(home.cards().is_empty(), "an unlock raises no card");
    home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1);

    let fresh = agent.begin("http_request", json!({"action": "guarded", "path": "/fresh"}));
    home.approve(&home.card("call"));
    agent.answer(fresh).ok();
    scene.only_the_fresh_call_arrived();
}

#[test]
fn lock_during_the_tls_handshake_ends_the_call_though_the_vault_reopens() {
    let handshake = Latch::new();
    let receiver = Receiver::tls().stalling(&handshake);
    let scene = Scene { home: Home::open(&receiver), receiver };
    let mut agent = scene.home.agent();
    let stale = agent.begin_post("/stale");
    until("the handshake to begin", || scene.receiver.connections() == 1);
    scene.home.lock();
    scene.home.unlock();
    handshake.release();
    agent.answer(stale).refused("vault_locked");
    scene.only_a_fresh_call_arrives(&mut agent);
}

#[test]
fn lock_discards_what_the_kernel_had_yet_to_deliver() {
    let reading = Latch::new();
    let receiver = Receiver::http().stalling(&reading);
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    // Past the target's window, yet within the sender's buffer, which a plain close would deliver.
    let call = agent.begin("http_request", json!({"path": "/upload", "body": "x".repeat(1 << 20)}));
    until("the upload to stall", || unsent_bytes(receiver.port()) > 512 * 1024);
    home.lock();
    reading.release();
    agent.answer(call).failed("vault_locked", "unknown");
    receiver.wait_until_idle();
    assert!(receiver.requests().iter().all(|request| !request.complete));
}

/// What the kernel holds for connections to a local port.
fn unsent_bytes(port: u16) -> u64 {
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[2].ends_with(&format!(":{port:04X}")))
        .map(|row| u64::from_str_radix(row[4].split_once(':').unwrap().0, 16).unwrap())
        .sum()
}

#[test]
fn lock_while_the_target_works_says_unknown_and_the_call_is_not_sent_again() {
    let answer = Latch::new();
    let slow = Reply::ok().after(&answer);
    let receiver = Receiver::http().answering(move |_| slow.clone());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    home.lock();
    agent.answer(call).failed("vault_locked", "unknown");
    answer.release();
    home.unlock();
    agent.post("/fresh").ok();
    assert_eq!(receiver.paths(), ["/slow", "/fresh"]);
    let row = home.row("activity", |row| row["target"] == "POST /slow");
    assert_eq!(json!([row["decision"], row["executed"]]), json!(["allowed", "unknown"]));
}

#[test]
fn daemon_that_dies_with_a_call_in_flight_leaves_it_unknown_and_unrepeated() {
    let answer = Latch::new();
    let slow = Reply::ok().after(&answer);
    let receiver = Receiver::http().answering(move |_| slow.clone());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    home.daemon().kill();
    agent.answer(call).failed("gateway_unavailable", "unknown");
    answer.release();
    home.unlock();
    agent.post("/fresh").ok();
    assert_eq!(receiver.paths(), ["/slow", "/fresh"]);
}

#[test]
fn lock_closes_connections_that_were_kept_alive() {
    let Scene { receiver, home } = Scene::open();
    let mut agent = home.agent();
    agent.post("/first").ok();
    home.lock();
    receiver.wait_until_idle();
    home.unlock();
    agent.post("/second").ok();
    assert_eq!(receiver.wait_for("/second").connection, 1);
}

#[test]
fn under_load_and_repeated_locks_every_answer_agrees_with_the_target() {
    let Scene { receiver, home } = Scene::open();
    let done = std::sync::atomic::AtomicBool::new(false);
    let answers: Vec<_> = std::thread::scope(|scope| {
        let work = |name: &str| {
            let (mut agent, mut answers) = (home.agent(), Vec::new());
            while !done.load(std::sync::atomic::Ordering::Relaxed) && answers.len() < 20_000 {
                let paths = (0..8).map(|n| format!("/{name}-{}", answers.len() + n));
                let calls: Vec<_> = paths.map(|path| (agent.begin_post(&path), path)).collect();
                answers.extend(calls.into_iter().map(|(id, path)| (path, agent.answer(id))));
                // Leaves the drain at an unlock a chance to end.
                agent.ping();
            }
            answers
        };
        let agents = ["a", "b"].map(|name| scope.spawn(move || work(name)));
        for round in 0..4 {
            let before = receiver.paths().len();
            until("calls to flow", || receiver.paths().len() > before + 50);
            home.lock();
            if round < 3 {
                home.unlock();
            }
        }
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        agents.into_iter().flat_map(|agent| agent.join().unwrap()).collect()
    });
    receiver.wait_until_idle();
    let arrived: std::collections::BTreeSet<_> = receiver.paths().into_iter().collect();
    assert_eq!(arrived.len(), receiver.paths().len(), "a call arrived twice");
    for (path, answer) in answers {
        assert!(matches!(answer.code(), None | Some("vault_locked")), "{answer:?}");
        match answer.structured()["error"]["executed"].as_str() {
            Some("no") => assert!(!arrived.contains(&path), "{path} was refused, yet arrived"),
            Some("unknown") => {}
            _ => assert!(arrived.contains(&path), "{path} was answered, yet never arrived"),
        }
    }
}
