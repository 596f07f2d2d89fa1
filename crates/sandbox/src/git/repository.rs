//! Gives the sandbox its working folder's repository, where that reaches beyond the folder: above a
//! subfolder, or behind the `.git` file of a linked work tree, a submodule or a separate git folder.
//!
//! No sandbox can have chosen where such a file leads. One that exists is guarded, and a new one is set
//! aside unless it stays in its own writable folder or leads to the run's own repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sealpoint_os::sandbox::Access;

use super::program::{Git, output};
use super::{common_dir_of, git_dir_of, pointer, working_top};
use crate::grants::Private;
use crate::view::View;
use crate::walk;

/// The git folder gets the access that the working folder has, and the rest of the work tree can be
/// read. Returns a notice if the repository stays out of reach.
pub fn grant_repository(view: &mut View, private: &Private) -> Option<String> {
    let (here, top) = (std::env::current_dir().ok()?, working_top()?);
    let git_dir = walk::resolve(&git_dir_of(&top)).end;
    let common = common_dir_of(&git_dir);
    let is_given = |real: &Path| view.granted().iter().any(|given| real.starts_with(given));
    let access = if view.is_writable(&here) { Access::Write } else { Access::Read };
    let lacks_git = match access {
        Access::Write => !view.is_writable(&common) && !view.is_named(&common),
        _ => !is_given(&common),
    };
    let lacks = [(&top, Access::Read, !is_given(&top)), (&common, access, lacks_git)];
    if lacks.iter().all(|(.., is_lacking)| !is_lacking) || top_by_git(view, &here)? != top {
        return None;
    }
    let is_allowed = private.allows(&top) && private.allows(&common);
    if !is_allowed || !belongs_to(&top, &git_dir, &common) {
        let why = match is_allowed {
            true => "it belongs to another work tree",
            false => "it takes in your home folder, a credential or a shared folder",
        };
        let (top, common) = (top.display(), common.display());
        return Some(format!(
            "git's repository is not in the sandbox, since {why} (--read {top} --write {common} adds it)"
        ));
    }
    for (folder, access, _) in lacks.into_iter().filter(|(.., is_lacking)| *is_lacking) {
        view.grant(folder, access).ok()?;
        private.hide_in(view, folder);
    }
    None
}

/// Git has the last word, since it also minds who owns the repository, and `GIT_CEILING_DIRECTORIES`.
fn top_by_git(view: &View, here: &Path) -> Option<PathBuf> {
    let said = output(Git::find(view).command(here)?.args(["rev-parse", "--show-toplevel"]))?;
    Some(OsStr::from_bytes(said.strip_suffix(b"\n")?).into())
}

/// An unpacked archive could have a `.git` file that names one of the owner's other repositories.
fn belongs_to(top: &Path, git_dir: &Path, common: &Path) -> bool {
    if git_dir == common {
        return !git_dir.ends_with(".git") || git_dir.parent() == Some(top);
    }
    let back = pointer(&git_dir.join("gitdir"), "").map(|named| walk::resolve(&named).end);
    git_dir.parent() == Some(&common.join("worktrees")) && back == Some(top.join(".git"))
}
