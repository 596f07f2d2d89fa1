//! `sp audit verify`, `checkpoint` and `accept` in a cluster.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use sealpoint_testkit::{Home, Postgres, Receiver};
use serde_json::Value;

/// The names of the chains, once all have verified.
#[track_caller]
pub fn verified(home: &Home) -> Vec<String> {
    let report = home.sp(&["audit", "verify", "--json"]).ok().json();
    let name = |chain: &Value| chain["replica"].as_str().unwrap().to_owned();
    report["chains"].as_array().unwrap().iter().map(name).collect()
}

pub fn mirror(home: &Home, name: &str) -> PathBuf {
    let mut all = fs::read_dir(home.dir().join("chains")).unwrap().map(|it| it.unwrap().path());
    all.find(|path| path.file_stem().unwrap() == name).unwrap()
}

pub fn kept_checkpoint(home: &Home) -> PathBuf {
    let file = home.scratch("checkpoint");
    fs::write(&file, home.owner(&["audit", "checkpoint"]).ok().stdout).unwrap();
    file
}

#[test]
fn every_chain_is_checked_against_the_vault_the_database_and_the_home() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.join(&database.url());
    let (b, c) = (a.replica("b"), a.replica("c"));
    assert_eq!(verified(&c), ["c", "a", "b"]);
    let keep = |suffix: &str| {
        database.sql(&format!(
            "CREATE TABLE pieces_{suffix} AS TABLE sealpoint.pieces;
             CREATE TABLE chains_{suffix} AS TABLE sealpoint.chains"
        ))
    };
    let put_back = |suffix: &str, name: &str| {
        for table in ["pieces", "chains"] {
            database.sql(&format!(
                "DELETE FROM sealpoint.{table} WHERE replica LIKE '{name}.%';
                 INSERT INTO sealpoint.{table} SELECT * FROM {table}_{suffix} WHERE replica LIKE '{name}.%'"
            ));
        }
    };
    keep("early");

    // No false alarm while rows are on their way.
    a.start();
    b.start();
    a.unlock();
    let is_busy = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let (mut agent, is_busy) = (b.agent(), &is_busy);
        agent.post("/first").ok();
        scope.spawn(move || {
            while is_busy.load(Ordering::SeqCst) {
                agent.post("/busy").ok();
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let found = [&a, &b, &c].map(|home| home.sp(&["audit", "verify"]).output());
        is_busy.store(false, Ordering::SeqCst);
        found.into_iter().for_each(|output| drop(output.exits(0)));
    });
    let kept = kept_checkpoint(&b);
    a.sp(&["audit", "verify", "--checkpoint"]).arg(&kept).ok();
    a.stop();
    b.stop();
    assert_eq!(verified(&a), ["a", "b", "c"]);
    keep("late");

    // A whole older copy shows against the mirror, and without one against the checkpoint.
    put_back("early", "b");
    a.sp(&["audit", "verify"]).exits(1).says("replica b in the database").says("already seen");
    fs::remove_dir_all(mirror(&c, "b")).unwrap();
    c.sp(&["audit", "verify", "--checkpoint"])
        .arg(&kept)
        .exits(1)
        .says("replica b")
        .says("cut off");
    put_back("late", "b");

    // A log that is lost goes on from the database's copy, with its rows and its id.
    fs::remove_dir_all(b.dir().join("audit")).unwrap();
    b.start();
    assert_eq!(b.state(), "quarantined");
    b.owner(&["audit", "accept"]).ok().says("database's copy");
    b.start();
    b.unlock();
    b.agent().post("/after").ok();
    b.stop();
    assert!(b.journal("activity").iter().any(|row| row["target"] == "POST /first"));
    a.sp(&["audit", "verify", "--checkpoint"]).arg(&kept).ok().says("accepted break at row");
    assert_eq!(verified(&b), ["b", "a", "c"]);

    // With that copy lost too, the chain is missed until it begins anew under another id.
    let lose = |name: &str| {
        for table in ["pieces", "chains"] {
            database.sql(&format!("DELETE FROM sealpoint.{table} WHERE replica LIKE '{name}.%'"));
        }
    };
    lose("c");
    let report = a.sp(&["audit", "verify", "--json"]).exits(1).json();
    assert_eq!(report["fault"]["reason"], "the chain of replica c in the database: it is missing");
    for lost in [c.dir().join("audit"), mirror(&a, "c"), mirror(&b, "c")] {
        fs::remove_dir_all(lost).unwrap();
    }
    c.owner(&["audit", "accept"]).ok().says("Accepted");
    [&a, &b, &c].into_iter().for_each(|home| drop(verified(home)));

    // A removed replica's chain must keep its pinned row. A mirror that has it puts it back.
    a.owner(&["cluster", "rm", "b"]).ok();
    put_back("late", "b");
    a.sp(&["audit", "verify"]).exits(1).says("removed replica b").says("pinned row");
    a.owner(&["audit", "accept"]).ok().says("chain of b");
    assert_eq!(verified(&a), ["a", "b", "c"]);

    database.stop();
    a.sp(&["audit", "verify"]).exits(2).says("only this home's copies");
}
