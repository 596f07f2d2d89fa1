//! Command patterns, matched word by word.
//!
//! `*` stays within a word. `**`, and a last word that is only `*`, stand for any number of words.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::screen::{Doubt, KEYWORDS};
use super::shell::{self, Word};
use crate::name::Invalid;
use crate::refusal::Refusal;
use crate::rules::overlap::{Piece, overlap, pieces};
use crate::rules::{Reading, Rules, Ruling, refuse, unusable};
use crate::{condition, text};

/// The rule of an action that was made with no `--allow`.
pub const EVERYTHING: &str = "*";

pub struct Rule(Vec<Part>);

#[derive(PartialEq, Eq)]
enum Part {
    Word(String),
    AnyWords,
}

type Parsed<'a> = BTreeMap<&'a str, Rule>;

/// Judges each plain command of a line alone. The strictest outcome holds for the whole line.
pub fn judge(rules: &Rules, line: &str) -> Result<Ruling, Refusal> {
    let parsed = rules.all().map(|rule| Ok((rule.as_str(), rule.parse()?)));
    let parsed: Parsed<'_> = parsed.collect::<Result<_, _>>().map_err(unusable)?;
    let commands = match shell::commands(line) {
        Ok(commands) => commands,
        Err(doubt) => return judge_unread(rules, &parsed, doubt),
    };
    let alone = |words: &Vec<Word>| judge_plain(rules, &parsed, words, commands.len() > 1);
    let judged: Vec<_> = commands.iter().map(alone).collect();
    if let Some(denied) =
        judged.iter().find_map(|it| it.as_ref().err().filter(|it| it.rule.is_some()))
    {
        return Err(denied.clone());
    }
    Ok(joined(judged.into_iter().collect::<Result<_, _>>()?))
}

fn judge_plain(
    rules: &Rules,
    parsed: &Parsed<'_>,
    words: &[Word],
    among_others: bool,
) -> Result<Ruling, Refusal> {
    let program = text::quoted(words.first().map_or("", |word| &word.text));
    let judged = rules.judge(|rule, reading| {
        Ok(parsed.get(rule).is_some_and(|rule| rule.matches(words, reading, false)))
    });
    let ruling = judged.map_err(|mut refusal| {
        if among_others {
            refusal.message += &format!(" Each command is judged alone; this is about {program}.");
        }
        if refusal.rule.is_none() && words.iter().any(|word| word.expands) {
            refusal.message += " It holds a word that the shell would expand; that word may be \
                                allowed if it is spelled out or quoted.";
        }
        refusal
    })?;
    let may_expand_to = |rule: &&String| {
        let matches = |it: &Rule, expanded| it.matches(words, Reading::Possibly, expanded);
        parsed.get(rule.as_str()).is_some_and(|it| matches(it, true) && !matches(it, false))
    };
    if let Some(rule) = rules.deny.iter().find(may_expand_to) {
        return Err(refuse(format!(
            "The command holds a word that the shell would expand, perhaps to what the rule \
             \"{rule}\" denies. That word may be allowed if it is spelled out or quoted."
        )));
    }
    Ok(match rules.confirm.iter().find(may_expand_to) {
        Some(rule) => ruling.always_asking(format!(
            "the shell will expand a word, perhaps to what the rule \"{rule}\" asks about"
        )),
        None => ruling,
    })
}

/// A line that can't be read could run anything. No rule is blamed for that, and none is granted.
fn judge_unread(rules: &Rules, parsed: &Parsed<'_>, doubt: Doubt) -> Result<Ruling, Refusal> {
    let is_everything =
        |rule: &&String| parsed.get(rule.as_str()).is_some_and(|it| it.0 == [Part::AnyWords]);
    let allowed_by = rules.allow.iter().find(is_everything).cloned();
    let why = format!("rules can't tell what this command runs: it holds {doubt}");
    if !rules.deny.is_empty() || allowed_by.is_none() && rules.otherwise.is_deny() {
        return Err(refuse(format!(
            "The action's {why}. Plain commands may be allowed, also when joined by |, &&, || or ;."
        )));
    }
    let asks = allowed_by.is_none() || !rules.confirm.is_empty();
    let ruling = Ruling { allowed_by, ..Ruling::default() };
    Ok(if asks { ruling.always_asking(format!("the {why}")) } else { ruling })
}

fn joined(rulings: Vec<Ruling>) -> Ruling {
    let distinct = |rules: Vec<&String>| {
        let mut kept = Vec::new();
        for rule in rules {
            if !kept.contains(rule) {
                kept.push(rule.clone());
            }
        }
        kept
    };
    let allowing: Option<Vec<_>> = rulings.iter().map(|it| it.allowed_by.as_ref()).collect();
    let whole = Ruling {
        allowed_by: allowing.map(|rules| text::listed(distinct(rules))),
        confirm: distinct(rulings.iter().flat_map(|it| &it.confirm).collect()),
        confirm_reason: None,
    };
    match rulings.into_iter().find_map(|it| it.confirm_reason) {
        Some(reason) => whole.always_asking(reason),
        None => whole,
    }
}

/// How many commands of `line` could match `rule`. A line that can't be read counts as one.
pub(crate) fn possible_matches(rule: &str, line: &str) -> usize {
    let (Ok(rule), Ok(commands)) = (rule.parse::<Rule>(), shell::commands(line)) else { return 1 };
    commands.iter().filter(|words| rule.matches(words, Reading::Possibly, true)).count()
}

/// Why no plain command can match `rule`.
pub(crate) fn unmatched(rule: &str) -> Option<String> {
    if let Some(why) = conditional(rule) {
        return Some(why);
    }
    let Rule(parts) = rule.parse().ok()?;
    let Some(Part::Word(program)) = parts.first() else { return None };
    (program.contains('=') || KEYWORDS.contains(&program.as_str())).then(|| {
        format!("{} is shell syntax; start the rule with a program", text::quoted(program))
    })
}

/// What to say of a rule that seems meant to have a condition. To a command, `if` is a plain word,
/// so such a `deny` rule would silently deny nothing.
fn conditional(rule: &str) -> Option<String> {
    let (command, Some(rest)) = condition::split(rule) else { return None };
    let is_unquoted = shell::words(command).is_some();
    let is_meant = rest.contains(['=', '<', '>', '(']) || condition::is_cel(rest);
    (is_unquoted && is_meant).then(|| {
        format!(
            "only HTTP and MCP rules take a condition; remove it from column {} on, or write 'if' in \
             quotes where it is a word of the command",
            command.chars().count() + 2
        )
    })
}

/// Whether a command could match both. In doubt, it could.
pub(crate) fn overlaps(allow: &str, confirm: &str) -> bool {
    let (Ok(allow), Ok(mut confirm)) = (allow.parse::<Rule>(), confirm.parse::<Rule>()) else {
        return true;
    };
    confirm.0.push(Part::AnyWords);
    overlap(&allow.pieces(), &confirm.pieces())
}

impl FromStr for Rule {
    type Err = Invalid;

    fn from_str(rule: &str) -> Result<Self, Invalid> {
        let words = shell::words(rule).filter(|words| !words.is_empty()).ok_or_else(|| {
            if let Some(why) = conditional(rule) {
                return Invalid(format!("the rule {} can never match: {why}", text::quoted(rule)));
            }
            Invalid(format!(
                "the rule {} must be the words of one plain command, as in 'git log *', with no \
                 shell operator, substitution or open quote; each command of a pipeline takes a \
                 rule of its own",
                text::quoted(rule)
            ))
        })?;
        let last = words.len() - 1;
        let part = |(at, Word { text: word, .. }): (usize, Word)| match word.as_str() {
            "**" => Part::AnyWords,
            "*" if at == last => Part::AnyWords,
            _ => Part::Word(word),
        };
        Ok(Self(words.into_iter().enumerate().map(part).collect()))
    }
}

impl Rule {
    /// With `expanded`, also whether the words could match once the shell has expanded them.
    fn matches(&self, words: &[Word], reading: Reading, expanded: bool) -> bool {
        let doubt = reading == Reading::Possibly;
        // The positions in the pattern that the words so far can reach.
        let mut reach = vec![false; self.0.len() + 1];
        self.mark(&mut reach, 0);
        for (index, word) in words.iter().enumerate() {
            // A rule that restricts also covers further arguments, and whatever a word may become.
            let may_become_any = expanded && word.expands && reach.contains(&true);
            if doubt && (reach.last() == Some(&true) || may_become_any) {
                return true;
            }
            let mut next = vec![false; reach.len()];
            for (at, part) in
                self.0.iter().enumerate().filter(|(at, _)| reach.get(*at) == Some(&true))
            {
                match part {
                    Part::AnyWords => self.mark(&mut next, at),
                    Part::Word(pattern)
                        if (doubt || !word.expands) && fits(pattern, &word.text, index, doubt) =>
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

    /// A pattern for at least the rule's commands, as words that each end in a NUL, with no path
    /// before the program.
    fn pieces(&self) -> Vec<Piece> {
        let mut all = Vec::new();
        for (at, part) in self.0.iter().enumerate() {
            let Part::Word(word) = part else {
                all.push(Piece::Any);
                continue;
            };
            // A star may hide the last slash.
            let name = word.rfind(['/', '*']).and_then(|cut| word.get(cut..)).filter(|_| at == 0);
            all.extend(pieces(name.map_or(word, |name| name.trim_start_matches('/')), 0));
            all.push(Piece::Byte(0));
        }
        all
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
