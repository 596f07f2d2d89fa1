//! The log against crashes and tampering, in more variations than whole processes could afford.

mod archiving;
mod frozen;
mod newest;
mod preallocation;
mod recovery;
mod rotation;
mod searching;
mod tampering;

use std::fs;
use std::path::PathBuf;

use sealpoint_core::limits::{MIB, SEGMENT_BYTES};
use sealpoint_core::record::{Entry, Event};
use sealpoint_core::time::Time;

use crate::row::{Header, Kind, Link, Row};
use crate::segment::Segment;
use crate::walk::Walk;
use crate::{AuditKeys, Expected, Fault, Item, Log, Reader, Report, verify};

fn keys() -> AuditKeys {
    AuditKeys::derive(&[7; 32])
}

fn entry(text: &str) -> Entry {
    Event::FailedUnlock { command: text.to_owned() }.into()
}

struct Folder {
    dir: PathBuf,
    _root: tempfile::TempDir,
}

impl Folder {
    fn empty() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { dir: root.path().join("audit"), _root: root }
    }

    /// A closed log with the signed entries `a`, `b` and `c`.
    fn signed() -> Self {
        Self::signed_by(&keys())
    }

    fn signed_by(keys: &AuditKeys) -> Self {
        let folder = Self::empty();
        let log = Log::create(&folder.dir, keys).unwrap();
        log.mark_revision(1).unwrap();
        ["a", "b", "c"].into_iter().for_each(|text| log.note(entry(text)));
        log.checkpoint(keys).unwrap();
        log.close();
        folder
    }

    fn open(&self) -> Log {
        Log::open(&self.dir, &keys().public()).unwrap()
    }

    /// Adds one unsigned entry and stops cleanly.
    fn add(&self, text: &str) {
        let log = self.open();
        log.note(entry(text));
        log.flush().unwrap();
        log.close();
    }

    /// Begins a segment, as a writer does once the last is full.
    fn roll(&self) {
        let last = *Segment::list(&self.dir).unwrap().last().unwrap();
        let walk = Walk::begin(&self.dir, last).unwrap().unwrap();
        let header = walk.header.clone();
        let (mut link, mut lines) = (walk.run(|_, _| {}).unwrap().link, Vec::new());
        let header = Header { time: Time::now(), previous: link.hash, accepts: None, ..header };
        link.extend(&mut lines, Kind::Segment, &crate::row::json(&header));
        fs::write(Segment(link.seq).path(&self.dir), lines).unwrap();
    }

    fn copy(&self) -> Self {
        let copy = Self::empty();
        self.copy_to(&copy);
        copy
    }

    fn copy_to(&self, other: &Self) {
        let _ = fs::remove_dir_all(&other.dir);
        fs::create_dir(&other.dir).unwrap();
        for file in fs::read_dir(&self.dir).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), other.dir.join(file.file_name())).unwrap();
        }
    }

    fn segments(&self) -> Vec<PathBuf> {
        Segment::list(&self.dir).unwrap().iter().map(|segment| segment.path(&self.dir)).collect()
    }

    fn first(&self) -> PathBuf {
        Segment(1).path(&self.dir)
    }

    fn head(&self) -> PathBuf {
        self.dir.join("head.json")
    }

    fn lines(&self) -> Vec<String> {
        fs::read_to_string(self.first()).unwrap().split_inclusive('\n').map(Into::into).collect()
    }

    fn edit(&self, edit: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.lines();
        edit(&mut lines);
        fs::write(self.first(), lines.concat()).unwrap();
    }

    fn report(&self) -> Report {
        self.report_against(&Expected::default())
    }

    fn report_against(&self, expected: &Expected) -> Report {
        verify(&self.dir, expected, |_, _| {}).unwrap()
    }

    #[track_caller]
    fn sound(&self) -> Report {
        let report = self.report();
        assert_eq!(report.fault, None);
        report
    }

    #[track_caller]
    fn fault(&self) -> Fault {
        self.report().fault.expect("a fault")
    }

    fn events(&self) -> Vec<Event> {
        let mut reader = Reader::new(&self.dir, keys());
        let event = |item| match item {
            Item::Entry { entry, .. } => match *entry {
                Entry::Event(record) => Some(record.event),
                _ => None,
            },
            _ => None,
        };
        std::iter::from_fn(|| reader.read().unwrap()).filter_map(event).collect()
    }

    /// The start of each readable [`entry`].
    fn texts(&self) -> Vec<String> {
        let text = |event| match event {
            Event::FailedUnlock { command } => Some(command.chars().take(8).collect()),
            _ => None,
        };
        self.events().into_iter().filter_map(text).collect()
    }
}

/// Writes enough for the next row to begin a new segment.
fn fill_segment(log: &Log) {
    for _ in 0..SEGMENT_BYTES / MIB * 3 / 4 {
        log.note(entry(&"x".repeat(MIB)));
        log.flush().unwrap();
    }
}

/// Numbers and hashes `lines` afresh, as anyone can.
fn rechain(lines: &mut Vec<String>) {
    let (mut link, mut bytes) = (Link::ORIGIN, Vec::new());
    for line in &*lines {
        let row = Row::parse(line.trim_end().as_bytes()).unwrap();
        link.extend(
            &mut bytes,
            row.kind.unwrap_or(Kind::Entry),
            str::from_utf8(row.payload).unwrap(),
        );
    }
    *lines = str::from_utf8(&bytes).unwrap().split_inclusive('\n').map(Into::into).collect();
}
