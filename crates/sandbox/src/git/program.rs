//! The owner's own git, which reads and writes settings here so that they mean what they mean to git.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::settings::{self, Setting};
use crate::view::View;
use crate::walk;

/// How many configs are remembered, so that an unchanged one is not parsed at each review.
const REMEMBERED: usize = 256;
/// These would lead git to another repository than the one that it is asked about.
const REDIRECTS: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG"];

#[derive(Default)]
pub struct Git {
    program: Option<PathBuf>,
    /// Its `PATH`, in case it is a script that starts other programs.
    folders: OsString,
    parsed: RefCell<HashMap<Vec<u8>, Vec<Setting>>>,
}

impl Git {
    /// The first on `PATH` that no sandbox in these folders could have put there.
    pub fn find(view: &View) -> Self {
        let is_owners = |path: &PathBuf| {
            let way = walk::resolve(path);
            path.is_absolute()
                && !way.links.iter().chain([&way.end]).any(|it| view.was_writable(it))
        };
        let on_path = which::which_all_global("git").into_iter().flatten();
        let program = on_path.chain(which::which("/usr/bin/git")).find(is_owners);
        let path = std::env::var_os("PATH").unwrap_or_default();
        // An empty `PATH` would stand for the working folder.
        let folders = std::env::split_paths(&path).filter(is_owners).chain(["/usr/bin".into()]);
        let folders = std::env::join_paths(folders).unwrap_or_else(|_| "/usr/bin".into());
        Self { program, folders, parsed: RefCell::default() }
    }

    /// In `folder`, and with nothing that would run a program of the repository's.
    pub fn command(&self, folder: &Path) -> Option<Command> {
        let mut command = Command::new(self.program.as_ref()?);
        command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
        command.arg("--literal-pathspecs").current_dir(folder).env("PATH", &self.folders);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        for name in REDIRECTS {
            command.env_remove(name);
        }
        Some(command)
    }

    /// The system's config of a git that is installed under a prefix of its own.
    pub fn installed_config(&self) -> Option<PathBuf> {
        Some(self.program.as_ref()?.canonicalize().ok()?.parent()?.parent()?.join("etc/gitconfig"))
    }

    /// A path as a setting gives it. It may be relative. Git expands the rare forms, such as `~ada/`.
    pub fn path(&self, value: &OsStr) -> PathBuf {
        let usual = settings::path(value);
        if !matches!(usual.as_os_str().as_bytes(), [b'~', ..] | [b'%' | b':', b'(', ..]) {
            return usual;
        }
        let expanded = self.command(Path::new("/")).and_then(|mut command| {
            command.args(["config", "--file", "/dev/null", "--null", "--type=path", "--default"]);
            output(command.arg(value).args(["--get", "no.setting"]))
        });
        let expanded = expanded.as_ref().and_then(|it| it.strip_suffix(b"\0"));
        expanded.map_or(usual, |path| OsStr::from_bytes(path).into())
    }

    /// Without those that `config` includes. `None` if git can't read it, or there is no git.
    pub fn settings(&self, config: &[u8]) -> Option<Vec<Setting>> {
        let mut parsed = self.parsed.borrow_mut();
        if let Some(settings) = parsed.get(config) {
            return Some(settings.clone());
        }
        let mut command = self.command(Path::new("/"))?;
        command.args(["config", "--file", "-", "--no-includes", "--null", "--list"]);
        let mut child = command.stdin(Stdio::piped()).spawn().ok()?;
        let mut input = child.stdin.take()?;
        let output = std::thread::scope(|scope| {
            let writer = std::thread::Builder::new();
            writer.spawn_scoped(scope, move || input.write_all(config)).ok()?;
            child.wait_with_output().ok().filter(|output| output.status.success())
        })?;
        let listed = output.stdout.split(|byte| *byte == 0).filter(|it| !it.is_empty());
        let settings: Vec<_> = listed.map(Setting::listed).collect();
        if parsed.len() >= REMEMBERED {
            parsed.clear();
        }
        parsed.insert(config.to_owned(), settings.clone());
        Some(settings)
    }
}

/// What `command` prints, if it succeeds.
pub fn output(command: &mut Command) -> Option<Vec<u8>> {
    command.output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}
