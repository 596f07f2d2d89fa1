//! Prepares a sandbox and starts the command in it, by way of `sp confine`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use sealpoint_core::text;
use sealpoint_os::foreground::{self, Hears};
use sealpoint_os::process;
use sealpoint_os::sandbox::{self, Access, Entry};
use sealpoint_shim::proxy::Proxy;

use super::git::{Guard, Watcher};
use super::grants::{self, Grants};
use super::stored::Stored;
use super::{SOCKET_VARIABLE, env_files, set, unstarted, variables, walk};
use crate::exit::{Done, Failure};

pub struct Sandbox {
    entries: Vec<Entry>,
    variables: Vec<OsString>,
    /// What is held back of the files, in sentences.
    notices: Vec<String>,
    /// Whether the vault could say which values it has.
    is_exact: bool,
    watcher: Watcher,
}

impl Sandbox {
    /// No thread may have been started.
    pub fn prepare(grants: &Grants<'_>, mut stored: Stored) -> Done<Self> {
        let mut view = grants::view(grants)?;
        let found = walk::walk(&view.granted(), &view.hidden());
        found.sockets.iter().chain(&found.closed).for_each(|path| view.hide(path));
        let mut guard = Guard::lay(&mut view, &found).map_err(unmade)?;
        // Before the `.env` files: their folders may move, as `git mv` needs, and the covers move along.
        view.pin();
        let covered = env_files::cover(&mut view, &found.env_files, &mut stored).map_err(unmade)?;
        let files: Vec<_> = covered.iter().map(|covered| &*covered.file).collect();
        let is_tracked = guard.overlook(&mut view, &files).map_err(unmade)?;

        let mut notices: Vec<_> = (covered.iter())
            .map(|it| format!("held back in {}: {}", view.name(&it.file), it.what))
            .collect();
        if is_tracked {
            notices
                .push("git tracks such a file, and the sandbox can read what was committed".into());
        }
        let variables = variables::held_back(&mut stored);
        let is_exact = stored.recognize(Vec::new()).is_some();
        // Or the watcher would keep its connection.
        drop(stored);
        let watcher = Watcher::start(&guard, &view).map_err(unmade)?;
        let mut entries = view.into_entries();
        entries.extend(grants::agent_socket(grants.socket));
        Ok(Self { entries, variables, notices, is_exact, watcher })
    }

    /// `own` has the run's variables, and `named` those of `--env`.
    pub fn run(
        mut self,
        proxy: &Proxy,
        program: &Path,
        words: &[OsString],
        own: Vec<(String, Option<OsString>)>,
        named: Vec<(OsString, OsString)>,
    ) -> Done<ExitStatus> {
        self.variables.retain(|held| {
            !own.iter().any(|(name, _)| held == name.as_str())
                && !named.iter().any(|(name, _)| held == name)
        });
        self.say_what_is_held_back();

        let (before, (line, theirs)) = (proxy.moment(), UnixStream::pair().map_err(unstarted)?);
        let mut command = Command::new(program);
        command.arg(sandbox::COMMAND).arg(theirs.as_raw_fd().to_string());
        for Entry { access, outside, inside } in &self.entries {
            command.arg("--entry").arg(format!("{access:?}")).args([outside, inside]);
        }
        command.arg("--").args(words);
        process::hand_down(&mut command, theirs.into());
        for name in &self.variables {
            if variables::must_exist(name) {
                command.env(name, "");
            } else {
                command.env_remove(name);
            }
        }
        set(&mut command, own);
        set(&mut command, variables::OUTSIDE.map(|name| (name.to_owned(), None)));
        command.envs([
            ("TMPDIR", "/tmp"),
            ("XDG_CACHE_HOME", "/tmp/.cache"),
            ("npm_config_cache", "/tmp/.cache/npm"),
        ]);
        command.env_remove(SOCKET_VARIABLE).envs(named);

        pipe_file_input(&mut command).map_err(unstarted)?;
        let child = foreground::spawn(&mut command).map_err(unstarted)?;
        self.watcher.started(child.as_raw_pid().unsigned_abs());
        drop(command);
        process::raise_descriptor_limit();
        let (listener, _relay) = sandbox::attend(&line).unzip();
        listener.map_or(Ok(()), |listener| proxy.serve(listener, before)).map_err(unstarted)?;
        Ok(foreground::wait(child, Hears::Terminal))
    }

    fn say_what_is_held_back(&self) {
        let mut lines = Vec::new();
        if !self.variables.is_empty() {
            let names = text::listed(self.variables.iter().map(|name| name.display()));
            lines.push(format!("held back from the sandbox: {names} (--env NAME passes one)"));
        }
        lines.extend(self.notices.iter().cloned());
        if !lines.is_empty() && !self.is_exact {
            let why = "the vault can't be asked for its secrets, so only plain settings pass; \
                       after `sp unlock`, a new run holds back less";
            lines.push(why.into());
        }
        for line in lines {
            let _ = writeln!(io::stderr(), "sp: {}", text::line(&line));
        }
    }
}

/// A file that is handed down could be opened again for writing, as `/dev/stdin`.
fn pipe_file_input(command: &mut Command) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if input.metadata()?.is_file() {
        let (reader, mut writer) = io::pipe()?;
        command.stdin(reader);
        std::thread::Builder::new().spawn(move || io::copy(&mut input, &mut writer))?;
    }
    Ok(())
}

pub fn unmade(why: io::Error) -> Failure {
    Failure::usage(format!("the sandbox can't be made, so nothing was run: {why}"))
}

/// What `sp run --sandbox` runs in order to enter the sandbox.
#[derive(clap::Args)]
pub struct Confine {
    line: RawFd,
    /// An access, a path outside, and a path inside.
    #[arg(long = "entry", num_args = 3)]
    entries: Vec<PathBuf>,
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Confine {
    pub fn run(self) -> Done {
        let entry = |[access, outside, inside]: &[PathBuf; 3]| {
            let access = match access.to_str() {
                Some("Read") => Access::Read,
                Some("Write") => Access::Write,
                Some("Replaced") => Access::Replaced,
                _ => Access::Hidden,
            };
            Entry { inside: inside.clone(), access, outside: outside.clone() }
        };
        let view = self.entries.as_chunks().0.iter().map(entry).collect();
        foreground::exit_as(sandbox::confine(self.line, view, &self.command).map_err(unmade)?)
    }
}
