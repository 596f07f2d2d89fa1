//! Moving old segments away, and what verification makes of the parts.

use serde_json::json;

use super::*;
use crate::archive::{self, Copied, EARLIER};
use crate::{Checkpoint, LogError};

impl Folder {
    /// Adds a segment with one signed entry.
    fn grow(&self, text: &str) -> Checkpoint {
        self.roll();
        let log = self.open();
        log.note(entry(text));
        let checkpoint = log.checkpoint(&keys()).unwrap();
        log.close();
        checkpoint
    }

    /// The entries `a` to `c` in one segment, and `d` and `e` in one each.
    fn long() -> Self {
        let folder = Self::signed();
        folder.grow("d");
        folder.grow("e");
        folder
    }

    fn copy_old(&self, to: &Self, until: Time) -> Result<Option<Copied>, LogError> {
        archive::copy(&self.dir, &to.dir, until, &keys())
    }

    fn mark(&self, through: u64) {
        let log = self.open();
        log.mark_archived(&keys(), through).unwrap();
        log.checkpoint(&keys()).unwrap();
        log.close();
    }

    /// Moves the segments that ended by `until`.
    #[track_caller]
    fn archive_until(&self, to: &Self, until: Time) {
        let copied = self.copy_old(to, until).unwrap().unwrap();
        self.mark(copied.last_row);
        copied.remove_originals().unwrap();
    }

    #[track_caller]
    fn archive(&self, to: &Self) {
        self.archive_until(to, Time::now());
    }

    #[track_caller]
    fn refuses(&self, to: &Self, why: &str) {
        let files = || {
            let mut paths = to.segments();
            paths.push(to.head());
            paths.into_iter().map(|path| fs::read(path).ok()).collect::<Vec<_>>()
        };
        let before = files();
        let error = self.copy_old(to, Time::now()).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert!(before == files(), "the refusal changed the archive");
    }

    fn against(&self, checkpoint: &Checkpoint) -> Option<String> {
        let expected = Expected { checkpoint: Some(checkpoint.clone()), ..Expected::default() };
        self.report_against(&expected).fault.map(|fault| fault.reason)
    }

    fn starting_at(&self, row: u64) -> Report {
        self.report_against(&Expected { from: Some(row), ..Expected::default() })
    }

    fn start_of(&self, index: usize) -> u64 {
        Segment::list(&self.dir).unwrap()[index].0
    }

    fn spoil(&self, index: usize) {
        let path = &self.segments()[index];
        fs::write(path, fs::read_to_string(path).unwrap().replacen(" sign ", " sigh ", 1)).unwrap();
    }

    fn accept(&self) {
        let log = self.open();
        log.accept(&keys(), "a test").unwrap();
        log.close();
    }
}

#[test]
fn both_parts_verify_alone_read_whole_and_join() {
    let (home, old) = (Folder::signed(), Folder::empty());
    home.add("unsigned");
    assert!(home.copy_old(&old, Time::now()).unwrap().is_none() && !old.dir.exists());
    home.grow("d");
    let until = Time::now();
    home.grow("e");
    home.archive_until(&old, until);

    assert_eq!([old.texts().join(" "), home.texts().join(" ")], ["a b c unsigned", "d e"]);
    let (first, rest) = (old.sound(), home.sound());
    assert_eq!([first.signed_rows, rest.archived_rows, rest.first_row - 1], [first.rows; 3]);
    assert_eq!(home.against(&Checkpoint::newest(&old.dir).unwrap()), None);
    assert_eq!(home.open().contradiction(), None);

    fs::copy(old.first(), home.first()).unwrap();
    assert_eq!(home.sound().first_row, 1, "an archive can be put back");
}

#[test]
fn removing_more_than_the_owner_signed_for_fails() {
    let home = Folder::long();
    let (second, third) = (home.start_of(1), home.start_of(2));
    home.mark(second - 1);
    fs::remove_file(home.first()).unwrap();
    home.sound();
    fs::remove_file(&home.segments()[0]).unwrap();
    assert_eq!(home.fault().reason, format!("rows {second} to {} are missing", third - 1));

    let gap = Folder::long();
    gap.mark(gap.start_of(2) - 1);
    fs::remove_file(&gap.segments()[1]).unwrap();
    assert_eq!(gap.fault().row, Some(second));
}

#[test]
fn forged_or_replayed_archive_row_excuses_nothing() {
    let original = Folder::long();
    original.mark(original.start_of(1) - 1);
    let text = fs::read_to_string(original.segments().pop().unwrap()).unwrap();
    let rows: Vec<_> = text.lines().map(|line| Row::parse(line.as_bytes()).unwrap()).collect();
    let genuine = rows.iter().find(|row| row.kind == Some(Kind::Archive)).unwrap();
    let mut word: serde_json::Value = genuine.json().unwrap();
    let replayed = word.to_string();
    word["through"] = json!(original.start_of(2) - 1);

    for payload in [replayed, word.to_string(), json!({"through": 99}).to_string()] {
        let home = original.copy();
        let (mut link, mut bytes) = (rows.last().unwrap().link, text.clone().into_bytes());
        link.extend(&mut bytes, Kind::Archive, &payload);
        fs::write(home.segments().pop().unwrap(), bytes).unwrap();
        home.segments()[..2].iter().for_each(|path| fs::remove_file(path).unwrap());
        assert_eq!(home.fault().row, Some(link.seq));
        assert!(home.open().contradiction().is_some(), "the owner would sign over it");
    }
}

#[test]
fn second_archiving_continues_the_folder_or_fills_a_new_one_that_verifies_alone() {
    let (home, first, second) = (Folder::signed(), Folder::empty(), Folder::empty());
    home.grow("d");
    home.archive(&first);
    home.grow("e");
    home.archive(&first);
    assert_eq!(first.texts(), ["a", "b", "c", "d"]);
    first.sound();

    home.grow("f");
    let until = Time::now();
    home.grow("g");
    let third = Folder::empty();
    home.archive_until(&second, until);
    home.archive(&third);
    for part in [&second, &third, &home] {
        part.sound();
    }
    assert_eq!(second.against(&Checkpoint::newest(&first.dir).unwrap()), None);
    home.grow("h");
    home.refuses(&first, "don't continue");
}

#[test]
fn later_archive_cannot_lose_its_first_segment_or_forge_its_start() {
    let (home, later) = (Folder::signed(), Folder::empty());
    home.grow("d");
    let first_until = Time::now();
    home.grow("e");
    home.grow("f");
    home.archive_until(&Folder::empty(), first_until);
    home.archive(&later);
    assert_eq!(later.sound().archived_rows, later.start_of(0) - 1);

    let word = fs::read_to_string(later.dir.join(EARLIER)).unwrap();
    let through = |index| format!(r#""through":{}"#, later.start_of(index) - 1);
    for word in [word.clone(), word.replace(&through(0), &through(1)), "{".into()] {
        let cut = later.copy();
        fs::remove_file(&cut.segments()[0]).unwrap();
        fs::write(cut.dir.join(EARLIER), word).unwrap();
        assert!(cut.fault().reason.contains("are missing"));
    }
}

#[test]
fn archiving_that_died_at_any_step_is_finished_by_the_next() {
    for with_break in [false, true] {
        let original = Folder::long();
        if with_break {
            original.spoil(0);
            original.accept();
            original.grow("f");
        }
        let (all, count) = (original.texts(), original.segments().len() - 1);
        for step in 0..count + 2 {
            let (home, old) = (original.copy(), Folder::empty());
            let copied = home.copy_old(&old, Time::now()).unwrap().unwrap();
            match step {
                0 => [old.head(), old.segments().pop().unwrap()]
                    .into_iter()
                    .for_each(|path| fs::remove_file(path).unwrap()),
                1 => {}
                _ => {
                    home.mark(copied.last_row);
                    home.segments()[..step - 2].iter().for_each(|it| fs::remove_file(it).unwrap());
                }
            }
            let fault = home.report().fault;
            assert_eq!(fault.is_some(), with_break && step > 2, "step {step}: {fault:?}");
            assert!(fault.is_none_or(|fault| fault.reason.contains("was interrupted")));
            assert_eq!(home.open().contradiction(), None);

            home.archive(&old);
            assert_eq!(old.sound().rows + 1, home.sound().first_row);
            assert_eq!([old.texts(), home.texts()].concat(), all);
        }
    }
}

#[test]
fn damaged_log_or_unrelated_folder_is_refused_and_left_as_it_is() {
    let home = Folder::long();
    home.refuses(&home, "own folder");
    home.refuses(&Folder::signed(), "don't continue");
    home.refuses(&home.copy(), "don't continue");

    // Two homes from one backup have the same row numbers.
    let (twin, old) = (home.copy(), Folder::empty());
    for (folder, to) in [(&twin, &old), (&home, &Folder::empty())] {
        folder.grow("own");
        folder.grow("more");
        folder.archive(to);
    }
    home.grow("last");
    home.refuses(&old, "don't continue");
    home.spoil(0);
    home.refuses(&Folder::empty(), "fails verification");
}

#[test]
fn accepted_break_moves_only_with_all_that_it_pins() {
    let (home, first, second) = (Folder::long(), Folder::empty(), Folder::empty());
    home.archive(&first);
    let kept = home.grow("f");
    home.grow("g");
    home.spoil(2);
    home.accept();
    assert_eq!(home.against(&kept), None, "archived rows are no damage");
    home.refuses(&second, "pins all segments");

    home.grow("h");
    home.refuses(&first, "folder of their own");
    home.archive(&second);
    assert_eq!((second.sound().accepted_break_count, home.sound().accepted_break_count), (1, 0));
    second.spoil(0);
    assert!(second.fault().reason.contains("changed since"));
}

#[test]
fn accepted_loss_of_old_segments_still_fails_a_checkpoint_from_before() {
    let home = Folder::long();
    let kept = Checkpoint::newest(&home.dir).unwrap();
    fs::remove_file(home.first()).unwrap();
    home.accept();
    assert_eq!(home.sound().archived_rows, 0);
    assert!(home.against(&kept).unwrap().contains("are not those of"));
}

#[test]
fn checkpoint_is_checked_by_the_part_that_holds_its_row_also_across_a_restore() {
    let (home, old) = (Folder::signed(), Folder::empty());
    let early = Checkpoint::newest(&home.dir).unwrap();
    let late = home.grow("d");
    let log = home.open();
    log.restart(&keys(), None).unwrap();
    log.close();
    home.archive(&old);

    assert_eq!([old.against(&early), old.against(&late), home.against(&late)], [None, None, None]);
    assert!(home.against(&early).unwrap().contains("check the archive"));
    assert!(old.against(&Checkpoint::newest(&home.dir).unwrap()).is_some());
    home.grow("e");
    home.archive(&old);
    assert_eq!((old.sound().restore_count, old.against(&early)), (1, None));

    fs::copy(old.head(), home.head()).unwrap();
    assert!(home.fault().reason.contains("older than the first segment"));
}

#[test]
fn verifying_from_a_row_skips_only_what_comes_before_it() {
    let home = Folder::long();
    home.spoil(0);
    let second = home.start_of(1);
    assert!(!home.starting_at(second - 1).ok);
    let report = home.starting_at(second + 1);
    assert_eq!((report.fault, report.first_row), (None, second));
    assert!(home.starting_at(report.rows).ok && !home.starting_at(report.rows + 1).ok);

    // The rows of a locked daemon count only as far as they hang on a signed one.
    home.roll();
    home.add("locked");
    let report = home.starting_at(home.start_of(3));
    assert_eq!((report.fault, report.first_row), (None, home.start_of(2)));

    home.accept();
    assert!(home.starting_at(1).ok);
    home.spoil(1);
    assert!(!home.starting_at(1).ok && !home.starting_at(second).ok);
    assert!(home.starting_at(home.start_of(4)).ok);
}

#[test]
fn frozen_parts_verify_and_read() {
    let parts = ["first", "second", "rest"].map(|name| {
        let dir = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("samples/archived").join(name);
        Folder { dir, ..Folder::empty() }
    });
    assert_eq!(parts.each_ref().map(|part| part.texts().concat()), ["abc", "d", "e"]);
    assert_eq!(parts[0].sound().first_row, 1);
    for pair in parts.windows(2) {
        assert_eq!(pair[1].sound().archived_rows, pair[0].sound().rows);
        assert_eq!(pair[1].against(&Checkpoint::newest(&pair[0].dir).unwrap()), None);
    }
}
