//! `sp cluster`, and what the owner's other commands do in a cluster.

use std::fs;
use std::path::Path;

use sealpoint_testkit::{Home, Postgres, Receiver, Run, SECRET, until};
use serde_json::Value;

fn states(home: &Home) -> Vec<String> {
    let status = home.sp(&["cluster", "status", "--json"]).ok().json();
    let state =
        |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["state"].as_str().unwrap());
    status["replicas"].as_array().unwrap().iter().map(state).collect()
}

#[test]
fn a_home_moves_in_whole_and_its_replicas_follow_every_change() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.agent().post("/on-files").ok();
    a.sp(&["cluster", "status"]).exits(1).says("sp cluster init");
    let export = a.owner(&["export"]).ok().stdout;

    // A database that can't be used changes nothing, and stops no daemon.
    let closed = Postgres::url_at(sealpoint_testkit::free_port());
    a.owner(&["cluster", "init", "--database", &closed]).exits(1);
    assert_eq!(a.state(), "open");
    a.join(&database.url());
    assert_eq!(a.owner(&["export"]).ok().stdout, export);
    a.owner(&["cluster", "init", "--database", &database.url()]).exits(1).says("a replica already");
    let other = Home::initialized();
    other
        .owner(&["cluster", "init", "--database", &database.url()])
        .exits(1)
        .says("holds a cluster");

    let b = a.replica("b");
    a.owner(&["cluster", "add", "c", "--out"]).arg(b.dir()).exits(1).says("not empty");
    a.owner(&["cluster", "add", "c", "--out"]).arg(a.passphrase_file()).exits(2).says("--out");
    a.owner(&["cluster", "add", "b", "--out"])
        .arg(a.scratch("again"))
        .exits(2)
        .says("replica b already");
    assert_eq!(states(&a), ["a stopped", "b stopped"]);

    // A change from a stopped replica, and changes that race.
    b.start();
    b.unlock();
    let mut agent = b.agent();
    a.set_secret("token", "sp-test-second-91c7e3b05a6d");
    agent.post("/second").ok();
    let sent = receiver.wait_for("/second");
    assert_eq!(sent.header("authorization"), Some("Bearer sp-test-second-91c7e3b05a6d"));
    a.start();
    let set =
        |(home, name): (&Home, &str)| home.owner(&["secret", "set", name]).stdin(SECRET).spawn();
    let racing = [(&a, "one"), (&b, "two"), (&a, "three"), (&b, "four")].map(set);
    racing.into_iter().for_each(|mut it| drop(it.wait().exits(0)));
    assert_eq!(b.owner(&["secret", "list", "--json"]).ok().json_lines().len(), 5);
    until("a to get the key", || states(&b) == ["a open", "b open"]);

    // A new data key reaches the other replica, which goes on under new audit keys.
    let new = a.scratch("new-passphrase");
    fs::write(&new, "nine rested herons leave the weir\n").unwrap();
    a.owner(&["passphrase", "--new-passphrase-file"]).arg(&new).ok();
    b.owner(&["secret", "list"]).exits(1).says("wrong passphrase");
    for home in [&a, &b] {
        fs::copy(&new, home.passphrase_file()).unwrap();
    }
    until("b to get the new key", || agent.post("/rekeyed").code().is_none());
    b.sp(&["audit", "verify"]).ok();

    a.owner(&["cluster", "rm", "a"]).exits(1).says("can't remove itself");
    a.owner(&["cluster", "rm", "b"]).ok();
    agent.post("/removed").refused("vault_locked");
    b.owner(&["unlock"]).exits(1).says("removed");
    b.sp(&["lock"]).exits(1).says("removed");
    b.sp(&["doctor"]).exits(1).says("was removed from its cluster");
    b.sp(&["cluster", "status"]).ok().says("was removed from its cluster");
    assert_eq!(states(&a), ["a open"]);
    assert_eq!(receiver.paths(), ["/on-files", "/second", "/rekeyed"]);
    a.row("events", |row| row["changes"][0] == "add replica a");
    a.row("activity", |row| row["target"] == "POST /on-files");
}

#[test]
fn the_frozen_replica_its_database_and_its_extract_still_open() {
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/cluster-1");
    let (database, b) = (Postgres::start(), Home::empty());
    let dump = fs::read_to_string(frozen.join("database.sql")).unwrap();
    database.sql(&format!("SET ROLE sp;\n{dump}"));
    Run::program("cp").arg("-R").arg(frozen.join("home")).arg(b.dir()).ok();
    let file = b.dir().join("replica.json");
    let moved =
        fs::read_to_string(&file).unwrap().replace(":5471/", &format!(":{}/", database.port));
    fs::write(file, moved).unwrap();

    b.unlock();
    assert_eq!(states(&b), ["a stopped", "b open"]);
    let calls = b.journal("activity");
    let calls: Vec<_> =
        calls.iter().map(|it| format!("{} {}", it["replica"], it["target"])).collect();
    assert_eq!(calls, [r#""b" "GET /from-b""#, r#""a" "GET /from-a""#]);
    b.sp(&["audit", "verify"]).ok();
    b.sp(&["audit", "verify"]).arg(frozen.join("extract")).ok();
}
