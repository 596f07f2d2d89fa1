//! The drill's child processes. Each leads a process group, which ends when its handle is dropped.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use sealpoint_core::limits::{DRILL_OUTPUT_BYTES, MIB};
use sealpoint_core::sync::hold;
use sealpoint_core::time::Span;
use sealpoint_os::interrupt;

use crate::gateway::Halt;
use crate::orphans::STARTED;

/// A program and its arguments, to run in `folder` and away from the terminal.
pub fn command(words: &[String], folder: &Path) -> Command {
    let (program, arguments) = words.split_first().map_or(("", words), |(p, rest)| (p, rest));
    let mut command = if program.contains('/') {
        Command::new(folder.join(program))
    } else {
        Command::new(program)
    };
    command.args(arguments).current_dir(folder).stdin(Stdio::null());
    sealpoint_os::process::detach(&mut command);
    command
}

/// The leader is not reaped before the drop, so the group's number stays ours until then.
pub struct Group {
    pub leader: Child,
    spared: bool,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut started = hold(&STARTED);
        let leader = command.spawn()?;
        started.insert(leader.id());
        Ok(Self { leader, spared: false })
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    pub fn signal_leader(&self, signal: Signal) {
        let _ = process::kill_process(self.pid(), signal);
    }

    pub fn signal_all(&self, signal: Signal) {
        let _ = process::kill_process_group(self.pid(), signal);
    }

    /// Once the leader has ended, whether it did so with status 0.
    pub fn ended(&self) -> Option<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = process::waitid(WaitId::Pid(self.pid()), options).ok()??;
        Some(status.exit_status() == Some(0))
    }

    /// Lets what the leader has started live on.
    pub fn spare(mut self) {
        self.spared = true;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.spared {
            self.signal_all(Signal::KILL);
        }
        let _ = self.leader.wait();
        hold(&STARTED).remove(&self.leader.id());
    }
}

/// A command under way. It writes to files, which a daemon that it leaves behind can't hold up.
pub struct Running {
    pub group: Group,
    name: String,
    outputs: [File; 2],
}

pub struct Ran {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
    name: String,
}

impl Running {
    pub fn start(name: &str, command: &mut Command) -> Result<Self, Halt> {
        let mut start = || {
            let outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
            let [stdout, stderr] = &outputs;
            let group =
                Group::spawn(command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?))?;
            Ok(Self { group, name: name.to_owned(), outputs })
        };
        start().map_err(|error: io::Error| {
            let program = command.get_program().display();
            Halt::Trouble(format!("`{name}` could not start {program}: {error}"))
        })
    }

    /// Waits for its end. Cleaning up is not `interruptible`.
    pub fn wait(&self, limit: Duration, interruptible: bool) -> Result<Ran, Halt> {
        let began = Instant::now();
        loop {
            if let Some(ran) = self.poll()? {
                return Ok(ran);
            }
            if interruptible && interrupt::happened() {
                return Err(Halt::Interrupted);
            }
            if began.elapsed() > limit {
                let (name, limit) = (&self.name, Span(limit));
                return Err(Halt::Trouble(format!("`{name}` did not end within {limit}")));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn poll(&self) -> Result<Option<Ran>, Halt> {
        let (name, ended) = (self.name.clone(), self.group.ended());
        let size = |file: &File| file.metadata().map_or(0, |meta| meta.len());
        if self.outputs.iter().any(|file| size(file) > DRILL_OUTPUT_BYTES as u64) {
            let limit = DRILL_OUTPUT_BYTES / MIB;
            return Err(Halt::Trouble(format!("`{name}` printed more than {limit} MiB")));
        }
        Ok(ended.map(|succeeded| {
            let [stdout, stderr] = self.outputs.each_ref().map(|mut file| {
                let mut bytes = Vec::new();
                let most = DRILL_OUTPUT_BYTES as u64;
                let _ = file.rewind().and_then(|()| file.take(most).read_to_end(&mut bytes));
                String::from_utf8_lossy(&bytes).into_owned()
            });
            Ran { succeeded, stdout, stderr, name }
        }))
    }
}

impl Ran {
    /// Its output, if it succeeded.
    pub fn success(self) -> Result<String, Halt> {
        if self.succeeded {
            return Ok(self.stdout);
        }
        let said = [&self.stderr, &self.stdout].map(|said| said.trim().lines().last());
        let said = said.into_iter().flatten().next().unwrap_or("it said nothing");
        // Left whole, since half of a credential could no longer be scrubbed.
        Err(Halt::Trouble(format!("`{}` failed: {said}", self.name)))
    }
}
