//! The log's verifier, reader and journals: no change to a signed row passes, and no entry is made up.
//!
//! The input is a flag and the frozen sample's four files, each after a byte 0x1e. With the flag `c`
//! the rows' hashes are chained anew, as anyone can do without a key.

#![cfg_attr(feature = "engine", no_main)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sealpoint_audit::journal::{Activity, Events, Journal, Sessions, Unfinished};
use sealpoint_audit::{AuditKeys, Checkpoint, Expected, Item, Reader, verify};
use sealpoint_core::record::Entry;
use sha2::{Digest, Sha256};

const FILES: [&str; 4] =
    ["0000000000000001.log", "0000000000000026.log", "0000000000000030.log", "head.json"];

struct Sample {
    expected: Expected,
    /// The segments, up to the row that the checkpoint names.
    signed: Vec<Vec<u8>>,
    entries: BTreeMap<u64, Entry>,
    scratch: PathBuf,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/audit/samples/format-1");
    let checkpoint = Checkpoint::newest(&dir).expect("the sample's checkpoint");
    let read = |name: &&str| std::fs::read(dir.join(name)).expect("the sample");
    let mut signed: Vec<_> = FILES[..3].iter().map(read).collect();
    let rows = signed[2].split_inclusive(|byte| *byte == b'\n');
    signed[2] = rows.take(checkpoint.rows as usize - 29).collect::<Vec<_>>().concat();
    let scratch = std::env::temp_dir().join(format!("sp-fuzz-log-{}", std::process::id()));
    std::fs::create_dir(&scratch).expect("a scratch folder");
    let key = Some(keys().public().fingerprint());
    let entries = items(&dir).filter_map(entry).collect();
    Sample {
        expected: Expected { key, checkpoint: Some(checkpoint), from: None },
        signed,
        entries,
        scratch,
    }
});

fuzz_target!(|data: &[u8]| {
    let mut parts = data.split(|byte| *byte == 0x1e);
    let chain = parts.next() == Some(b"c");
    let mut files = FILES.map(|_| parts.next().unwrap_or_default().to_vec());
    if chain {
        files[..3].iter_mut().for_each(|segment| rechain(segment));
    }
    let dir = &SAMPLE.scratch;
    for (name, bytes) in FILES.iter().zip(&files) {
        let _ = std::fs::remove_file(dir.join(name));
        if !bytes.is_empty() {
            std::fs::write(dir.join(name), bytes).expect("a scratch file");
        }
    }

    if let Ok(report) = verify(dir, &SAMPLE.expected, |_, _| ()) {
        assert_eq!(report.ok, report.fault.is_none());
        let intact = files[..2] == SAMPLE.signed[..2] && files[2].starts_with(&SAMPLE.signed[2]);
        assert!(intact || !report.ok, "a changed log verified");
    }
    let read: Vec<_> = items(dir).collect();
    for (seq, entry) in read.iter().cloned().filter_map(entry) {
        assert_eq!(SAMPLE.entries.get(&seq), Some(&entry), "an entry was made up, or moved");
    }
    journal::<Activity>(&read);
    journal::<Sessions>(&read);
    journal::<Events>(&read);
});

fn keys() -> AuditKeys {
    AuditKeys::derive(&[7; 32])
}

fn items(dir: &Path) -> impl Iterator<Item = Item> + use<> {
    let mut reader = Reader::new(dir, keys());
    std::iter::from_fn(move || reader.read().ok().flatten())
}

fn entry(item: Item) -> Option<(u64, Entry)> {
    match item {
        Item::Entry { seq, entry, .. } => Some((seq, *entry)),
        _ => None,
    }
}

fn journal<J: Journal>(items: &[Item]) {
    let mut journal = J::default();
    items.iter().for_each(|item| journal.feed(item.clone()));
    let rows = std::iter::from_fn(|| journal.pop(Unfinished::Done)).take(items.len() + 1);
    let printed = rows.map(|row| serde_json::to_string(&row).expect("a row is JSON"));
    assert!(printed.count() <= items.len(), "a journal has no more rows than its log");
}

/// Gives each row the hash that follows from the one before, starting from the header's `previous`.
fn rechain(segment: &mut [u8]) {
    let header = segment.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let header = String::from_utf8_lossy(header);
    let Some((_, named)) = header.split_once(r#""previous":""#) else { return };
    let mut previous: Vec<u8> = named.bytes().take(64).collect();
    for row in segment.split_mut(|byte| *byte == b'\n') {
        let Some((hash, rest)) = row.split_at_mut_checked(64) else { continue };
        let digest = Sha256::new().chain_update(&previous).chain_update(rest).finalize();
        previous = hex::encode(digest).into_bytes();
        hash.copy_from_slice(&previous);
    }
}

#[cfg(not(feature = "engine"))]
fn main() {
    eprintln!("Run this with scripts/fuzz.");
}
