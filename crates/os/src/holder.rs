//! Which of our user's processes holds a socket, as `/proc` shows it.

use std::fs;
use std::path::{Path, PathBuf};

/// Whether a process whose executable is named `program` holds the socket `inode`, and was started
/// with `variable`, written as `NAME=VALUE`.
pub fn is_held_by(inode: u32, program: &str, variable: &str) -> bool {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let runs =
        |process: &Path| fs::read_link(process.join("exe")).is_ok_and(|it| it.ends_with(program));
    let holds = |process: &Path| {
        entries(&process.join("fd")).any(|fd| fs::read_link(fd).is_ok_and(|it| it == socket))
    };
    let has_variable = |process: &Path| {
        let environment = fs::read(process.join("environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
    };
    entries(Path::new("/proc")).any(|it| runs(&it) && holds(&it) && has_variable(&it))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
