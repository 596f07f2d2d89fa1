//! Sets aside what a sandbox has newly made that git would run: hooks, settings, and pointers to them.
//!
//! Nothing is deleted. The sandbox may still be running, so no change here follows a link.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sealpoint_core::text;
use sealpoint_os::sandbox::watch::Folder;

use super::settings::Setting;
use super::{
    ALTERNATES, CONFIGS, Guard, common_dir_of, files_in, git_dir_of, pointer, read, with_scripts,
};
use crate::view::View;
use crate::walk::{self, FOLDER_PATH_BYTES, Found};

/// What is set aside gets this ending, and a number if that name is taken.
const HELD: &str = "held";
const REBASE_STEPS: &str = "rebase-merge/git-rebase-todo";
/// How many findings are reported one by one.
const NOTICES: usize = 50;

pub struct Review<'a> {
    pub guard: &'a Guard,
    pub view: &'a View,
    pub notices: BTreeSet<String>,
}

impl Review<'_> {
    pub fn notify(&mut self, notice: String) {
        let is_full = self.notices.len() >= NOTICES;
        let more = || format!("there is more; search for files that end in .{HELD}");
        self.notices.insert(if is_full { more() } else { notice });
    }

    /// Checks only the paths that must not exist, which is quick. Returns whether one did.
    pub fn check_absent(&mut self) -> bool {
        let mut was_planted = false;
        for path in &self.guard.absent {
            let resolved = walk::resolve(path);
            if !resolved.links.is_empty() || walk::exists(path) {
                self.hold(resolved.links.first().unwrap_or(path), "git would read or run it");
                was_planted = true;
            }
        }
        was_planted
    }

    /// Searches all that the sandbox can write to.
    pub fn everything(&mut self, threads: usize) -> Found {
        let mut found = self.search(threads);
        self.check_absent();
        let mut new = found.work_trees.clone();
        new.retain(|top| !self.guard.work_trees.contains(top) && self.view.is_writable(top));
        // The next run takes these for the owner's, even if they still lack a `HEAD`.
        found.git_dirs.extend(new.iter().map(|top| walk::resolve(&git_dir_of(top)).end));
        let common: Vec<_> = found.git_dirs.iter().map(|it| common_dir_of(it)).collect();
        found.git_dirs.extend(common);
        found.git_dirs.sort();
        found.git_dirs.dedup();
        for git_dir in found.git_dirs.iter().filter(|it| self.view.is_writable(it) && it.is_dir()) {
            self.git_dir(git_dir);
        }
        for top in &new {
            let dot_git = top.join(".git");
            // A linked work tree has the settings of its repository, and a clone only the user's.
            let git_dir = walk::resolve(&git_dir_of(top)).end;
            let is_linked =
                self.guard.git_dirs.contains(&git_dir) || git_dir.join("commondir").exists();
            if dot_git.is_symlink() || !dot_git.is_dir() {
                self.check_pointer(&dot_git, "gitdir: ");
            }
            let paths =
                if is_linked { &self.guard.hook_paths } else { &self.guard.user_hook_paths };
            paths.iter().for_each(|path| self.hooks(&top.join(path)));
        }
        found
    }

    /// A rebase that is left half done runs its `exec` steps for whoever continues it.
    pub fn rebases(&mut self, found: &Found) {
        for git_dir in found.git_dirs.iter().filter(|folder| self.view.is_writable(folder)) {
            let file = git_dir.join(REBASE_STEPS);
            let is_new = |step: &str| is_command(step) && !self.guard.rebase_steps.contains(step);
            let steps = read(&file).map(|steps| String::from_utf8_lossy(&steps).into_owned());
            let why = "the rebase would run its commands";
            match steps {
                Ok(steps) if steps.lines().any(is_new) => {
                    let rest = steps.split_inclusive('\n').filter(|it| !is_new(it.trim_end()));
                    self.replace(&file, why, Some(&rest.collect::<String>()));
                }
                Err(_) if walk::exists(&file) => {
                    self.hold(walk::resolve(&file).links.first().unwrap_or(&file), why);
                }
                _ => {}
            }
        }
    }

    /// A folder that can't be listed can still be entered, so it is opened and searched too.
    fn search(&mut self, threads: usize) -> Found {
        let mut found = walk::walk(self.view.writable(), &self.view.hidden(), threads);
        while let Some(closed) = found.closed.pop() {
            let Ok(folder) = Folder::open(&closed) else { continue };
            if !self.view.is_writable(&closed) {
                continue;
            }
            if closed.as_os_str().len() > FOLDER_PATH_BYTES {
                let _ = folder.set_mode(0);
                let start = text::clip(&self.view.name(&closed), 100);
                self.notify(format!("closed the folder {start}, which is too deep to be searched"));
            } else if folder.unlock().is_ok() {
                let mut more = walk::walk(std::slice::from_ref(&closed), &[], threads);
                more.closed.retain(|it| *it != closed);
                found.add(more);
            }
        }
        found
    }

    fn git_dir(&mut self, git_dir: &Path) {
        for config in CONFIGS.map(|name| git_dir.join(name)) {
            if self.view.is_open(&config) && walk::exists(&config) {
                self.config(&config);
            }
        }
        if self.guard.git_dirs.contains(git_dir) {
            return;
        }
        self.check_pointer(&git_dir.join("commondir"), "");
        self.alternates(&git_dir.join(ALTERNATES));
        self.hooks(&git_dir.join("hooks"));
        self.guard.user_hook_paths.iter().for_each(|path| self.hooks(&git_dir.join(path)));
    }

    fn config(&mut self, file: &Path) {
        let Some(settings) = read(file).ok().and_then(|text| self.guard.git.settings(&text)) else {
            return self.hold(file, "its settings can't be checked");
        };
        // A submodule's folder names its work tree. Any other folder, a checkout would overwrite.
        let is_harmless = |setting: &Setting| match setting.key.as_str() {
            "core.worktree" => {
                let resolved = walk::resolve(&file.with_file_name("").join(&setting.value));
                let is_tree = resolved.end.join(".git").is_file();
                resolved.links.is_empty() && is_tree && self.view.is_writable(&resolved.end)
            }
            _ => setting.is_harmless(),
        };
        let (kept, others): (Vec<_>, Vec<_>) = settings.into_iter().partition(is_harmless);
        if !others.is_empty() {
            let keys = listed(others.iter().map(|it| &*it.key));
            let kept: String = kept.iter().map(Setting::written).collect();
            self.replace(file, &format!("it sets {keys}"), Some(&kept));
        }
    }

    /// It must lead to a git folder that is guarded or reviewed.
    fn check_pointer(&mut self, file: &Path, prefix: &str) {
        // Git is still writing one that is empty, and refuses to read it.
        if file.symlink_metadata().map_or(true, |meta| meta.is_file() && meta.len() == 0) {
            return;
        }
        let resolved = pointer(file, prefix).map(|named| walk::resolve(&named));
        let is_near = resolved.as_ref().is_some_and(|to| self.is_near(file, &to.end));
        let is_checked = resolved.is_some_and(|resolved| {
            // Git needs no `HEAD` behind a `commondir`, but the search does.
            let is_found = !prefix.is_empty() || walk::exists(&resolved.end.join("HEAD"));
            resolved.links.is_empty() && is_found && self.view.is_writable(&resolved.end)
        });
        if file.is_symlink() || !is_checked {
            self.hold(file, "it leads git to settings that can't be checked");
        } else if !is_near {
            self.hold(file, "a later run would be given the folder that it leads to");
        }
    }

    /// A run is given the git folder of its work tree, which must not make one `--write` last for good.
    fn is_near(&self, file: &Path, git_dir: &Path) -> bool {
        let shared = self.view.writable().iter().filter(|root| file.starts_with(root));
        shared.chain(&self.guard.working_repository).any(|root| git_dir.starts_with(root))
    }

    fn alternates(&mut self, file: &Path) {
        let resolved = walk::resolve(file);
        let link = resolved.links.iter().find(|link| self.view.is_writable(link));
        if link.is_some() || (walk::exists(file) && self.view.is_open(&resolved.end)) {
            self.hold(link.unwrap_or(&resolved.end), "a later run would be shown what it leads to");
        }
    }

    fn hooks(&mut self, folder: &Path) {
        let resolved = walk::resolve(folder);
        if let Some(link) = resolved.links.iter().find(|link| self.view.is_writable(link)) {
            return self.hold(link, "git would run the hooks that it leads to");
        }
        if !self.view.is_open(&resolved.end) || !resolved.end.is_dir() {
            return;
        }
        for hook in files_in(with_scripts(&resolved.end)).iter().filter(|hook| !is_inert(hook)) {
            let known = hook.file_name().map(Into::into).zip(read(hook).ok());
            if !known.is_some_and(|known| self.guard.hooks.contains(&known)) {
                self.hold(hook, "git would run it");
            }
        }
    }

    fn hold(&mut self, path: &Path, why: &str) {
        self.replace(path, why, None);
    }

    fn replace(&mut self, path: &Path, why: &str, text: Option<&str>) {
        let name = self.view.name(path);
        match set_aside(path, text) {
            Ok(held) => {
                let held = self.view.name(&held);
                self.notify(format!("{name} is new, and {why}; it is now {held}"));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => self.notify(format!(
                "{name} is new, and {why}. It can't be set aside ({error}), so remove \
                 it before you run git there"
            )),
        }
    }
}

pub fn listed<'a>(keys: impl IntoIterator<Item = &'a str>) -> String {
    text::clip(&text::listed(keys), 200)
}

/// Renames `path`, puts `text` in its place, and returns its new name.
fn set_aside(path: &Path, text: Option<&str>) -> io::Result<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = Folder::open(parent)?;
    folder.unlock()?;
    let place = folder.path().join(name);
    let mut ending = HELD.to_owned();
    let mut number = 1_u64;
    while walk::exists(&place.with_added_extension(&ending)) {
        number += 1;
        ending = format!("{number}.{HELD}");
    }
    fs::rename(&place, place.with_added_extension(&ending))?;
    if let Some(text) = text {
        File::create_new(&place)?.write_all(text.as_bytes())?;
    }
    Ok(path.with_added_extension(ending))
}

/// Git runs neither its samples nor what has been set aside.
pub fn is_inert(hook: &Path) -> bool {
    hook.extension().is_some_and(|ending| ending == "sample" || ending == HELD)
}

pub fn rebase_commands(git_dir: &Path) -> Vec<String> {
    let steps = read(&git_dir.join(REBASE_STEPS)).unwrap_or_default();
    String::from_utf8_lossy(&steps).lines().filter(|it| is_command(it)).map(Into::into).collect()
}

fn is_command(step: &str) -> bool {
    matches!(step.split_whitespace().next(), Some("exec" | "x"))
}
