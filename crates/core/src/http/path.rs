//! A path as it goes out, and the other paths that a server might take it for.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};

use crate::limits::PATH_ENCODINGS;

/// What a request line can't carry. Bytes outside ASCII are encoded too.
const UNFIT_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'`');
const UNFIT_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'"').add(b'#');

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsafe {
    #[error("holds a '.' or '..' segment, which could lead out of the base path")]
    DotSegment,
    #[error("holds a backslash, which some servers read as a slash")]
    Backslash,
    #[error("holds a control character")]
    Control,
    #[error("is percent-encoded more than {PATH_ENCODINGS} times over")]
    Encodings,
}

/// `path` byte for byte, but for the characters that a request line can't carry.
pub fn for_wire(path: &str) -> Result<String, Unsafe> {
    if path.contains('\\') {
        return Err(Unsafe::Backslash);
    }
    if path.contains(|c: char| c.is_ascii_control()) {
        return Err(Unsafe::Control);
    }
    if decodings(path).nth(PATH_ENCODINGS + 1).is_some() {
        return Err(Unsafe::Encodings);
    }
    let dotted = |reading: &String| reading.split('/').any(|segment| matches!(segment, "." | ".."));
    if readings(path).iter().any(dotted) {
        return Err(Unsafe::DotSegment);
    }
    Ok(utf8_percent_encode(path, UNFIT_IN_PATH).to_string())
}

pub fn split_query(target: &str) -> (&str, Option<&str>) {
    target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)))
}

pub fn query_for_wire(query: &str) -> String {
    utf8_percent_encode(query, UNFIT_IN_QUERY).to_string()
}

/// What servers make of `path`: decoded, in lower case, and without empty segments.
///
/// They differ in whether they decode before or after they split at slashes, and in whether a
/// segment ends at a `;`, so there is a reading for each way.
pub fn readings(path: &str) -> Vec<String> {
    let mut readings = Vec::new();
    for decoded in decodings(path).take(PATH_ENCODINGS + 1) {
        let fold = |segment| fold_case(&decodings(segment).take(PATH_ENCODINGS + 1).last()?);
        let segments: Vec<_> = decoded.split(['/', '\\']).filter_map(fold).collect();
        readings.push(join(segments.iter().map(String::as_str)));
        let bare = segments.iter().filter_map(|s| s.split([';', '\0', '?', '#']).next());
        readings.push(join(bare.map(str::trim)));
    }
    readings.sort_unstable();
    readings.dedup();
    readings
}

/// Through upper case, so that 'ſ' and 'ı' meet the letters that a server would match them with.
fn fold_case(segment: &str) -> Option<String> {
    (!segment.is_empty()).then(|| segment.to_uppercase().to_lowercase())
}

fn join<'a>(segments: impl Iterator<Item = &'a str>) -> String {
    let segments: Vec<_> =
        segments.filter(|s| !s.is_empty()).map(|s| s.replace('/', "%2f")).collect();
    format!("/{}", segments.join("/"))
}

/// `text`, and then what each further round of decoding makes of it.
fn decodings(text: &str) -> impl Iterator<Item = String> + use<> {
    std::iter::successors(Some(narrow(text)), |text| {
        let may_change = text.contains('%') || !text.is_ascii();
        may_change.then(|| decode(text)).filter(|next| next != text)
    })
}

fn decode(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    for byte in percent_decode(decode_wide(text).as_bytes()) {
        // Lax decoders accept ASCII in an overlong two-byte form.
        match bytes.last_mut() {
            Some(lead @ (0xc0 | 0xc1)) if byte & 0xc0 == 0x80 => *lead = *lead << 6 | byte & 0x3f,
            _ => bytes.push(byte),
        }
    }
    narrow(&String::from_utf8_lossy(&bytes))
}

/// Decodes `%uXXXX`, which some servers still accept.
fn decode_wide(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut decoded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let wide = piece.strip_prefix(['u', 'U']).and_then(|piece| piece.split_at_checked(4));
        let read = wide.and_then(|(digits, rest)| {
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest))
        });
        let (first, rest) = read.unwrap_or(('%', piece));
        decoded.push(first);
        decoded.push_str(rest);
    }
    decoded
}

/// Full-width forms as the ASCII that Unicode normalisation turns them into.
fn narrow(text: &str) -> String {
    let narrow = |c| match c {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        '\u{2024}' | '\u{fe52}' => '.',
        c => c,
    };
    text.chars().map(narrow).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_segment_is_refused_in_any_spelling() {
        let refused = "/.. /a/./b /a/../b /%2e%2E/b /.%2e /a%2f..%2fb /%252e%252e/ /..;x/b /..%3b/b \
            /..%00/b /..%20/b /a%5c..%5cb /%c0%ae%c0%ae/b /%u002e%u002e/b /．．/b /%ef%bc%8e/b";
        for path in refused.split_whitespace() {
            assert_eq!(for_wire(path), Err(Unsafe::DotSegment), "{path}");
        }
        assert_eq!(for_wire("/a\\b"), Err(Unsafe::Backslash));
        assert_eq!(for_wire("/a\r\nX: y"), Err(Unsafe::Control));
        assert_eq!(for_wire("/%25252525252e"), Err(Unsafe::Encodings));
    }

    #[test]
    fn other_paths_go_out_as_written() {
        let kept = "/@scope%2fpkg /projects/a%2Fb //a///B/ /.well-known/x /a...b/... /100% /a;v=1";
        for path in kept.split_whitespace() {
            assert_eq!(for_wire(path).unwrap(), path);
        }
        assert_eq!(for_wire("/é b%2F").unwrap(), "/%C3%A9%20b%2F");
    }
}
