//! Keeps JSON valid under redaction: its quotes and escapes stay whole, and a number or an object
//! that is an echo becomes a string.

use std::ops::Range;

use serde::de::IgnoredAny;

/// How JSON begins, alone or in server-sent events.
const STARTS: [&[u8]; 5] = [b"{", b"[", b"\"", b"data:", b"event:"];

/// The scanner's state between pieces of a text.
#[derive(Default)]
pub struct Json {
    /// Unknown until the text has begun.
    is_json: Option<bool>,
    quoted: bool,
    escape: Option<Escape>,
    /// Whether the echo at hand holds one of the JSON's own quotes.
    spans_strings: bool,
}

struct Escape {
    /// Whether its backslash is part of an echo.
    marked: bool,
    /// The digits that are still to come, once it has turned out to be a `\u`.
    digits: Option<u8>,
}

impl Json {
    /// Goes on through `text`, and fits its `marks` to the JSON. They may be empty. Returns the
    /// echoes that stand as values and so need quotes.
    pub fn fit(&mut self, text: &[u8], marks: &mut [bool]) -> Vec<Range<usize>> {
        let start = text.trim_ascii_start();
        if self.is_json.is_none() && !start.is_empty() {
            self.is_json = Some(STARTS.iter().any(|known| start.starts_with(known)));
        }
        let mut values = Vec::new();
        if self.is_json != Some(true) {
            return values;
        }
        let mut at = 0;
        let mut was_marked = false;
        while let Some(byte) = text.get(at) {
            let marked = marks.get(at) == Some(&true);
            let begins_outside = marked && !was_marked && !self.quoted;
            if begins_outside && let Some(value) = value_at(text, marks, at) {
                marks.get_mut(value.clone()).unwrap_or_default().fill(true);
                at = value.end;
                values.push(value);
                continue;
            }
            let fitted = self.step(*byte, marked);
            if let Some(mark) = marks.get_mut(at) {
                *mark = fitted;
            }
            was_marked = marked;
            at += 1;
        }
        values
    }

    /// Whether `byte` is to be replaced.
    fn step(&mut self, byte: u8, marked: bool) -> bool {
        self.spans_strings &= marked;
        if let Some(Escape { marked, digits }) = self.escape.take() {
            let left = match digits {
                None if byte == b'u' => Some(4),
                None => b"\"\\/bfnrt".contains(&byte).then_some(0),
                Some(digits) => byte.is_ascii_hexdigit().then(|| digits - 1),
            };
            if let Some(left) = left {
                self.escape = (left > 0).then_some(Escape { marked, digits: Some(left) });
                return marked;
            }
        }
        match byte {
            b'"' => {
                self.quoted = !self.quoted;
                self.spans_strings = marked;
                return false;
            }
            b'\\' if self.quoted => self.escape = Some(Escape { marked, digits: None }),
            // No string spans lines, so this recovers from one that is no JSON.
            b'\n' => self.quoted = false,
            _ => {}
        }
        marked && !(self.spans_strings && !self.quoted && b":,[]{} \t\r\n".contains(&byte))
    }
}

/// The object, list or number that the echo from `start` on is, or lies in.
fn value_at(text: &[u8], marks: &[bool], start: usize) -> Option<Range<usize>> {
    let end = start + marks.get(start..)?.iter().take_while(|marked| **marked).count();
    let echo = text.get(start..end)?;
    if echo.iter().all(u8::is_ascii_digit) {
        let in_number = |byte: &&u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let before = text.get(..start)?.iter().rev().take_while(in_number).count();
        let after = text.get(end..)?.iter().take_while(in_number).count();
        return Some(start - before..end + after);
    }
    let is_compound = matches!(echo, [b'{' | b'[', ..]);
    (is_compound && serde_json::from_slice::<IgnoredAny>(echo).is_ok()).then_some(start..end)
}
