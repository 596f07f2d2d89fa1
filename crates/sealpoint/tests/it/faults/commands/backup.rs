//! `sp backup`: the file is the old one or a whole new one, and no draft stays.

use std::fs;

use sealpoint_core::secret::DataKey;
use sealpoint_store::Backup;
use sealpoint_testkit::{Output, Run};

use super::vault::initialize;
use super::{Image, Place, Scenario, assert_truthful, names, sweep, unsealed};

const FILE: &str = "usb/backup";

struct BackingUp {
    before: Image,
    key: DataKey,
    /// The backup that `--force` replaces.
    old: Option<Vec<u8>>,
}

impl BackingUp {
    fn new(replaces: bool) -> Self {
        let place = Place::new();
        let key = initialize(&place);
        fs::create_dir(place.root.join("usb")).unwrap();
        if replaces {
            place.home.owner(&["backup"]).arg(place.root.join(FILE)).ok();
        }
        Self { before: place.image(), key, old: fs::read(place.root.join(FILE)).ok() }
    }
}

impl Scenario for BackingUp {
    const APART: &str = "usb";

    fn before(&self) -> Image {
        self.before.clone()
    }

    fn command(&self, place: &Place) -> Run {
        let force = self.old.as_ref().map(|_| "--force");
        place.home.owner(&["backup"]).args(force.as_slice()).arg(place.root.join(FILE))
    }

    fn judge(&self, place: &Place, ended: &Output) {
        let file = place.root.join(FILE);
        let made = fs::read(&file).ok() != self.old;
        assert_truthful(ended, made);
        if made {
            assert_eq!(Backup::open(&file).unwrap().check(&self.key).unwrap().secrets, 1);
        }
        // Only in replacing a file does a draft have a name, and by then it is whole.
        for name in names(&place.root.join("usb")) {
            assert!(name == "backup" || self.old.is_some(), "{name} was left");
            Backup::open(&file.with_file_name(name)).unwrap().check(&self.key).unwrap();
        }
        unsealed(place.home.dir(), &self.key);
    }

    fn finish(&self, place: &Place) {
        place.home.owner(&["backup"]).arg(place.root.join("usb/next")).ok();
        let mut left = names(&place.root.join("usb"));
        left.retain(|name| name != "backup");
        assert_eq!(left, ["next"]);
    }
}

#[test]
fn no_fault_in_a_backup_leaves_half_a_file_or_a_draft() {
    sweep(&BackingUp::new(false), 7);
}

#[test]
fn no_fault_in_replacing_a_backup_loses_the_old_one_or_leaves_a_draft_for_good() {
    sweep(&BackingUp::new(true), 7);
}
