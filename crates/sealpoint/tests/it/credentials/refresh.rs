//! Tokens are renewed ahead of a call, once, and no call is sent again for one.

use sealpoint_testkit::{Home, Latch, Receiver, Reply, eventually, until};
use serde_json::json;

use super::issuer::{AN_INSTANT, Issuer, field};
use super::{open_home, ran, says};

/// A server that is running and logged in to, with a token that has expired. The next will last.
fn expired() -> (Issuer, Home) {
    let (issuer, home) = (Issuer::start(), open_home());
    issuer.state().life = AN_INSTANT;
    issuer.log_in(issuer.add(&home)).exits(0);
    ran(&home.agent().call("crm__run", json!({"n": 0})));
    issuer.state().life = 3600.0;
    (issuer, home)
}

#[test]
fn ten_calls_on_an_expired_token_share_one_refresh_that_survives_a_crash() {
    let ((issuer, home), answer) = (expired(), Latch::new());
    let (grants, handshakes) = (issuer.grants().len(), issuer.handshakes());
    issuer.state().hold = Some(answer.clone());
    let mut agent = home.agent();
    let calls: Vec<_> = (1..=10).map(|n| agent.begin("crm__run", json!({"n": n}))).collect();
    until("ten recorded calls", || {
        home.journal("activity").iter().filter(|row| row["target"] == "run").count() == 11
    });
    answer.release();
    calls.into_iter().for_each(|call| ran(&agent.answer(call)));
    ran(&agent.call("crm__run", json!({"n": 11})));
    assert_eq!((issuer.grants().len(), issuer.handshakes()), (grants + 1, handshakes));

    let daemon = home.daemon();
    daemon.kill();
    daemon.wait_for_exit();
    home.unlock();
    ran(&home.agent().call("crm__run", json!({"n": 12})));
    let mut seen = issuer.calls();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..=12));
    home.owner(&["audit", "verify"]).ok();
}

#[test]
fn an_outage_of_the_token_endpoint_sends_no_call_and_deletes_nothing() {
    let (issuer, home) = expired();
    let mut agent = home.agent();
    for outage in [Reply::status(503), Reply::hang_up(), Reply::text("<html>")] {
        issuer.state().outage = Some(outage);
        agent.call("crm__run", json!({"n": 1})).refused("target_failed");
    }
    issuer.state().outage = None;
    ran(&agent.call("crm__run", json!({"n": 2})));
    assert_eq!(issuer.calls(), [0, 2]);
}

#[test]
fn a_call_that_meets_a_401_is_not_repeated_and_the_next_one_refreshes() {
    let (issuer, home) = expired();
    let mut agent = home.agent();
    ran(&agent.call("crm__run", json!({"n": 1})));
    let grants = issuer.grants().len();
    issuer.state().revokes_at_call = true;
    agent.call("crm__run", json!({"n": 2})).failed("authorization_needed", "unknown");
    assert_eq!(issuer.grants().len(), grants);
    ran(&agent.call("crm__run", json!({"n": 3})));
    // A token that is turned down ahead of the call costs no call.
    issuer.state().revoked = true;
    ran(&agent.call("crm__run", json!({"n": 4})));
    assert_eq!(issuer.calls(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_lapsed_login_asks_for_a_new_one() {
    let (issuer, home) = expired();
    issuer.state().issued += 1;
    let error = home.agent().call("crm__run", json!({"n": 1})).refused("authorization_needed");
    says(&error, "invalid_grant ([REDACTED])");
    says(&error, "sp action login crm");

    issuer.state().no_refresh_token = true;
    issuer.log_in(home.owner(&["action", "login", "crm"])).exits(0).says("no refresh token");
    ran(&home.agent().call("crm__run", json!({"n": 2})));
    home.lock();
    home.unlock();
    home.agent().call("crm__run", json!({"n": 3})).refused("authorization_needed");
    assert_eq!(issuer.calls(), [0, 2]);
}

#[test]
fn a_refresh_outlives_the_call_that_gave_up_on_it() {
    let ((issuer, home), answer) = (expired(), Latch::new());
    home.owner(&["action", "edit", "crm", "--timeout", "1s"]).ok();
    issuer.state().hold = Some(answer.clone());
    home.agent().call("crm__run", json!({"n": 1})).refused("timeout");
    home.owner(&["action", "edit", "crm", "--timeout", "1m"]).ok();
    answer.release();
    ran(&home.agent().call("crm__run", json!({"n": 2})));
    assert_eq!(issuer.calls(), [0, 2]);
}

#[test]
fn a_lock_during_a_refresh_ends_the_call_and_keeps_the_login() {
    let ((issuer, home), answer) = (expired(), Latch::new());
    let (mut agent, grants) = (home.agent(), issuer.grants().len());
    issuer.state().outage = Some(Reply::status(503).after(&answer));
    let call = agent.begin("crm__run", json!({"n": 1}));
    until("the refresh", || issuer.grants().len() > grants);
    home.lock();
    agent.answer(call).refused("vault_locked");
    answer.release();
    issuer.state().outage = None;
    home.unlock();
    ran(&agent.call("crm__run", json!({"n": 2})));
    assert_eq!(issuer.calls(), [0, 2]);
}

#[test]
fn a_rotated_token_that_cannot_be_stored_is_not_used_and_not_lost() {
    let (issuer, home) = expired();
    let (vault, aside) = (home.dir().join("vault"), home.scratch("vault"));
    let mut agent = home.agent();
    std::fs::rename(&vault, &aside).unwrap();
    says(&agent.call("crm__run", json!({"n": 1})).refused("authorization_needed"), "not be stored");
    std::fs::rename(&aside, &vault).unwrap();
    let unsaved = format!("refresh-token-{}", issuer.state().issued);
    ran(&agent.call("crm__run", json!({"n": 2})));
    assert_eq!(field(issuer.grants().last().unwrap(), "refresh_token"), unsaved);
    assert_eq!(issuer.calls(), [0, 2]);
}

#[test]
fn a_token_that_is_rotated_across_a_lock_is_kept_and_spent_once() {
    for restart in [false, true] {
        let ((issuer, home), answer) = (expired(), Latch::new());
        let (mut agent, grants) = (home.agent(), issuer.grants().len());
        issuer.state().hold = Some(answer.clone());
        let call = agent.begin("crm__run", json!({"n": 1}));
        until("the refresh", || issuer.grants().len() > grants);
        home.lock();
        agent.answer(call).refused("vault_locked");
        let rotated = format!("refresh-token-{}", issuer.state().issued);
        let aside = home.dir().join("renewal-crm");
        if restart {
            answer.release();
            let file = eventually("the token on disk", || std::fs::read_to_string(&aside).ok());
            assert!(file.starts_with("sealpoint-renewal 1\n") && !file.contains("token"), "{file}");
            home.daemon().kill();
        }

        home.unlock();
        let mut agent = home.agent();
        let call = agent.begin("crm__run", json!({"n": 2}));
        until("its row", || {
            home.journal("activity").iter().filter(|row| row["target"] == "run").count() == 3
        });
        answer.release();
        ran(&agent.answer(call));
        let later = &issuer.grants()[grants + 1..];
        assert_eq!(
            later.iter().map(|form| field(form, "refresh_token")).collect::<Vec<_>>(),
            [rotated]
        );
        assert_eq!(issuer.calls(), [0, 2]);
        assert!(!aside.exists());
    }
}

#[test]
fn tokens_from_before_a_lock_and_a_restart_are_redacted_for_every_action() {
    let (issuer, home) = expired();
    let last = issuer.state().issued;
    let shown = format!("saw access-token-{last} and refresh-token-{last}");
    let log = Receiver::http().answering(move |_| Reply::text(&shown));
    home.add_action("log", &log, &[]);
    home.stop();
    home.unlock();
    assert_eq!(home.agent().post("/").ok()["body"], "saw [REDACTED] and [REDACTED]");
}
