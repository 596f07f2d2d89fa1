//! What must hold of a home after any fault, and of the calls that left it.

use std::collections::{HashMap, HashSet};
use std::fs;

use sealpoint_audit::{Expected, Item, Reader, verify};
use sealpoint_core::record::Event;
use sealpoint_os::lock::WriterLock;
use sealpoint_store::Store;
use sealpoint_testkit::{Request, SECRET};
use serde_json::{Value, json};

use super::day::{Call, Day, Told};
use super::disk::Image;
use super::sample::{FIRST_SEGMENT, NEW_SECRET, Past, token};

/// What one state of the disk says of a day's calls.
pub struct Record {
    state: &'static str,
    /// How many calls had been made by then.
    calls: usize,
    /// The targets that may have been reached.
    allowed: HashSet<String>,
}

/// Judges every state in which a power cut could leave the day's home now.
pub fn power_cut(day: &Day) -> Vec<Record> {
    let judge = |(state, image)| {
        let rows = reopen(day, state, &image);
        let unsent: HashSet<_> =
            rows.iter().filter(|row| row["executed"] == "no").map(|row| &row["call_id"]).collect();
        let allowed = (rows.iter())
            .filter(|row| row["decision"] == "allowed" && !unsent.contains(&row["call_id"]))
            .map(|row| row["target"].as_str().unwrap().to_owned());
        Record { state, calls: day.calls.len(), allowed: allowed.collect() }
    };
    day.disk.images().into_iter().map(judge).collect()
}

/// After a clean stop, each call has its row or is counted as lost.
pub fn nothing_is_missed_silently(day: &Day) {
    let rows = reopen(day, "after a stop", &Image::of(day.home.dir()));
    let recorded = rows.iter().filter(|row| row["type"] == "call").count() as u64;
    let lost: u64 = rows.iter().filter_map(|row| row["count"].as_u64()).sum();
    assert!(recorded + lost >= day.calls.len() as u64, "{recorded} calls recorded, {lost} lost");
}

/// Opens a copy of `image` as an unlock does, and returns its entries.
fn reopen(day: &Day, state: &str, image: &Image) -> Vec<Value> {
    let dir = day.home.scratch("image");
    let _ = fs::remove_dir_all(&dir);
    image.write(&dir);
    let verified = || {
        let report = verify(&dir.join("audit"), &Expected::default(), |_, _| {}).unwrap();
        assert_eq!(report.fault, None, "{state}");
        report
    };
    verified();

    let (vault, new_key) = day.sample.open(&dir);
    let changed = token(&vault) == NEW_SECRET;
    assert!(changed || token(&vault) == SECRET, "{state}: the secret is lost");

    let home = sealpoint_store::Home::resolve(Some(dir.clone())).unwrap();
    let mut store = Store::open(&home, WriterLock::try_take(&dir).unwrap().unwrap()).unwrap();
    let unsealed = store.unseal(new_key.as_ref().unwrap_or(&day.sample.key));
    unsealed.unwrap_or_else(|error| panic!("{state}: {error}"));
    store.log().note(Event::Stop.into());
    store.close();
    let report = verified();
    if day.unlocked == Told::Yes && !day.stopped {
        assert!(report.unclean_stop_count > 0, "{state}: the crash doesn't show");
    }

    if day.sample.past == Past::Filled {
        // Megabytes of padding, and none of the day's rows.
        fs::remove_file(dir.join(FIRST_SEGMENT)).unwrap();
    }
    let mut reader = Reader::new(&dir.join("audit"), sealpoint_store::audit_keys(&vault).unwrap());
    let mut rows = Vec::new();
    while let Some(item) = reader.read().unwrap() {
        match item {
            Item::Entry { entry, .. } => rows.push(json!(entry)),
            Item::NewWriter => {}
            Item::Unreadable => panic!("{state}: a row can't be read"),
        }
    }

    // The sample's own changes end at revision 4.
    let later = rows.iter().filter(|row| row["revision"].as_u64() > Some(4));
    let logged: Vec<_> = later.map(|row| row["changes"][0].as_str().unwrap()).collect();
    for (change, told, made) in
        [("secret", day.changed, changed), ("passphrase", day.rekeyed, new_key.is_some())]
    {
        let truth = if made { Told::Yes } else { Told::No };
        assert!([truth, Told::Unknown].contains(&told), "{state}: the {change}, told {told:?}");
        let in_log = logged.iter().any(|words| words.contains(change));
        assert_eq!(in_log, made, "{state}: the row for the new {change}");
    }
    let unlock_logged = rows.iter().any(|row| row["kind"] == "unlock");
    assert!(unlock_logged || day.unlocked != Told::Yes, "{state}: the unlock has no row");
    rows
}

/// Compares a day's calls with all that the receiver got.
pub fn arrivals(calls: &[Call], records: &[Record], arrived: &HashMap<String, Vec<Request>>) {
    for (number, call) in calls.iter().enumerate() {
        let requests = arrived.get(&call.path).map_or(&[][..], Vec::as_slice);
        let expected = match call.executed.as_str() {
            "no" => 0..=0,
            "yes" => 1..=1,
            _ => 0..=1,
        };
        let (times, told) = (requests.len(), &call.executed);
        assert!(expected.contains(&times), "call {number}, executed {told}, came {times} times");
        let Some(request) = requests.first() else { continue };
        if request.complete {
            let bearer = format!("Bearer {}", call.token);
            assert_eq!(request.header("authorization"), Some(&*bearer), "call {number}");
        }
        for record in records.iter().filter(|record| number < record.calls) {
            let recorded = record.allowed.contains(&format!("POST {}", call.path));
            assert!(recorded, "{}: call {number} arrived and has no row", record.state);
        }
    }
}
