//! Reads a command line as a POSIX shell will, or finds why it can't be known in advance.

use conch_parser::ast::{
    self, AndOr, ComplexWord, ListableCommand, PipeableCommand, Redirect, RedirectOrCmdWord,
    RedirectOrEnvVar, SimpleWord, TopLevelWord,
};
use conch_parser::lexer::Lexer;
use conch_parser::parse::DefaultParser;

use super::screen::{self, Doubt};
use crate::limits::LIST_COMMANDS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Word {
    /// Without its quotes. Unless it expands, exactly what the program gets.
    pub text: String,
    /// Holds a glob, a brace or a tilde, and so may become any words or none.
    pub expands: bool,
}

/// The words of each plain command in a pipeline or list. There is at least one.
pub fn commands(line: &str) -> Result<Vec<Vec<Word>>, Doubt> {
    let line = line.trim_matches([' ', '\t', '\n']);
    screen::check(line)?;
    let mut commands = Vec::new();
    for item in DefaultParser::new(Lexer::new(line.chars())) {
        let (ast::Command::List(list) | ast::Command::Job(list)) =
            item.map_err(|_| Doubt::Syntax)?.0;
        let rest = list.rest.into_iter().map(|(AndOr::And(next) | AndOr::Or(next))| next);
        for pipeline in [list.first].into_iter().chain(rest) {
            let stages = match pipeline {
                ListableCommand::Single(only) => vec![only],
                ListableCommand::Pipe(_, stages) => stages,
            };
            for stage in stages {
                let PipeableCommand::Simple(command) = stage else { return Err(Doubt::Compound) };
                commands.push(plain(*command)?);
            }
        }
        if commands.len() > LIST_COMMANDS {
            return Err(Doubt::TooMany);
        }
    }
    if commands.is_empty() { Err(Doubt::Syntax) } else { Ok(commands) }
}

/// The words of a rule. `None` if it holds anything but words.
pub(super) fn words(rule: &str) -> Option<Vec<Word>> {
    let rule = rule.trim_matches([' ', '\t', '\n']);
    if screen::check(rule).ok()?.contains(screen::OPERATORS) {
        return None;
    }
    let mut parser = DefaultParser::new(Lexer::new(rule.chars()));
    let mut words = Vec::new();
    while let Some(next) = parser.word().ok()? {
        words.push(word(next).ok()?);
    }
    Some(words)
}

fn plain(command: ast::DefaultSimpleCommand) -> Result<Vec<Word>, Doubt> {
    for item in command.redirects_or_env_vars {
        match item {
            RedirectOrEnvVar::Redirect(redirect) => touches_no_file(redirect)?,
            RedirectOrEnvVar::EnvVar(..) => return Err(Doubt::Assignment),
        }
    }
    let mut words = Vec::new();
    for item in command.redirects_or_cmd_words {
        match item {
            RedirectOrCmdWord::Redirect(redirect) => touches_no_file(redirect)?,
            RedirectOrCmdWord::CmdWord(next) => words.push(word(next)?),
        }
    }
    match words.first() {
        None => Err(Doubt::Syntax),
        // bash has more forms of assignment than POSIX, such as `a+=b`.
        Some(program) if program.text.contains('=') => Err(Doubt::Assignment),
        Some(_) => Ok(words),
    }
}

/// Passes a redirection between the standard streams, or to `/dev/null`.
fn touches_no_file(redirect: ast::DefaultRedirect) -> Result<(), Doubt> {
    let (target, harmless): (_, &[&str]) = match redirect {
        Redirect::DupRead(_, to) | Redirect::DupWrite(_, to) => (to, &["0", "1", "2"]),
        Redirect::Read(_, to) | Redirect::Write(_, to) | Redirect::Append(_, to) => {
            (to, &["/dev/null"])
        }
        _ => return Err(Doubt::Redirection),
    };
    harmless.contains(&word(target)?.text.as_str()).then_some(()).ok_or(Doubt::Redirection)
}

fn word(parsed: TopLevelWord<String>) -> Result<Word, Doubt> {
    let parts = match parsed.0 {
        ComplexWord::Single(only) => vec![only],
        ComplexWord::Concat(parts) => parts,
    };
    let mut word = Word { text: String::new(), expands: false };
    for part in parts {
        match part {
            ast::Word::SingleQuoted(text) => word.text.push_str(&text),
            ast::Word::DoubleQuoted(parts) => {
                for part in &parts {
                    word.text.push_str(spelled(part)?);
                }
            }
            ast::Word::Simple(part) => {
                word.expands |= expands(&part, &word.text);
                word.text.push_str(spelled(&part)?);
            }
        }
    }
    // Alone it is the program `test`.
    word.expands &= word.text != "[";
    Ok(word)
}

/// Whether an unquoted part expands, after the text `before` in its word.
fn expands(part: &ast::DefaultSimpleWord, before: &str) -> bool {
    match part {
        SimpleWord::Star | SimpleWord::Question | SimpleWord::SquareOpen => true,
        // bash also expands a tilde in what looks like an assignment, but not in `HEAD~1`.
        SimpleWord::Tilde => before.is_empty() || before.ends_with(['=', ':']),
        // zsh turns `=ls` into that program's path.
        SimpleWord::Literal(text) => {
            text.contains('{') || before.is_empty() && text.starts_with('=')
        }
        _ => false,
    }
}

fn spelled(part: &ast::DefaultSimpleWord) -> Result<&str, Doubt> {
    Ok(match part {
        SimpleWord::Literal(text) | SimpleWord::Escaped(text) => text,
        SimpleWord::Star => "*",
        SimpleWord::Question => "?",
        SimpleWord::SquareOpen => "[",
        SimpleWord::SquareClose => "]",
        SimpleWord::Tilde => "~",
        SimpleWord::Colon => ":",
        SimpleWord::Param(_) | SimpleWord::Subst(_) => return Err(Doubt::Substitution),
    })
}
