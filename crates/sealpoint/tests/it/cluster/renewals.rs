//! Replicas take turns at a login whose issuer rotates refresh tokens and ends earlier access tokens.

use std::collections::BTreeSet;

use sealpoint_testkit::{Agent, Home, Latch, Postgres, Reply, until};
use serde_json::json;

use crate::credentials::issuer::{AN_INSTANT, Issuer, field};

fn run(agent: &mut Agent, n: u64) -> u64 {
    agent.begin("crm__run", json!({"n": n}))
}

#[track_caller]
fn ran(agent: &mut Agent, call: u64) {
    let answer = agent.answer(call);
    assert!(answer.text().contains("ran with Bearer [REDACTED]"), "{answer:?}");
}

#[track_caller]
fn runs(agent: &mut Agent) {
    let call = run(agent, 0);
    ran(agent, call);
}

#[test]
fn no_refresh_token_is_spent_twice_or_lost() {
    let (db, issuer, a) = (Postgres::start(), Issuer::start(), Home::initialized());
    a.configure("session-approval", "off");
    a.join(&db.url());
    let (b, c) = (a.replica("b"), a.replica("c"));
    b.start();
    c.start();
    a.unlock();
    issuer.state().life = AN_INSTANT;
    issuer.log_in(issuer.add(&a).args(&["--confirm", "run if args.n == 9"])).exits(0);
    issuer.state().life = 3600.0;
    let mut agents = [&a, &b, &c].map(Home::agent);

    // The token has expired, and then it is turned down. All three share one renewal.
    for _ in 0..3 {
        let (grants, answer) = (issuer.grants().len(), Latch::new());
        issuer.state().hold = Some(answer.clone());
        let calls = agents.each_mut().map(|agent| run(agent, 0));
        until("the renewal", || issuer.grants().len() > grants);
        agents.iter_mut().for_each(Agent::ping);
        answer.release();
        agents.iter_mut().zip(calls).for_each(|(agent, call)| ran(agent, call));
        assert_eq!(issuer.grants().len(), grants + 1);
        issuer.state().revoked = true;
    }

    // Another replica's renewal ends no call, and its new login does.
    let waiting = run(&mut agents[1], 9);
    let card = b.card("call");
    runs(&mut agents[2]);
    b.approve(&card);
    ran(&mut agents[1], waiting);
    let waiting = run(&mut agents[1], 9);
    b.card("call");
    issuer.log_in(a.owner(&["action", "login", "crm"])).exits(0);
    agents[1].answer(waiting).refused("not_allowed");
    let grants = issuer.grants().len();
    agents.iter_mut().for_each(runs);
    assert_eq!(issuer.grants().len(), grants);

    // What one replica has set aside at a lock, another finds after that one has stopped.
    let answer = Latch::new();
    issuer.state().hold = Some(answer.clone());
    issuer.state().revoked = true;
    let call = run(&mut agents[0], 0);
    until("the renewal", || issuer.grants().len() > grants);
    b.lock();
    agents[0].answer(call).refused("vault_locked");
    answer.release();
    a.stop();
    b.unlock();
    let mut agents = [&b, &c].map(Home::agent);
    agents.iter_mut().for_each(runs);
    let spent = issuer.grants().into_iter().map(|grant| field(&grant, "refresh_token"));
    let spent: Vec<_> = spent.filter(|token| !token.is_empty()).collect();
    assert_eq!(BTreeSet::from_iter(&spent).len(), spent.len(), "{spent:?}");

    // A replica that freezes in its turn holds the others up for one lease, and then uses their token.
    let (grants, answer) = (issuer.grants().len(), Latch::new());
    issuer.state().outage = Some(Reply::status(503).after(&answer));
    issuer.state().revoked = true;
    let frozen = run(&mut agents[0], 0);
    until("the renewal", || issuer.grants().len() > grants);
    let daemon = b.daemon();
    daemon.freeze();
    issuer.state().outage = None;
    issuer.state().hold = None;
    runs(&mut agents[1]);
    answer.release();
    daemon.thaw();
    assert!(agents[0].answer(frozen).code().is_some());
    until("it serves again", || b.agent().call("crm__run", json!({"n": 0})).code().is_none());
    assert_eq!(issuer.grants().len(), grants + 2);
}
