//! The narrowest rules for one call. Its path, words and tool come from an agent, so each rule is checked.

use std::fmt;
use std::path::Path;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::call::{Call, Request};
use sealpoint_core::mask::Mask;
use sealpoint_core::redact::has_random_run;
use sealpoint_core::rules::{Rules, evenly_spaced};
use sealpoint_core::ssh::shell;
use sealpoint_core::token::Classifier;
use sealpoint_core::{condition, mcp, text};

use super::missing::Missing;

const TOKENS: Classifier = Classifier::new(Path::exists);
const ANY: &str = "*";
/// As git abbreviates a commit.
const SHORTEST_HEX_ID: usize = 7;
const SHORTEST_RANDOM_ID: usize = 10;

const HAS_STAR: &str = "it holds a * or a word that the shell expands, which no rule can spell";
pub const UNFIT: &str = "no rule can spell it";

/// An `allow` rule, in parts.
#[derive(Clone)]
pub struct Draft {
    start: String,
    /// Those of an HTTP path, which alone may become stars.
    segments: Vec<String>,
    /// A qualifier and a condition, with a space before them.
    tail: String,
}

impl Draft {
    /// One for each command of a line, and else one. `by` is the rule that the call's row names.
    pub fn all(
        call: &Call,
        missing: Missing,
        by: Option<&String>,
        mask: &Mask,
    ) -> Result<Vec<Self>, &'static str> {
        let plain = |start, tail| Self { start, segments: Vec::new(), tail };
        let drafts = match call.request() {
            Request::Http(request) if request.path.contains('*') => return Err(HAS_STAR),
            Request::Http(request) => {
                let is_secret = |it: &str| mask.text(it) != it || TOKENS.in_text(it);
                let path = if request.path.is_empty() { "/" } else { request.path.as_str() };
                let segments = path.split('/').map(|it| if is_secret(it) { ANY } else { it });
                let (start, tail) = (format!("{} ", request.method), tail(call, missing, by));
                let mut draft =
                    Self { start, segments: segments.map(str::to_owned).collect(), tail };
                // A path alone would hold under every base URL.
                let urls = call.action.http().map(|it| it.urls.as_slice()).unwrap_or_default();
                let is_one = matches!(urls, [only] if only.origin().is_some());
                let base = request.base_path.to_string();
                if !is_one || (!base.is_empty() && path.starts_with(&base)) {
                    draft.start += &format!("{}{base}", request.origin);
                    draft.segments.retain(|_| !request.path.is_empty() || base.is_empty());
                }
                let queries = format!("{draft} graphql:query");
                if draft.tail.is_empty()
                    && !missing.body
                    && !missing.query
                    && allows(call, [queries])
                {
                    draft.tail = " graphql:query".into();
                }
                vec![draft]
            }
            Request::Ssh(request) => {
                let commands = shell::commands(&request.command)
                    .map_err(|_| "it is not made of plain commands")?;
                let rules = commands.iter().map(|words| command_rule(words));
                rules
                    .map(|rule| Ok(plain(rule?, String::new())))
                    .collect::<Result<_, &'static str>>()?
            }
            Request::Mcp(mcp::Request::Call { pin, .. }) if !pin.own_name().contains('*') => {
                vec![plain(pin.own_name().to_owned(), tail(call, missing, by))]
            }
            _ => return Err(UNFIT),
        };
        if allows(call, drafts.iter().map(Self::pattern)) { Ok(drafts) } else { Err(UNFIT) }
    }

    /// The rule without its tail.
    pub fn pattern(&self) -> String {
        format!("{}{}", self.start, self.segments.join("/"))
    }

    pub fn has_tail(&self) -> bool {
        !self.tail.is_empty()
    }

    pub fn has_star(&self) -> bool {
        self.segments.iter().any(|it| it == ANY)
    }

    /// What rules have in common that differ only in ids.
    pub fn shape(&self) -> String {
        let segments =
            self.segments.iter().map(|it| if is_id(it) { ANY.into() } else { it.clone() });
        Self { segments: segments.collect(), ..self.clone() }.to_string()
    }

    /// Puts a star wherever `other`, which has the same shape, differs.
    pub fn merge(&mut self, other: &Self) {
        let pairs = self.segments.iter_mut().zip(&other.segments);
        pairs.filter(|(own, other)| **own != **other).for_each(|(own, _)| *own = ANY.into());
    }

    /// Whether it can be shown and pasted as it is, and `action` would take it.
    pub fn is_usable(&self, action: &Action, mask: &Mask) -> bool {
        let rule = self.to_string();
        let is_plain = !rule.starts_with('-')
            && [text::ordered_line(&rule), evenly_spaced(&rule), mask.text(&rule)]
                .iter()
                .all(|it| *it == rule);
        let rules =
            Rules { allow: vec![rule], deny: action.rules.deny.clone(), ..Rules::default() };
        let alone = Action { rules, limits: Vec::new(), preset: None, ..action.clone() };
        is_plain
            && alone.check_definition().is_ok()
            && sealpoint_blueprint::rules::check(&alone, Some(action)).is_ok()
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.pattern(), self.tail)
    }
}

pub fn allows(call: &Call, rules: impl IntoIterator<Item = String>) -> bool {
    call.judged_by(&Rules { allow: rules.into_iter().collect(), ..Rules::default() }).is_ok()
}

/// `word` as a POSIX shell reads it back.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The qualifier and condition of the action's rule that allows the call. To drop them would widen it.
fn tail(call: &Call, missing: Missing, by: Option<&String>) -> String {
    let action = &call.action;
    let matches = |rule: &&String| {
        Some(*rule) == by
            || (missing.widened(action, rule).is_none() && allows(call, [(*rule).clone()]))
    };
    let Some(rule) = action.rules.allow.iter().find(matches) else { return String::new() };
    let (pattern, condition) = condition::split(rule);
    let qualifier =
        pattern.split_whitespace().nth(2).filter(|_| matches!(action.target, Target::Http(_)));
    let qualifier = qualifier.map(|it| format!(" {it}")).unwrap_or_default();
    qualifier + &condition.map(|it| format!(" if {it}")).unwrap_or_default()
}

fn command_rule(words: &[shell::Word]) -> Result<String, &'static str> {
    if words.iter().any(|word| word.expands || word.text.contains('*')) {
        return Err(HAS_STAR);
    }
    let words: Vec<_> = words.iter().map(|word| word.text.clone()).collect();
    if !TOKENS.in_arguments(&words).is_empty() {
        return Err("it may hold a credential");
    }
    let is_bare = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+:,@%=".contains(c))
    };
    let spelled = words.iter().map(|word| if is_bare(word) { word.clone() } else { quoted(word) });
    Ok(spelled.collect::<Vec<_>>().join(" "))
}

/// A number, a UUID or a hash, a random name, or such as `ch_3Nx9` and `SHOP-17`.
fn is_id(segment: &str) -> bool {
    let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
    let is_hex = segment.len() >= SHORTEST_HEX_ID
        && segment.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_prefixed = segment.split_once(['_', '-']).is_some_and(|(prefix, rest)| {
        prefix.chars().all(|c| c.is_ascii_alphabetic())
            && rest.chars().all(|c| c.is_ascii_alphanumeric())
            && has_digit(rest)
    });
    let is_number = segment.chars().all(|c| c.is_ascii_digit());
    has_digit(segment)
        && (is_number || is_hex || is_prefixed || has_random_run(segment, SHORTEST_RANDOM_ID))
}
