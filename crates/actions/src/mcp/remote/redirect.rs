//! Where a redirect leads, if the credential may follow it.

use url::Url;

/// The new end of the endpoint's URL, in place of `suffix` after `base`. The error goes on from
/// "which".
pub fn suffix_after(base: &str, suffix: &str, location: &str) -> Result<String, &'static str> {
    let urls = || {
        let to = Url::parse(&format!("{base}{suffix}")).ok()?.join(location).ok()?;
        Some((Url::parse(base).ok()?, to))
    };
    let (base, to) = urls().filter(|_| !location.is_empty()).ok_or("is no URL")?;
    if to.origin() != base.origin() {
        return Err("has another scheme, host or port than the action's URL");
    }
    // Servers differ in what they make of escapes and semicolons, so those might lead anywhere.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    let rest = to.path().strip_prefix(base.path().trim_end_matches('/'));
    let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let rest =
        rest.filter(|rest| rest.chars().all(is_plain)).ok_or("is outside the action's URL")?;
    Ok(to.query().map_or_else(|| rest.to_owned(), |query| format!("{rest}?{query}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_place_inside_the_base_is_followed() {
        let after = |location| suffix_after("https://example.com/mcp", "/?v=1", location);
        for (location, suffix) in [
            ("/mcp", ""),
            ("v2/", "/v2/"),
            ("?v=2", "/?v=2"),
            ("HTTPS://Example.com:443/mcp/#part", "/"),
        ] {
            assert_eq!(after(location).as_deref(), Ok(suffix));
        }
        let outside = "/ /mcp2 .. /mcp/../x /mcp/%2e%2e/x /mcp/..%2fx /mcp/..;/x /mcp\\..\\x \
            //other.test/mcp http://example.com/mcp https://example.com:8443/mcp \
            https://example.com@other.test/mcp https://a.example.com/mcp";
        for location in outside.split_whitespace().chain([""]) {
            assert!(after(location).is_err(), "{location}");
        }
    }
}
