//! From what the owner names to the files that the daemon will see running.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealpoint_core::agent::Agent;
use sealpoint_core::trust::Hashed;
use sealpoint_os::file;
use sealpoint_os::identity::{Digests, is_binary, is_interpreter, script_among};

use crate::{Done, Failure};

/// As much of a file as the kernel reads to find its interpreter.
const SHEBANG_BYTES: usize = 256;
const BY_SESSION: &str = "start it, let it make a call, and use sp trust add --session ID";

pub struct Program {
    pub exe: Hashed,
    pub script: Option<Hashed>,
}

impl Program {
    /// With the digests that the daemon took, whatever has become of the files since.
    pub fn running(agent: &Agent) -> Done<Self> {
        let known = |path: Option<&String>, sha256: &Option<String>| match (path, sha256) {
            (Some(path), Some(sha256)) => Ok(Hashed {
                path: path.trim_end_matches(" (deleted)").to_owned(),
                sha256: sha256.clone(),
            }),
            _ => Err(refused!(
                "the daemon can't read what this session runs (another user, a container), so it \
                 could not recognise it again; answer its card instead"
            )),
        };
        let exe = known(agent.exe.as_ref(), &agent.sha256)?;
        let script = agent.script.as_ref().map(|script| known(Some(&script.path), &script.sha256));
        if script.is_none() && is_interpreter(Path::new(&exe.path)) {
            return Err(refused!(
                "this session is the interpreter {} with no script that can be told from its \
                 arguments, and an interpreter alone can't be trusted; answer its card instead",
                exe.path
            ));
        }
        Ok(Self { exe, script: script.transpose()? })
    }

    pub fn named(program: &Path, script: Option<&Path>) -> Done<Self> {
        let path = locate(program)?;
        let (start, shown) = (start_of(&path)?, path.display());
        let (exe, script) = match (script, start.strip_prefix(b"#!")) {
            (None, Some(line)) => (interpreter_of(&path, line)?, Some(path)),
            (Some(_), Some(_)) => return Err(launcher(&path)),
            (_, None) if !is_binary(&start) => {
                return Err(usage!(
                    "{shown} is no program and does not start with #!; name its interpreter too, as \
                     in sp trust add node {shown}"
                ));
            }
            (None, None) if is_interpreter(&path) => {
                return Err(usage!(
                    "{shown} is an interpreter and runs anything, so it can't be trusted alone; \
                     name the script too: sp trust add {} SCRIPT",
                    program.display()
                ));
            }
            (Some(_), None) if !is_interpreter(&path) => {
                return Err(usage!(
                    "{shown} is no interpreter that Sealpoint knows, so its arguments would not be \
                     checked; leave out the script to trust it with any"
                ));
            }
            (script, None) => (path, script.map(resolve).transpose()?),
        };
        Ok(Self { exe: hashed(&exe)?, script: script.as_deref().map(hashed).transpose()? })
    }
}

/// The file that a shell would run for `program`, or else the one of that name here.
pub fn locate(program: &Path) -> Done<PathBuf> {
    match which::which(program) {
        Ok(path) => resolve(&path),
        Err(_) if program.exists() || program.as_os_str().as_bytes().contains(&b'/') => {
            resolve(program)
        }
        Err(_) => Err(usage!("there is no {} on PATH; give its path", program.display())),
    }
}

fn resolve(path: &Path) -> Done<PathBuf> {
    match path.canonicalize() {
        Ok(file) if file.is_file() => Ok(file),
        Ok(_) => Err(unreadable(path, "it is not a regular file")),
        Err(error) => Err(unreadable(path, error)),
    }
}

fn start_of(path: &Path) -> Done<Vec<u8>> {
    file::start_of(path, SHEBANG_BYTES).map_err(|error| unreadable(path, error))
}

/// `line` is what follows the script's `#!`.
fn interpreter_of(script: &Path, line: &[u8]) -> Done<PathBuf> {
    let unclear = |why: &str| usage!("{} {why}; {BY_SESSION}", script.display());
    let words = command_in(line);
    let (name, options) = words.split_first().ok_or_else(|| unclear("names no interpreter"))?;
    let exe = locate(Path::new(OsStr::from_bytes(name)))?;
    if !is_binary(&start_of(&exe)?) {
        return Err(launcher(&exe));
    }
    let own = script.as_os_str().as_bytes();
    if script_among(&exe, options.iter().copied().chain([own])) != Some(own) {
        let exe = exe.display();
        return Err(unclear(&format!("is run by {exe} in a way that Sealpoint can't follow")));
    }
    Ok(exe)
}

/// The interpreter and its options in a `#!` line, seen through `env`.
fn command_in(line: &[u8]) -> Vec<&[u8]> {
    let line = line.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).peekable();
    if words.next_if(|first| first.ends_with(b"/env")).is_some() {
        while let Some(word) = words.next_if(|word| word.starts_with(b"-") || word.contains(&b'='))
        {
            if matches!(word, b"-u" | b"--unset" | b"-C" | b"--chdir") {
                words.next();
            }
        }
    }
    words.collect()
}

fn hashed(path: &Path) -> Done<Hashed> {
    let sha256 = Digests::default().of_file(path);
    let sha256 = sha256.ok_or_else(|| unreadable(path, "it is unreadable or larger than 1 GiB"))?;
    Ok(Hashed { path: path.to_string_lossy().into_owned(), sha256 })
}

fn launcher(path: &Path) -> Failure {
    usage!(
        "{} is a script that launches some other program; name the real interpreter and the \
         script, or {BY_SESSION}",
        path.display()
    )
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Failure {
    usage!("{} can't be hashed: {why}; check the path", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn env_and_its_own_words_are_seen_through() {
        for line in [
            "/usr/bin/env node --x\nmore",
            " /usr/bin/env  -S node\t--x\r\n",
            "/usr/bin/env -S -u A B=c node --x",
        ] {
            assert_eq!(command_in(line.as_bytes()), [&b"node"[..], b"--x"], "{line}");
        }
    }
}
