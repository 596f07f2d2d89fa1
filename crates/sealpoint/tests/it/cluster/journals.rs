//! Every reader of the log covers all replicas' chains, and says the same on each replica.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_audit::{AuditKeys, Item, Log, Reader};
use sealpoint_core::record::Event;
use sealpoint_core::secret::Passphrase;
use sealpoint_testkit::{Home, Postgres, Receiver, Served, until};
use sealpoint_vault::Sealed;
use serde_json::{Value, json};

use crate::long_log::segments;
use crate::passphrase::{adopt, changing};

fn read(home: &Home, args: &[&str]) -> Vec<Value> {
    let output = home.owner(&["journal", "--json"]).args(args).ok();
    assert_eq!(output.stderr, "");
    output.json_lines()
}

/// Such as `b /2`.
fn calls(rows: &[Value]) -> Vec<String> {
    let call = |row: &Value| {
        let path = row["target"].as_str()?.strip_prefix("POST ")?;
        Some(format!("{} {path}", row["replica"].as_str().unwrap_or("-")))
    };
    rows.iter().filter_map(call).collect()
}

fn lines(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The folder in `parent` that has the chain of the replica `name`.
fn chain(parent: &Path, name: &str) -> PathBuf {
    let mut all = fs::read_dir(parent.join("chains")).unwrap().map(|it| it.unwrap());
    let is_its = |it: &fs::DirEntry| it.file_name().to_str().unwrap().starts_with(name);
    all.find(is_its).unwrap().path()
}

fn keys(home: &Home) -> AuditKeys {
    let sealed = Sealed::read(&home.dir().join("vault")).unwrap();
    let passphrase = fs::read_to_string(home.passphrase_file()).unwrap();
    let key = sealed.unwrap_key(&Passphrase::new(passphrase.trim().into())).unwrap();
    sealpoint_store::audit_keys(&sealed.open(&key).unwrap()).unwrap()
}

#[test]
fn readers_merge_the_chains_and_resume_on_any_replica() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.agent().post("/0").ok();
    let feed = a.scratch("feed");
    a.owner(&["journal", "stream", "--out"]).arg(&feed).ok();
    assert!(lines(&feed).iter().all(|it| it.get("replica").or(it.get("cursor")).is_none()));

    a.join(&database.url());
    a.start();
    let follower = a.owner(&["journal", "activity", "--follow", "--json"]).spawn();
    until("the follower to begin", || follower.stdout().contains("/0"));
    let b = a.replica("b");
    let served = Served::locked(&b);
    a.unlock();
    let (mut on_a, mut on_b) = (a.agent(), b.agent());
    on_b.post("/1").ok();
    on_a.post("/2").ok();
    let last = on_b.post("/3").call_id().to_owned();

    let all = ["a /0", "b /1", "a /2", "b /3"];
    until("a chain that came later", || follower.stdout().contains("/3"));
    drop(follower);
    let rows = read(&a, &["activity"]);
    assert_eq!(calls(&rows), all);
    assert_eq!(read(&b, &["activity"]), rows);
    assert_eq!(calls(&read(&b, &["activity", "--last", "3"])), all[1..]);
    assert_eq!(read(&a, &["show", &last])[0]["replica"], "b");
    a.owner(&["journal", "activity"]).ok().says("REPLICA  TIME").says("\nb        ");
    let csv = a.owner(&["journal", "sessions", "--csv"]).ok().stdout;
    let ends: Vec<_> = csv.lines().map(|line| line.rsplit(',').next().unwrap()).collect();
    assert!(ends[0] == "replica" && ends.contains(&"a") && ends.contains(&"b"), "{csv}");
    assert_eq!(a.owner(&["rules", "suggest", "api", "--json"]).ok().json()["calls"], 4);
    let secrets = a.owner(&["secret", "list", "--json"]).ok();
    secrets.says(rows[3]["time"].as_str().unwrap());

    // A file from before the cluster goes on, through another replica and then through the first.
    let eve = served.login("eve", &["--role", "auditor"]);
    eve.sp(&["journal", "stream", "--out"]).arg(&feed).ok();
    let used = on_a.post("/4").call_id().to_owned();
    a.owner(&["journal", "stream", "--out"]).arg(&feed).ok();
    let (whole, written) = (read(&a, &["stream"]), lines(&feed));
    let hashes = |lines: &[Value]| {
        let mut hashes: Vec<_> = lines.iter().map(|it| it["hash"].to_string()).collect();
        hashes.sort();
        hashes
    };
    assert_eq!(calls(&written), ["- /0", "b /1", "a /2", "b /3", "a /4"]);
    assert!(hashes(&written).is_sorted_by(|earlier, later| earlier < later));
    let at = whole.iter().position(|it| it["target"] == "POST /2").unwrap();
    assert!(hashes(&whole[..at]).iter().all(|it| hashes(&written).contains(it)));
    let cursor = whole[at]["cursor"].as_str().unwrap();
    assert_eq!(calls(&read(&b, &["stream", "--after", cursor])), ["b /3", "a /4"]);
    let other = format!("{}0123456789abcdef", &cursor[..cursor.len() - 16]);
    b.owner(&["journal", "stream", "--after", &other]).exits(1).says("replica b has no row");
    b.owner(&["journal", "stream", "--after", "b:x"]).exits(2).says("`cursor`");
    // The open engine's own last use is older.
    let time = read(&b, &["show", &used])[0]["time"].take();
    let admin = served.login("ann", &["--role", "admin"]);
    admin.sp(&["secret", "list", "--json"]).ok().says(time.as_str().unwrap());

    // One replica's death ends only its own sessions, and is no gap.
    let before = read(&a, &["summary"])[0]["gaps"].take();
    let daemon = a.daemon();
    daemon.kill();
    daemon.wait_for_exit();
    let sessions = read(&a, &["sessions", "--last", "2"]);
    let ends: Vec<_> = sessions.iter().map(|it| [&it["replica"], &it["end_reason"]]).collect();
    assert_eq!(json!(ends), json!([["b", null], ["a", "daemon_stopped"]]));
    let summary = read(&a, &["summary"]).remove(0);
    assert_eq!((&summary["gaps"], &summary["sent"]), (&before, &json!(5)));
}

#[test]
fn extract_holds_every_chain_and_a_retired_key_ends_where_each_chain_says() {
    let (database, receiver) = (Postgres::start(), Receiver::http());
    let a = Home::open(&receiver);
    a.join(&database.url());
    let b = a.replica("b");
    a.start();
    b.start();
    a.unlock();
    b.agent().post("/1").ok();
    a.agent().post("/2").ok();
    b.stop();
    let old = keys(&a);
    changing(&a).ok();
    adopt(&a);
    adopt(&b);

    // The other chain is still under the old key.
    let out = a.scratch("extract");
    let made = a.owner(&["audit", "extract", "--json", "--out"]).arg(&out).ok().json();
    assert_eq!(calls(&lines(&out.join("rows.jsonl"))), ["b /1", "a /2"]);
    let key = made["key"].as_str().unwrap();
    a.sp(&["audit", "verify", "--key", key]).arg(&out).ok().says("The chain of b");
    let check = |key: &str| a.sp(&["audit", "verify", "--key", key]).arg(&out);
    check(&old.public().fingerprint().to_string()).ok();
    check(&"0".repeat(64)).exits(1);
    let part = chain(&out, "b");
    let id = part.file_name().unwrap().to_str().unwrap();
    for (file, from, to) in [
        (out.join("rows.jsonl"), r#""replica":"b""#, r#""replica":"a""#),
        (part.join("rows.jsonl"), "POST /1", "POST /9"),
        (part.join("extract.json"), "first_row", "first"),
        (out.join("extract.json"), id, "b.00000000"),
    ] {
        let whole = fs::read_to_string(&file).unwrap();
        fs::write(&file, whole.replacen(from, to, 1)).unwrap();
        check(key).exits(1).says("FAILED");
        fs::write(&file, whole).unwrap();
    }
    fs::remove_dir_all(&part).unwrap();
    check(key).exits(1).says("is missing");

    // Whoever has the old key goes on with it, past the row at which that chain changes keys.
    let (log, forged) = (b.dir().join("audit"), b.scratch("forged"));
    let copy = |file: &Path| fs::copy(file, forged.join(file.file_name().unwrap())).unwrap();
    fs::create_dir(&forged).unwrap();
    fs::read_dir(&log).unwrap().for_each(|file| _ = copy(&file.unwrap().path()));
    let writer = Log::open(&forged, &old.public()).unwrap();
    for _ in 0..20 {
        writer.note_with(&old, Event::FailedUnlock { command: "forged".into() }.into());
    }
    writer.checkpoint(&old).unwrap();
    writer.close();
    b.owner(&["audit", "checkpoint"]).ok();
    let rotated = segments(&log).pop().unwrap();
    let first: u64 = rotated.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let told = b.owner(&["journal", "events", "--json", "--archive"]).arg(&forged).ok();
    let rows = told.says("the log of replica b fails verification").json_lines();
    let late: Vec<_> = rows.iter().filter(|it| it["seq"].as_u64().unwrap() >= first).collect();
    assert!(!late.is_empty() && late.iter().all(|it| it["keyless"] == true), "{late:?}");
    copy(&rotated);
    let mut reader = Reader::new(&forged, keys(&b));
    for item in std::iter::from_fn(|| reader.read().unwrap()) {
        if let Item::Entry { seq, entry, keyless, .. } = item
            && format!("{entry:?}").contains("forged")
        {
            assert_eq!(keyless, seq >= first, "row {seq}");
        }
    }

    a.stop();
    database.stop();
    fs::remove_dir_all(chain(a.dir(), "b")).unwrap();
    a.owner(&["journal", "activity"]).ok().says("lacks the log of replica b").says("/2");
}
