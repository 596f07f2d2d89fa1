//! The outline of a JSON text that is too long or not UTF-8, so that its call still gets an answer.
//!
//! Some programs put the id last, after megabytes. The outline keeps the top two levels
//! of each message, with long strings and deeper values emptied.

use crate::limits::{KIB, REQUEST_ID_BYTES};

const OUTLINE_BYTES: usize = 256 * KIB;

#[derive(Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    is_batch: bool,
    /// Inside a string: where its contents begin in `kept`, and how many bytes it has had.
    string: Option<(usize, usize)>,
    escaped: bool,
}

impl Outline {
    pub fn of(bytes: &[u8]) -> Self {
        let mut outline = Self::default();
        outline.push(bytes);
        outline
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.step(byte) && self.kept.len() < OUTLINE_BYTES {
                self.kept.push(byte);
            }
        }
    }

    /// Whether the outline keeps `byte`.
    fn step(&mut self, byte: u8) -> bool {
        let levels = if self.is_batch { 3 } else { 2 };
        let shallow = self.depth <= levels;
        if let Some((start, length)) = &mut self.string {
            let closes = byte == b'"' && !self.escaped;
            self.escaped = byte == b'\\' && !self.escaped;
            *length += 1;
            let long = *length > REQUEST_ID_BYTES;
            if closes {
                if long {
                    self.kept.truncate(*start);
                }
                self.string = None;
            }
            return shallow && (closes || !long);
        }
        match byte {
            b'"' => self.string = Some((self.kept.len() + usize::from(shallow), 0)),
            b'{' | b'[' => {
                self.is_batch |= self.depth == 0 && byte == b'[';
                self.depth += 1;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth <= levels;
            }
            _ => {}
        }
        shallow && !byte.is_ascii_whitespace()
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.kept).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_after_long_arguments_survives() {
        let long = "\\\"}".repeat(2000);
        let message =
            format!(r#"{{"params": {{"a": "{long}", "b": {{"c": ["{long}"]}}}}, "id": 7}}"#);
        let outline = r#"{"params":{"a":"","b":{}},"id":7}"#;
        assert_eq!(Outline::of(message.as_bytes()).into_text(), outline);
        let batch = Outline::of(format!("[{message}]").as_bytes());
        assert_eq!(batch.into_text(), format!("[{outline}]"));
    }
}
