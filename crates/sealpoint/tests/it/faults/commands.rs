//! The sweep of commands that write more than the vault: each fault at each stage of one run.
//!
//! The disk is a folder with the home and whatever else the command writes. Each state in which a
//! power cut could leave it is judged, and then the owner runs the command again.

mod adopt;
mod archive;
mod backup;
mod restore;
mod vault;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use sealpoint_audit::{Expected, verify};
use sealpoint_core::secret::DataKey;
use sealpoint_os::lock::WriterLock;
use sealpoint_store::Store;
use sealpoint_testkit::{Home, Output, Run};
use sealpoint_vault::Vault;

use super::day::Told;
use super::disk::{Disk, Fault, Image};
use super::sweep::run_sample;

trait Scenario: Sync {
    /// The part of the disk whose cache may be written before or after the rest.
    const APART: &str = "home/audit";

    /// The disk before the command.
    fn before(&self) -> Image;

    fn command(&self, place: &Place) -> Run;

    /// Runs the command on `disk`. `strike` starts the counting of stages.
    fn run(&self, place: &Place, disk: &Disk, strike: impl FnOnce()) -> Output {
        strike();
        disk.under(self.command(place)).output()
    }

    /// Whether each failure must name the system's error.
    fn names_causes(&self) -> bool {
        true
    }

    /// What must hold of the disk, which is in some state that the command may have left.
    fn judge(&self, place: &Place, ended: &Output);

    /// The owner goes on, with a disk that works. Afterwards the job must be done.
    fn finish(&self, place: &Place);
}

/// One trial's folder.
struct Place {
    root: PathBuf,
    home: Home,
}

impl Place {
    fn new() -> Self {
        let home = Home::empty_at("root/home");
        Self { root: home.scratch("root"), home }
    }

    fn holding(image: &Image) -> Self {
        let place = Self::new();
        place.reset(image);
        place
    }

    fn reset(&self, image: &Image) {
        let _ = fs::remove_dir_all(&self.root);
        image.write(&self.root);
    }

    fn image(&self) -> Image {
        Image::of(&self.root)
    }

    fn disk<S: Scenario>(&self, library: &Path, image: &Image) -> Disk {
        Disk::at(&self.root, &self.home.scratch("disk"), library, S::APART).holding(image, image)
    }
}

/// The names in a folder, in order.
fn names(folder: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

/// Opens the home in `dir` as an unlock does. Its log must verify and agree with its vault.
#[track_caller]
fn unsealed(dir: &Path, key: &DataKey) -> Vault {
    assert_verifies(&dir.join("audit"));
    let home = sealpoint_store::Home::resolve(Some(dir.into())).unwrap();
    let lock = sealpoint_testkit::eventually("the home", || WriterLock::try_take(dir).unwrap());
    let mut store = Store::open(&home, lock).unwrap();
    let vault = store.unseal(key).unwrap();
    store.close();
    vault
}

#[track_caller]
fn assert_verifies(log: &Path) {
    let report = verify(log, &Expected::default(), |_, _| {}).unwrap();
    assert_eq!(report.fault, None);
    assert_eq!(report.accepted_break_count, 0);
}

/// The exit status must not contradict whether the change was `made`.
#[track_caller]
fn assert_truthful(ended: &Output, made: bool) {
    let told = match ended.code {
        Some(0) => Told::Yes,
        Some(_) if !ended.stderr.contains("did not confirm") => Told::No,
        _ => Told::Unknown,
    };
    assert_ne!(told, if made { Told::No } else { Told::Yes }, "{ended:?}");
}

/// A run in which nothing fails, and its stages.
fn rehearse(scenario: &impl Scenario, place: &Place, disk: &Disk) -> (Output, Vec<String>) {
    let mut earlier = 0;
    let ended = scenario.run(place, disk, || earlier = disk.trace().len()).exits(0);
    disk.assert_saw_every_write();
    (ended, disk.trace().split_off(earlier))
}

/// Returns how many states of the disk there were.
fn judge<S: Scenario>(scenario: &S, place: &Place, disk: &Disk, ended: &Output) -> usize {
    assert!(!ended.stderr.contains("disk.c"), "{ended:?}");
    let failed = ended.code.is_some_and(|code| code != 0) && scenario.names_causes();
    assert!(!failed || ended.stderr.contains("os error"), "no cause in {ended:?}");
    let images = disk.images();
    for (state, image) in &images {
        let judged = catch_unwind(AssertUnwindSafe(|| {
            place.reset(image);
            scenario.judge(place, ended);
            if ["as cached", "only what was synced"].contains(state) {
                place.reset(image);
                scenario.finish(place);
            }
        }));
        assert!(judged.is_ok(), "{state}, after {ended:?}");
    }
    images.len()
}

/// The sample is every `stride`th trial.
fn sweep<S: Scenario>(scenario: &S, stride: usize) {
    let beside = Home::empty();
    let (library, before) = (super::library("disk", &beside), scenario.before());
    let place = Place::new();
    let disk = place.disk::<S>(&library, &before);
    let (ended, stages) = rehearse(scenario, &place, &disk);
    judge(scenario, &place, &disk, &ended);
    println!("{} stages: {}", stages.len(), stages.join(", "));
    let at_stage = |(at, stage): (usize, &String)| {
        Fault::at(stage).iter().map(move |fault| (at + 1, *fault)).collect::<Vec<_>>()
    };
    let trials: Vec<_> = stages.iter().enumerate().flat_map(at_stage).collect();

    let lived = run_sample(&trials, stride, |_, &(stage, fault)| {
        let place = Place::new();
        let disk = place.disk::<S>(&library, &before);
        let states = catch_unwind(AssertUnwindSafe(|| {
            let ended = scenario.run(&place, &disk, || disk.plan(stage, fault));
            judge(scenario, &place, &disk, &ended)
        }));
        (format!("{fault:?} at {stage}: {}", disk.struck()), states.ok())
    });
    let failed: Vec<_> = lived.iter().filter(|trial| trial.1.is_none()).map(|it| &it.0).collect();
    let missed = lived.iter().filter(|(name, _)| name.ends_with("missed")).count();
    let states: usize = lived.iter().filter_map(|(_, states)| *states).sum();
    println!("{} of {} trials, {missed} missed, {states} disk states", lived.len(), trials.len());
    assert!(failed.is_empty(), "{failed:#?}");
    assert!(missed * 2 < lived.len(), "most faults never struck");
}
