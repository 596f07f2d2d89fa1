//! Shows the sandbox a copy of each git config that holds a token, without it. Settings that make git
//! sign go too: the sandbox has no key, so each commit would fail.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::{fs, io};

use sealpoint_core::token::Kind;

use super::Guard;
use super::review::listed;
use super::settings::Setting;
use crate::env_files::Covered;
use crate::variables::is_worth_holding;
use crate::view::View;
use crate::{Recognize, TOKENS};

const SIGNING: [&str; 4] =
    ["commit.gpgsign", "push.gpgsign", "tag.forcesignannotated", "tag.gpgsign"];
const OFF: [&str; 5] = ["", "0", "false", "no", "off"];
/// Their values are names, paths and public keys, however random they look.
const PUBLIC: [&str; 8] =
    ["branch", "color", "gpg", "include", "includeif", "maintenance", "safe", "user"];

impl Guard {
    pub fn hold_back(
        &mut self,
        view: &mut View,
        recognize: &mut Recognize,
    ) -> io::Result<Vec<Covered>> {
        let mut covered = Vec::new();
        for (file, text) in std::mem::take(&mut self.config_texts) {
            if !view.shows_real(&file) || view.is_named(&file) {
                continue;
            }
            let settings = self.git.settings(&text).unwrap_or_default();
            let Some((rest, what)) = without_held(&text, &settings, recognize) else { continue };
            match self.configs.get_mut(&file) {
                Some(private) => {
                    fs::write(&private.copy, &rest)?;
                    private.before = rest.into_bytes();
                }
                None => view.replace(&file, rest.as_bytes())?,
            }
            covered.push(Covered { file, what });
        }
        Ok(covered)
    }
}

/// The text of the copy, which has no comments, and what it lacks. `None` if there is nothing to hold back.
fn without_held(
    text: &[u8],
    settings: &[Setting],
    recognize: &mut Recognize,
) -> Option<(String, String)> {
    let text = String::from_utf8_lossy(text);
    let has_stored = recognize(vec![text.to_string()]) == Some(vec![true]);
    let mut is_stored = |name: &str, text: &str| {
        has_stored
            && is_worth_holding(name, text)
            && recognize(vec![text.into()]) != Some(vec![false])
    };
    let (mut rest, mut held) = (String::new(), BTreeSet::new());
    for setting in settings {
        let (_, middle, name) = setting.parts();
        let mut is_secret = |setting: &Setting| {
            let (value, middle) = (setting.value.to_string_lossy(), setting.parts().1);
            is_token(setting)
                || is_stored(name, &value)
                || is_stored("", middle.unwrap_or_default())
        };
        if signs(setting) {
            held.insert(format!("{} (nothing is signed inside)", setting.key));
        } else if is_secret(setting) {
            // The proxy adds an action's credential, so a URL is of use without its own.
            let bare = without_logins(setting);
            rest.extend((bare != *setting && !is_secret(&bare)).then(|| bare.written()));
            let is_url = middle.is_some_and(|middle| middle.contains(':'));
            held.insert(if is_url { setting.pattern() } else { setting.key.clone() });
        } else {
            rest += &setting.written();
        }
    }
    let mut comments = text.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1));
    if held.is_empty()
        && comments.any(|it| TOKENS.kind("", it) == Kind::Credential || is_stored("", it))
    {
        held.insert("its comments".to_owned());
    }
    (!held.is_empty()).then(|| (rest, listed(held.iter().map(String::as_str))))
}

fn signs(setting: &Setting) -> bool {
    SIGNING.contains(&&*setting.key)
        && !OFF.iter().any(|off| setting.value.eq_ignore_ascii_case(off))
}

/// Most settings are words that a classifier can't place, so only what is plainly a credential counts.
fn is_token(setting: &Setting) -> bool {
    let ((section, middle, name), value) = (setting.parts(), setting.value.to_string_lossy());
    let is_credential = |name, text| TOKENS.kind(name, text) == Kind::Credential;
    // The rest of a URL may look random, as a gist's does.
    let has_login = |url: &str| url.contains("://") && url.contains('@') && !url.starts_with("ssh");
    let is_in_url = |url| has_login(url) && is_credential("", url);
    if middle.is_some_and(is_in_url) {
        return true;
    }
    match section {
        _ if has_url(setting) => is_in_url(&value),
        _ if PUBLIC.contains(&section) || setting.is_harmless() => false,
        // An alias may be called anything.
        "alias" => is_credential("", &value),
        _ => name == "extraheader" || is_credential(name, &value),
    }
}

fn has_url(setting: &Setting) -> bool {
    setting.key.ends_with("url") || setting.key.ends_with("insteadof")
}

fn without_logins(setting: &Setting) -> Setting {
    let bare = |text: &str| {
        let (start, rest) = text.split_once("://")?;
        Some(format!("{start}://{}", rest.rsplit_once('@')?.1))
    };
    let value = setting.value.to_str().filter(|_| has_url(setting)).and_then(bare);
    Setting {
        key: bare(&setting.key).unwrap_or_else(|| setting.key.clone()),
        value: value.map_or_else(|| setting.value.clone(), OsString::from),
    }
}
