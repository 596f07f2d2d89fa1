//! Chains and recordings in the database, and their mirrors.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Postgres, Receiver, Run, SECRET, until};
use serde_json::json;

const FIRST: &str = "0000000000000001.log";

type Files = BTreeMap<String, Vec<u8>>;

fn id(home: &Home) -> String {
    let identity = fs::read(home.dir().join("replica.json")).unwrap();
    serde_json::from_slice::<serde_json::Value>(&identity).unwrap()["id"].as_str().unwrap().into()
}

fn mirror(home: &Home, of: &Home) -> PathBuf {
    home.dir().join("chains").join(id(of))
}

/// Without preallocated zeros.
fn files(dir: &Path) -> Files {
    let read = |file: fs::DirEntry| {
        let mut bytes = fs::read(file.path()).ok()?;
        if file.path().extension()? == "log" {
            bytes.retain(|byte| *byte != 0);
        }
        Some((file.file_name().into_string().unwrap(), bytes))
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(read).collect()
}

fn unhex(digits: &str) -> Vec<u8> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    digits.as_bytes().chunks_exact(2).map(byte).collect()
}

fn stored(db: &Postgres, home: &Home) -> Files {
    let id = id(home);
    let rows = db.sql(&format!(
        "SELECT lpad(segment::text, 16, '0') || '.log', encode(string_agg(bytes, '' ORDER BY start), 'hex')
         FROM sealpoint.pieces WHERE replica = '{id}' GROUP BY segment
         UNION ALL SELECT 'head.json', encode(head, 'hex') FROM sealpoint.chains WHERE replica = '{id}'"
    ));
    let file = |(name, digits): (&str, &str)| (name.to_owned(), unhex(digits));
    rows.lines().filter_map(|row| row.split_once('|')).map(file).collect()
}

#[track_caller]
fn await_stored(db: &Postgres, home: &Home) {
    until("the database to have the chain", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        stored(db, home) == files(&home.dir().join("audit"))
    });
}

/// Runs `body` whenever rows are added, until `DROP FUNCTION hook CASCADE`.
fn hook(db: &Postgres, body: &str) {
    db.sql(&format!(
        "CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER hook BEFORE INSERT ON sealpoint.pieces FOR EACH ROW EXECUTE FUNCTION hook()"
    ));
}

fn post_long(home: &Home, path: &str) {
    home.agent().http(json!({"path": path, "body": "private-body ".repeat(1000)})).ok();
}

#[test]
fn no_call_leaves_before_its_row_is_committed_and_what_the_database_loses_is_sent_again() {
    let (db, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    post_long(&a, "/private-path");
    a.join(&db.url());
    assert_eq!(stored(&db, &a), files(&a.dir().join("audit")));
    a.unlock();
    let mut agent = a.agent();
    agent.post("/private-path").ok();

    hook(&db, "RAISE 'no room'");
    let refused = agent.post("/uncommitted");
    let call = refused.call_id().to_owned();
    refused.refused("audit_unavailable");
    db.sql("DROP FUNCTION hook CASCADE");
    a.row("activity", |row| row["call_id"] == call && row["executed"] == "no");
    assert_eq!(a.journal("activity").iter().filter(|row| row["call_id"] == call).count(), 1);

    // Only the row's own statement can see this lock in time.
    hook(&db, "UPDATE sealpoint.lock SET epoch = epoch + 1, open = false WHERE open");
    agent.post("/overtaken").refused("vault_locked");
    db.sql("DROP FUNCTION hook CASCADE");
    until("the lock to arrive", || a.state() == "locked");
    a.unlock();

    let mut agent = a.agent();
    db.stop();
    assert!(matches!(agent.post("/away").code(), Some("audit_unavailable" | "vault_locked")));
    db.resume();
    a.unlock();

    db.sql("CREATE TABLE earlier AS TABLE sealpoint.chains");
    post_long(&a, "/lost");
    until("two recordings", || db.sql("SELECT count(*) FROM sealpoint.recordings") == "2");
    db.sql(
        "BEGIN; LOCK sealpoint.chains;
         DELETE FROM sealpoint.pieces p USING earlier e WHERE (p.segment, p.start) >= (e.segment, e.length);
         DELETE FROM sealpoint.pieces WHERE start = 0;
         DELETE FROM sealpoint.chains; INSERT INTO sealpoint.chains TABLE earlier;
         DELETE FROM sealpoint.recordings; COMMIT",
    );
    a.agent().post("/after").ok();
    await_stored(&db, &a);
    until("the recordings again", || db.sql("SELECT count(*) FROM sealpoint.recordings") == "2");
    a.stop();
    await_stored(&db, &a);
    assert_eq!(receiver.paths(), ["/private-path", "/private-path", "/lost", "/after"]);

    let dump = db.dump();
    let digits = |part: &str| unhex(part.split(|c: char| !c.is_ascii_hexdigit()).next().unwrap());
    let decoded: Vec<u8> = dump.split("\\x").skip(1).flat_map(digits).collect();
    let all = dump + &String::from_utf8_lossy(&decoded);
    assert!(all.contains(" entry ") && all.contains("sealpoint recording 1"));
    for private in [SECRET, "private-path", "private-body"] {
        assert!(!all.contains(private), "{private}");
    }
}

#[test]
fn mirrors_follow_only_signed_removals_and_a_home_that_was_rolled_back_sends_nothing() {
    let (db, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.join(&db.url());
    let b = a.replica("b");
    b.start();
    a.unlock();
    let recordings = |home: &Home| files(&home.dir().join("recordings"));
    let is_mirrored = |home, of: &Home| files(&mirror(home, of)) == files(&of.dir().join("audit"));
    let mut agent = b.agent();
    for _ in 0..10 {
        agent.post("/short").ok();
    }
    drop(agent);
    post_long(&b, "/long");
    until("the recording's copy", || recordings(&a).len() == 1);
    assert_eq!(recordings(&a), recordings(&b));
    let pruned = a.owner(&["journal", "prune", "--json", "--until", "2999-01-01"]).ok().json();
    assert_eq!(pruned["recordings"], 1);
    until("the recording to go", || recordings(&b).is_empty());
    assert_eq!(db.sql("SELECT count(bytes) FROM sealpoint.recordings"), "0");

    // New keys begin a segment in each chain.
    a.owner(&["passphrase", "--new-passphrase-file"]).arg(a.passphrase_file()).ok();
    a.unlock();
    let archive = a.owner(&["audit", "archive", "--until", "2200-01-01"]);
    archive.arg(a.scratch("old")).ok().says("Moved rows");
    assert!(!stored(&db, &a).contains_key(FIRST));
    until("the mirror to shrink", || is_mirrored(&b, &a));
    assert!(!mirror(&b, &a).join(FIRST).exists());

    b.stop();
    let copy = b.scratch("copy");
    Run::program("cp").arg("-a").arg(b.dir().join("audit")).arg(&copy).ok();
    until("the mirror to grow", || is_mirrored(&a, &b));
    let first = format!("FROM sealpoint.pieces WHERE replica = '{}' AND segment = 1", id(&b));
    let pieces = || db.sql(&format!("SELECT count(*) {first}"));
    b.start();
    until("the pieces to be joined", || pieces() == "1");
    b.stop();
    assert_eq!(stored(&db, &b), files(&b.dir().join("audit")));
    db.sql(&format!("DELETE {first}"));
    a.journal("events");
    assert!(is_mirrored(&a, &b));
    b.start();
    await_stored(&db, &b);
    b.stop();
    a.sp(&["audit", "verify"]).ok();
    b.owner(&["audit", "accept"]).ok().says("nothing to accept");

    let before = stored(&db, &b);
    fs::remove_dir_all(b.dir().join("audit")).unwrap();
    fs::rename(&copy, b.dir().join("audit")).unwrap();
    b.start();
    b.owner(&["unlock"]).exits(1).says("the home was rolled back");
    a.sp(&["cluster", "status"]).ok().says("the home was rolled back");
    b.agent().post("/forked").refused("vault_locked");
    b.stop();
    b.owner(&["backup"]).arg(b.scratch("backup")).exits(1).says("no backup was made");
    assert_eq!(stored(&db, &b), before);
    a.owner(&["cluster", "rm", "b"]).ok();
    let b = a.replica("b");
    b.start();
    a.unlock();
    b.agent().post("/anew").ok();
    assert_eq!(receiver.paths()[10..], ["/long", "/anew"]);
    assert!(recordings(&a).is_empty() && recordings(&b).is_empty());
}
