//! A change of keys: crashes in the middle of it, and what the old key can still do.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;
use crate::{Checkpoint, LogError, Rotation};

fn new_keys() -> AuditKeys {
    AuditKeys::derive(&[8; 32])
}

/// A log that a crash ended just after the vault had stored the rotation.
fn interrupted() -> (Folder, Rotation) {
    let folder = Folder::signed();
    let log = folder.open();
    let commit = |rotation: Option<&Rotation>, _| Ok::<_, LogError>(rotation.cloned().unwrap());
    let rotation = log.rotate(&keys(), &new_keys(), commit).unwrap();
    (folder.copy(), rotation)
}

fn reopen(folder: &Folder, rotation: &Rotation) -> Log {
    Log::open_rotated(&folder.dir, &new_keys().public(), Some(rotation)).unwrap()
}

fn rotated() -> (Folder, Rotation) {
    let (folder, rotation) = interrupted();
    reopen(&folder, &rotation).record(entry("new")).unwrap();
    (folder.copy(), rotation)
}

#[test]
fn writer_without_a_key_finishes_an_interrupted_rotation() {
    let (folder, rotation) = rotated();
    let kept = Checkpoint::newest(&folder.dir).unwrap();
    assert_eq!(folder.texts(), ["a", "b", "c"], "the old key reads no later row");
    assert_eq!(folder.sound().key, Some(new_keys().public().fingerprint()));
    let log = reopen(&folder, &rotation);
    assert_eq!(log.check(&new_keys().public(), Some(&kept)).unwrap(), Ok(()));
    assert!(matches!(log.checkpoint(&keys()), Err(LogError::ForeignKey)));
    log.checkpoint(&new_keys()).unwrap();
    assert_eq!(folder.sound().earlier_keys[0].last_row, rotation.rows);
}

#[test]
fn rotation_that_the_vault_did_not_store_changes_nothing() {
    let folder = Folder::signed();
    let log = folder.open();
    log.rotate(&keys(), &new_keys(), |_, _| Err::<(), _>(LogError::Closed)).unwrap_err();
    log.note(entry("d"));
    log.checkpoint(&keys()).unwrap();
    assert_eq!(folder.texts(), ["a", "b", "c", "d"]);
    assert!(folder.sound().earlier_keys.is_empty());
}

#[test]
fn old_key_adds_nothing_even_before_the_rotation_has_reached_the_log() {
    let (folder, rotation) = interrupted();
    let log = folder.open();
    log.note(entry("forged"));
    log.checkpoint(&keys()).unwrap();
    log.close();
    assert!(reopen(&folder, &rotation).contradiction().unwrap().contains("replaced"));
}

#[test]
fn old_key_signs_no_later_head() {
    let (folder, rotation) = rotated();
    let last = Walk::begin(&folder.dir, Segment(rotation.rows + 1)).unwrap().unwrap();
    let checkpoint = Checkpoint::sign(&keys(), last.header.log, last.link);
    fs::write(folder.head(), crate::row::json(&checkpoint)).unwrap();
    assert!(folder.fault().reason.contains("had been replaced"));
    assert!(reopen(&folder, &rotation).contradiction().is_some());
}

#[test]
fn rotation_cannot_be_moved_without_the_new_key() {
    let (folder, rotation) = interrupted();
    folder.add("forged");
    let walk = Walk::begin(&folder.dir, Segment(1)).unwrap().unwrap();
    let header = walk.header.clone();
    let end = walk.run(|_, _| {}).unwrap().link;
    for moved in [rotation.clone(), Rotation::sign(&keys(), &keys(), end)] {
        let (copy, mut link, mut lines) = (folder.copy(), end, Vec::new());
        let (keys, rotations) = (new_keys().public(), header.rotations.then(moved));
        let header = Header { keys, rotations, previous: end.hash, ..header.clone() };
        link.extend(&mut lines, Kind::Segment, &crate::row::json(&header));
        fs::write(Segment(link.seq).path(&copy.dir), lines).unwrap();
        assert!(copy.fault().reason.contains("another log or key"));
        assert!(reopen(&copy, &rotation).contradiction().is_some());
    }
}

#[test]
fn signed_cipher_row_vouches_for_no_other_ratchet() {
    let folder = Folder::signed();
    folder.open().record_with(&keys(), entry("true")).unwrap();
    folder.add("forged");
    let marks = || {
        let mut reader = Reader::new(&folder.dir, keys());
        let mark = |item| if let Item::Entry { keyless, .. } = item { Some(keyless) } else { None };
        std::iter::from_fn(|| reader.read().unwrap()).filter_map(mark).skip(3).collect::<Vec<_>>()
    };
    assert_eq!(marks(), [false, true]);

    let payload = |line: &str| STANDARD.decode(line.split_whitespace().last().unwrap()).unwrap();
    folder.edit(|lines| {
        let mut ciphers = lines.iter_mut().rev().filter(|line| line.contains(" cipher "));
        let (forged, genuine) = (ciphers.next().unwrap(), ciphers.next().unwrap());
        let own = payload(forged);
        let with_signature = [&own[..], &payload(genuine)[32..]].concat();
        *forged = forged.replace(&STANDARD.encode(own), &STANDARD.encode(with_signature));
        rechain(lines);
    });
    assert_eq!(marks(), [false, true]);
}
