//! Which of git's settings are known to run nothing. Any other might.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What routine work sets. A `*` stands for the name of a branch, a remote or a submodule.
const ROUTINE: &str = "\
    branch.*.description branch.*.gh-merge-base branch.*.merge branch.*.pushremote branch.*.rebase \
    branch.*.remote branch.*.vscode-merge-base branch.autosetupmerge branch.autosetuprebase \
    commit.gpgsign core.autocrlf core.eol core.filemode core.quotepath core.safecrlf fetch.prune \
    init.defaultbranch merge.conflictstyle merge.ff pull.ff pull.rebase push.autosetupremote \
    push.default rebase.autosquash rebase.autostash remote.*.fetch remote.*.gh-resolved \
    remote.*.tagopt remote.*.url rerere.enabled submodule.*.active submodule.*.url \
    submodule.active tag.gpgsign user.email user.name";
/// What git and git-lfs set in a repository that they make.
const LAYOUT: &str = "\
    core.bare core.ignorecase core.logallrefupdates core.longpaths core.precomposeunicode \
    core.repositoryformatversion core.sparsecheckout core.sparsecheckoutcone core.symlinks \
    extensions.objectformat extensions.partialclone extensions.refstorage \
    extensions.relativeworktrees extensions.worktreeconfig gc.auto index.sparse lfs.*.access \
    lfs.repositoryformatversion maintenance.auto remote.*.mirror remote.*.partialclonefilter \
    remote.*.promisor";
const TRANSPORTS: [&str; 5] = ["file", "git", "http", "https", "ssh"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// In small letters, but for the name in the middle.
    pub key: String,
    pub value: OsString,
}

impl Setting {
    /// One item of `git config --null --list`. A key alone means `true`.
    pub fn listed(item: &[u8]) -> Self {
        let mut parts = item.splitn(2, |byte| *byte == b'\n');
        let key = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        Self { key, value: OsStr::from_bytes(parts.next().unwrap_or(b"true")).into() }
    }

    /// The key, with a `*` for the name in its middle.
    pub fn pattern(&self) -> String {
        match self.parts() {
            (section, Some(_), name) => format!("{section}.*.{name}"),
            _ => self.key.clone(),
        }
    }

    pub fn is_routine(&self) -> bool {
        let (pattern, value) = (self.pattern(), self.value.to_string_lossy());
        let is_safe = match pattern.rsplit('.').next() {
            // `ext::` runs a command, and any other unknown transport a helper.
            Some("url") => {
                let scheme = value.split_once("://").map(|(scheme, _)| scheme);
                !value.starts_with('-')
                    && !value.contains("::")
                    && scheme.is_none_or(|scheme| TRANSPORTS.contains(&scheme))
            }
            Some("remote" | "pushremote") => !value.starts_with('-') && !value.contains([':', '/']),
            _ => true,
        };
        is_safe && ROUTINE.split(' ').any(|listed| listed == pattern)
    }

    pub fn is_harmless(&self) -> bool {
        let pattern = self.pattern();
        self.is_routine() || LAYOUT.split(' ').any(|listed| listed == pattern)
    }

    pub fn is_include(&self) -> bool {
        ["include.path", "includeif.*.path"].contains(&self.pattern().as_str())
    }

    /// The scripts that exist among the words of its value, for a git that runs in `top`.
    pub fn scripts(&self, top: &Path) -> Vec<PathBuf> {
        let value = self.value.to_string_lossy().replace("${HOME}", "~").replace("$HOME", "~");
        let words = value.split([' ', '\t', '!', '"', '\'', ';', '&', '|']);
        words.map(|word| top.join(path(word))).filter(|file| is_script(file)).collect()
    }

    /// As it would stand in a file.
    pub fn written(&self) -> String {
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let (section, middle, name) = self.parts();
        let middle = middle.map(|middle| format!(" {}", quoted(middle))).unwrap_or_default();
        format!("[{section}{middle}]\n\t{name} = {}\n", quoted(&self.value.to_string_lossy()))
    }

    /// Its section, the name in its middle, and its own name.
    pub fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or_default();
        match rest.rsplit_once('.') {
            Some((middle, name)) => (section, Some(middle), name),
            None => (section, None, rest),
        }
    }
}

/// A path as a setting gives it. It may be relative.
pub fn path(value: impl AsRef<Path>) -> PathBuf {
    match (value.as_ref().strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => value.as_ref().to_owned(),
    }
}

/// Settings also name files that are only read, such as a template for commit messages.
fn is_script(file: &Path) -> bool {
    let endings = ["bash", "js", "mjs", "pl", "py", "rb", "sh", "ts"];
    let is_source = file.extension().is_some_and(|ending| endings.iter().any(|it| ending == *it));
    file.metadata().is_ok_and(|meta| meta.is_file() && (is_source || meta.mode() & 0o111 != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_run_nothing_is_harmless() {
        let is_harmless = |item: &str| Setting::listed(item.as_bytes()).is_harmless();
        for item in ["branch.fix/a.b.merge\nrefs/heads/a", "remote.up.url\ngit@host:a", "core.bare"]
        {
            assert!(is_harmless(item), "{item}");
        }
        for item in [
            "remote.up.url\next::sh -c x",
            "remote.up.url\nhelper://host",
            "remote.up.uploadpack\nx",
            "branch.main.remote\nhttps://example.com/a",
            "submodule.a.update\n!x",
            "core.a.bare\ntrue",
            "some.futuresetting\nx",
        ] {
            assert!(!is_harmless(item), "{item}");
        }
    }
}
