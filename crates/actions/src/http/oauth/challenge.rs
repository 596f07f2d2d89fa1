//! Reads the `Bearer` challenge in `WWW-Authenticate`.
//!
//! http-auth rejects the whole challenge where a URL or a scope such as `repo:read` has no quotes.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

/// The value of one of the challenge's parameters.
pub fn parameter(headers: &HeaderMap, wanted: &str) -> Option<String> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut in_bearer = false;
    values.flat_map(items).find_map(|item| {
        let (before, value) = item.split_once('=').unwrap_or((&item, ""));
        let mut words = before.split_whitespace().rev();
        let name = if item.contains('=') { words.next() } else { None };
        if let Some(scheme) = words.next_back() {
            in_bearer = scheme.eq_ignore_ascii_case("bearer");
        }
        (in_bearer && name?.eq_ignore_ascii_case(wanted)).then(|| value.trim().to_owned())
    })
}

/// What stands between commas, with its quoting undone.
fn items(header: &str) -> Vec<String> {
    let (mut items, mut item, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = header.chars();
    while let Some(char) = chars.next() {
        match char {
            '"' => quoted = !quoted,
            '\\' if quoted => item.extend(chars.next()),
            ',' if !quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(char),
        }
    }
    items.push(item);
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts_and_quotes_hide_commas() {
        for (header, scope) in [
            (r#"Bearer scope="a b""#, Some("a b")),
            (r#"Basic scope="x", bearer realm="1, scope=\"y\"", Scope = z"#, Some("z")),
            (r#"Bearer, DPoP scope="x""#, None),
            ("Bearer scope=a=b", Some("a=b")),
            (r#"=,"\"#, None),
        ] {
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
            assert_eq!(parameter(&headers, "scope").as_deref(), scope, "{header}");
        }
    }
}
