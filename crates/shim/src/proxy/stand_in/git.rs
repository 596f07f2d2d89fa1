//! The command that git would have run for `ssh`, had `sp run` not put the stand-in in its place.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use sealpoint_os::inspect::{self, words};
use sealpoint_os::process::Process;

use super::{COMMAND, LINKS};

/// Beside the stand-ins: a link to the environment that `sp run` was started with. It is no copy,
/// since a command may hold a password and a sandbox can read that folder.
pub const ENVIRONMENT: &str = "environment";

/// `None` if git is not the caller, or has no such command. The order is git's.
pub fn own_command() -> Option<String> {
    let git = caller()?;
    let program = || Some(shlex::try_quote(&before_run("GIT_SSH")?).ok()?.into_owned());
    let command = before_run("GIT_SSH_COMMAND").or_else(|| configured(git)).or_else(program);
    command.filter(|command| !command.contains(COMMAND))
}

/// As git starts it.
pub fn shell(command: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("{command} \"$@\""), command]);
    shell
}

/// The process number of git or git-lfs. A shell may stand between it and us.
pub fn caller() -> Option<u32> {
    let ancestors = std::iter::successors(Process::open(std::process::id()), Process::parent);
    let is_git = |pid: &u32| {
        let name = inspect::name(*pid);
        name == "git" || name.starts_with("git-")
    };
    ancestors.skip(1).take(2).map(|process| process.pid()).find(is_git)
}

/// A variable's value before this run, and any run around it, replaced it.
fn before_run(name: &str) -> Option<String> {
    let path = env::var_os("PATH").filter(|_| !super::is_confined())?;
    let runs = env::split_paths(&path).filter(|folder| folder.ends_with(LINKS));
    let mut variables = runs.flat_map(|folder| words(folder.join(ENVIRONMENT)));
    variables.find_map(|variable| {
        let value = variable.strip_prefix(name)?.strip_prefix('=')?;
        (!value.is_empty() && !value.contains(COMMAND)).then(|| value.to_owned())
    })
}

/// `core.sshCommand`. Git keeps its `-c` options and its repository from `ssh`, so they are read from it.
fn configured(git: u32) -> Option<String> {
    let arguments = inspect::arguments(git);
    let mut config = Command::new("git");
    let variables = words(inspect::environment_file(git));
    let variables = variables.iter().filter_map(|variable| variable.split_once('='));
    config.envs(variables.filter(|(name, _)| name.starts_with("GIT_CONFIG") || *name == "GIT_DIR"));
    let mut rest = arguments.iter().skip(1);
    while let Some(word) = rest.next() {
        match word.as_str() {
            "-c" | "--git-dir" => _ = config.arg(word).args(rest.next()),
            "-C" | "--work-tree" | "--namespace" => _ = rest.next(),
            _ if word.starts_with("--git-dir=") => _ = config.arg(word),
            _ if word.starts_with('-') => {}
            "clone" => {
                let made = rest.rev().find_map(|word| cloned(word));
                config.env("GIT_DIR", made.unwrap_or_else(|| "/dev/null".into()));
                break;
            }
            _ => break,
        }
    }
    config.args(["config", "core.sshCommand"]).stdin(Stdio::null()).stderr(Stdio::null());
    let command = String::from_utf8(config.output().ok()?.stdout).ok()?;
    Some(command.trim().to_owned()).filter(|command| !command.is_empty())
}

/// The new repository, if `word` is the folder or the URL of a clone that is under way.
fn cloned(word: &str) -> Option<PathBuf> {
    let name = word.trim_end_matches('/').rsplit(['/', ':']).next()?.trim_end_matches(".git");
    let folders =
        [format!("{word}/.git"), word.into(), format!("{name}/.git"), format!("{name}.git")];
    // Until its first fetch, a repository has no index.
    let is_new = |folder: &PathBuf| folder.join("HEAD").is_file() && !folder.join("index").exists();
    folders.into_iter().map(PathBuf::from).find(is_new)
}
