//! The files that choose a tool's version or its registry. Without them it would quietly use another.
//!
//! Some may hold a token too, so the sandbox gets copies that lack such lines.

use std::path::{Path, PathBuf};

use sealpoint_core::limits::MIB;
use sealpoint_core::text;
use sealpoint_core::token::Kind;
use sealpoint_os::file::start_of_regular;

use super::Toolchains;
use super::places::{CARGO, Place};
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
const INSTALLED: [&str; 3] = ["etc/npmrc", ".condarc", "pip.conf"];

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
        for folder in &self.added {
            files.extend(INSTALLED.map(|name| folder.join(name)));
            // Each version that nvm or fnm has installed has its own.
            for (versions, file) in
                [("versions/node", "etc/npmrc"), ("node-versions", "installation/etc/npmrc")]
            {
                let versions = folder.join(versions).read_dir().into_iter().flatten().flatten();
                files.extend(versions.map(|version| version.path().join(file)));
            }
        }
        files.sort();
        files.dedup();
        files.iter().for_each(|file| self.show_without_tokens(file));
    }

    fn show_without_tokens(&mut self, file: &Path) {
        let Some(way) = self.safe_way(file) else { return };
        if self.view.is_writable(&way.end) || self.view.is_named(&way.end) {
            return;
        }
        let bytes = start_of_regular(&way.end, SETTINGS_BYTES + 1);
        let Some(bytes) = bytes.filter(|bytes| bytes.len() <= SETTINGS_BYTES) else { return };
        let mut kept = String::new();
        let mut held = Vec::new();
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
            if holds_token(line) {
                held.push(format!("line {number}"));
            } else {
                kept.push_str(line);
            }
            kept.push('\n');
        }
        way.links.iter().for_each(|link| self.view.keep_link(link));
        let name = self.view.name(file);
        if held.is_empty() && self.view.shows(&way.end) {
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

fn holds_token(line: &str) -> bool {
    let (name, value) = line.split_once('=').or_else(|| line.split_once(": ")).unwrap_or_default();
    TOKENS.kind(name.trim(), value) == Kind::Credential || TOKENS.in_text(line)
}
