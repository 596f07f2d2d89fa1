//! One lock for all replicas: through a freeze, an outage, a failover and a database that lies.

use std::time::{Duration, Instant};

use sealpoint_testkit::{Agent, Home, Latch, Postgres, Receiver, Relay, Reply, eventually, until};

fn pair(receiver: &Receiver, database: &str) -> (Home, Home) {
    let a = Home::open(receiver);
    a.join(database);
    let b = a.replica("b");
    b.start();
    a.unlock();
    (a, b)
}

/// Calls until one gets through. Each is a new call, and those before it must have been refused.
fn serves_again(agent: &mut Agent, path: &str) {
    until("the replica to serve", || agent.post(path).code().is_none());
}

fn state_of(home: &Home, name: &str) -> serde_json::Value {
    let status = home.sp(&["cluster", "status", "--json"]).ok().json();
    status["replicas"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn replica_frozen_through_a_lock_and_an_unlock_sends_nothing_old_and_serves_again() {
    let (database, held) = (Postgres::start(), Latch::new());
    let answer = held.clone();
    let receiver = Receiver::http().answering(move |request| match request.target.as_str() {
        "/running" => Reply::ok().after(&answer),
        _ => Reply::ok(),
    });
    let (a, b) = pair(&receiver, &database.url());
    let (mut on_a, mut on_b) = (a.agent(), b.agent());
    on_b.post("/first").ok();

    // A lock on either replica holds on the other when it returns, and so does an unlock.
    let running = on_a.begin_post("/running");
    receiver.wait_for("/running");
    b.sp(&["lock"]).ok().says("every replica");
    assert_eq!(a.state(), "locked");
    on_a.answer(running).failed("vault_locked", "unknown");
    on_a.post("/locked").refused("vault_locked");
    held.release();
    b.unlock();
    on_a.post("/second").ok();

    let daemon = b.daemon();
    daemon.freeze();
    let before = on_b.begin_post("/before-the-lock");
    a.lock();
    let during = on_b.begin_post("/while-locked");
    a.unlock();
    on_a.post("/third").ok();
    // Its lease is known to be over, so nothing waits for it again.
    a.owner(&["action", "edit", "api", "--deny", "* /closed"]).ok();
    daemon.thaw();
    on_b.answer(before).refused("vault_locked");
    on_b.answer(during).refused("vault_locked");
    serves_again(&mut on_b, "/thawed");
    on_b.post("/closed").refused("not_allowed");
    assert_eq!(receiver.paths(), ["/first", "/running", "/second", "/third", "/thawed"]);

    // A restart is no lock, and the others pass the key on.
    b.stop();
    on_a.post("/fourth").ok();
    b.start();
    serves_again(&mut on_b, "/restarted");

    // A stopped replica's command locks the others too.
    b.stop();
    b.lock();
    assert_eq!(a.state(), "locked");

    // A service's unlock goes ahead only if no lock has come since its daemon started.
    a.lock();
    b.start();
    assert_eq!(b.status()["locks"], 0);
}

#[test]
fn unlocks_that_race_both_succeed_and_an_idle_replica_stays_open_when_the_busy_one_stops() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let (a, b) = pair(&receiver, &database.url());
    a.lock();
    // Both have read the lock before either can open it.
    database.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END $$;
         CREATE TRIGGER slow BEFORE UPDATE ON sealpoint.lock FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let racing = [&a, &b].map(|home| home.owner(&["unlock"]).spawn());
    racing.into_iter().for_each(|mut it| drop(it.wait().exits(0)));
    assert_eq!([a.state(), b.state()], ["open", "open"]);
    database.sql("DROP TRIGGER slow ON sealpoint.lock");

    let mut agent = a.agent();
    a.configure("auto-lock", "2s");
    let began = Instant::now();
    until("b to be idle", || {
        agent.post("/busy").ok();
        began.elapsed() > Duration::from_millis(2200)
    });
    let last_call = Instant::now();
    a.stop();
    until("b to lock", || b.state() == "locked");
    assert!(last_call.elapsed() > Duration::from_millis(1500), "a's last call must count");
}

#[test]
fn failover_that_loses_a_lock_reopens_nothing() {
    let (primary, receiver) = (Postgres::start(), Receiver::http());
    let replication = Relay::to(primary.port);
    let standby = primary.standby_through(replication.port());
    let link = Relay::to(primary.port);
    let (a, b) = pair(&receiver, &Postgres::url_at(link.port()));
    let mut agent = b.agent();
    agent.post("/first").ok();
    let lsn = primary.sql("SELECT pg_current_wal_lsn()");
    until("the standby", || {
        standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{lsn}'")) == "t"
    });

    // `b` never hears of the lock, the standby never gets it, and `a` dies after it.
    let daemon = b.daemon();
    daemon.freeze();
    replication.redirect(None);
    a.lock();
    a.daemon().kill();
    primary.crash();
    standby.promote();
    assert_eq!(standby.sql("SELECT open FROM sealpoint.lock"), "t");
    link.redirect(Some(standby.port));
    daemon.thaw();

    let reason =
        eventually("b to wait", || state_of(&b, "b")["reason"].as_str().map(str::to_owned));
    assert!(reason.contains("failed over") && reason.contains("[a]"), "{reason}");
    agent.post("/after-the-failover").refused("vault_locked");

    // `a` remembers its lock, and gives it back to the database.
    a.start();
    until("the lock to return", || state_of(&b, "b")["state"] == "locked");
    assert_eq!(standby.sql("SELECT open FROM sealpoint.lock"), "f");
    agent.post("/after-the-repair").refused("vault_locked");
    b.unlock();
    agent.post("/unlocked").ok();
    assert_eq!(receiver.paths(), ["/first", "/unlocked"]);
}

#[test]
fn nothing_written_into_the_database_opens_a_gate_or_undoes_a_change() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.join(&database.url());
    // Keeps every message, as a database that someone else controls could.
    database.sql(
        "CREATE TABLE kept AS SELECT recipient, sealed FROM sealpoint.messages;
         CREATE FUNCTION keep() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
             BEGIN INSERT INTO public.kept VALUES (NEW.recipient, NEW.sealed); RETURN NEW; END $$;
         CREATE TRIGGER keep AFTER INSERT ON sealpoint.messages FOR EACH ROW EXECUTE FUNCTION keep()",
    );
    let b = a.replica("b");
    b.start();
    a.unlock();
    assert_ne!(database.sql("SELECT count(*) FROM kept"), "0");
    database.sql("CREATE TABLE old_lock AS TABLE sealpoint.lock; CREATE TABLE old_vault AS TABLE sealpoint.vault");
    let mut agent = b.agent();
    a.owner(&["action", "edit", "api", "--deny", "* /closed"]).ok();
    a.lock();

    let put_back = |epoch: &str| {
        database.sql(&format!(
            "BEGIN;
             UPDATE sealpoint.lock SET open = true, epoch = {epoch};
             UPDATE sealpoint.vault SET (revision, digest, record) = (SELECT revision, digest, record FROM old_vault);
             INSERT INTO sealpoint.messages (recipient, sealed) TABLE kept;
             COMMIT"
        ));
        let mended = "SELECT (SELECT count(*) FROM sealpoint.messages) = 0
                      AND (SELECT revision FROM sealpoint.vault) > (SELECT revision FROM old_vault)";
        until("the replicas to read and mend that", || database.sql(mended) == "t");
    };
    for epoch in ["(SELECT epoch FROM old_lock)", "epoch + 1"] {
        put_back(epoch);
        // A change returns once both have acted on all that they have read.
        b.configure("approval-timeout", "71s");
        agent.post("/reopened").refused("vault_locked");
        assert_eq!([a.state(), b.state()], ["locked", "locked"]);
    }
    a.unlock();
    agent.post("/closed").refused("not_allowed");

    // A later revision of another vault, signed with that vault's own keys.
    let (elsewhere, stranger) = (Postgres::start(), Home::fresh());
    stranger.join(&elsewhere.url());
    let record = elsewhere.sql("SELECT record FROM sealpoint.vault");
    let own = std::fs::read(b.dir().join("vault")).unwrap();
    database.sql(&format!(
        "UPDATE sealpoint.vault SET revision = 99, digest = '', record = '{record}'"
    ));
    b.owner(&["config", "set", "auto-lock", "off"]).exits(1).says("have not signed");
    assert_eq!(std::fs::read(b.dir().join("vault")).unwrap(), own);
    assert_eq!(receiver.paths(), [""; 0]);
}

#[test]
fn change_that_a_failover_lost_is_given_back_or_else_reported_and_never_overwritten() {
    let (database, a) = (Postgres::start(), Home::initialized());
    a.join(&database.url());
    let b = a.replica("b");
    let lose = |change: &dyn Fn()| {
        database.sql("DROP TABLE IF EXISTS old; CREATE TABLE old AS TABLE sealpoint.vault");
        change();
        database.sql(
            "BEGIN; DELETE FROM sealpoint.vault; INSERT INTO sealpoint.vault TABLE old; COMMIT",
        );
    };
    let timeout = |home: &Home| home.owner(&["config", "get", "approval-timeout"]).ok();
    lose(&|| a.configure("approval-timeout", "71s"));
    timeout(&a);
    assert_eq!(timeout(&b).stdout, timeout(&a).stdout);

    lose(&|| ["72s", "73s"].into_iter().for_each(|it| a.configure("approval-timeout", it)));
    // `b`'s vault is first behind `a`'s, then level with it, then ahead.
    for value in ["11s", "12s", "13s"] {
        b.configure("approval-timeout", value);
        a.owner(&["config", "set", "auto-lock", "off"]).exits(1).says("has gone on without it");
        timeout(&b).says(value);
    }
}
