//! URLs that carry a signature of their own. Object stores refuse one that also has `Authorization`.

use http::HeaderValue;
use http::header::AUTHORIZATION;

use super::arguments::Arguments;
use super::credential::Scheme;
use super::{HttpRequest, HttpTarget};

/// The parameter that names the key, and the one with the signature, in each scheme.
const SCHEMES: [(&str, &str); 4] = [
    ("X-Amz-Credential", "X-Amz-Signature"),
    ("AWSAccessKeyId", "Signature"),
    ("X-Goog-Credential", "X-Goog-Signature"),
    ("GoogleAccessId", "Signature"),
];

/// The other parameters that belong to such a signature.
const COMPANIONS: [&str; 6] = [
    "X-Amz-Algorithm",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Security-Token",
    "Expires",
];

fn name_of(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

/// The scheme in which `query` is signed, and the pair that names its key.
fn signed(query: &str) -> Option<([&'static str; 2], &str)> {
    let find = |name: &str| query.split('&').find(|pair| name_of(pair) == name);
    SCHEMES.iter().find_map(|&(key, signature)| {
        find(signature)?;
        Some(([key, signature], find(key)?))
    })
}

impl HttpRequest {
    /// Whether its URL is its credential, so that it must not gain an `Authorization` header.
    pub fn is_presigned(&self) -> bool {
        self.query.as_deref().and_then(signed).is_some()
            && !self.written.as_ref().is_some_and(|written| written.has(&AUTHORIZATION))
    }
}

/// A URL that a tool has signed with a placeholder is worth nothing to the target. This drops that
/// signature, and presents the placeholder where the action puts its own.
pub(crate) fn unsign(asked: &mut Arguments, target: &HttpTarget, mark: &str) {
    let signs = target.auth.as_ref().is_some_and(|auth| auth.scheme == Scheme::SigV4);
    let Some(query) = asked.query.as_deref().filter(|_| signs) else { return };
    let Some((own, _)) = signed(query).filter(|(_, key)| key.contains(mark)) else { return };
    let is_kept = |pair: &&str| {
        !own.iter().chain(&COMPANIONS).any(|name| name.eq_ignore_ascii_case(name_of(pair)))
    };
    let kept = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
    asked.query = Some(kept).filter(|kept| !kept.is_empty());
    asked.headers.extend(HeaderValue::from_str(mark).ok().map(|mark| (AUTHORIZATION, mark)));
}
