//! What must never count as a break, and what happens to rows that can't be written.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::*;
use crate::{Durable, LogError};

/// The answer to a row that was queued before a blocking call on the same log.
fn settled(durable: Durable) -> Result<(), LogError> {
    match pin!(durable).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => panic!("the row has no answer yet"),
    }
}

#[test]
fn crash_at_any_point_of_a_write_is_ordinary() {
    let before = Folder::signed();
    let after = before.copy();
    let log = after.open();
    log.note(entry("d"));
    log.checkpoint(&keys()).unwrap();
    let (old, new) = (fs::read(before.first()).unwrap(), fs::read(after.first()).unwrap());

    let near_line_end = |cut: &usize| new[cut - 2..].iter().take(3).any(|byte| *byte == b'\n');
    for cut in (old.len() + 1..=new.len()).filter(|cut| cut % 61 == 0 || near_line_end(cut)) {
        // A power cut can also leave a hole, with later pages of the same write behind it.
        for rest in [vec![], vec![0; 4096], [&[0; 9], &new[cut..]].concat()] {
            let folder = before.copy();
            fs::write(folder.first(), [&new[..cut], &rest].concat()).unwrap();
            folder.sound();
            let log = folder.open();
            assert_eq!(log.contradiction(), None);
            log.note(entry("next"));
            log.checkpoint(&keys()).unwrap();
            let report = folder.sound();
            assert_eq!((report.signed_rows, report.torn_bytes), (report.rows, 0));
            assert_eq!(report.unclean_stop_count, 1, "cut at {cut}");
            assert_eq!(folder.texts().last().unwrap(), "next");
        }
    }
}

#[test]
fn zero_filled_tail_is_a_clean_end() {
    let folder = Folder::signed();
    folder.edit(|lines| lines.push("\0".repeat(3 * MIB)));
    assert_eq!(folder.sound().torn_bytes, 0);
    folder.add("d");
    assert_eq!(folder.sound().unclean_stop_count, 0);
}

#[test]
fn unsigned_rows_cut_after_a_clean_stop_fail_a_copy_and_are_reported_by_the_next_writer() {
    let folder = Folder::signed();
    folder.add("d");
    folder.edit(|lines| drop(lines.pop()));
    assert!(folder.fault().reason.contains("cut off"));
    let log = folder.open();
    assert_eq!(log.contradiction(), None);
    log.note(entry("e"));
    log.flush().unwrap();
    assert_eq!(folder.sound().unclean_stops[0].missing_rows, 1);
}

#[test]
fn opening_checking_and_signing_a_signed_log_change_nothing() {
    let folder = Folder::signed();
    let files = || (folder.lines(), fs::read(folder.head()).unwrap());
    let before = files();
    let log = folder.open();
    let checkpoint = log.checkpoint(&keys()).unwrap();
    assert_eq!(log.check(&keys().public(), Some(&checkpoint)).unwrap(), Ok(()));
    log.close();
    assert_eq!(files(), before);
    assert!(matches!(settled(log.append(entry("late"))), Err(LogError::Closed)));
    assert!(matches!(Log::create(&folder.dir, &keys()), Err(LogError::Exists(_))));
}

#[test]
fn revision_checkpoints_and_a_follower_carry_across_segments() {
    let folder = Folder::signed();
    let mut follower = Reader::new(&folder.dir, keys());
    let mut news = || {
        let items = std::iter::from_fn(|| follower.read().unwrap());
        items.filter(|item| matches!(item, Item::Entry { .. })).count()
    };
    assert_eq!(news(), 3);
    let log = folder.open();
    log.mark_revision(9).unwrap();
    let checkpoint = log.checkpoint(&keys()).unwrap();
    fill_segment(&log);
    log.note(entry("d"));
    log.close();
    assert_eq!((folder.segments().len(), news(), news()), (2, 4, 0));

    let log = folder.open();
    assert_eq!(log.revision(), Some(9));
    assert_eq!(log.check(&keys().public(), Some(&checkpoint)).unwrap(), Ok(()));
    folder.sound();
}

#[test]
fn entries_written_without_the_key_are_told_apart() {
    let folder = Folder::signed();
    let log = folder.open();
    log.note(entry("locked"));
    log.set_key(Some(keys().into_signer()));
    log.note(entry("open"));
    log.checkpoint(&keys()).unwrap();
    log.note(entry("open"));
    log.set_key(None);
    log.checkpoint(&keys()).unwrap();
    let report = folder.sound();
    assert_eq!((report.entries, report.keyless_rows), (6, 4));
}

#[test]
fn rows_that_fail_are_refused_and_counted_later() {
    let folder = Folder::signed();
    let log = folder.open();
    let aside = folder.dir.with_extension("aside");
    fs::rename(&folder.dir, &aside).unwrap();
    fs::write(&folder.dir, "not a folder").unwrap();
    let (failed, large) = (log.append(entry("d")), log.append(entry(&"x".repeat(2 * MIB))));
    log.note(entry("e"));
    assert!(log.flush().is_err());
    assert!(matches!(settled(failed), Err(LogError::Io { .. })));
    assert!(matches!(settled(large), Err(LogError::TooLarge)));

    fs::remove_file(&folder.dir).unwrap();
    fs::rename(&aside, &folder.dir).unwrap();
    let written = log.append(entry("f"));
    log.flush().unwrap();
    settled(written).unwrap();
    assert!(folder.events().contains(&Event::RowsLost { count: 3 }));
    assert_eq!(folder.texts(), ["a", "b", "c", "f"]);
    folder.sound();
}

#[test]
fn concurrent_writers_lose_nothing_and_keep_their_own_order() {
    let folder = Folder::signed();
    let log = folder.open();
    std::thread::scope(|scope| {
        for name in ["w", "x", "y", "z"] {
            let log = log.clone();
            scope.spawn(move || {
                let rows: Vec<_> =
                    (0..200).map(|n| log.append(entry(&format!("{name}{n:03}")))).collect();
                log.checkpoint(&keys()).unwrap();
                rows.into_iter().for_each(|row| settled(row).unwrap());
            });
        }
    });
    for name in ["w", "x", "y", "z"] {
        let own: Vec<_> =
            folder.texts().into_iter().filter(|text| text.starts_with(name)).collect();
        assert!(own.len() == 200 && own.is_sorted());
    }
    folder.sound();
}
