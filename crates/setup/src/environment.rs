//! What a local MCP server takes over from the shell in which it is added.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;

/// What a local server gets of the environment in which it was added. None of it is secret.
pub const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];

pub fn inherited() -> BTreeMap<String, String> {
    let variable = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    INHERITED.into_iter().filter_map(variable).collect()
}

/// The program that a shell in `folder` would run, with `path` as its `PATH`.
pub fn located_in(program: &str, path: &OsStr, folder: &Path) -> Option<String> {
    let found = which::which_in(program, Some(path), folder).ok()?;
    Some(std::path::absolute(found).ok()?.to_string_lossy().into_owned())
}
