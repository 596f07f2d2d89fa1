//! Reads a command line as a POSIX shell will, or finds why it can't be known in advance.
//!
//! `brush-parser` cuts the line into tokens and groups them into commands. It is not written for
//! hostile input: [`screen`] guards its tokenizer, and [`stand_in`] its grammar. Its `word::parse`
//! and `tokenize_str` must stay unused, since they keep their input in caches that outlive a lock.

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, IoFileRedirectKind as Kind,
    IoFileRedirectTarget as Target, IoRedirect,
};
use brush_parser::{ParserOptions, Token, parse_tokens, uncached_tokenize_str};

use super::screen::{self, Doubt, KEYWORDS};
use crate::limits::LIST_COMMANDS;

/// The reserved words that continue or close a compound command.
const INNER_KEYWORDS: [&str; 9] = ["}", "do", "done", "elif", "else", "esac", "fi", "in", "then"];
const STREAMS: [&str; 3] = ["0", "1", "2"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    /// Without its quotes. Unless it expands, exactly what the program gets.
    pub text: String,
    /// Holds a glob, a brace or a tilde, and so may become any words or none.
    pub expands: bool,
}

/// The words of each plain command in a pipeline or list. There is at least one.
pub fn commands(line: &str) -> Result<Vec<Vec<Word>>, Doubt> {
    let tokens = tokens(line)?;
    // Counted first, so that no tree is built for thousands of commands.
    if tokens.split(ends_command).filter(|command| !command.is_empty()).count() > LIST_COMMANDS {
        return Err(Doubt::TooMany);
    }
    let stand_ins: Vec<_> = tokens.iter().enumerate().map(stand_in).collect();
    let program = parse_tokens(&stand_ins, &options()).map_err(|_| Doubt::Syntax)?;
    let mut commands = Vec::new();
    for ast::CompoundListItem(list, _) in program.complete_commands.into_iter().flat_map(|it| it.0)
    {
        let rest = list.additional.into_iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
        for stage in [list.first].into_iter().chain(rest).flat_map(|pipeline| pipeline.seq) {
            let ast::Command::Simple(command) = stage else { return Err(Doubt::Compound) };
            commands.push(plain(command, &tokens)?);
        }
    }
    if commands.is_empty() { Err(Doubt::Syntax) } else { Ok(commands) }
}

/// The words of a rule. `None` if it holds anything but words.
pub(super) fn words(rule: &str) -> Option<Vec<Word>> {
    let only_word = |token: &Token| match token {
        Token::Word(written, _) => Some(word(written)),
        Token::Operator(..) => None,
    };
    tokens(rule).ok()?.iter().map(only_word).collect()
}

fn options() -> ParserOptions {
    ParserOptions { sh_mode: true, enable_extended_globbing: false, ..ParserOptions::default() }
}

fn tokens(line: &str) -> Result<Vec<Token>, Doubt> {
    let line = line.trim_matches([' ', '\t', '\n']);
    screen::check(line)?;
    uncached_tokenize_str(line, &options().tokenizer_options()).map_err(|_| Doubt::Syntax)
}

fn ends_command(token: &Token) -> bool {
    matches!(token, Token::Operator(operator, _) if !operator.starts_with(['<', '>']))
}

/// What the grammar gets for a token: a word becomes its index, unless it may name a stream.
///
/// Given the words themselves, the grammar would overflow the stack on nested keywords or on
/// `a[a[…`, take exponential time over `a[""a[""…`, and panic at a long number before a `>`.
fn stand_in((index, token): (usize, &Token)) -> Token {
    match token {
        Token::Word(written, span) if !STREAMS.contains(&written.as_str()) => {
            Token::Word(format!("@{index}"), span.clone())
        }
        _ => token.clone(),
    }
}

/// The word behind a stand-in, with its quotes.
fn written<'a>(stand_in: &'a ast::Word, tokens: &'a [Token]) -> Result<&'a str, Doubt> {
    let Some(index) = stand_in.value.strip_prefix('@') else { return Ok(&stand_in.value) };
    let token = index.parse().ok().and_then(|index: usize| tokens.get(index));
    token.map(Token::to_str).ok_or(Doubt::Syntax)
}

fn plain(command: ast::SimpleCommand, tokens: &[Token]) -> Result<Vec<Word>, Doubt> {
    let before = command.prefix.into_iter().flat_map(|prefix| prefix.0);
    let after = command.suffix.into_iter().flat_map(|suffix| suffix.0);
    let mut words = Vec::new();
    for item in before.chain(command.word_or_name.map(Item::Word)).chain(after) {
        match item {
            Item::Word(next) if words.is_empty() => words.push(program(written(&next, tokens)?)?),
            Item::Word(next) => words.push(word(written(&next, tokens)?)),
            Item::IoRedirect(redirect) => touches_no_file(&redirect, tokens)?,
            Item::AssignmentWord(..) => return Err(Doubt::Assignment),
            Item::ProcessSubstitution(..) => return Err(Doubt::Substitution),
        }
    }
    if words.is_empty() { Err(Doubt::Syntax) } else { Ok(words) }
}

/// A command's first word, if the shell takes it for a program.
fn program(written: &str) -> Result<Word, Doubt> {
    match written {
        _ if KEYWORDS.contains(&written) => Err(Doubt::Compound),
        _ if INNER_KEYWORDS.contains(&written) => Err(Doubt::Syntax),
        // bash has more forms of assignment than POSIX, such as `a+=b`.
        _ if written.contains('=') => Err(Doubt::Assignment),
        _ => Ok(word(written)),
    }
}

/// Passes a redirection between the standard streams, or to `/dev/null`.
fn touches_no_file(redirect: &IoRedirect, tokens: &[Token]) -> Result<(), Doubt> {
    let IoRedirect::File(_, kind, target) = redirect else { return Err(Doubt::Redirection) };
    let (to, harmless): (_, &[&str]) = match (kind, target) {
        (Kind::DuplicateInput | Kind::DuplicateOutput, Target::Duplicate(to)) => (to, &STREAMS),
        (Kind::Read | Kind::Write | Kind::Append, Target::Filename(to)) => (to, &["/dev/null"]),
        _ => return Err(Doubt::Redirection),
    };
    let to = word(written(to, tokens)?).text;
    harmless.contains(&to.as_str()).then_some(()).ok_or(Doubt::Redirection)
}

/// Removes the quotes from a word that has passed the screen, so they are all closed.
fn word(written: &str) -> Word {
    let mut word = Word { text: String::new(), expands: false };
    let mut chars = written.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' => word.text.extend(chars.next()),
            '\'' => word.text.extend(chars.by_ref().take_while(|c| *c != '\'')),
            '"' => {
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    let escaped = chars.next_if(|next| c == '\\' && "$`\"\\".contains(*next));
                    word.text.push(escaped.unwrap_or(c));
                }
            }
            _ => {
                word.expands |= expands(c, &word.text);
                word.text.push(c);
            }
        }
    }
    // Alone it is the program `test`.
    word.expands &= word.text != "[";
    word
}

/// Whether an unquoted character expands, after the text `before` in its word.
fn expands(c: char, before: &str) -> bool {
    match c {
        '*' | '?' | '[' | '{' => true,
        // bash also expands a tilde in what looks like an assignment, but not in `HEAD~1`.
        '~' => before.is_empty() || before.ends_with(['=', ':']),
        // zsh turns `=ls` into that program's path.
        '=' => before.is_empty(),
        _ => false,
    }
}
