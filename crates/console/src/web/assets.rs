//! The page's files, which are part of the binary. `scripts/page` builds `dist` from `src`.

/// The media type and the content.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("../../page/index.html")),
        "/icon.svg" => ("image/svg+xml", include_str!("../../page/icon.svg")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("../../page/dist/style.css")),
        "/main.js" => ("text/javascript; charset=utf-8", include_str!("../../page/dist/main.js")),
        _ => return None,
    })
}
