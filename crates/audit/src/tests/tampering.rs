//! What verification must catch.

use serde_json::{Value, json};

use super::*;
use crate::{Checkpoint, LogError};

#[test]
fn every_changed_byte_is_blamed_on_its_row() {
    let folder = Folder::signed();
    let bytes = fs::read(folder.first()).unwrap();
    let mut row = 1;
    for (at, byte) in bytes.iter().enumerate() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        fs::write(folder.first(), changed).unwrap();
        assert_eq!(folder.fault().row, Some(row), "byte {at}");
        row += u64::from(*byte == b'\n');
    }
}

#[test]
fn every_removed_doubled_swapped_or_cut_row_is_named_and_contradicts() {
    let original = Folder::signed();
    let edits: [fn(&mut Vec<String>, usize); 4] = [
        |lines, at| drop(lines.remove(at)),
        |lines, at| lines.insert(at, lines[at.checked_sub(1).unwrap_or(1)].clone()),
        |lines, at| lines[at..].rotate_left(1),
        |lines, at| lines.truncate(at),
    ];
    for at in 0..original.lines().len() {
        for (number, edit) in edits.iter().enumerate() {
            let folder = original.copy();
            folder.edit(|lines| edit(lines, at));
            if folder.lines() != original.lines() {
                assert_eq!(folder.fault().row, Some(at as u64 + 1), "edit {number}");
                assert!(folder.open().contradiction().is_some(), "edit {number} at {at}");
            }
        }
    }
}

#[test]
fn rechained_rows_fail_at_the_signature_or_without_it_at_the_head() {
    let folder = Folder::signed();
    let rows = folder.lines().len();
    folder.edit(|lines| {
        lines.swap(rows - 3, rows - 2);
        rechain(lines);
    });
    assert!(folder.fault().reason.contains("false signature"));
    folder.edit(|lines| {
        lines[rows - 1] = lines[rows - 2].clone();
        rechain(lines);
    });
    assert!(folder.fault().reason.contains("head.json"));
    assert!(folder.open().contradiction().is_some());
}

#[test]
fn head_cannot_be_moved_back_to_hide_a_cut() {
    let folder = Folder::signed();
    let lines = folder.lines();
    let sign: Value = Row::parse(lines[1].trim_end().as_bytes()).unwrap().json().unwrap();
    let original: Value = serde_json::from_slice(&fs::read(folder.head()).unwrap()).unwrap();
    for rows in [1, 2] {
        folder.edit(|kept| *kept = lines[..rows].to_vec());
        for signed in [&original, &sign] {
            let head = json!({
                "format": 1, "log": original["log"], "key": original["key"], "rows": rows,
                "head": lines[rows - 1].split(' ').next(),
                "time": signed["time"], "signature": signed["signature"],
            });
            fs::write(folder.head(), head.to_string()).unwrap();
            assert!(folder.fault().reason.contains("false signature"));
            assert!(folder.open().contradiction().is_some());
        }
    }
    fs::remove_file(folder.head()).unwrap();
    assert!(folder.fault().reason.contains("missing"));
}

#[test]
fn checkpoint_of_another_log_or_key_is_refused() {
    let folder = Folder::signed();
    for other in [Folder::signed(), Folder::signed_by(&AuditKeys::derive(&[8; 32]))] {
        let checkpoint = Some(Checkpoint::newest(&other.dir).unwrap());
        assert!(folder.open().check(&keys().public(), checkpoint.as_ref()).unwrap().is_err());
        assert!(!folder.report_against(&Expected { checkpoint, ..Expected::default() }).ok);
    }
}

#[test]
fn missing_or_shortened_segment_is_named() {
    let folder = Folder::signed();
    let log = folder.open();
    fill_segment(&log);
    fill_segment(&log);
    log.checkpoint(&keys()).unwrap();
    log.close();
    assert_eq!(folder.segments().len(), 3);
    folder.sound();

    for index in 0..3 {
        let copy = folder.copy();
        fs::remove_file(&copy.segments()[index]).unwrap();
        assert_eq!(copy.fault().row, Some(Segment::list(&folder.dir).unwrap()[index].0));
    }
    folder.edit(|lines| drop(lines.pop()));
    assert_eq!(folder.fault().row, Some(folder.lines().len() as u64 + 1));
}

#[test]
fn contradicted_log_records_but_is_never_signed_until_accepted() {
    let damages: [fn(&Folder); 5] = [
        |folder| folder.edit(|lines| lines.truncate(4)),
        |folder| folder.edit(|lines| lines[5] = "junk\n".into()),
        |folder| folder.edit(|lines| lines[0].insert(0, 'x')),
        |folder| fs::write(folder.head(), "{").unwrap(),
        |folder| fs::remove_dir_all(&folder.dir).unwrap(),
    ];
    for damage in damages {
        let folder = Folder::signed();
        damage(&folder);
        let evidence = fs::read(folder.first()).ok();
        folder.add("during");
        folder.add("still");
        let log = folder.open();
        assert!(log.contradiction().is_some());
        assert!(matches!(log.checkpoint(&keys()), Err(LogError::Contradicted(_))));
        folder.fault();

        log.accept(&keys(), "a test").unwrap();
        log.note(entry("after"));
        let checkpoint = log.checkpoint(&keys()).unwrap();
        log.close();
        assert_eq!(folder.open().check(&keys().public(), Some(&checkpoint)).unwrap(), Ok(()));
        assert_eq!(folder.sound().accepted_breaks[0].reason, "a test");
        assert!(folder.texts().ends_with(&["during", "still", "after"].map(String::from)));
        assert!(evidence.is_none_or(|bytes| bytes == fs::read(folder.first()).unwrap()));
    }
}

#[test]
fn accepting_one_break_hides_no_later_change_and_no_lost_checkpoint() {
    let folder = Folder::signed();
    let checkpoint = Some(Checkpoint::newest(&folder.dir).unwrap());
    folder.edit(|lines| lines.truncate(6));
    folder.open().accept(&keys(), "cut").unwrap();
    folder.sound();
    assert!(!folder.report_against(&Expected { checkpoint, ..Expected::default() }).ok);
    folder.edit(|lines| lines.truncate(5));
    assert!(folder.fault().reason.contains("changed since"));
}

#[test]
fn acceptance_counts_only_under_the_owners_signature() {
    let folder = Folder::signed();
    folder.open().accept(&keys(), "none").unwrap();
    let last = folder.segments().pop().unwrap();
    let text = fs::read_to_string(&last).unwrap();
    fs::write(&last, text.split_inclusive('\n').next().unwrap()).unwrap();
    assert!(folder.fault().reason.contains("owner's signature"));
}

#[test]
fn foreign_log_is_not_signed_and_can_be_left_behind() {
    let folder = Folder::signed_by(&AuditKeys::derive(&[8; 32]));
    let ours = Expected { key: Some(keys().public().fingerprint()), ..Expected::default() };
    assert!(!folder.report_against(&ours).ok);
    let log = folder.open();
    assert!(log.check(&keys().public(), None).unwrap().is_err());
    assert!(matches!(log.checkpoint(&keys()), Err(LogError::ForeignKey)));
    log.accept(&keys(), "foreign").unwrap();
    assert!(folder.report_against(&ours).ok);
}

#[test]
fn log_replaced_under_its_writer_is_a_break_and_later_rows_land_on_disk() {
    let folder = Folder::signed();
    let log = folder.open();
    log.note(entry("kept"));
    log.flush().unwrap();
    folder.copy().copy_to(&folder);
    assert_eq!(log.check(&keys().public(), None).unwrap(), Ok(()), "an equal copy is no break");

    let earlier = folder.copy();
    log.note(entry("erased"));
    log.flush().unwrap();
    earlier.copy_to(&folder);
    log.note(entry("later"));
    log.flush().unwrap();
    assert!(log.contradiction().is_some());
    assert_eq!(folder.texts(), ["a", "b", "c", "kept", "later"]);
    folder.fault();
}

#[test]
fn newer_format_is_an_error_and_not_damage() {
    let folder = Folder::signed();
    folder.edit(|lines| {
        lines[0] = lines[0].replace(r#""format":2"#, r#""format":3"#);
        rechain(lines);
    });
    assert!(matches!(Log::open(&folder.dir, &keys().public()), Err(LogError::Newer(3))));
    assert!(matches!(
        verify(&folder.dir, &Expected::default(), |_, _| {}),
        Err(LogError::Newer(3))
    ));
}

#[test]
fn endless_line_is_a_fault() {
    let folder = Folder::signed();
    folder.edit(|lines| lines.insert(3, "x".repeat(3 * MIB)));
    assert_eq!(folder.fault().reason, "row 4 is longer than any row");
}
