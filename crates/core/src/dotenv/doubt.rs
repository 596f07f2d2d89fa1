//! Values that npm's dotenv, python-dotenv, godotenv and Compose don't all read alike, or that a
//! person can't see whole. Each function gives the cause and a spelling that is read alike.

use crate::text;

type Doubt = Option<&'static str>;

/// `value` is without its comment and the space around it.
pub(super) fn bare(value: &str, is_exported: bool) -> Doubt {
    let mut words = value.split_whitespace();
    let (first, second) = (words.next().unwrap_or_default(), words.next());
    // Not so in a connection string, which has several of these marks.
    let is_plain = !first.trim_end_matches(';').contains([';', '=']);
    let is_joined = second.is_some_and(|word| is_exported || is_plain && starts_statement(word));
    let why = if value.contains('#') {
        "some readers of .env files take the # for a comment; put the value in single quotes, or \
         a space before a comment"
    } else if is_joined {
        "a shell ends the value at the space; put it in quotes, and each assignment on its own line"
    } else if value.ends_with(';') && (is_exported || is_plain && second.is_none()) {
        "a shell drops the last semicolon and other readers keep it; put the value in quotes"
    } else if value.ends_with('\\') {
        "a shell joins the next line at the last backslash; put a value of several lines in quotes"
    } else {
        return variable(value).or_else(|| invisible(value));
    };
    Some(why)
}

/// `inner` is what stands between the quotes, and `tail` the rest of the last line.
pub(super) fn quoted(inner: &str, quote: char, tail: &str) -> Doubt {
    let mut escapes = inner.split('\\').skip(1);
    // Only a shell reads a line that ends so, and it has no `\n`.
    let breaks_lines = !tail.trim_start().starts_with(';');
    let why = match quote {
        '`' => "only some readers of .env files take backticks for quotes; use single quotes",
        '"' if escapes.any(|rest| !(breaks_lines && rest.starts_with(['n', 'r']))) => {
            "readers of .env files differ on this backslash; write the value in single quotes \
             without escapes, or store it with `sp secret set`"
        }
        '"' => return variable(inner).or_else(|| any(inner, tail)),
        _ if inner.contains("\\\\") || inner.ends_with('\\') => {
            "readers of .env files differ on this backslash; store the value with `sp secret set`"
        }
        _ if inner.contains("${") => REFERENCE,
        _ => return any(inner, tail),
    };
    Some(why)
}

/// After `declare`, which only shells read.
pub(super) fn declared(inner: &str, quote: char, tail: &str) -> Doubt {
    let mut chars = inner.chars();
    while let Some(c) = chars.next().filter(|_| quote != '\'') {
        if c == '\\' && chars.next() == Some('\n') || matches!(c, '$' | '`') {
            return Some("a shell would rewrite a part of the value; put it in single quotes");
        }
    }
    match quote == '`' || tail.starts_with('#') {
        true => Some("a shell reads this otherwise; put the whole value in single quotes"),
        false => any(inner, tail),
    }
}

fn any(inner: &str, tail: &str) -> Doubt {
    let runs_on = inner.lines().skip(1).any(|line| starts_statement(line.trim_start()));
    if runs_on || inner.contains('\n') && tail.starts_with('#') {
        return Some(
            "the value takes in the assignment below; close its quote, or store it with \
             `sp secret set`",
        );
    }
    invisible(inner)
}

/// The padding at the end of Base64 is no assignment.
fn starts_statement(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
    };
    let pair = text.strip_prefix("export ").unwrap_or(text).split_once('=');
    text == "export"
        || pair.is_some_and(|(name, rest)| is_name(name) && rest.contains(|c| c != '='))
}

const REFERENCE: &str = "some readers of .env files put a variable in place of ${…}; write its \
                         value out, or store the text with `sp secret set`";

fn variable(value: &str) -> Doubt {
    let starts_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '(' | '\'');
    let expands = value.contains("$$")
        || value.contains("\\$")
        || value.split('$').skip(1).any(|rest| rest.starts_with(starts_name));
    let why = "some readers of .env files expand what follows the $; write that out, or put the \
               value in single quotes to keep the $";
    if value.contains("${") { Some(REFERENCE) } else { expands.then_some(why) }
}

pub(super) fn invisible(text: &str) -> Doubt {
    // The last of these gives an emoji its colour.
    let hides = |c| text::misleads(c) && !matches!(c, '\n' | '\t' | '\u{fe0f}');
    text.contains(hides).then_some(
        "there is an invisible character or a no-break space in it; type it again, or store the \
         value with `sp secret set`",
    )
}
