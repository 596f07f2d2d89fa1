//! `sp audit archive`: every row stays somewhere, and the same command finishes the job.

use std::fs;
use std::path::Path;

use sealpoint_core::secret::DataKey;
use sealpoint_testkit::{Output, Run};

use super::{Image, Place, Scenario, assert_verifies, names, sweep, unsealed};
use crate::faults::sample::{FIRST_SEGMENT, Past, Sample};

const ARCHIVE: &str = "usb/old";
const ARCHIVED: &str = "usb/old/0000000000000001.log";

struct Archive {
    before: Image,
    key: DataKey,
}

impl Archive {
    fn new() -> Self {
        let (sample, place) = (Sample::new(Past::Filled), Place::new());
        sample.cached.write(place.home.dir());
        place.home.configure("auto-lock", "1h");
        fs::create_dir(place.root.join("usb")).unwrap();
        Self { before: place.image(), key: sample.key }
    }

    fn is_moved(&self, place: &Place) -> bool {
        unsealed(place.home.dir(), &self.key);
        let original = place.home.dir().join(FIRST_SEGMENT);
        let moved = !original.exists();
        let rows = fs::read(if moved { place.root.join(ARCHIVED) } else { original }).unwrap();
        assert!(rows == self.before.0[&Path::new("home").join(FIRST_SEGMENT)]);
        if moved {
            assert_verifies(&place.root.join(ARCHIVE));
        }
        moved
    }
}

impl Scenario for Archive {
    const APART: &str = "usb";

    fn before(&self) -> Image {
        self.before.clone()
    }

    fn command(&self, place: &Place) -> Run {
        let archive = place.home.owner(&["audit", "archive", "--until", "2200-01-01"]);
        archive.arg(place.root.join(ARCHIVE))
    }

    fn judge(&self, place: &Place, ended: &Output) {
        self.is_moved(place);
        // A power cut may bring the originals back, which costs only their room.
        if ended.code == Some(0) {
            assert_verifies(&place.root.join(ARCHIVE));
        }
    }

    fn finish(&self, place: &Place) {
        self.command(place).ok();
        assert!(self.is_moved(place));
        assert_eq!(names(&place.root.join(ARCHIVE)), ["0000000000000001.log", "head.json"]);
    }
}

#[test]
fn no_fault_in_archiving_loses_a_row_or_keeps_it_from_being_finished() {
    sweep(&Archive::new(), 37);
}

#[test]
fn archiving_removes_nothing_while_a_backup_reads_the_log() {
    let archive = Archive::new();
    let place = Place::holding(&archive.before);
    let backup = fs::File::open(place.home.dir().join("audit")).unwrap();
    backup.lock_shared().unwrap();
    let mut archiving = archive.command(&place).spawn();
    sealpoint_testkit::until("it to wait", || crate::backup::waits_for_a_lock(&archiving));
    assert!(place.home.dir().join(FIRST_SEGMENT).exists());
    drop(backup);
    archiving.wait().exits(0);
    assert!(archive.is_moved(&place));
}
