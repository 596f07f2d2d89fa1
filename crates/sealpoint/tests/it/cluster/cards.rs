//! Cards and sessions of one replica, seen and answered on another.

use sealpoint_testkit::{Home, Postgres, Receiver, Served, until};
use serde_json::{Value, json};

use crate::terminal::{ARMED, console};

/// Holds back each message for b that is much longer than the shortest: an approval, and not the
/// question for its card.
const HOLD_APPROVALS: &str = "
    CREATE TABLE public.lengths (bytes int);
    CREATE FUNCTION public.hold() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
        INSERT INTO public.lengths VALUES (length(NEW.sealed));
        IF length(NEW.sealed) > (SELECT min(bytes) + 100 FROM public.lengths) THEN
            NEW.recipient := 'held ' || NEW.recipient;
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER hold BEFORE INSERT ON sealpoint.messages
        FOR EACH ROW WHEN (NEW.recipient LIKE 'b.%') EXECUTE FUNCTION public.hold()";
const RELEASE: &str = "
    DROP TRIGGER hold ON sealpoint.messages;
    UPDATE sealpoint.messages SET recipient = substr(recipient, 6) WHERE recipient LIKE 'held %'";

fn id(card: &Value) -> &str {
    card["id"].as_str().unwrap()
}

#[test]
fn any_replica_answers_for_all_and_says_what_it_does_not_know() {
    let (receiver, db) = (Receiver::http(), Postgres::start());
    let a = Home::asking(&receiver);
    a.owner(&["action", "edit", "api", "--confirm", "POST /**"]).ok();
    a.join(&db.url());
    let b = a.replica("b");
    for command in [&["approvals"][..], &["session", "list"], &["deny", "a-00000000"]] {
        b.sp(command).exits(1).says("use one that runs");
    }
    assert_eq!(b.status()["replica"], "b");
    let second = Served::locked(&b);
    let served = Served::open(&a);
    let ann = served.login("ann", &["--role", "approver"]);

    // A session with a scope, and a grant.
    let mut agent = b.agent();
    let call = agent.begin_post("/first");
    let card = a.card("session");
    assert_eq!(card["replica"], "b");
    until("the counts", || a.status()["cards"] == 1 && a.status()["sessions"] == 1);
    a.owner(&["approve", id(&card), "--action", "api"]).ok();
    ann.sp(&["approve", id(&a.card("call")), "--for", "1h"]).ok();
    agent.answer(call).ok();
    agent.post("/granted").ok();
    let session = a.sessions().remove(0);
    assert_eq!((&session["replica"], &session["actions"]), (&json!("b"), &json!(["api"])));
    a.sp(&["session", "list"]).ok().says("REPLICA");
    a.sp(&["session", "end-grant", id(&session["grants"][0])]).ok();
    a.sp(&["session", "end-grant", id(&session["grants"][0])]).exits(1).says("no such grant");

    // An approval that the database delays counts no more once its command has failed.
    let call = agent.begin_post("/late");
    let card = a.card("call");
    db.sql(HOLD_APPROVALS);
    a.owner(&["approve", id(&card)]).exits(1).says("took the approval is unknown");
    let count = |of: &str| {
        let sql = format!("SELECT count(*) FROM sealpoint.messages WHERE recipient LIKE '{of}'");
        db.sql(&sql).trim().to_owned()
    };
    assert_eq!(count("held %"), "1");
    db.sql(RELEASE);
    until("its arrival", || count("b.%") == "0");
    a.sp(&["approvals"]).ok().says("/late").says("Replica     b");
    a.sp(&["deny", id(&card), "--reason", "too late"]).ok();
    assert!(agent.answer(call).refused("call_denied").to_string().contains("too late"));

    // Two approvers, through different replicas.
    a.owner(&["action", "edit", "api", "--approvers", "2"]).ok();
    let call = agent.begin_post("/twice");
    let card = a.card("call");
    ann.sp(&["approve", id(&card)]).ok().says("1 more person");
    ann.sp(&["approve", id(&card)]).exits(1).says("already");
    second.login("bob", &["--role", "approver"]).sp(&["approve", id(&card)]).ok();
    agent.answer(call).ok();
    let events = b.owner(&["journal", "events"]).ok();
    assert_eq!(events.stdout.matches("ann: approve the call card").count(), 1);

    // The action is made here, and its card waits there.
    let wish = json!({"name": "shop", "url": receiver.url(), "reason": "To list orders."});
    let mut asker = b.agent();
    let call = asker.begin("request_credential", wish);
    a.approve(&a.card("session"));
    a.owner(&["approve", id(&a.card("credential"))]).stdin("typed-by-the-owner-4711").ok();
    asker.answer(call).ok();
    drop(asker);
    a.owner(&["action", "rm", "shop"]).ok();

    // A console shows the other's calls and cards.
    let screen = console(&a);
    screen.expect("/twice");
    let call = agent.begin_post("/seen");
    screen.expect("/seen").expect(ARMED).press("n");
    agent.answer(call).refused("call_denied");
    a.sp(&["session", "revoke", session["session_id"].as_str().unwrap()]).ok();
    agent.post("/revoked").refused("session_denied");

    // A frozen replica confirms nothing, and its sessions end with its lease.
    let mut other = b.agent();
    let call = other.begin_post("/frozen");
    let card = a.card("session");
    let frozen = b.daemon();
    frozen.freeze();
    let mut revoke = a.sp(&["session", "revoke", card["session_id"].as_str().unwrap()]).spawn();
    screen.expect("No answer from replica b");
    revoke.wait().exits(1).says("replica b stopped answering");
    assert!(a.sessions().is_empty());
    frozen.thaw();
    assert!(other.answer(call).code().is_some());
    assert_eq!(receiver.paths(), ["/first", "/granted", "/twice"]);

    db.stop();
    until("the loss to show", || a.status()["problem"].is_string());
    a.sp(&["approvals"]).exits(1).says("replica b did not answer");
    a.sp(&["status"]).ok().says("Replica a can't serve");
}
