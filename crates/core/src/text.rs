//! Keeps text from agents and servers inert on a terminal.

use std::fmt::Write;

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

/// As [`line`], with bytes that are not UTF-8 spelled out too.
pub fn bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|c| format!("{}{}", line(c.valid()), c.invalid().escape_ascii()))
        .collect()
}

/// Serialised JSON with the same characters as `\u` escapes: equal for a parser, inert on a screen.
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

/// `items` with commas between them.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Controls, bidirectional marks, and characters that take no room or look like a space.
fn misleads(c: char) -> bool {
    c.is_control()
        || (c.is_whitespace() && c != ' ')
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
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
    fn clipping_counts_characters() {
        assert_eq!(clip("ééé", 3), "ééé");
        assert_eq!(clip("éééé", 3), "éé…");
    }
}
