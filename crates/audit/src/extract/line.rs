//! An entry's line in `rows.jsonl`. It follows from the plaintext byte for byte.

use std::fmt::Write;

use sealpoint_core::time::Time;
use serde::de::IgnoredAny;

/// A closed list, since each free byte at the start of a plaintext would weaken [`Plaintext::read`].
const TYPES: [&str; 6] =
    ["call", "outcome", "session_start", "session_admitted", "session_end", "event"];
const TIME_CHARS: usize = 27;

pub(super) struct Plaintext<'a> {
    /// The JSON object without its closing brace.
    fields: &'a str,
    pub time: Time,
}

impl<'a> Plaintext<'a> {
    /// `None` unless it starts exactly as a writer starts an entry.
    ///
    /// ChaCha20-Poly1305 does not commit to its key: a dishonest writer could build a row whose tag
    /// holds under two keys. The fixed start rules that out, since the two key streams would also
    /// have to agree in some 286 bits.
    pub fn read(json: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(json).ok().filter(|text| !text.contains(|c| c < ' '))?;
        let (kind, rest) = text.strip_prefix(r#"{"type":""#)?.split_once(r#"","time":""#)?;
        let (written, _) = rest.split_once('"')?;
        let time: Time = written.parse().ok()?;
        let fixed =
            TYPES.contains(&kind) && written.len() == TIME_CHARS && time.to_string() == written;
        serde_json::from_str::<IgnoredAny>(text).ok().filter(|_| fixed)?;
        Some(Self { fields: text.strip_suffix('}')?, time })
    }

    /// Our two fields come last, so that they win over any of the same name in a forged entry.
    pub fn line(&self, seq: u64, keyless: bool) -> String {
        let mut line = String::with_capacity(self.fields.len() + 64);
        for c in self.fields.chars() {
            if is_escaped(c) {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(line, "\\u{unit:04x}");
                }
            } else {
                line.push(c);
            }
        }
        let _ = writeln!(line, r#","seq":{seq},"keyless":{keyless}}}"#);
        line
    }
}

/// The line of an entry that its log's key does not open.
pub(super) fn unreadable(seq: u64) -> String {
    format!("{{\"type\":\"unreadable\",\"seq\":{seq}}}\n")
}

/// Characters that move, hide or reorder text. The list is part of the format, and so never changes.
fn is_escaped(c: char) -> bool {
    matches!(c, '\u{7f}'..='\u{9f}' | '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}'
        | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_entry_has_the_fixed_start() {
        for sample in include_str!("../../samples/entries.jsonl").lines() {
            let entry: sealpoint_core::record::Entry = serde_json::from_str(sample).unwrap();
            assert!(Plaintext::read(&serde_json::to_vec(&entry).unwrap()).is_some(), "{sample}");
        }
    }

    #[test]
    fn a_plaintext_with_room_for_chosen_bytes_at_its_start_is_refused() {
        let good =
            "{\"type\":\"call\",\"time\":\"2026-01-02T03:04:05.678901Z\",\"a\":\"é\u{202e}\"}";
        let line = Plaintext::read(good.as_bytes()).unwrap().line(7, true);
        assert!(line.ends_with("\"a\":\"é\\u202e\",\"seq\":7,\"keyless\":true}\n"), "{line}");
        for (old, new) in [
            ("{", "{ "),
            ("{", r#"{"x":"y","#),
            ("call", "other"),
            (".678901", ""),
            ("02T03", "02t03"),
            (",\"a\"", ",\n\"a\""),
            ("}", "}{}"),
        ] {
            assert!(Plaintext::read(good.replacen(old, new, 1).as_bytes()).is_none(), "{new}");
        }
    }
}
