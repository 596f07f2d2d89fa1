//! The headers that nobody but Sealpoint sets, and those that only the owner may.

use http::HeaderName;

/// These say where a message ends, whom it is for, or what becomes of the connection.
const FRAMING: [&str; 11] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// These make some servers act on another method, host or path than the one that the rules saw.
const OVERRIDES: [&str; 15] = [
    "forwarded",
    "proxy-authorization",
    "x-forwarded-host",
    "x-forwarded-method",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-method",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// A name as CGI-style servers see it, to which `X_Key` and `X-Key` are one header.
pub fn folded(name: &HeaderName) -> String {
    name.as_str().replace(['_', '.'], "-")
}

pub fn is_framing(name: &HeaderName) -> bool {
    FRAMING.contains(&folded(name).as_str())
}

pub fn is_override(name: &HeaderName) -> bool {
    OVERRIDES.contains(&folded(name).as_str())
}

/// Whether a header's value can hold these bytes.
pub fn can_hold(value: &[u8]) -> bool {
    value.iter().all(|byte| !byte.is_ascii_control() || *byte == b'\t')
}
