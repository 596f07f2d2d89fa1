//! The zeros that a busy log keeps ahead of its rows.

use sealpoint_core::limits::KIB;

use super::*;

fn preallocated(folder: &Folder) -> usize {
    fs::read(folder.first()).unwrap().iter().rev().take_while(|byte| **byte == 0).count()
}

fn write(log: &Log, text: &str) {
    log.note(entry(text));
    log.flush().unwrap();
}

fn busy(folder: &Folder) -> Log {
    let log = folder.open();
    write(&log, &"x".repeat(32 * KIB));
    assert!(preallocated(folder) > 0);
    log
}

#[test]
fn live_log_verifies_and_a_signed_or_closed_one_has_no_preallocation() {
    let folder = Folder::signed();
    let log = busy(&folder);
    assert_eq!(folder.sound().torn_bytes, 0);
    log.checkpoint(&keys()).unwrap();
    assert_eq!(preallocated(&folder), 0);
    log.close();
    busy(&folder).close();
    assert_eq!(preallocated(&folder), 0);
}

#[test]
fn preallocation_that_a_crash_left_is_no_damage_and_is_given_back() {
    let folder = Folder::signed();
    let _log = busy(&folder);
    let crashed = folder.copy();
    crashed.add("after");
    assert_eq!((crashed.sound().unclean_stops[0].torn_bytes, preallocated(&crashed)), (0, 0));
    assert_eq!(crashed.texts(), ["a", "b", "c", "xxxxxxxx", "after"]);
}

#[test]
fn older_copy_of_equal_length_written_over_the_live_segment_is_a_break() {
    let folder = Folder::signed();
    let log = busy(&folder);
    let older = fs::read(folder.first()).unwrap();
    write(&log, "erased");
    assert_eq!(fs::read(folder.first()).unwrap().len(), older.len());
    fs::write(folder.first(), older).unwrap();
    write(&log, "later");
    assert!(log.contradiction().is_some());
    assert_eq!(folder.texts().last().unwrap(), "later");
    folder.fault();
}

#[test]
fn follower_and_verifier_keep_up_with_rows_that_fill_the_preallocation() {
    const ROWS: usize = 300;
    let folder = Folder::signed();
    let (log, mut reader) = (busy(&folder), Reader::new(&folder.dir, keys()));
    let mut entries = 0;
    let mut catch_up = || {
        while let Some(item) = reader.read().unwrap() {
            assert!(!matches!(item, Item::Unreadable));
            entries += usize::from(matches!(item, Item::Entry { .. }));
        }
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for row in 1..=ROWS {
                write(&log, &"y".repeat(row * 3));
                if row % 100 == 0 {
                    log.checkpoint(&keys()).unwrap();
                }
            }
        });
        while !writer.is_finished() {
            catch_up();
            folder.sound();
        }
    });
    catch_up();
    assert_eq!(entries, ROWS + 4);
}

#[test]
fn rows_added_after_the_last_was_read_are_not_torn() {
    let folder = Folder::signed();
    let log = busy(&folder);
    let mut lines = crate::segment::Lines::open(&folder.dir, Segment(1)).unwrap();
    while matches!(lines.next().unwrap(), crate::segment::Line::Whole(_)) {}
    write(&log, "meanwhile");
    assert_eq!(lines.torn_bytes().unwrap(), 0);
}
