//! Redaction of a stream. Echoes are overwritten in place, so lengths and framing stay valid.

use zeroize::Zeroizing;

use super::{ESCAPES, MARKER, Redactor};
use crate::limits::ECHO_ESCAPES;

/// A piece that ends with this much of a secret waits for the next. Less turns up by chance, and
/// holding it would stall a protocol; the rest of such an echo is still overwritten.
const TELLING_BYTES: usize = 4;
/// The most that an escape makes of one byte, as `\u0041` does.
const ESCAPE_BYTES: usize = 6;
/// A piece counts as binary from this size on, if it has more than so many zero bytes.
const BINARY_BYTES: usize = 4096;
const BINARY_ZEROES: usize = 16;

pub struct Scrubber<'a> {
    redactor: &'a Redactor,
    /// The end of the stream so far, as it came.
    tail: Zeroizing<Vec<u8>>,
    /// How much of the tail has not been given out.
    held: usize,
    /// The longest that an echo can be.
    reach: usize,
}

impl<'a> Scrubber<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        let reach = redactor.forms.iter().map(|form| form.len()).max().unwrap_or(0) * ESCAPE_BYTES;
        Self { redactor, tail: Zeroizing::default(), held: 0, reach }
    }

    /// What can be passed on now.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.take(piece, false)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.take(&[], true)
    }

    fn take(&mut self, piece: &[u8], last: bool) -> Vec<u8> {
        let start = self.tail.len() - self.held;
        let mut text = [&self.tail, piece].concat();
        self.tail = Zeroizing::new(
            text.get(text.len().saturating_sub(self.reach)..).unwrap_or_default().to_vec(),
        );
        self.held = if last { 0 } else { self.unfinished().min(text.len() - start) };

        // Binary data has no escapes, and looking for them would take most of the time.
        let layers = if is_binary(piece) { 0 } else { ECHO_ESCAPES };
        if let Some(marks) = self.redactor.mark(&text, layers) {
            let mut within = 0;
            for (byte, marked) in text.iter_mut().zip(marks) {
                if marked {
                    *byte = MARKER.as_bytes().get(within).copied().unwrap_or(b'*');
                }
                within = if marked { within + 1 } else { 0 };
            }
        }
        text.truncate(text.len() - self.held);
        text.drain(..start);
        text
    }

    /// How many bytes at the end may be the start of an echo.
    fn unfinished(&self) -> usize {
        let plain = self.begun(&self.tail);
        let word = self.tail.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
        let escaped = ESCAPES.iter().any(|escape| {
            // The cut may fall inside an escape.
            let open =
                word.iter().rev().take(ESCAPE_BYTES).position(|byte| *byte == escape.opens_with);
            let whole = open.and_then(|back| word.get(..word.len() - back - 1));
            whole.into_iter().chain([word]).any(|text| match escape.undo(text) {
                Some(undone) => self.begun(&undone) > 0,
                None => text.len() < word.len() && self.begun(text) > 0,
            })
        });
        if escaped { plain.max(word.len()) } else { plain }
    }

    /// The longest end of `text` that begins one of the secret's forms and is not all of it.
    fn begun(&self, text: &[u8]) -> usize {
        let lengths = self.redactor.forms.iter().filter_map(|form| {
            let end = text.get(text.len().saturating_sub(form.len() - 1)..)?;
            let mut starts =
                memchr::memchr_iter(*form.first()?, end).filter_map(|at| end.get(at..));
            starts
                .find(|rest| rest.len() >= TELLING_BYTES && form.starts_with(rest))
                .map(<[u8]>::len)
        });
        lengths.max().unwrap_or(0)
    }
}

/// Random bytes have a zero in every 256. Text has a few too, where a WebSocket frames it.
fn is_binary(piece: &[u8]) -> bool {
    piece.len() >= BINARY_BYTES && memchr::memchr_iter(0, piece).nth(BINARY_ZEROES).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "tok/4f9c+1e7ab2d8";

    #[test]
    fn an_echo_is_overwritten_wherever_the_stream_is_cut() {
        let redactor = Redactor::new([SECRET.as_bytes()]);
        for echo in [SECRET, "tok%2F4f9c%2B1e7ab2d8", "tok\\/4f9c\\u002b1e7ab2d8"] {
            let stream = format!("a: {echo}\n");
            for cut in 0..stream.len() {
                let (mut scrubber, (first, second)) =
                    (Scrubber::new(&redactor), stream.as_bytes().split_at(cut));
                let seen =
                    [scrubber.push(first), scrubber.push(second), scrubber.finish()].concat();
                let seen = String::from_utf8(seen).unwrap();
                assert_eq!(seen.len(), stream.len());
                assert!(!seen.contains('4') && !seen.contains("b2d8"), "{seen}");
            }
        }
    }

    #[test]
    fn an_event_is_not_held_back() {
        let redactor = Redactor::new([SECRET.as_bytes()]);
        for event in ["data: tok/4f\n\n", "0000", "to"] {
            assert_eq!(Scrubber::new(&redactor).push(event.as_bytes()), event.as_bytes());
        }
    }
}
