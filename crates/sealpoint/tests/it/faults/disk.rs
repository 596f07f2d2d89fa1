//! The test's side of `tests/faults/disk.c`: it plans a fault, and tells what a power cut would leave.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sealpoint_testkit::{Home, Process, Run};

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// `kill -9` just before the stage.
    Kill,
    /// `kill -9` after half of a write.
    Tear,
    /// `EIO`, once. A sync also loses its bytes.
    Fail,
    /// Half of a write, then `ENOSPC` until the disk is mended.
    Full,
    /// `EROFS` until the disk is mended.
    ReadOnly,
}

impl Fault {
    /// Those that can strike a stage, given as its line in the trace.
    pub fn at(stage: &str) -> &'static [Self] {
        match stage.split(' ').next().unwrap() {
            "send" => &[Self::Kill, Self::Tear],
            "write" => &[Self::Kill, Self::Tear, Self::Fail, Self::Full, Self::ReadOnly],
            "cut" | "remove" => &[Self::Kill, Self::Fail, Self::ReadOnly],
            _ => &[Self::Kill, Self::Fail, Self::Full, Self::ReadOnly],
        }
    }

    pub fn kills(self) -> bool {
        matches!(self, Self::Kill | Self::Tear)
    }
}

/// The files below a folder by their paths in it, and the folders.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Image(pub BTreeMap<PathBuf, Vec<u8>>, BTreeSet<PathBuf>);

impl Image {
    pub fn of(dir: &Path) -> Self {
        let mut image = Self::default();
        image.add(dir, Path::new(""));
        image
    }

    fn add(&mut self, root: &Path, folder: &Path) {
        for entry in fs::read_dir(root.join(folder)).unwrap().flatten() {
            let (name, kind) = (folder.join(entry.file_name()), entry.file_type().unwrap());
            if kind.is_dir() && is_stored(&name) {
                self.add(root, &name);
                self.1.insert(name);
            } else if kind.is_file() && is_stored(&name) {
                self.0.insert(name, fs::read(entry.path()).unwrap());
            }
        }
    }

    pub fn write(&self, dir: &Path) {
        fs::create_dir_all(dir).unwrap();
        self.1.iter().for_each(|folder| fs::create_dir_all(dir.join(folder)).unwrap());
        self.0.iter().for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    }

    /// Its own `part`, and the rest from `other`.
    fn only(&self, part: &Path, other: &Self) -> Self {
        let mut image = other.clone();
        image.0.retain(|name, _| !name.starts_with(part));
        image.1.retain(|name| !name.starts_with(part));
        image.0.extend(self.0.clone().into_iter().filter(|(name, _)| name.starts_with(part)));
        for folder in self.1.iter().filter(|name| name.starts_with(part)) {
            let folders = folder.ancestors().filter(|name| name.file_name().is_some());
            image.1.extend(folders.map(Path::to_owned));
        }
        image
    }
}

/// False for what serves only a running daemon, and for the reserve, which holds nothing.
fn is_stored(name: &Path) -> bool {
    !["daemon", "agent", "reserve"].map(OsStr::new).contains(&name.file_stem().unwrap())
}

pub struct Disk {
    root: PathBuf,
    shadow: PathBuf,
    library: PathBuf,
    /// The part whose cache may be written before or after the rest.
    apart: PathBuf,
}

impl Disk {
    /// Fills `home` with `cached`, of which the disk has only `durable`.
    pub fn new(home: &Home, library: &Path, cached: &Image, durable: &Image) -> Self {
        Self::at(home.dir(), &home.scratch("disk"), library, "audit").holding(cached, durable)
    }

    pub fn at(root: &Path, shadow: &Path, library: &Path, apart: &str) -> Self {
        fs::create_dir(shadow).unwrap();
        fs::write(shadow.join("trace"), "").unwrap();
        let (root, shadow, library) = (root.into(), shadow.into(), library.into());
        Self { root, shadow, library, apart: apart.into() }
    }

    pub fn holding(self, cached: &Image, durable: &Image) -> Self {
        cached.write(&self.root);
        for (name, bytes) in &cached.0 {
            let file = self.root.join(name);
            fs::hard_link(&file, self.shadow_of(&file, "kept")).unwrap();
            fs::write(self.shadow_of(&file, "dirty"), bytes).unwrap();
            fs::write(self.shadow_of(&file, "synced"), &durable.0[name]).unwrap();
        }
        for folder in cached.1.iter().map(|name| self.root.join(name)).chain([self.root.clone()]) {
            let line = |entry: fs::DirEntry| {
                format!("{} {}\n", entry.metadata().unwrap().ino(), entry.file_name().display())
            };
            let names: String = fs::read_dir(&folder).unwrap().flatten().map(line).collect();
            fs::write(self.shadow_of(&folder, "synced"), names).unwrap();
        }
        self
    }

    pub fn under(&self, command: Run) -> Run {
        // Named only now, or the programs that start `sp` would be counted too.
        (command.under_shell(r#"LD_PRELOAD=$FAULT_LIBRARY exec "$@""#))
            .env("FAULT_LIBRARY", &self.library)
            .env("FAULT_ROOT", &self.root)
            .env("FAULT_DISK", &self.shadow)
    }

    /// Stages count from now, and from 1.
    pub fn plan(&self, stage: usize, fault: Fault) {
        let _between_stages = self.pause();
        fs::write(self.shadow.join("count"), "").unwrap();
        fs::write(self.shadow.join("plan"), format!("{stage} {fault:?}")).unwrap();
    }

    pub fn mend(&self) {
        let _between_stages = self.pause();
        fs::remove_file(self.shadow.join("plan")).unwrap();
    }

    pub fn kill(&self, process: &Process) {
        let _between_stages = self.pause();
        process.kill();
    }

    pub fn trace(&self) -> Vec<String> {
        fs::read_to_string(self.shadow.join("trace")).unwrap().lines().map(Into::into).collect()
    }

    /// The files as they are, and each other state in which a power cut could leave them now.
    pub fn images(&self) -> Vec<(&'static str, Image)> {
        let cached = Image::of(&self.root);
        let (mut renamed, mut gapped) = (cached.clone(), cached.clone());
        for (name, bytes) in &mut renamed.0 {
            *bytes = fs::read(self.shadow_of(&self.root.join(name), "synced")).unwrap();
        }
        for (name, bytes) in &mut gapped.0 {
            let synced = &renamed.0[name];
            let old = |at: usize| synced.get(at).copied().unwrap_or(0);
            let unsynced = bytes != synced;
            if unsynced && let Some(first) = (0..bytes.len()).find(|at| bytes[*at] != old(*at)) {
                let end = (first + 1).next_multiple_of(SECTOR).min(bytes.len());
                (first..end).for_each(|at| bytes[at] = old(at));
            }
        }
        let mut images = vec![("as cached", cached)];
        let durable = self.durable();
        for (name, image) in [
            ("only what was synced", durable.clone()),
            ("only one part's cache written", images[0].1.only(&self.apart, &durable)),
            ("only the rest's cache written", durable.only(&self.apart, &images[0].1)),
            ("new names without their bytes", renamed),
            ("later sectors without the first", gapped),
        ] {
            if images.iter().all(|(_, known)| *known != image) {
                images.push((name, image));
            }
        }
        images
    }

    /// A write that went past the library would be no stage, and would never count as synced.
    pub fn assert_saw_every_write(&self) {
        for (name, bytes) in Image::of(&self.root).0 {
            let seen = fs::read(self.shadow_of(&self.root.join(&name), "dirty"));
            assert!(seen.is_ok_and(|seen| seen == bytes), "{name:?} was written unseen");
        }
    }

    /// The stage that the fault struck first, or `missed`.
    pub fn struck(&self) -> String {
        self.trace().into_iter().find(|stage| stage.starts_with('!')).unwrap_or("missed".into())
    }

    fn durable(&self) -> Image {
        let mut image = Image::default();
        let mut folders = vec![(PathBuf::new(), self.shadow_of(&self.root, "synced"))];
        while let Some((folder, listing)) = folders.pop() {
            let names = fs::read_to_string(listing).unwrap();
            for (inode, name) in names.lines().filter_map(|line| line.split_once(' ')) {
                let (path, synced) =
                    (folder.join(name), self.shadow.join(format!("{inode}.synced")));
                if [".", ".."].contains(&name) || !is_stored(&path) || !synced.exists() {
                    continue;
                }
                if self.shadow.join(format!("{inode}.dirty")).exists() {
                    image.0.insert(path, fs::read(synced).unwrap());
                } else {
                    image.1.insert(path.clone());
                    folders.push((path, synced));
                }
            }
        }
        image
    }

    fn pause(&self) -> File {
        let trace = File::open(self.shadow.join("trace")).unwrap();
        trace.lock().unwrap();
        trace
    }

    fn shadow_of(&self, file: &Path, kind: &str) -> PathBuf {
        self.shadow.join(format!("{}.{kind}", fs::metadata(file).unwrap().ino()))
    }
}
