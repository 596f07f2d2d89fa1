//! Tells the owner and the agent which files the sandbox lacks, and which flag adds them.
//!
//! To the kernel such a file is simply not there, so nothing reports a failed open. What can be known
//! without tracing the command is whether it failed, and which paths its arguments name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{fs, io};

use rustix::fs::{Access, access};
use sealpoint_core::text;

use crate::grants::{Private, is_off_limits};
use crate::view::View;
use crate::{Options, walk};

/// In the home folder, where an agent looks when a file is missing.
const NOTE: &str = "SANDBOX.txt";
/// How many of the paths in a command's arguments are looked at, and how many of them are named.
const PATHS: usize = 100;
const HINTS: usize = 5;
const FLAGS: &str = "--read PATH shows it a path, and --write PATH lets it write there";

/// A shell gives a status above 128 for a signal, such as that of Ctrl-C.
pub fn is_failure(ended: ExitStatus) -> bool {
    ended.code().is_some_and(|code| (1..=128).contains(&code))
}

pub fn leave_note(view: &mut View) -> io::Result<()> {
    let Some(home) = std::env::home_dir().filter(|home| home.is_absolute() && home.is_dir()) else {
        return Ok(());
    };
    let listed = |paths: &[PathBuf]| text::listed(paths.iter().map(|path| path.display()));
    let (writable, granted) = (listed(view.writable()), listed(&view.granted()));
    let note = format!(
        "This is the sandbox of `sp run`. Files outside it look missing or read-only.\n\
         Beside the system and its tools, it can read: {granted}\n\
         Beside a /tmp and a home folder that end with it, it can write to: {writable}\n\
         Only its owner can add a path, when starting it: {FLAGS}.\n"
    );
    let file = view.scratch(NOTE);
    fs::write(&file, note)?;
    view.show_at(&home.join(NOTE), &file);
    Ok(())
}

/// What to say if the command fails.
pub fn hints(view: &View, private: &Private, options: &Options<'_>) -> Vec<String> {
    let homes: Vec<_> = options.homes.iter().map(|home| walk::resolve(home).end).collect();
    let mut paths = named_paths(options);
    paths.retain(|real| !homes.iter().any(|home| real.starts_with(home)));
    let hints: BTreeSet<_> = paths.iter().filter_map(|real| hint(view, private, real)).collect();
    if hints.is_empty() {
        return vec![format!("the command failed. If the sandbox lacks a file: {FLAGS}")];
    }
    hints.into_iter().take(HINTS).map(|hint| format!("the command failed, and {hint}")).collect()
}

/// Where the words in the command's arguments lead, also those in a script for a shell.
fn named_paths(options: &Options<'_>) -> Vec<PathBuf> {
    let arguments = options.command.iter().skip(1).filter_map(|argument| argument.to_str());
    let ends_word = |c: char| c.is_whitespace() || "\"'`;&|<>()=".contains(c);
    let words = arguments.flat_map(|argument| argument.split(ends_word).chain([argument]));
    let absolute = |word: &str| match word.split_once('/')? {
        ("~" | "$HOME" | "${HOME}", rest) => Some(std::env::home_dir()?.join(rest)),
        _ => std::path::absolute(word).ok(),
    };
    words.filter_map(absolute).take(PATHS).map(|path| walk::resolve(&path).end).collect()
}

fn hint(view: &View, private: &Private, real: &Path) -> Option<String> {
    // A file that is to be made needs its folder.
    let existing = if real.exists() { real } else { real.parent().filter(|it| it.is_dir())? };
    if is_off_limits(existing) || view.is_writable(real) {
        return None;
    }
    let name = existing.display();
    let warning = if private.holds(real) { ", with the credentials in it" } else { "" };
    if existing == real && !view.shows_real(real) {
        return Some(format!(
            "{name} is not in the sandbox: --read {name} shows it{warning}, and --write also lets it be changed"
        ));
    }
    // Nobody means to write to a program, nor should be told to give away a whole home.
    let is_program = existing.is_file() && access(existing, Access::EXEC_OK).is_ok();
    let is_yours = access(existing, Access::WRITE_OK).is_ok() && private.allows(existing);
    (is_yours && !is_program)
        .then(|| format!("the sandbox can't write to {name}: --write {name} allows that"))
}
