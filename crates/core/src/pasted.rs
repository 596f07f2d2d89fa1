//! Takes out of a file what a chat or a web page adds when it is copied. Every line keeps its number.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use crate::text;

pub const CURLY_QUOTES: [char; 5] = ['“', '”', '‘', '’', '„'];
/// No key, number or date is longer. What is longer is left to the parser's own error.
const BARE_WORD_BYTES: usize = 1024;

/// The text inside a Markdown fence that goes around all of `text`, and its offset.
pub fn unfenced(text: &str) -> (usize, &str) {
    let inside = || {
        let (opening, rest) = text.trim_start().split_once('\n')?;
        let (inside, closing) = rest.trim_end().rsplit_once('\n')?;
        (is_fence(opening) && is_fence(closing)).then_some((text.len() - rest.len(), inside))
    };
    inside().unwrap_or((0, text))
}

pub fn is_fence(line: &str) -> bool {
    let line = line.trim();
    let language = line.trim_start_matches(['`', '~']).trim_start();
    (line.starts_with("```") || line.starts_with("~~~"))
        && language.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
}

/// TOML without a fence, and without no-break spaces and invisible marks outside its strings.
/// Fails with a line's number and the cause.
pub fn toml(file: &str) -> Result<String, (usize, &'static str)> {
    let (start, mut rest) = unfenced(file);
    let mut tidy: String = file.get(..start).unwrap_or_default().matches('\n').collect();
    loop {
        // The lexer would skip a byte order mark, as files that were joined have it.
        rest = rest.trim_start_matches('\u{feff}');
        let Some(token) = Source::new(rest).lex().next() else { break };
        let Some((word, after)) = rest.split_at_checked(token.span().end()) else { break };
        let is_bare = token.kind() == TokenKind::Atom;
        if word.is_empty() || is_bare && word.len() > BARE_WORD_BYTES {
            break;
        }
        if is_bare && let Some(why) = stray(word) {
            return Err((tidy.split('\n').count(), why));
        }
        let mark = word.chars().find(|c| is_bare && !c.is_control() && text::misleads(*c));
        match mark.and_then(|mark| Some((mark, rest.split_once(mark)?))) {
            // What follows is read anew, since it may open a string.
            Some((mark, (before, after))) => {
                tidy.extend([before, if mark.is_whitespace() { " " } else { "" }]);
                rest = after;
            }
            None => {
                tidy.push_str(word);
                rest = after;
            }
        }
    }
    Ok(tidy + rest)
}

pub const STRAY_FENCE: &str =
    "this is a Markdown fence; keep only the lines between the fences, and nothing around them";

fn stray(word: &str) -> Option<&'static str> {
    match word.starts_with(CURLY_QUOTES) {
        true => Some("this line has a curly quote; use straight ones"),
        false => is_fence(word).then_some(STRAY_FENCE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_comments_stay_as_written_and_lines_keep_their_numbers() {
        let strings = "'''\nb\u{a0}= “c”\n```\n''' # “\u{200b}";
        let pasted = format!("\n```toml\n\u{a0}a\u{200b}\u{a0}=\u{202f}{strings}\n```\n");
        assert_eq!(toml(&pasted), Ok(format!("\n\n a = {strings}")));
        assert_eq!(toml("Here:\n```toml\na = 1\n```"), Err((2, STRAY_FENCE)));
    }
}
