//! What a process is, as far as the kernel will tell: its program, script, folder and parents.

mod interpreter;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

pub use self::interpreter::{is_interpreter, script_among};
use crate::process::Process;

const PARENTS: usize = 8;
const COMMAND_LINE_BYTES: usize = 64 << 10;
/// A larger file gets no digest.
const PROGRAM_BYTES: u64 = 1 << 30;
const REMEMBERED_DIGESTS: usize = 1024;

#[derive(Debug, Default)]
pub struct Identity {
    pub exe: Option<Program>,
    /// The file that an interpreter was told to run. A process can rewrite its arguments.
    pub script: Option<Program>,
    pub started: Option<SystemTime>,
    pub cwd: Option<PathBuf>,
    /// Nearest first.
    pub parents: Vec<(u32, Option<PathBuf>)>,
}

/// A file held open, so that it can be hashed after its process has gone.
#[derive(Debug)]
pub struct Program {
    pub path: PathBuf,
    file: Option<File>,
}

impl Identity {
    pub fn of(process: &Process) -> Self {
        let entry = |name| Path::new("/proc").join(process.pid().to_string()).join(name);
        let exe = exe(process).map(|path| Program { path, file: regular_file(&entry("exe")) });
        let cwd = fs::read_link(entry("cwd")).ok();
        let script = exe.as_ref().zip(cwd.as_deref()).and_then(|(exe, cwd)| {
            let path = cwd.join(script_argument(&exe.path, &entry("cmdline"))?);
            let file = regular_file(&entry("root").join(path.strip_prefix("/").ok()?));
            if file.is_none() && !path.is_file() {
                return None;
            }
            Some(Program { path: path.canonicalize().unwrap_or(path), file })
        });
        let parents = std::iter::successors(process.parent(), Process::parent)
            .take(PARENTS)
            .map(|parent| (parent.pid(), self::exe(&parent)))
            .collect();
        let identity = Self { exe, script, started: process.started(), cwd, parents };
        // All of the above was read by number, which is this process's only while it lives.
        if process.has_exited() { Self::default() } else { identity }
    }
}

fn exe(process: &Process) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{}/exe", process.pid())).ok()
}

fn script_argument(exe: &Path, command_line: &Path) -> Option<PathBuf> {
    let bytes = crate::file::start_of(command_line, COMMAND_LINE_BYTES).ok()?;
    let script = script_among(exe, bytes.split(|byte| *byte == 0).skip(1))?;
    Some(OsStr::from_bytes(script).into())
}

fn regular_file(path: &Path) -> Option<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// Device, inode, size and the time of the last change, which no user can set back.
type FileIdentity = (u64, u64, u64, i64, i64);

/// Digests by file identity, since agents are large programs that start many times.
#[derive(Default)]
pub struct Digests(Mutex<HashMap<FileIdentity, Arc<OnceLock<Option<String>>>>>);

impl Digests {
    pub fn of_file(&self, path: &Path) -> Option<String> {
        self.of(&Program { path: path.to_owned(), file: regular_file(path) })
    }

    /// The SHA-256 in hexadecimal. Blocks while the file is read, once for all who ask.
    pub fn of(&self, program: &Program) -> Option<String> {
        let file = program.file.as_ref()?;
        let meta = file.metadata().ok().filter(|meta| meta.len() <= PROGRAM_BYTES)?;
        let identity = (meta.dev(), meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let digest = {
            let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if known.len() >= REMEMBERED_DIGESTS {
                known.clear();
            }
            Arc::clone(known.entry(identity).or_default())
        };
        digest
            .get_or_init(|| crate::file::sha256(file.take(meta.len())).ok().map(hex::encode))
            .clone()
    }
}

/// Whether a file that begins with `start` is one that the kernel runs without an interpreter.
pub fn is_binary(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF")
}
