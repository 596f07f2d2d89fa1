//! The parameters in a path from an API's documentation: `{owner}`, `:id` and `<id>`.

/// Parameters whose values commonly hold slashes, besides those named for a path.
const SPANNING: [&str; 6] = ["ref", "branch", "file", "filename", "key", "tag"];

/// `path` with stars for its parameters.
pub(super) fn starred(path: &str) -> String {
    let mut starred = String::new();
    let mut rest = path;
    while let Some(first) = rest.chars().next() {
        match parameter(rest, starred.ends_with('/')) {
            Some((name, after)) => {
                starred.push_str(stars(name));
                rest = after;
            }
            None => {
                starred.push(first);
                rest = rest.get(first.len_utf8()..).unwrap_or_default();
            }
        }
    }
    starred
}

/// The name of the parameter with which `text` starts, and what follows it.
fn parameter(text: &str, starts_segment: bool) -> Option<(&str, &str)> {
    // Within a segment a colon is literal, as in `/models/a:predict`.
    if let Some(named) = text.strip_prefix(':').filter(|_| starts_segment) {
        let end = named.find(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'));
        return named.split_at_checked(end.unwrap_or(named.len())).filter(|it| !it.0.is_empty());
    }
    let brackets = [("{{", "}}"), ("${", "}"), ("{", "}"), ("<", ">")];
    let found =
        brackets.iter().find_map(|(open, close)| text.strip_prefix(open)?.split_once(close));
    // A base URL's `{secret:NAME}` is matched as that text.
    found.filter(|(name, _)| !name.starts_with("secret:"))
}

fn stars(name: &str) -> &'static str {
    let name = name.to_lowercase();
    let spans = name.contains("path") || name.contains(['+', '*']) || name.ends_with("...");
    // URI templates write an optional query as `{?page}`, and optional segments as `{/id}`.
    match name.chars().next() {
        Some('?' | '&') => "",
        Some('/') => "/**",
        _ if spans || SPANNING.contains(&name.as_str()) => "**",
        _ => "*",
    }
}
