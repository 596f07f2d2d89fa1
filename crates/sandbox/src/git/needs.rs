//! Shows the sandbox, read-only, the files that git reads because of the owner's settings.
//!
//! Each stands under the name by which git looks for it, so the git inside decides which includes apply.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};

use super::program::{Git, output};
use super::settings::{self, Setting};
use super::{ALTERNATES, Guard, files_in, review, with_scripts};
use crate::grants::may_be_planted;
use crate::view::View;
use crate::walk;

/// The settings that name a file or a folder with nothing secret in it.
const FILES: [&str; 11] = [
    "blame.ignorerevsfile",
    "commit.template",
    "core.attributesfile",
    "core.excludesfile",
    "diff.orderfile",
    "format.signaturefile",
    "fsck.skiplist",
    "gpg.ssh.allowedsignersfile",
    "gpg.ssh.revocationfile",
    "init.templatedir",
    "mailmap.file",
];
/// The sections and keys whose scripts are shown. Those that log in or sign may hold a secret.
const SCRIPTS: [&str; 13] = [
    "alias",
    "core.editor",
    "core.fsmonitor",
    "core.pager",
    "diff",
    "difftool",
    "filter",
    "hook",
    "interactive",
    "merge",
    "mergetool",
    "pager",
    "sequence",
];

pub fn user_configs(git: &Git) -> Vec<PathBuf> {
    let system = match variable("GIT_CONFIG_SYSTEM") {
        Some(moved) => vec![moved],
        None => git.installed_config().into_iter().chain(["/etc/gitconfig".into()]).collect(),
    };
    // The usual ones too, since git reads them wherever the variable isn't set.
    let user = [settings_folder().join("config"), settings::path("~/.gitconfig")];
    system.into_iter().chain(user).chain(variable("GIT_CONFIG_GLOBAL")).collect()
}

fn settings_folder() -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or_else(|| settings::path("~/.config")).join("git")
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

impl Guard {
    pub(super) fn show_default_files(&mut self, view: &mut View) -> io::Result<()> {
        let files = ["attributes", "ignore"].map(|name| settings_folder().join(name));
        files.iter().try_for_each(|file| self.show(view, file))
    }

    /// What a relative path names lies in the work tree, which the sandbox has.
    pub(super) fn show_named_files(
        &mut self,
        view: &mut View,
        settings: &[Setting],
    ) -> io::Result<()> {
        for setting in settings {
            let (key, (section, ..)) = (&*setting.key, setting.parts());
            if FILES.contains(&key) {
                self.show(view, &self.git.path(&setting.value))?;
            } else if SCRIPTS.contains(&key) || SCRIPTS.contains(&section) {
                // A file that is only sourced may well be one with tokens.
                let mut scripts = setting.scripts(Path::new("/"));
                scripts.retain(|script| access(script, Access::EXEC_OK).is_ok());
                scripts.iter().try_for_each(|script| self.show(view, script))?;
            }
        }
        for folder in self.hook_paths(settings).iter().filter(|folder| folder.is_absolute()) {
            self.show(view, with_scripts(folder))?;
            self.show_hooks(view, with_scripts(folder))?;
        }
        Ok(())
    }

    /// Git skips a hook whose link leads nowhere, and says nothing.
    pub(super) fn show_hooks(&mut self, view: &mut View, folder: &Path) -> io::Result<()> {
        let folder = walk::resolve(folder).end;
        if !view.shows_real(&folder) {
            return Ok(());
        }
        for hook in files_in(&folder).iter().filter(|hook| !review::is_inert(hook)) {
            if let Ok(target) = hook.read_link() {
                self.show(view, &hook.with_file_name("").join(target))?;
            }
        }
        Ok(())
    }

    /// Git lists them with those that they borrow from in turn.
    pub(super) fn show_alternates(&mut self, view: &mut View, common: &Path) -> io::Result<()> {
        let command = self.git.command(common).filter(|_| walk::exists(&common.join(ALTERNATES)));
        let count = ["--git-dir=.", "-c", "core.quotePath=false", "count-objects", "-v"];
        let said = command.and_then(|mut it| output(it.args(count))).unwrap_or_default();
        let lines = said.split(|byte| *byte == b'\n');
        for folder in lines.filter_map(|line| line.strip_prefix(b"alternate: ")) {
            let folder = Path::new(OsStr::from_bytes(folder));
            if !view.shows(folder) {
                self.show(view, folder)?;
            }
        }
        Ok(())
    }

    pub(super) fn show(&mut self, view: &mut View, named: &Path) -> io::Result<()> {
        let real = named.canonicalize().ok().filter(|_| named.is_absolute());
        let Some(real) = real.filter(|it| it.is_file() || it.is_dir()) else { return Ok(()) };
        // Or this sandbox could swap in a link to what it wants the next one to be shown.
        self.protect(view, named)?;
        if self.private.allows(&real) && !may_be_planted(named, view.writable()) {
            // A link in a folder that shows may lead here by way of others that don't.
            let links = walk::resolve(named).links.into_iter();
            let links = links.filter(|link| link.canonicalize().is_ok_and(|end| end == real));
            for place in links.chain([as_resolved_inside(named), real.clone()]) {
                view.show_at(&place, &real);
            }
            self.private.hide_in(view, &real);
        }
        Ok(())
    }
}

/// A link to a folder that the sandbox doesn't have is a plain folder there, which `..` leaves again.
fn as_resolved_inside(named: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    for part in named.components() {
        if part == Component::ParentDir { _ = place.pop() } else { place.push(part) }
    }
    place
}
