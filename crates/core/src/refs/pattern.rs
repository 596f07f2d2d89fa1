//! One rule on refs: `[create|update|delete] PATTERN`.
//!
//! `*` stays within a segment. `**` stands for any number of segments, and at the end for one or more.

use std::str::FromStr;

use crate::git::RefUpdate;
use crate::rules::Reading;
use crate::ssh::rule::wildcard;
use crate::text;

const VERBS: [&str; 3] = ["create", "update", "delete"];
/// What no ref's name holds. From git's `git-check-ref-format`, with the name between slashes.
const UNFIT: [&str; 13] =
    ["..", "//", "/.", ".lock/", "@{", " ", "~", "^", ":", "?", "[", "\\", "*"];

pub struct Pattern {
    /// Empty for all.
    verbs: Vec<String>,
    refs: String,
    folded: String,
}

/// Whether every server takes `name` for the ref that it spells.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with("refs/") && flaw(name).is_none()
}

/// The first part of `name` that git refuses or that can't be seen, and its place in characters.
fn flaw(name: &str) -> Option<(usize, String)> {
    let ended = format!("{name}/");
    name.char_indices().enumerate().find_map(|(count, (at, c))| {
        let rest = ended.get(at..)?;
        let part = match UNFIT.iter().find(|part| rest.starts_with(**part)) {
            Some(part) if rest.len() == part.len() => part.strip_suffix('/')?.to_owned(),
            Some(part) => (*part).to_owned(),
            None if text::misleads(c) || rest == "./" => c.to_string(),
            None => return None,
        };
        Some((count + 1, part))
    })
}

/// Servers on macOS and Windows keep `Main` and `main` in one file.
pub fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

impl Pattern {
    /// `folded_name` is the update's name, [`folded`].
    pub fn matches(&self, update: &RefUpdate, folded_name: &str, reading: Reading) -> bool {
        (self.verbs.is_empty() || self.verbs.iter().any(|verb| verb == update.verb()))
            && match reading {
                Reading::Surely => glob(&self.refs, &update.name),
                Reading::Possibly => glob(&self.folded, folded_name),
            }
    }

    /// Whether it starts with `prefix` as written, with no star in its place.
    pub fn spells(&self, prefix: &str) -> bool {
        self.refs.starts_with(prefix)
    }
}

fn glob(pattern: &str, name: &str) -> bool {
    let segments: Vec<_> = name.split('/').collect();
    // How many segments the pattern so far can have matched, in rising order.
    let mut reach = vec![0];
    let mut parts = pattern.split('/').peekable();
    while let (Some(part), Some(least)) = (parts.next(), reach.first().copied()) {
        reach = match part {
            "**" => (least + usize::from(parts.peek().is_none())..=segments.len()).collect(),
            _ => {
                let fits = |at: &usize| segments.get(*at).is_some_and(|it| wildcard(part, it));
                reach.into_iter().filter(fits).map(|at| at + 1).collect()
            }
        };
    }
    reach.last() == Some(&segments.len())
}

/// The pattern that was likely meant, if `refs` names no ref as a push spells it.
fn meant(refs: &str) -> Option<String> {
    let bare = refs.trim_start_matches('/');
    let after_refs = bare.split_once('/').filter(|it| it.0.eq_ignore_ascii_case("refs"));
    let within = after_refs.map_or(bare, |it| it.1);
    let (kind, rest) = within.split_once('/').unwrap_or((within, ""));
    let whole = match kind.to_ascii_lowercase().as_str() {
        _ if matches!(bare, "*" | "refs" | "refs/" | "refs/*") => "refs/**".to_owned(),
        "heads" | "head" | "branch" | "branches" => format!("refs/heads/{rest}"),
        "tags" | "tag" => format!("refs/tags/{rest}"),
        _ if after_refs.is_some() => format!("refs/{within}"),
        "origin" => format!("refs/heads/{rest}"),
        _ => format!("refs/heads/{bare}"),
    };
    let whole = if whole.ends_with('/') { whole + "**" } else { whole };
    (whole != refs && refs != "**").then_some(whole)
}

impl FromStr for Pattern {
    /// Reads after the rule's name.
    type Err = String;

    fn from_str(rule: &str) -> Result<Self, String> {
        let (verbs, refs): (Vec<_>, _) = match *rule.split_whitespace().collect::<Vec<_>>() {
            [verb] if VERBS.contains(&verb) => {
                return Err(format!("names no ref; did you mean \"{verb} refs/**\"?"));
            }
            [refs] => (Vec::new(), refs),
            [verbs, refs] => (verbs.split(',').map(str::to_owned).collect(), refs),
            _ => {
                return Err("must read [create|update|delete] PATTERN, with one pattern, as in \
                            'delete refs/heads/**'"
                    .into());
            }
        };
        if let Some(verb) = verbs.iter().find(|verb| !VERBS.contains(&verb.as_str())) {
            return Err(format!(
                "starts with {}; only create, update or delete may stand before its one pattern, \
                 or several of them as in 'create,update'",
                text::quoted(verb)
            ));
        }
        let before = rule.trim_end().strip_suffix(refs).unwrap_or_default();
        let start = before.chars().count();
        if let Some(meant) = meant(refs) {
            return Err(format!(
                "needs a ref's whole name from character {} on; did you mean {}?",
                start + 1,
                text::quoted(&format!("{before}{meant}"))
            ));
        }
        let choice = refs.chars().enumerate().find(|(_, c)| matches!(c, '{' | '|'));
        let choice = choice.map(|(at, c)| (at + 1, c.to_string()));
        if let Some((at, part)) = flaw(&refs.replace('*', "x")).or(choice) {
            return Err(format!(
                "has {} at character {}, which a pattern can't hold; its only wildcards are * and **",
                text::quoted(&part),
                start + at
            ));
        }
        if let Some(part) = refs.split('/').find(|part| part.contains("**") && *part != "**") {
            let part = text::quoted(part);
            return Err(format!("has {part}; ** stands alone between slashes, so write * or /**"));
        }
        Ok(Self { verbs, refs: refs.to_owned(), folded: folded(refs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_star_stays_in_a_segment_and_two_span_any() {
        for (pattern, matching, other) in [
            ("refs/a/**", "refs/a/b refs/a/b/c", "refs/a refs/ab refs/A/b refs/x/a/b"),
            ("refs/*/v*", "refs/a/v refs/b/v1", "refs/a/v/1 refs/v1 refs/a/b/v1"),
            ("refs/**/c", "refs/c refs/a/b/c", "refs/c/d refs/ac"),
            ("**", "refs/a", ""),
        ] {
            assert!(pattern.parse::<Pattern>().is_ok(), "{pattern}");
            assert!(matching.split_whitespace().all(|name| glob(pattern, name)), "{pattern}");
            assert!(!other.split_whitespace().any(|name| glob(pattern, name)), "{pattern}");
        }
    }

    #[test]
    fn a_name_that_git_refuses_or_that_hides_a_character_is_not_plain() {
        let names = "HEAD main REFS/a refs/ refs/a/ refs//a refs/a/../b refs/.a refs/a. refs/a.lock \
                     refs/a.lock/b refs/a@{1} refs/a\\b refs/a:b refs/* refs/ma\u{200c}in";
        assert_eq!(names.split_whitespace().find(|name| is_plain_name(name)), None);
        assert!(["refs/heads/a.b/c@d", "refs/tags/é", "refs/a./b"].into_iter().all(is_plain_name));
    }

    #[test]
    fn a_mistake_is_named_with_its_place_or_its_likely_meaning() {
        for (rule, said) in [
            ("agent/**", "\"refs/heads/agent/**\""),
            ("delete tags/*", "character 8 on; did you mean \"delete refs/tags/*\""),
            ("refs/head/main", "\"refs/heads/main\""),
            ("refs/heads/agent/", "\"refs/heads/agent/**\""),
            ("refs/tags", "\"refs/tags/**\""),
            ("origin/main", "\"refs/heads/main\""),
            ("*", "\"refs/**\""),
            ("delete", "\"delete refs/**\""),
            ("force refs/**", "\"force\""),
            ("refs/heads/v?", "character 13"),
            ("refs/heads/{a,b}", "character 12"),
            ("refs/heads/a**", "alone"),
            ("", "must read"),
        ] {
            let why = rule.parse::<Pattern>().err().unwrap();
            assert!(why.contains(said), "{rule}: {why}");
        }
    }
}
