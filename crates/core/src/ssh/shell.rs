//! Reads a command as a POSIX shell will, or finds that it can't be known in advance.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Word {
    /// Exactly what the program gets.
    Plain(String),
    /// Holds a glob, a brace or a tilde, and so may become any words or none.
    Expanding,
}

/// The words of one simple command. `None` if it holds an operator, a substitution, an assignment or
/// a comment, or anything on which common shells disagree.
pub fn words(command: &str) -> Option<Vec<Word>> {
    let words = split(command)?;
    let (program, _) = words.first()?;
    if program.contains('=') {
        return None;
    }
    let word = |(text, expands)| if expands { Word::Expanding } else { Word::Plain(text) };
    Some(words.into_iter().map(word).collect())
}

/// Each word without its quotes, and whether the shell would expand it.
pub(super) fn split(command: &str) -> Option<Vec<(String, bool)>> {
    if command.chars().any(|c| c.is_control() && !matches!(c, '\t' | '\n')) {
        return None;
    }
    let (mut words, mut current) = (Vec::new(), None::<(String, bool)>);
    let mut chars = command.trim_matches([' ', '\t', '\n']).chars();
    while let Some(c) = chars.next() {
        if matches!(c, ' ' | '\t') {
            words.extend(current.take());
            continue;
        }
        let opens = current.is_none();
        let (word, expands) = current.get_or_insert_default();
        match c {
            ';' | '&' | '|' | '<' | '>' | '(' | ')' | '$' | '`' | '!' | '\n' => return None,
            '#' if opens => return None,
            '\\' => word.push(chars.next().filter(|escaped| *escaped != '\n')?),
            '\'' => single_quoted(&mut chars, word)?,
            '"' => double_quoted(&mut chars, word)?,
            _ => {
                // bash also expands a tilde in what looks like an assignment, but not in `HEAD~1`.
                let home = c == '~' && (word.is_empty() || word.ends_with(['=', ':']));
                *expands |= home || matches!(c, '*' | '?' | '[' | '{') || opens && c == '=';
                word.push(c);
            }
        }
    }
    words.extend(current);
    Some(words)
}

fn single_quoted(chars: &mut std::str::Chars<'_>, word: &mut String) -> Option<()> {
    loop {
        match chars.next()? {
            '\'' => return Some(()),
            // In fish this is an escape, and the quotes would end elsewhere.
            '\\' if chars.as_str().starts_with(['\'', '\\']) => return None,
            c => word.push(c),
        }
    }
}

fn double_quoted(chars: &mut std::str::Chars<'_>, word: &mut String) -> Option<()> {
    loop {
        match chars.next()? {
            '"' => return Some(()),
            '$' | '`' => return None,
            '\\' => match chars.next()? {
                '\n' | '`' => return None,
                escaped @ ('"' | '\\' | '$') => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            c => word.push(c),
        }
    }
}
