//! Runs a command with no terminal and no inherited environment, and judges what it printed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::process::Process;
use crate::terminal::Terminal;
use crate::wait::TIMEOUT;

/// No daemon of a test may notify the developer, or hold up their machine's sleep.
const NO_BUSES: [(&str, &str); 2] =
    [("DBUS_SESSION_BUS_ADDRESS", "disabled:"), ("DBUS_SYSTEM_BUS_ADDRESS", "disabled:")];

/// The `sp` that cargo built beside the running test.
pub fn binary() -> PathBuf {
    if let Some(other) = std::env::var_os("SP_TEST_BINARY") {
        return other.into();
    }
    let test = std::env::current_exe().unwrap();
    let profile = test.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    profile.expect("a test under target/PROFILE").join("sp")
}

/// A command not yet started.
#[must_use]
pub struct Run {
    words: Vec<std::ffi::OsString>,
    environment: Vec<(std::ffi::OsString, std::ffi::OsString)>,
    folder: Option<PathBuf>,
    input: Vec<u8>,
}

impl Run {
    /// `sp` with no home and no passphrase. `Home::sp` and `Home::owner` supply them.
    pub fn sp() -> Self {
        Self::program(binary())
    }

    pub fn program(program: impl AsRef<OsStr>) -> Self {
        let words = vec![program.as_ref().to_owned()];
        Self { words, environment: Vec::new(), folder: None, input: Vec::new() }
    }

    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.words.push(word.as_ref().to_owned());
        self
    }

    pub fn args(self, words: &[&str]) -> Self {
        words.iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().to_owned()));
        self
    }

    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub fn stdin(self, input: impl AsRef<[u8]>) -> Self {
        Self { input: input.as_ref().to_vec(), ..self }
    }

    /// Hands the command to a shell script as `"$@"`, as in `ulimit -f 1; exec "$@"`.
    pub fn under_shell(mut self, script: &str) -> Self {
        self.words.splice(..0, ["/bin/sh", "-c", script, "sh"].map(Into::into));
        self
    }

    /// Runs to the end, and expects status 0.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    /// Runs to the end, and expects `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        self.output().exits(code)
    }

    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Starts in the background.
    pub fn spawn(self) -> Running {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(&self.input).unwrap();
        input.rewind().unwrap();
        self.start(&[], input.into(), None, None)
    }

    /// Starts in the background on the given input and output.
    pub fn spawn_on(self, input: impl Into<Stdio>, output: impl Into<Stdio>) -> Running {
        self.start(&[], input.into(), Some(output.into()), None)
    }

    /// Starts on a new pseudo-terminal, which becomes the command's controlling terminal.
    pub fn in_terminal(self) -> Terminal {
        Terminal::open(|tty| {
            let stdio = || Stdio::from(tty.try_clone().unwrap());
            self.env("TERM", "xterm").start(&["--ctty"], stdio(), Some(stdio()), Some(stdio()))
        })
    }

    fn start(
        self,
        flags: &[&str],
        input: Stdio,
        out: Option<Stdio>,
        err: Option<Stdio>,
    ) -> Running {
        // Files rather than pipes: they never fill, and a daemon that inherits one delays nobody.
        let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        // setsid(1) executes the command in place, out of reach of the developer's own terminal.
        let mut command = Command::new("setsid");
        command.args(flags).args(&self.words).stdin(input);
        command.env_clear().envs(NO_BUSES).envs(self.environment);
        command.stdout(out.unwrap_or_else(|| stdout.try_clone().unwrap().into()));
        command.stderr(err.unwrap_or_else(|| stderr.try_clone().unwrap().into()));
        if let Some(folder) = self.folder {
            command.current_dir(folder);
        }
        let child = command.spawn().expect("setsid(1), from util-linux");
        let process = Process::find(child.id()).expect("a pidfd for the child");
        Running { command: format!("{:?}", self.words), child, process, stdout, stderr }
    }
}

/// A command under way. Dropping it kills it.
pub struct Running {
    command: String,
    child: Child,
    process: Process,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn process(&self) -> Process {
        self.process.clone()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let exited = self.process.exits_within(TIMEOUT);
        assert!(exited, "gave up waiting for {} to exit\n{}", self.command, self.stderr());
        let code = self.child.wait().unwrap().code();
        Output { command: self.command.clone(), code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads without moving the offset, which the writer shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a command left behind.
#[derive(Debug)]
pub struct Output {
    command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let Self { command, stdout, stderr, .. } = &self;
        assert_eq!(self.code, Some(code), "the status of {command}\n{stdout}\n{stderr}");
        self
    }

    /// Expects `text` on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    /// Standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Standard output as JSON Lines.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}
