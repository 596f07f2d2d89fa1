//! Names the `--auth-param` that settles what an issuer has refused.

use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::text;

/// The flag, fit to paste into a shell though a server chose `value`.
pub fn flag(name: &str, value: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || ":/.-_%".contains(c);
    match value.chars().all(plain) {
        true => format!("--auth-param {name}={value}"),
        false => format!("--auth-param '{name}={}'", text::line(value).replace('\'', r"'\''")),
    }
}

/// Few issuers use the codes that the RFCs have for these, so the description counts too. Entra ID
/// has `invalid_request` with AADSTS901002 for a resource, and AADSTS50011 for a redirect URI.
pub fn added(mut refusal: Refusal) -> Refusal {
    let said = refusal.message.to_ascii_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if refusal.code != Code::AuthorizationNeeded {
        return refusal;
    }
    if mentions(&["redirect", "reply url", "aadsts50011:"]) {
        refusal.message += REDIRECT;
    } else if mentions(&["invalid_target", "resource", "aadsts9010010", "aadsts901002"]) {
        refusal.message += RESOURCE;
    }
    refusal
}

pub const REDIRECT: &str = " If it refuses the callback's address, give the one that it expects, \
                            as in --auth-param redirect_uri=http://localhost:8080/callback.";
const RESOURCE: &str = " If it refuses the resource, leave that out with an empty \
                        --auth-param resource= or give the issuer's name for the server as its value.";
