//! Guards what tells git to run something, in the repositories that exist when a sandbox starts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::program::Git;
use super::settings::Setting;
use super::{
    ALTERNATES, CONFIGS, files_in, needs, pointer, read, review, with_scripts, working_top,
};
use crate::grants::Private;
use crate::view::View;
use crate::walk::{self, Found};

/// As deep as git follows includes.
const INCLUDE_DEPTH: usize = 10;
const WORK_TREE_CONFIG: &str = "extensions.worktreeconfig";
/// Hook managers take their commands from these, at the top of the work tree.
const HOOK_LISTS: [&str; 7] = [
    ".lefthook.yml",
    ".overcommit.yml",
    ".pre-commit-config.yaml",
    "lefthook-local.yml",
    "lefthook.toml",
    "lefthook.yaml",
    "lefthook.yml",
];

/// What was there at the start, by which a review knows what is new.
#[derive(Default)]
pub struct Guard {
    pub(super) git: Git,
    pub(super) private: Private,
    pub(super) work_trees: BTreeSet<PathBuf>,
    pub(super) git_dirs: BTreeSet<PathBuf>,
    /// The common git folder of the working folder's repository.
    pub(super) working_repository: Option<PathBuf>,
    /// What git would read or run if it existed.
    pub(super) absent: BTreeSet<PathBuf>,
    /// The relative values of `core.hooksPath`: the user's own, and any repository's.
    pub(super) user_hook_paths: BTreeSet<PathBuf>,
    pub(super) hook_paths: BTreeSet<PathBuf>,
    /// The name and the text of each hook, of which a new work tree may have a copy.
    pub(super) hooks: BTreeSet<(OsString, Vec<u8>)>,
    /// The commands of the rebases that are under way.
    pub(super) rebase_steps: BTreeSet<String>,
    /// The text of each config that git could read, by its real path.
    pub(super) config_texts: BTreeMap<PathBuf, Vec<u8>>,
    pub(super) configs: BTreeMap<PathBuf, PrivateConfig>,
    /// The files that git is told to ignore while the sandbox runs, each with its work tree.
    pub(super) ignored: Vec<(PathBuf, PathBuf)>,
}

/// The copy of a repository's config that git uses inside.
pub(super) struct PrivateConfig {
    pub copy: PathBuf,
    /// The real file and the copy, at the start. They differ in what is held back.
    pub real: Vec<u8>,
    pub before: Vec<u8>,
}

/// Only the owner's settings and the working folder's repository make the sandbox see more. Any other
/// repository may be test data that came with a clone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Shown,
    Ignored,
}

impl Guard {
    pub fn new(view: &mut View, found: &Found, private: &Private) -> io::Result<Self> {
        let mut guard = Self {
            git: Git::find(view),
            private: private.clone(),
            work_trees: found.work_trees.iter().cloned().collect(),
            ..Self::default()
        };
        // A repository further up may keep its hooks down here.
        let above = view.writable().iter().flat_map(|root| root.ancestors());
        let above = above.filter(|folder| walk::exists(&folder.join(".git")));
        guard.work_trees.extend(above.map(Path::to_owned));

        let mut own = Vec::new();
        for file in needs::user_configs(&guard.git) {
            own.extend(guard.config(view, &file, INCLUDE_DEPTH, Needs::Shown)?);
        }
        guard.user_hook_paths = guard.hook_paths(&own);
        guard.user_hook_paths.retain(|path| path.is_relative());
        guard.show_default_files(view)?;
        guard.show_named_files(view, &own)?;
        guard.programs(view, Path::new("/"), &own)?;
        let working = working_top().filter(|top| view.shows_real(top));
        let mut others = guard.work_trees.clone();
        others.retain(|top| Some(top) != working.as_ref());
        let others = others.into_iter().map(|top| (top, Needs::Ignored));
        for (top, needs) in working.map(|top| (top, Needs::Shown)).into_iter().chain(others) {
            let dot_git = top.join(".git");
            let named = pointer(&dot_git, "gitdir: ");
            if named.is_some() {
                guard.protect(view, &dot_git)?;
            }
            guard.repository(view, &named.unwrap_or(dot_git), &top, &own, needs)?;
        }
        for git_dir in &found.git_dirs {
            if !guard.git_dirs.contains(git_dir) {
                guard.repository(view, git_dir, git_dir, &own, Needs::Ignored)?;
            }
        }
        Ok(guard)
    }

    /// `top` is where its hooks run, and `own` has the user's settings.
    fn repository(
        &mut self,
        view: &mut View,
        git_dir: &Path,
        top: &Path,
        own: &[Setting],
        needs: Needs,
    ) -> io::Result<()> {
        let git_dir = view.protect_links(git_dir)?;
        if !git_dir.is_dir() {
            return self.protect(view, &git_dir);
        }
        self.git_dirs.insert(git_dir.clone());
        self.rebase_steps.extend(review::rebase_commands(&git_dir));
        let commondir = git_dir.join("commondir");
        self.protect(view, &commondir)?;
        let common = match pointer(&commondir, "") {
            Some(named) => view.protect_links(&named)?,
            None => git_dir.clone(),
        };
        // A later run is shown what this names.
        self.protect(view, &common.join(ALTERNATES))?;
        let needs = if view.shows_real(&common) { needs } else { Needs::Ignored };
        self.other_work_trees(view, &common)?;
        // One without a work tree may be a tracked file of another, as test data is.
        let is_untracked = top != git_dir || git_dir.iter().any(|part| part == ".git");
        let [shared, per_tree] = CONFIGS;
        let mut settings = own.to_vec();
        for (file, is_shared) in [(common.join(shared), true), (git_dir.join(per_tree), false)] {
            let is_read = is_shared || settings.iter().any(|it| it.key == WORK_TREE_CONFIG);
            if is_read && view.is_writable(&file) {
                // Only a file can be mounted on, and an empty one changes nothing for git.
                let _ = File::create_new(&file);
            }
            if walk::exists(&file) {
                if is_untracked {
                    self.copy_config(view, &file)?;
                }
                settings.extend(self.config(view, &file, INCLUDE_DEPTH, needs)?);
            }
        }
        if needs == Needs::Shown {
            self.show_named_files(view, settings.get(own.len()..).unwrap_or_default())?;
            self.show_hooks(view, &common.join("hooks"))?;
            self.show_alternates(view, &common)?;
            self.working_repository = Some(common.clone());
        }

        let mut has_hooks = self.hook_folder(view, &common.join("hooks"))?;
        has_hooks |= self.programs(view, top, &settings)?;
        for list in HOOK_LISTS.map(|name| top.join(name)) {
            if has_hooks && walk::exists(&list) {
                self.protect(view, &list)?;
            }
        }
        Ok(())
    }

    /// Git would prune a work tree whose `.git` file it can't see, and so break it outside.
    fn other_work_trees(&mut self, view: &mut View, common: &Path) -> io::Result<()> {
        for tree in common.join("worktrees").read_dir().into_iter().flatten().flatten() {
            let tree = tree.path();
            let Some(dot_git) = pointer(&tree.join("gitdir"), "") else { continue };
            let back = pointer(&dot_git, "gitdir: ").map(|named| walk::resolve(&named).end);
            if !view.shows(&dot_git) && back.as_ref() == Some(&tree) {
                self.show(view, &dot_git)?;
            }
            // Only as the last resort, since `git gc` fails on a folder that it can't write to.
            if !view.shows(&dot_git) {
                self.protect(view, &tree)?;
            }
        }
        Ok(())
    }

    /// Git must be able to write it, as `push -u` does, so inside it is a link to a copy.
    fn copy_config(&mut self, view: &mut View, file: &Path) -> io::Result<()> {
        if view.is_open(file)
            && let Ok(real) = read(file)
        {
            let copy = view.redirect(file, &real)?;
            self.configs
                .insert(file.to_owned(), PrivateConfig { copy, before: real.clone(), real });
        }
        Ok(())
    }

    /// Its settings, with those of all that it includes, under whatever condition.
    fn config(
        &mut self,
        view: &mut View,
        file: &Path,
        depth: usize,
        needs: Needs,
    ) -> io::Result<Vec<Setting>> {
        self.protect(view, file)?;
        let real = walk::resolve(file).end;
        let Ok(text) = read(&real) else { return Ok(Vec::new()) };
        let Some(mut settings) = self.git.settings(&text) else { return Ok(Vec::new()) };
        self.config_texts.insert(real, text);
        if needs == Needs::Shown {
            self.show(view, file)?;
        }
        let includes = settings.iter().filter(|setting| setting.is_include() && depth > 0);
        let folder = file.parent().unwrap_or(file);
        let includes: BTreeSet<_> =
            includes.map(|setting| folder.join(self.git.path(&setting.value))).collect();
        for included in includes.iter().filter(|included| *included != file) {
            settings.extend(self.config(view, included, depth - 1, needs)?);
        }
        Ok(settings)
    }

    /// Guards the hooks and the scripts that `settings` name. Returns whether there are hooks.
    fn programs(&mut self, view: &mut View, top: &Path, settings: &[Setting]) -> io::Result<bool> {
        let mut has_hooks = false;
        for path in self.hook_paths(settings) {
            has_hooks |= self.hook_folder(view, &top.join(&path))?;
            self.hook_paths.extend(Some(path).filter(|path| path.is_relative()));
        }
        for setting in settings.iter().filter(|setting| !setting.is_harmless()) {
            if setting.key == "init.templatedir" {
                self.protect(view, &top.join(self.git.path(&setting.value)))?;
            }
            setting.scripts(top).iter().try_for_each(|file| self.protect(view, file))?;
        }
        Ok(has_hooks)
    }

    /// Returns whether it has a hook.
    fn hook_folder(&mut self, view: &mut View, folder: &Path) -> io::Result<bool> {
        let folder = view.protect_links(folder)?;
        if view.is_named(&folder) || view.is_named(with_scripts(&folder)) {
            return Ok(false);
        }
        if view.is_open(&folder) {
            // If this fails, the folder must stay absent.
            let _ = fs::create_dir_all(&folder);
        }
        let scripts = with_scripts(&folder);
        // Each `npm install` has husky write its own folder again, and fails if it can't.
        if scripts != folder && view.is_open(&folder) && folder.is_dir() {
            view.copy_folder(&folder)?;
        }
        self.protect(view, scripts)?;
        let mut hooks = if view.shows_real(scripts) { files_in(scripts) } else { Vec::new() };
        hooks.retain(|hook| !review::is_inert(hook));
        for hook in &hooks {
            self.protect(view, hook)?;
            self.hooks.extend(hook.file_name().map(OsString::from).zip(read(hook).ok()));
        }
        Ok(!hooks.is_empty())
    }

    /// Ensures that `path` keeps leading to what it leads to now, or to nothing.
    pub(super) fn protect(&mut self, view: &mut View, path: &Path) -> io::Result<()> {
        let end = view.protect_links(path)?;
        if view.is_open(&end) && walk::exists(&end) {
            view.make_read_only(&end);
        } else if view.is_open(&end) {
            self.absent.insert(end);
        }
        Ok(())
    }

    pub(super) fn hook_paths(&self, settings: &[Setting]) -> BTreeSet<PathBuf> {
        let named = settings.iter().filter(|it| it.key == "core.hookspath" && !it.value.is_empty());
        named.map(|setting| self.git.path(&setting.value)).collect()
    }
}
