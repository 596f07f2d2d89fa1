//! The prefilter and the index change how long a search takes, and never what it finds or warns of.

use std::cell::{Cell, RefCell};

use proptest::prelude::*;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::secret::JournalKey;
use serde_json::{Value, json};

use super::newest::{history, record, whole};
use super::*;
use crate::journal::index::{self, Query, Stamp};
use crate::journal::{
    Activity, Chain, Chains, Choice, Events, Journal, Merged, Prefilter, Sessions, Which,
};
use crate::reader::SegmentReader;
use crate::reading::{Asker, Files, Question, Said};
use crate::recordings::Recordings;

#[derive(Default, Debug, PartialEq)]
struct Found {
    rows: Vec<Value>,
    warnings: Vec<String>,
}

struct Searcher<'a> {
    found: RefCell<Found>,
    /// Runs whenever the search asks for the key: once it has listed the segments, and once it has verified them.
    meanwhile: &'a dyn Fn(),
}

impl Asker for Searcher<'_> {
    fn key(&self) -> Result<JournalKey, OpError> {
        (self.meanwhile)();
        Ok(keys().journal_key())
    }

    fn is_paused(&self) -> Result<bool, OpError> {
        Ok(false)
    }

    fn limits(&self) -> Result<Vec<LimitState>, OpError> {
        Ok(Vec::new())
    }

    fn tell(&self, said: Said) -> Result<(), OpError> {
        match said {
            Said::Row(row) => self.found.borrow_mut().rows.push(row),
            Said::Warning(warning) => self.found.borrow_mut().warnings.push(warning),
            _ => {}
        }
        Ok(())
    }
}

fn choice(mut fields: Value) -> Choice {
    fields["refused"] = json!(fields["refused"] == true);
    serde_json::from_value(fields).unwrap()
}

impl Folder {
    fn index(&self) -> PathBuf {
        self.dir.with_file_name("index").join("own")
    }

    fn search(&self, journal: Which, filters: &Value, last: Option<u32>) -> Found {
        self.search_while(journal, filters, last, &|| {})
    }

    fn search_while(
        &self,
        journal: Which,
        filters: &Value,
        last: Option<u32>,
        meanwhile: &dyn Fn(),
    ) -> Found {
        let beside = |name| self.dir.with_file_name(name);
        let chains = &|| Chains::list(&self.dir, &beside("chains"), Default::default(), false);
        let (recordings, indexes) = (beside("recordings"), beside("index"));
        let files = Files { chains, recordings, indexes, archive: None, pid_file: None };
        let question =
            Question::Rows { journal, choice: choice(filters.clone()), last, follow: false };
        let searcher = Searcher { found: RefCell::default(), meanwhile };
        question.answer(&files, &searcher).unwrap();
        searcher.found.into_inner()
    }

    /// As someone could who has the disk and no key.
    fn forge_stamps(&self) {
        let mut entries = index::load(&self.index(), &keys().journal_key());
        for (entry, segment) in entries.iter_mut().zip(Segment::list(&self.dir).unwrap()) {
            entry.stamp = Stamp::of(&self.dir, segment).unwrap();
        }
        index::save(&self.index(), &keys().journal_key(), &entries).unwrap();
    }
}

/// Compares each search with the same filters on every row of the journal.
#[track_caller]
fn searches_agree<J: Journal>(folder: &Folder, journal: Which, filters: &[Value]) -> usize {
    let (all, chain) = (whole::<J>(folder, false), Chain::plain(&folder.dir));
    let recordings = Recordings::new(folder.dir.with_file_name("recordings"));
    let mut found = 0;
    for filter in filters {
        let choice = choice(filter.clone());
        let rows = all.iter().filter(|row| choice.admits(&chain, *row, &recordings));
        let expected = Found { rows: rows.map(|row| json!(row)).collect(), warnings: Vec::new() };
        assert_eq!(folder.search(journal, filter, None), expected, "{filter}");
        let newest = &expected.rows[expected.rows.len().saturating_sub(2)..];
        assert_eq!(folder.search(journal, filter, Some(2)).rows, newest, "{filter}");
        found += usize::from(!expected.rows.is_empty());
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn search_finds_the_same_rows_with_and_without_the_index(
        steps in prop::collection::vec((0..10_u8, 0..60_usize), 70),
    ) {
        let folder = history(&steps);
        let times: Vec<_> = whole::<Activity>(&folder, false).iter().map(|row| row.call.time).collect();
        let (early, late) = (times[times.len() / 3], times[times.len() / 2]);
        let filters = [
            json!({"action": "a1"}),
            json!({}),
            json!({"session": "s-2", "refused": true}),
            json!({"since": early, "until": late}),
            json!({"until": early}),
            json!({"grep": "C-1"}),
            json!({"grep": "status-2"}),
            json!({"grep": "unknown"}),
        ];
        searches_agree::<Activity>(&folder, Which::Activity, &filters);
        searches_agree::<Sessions>(&folder, Which::Sessions, &filters[1..5]);
        searches_agree::<Events>(&folder, Which::Events, &filters[3..4]);
        let indexed = index::load(&folder.index(), &keys().journal_key()).len();
        prop_assert_eq!(indexed, folder.segments().len() - 1);
    }
}

fn call(number: usize, action: &str, body: &str) -> Entry {
    let fields = json!({"call_id": format!("c-{number}"), "session_id": format!("s-{action}"), "tool": "t",
        "action": action, "digest": "", "decision": "allowed", "secrets": [], "duration_ms": 0,
        "request": {"body": body}});
    record("call", fields)
}

fn outcome(number: usize, reason: &str) -> Entry {
    let fields = json!({"call_id": format!("c-{number}"), "executed": "yes", "status": 418,
        "duration_ms": 0, "reason": reason});
    record("outcome", fields)
}

#[test]
fn text_is_found_however_its_entry_spells_it() {
    let spelled = [
        ("Été à", "?q=%C3%A9t%C3%A9+%C3%A0"),
        ("a/é🙂\"", r#"{"p":"a\/\u00e9\ud83d\ude42\"\u12"#),
        ("say \"hi\"\n", "say \"hi\"\n"),
        ("two words", "two+words"),
        ("kelvin", "\u{212a}ELVIN"),
        ("οδος", "ΟΔΟΣ"),
        ("dir\\", "dir\\"),
        ("%5cx", "\\x"),
        ("x y", r"x\u0025\u00320y"),
    ];
    let folder = Folder::signed();
    let log = folder.open();
    for (number, (_, text)) in spelled.into_iter().enumerate() {
        let (first, second) = (2 * number, 2 * number + 1);
        let entries = [
            call(first, "a", text),
            call(second, "a", ""),
            outcome(first, ""),
            outcome(second, text),
        ];
        entries.into_iter().for_each(|entry| log.note(entry));
    }
    log.close();
    // The last two are in no entry: a row's `outcome` is worked out.
    let texts = spelled.into_iter().map(|(text, _)| text).chain(["418", "error", "rro"]);
    let filters: Vec<_> = texts.map(|text| json!({"grep": text})).collect();
    assert_eq!(searches_agree::<Activity>(&folder, Which::Activity, &filters), filters.len());
}

/// The calls on `a`, `b` and `c` are in the first three of five segments.
fn indexed() -> Folder {
    let folder = Folder::signed();
    for entries in [
        vec![call(0, "a", "")],
        vec![call(1, "b", ""), outcome(1, ""), call(2, "b", ""), outcome(2, "")],
        vec![call(3, "c", ""), outcome(3, "")],
        vec![entry("fourth")],
    ] {
        let log = folder.open();
        entries.into_iter().for_each(|entry| log.note(entry));
        log.close();
        folder.roll();
    }
    folder.open().checkpoint(&keys()).unwrap();
    assert_eq!(folder.search(Which::Activity, &json!({}), None).rows.len(), 4);
    folder
}

#[test]
fn change_to_an_indexed_segment_is_noticed_and_a_forged_stamp_hides_none_in_a_segment_that_is_read()
{
    let folder = indexed();
    let warnings =
        |action: &str| folder.search(Which::Activity, &json!({"action": action}), None).warnings;
    assert_eq!(warnings("c"), [""; 0]);
    let second = &folder.segments()[1];
    let text = fs::read_to_string(second).unwrap();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    fs::write(second, lines[..lines.len() - 2].concat()).unwrap();
    let stored = fs::read(folder.index()).unwrap();
    for _ in 0..2 {
        assert!(warnings("c")[0].contains("fails verification"));
    }
    assert_eq!(fs::read(folder.index()).unwrap(), stored);

    folder.forge_stamps();
    assert!(warnings("b")[0].contains("fails verification"));
    // That segment is not read, and the answer is that of the log as it was verified.
    assert_eq!(warnings("c"), [""; 0]);
}

#[test]
fn segment_that_is_hidden_or_swapped_around_its_verification_is_not_indexed_as_empty() {
    for is_swapped in [false, true] {
        let folder = indexed();
        fs::remove_file(folder.index()).unwrap();
        let second = &folder.segments()[1];
        let whole = fs::read_to_string(second).unwrap();
        let spoil = || match is_swapped {
            true => fs::write(second, whole.split_inclusive('\n').next().unwrap()).unwrap(),
            false => fs::remove_file(second).unwrap(),
        };
        spoil();
        let asked = Cell::new(0);
        let meanwhile = || match asked.replace(asked.get() + 1) {
            0 => fs::write(second, &whole).unwrap(),
            _ => spoil(),
        };
        assert_eq!(
            folder.search_while(Which::Activity, &json!({}), None, &meanwhile).rows.len(),
            2
        );
        if is_swapped {
            folder.forge_stamps();
        }
        let found = folder.search(Which::Activity, &json!({"action": "b"}), None);
        assert_eq!(found.warnings.len(), 1, "{is_swapped}");
    }
}

#[test]
fn overlong_segment_is_read_in_parts_and_closed_at_its_end() {
    let folder = indexed();
    let second = &folder.segments()[1];
    let text = fs::read_to_string(second).unwrap();
    let (header, rest) = text.split_once('\n').unwrap();
    fs::write(second, [header, rest].join(&"\n".repeat(70_001))).unwrap();
    let (all, recordings) = (Choice::default(), Recordings::new("unused".into()));
    let filter = Prefilter::new(Which::Activity, &all, &Chain::plain(&folder.dir), &recordings);
    let segment = Segment::list(&folder.dir).unwrap()[1];
    let mut reader = SegmentReader::open(&folder.dir, &[], segment, &keys().journal_key()).unwrap();
    assert_eq!(filter.read(&mut reader, &mut Default::default()).unwrap().len(), 32_768);
    let is_open = || {
        let mut files = fs::read_dir("/proc/self/fd").unwrap().flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|path| path == *second))
    };
    while !reader.has_ended() {
        assert!(is_open());
        filter.read(&mut reader, &mut Default::default()).unwrap();
    }
    assert!(!is_open());
    for last in [None, Some(9)] {
        let found = folder.search(Which::Activity, &json!({"action": "b"}), last);
        assert_eq!(found.rows.len(), 2);
        assert!(found.warnings[1].starts_with("70000 rows are left out"));
    }
}

#[test]
fn chain_without_a_match_is_read_only_as_far_back_as_the_page_reaches() {
    let (older, newer) = (indexed(), Folder::signed());
    let log = newer.open();
    [call(0, "d", ""), outcome(0, "")].into_iter().for_each(|entry| log.note(entry));
    log.close();
    let chains = [Chain::plain(&older.dir), Chain::plain(&newer.dir)];
    let (choice, recordings) = (choice(json!({"action": "d"})), Recordings::new("unused".into()));
    let mut all = Merged::<Activity>::new(&chains, &keys().journal_key(), |_| Vec::new()).unwrap();
    let page = all.search(
        1,
        |chain| Prefilter::new(Which::Activity, &choice, chain, &recordings),
        |chain, row| choice.admits(chain, row, &recordings),
        |_, _| {},
    );
    assert_eq!(page.unwrap()[0].chain.dir, newer.dir);
    assert_eq!(all.reach()[0], Segment::list(&older.dir).unwrap().last().map(|newest| newest.0));
}

#[test]
fn removal_of_an_indexed_segment_is_noticed() {
    for gone in 0..4 {
        let folder = indexed();
        fs::remove_file(&folder.segments()[gone]).unwrap();
        let found = folder.search(Which::Activity, &json!({"action": "none"}), None);
        assert!(found.warnings[0].contains("fails verification"), "{gone}");
    }
}

#[test]
fn index_shows_only_how_many_segments_it_has_and_any_change_discards_it() {
    let folder = indexed();
    let stored = fs::read(folder.index()).unwrap();
    assert_eq!(stored.len(), "sealpoint index 1\n".len() + 24 + 4 * 1144 + 16);
    assert_eq!(index::load(&folder.index(), &AuditKeys::derive(&[8; 32]).journal_key()), []);
    let expected = folder.search(Which::Activity, &json!({"action": "b"}), None);
    for place in [16, 30, 1500, stored.len() - 1] {
        let mut changed = stored.clone();
        changed[place] ^= 1;
        fs::write(folder.index(), changed).unwrap();
        assert_eq!(index::load(&folder.index(), &keys().journal_key()), []);
        assert_eq!(folder.search(Which::Activity, &json!({"action": "b"}), None), expected);
    }
}

#[test]
fn frozen_index_still_says_which_segments_to_read() {
    let sample = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("samples/index-1");
    let entries = index::load(&sample, &keys().journal_key());
    let needed = |filters| {
        let query = Query::new(Which::Activity, &choice(filters));
        entries.iter().map(|entry| query.may_begin_in(entry)).collect::<Vec<_>>()
    };
    assert_eq!(needed(json!({"action": "b"})), [false, true, false, false]);
    assert_eq!(needed(json!({"session": "s-c"})), [false, false, true, false]);
    assert_eq!(needed(json!({"since": "2026-12-01T00:00:00Z"})), [true; 4]);
    assert_eq!(needed(json!({"until": "2026-12-01T00:00:00Z"})), [false; 4]);
}
