//! Limits hold exactly over all replicas, whatever happens to one of them or to the database.

use sealpoint_testkit::{Agent, Home, Postgres, Receiver, SECRET, until};
use serde_json::{Value, json};

const REACHED: &str = "limit_reached";

fn lefts(states: &Value) -> Vec<f64> {
    states.as_array().unwrap().iter().map(|state| state["left"].as_f64().unwrap()).collect()
}

fn left(agent: &mut Agent) -> Vec<f64> {
    lefts(&agent.call("list_actions", json!({})).ok()["actions"][0]["limits_left"])
}

/// Begins `each` calls on every replica before it reads an answer.
fn race(agents: &mut [Agent], each: usize, request: &Value) {
    let begin = |at: usize| (at, agents[at].begin("http_request", request.clone()));
    let calls: Vec<_> = (0..3).cycle().take(3 * each).map(begin).collect();
    for (at, call) in calls {
        let answer = agents[at].answer(call);
        assert!(answer.code().is_none_or(|code| code == REACHED), "{answer:?}");
    }
}

#[test]
fn racing_replicas_send_exactly_the_limit_and_nothing_resets_the_count() {
    let (db, receiver, hook) = (Postgres::start(), Receiver::http(), Receiver::http());
    let a = Home::open(&receiver);
    let limits =
        ["100/1h POST /counted/*", "1/1d POST /refunds sum body.amount", "9/1h POST /kept"];
    let edit = a.owner(&["action", "edit", "api", "--confirm", "POST /counted/asks"]);
    limits.iter().fold(edit, |edit, limit| edit.args(&["--limit", limit])).ok();
    a.owner(&["profile", "add", "night", "--limit", "api: 2/1h POST /night"]).ok();
    a.agent().post("/counted/a").ok();
    a.join(&db.url());
    let (b, c) = (a.replica("b"), a.replica("c"));
    b.start();
    b.unlock();
    assert_eq!(left(&mut b.agent()), [99.0, 1.0, 9.0]);
    a.start();
    c.start();
    until("all are open", || a.state() == "open" && c.state() == "open");
    let night =
        |home: &Home| Agent::on_pipes(home.sp(&["mcp", "--profile", "night"])).initialized();
    let mut agents = [&a, &b, &c].map(night);

    let post = |path: &str| json!({"method": "POST", "path": path});
    race(&mut agents, 18, &post("/counted/a"));
    race(&mut agents, 18, &post("/counted/a"));
    race(&mut agents, 2, &post("/night"));
    let headers = json!({"content-type": "application/json"});
    let refund = json!({"method": "POST", "path": "/refunds", "headers": headers, "body": "{\"amount\": 0.3}"});
    race(&mut agents, 2, &refund);
    let arrived = |path: &str| receiver.paths().iter().filter(|it| *it == path).count();
    assert_eq!(["/counted/a", "/night", "/refunds"].map(arrived), [100, 2, 3]);

    // No card is raised past the limit, and the cluster gives one notice.
    a.configure("notify-url", &hook.url());
    for agent in &mut agents {
        agent.post("/counted/asks").refused(REACHED);
    }
    until("the notice", || !hook.requests().is_empty());

    a.owner(&["secret", "rm", "token"]).ok();
    agents[1].post("/kept").refused("authorization_needed");
    assert_eq!(left(&mut agents[2]), [0.0, 0.1, 9.0, 0.0]);
    a.set_secret("token", SECRET);
    let dump = db.dump();
    assert!(!["counted", "amount", "buckets"].iter().any(|it| dump.contains(it)));

    db.sql("CREATE TABLE public.earlier AS TABLE sealpoint.cells");
    let mut kept = 9.0;
    for fault in [
        "UPDATE sealpoint.cells AS it SET sealed = earlier.sealed FROM public.earlier WHERE it.name = earlier.name",
        "UPDATE sealpoint.cells SET sealed = 'forged'",
        "DELETE FROM sealpoint.cells",
    ] {
        agents[0].post("/kept").ok();
        kept -= 1.0;
        db.sql(fault);
        assert_eq!(left(&mut agents[0])[2], kept, "{fault}");
        assert_eq!(left(&mut agents[1]), [0.0, 0.1, kept, 0.0], "{fault}");
    }
    assert_eq!(hook.requests().len(), 1);

    db.sql("ALTER TABLE sealpoint.cells RENAME TO away");
    agents[2].post("/kept").refused("audit_unavailable");
    agents[2].post("/unlimited").ok();
    db.sql("ALTER TABLE sealpoint.away RENAME TO cells");

    // With no replica running, only the logs have the counts.
    agents[2].post("/kept").ok();
    a.stop();
    b.stop();
    c.daemon().kill();
    db.sql("DELETE FROM sealpoint.cells");
    c.unlock();
    assert_eq!(left(&mut c.agent()), [0.0, 0.1, 5.0]);
    crate::passphrase::changing(&c).ok();
    crate::passphrase::adopt(&c);
    c.agent().post("/kept").ok();
    assert_eq!(left(&mut c.agent()), [0.0, 0.1, 4.0]);
    assert_eq!(arrived("/kept"), 5);
}
