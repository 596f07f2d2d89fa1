//! Keeps from the parser what shells read in different ways, and all that nests: substitutions,
//! parentheses and here-documents. What is left takes its tokenizer one pass and no recursion.

use std::str::Chars;

use crate::limits::LIST_COMMANDS;

const OPERATORS: [char; 6] = [';', '&', '|', '<', '>', '\n'];
/// The words that open a compound command.
pub(super) const KEYWORDS: [&str; 7] = ["{", "case", "for", "function", "if", "until", "while"];
/// Stands for quoted text.
const QUOTED: char = '"';

/// Why rules can't tell what a command line runs. Each reads after "it holds".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("a substitution ($ or a backquote)")]
    Substitution,
    #[error("a redirection to or from a file")]
    Redirection,
    #[error("an assignment to a variable")]
    Assignment,
    #[error("a subshell, a group, a loop or a condition")]
    Compound,
    #[error("a comment")]
    Comment,
    #[error("more than {LIST_COMMANDS} commands")]
    TooMany,
    #[error("syntax that is incomplete, or that shells read in different ways")]
    Syntax,
}

pub(super) fn check(line: &str) -> Result<(), Doubt> {
    if line.chars().any(|c| c.is_control() && !matches!(c, '\t' | '\n')) {
        return Err(Doubt::Syntax);
    }
    // The tokenizer takes `\$'` for the start of bash's `$'…'`, and would join the lines in it.
    if line.contains("\\$'") && line.contains("\\\n") {
        return Err(Doubt::Syntax);
    }
    let mut bare = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '$' | '`' => return Err(Doubt::Substitution),
            '(' | ')' => return Err(Doubt::Compound),
            '#' if last_word(&bare).is_empty() => return Err(Doubt::Comment),
            '!' => return Err(Doubt::Syntax),
            // Whether a Unicode space ends a word depends on the shell and its locale.
            c if c.is_whitespace() && !c.is_ascii() => return Err(Doubt::Syntax),
            // To bash `&>` is one operator, and to dash it is two.
            '>' if bare.ends_with('&') => return Err(Doubt::Syntax),
            '<' if bare.ends_with('<') => return Err(Doubt::Redirection),
            '<' | '>' if !is_clear_before_redirection(last_word(&bare)) => {
                return Err(Doubt::Redirection);
            }
            // To bash the `1` in `2>&1>&2` ends a redirection, and to dash it starts the next.
            '<' | '>' if ends_in_copied_stream(&bare) => return Err(Doubt::Syntax),
            '\\' => drop(chars.next().filter(|escaped| *escaped != '\n').ok_or(Doubt::Syntax)?),
            '\'' => single_quoted(&mut chars)?,
            '"' => double_quoted(&mut chars)?,
            _ => {}
        }
        bare.push(if matches!(c, '\\' | '\'' | '"') { QUOTED } else { c });
    }
    Ok(())
}

fn ends_word(c: char) -> bool {
    matches!(c, ' ' | '\t') || OPERATORS.contains(&c)
}

/// Only its end matters, and looking no further back keeps the check linear.
fn last_word(bare: &str) -> &str {
    let end = bare.get(bare.floor_char_boundary(bare.len().saturating_sub(2))..).unwrap_or(bare);
    end.rsplit(ends_word).next().unwrap_or_default()
}

/// Shells differ on whether `10`, `02` or `{a}` before a `>` is an argument or names a stream.
fn is_clear_before_redirection(word: &str) -> bool {
    matches!(word, "" | "0" | "1" | "2") || word.ends_with(|c: char| c.is_ascii_alphabetic())
}

fn ends_in_copied_stream(bare: &str) -> bool {
    let before = bare.strip_suffix(['0', '1', '2']).map(|it| it.trim_end_matches([' ', '\t']));
    before.is_some_and(|it| it.ends_with(">&") || it.ends_with("<&"))
}

fn single_quoted(chars: &mut Chars<'_>) -> Result<(), Doubt> {
    loop {
        match chars.next().ok_or(Doubt::Syntax)? {
            '\'' => return Ok(()),
            // In fish this is an escape, and the quotes would end elsewhere.
            '\\' if chars.as_str().starts_with(['\'', '\\']) => return Err(Doubt::Syntax),
            _ => {}
        }
    }
}

fn double_quoted(chars: &mut Chars<'_>) -> Result<(), Doubt> {
    loop {
        match chars.next().ok_or(Doubt::Syntax)? {
            '"' => return Ok(()),
            '$' | '`' => return Err(Doubt::Substitution),
            '\\' if matches!(chars.next(), None | Some('\n' | '`')) => return Err(Doubt::Syntax),
            _ => {}
        }
    }
}
