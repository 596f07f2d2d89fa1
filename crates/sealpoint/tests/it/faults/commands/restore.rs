//! `sp restore --force`: the old home stays whole, in its place or set aside.

use std::fs;
use std::path::{Path, PathBuf};

use sealpoint_core::secret::DataKey;
use sealpoint_testkit::{Output, Run};

use super::vault::initialize;
use super::{Fault, Image, Place, Scenario, assert_truthful, names, rehearse, sweep, unsealed};

const RECORDING: &str = "recordings/c-newer.rec";

/// The home has a secret and a recording that the backup lacks.
struct Restore {
    before: Image,
    key: DataKey,
    backup: PathBuf,
    _keeps_the_backup: Place,
}

impl Restore {
    fn new() -> Self {
        let place = Place::new();
        let (key, backup) = (initialize(&place), place.home.scratch("backup"));
        place.home.owner(&["backup"]).arg(&backup).ok();
        place.home.set_secret("newer", "a value that only the old home has");
        fs::create_dir_all(place.home.dir().join("recordings")).unwrap();
        fs::write(place.home.dir().join(RECORDING), "recorded").unwrap();
        Self { before: place.image(), key, backup, _keeps_the_backup: place }
    }

    /// Whether the home in `dir` is the old one. Either way it must be whole.
    fn is_old(&self, dir: &Path) -> bool {
        let old = unsealed(dir, &self.key).has_secret(&"newer".parse().unwrap());
        assert_eq!(dir.join(RECORDING).exists(), old);
        old
    }

    /// Whether the home is the backup's. The old one must be there exactly once.
    fn is_restored(&self, place: &Place) -> bool {
        let home = place.home.dir();
        assert!(!home.join("restore.new").exists());
        let asides = names(home).into_iter().filter(|name| name.starts_with("before-restore-"));
        let old_asides = asides.filter(|name| self.is_old(&home.join(name))).count();
        let restored = !self.is_old(home);
        assert_eq!(old_asides, usize::from(restored));
        restored
    }

    /// The disk after a kill just before the restored vault would have moved in.
    fn killed_at_the_last_move(&self) -> Image {
        let clean = Place::new();
        let library = crate::faults::library("disk", &clean.home);
        let (_, stages) = rehearse(self, &clean, &clean.disk::<Self>(&library, &self.before));
        let last = stages.iter().rposition(|stage| stage.starts_with("rename vault")).unwrap();
        let place = Place::new();
        let disk = place.disk::<Self>(&library, &self.before);
        self.run(&place, &disk, || disk.plan(last + 1, Fault::Kill));
        assert!(!place.home.dir().join("vault").exists());
        place.image()
    }
}

impl Scenario for Restore {
    /// A folder's move is one step on a real disk, so the home has no parts to be cached apart.
    const APART: &str = "home";

    fn before(&self) -> Image {
        self.before.clone()
    }

    fn command(&self, place: &Place) -> Run {
        place.home.owner(&["restore", "--force"]).arg(&self.backup)
    }

    fn judge(&self, place: &Place, ended: &Output) {
        // Any command brings the home back, and not only another restore.
        assert_eq!(place.home.status()["has_vault"], true);
        assert_truthful(ended, self.is_restored(place));
    }

    fn finish(&self, place: &Place) {
        self.command(place).ok();
        assert!(self.is_restored(place));
    }
}

#[test]
fn no_fault_in_a_restore_parts_the_old_vault_from_its_log() {
    sweep(&Restore::new(), 41);
}

#[test]
fn a_killed_restore_is_undone_by_the_next_command_and_can_be_run_again() {
    let restore = Restore::new();
    let killed = restore.killed_at_the_last_move();
    restore.finish(&Place::holding(&killed));

    let place = Place::holding(&killed);
    place.home.owner(&["init"]).exits(1).says("already");
    assert!(!restore.is_restored(&place));
}

/// The command that finds a killed restore.
struct Undoing(Restore);

impl Scenario for Undoing {
    const APART: &str = Restore::APART;

    fn before(&self) -> Image {
        self.0.killed_at_the_last_move()
    }

    fn command(&self, place: &Place) -> Run {
        place.home.sp(&["status"])
    }

    fn judge(&self, place: &Place, _: &Output) {
        self.finish(place);
    }

    fn finish(&self, place: &Place) {
        assert_eq!(self.command(place).ok().stderr, "");
        assert!(!self.0.is_restored(place));
    }
}

#[test]
fn no_fault_in_undoing_a_killed_restore_loses_the_old_home() {
    sweep(&Undoing(Restore::new()), 13);
}
