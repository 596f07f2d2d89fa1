//! The test's side of `tests/faults/disk.c`: it plans a fault, and tells what a power cut would leave.

use std::collections::BTreeMap;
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

/// A home's files, by their paths in it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Image(pub BTreeMap<PathBuf, Vec<u8>>);

impl Image {
    pub fn of(dir: &Path) -> Self {
        let read =
            |file: PathBuf| (file.strip_prefix(dir).unwrap().into(), fs::read(file).unwrap());
        let mut image = Self(crate::vault::files(dir).into_iter().map(read).collect());
        image.0.retain(|name, _| name.file_stem().unwrap() != "daemon");
        image
    }

    pub fn write(&self, dir: &Path) {
        fs::create_dir_all(dir.join("audit")).unwrap();
        self.0.iter().for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    }
}

pub struct Disk {
    home: PathBuf,
    shadow: PathBuf,
    library: PathBuf,
}

impl Disk {
    /// Fills `home` with `cached`, of which the disk has only `durable`.
    pub fn new(home: &Home, library: &Path, cached: &Image, durable: &Image) -> Self {
        let disk =
            Self { home: home.dir().into(), shadow: home.scratch("disk"), library: library.into() };
        cached.write(&disk.home);
        fs::create_dir(&disk.shadow).unwrap();
        fs::write(disk.shadow.join("trace"), "").unwrap();
        for (name, bytes) in &cached.0 {
            let file = disk.home.join(name);
            fs::hard_link(&file, disk.shadow_of(&file, "kept")).unwrap();
            fs::write(disk.shadow_of(&file, "dirty"), bytes).unwrap();
            fs::write(disk.shadow_of(&file, "synced"), &durable.0[name]).unwrap();
        }
        for folder in [disk.home.clone(), disk.home.join("audit")] {
            let line = |entry: fs::DirEntry| {
                format!("{} {}\n", entry.metadata().unwrap().ino(), entry.file_name().display())
            };
            let names: String = fs::read_dir(&folder).unwrap().flatten().map(line).collect();
            fs::write(disk.shadow_of(&folder, "synced"), names).unwrap();
        }
        disk
    }

    pub fn under(&self, command: Run) -> Run {
        // Named only now, or the programs that start `sp` would be counted too.
        (command.under_shell(r#"LD_PRELOAD=$FAULT_LIBRARY exec "$@""#))
            .env("FAULT_LIBRARY", &self.library)
            .env("FAULT_HOME", &self.home)
            .env("FAULT_DISK", &self.shadow)
    }

    /// Stages count from now, and from 1.
    pub fn plan(&self, stage: usize, fault: Fault) {
        let _between_stages = self.pause();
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
        let cached = Image::of(&self.home);
        let (mut renamed, mut gapped) = (cached.clone(), cached.clone());
        for (name, bytes) in &mut renamed.0 {
            *bytes = fs::read(self.shadow_of(&self.home.join(name), "synced")).unwrap();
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
        let mixed = |log: &Image, rest: &Image| {
            let in_log = |file: &(PathBuf, Vec<u8>)| file.0.starts_with("audit");
            let rest = rest.0.clone().into_iter().filter(|file| !in_log(file));
            Image(log.0.clone().into_iter().filter(in_log).chain(rest).collect())
        };
        for (name, image) in [
            ("only the log's cache written", mixed(&images[0].1, &durable)),
            ("only the vault's cache written", mixed(&durable, &images[0].1)),
            ("only what was synced", durable),
            ("new names without their bytes", renamed),
            ("later sectors without the first", gapped),
        ] {
            if images.iter().all(|(_, known)| *known != image) {
                images.push((name, image));
            }
        }
        images
    }

    fn durable(&self) -> Image {
        let mut image = Image::default();
        for folder in ["", "audit"] {
            let names = fs::read_to_string(self.shadow_of(&self.home.join(folder), "synced"));
            for (inode, name) in names.unwrap().lines().filter_map(|line| line.split_once(' ')) {
                let is_file = self.shadow.join(format!("{inode}.kept")).exists();
                if is_file && !name.starts_with("daemon.") {
                    let bytes = fs::read(self.shadow.join(format!("{inode}.synced"))).unwrap();
                    image.0.insert(Path::new(folder).join(name), bytes);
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
