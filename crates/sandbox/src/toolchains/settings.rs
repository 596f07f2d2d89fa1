//! The files that choose a tool's version or its registry. Without them it would quietly use another.
//!
//! Some may hold a token too, so the sandbox gets copies that lack such lines.

use std::path::{Path, PathBuf};

use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use sealpoint_core::token::Kind;
use sealpoint_os::file::start_of_regular;

use super::Toolchains;
use super::places::{CARGO, CONDA_ENVS, Place, VIRTUALENVS};
use crate::TOKENS;

/// A larger file is left out.
const SETTINGS_BYTES: usize = MIB;
/// Tools look for these in the working folder, in each folder above it, and in the home folder.
const ABOVE: [&str; 14] = [
    ".tool-versions",
    ".python-version",
    ".ruby-version",
    ".node-version",
    ".java-version",
    ".go-version",
    ".nvmrc",
    ".sdkmanrc",
    "rust-toolchain",
    "rust-toolchain.toml",
    "mise.toml",
    ".mise.toml",
    "mise.local.toml",
    ".cargo/config.toml",
];
const PERSONAL: [(Place, &[&str]); 7] = [
    (CARGO, &["config.toml", "config"]),
    (("MISE_CONFIG_DIR", &[".config/mise"]), &["config.toml", "settings.toml"]),
    (("", &[".config/uv"]), &["uv.toml", ".python-version"]),
    (("", &[".config/pip", ".pip"]), &["pip.conf"]),
    (("", &[".config/go"]), &["env"]),
    (("", &[".conda"]), &["environments.txt"]),
    (("", &[""]), &[".condarc", ".asdfrc"]),
];
/// An installation's own.
const INSTALLED: [&str; 4] = ["etc/npmrc", "installation/etc/npmrc", ".condarc", "pip.conf"];
/// Where conda and virtualenvwrapper tell people to keep an environment's secrets.
const VARIABLES: [&str; 3] =
    ["bin/postactivate", "conda-meta/state", "etc/conda/activate.d/env_vars.sh"];
/// Where conda, nvm, fnm, asdf, mise and Volta have one installation beside another.
const VERSIONS: [&str; 6] = [
    "envs",
    "versions/node",
    "node-versions",
    "installs/nodejs",
    "installs/node",
    "tools/image/node",
];

impl Toolchains<'_> {
    pub(super) fn show_settings(&mut self) {
        let here = std::env::current_dir().unwrap_or_default();
        let above = here.ancestors().flat_map(|folder| ABOVE.map(|name| folder.join(name)));
        // A sandbox that had the folder above may have made a link there.
        let is_plain = |file: &PathBuf| file.canonicalize().is_ok_and(|real| real == *file);
        let mut files: Vec<_> = above.filter(is_plain).collect();
        files.extend(ABOVE.map(|name| self.user.join(name)));
        for (place, names) in PERSONAL {
            for folder in self.folders(place) {
                files.extend(names.iter().map(|name| folder.join(name)));
            }
        }
        files.extend(self.installed_settings());
        files.sort();
        files.dedup();
        files.iter().for_each(|file| self.show_without_tokens(file));
    }

    /// Only those that show already, since a link among them could lead to any file.
    fn installed_settings(&self) -> Vec<PathBuf> {
        let versions = self.added.iter().flat_map(|folder| VERSIONS.map(|it| folder.join(it)));
        let lists = versions.chain(self.folders(CONDA_ENVS)).chain(self.folders(VIRTUALENVS));
        let listed = lists.flat_map(|list| list.read_dir().into_iter().flatten().flatten());
        let mut files = Vec::new();
        for root in listed.map(|entry| entry.path()).chain(self.added.iter().cloned()) {
            let names = INSTALLED.iter().chain(&VARIABLES).map(|name| root.join(name));
            files.extend(names.filter(|it| it.canonicalize().is_ok_and(|it| self.view.shows(&it))));
        }
        files
    }

    fn show_without_tokens(&mut self, file: &Path) {
        let Some(way) = self.safe_way(file) else { return };
        if self.view.is_writable(&way.end) || self.view.is_named(&way.end) {
            return;
        }
        let bytes = start_of_regular(&way.end, SETTINGS_BYTES + 1);
        let Some(bytes) = bytes.filter(|bytes| bytes.len() <= SETTINGS_BYTES) else { return };
        let text = String::from_utf8_lossy(&bytes);
        let (kept, held) = without_tokens(&text, VARIABLES.iter().any(|it| file.ends_with(it)));
        way.links.iter().for_each(|link| self.view.keep_link(link));
        let name = self.view.name(file);
        if kept == text && self.view.shows(&way.end) {
            return;
        }
        if let Err(why) = self.view.add_copy(&way.end, kept.as_bytes()) {
            self.view.hide(&way.end);
            self.view
                .note(format!("held back in {name}: all of it, since no copy was made: {why}"));
        } else if !held.is_empty() {
            self.view
                .note(format!("held back in {name}: {}", text::clip(&text::listed(held), 400)));
        }
    }
}

/// The copy, which has no comments, and the lines that it lacks. In a file or a table of variables
/// any name may stand for a secret, so only plain settings stay there.
fn without_tokens(text: &str, is_all_variables: bool) -> (String, Vec<String>) {
    let (mut kept, mut held) = (String::new(), Vec::new());
    let mut in_variables = false;
    let mut lines = (1..).zip(text.split_inclusive('\n'));
    while let Some((number, line)) = lines.next() {
        let start = line.trim_start();
        if start.starts_with(['#', ';']) {
            kept.push('\n');
            continue;
        }
        let mut statement = line.to_owned();
        while has_open_string(&statement)
            && let Some((_, more)) = lines.next()
        {
            statement.push_str(more);
        }
        let first_key = start.trim_start_matches('[').split(['.', ']', '=', ' ']).next();
        let names_variables = matches!(first_key, Some("env" | "vars"));
        if start.starts_with('[') {
            in_variables = names_variables;
        }
        if holds_token(&statement, is_all_variables || in_variables || names_variables) {
            held.push(format!("line {number}"));
            // conda's state is one line of JSON, and must stay readable.
            kept.push_str(if number == 1 && start.starts_with('{') { "{}\n" } else { "\n" });
        } else {
            kept.push_str(&statement);
        }
    }
    (kept, held)
}

/// Whether one of TOML's strings of several lines has yet to end.
fn has_open_string(text: &str) -> bool {
    ["\"\"\"", "'''"].iter().any(|quotes| text.matches(quotes).count() % 2 == 1)
}

fn holds_token(statement: &str, are_variables: bool) -> bool {
    let least = if are_variables { Kind::Unknown } else { Kind::Credential };
    let assigns_one = |part: &str| {
        let pair = part.split_once('=').or_else(|| part.split_once(": "));
        let (name, value) = pair.unwrap_or_default();
        let name = name.trim().trim_start_matches("export ").trim_matches('"');
        TOKENS.kind(name, value) >= least
    };
    // An inline table has several assignments in one line.
    let mut inner = statement.split(['{', ',', '}']);
    TOKENS.in_text(statement) || assigns_one(statement) || inner.any(assigns_one)
}
