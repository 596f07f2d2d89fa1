//! Command patterns, matched word by word.
//!
//! `*` stays within a word. `**`, and a last word that is only `*`, stand for any number of words.

use std::str::FromStr;

use super::shell::{self, Word};
use crate::name::Invalid;
use crate::refusal::Refusal;
use crate::rules::{Reading, Rules};
use crate::text;

/// The rule of an action that was made with no `--allow`.
pub const EVERYTHING: &str = "*";

pub struct Rule(Vec<Part>);

#[derive(PartialEq, Eq)]
enum Part {
    Word(String),
    AnyWords,
}

pub fn judge(rules: &Rules, command: &str) -> Result<Vec<String>, Refusal> {
    let words = shell::words(command);
    let judged =
        rules.judge(|rule, reading| Ok(rule.parse::<Rule>()?.matches(words.as_deref(), reading)));
    judged.map_err(|mut refusal| {
        if words.is_none() {
            refusal.message += " It holds shell operators or substitutions, which rules can't see \
                                through; one plain command at a time may be allowed.";
        } else if words.iter().flatten().any(|word| *word == Word::Expanding) {
            refusal.message += " It holds a word that the shell would expand; that word may be \
                                allowed if it is spelled out or quoted.";
        }
        refusal
    })
}

impl FromStr for Rule {
    type Err = Invalid;

    fn from_str(rule: &str) -> Result<Self, Invalid> {
        let words = shell::split(rule).filter(|words| !words.is_empty()).ok_or_else(|| {
            Invalid(format!(
                "the rule {} must be the words of one plain command, as in 'git log *', with no \
                 shell operator, substitution or open quote",
                text::quoted(rule)
            ))
        })?;
        let last = words.len() - 1;
        let part = |(at, (word, _)): (usize, (String, bool))| match word.as_str() {
            "**" => Part::AnyWords,
            "*" if at == last => Part::AnyWords,
            _ => Part::Word(word),
        };
        Ok(Self(words.into_iter().enumerate().map(part).collect()))
    }
}

impl Rule {
    /// `words` is `None` for a command that can't be read in advance.
    pub fn matches(&self, words: Option<&[Word]>, reading: Reading) -> bool {
        let doubt = reading == Reading::Possibly;
        let Some(words) = words else { return doubt || self.0 == [Part::AnyWords] };
        // The positions in the pattern that the words so far can reach.
        let mut reach = vec![false; self.0.len() + 1];
        self.mark(&mut reach, 0);
        for (index, word) in words.iter().enumerate() {
            // A rule that restricts also covers further arguments, and whatever a word may become.
            let may_become_any = *word == Word::Expanding && reach.contains(&true);
            if doubt && (reach.last() == Some(&true) || may_become_any) {
                return true;
            }
            let mut next = vec![false; reach.len()];
            for (at, part) in
                self.0.iter().enumerate().filter(|(at, _)| reach.get(*at) == Some(&true))
            {
                match (part, word) {
                    (Part::AnyWords, _) => self.mark(&mut next, at),
                    (Part::Word(pattern), Word::Plain(word))
                        if fits(pattern, word, index, doubt) =>
                    {
                        self.mark(&mut next, at + 1);
                    }
                    _ => {}
                }
            }
            reach = next;
        }
        reach.last() == Some(&true)
    }

    /// Marks the position `at`, and those after it that need no word.
    fn mark(&self, reach: &mut [bool], at: usize) {
        let free = self.0.iter().skip(at).take_while(|part| **part == Part::AnyWords).count();
        reach.iter_mut().skip(at).take(free + 1).for_each(|place| *place = true);
    }
}

fn fits(pattern: &str, word: &str, index: usize, doubt: bool) -> bool {
    let name = |path| str::rsplit(path, '/').next().unwrap_or(path);
    if doubt {
        return wildcard(pattern, word) || index == 0 && wildcard(name(pattern), name(word));
    }
    // `/var/log/*` must not reach `/var/log/../../etc/shadow`.
    let climbs = |path: &str| path.split('/').any(|segment| segment == "..");
    wildcard(pattern, word) && (pattern == "*" || pattern == word || !climbs(word))
}

/// Whether `text` matches `pattern`, in which `*` stands for any characters.
pub(crate) fn wildcard(pattern: &str, text: &str) -> bool {
    joins(pattern.split('*'), text)
}

/// Whether `text` is `pieces` in order, with any characters between them.
pub(crate) fn joins<'a>(mut pieces: impl DoubleEndedIterator<Item = &'a str>, text: &str) -> bool {
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| rest.split_once(piece).map(|(_, after)| after));
    rest.is_some_and(|rest| rest.ends_with(last))
}
