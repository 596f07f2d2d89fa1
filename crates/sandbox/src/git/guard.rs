//! Guards what tells git to run something, in the repositories that exist when a sandbox starts.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::program::Git;
use super::settings::{self, Setting};
use super::{CONFIGS, files_in, pointer, read, review, with_scripts};
use crate::view::View;
use crate::walk::{self, Found};

/// As deep as git follows includes.
const INCLUDE_DEPTH: usize = 10;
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
    pub(super) work_trees: BTreeSet<PathBuf>,
    pub(super) git_dirs: BTreeSet<PathBuf>,
    /// What git would read or run if it existed.
    pub(super) absent: BTreeSet<PathBuf>,
    /// The relative values of `core.hooksPath`: the user's own, and any repository's.
    pub(super) user_hook_paths: BTreeSet<PathBuf>,
    pub(super) hook_paths: BTreeSet<PathBuf>,
    /// The name and the text of each hook, of which a new work tree may have a copy.
    pub(super) hooks: BTreeSet<(OsString, Vec<u8>)>,
    /// The commands of the rebases that are under way.
    pub(super) rebase_steps: BTreeSet<String>,
    pub(super) configs: BTreeMap<PathBuf, PrivateConfig>,
    /// The files that git is told to ignore while the sandbox runs, each with its work tree.
    pub(super) ignored: Vec<(PathBuf, PathBuf)>,
}

/// The copy of a repository's config that git uses inside.
pub(super) struct PrivateConfig {
    pub copy: PathBuf,
    pub before: Vec<u8>,
}

impl Guard {
    pub fn new(view: &mut View, found: &Found) -> io::Result<Self> {
        let mut guard = Self {
            git: Git::find(view),
            work_trees: found.work_trees.iter().cloned().collect(),
            ..Self::default()
        };
        // A repository further up may keep its hooks down here.
        let above = view.writable().iter().flat_map(|root| root.ancestors());
        let above = above.filter(|folder| walk::exists(&folder.join(".git")));
        guard.work_trees.extend(above.map(Path::to_owned));

        let mut own = Vec::new();
        for file in user_configs() {
            own.extend(guard.config(view, &file, INCLUDE_DEPTH)?);
        }
        guard.user_hook_paths = hook_paths(&own).filter(|path| path.is_relative()).collect();
        guard.programs(view, Path::new("/"), &own)?;
        for top in guard.work_trees.clone() {
            let dot_git = top.join(".git");
            let named = pointer(&dot_git, "gitdir: ");
            if named.is_some() {
                guard.protect(view, &dot_git)?;
            }
            guard.repository(view, &named.unwrap_or(dot_git), &top, &own)?;
        }
        for git_dir in &found.git_dirs {
            if !guard.git_dirs.contains(git_dir) {
                guard.repository(view, git_dir, git_dir, &own)?;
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
        // Git would prune a work tree that it can't see, and so break it outside.
        for tree in common.join("worktrees").read_dir().into_iter().flatten().flatten() {
            if pointer(&tree.path().join("gitdir"), "").is_some_and(|at| !view.shows(&at)) {
                self.protect(view, &tree.path())?;
            }
        }
        let [shared, per_tree] = CONFIGS;
        let mut settings = own.to_vec();
        settings.extend(self.repository_config(view, &common.join(shared), true)?);
        let has_per_tree = settings.iter().any(|it| it.key == "extensions.worktreeconfig");
        settings.extend(self.repository_config(view, &git_dir.join(per_tree), has_per_tree)?);

        let mut has_hooks = self.hook_folder(view, &common.join("hooks"))?;
        has_hooks |= self.programs(view, top, &settings)?;
        for list in HOOK_LISTS.map(|name| top.join(name)) {
            if has_hooks && walk::exists(&list) {
                self.protect(view, &list)?;
            }
        }
        Ok(())
    }

    /// Git must be able to write it, as `push -u` does, so inside it is a link to a copy.
    fn repository_config(
        &mut self,
        view: &mut View,
        file: &Path,
        is_read: bool,
    ) -> io::Result<Vec<Setting>> {
        if is_read && view.is_writable(file) {
            // Only a file can be mounted on, and an empty one changes nothing for git.
            let _ = File::create_new(file);
        }
        if !walk::exists(file) {
            return Ok(Vec::new());
        }
        // Any other repository may be a tracked file of another, as test data is.
        let is_untracked = file.iter().any(|part| part == ".git");
        if is_untracked
            && view.is_open(file)
            && let Ok(before) = read(file)
        {
            let copy = view.redirect(file, &before)?;
            self.configs.insert(file.to_owned(), PrivateConfig { copy, before });
        }
        self.config(view, file, INCLUDE_DEPTH)
    }

    /// Its settings, with those of all that it includes, under whatever condition.
    fn config(&mut self, view: &mut View, file: &Path, depth: usize) -> io::Result<Vec<Setting>> {
        self.protect(view, file)?;
        let text = read(&walk::resolve(file).end).ok();
        let mut settings = text.and_then(|text| self.git.settings(&text)).unwrap_or_default();
        let includes = settings.iter().filter(|setting| setting.is_include() && depth > 0);
        let folder = file.parent().unwrap_or(file);
        let includes: BTreeSet<_> =
            includes.map(|setting| folder.join(settings::path(&setting.value))).collect();
        for included in includes.iter().filter(|included| *included != file) {
            settings.extend(self.config(view, included, depth - 1)?);
        }
        Ok(settings)
    }

    /// Guards the hooks and the scripts that `settings` name. Returns whether there are hooks.
    fn programs(&mut self, view: &mut View, top: &Path, settings: &[Setting]) -> io::Result<bool> {
        let mut has_hooks = false;
        for path in hook_paths(settings) {
            has_hooks |= self.hook_folder(view, &top.join(&path))?;
            self.hook_paths.extend(Some(path).filter(|path| path.is_relative()));
        }
        for setting in settings.iter().filter(|setting| !setting.is_harmless()) {
            let value = setting.value.to_string_lossy();
            if setting.key == "init.templatedir" {
                self.protect(view, &top.join(settings::path(&*value)))?;
            }
            let words = value.split([' ', '\t', '!', '"', '\'', ';', '&', '|']);
            for file in words.map(|word| top.join(settings::path(word))) {
                if is_script(&file) {
                    self.protect(view, &file)?;
                }
            }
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
    fn protect(&mut self, view: &mut View, path: &Path) -> io::Result<()> {
        let end = view.protect_links(path)?;
        if view.is_open(&end) && walk::exists(&end) {
            view.make_read_only(&end);
        } else if view.is_open(&end) {
            self.absent.insert(end);
        }
        Ok(())
    }
}

fn hook_paths(settings: &[Setting]) -> impl Iterator<Item = PathBuf> {
    let named = settings.iter().filter(|it| it.key == "core.hookspath" && !it.value.is_empty());
    named.map(|setting| settings::path(&setting.value))
}

/// Settings also name files that are only read, such as a template for commit messages.
fn is_script(file: &Path) -> bool {
    let endings = ["bash", "js", "mjs", "pl", "py", "rb", "sh", "ts"];
    let is_source = file.extension().is_some_and(|ending| endings.iter().any(|it| ending == *it));
    file.metadata().is_ok_and(|meta| meta.is_file() && (is_source || meta.mode() & 0o111 != 0))
}

fn user_configs() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let xdg = variable("XDG_CONFIG_HOME").unwrap_or_else(|| settings::path("~/.config"));
    let usual = ["/etc/gitconfig".into(), xdg.join("git/config"), settings::path("~/.gitconfig")];
    let moved = ["GIT_CONFIG_SYSTEM", "GIT_CONFIG_GLOBAL"].into_iter().filter_map(variable);
    usual.into_iter().chain(moved).collect()
}
