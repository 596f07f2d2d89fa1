//! Decodes text that people have saved, and makes text from agents and servers safe to print.

use std::fmt::Write;

use encoding_rs::{DecoderResult, UTF_8};
use icu_properties::props::{BidiClass, DefaultIgnorableCodePoint};
use icu_properties::{CodePointMapData, CodePointSetData};
use zeroize::Zeroizing;

use crate::git;

/// UTF-8, or the UTF-16 that Windows PowerShell's `>` writes, with `\n` for any line end.
/// Fails with the number of the first line that is not text.
pub fn decode(bytes: &[u8]) -> Result<Zeroizing<String>, usize> {
    // Enough for any input, so the buffer never moves and leaves no copy.
    let mut text = Zeroizing::new(String::with_capacity(2 * bytes.len() + 16));
    let (end, _) = UTF_8.new_decoder().decode_to_string_without_replacement(bytes, &mut text, true);
    let valid = text.split('\0').next().unwrap_or_default();
    if end != DecoderResult::InputEmpty || valid.len() < text.len() {
        return Err(valid.split('\n').count());
    }
    let unix = Zeroizing::new(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    Ok(Zeroizing::new(unix.replace('\r', "\n")))
}

/// `text` on one line, with every character that could move, hide or reorder others spelled out.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            c if misleads(c) => drop(write!(shown, "\\u{{{:x}}}", u32::from(c))),
            c => shown.push(c),
        }
    }
    shown
}

/// Invisible. It counts as a left-to-right letter where text is laid out in both directions.
pub const LEFT_TO_RIGHT_MARK: char = '\u{200e}';

/// As [`line`], with a mark on each side of every right-to-left word, so that the word can't change
/// places with the words, digits and punctuation around it. For the last step before text is shown.
pub fn ordered_line(text: &str) -> String {
    let text = line(text);
    if text.is_ascii() {
        return text;
    }
    let (mut shown, mut inside) = (String::with_capacity(text.len()), false);
    for c in text.chars() {
        let is_accent = CodePointMapData::<BidiClass>::new().get(c) == BidiClass::NonspacingMark;
        if !is_accent && is_right_to_left(c) != inside {
            inside = !inside;
            shown.push(LEFT_TO_RIGHT_MARK);
        }
        shown.push(c);
    }
    shown.extend(inside.then_some(LEFT_TO_RIGHT_MARK));
    shown
}

/// Arabic digits count too, since they also reorder the punctuation between them.
pub fn is_right_to_left(c: char) -> bool {
    let classes = [BidiClass::RightToLeft, BidiClass::ArabicLetter, BidiClass::ArabicNumber];
    !c.is_ascii() && classes.contains(&CodePointMapData::<BidiClass>::new().get(c))
}

/// A size as people say it, such as `412 bytes`, `3 MB` or `1.5 GB`.
pub fn size(bytes: u64) -> String {
    let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1_000, "kB")];
    let Some((unit, name)) = units.into_iter().find(|(unit, _)| bytes >= *unit) else {
        return format!("{bytes} bytes");
    };
    match (bytes / unit, bytes % unit / (unit / 10)) {
        (whole @ 10.., _) | (whole, 0) => format!("{whole} {name}"),
        (whole, tenths) => format!("{whole}.{tenths} {name}"),
    }
}

/// As [`line`], with bytes that are not UTF-8 spelled out too.
pub fn bytes(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|it| format!("{}{}", line(it.valid()), it.invalid().escape_ascii())).collect()
}

/// Serialised JSON with the same characters as `\u` escapes: the same to a parser, and safe to print.
pub fn json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\u{7f}' && misleads(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(c);
        }
    }
    shown
}

/// At most `chars` characters of `text`, the last being an ellipsis if any are left out.
pub fn clip(text: &str, chars: usize) -> String {
    if text.len() <= chars || text.chars().nth(chars).is_none() {
        return text.to_owned();
    }
    text.chars().take(chars.saturating_sub(1)).chain(['…']).collect()
}

/// The start of `text` in quotation marks, for a message about it.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", line(&clip(text, 80)))
}

/// `text` without its percent-encoding.
pub fn percent_decoded(text: &str) -> std::borrow::Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

/// A call's target and its detail as one text for a list, with a URL decoded. A push's refs come
/// first, since lists cut long texts.
pub fn target_line(target: &str, detail: Option<&str>) -> String {
    if let Some((repository, refs)) = git::pushed(target) {
        return format!("{refs} in {repository}");
    }
    let joined = match detail {
        Some(query) if query.starts_with('?') => format!("{target}{query}"),
        Some(subject) => return format!("{target} {subject}"),
        None => target.to_owned(),
    };
    // Only letters beyond ASCII and spaces are decoded: an escaped `/` or `&` means something else.
    let is_request = target.split_once(' ').is_some_and(|(method, place)| {
        method.bytes().all(|byte| byte.is_ascii_uppercase()) && place.contains('/')
    });
    if !is_request {
        return joined;
    }
    let mut pieces = joined.split('%');
    let mut guarded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_ascii = piece.starts_with(|c| matches!(c, '0'..='7')) && !piece.starts_with("20");
        guarded.extend([if is_ascii { "%25" } else { "%" }, piece]);
    }
    percent_decoded(&guarded).into_owned()
}

/// `items` with commas between them.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Controls, bidirectional marks, and characters that are invisible or look like a space.
pub(crate) fn misleads(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || (!c.is_ascii() && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c))
        // Interlinear annotations, which Unicode doesn't count as ignorable.
        || matches!(c, '\u{fff9}'..='\u{fffb}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_bidirectional_marks_are_spelled_out() {
        assert_eq!(line("a\x1b[2J\r\n\u{202e}é\u{9b}"), "a\\u{1b}[2J\\r\\n\\u{202e}é\\u{9b}");
    }

    #[test]
    fn escaped_json_parses_to_the_same_value() {
        let text = "a\u{202e}\u{9b}\u{e0041}\x7f\x1b";
        let shown = json(&serde_json::to_string(text).unwrap());
        assert!(shown.bytes().all(|b| b.is_ascii_graphic()), "{shown}");
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }

    #[test]
    fn invisible_characters_mislead() {
        let is_invisible = |c: &char| {
            matches!(c,
                '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
                | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
                | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
                | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
        };
        assert!(('\0'..=char::MAX).filter(is_invisible).all(misleads));
    }

    #[test]
    fn each_right_to_left_word_stands_between_marks() {
        let shown = ordered_line("mv \u{5d0}\u{5b8}\u{5d1} 1 \u{628}");
        assert_eq!(
            shown.replace(LEFT_TO_RIGHT_MARK, "|"),
            "mv |\u{5d0}\u{5b8}\u{5d1}| 1 |\u{628}|"
        );
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clip("ééé", 3), "ééé");
        assert_eq!(clip("éééé", 3), "éé…");
    }
}
