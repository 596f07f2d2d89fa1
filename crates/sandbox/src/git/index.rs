//! Has git ignore a file of which the sandbox sees only a copy. Otherwise `git stash` would fail on
//! it, and `git commit -a` would commit the copy, which a later checkout would put in the real one's place.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::program::output;
use super::review::Review;
use super::{Guard, common_dir_of, git_dir_of, read};
use crate::view::View;

impl Guard {
    /// Returns whether git tracks one of `files`, so that its history may hold what the copy lacks.
    pub fn ignore(&mut self, view: &mut View, files: &[&Path]) -> io::Result<bool> {
        let mut is_tracked = false;
        // Linked work trees share one list.
        let mut lists: BTreeMap<PathBuf, Vec<u8>> = BTreeMap::new();
        for top in &self.work_trees.clone() {
            let common = common_dir_of(&git_dir_of(top));
            if !view.is_writable(&common) {
                continue;
            }
            let excluded = lists.entry(common.join("info/exclude")).or_default();
            for file in files {
                let nearest = file.ancestors().find(|it| self.work_trees.contains(*it));
                let Some(name) = file.strip_prefix(top).ok().filter(|_| nearest == Some(top))
                else {
                    continue;
                };
                let list = ["ls-files", "-t", "--cached", "--others", "--exclude-standard"];
                match self.on_file(top, &list, name).unwrap_or_default().first() {
                    Some(b'?') => excluded.extend(pattern(name)),
                    Some(b'H') => {
                        is_tracked = true;
                        self.ignored.push((top.clone(), name.to_owned()));
                    }
                    other => is_tracked |= other.is_some(),
                }
            }
        }
        for (list, excluded) in lists {
            if let Some(own) = read(&list).ok().filter(|_| !excluded.is_empty()) {
                view.replace(&list, &[own, excluded].concat())?;
            }
        }
        Ok(is_tracked)
    }

    fn on_file(&self, top: &Path, words: &[&str], file: &Path) -> Option<Vec<u8>> {
        // If its `.git` has been ruined, git must not go looking for another.
        output(self.git.command(top)?.arg("--git-dir=.git").args(words).arg("--").arg(file))
    }
}

pub fn mark(guard: &Guard) {
    for (top, file) in &guard.ignored {
        guard.on_file(top, &["update-index", "--skip-worktree"], file);
    }
}

pub fn unmark(review: &mut Review<'_>) {
    let guard = review.guard;
    for (top, file) in &guard.ignored {
        let is_marked =
            || guard.on_file(top, &["ls-files", "-t"], file).is_some_and(|it| it.starts_with(b"S"));
        let words = ["update-index", "--no-skip-worktree"];
        if guard.on_file(top, &words, file).is_none() && is_marked() {
            let name = review.view.name(&top.join(file));
            review.notify(format!(
                "git still overlooks changes to {name}; run `git update-index --no-skip-worktree` on it"
            ));
        }
    }
}

/// A line of an exclude file that matches exactly `name`.
fn pattern(name: &Path) -> Vec<u8> {
    let mut line = b"\n/".to_vec();
    for byte in name.as_os_str().as_bytes() {
        match byte {
            b'\n' => line.push(b'?'),
            b'\\' | b'*' | b'?' | b'[' | b' ' => line.extend([b'\\', *byte]),
            _ => line.push(*byte),
        }
    }
    line.push(b'\n');
    line
}
