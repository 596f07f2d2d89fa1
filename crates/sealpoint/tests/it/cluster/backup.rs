//! A cluster's backup, which leads out to files and from there into another database.

use std::fs;
use std::path::Path;

use sealpoint_testkit::{Home, Postgres, Receiver};

use super::verify::{kept_checkpoint, mirror, verified};

/// Gives the vault new keys, and keeps the passphrase.
fn rekey(home: &Home) {
    home.owner(&["passphrase", "--new-recovery-code"]).ok();
}

#[test]
fn a_backup_leads_out_to_files_and_into_another_database_with_every_chain() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.agent().post("/on-files").ok();
    a.join(&database.url());
    let b = a.replica("b");
    let (file, late) = (b.scratch("backup"), b.scratch("late"));
    let of_b = kept_checkpoint(&b);

    // All this happens while b is stopped.
    a.set_secret("later", "sp-test-later-5b1d7e90c4a2");
    rekey(&a);
    let of_a = kept_checkpoint(&a);
    assert_eq!(verified(&b), ["b", "a"]);

    database.stop();
    b.owner(&["backup"]).arg(&late).exits(1).says("--without-database");
    assert!(!late.exists());
    database.resume();
    let written = b.owner(&["backup", "--json"]).arg(&file).ok().json();
    assert_eq!((written["chains"].as_u64(), written["secrets"].as_u64()), (Some(2), Some(2)));
    assert!(fs::read(&file).unwrap().starts_with(b"sealpoint-backup 2\n"));
    database.stop();
    a.owner(&["backup", "--without-database"]).arg(&late).ok().says("2 audit chains");

    let restored = b.owner(&["restore", "--force", "--json"]).arg(&file).ok().json();
    assert!(restored["accepted_break"].is_null(), "{restored}");
    let aside = Path::new(restored["set_aside"].as_str().unwrap());
    for name in ["replica.json", "published", "locks"] {
        assert!(aside.join(name).exists() && !b.dir().join(name).exists(), "{name}");
    }
    assert_eq!(verified(&b), ["b", "a"]);
    let (chain, away) = (mirror(&b, "a"), b.scratch("away"));
    fs::rename(&chain, &away).unwrap();
    b.sp(&["audit", "verify"]).exits(1).says("replica a in this home: it is missing");
    fs::rename(&away, &chain).unwrap();

    // It is an ordinary home now.
    rekey(&b);
    b.owner(&["backup", "--force"]).arg(&file).ok();
    a.owner(&["restore", "--force"]).arg(&file).ok().says("other replicas go on");
    assert_eq!(verified(&a), ["b", "a"]);

    database.resume();
    database.sql("DROP SCHEMA sealpoint CASCADE");
    a.owner(&["cluster", "init", "--name", "new", "--database", &database.url()]).ok();
    let c = a.replica("c");
    assert_eq!(verified(&c), ["c", "a", "new"]);
    for kept in [of_a, of_b] {
        c.sp(&["audit", "verify", "--checkpoint"]).arg(kept).ok();
    }
    let rows = c.journal("activity");
    assert_eq!((rows.len(), &rows[0]["target"]), (1, &"POST /on-files".into()));
    assert_eq!(rows[0]["keyless"], false);
}

#[test]
fn the_frozen_backup_of_a_cluster_still_restores_and_a_lost_chain_can_be_accepted() {
    let home = Home::empty();
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/backup-2");
    home.owner(&["restore"]).arg(frozen).ok().says("1 secret, 0 actions, 3 audit chains");
    assert_eq!(verified(&home), ["b", "a", "c"]);
    assert!(home.journal("events").iter().any(|row| row["kind"] == "init"));

    fs::remove_dir_all(mirror(&home, "c")).unwrap();
    home.sp(&["audit", "verify"]).exits(1).says("removed replica c");
    home.owner(&["audit", "accept"]).ok().says("removed replica c");
    assert_eq!(verified(&home), ["b", "a"]);
    home.unlock();
}
