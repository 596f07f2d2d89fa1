//! Cuts input into lines, each with the stamp of its first byte, in bounded memory.

use sealpoint_core::id::Epoch;
use sealpoint_core::limits::{KIB, LINE_BYTES, MIB};
use sealpoint_core::outline::Outline;
use sealpoint_core::refusal::{Code, Refusal};

pub struct StampedLine<'a> {
    pub stamp: Option<Epoch>,
    /// Of a rejected line, only its outline: enough to answer it, never enough to run it.
    pub text: &'a str,
    pub rejection: Option<Refusal>,
}

#[derive(Default)]
pub struct LineReader {
    /// The stamp of the line under way, if one is.
    begun: Option<Option<Epoch>>,
    bytes: Vec<u8>,
    /// Takes the place of `bytes` once the line is too long.
    overflow: Option<Outline>,
}

impl LineReader {
    /// Takes bytes that were read under `stamp`.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        stamp: Option<Epoch>,
        mut take: impl FnMut(StampedLine<'_>),
    ) {
        while !bytes.is_empty() {
            self.begun.get_or_insert(stamp);
            let end = memchr::memchr(b'\n', bytes);
            let (part, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            bytes = rest.get(1..).unwrap_or_default();
            self.extend(part);
            if end.is_some() {
                self.finish(&mut take);
            }
        }
    }

    fn extend(&mut self, part: &[u8]) {
        let line_end = usize::from(part.last().or(self.bytes.last()) == Some(&b'\r'));
        if self.overflow.is_none() && self.bytes.len() + part.len() - line_end > LINE_BYTES {
            self.overflow = Some(Outline::of(&std::mem::take(&mut self.bytes)));
        }
        match &mut self.overflow {
            Some(outline) => outline.push(part),
            None => self.bytes.extend_from_slice(part),
        }
    }

    /// Ends the line under way. The last line of the input needs no line end.
    pub fn finish(&mut self, mut take: impl FnMut(StampedLine<'_>)) {
        let Some(stamp) = self.begun.take() else { return };
        let mut reject = |outline: Outline, code, message: String| {
            let text = outline.into_text();
            take(StampedLine {
                stamp,
                text: trim(&text),
                rejection: Some(Refusal::new(code, message)),
            });
        };
        match (self.overflow.take(), std::str::from_utf8(&self.bytes)) {
            (Some(outline), _) => {
                let message = format!("The message is longer than {} MiB.", LINE_BYTES / MIB);
                reject(outline, Code::TooLarge, message);
            }
            (None, Err(_)) => {
                let message = "The message is not UTF-8; send binary data as body_base64.";
                reject(Outline::of(&self.bytes), Code::InvalidArguments, message.to_owned());
            }
            (None, Ok(text)) if trim(text).is_empty() => {}
            (None, Ok(text)) => take(StampedLine { stamp, text: trim(text), rejection: None }),
        }
        self.bytes.clear();
        self.bytes.shrink_to(64 * KIB);
    }
}

fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_the_stamp_of_its_first_byte() {
        let (mut lines, mut seen, new) = (LineReader::default(), Vec::new(), Some(Epoch::fresh()));
        let mut take = |line: StampedLine<'_>| seen.push((line.text.to_owned(), line.stamp));
        lines.push(b"\xef\xbb\xbfa\r\n\nb", None, &mut take);
        lines.push(b"c\nd", new, &mut take);
        lines.finish(&mut take);
        assert_eq!(seen, [("a".into(), None), ("bc".into(), None), ("d".into(), new)]);
    }
}
