//! What the kernel shows of a process, by its number.

use std::fs;
use std::path::{Path, PathBuf};

use crate::process::{Stat, children_of};

/// 0 if its leader is outside the container.
pub fn session(pid: u32) -> Option<u32> {
    Some(Stat::of(pid)?.session)
}

/// May skip a child while another one ends.
pub fn children(pid: u32) -> Vec<u32> {
    let tasks = entries(format!("/proc/{pid}/task"));
    let lists: Vec<_> = tasks.flat_map(|task| fs::read_to_string(task.join("children"))).collect();
    // Not every kernel has these lists. Without them, all processes are looked at.
    if lists.is_empty() {
        return children_of(pid).collect();
    }
    lists.join(" ").split_whitespace().flat_map(str::parse).collect()
}

/// Whether the process or one below it has a socket open.
pub fn has_socket(pid: u32) -> bool {
    let mut files = entries(format!("/proc/{pid}/fd")).flat_map(fs::read_link);
    files.any(|file| file.to_string_lossy().starts_with("socket:"))
        || children(pid).into_iter().any(has_socket)
}

/// As the process gives it itself.
pub fn name(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().to_owned()
}

pub fn arguments(pid: u32) -> Vec<String> {
    words(format!("/proc/{pid}/cmdline"))
}

/// A file of [`words`] with the variables that it was started with.
pub fn environment_file(pid: u32) -> PathBuf {
    format!("/proc/{pid}/environ").into()
}

/// The texts between a file's NUL bytes. None if it can't be read.
pub fn words(file: impl AsRef<Path>) -> Vec<String> {
    let bytes = fs::read(file).unwrap_or_default();
    let words = bytes.split(|byte| *byte == 0).filter(|word| !word.is_empty());
    words.map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
