//! Redaction of a stream. Echoes are overwritten in place, so lengths and framing stay valid.

use zeroize::Zeroizing;

use super::json::Json;
use super::{Ending, MARKER, Redactor, Wiped};
use crate::limits::ECHO_ESCAPES;

/// Enough for a start that is too short to be noticed yet, under two layers of escapes.
const CONTEXT_BYTES: usize = 160;
/// A piece counts as binary from this size on, if it has more than so many zero bytes.
const BINARY_BYTES: usize = 4096;
const BINARY_ZEROES: usize = 16;

pub struct Scrubber<'a> {
    redactor: &'a Redactor,
    /// The unredacted end of the stream so far, in which an echo may have begun.
    tail: Wiped,
    /// The tail's bytes that are known to be part of an echo. Empty if none is.
    marks: Vec<bool>,
    /// How much of the tail has been given out.
    given: usize,
    /// From here on, the tail is a start of an echo that is not there by chance.
    sure: usize,
    /// How many bytes of the current echo have been overwritten.
    overwritten: usize,
    json: Json,
}

impl<'a> Scrubber<'a> {
    pub fn new(redactor: &'a Redactor) -> Self {
        Self {
            redactor,
            tail: Wiped::default(),
            marks: Vec::new(),
            given: 0,
            sure: 0,
            overwritten: 0,
            json: Json::default(),
        }
    }

    /// What can be passed on now. What may be the start of an echo waits for the next piece.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let begun = self.search(piece, Ending::Unsure, Ending::Whole);
        let clean = self.give(begun);
        let done = begun.saturating_sub(CONTEXT_BYTES);
        self.tail = Zeroizing::new(self.tail.get(done..).unwrap_or_default().to_vec());
        self.marks.drain(..done.min(self.marks.len()));
        if !self.marks.contains(&true) {
            self.marks.clear();
        }
        self.given -= done;
        self.sure -= done;
        clean
    }

    /// Whether it holds bytes that may resemble a secret by chance. If the next piece doesn't come
    /// soon, the other end may be waiting for an answer to them; see [`Self::release`].
    pub fn holds_in_doubt(&self) -> bool {
        self.given < self.sure
    }

    /// Gives those bytes out. If an echo does go on from them, its rest is still overwritten.
    pub fn release(&mut self) -> Vec<u8> {
        self.give(self.sure)
    }

    pub fn finish(&mut self, ending: Ending) -> Vec<u8> {
        self.search(&[], ending, ending);
        self.give(self.tail.len())
    }

    /// Adds `piece` to the tail, and returns where an echo may have begun in it.
    fn search(&mut self, piece: &[u8], so_far: Ending, ending: Ending) -> usize {
        self.tail = Zeroizing::new([&self.tail, piece].concat());
        // Binary data has no escapes, and looking for them would take most of the time.
        let layers = if is_binary(piece) { 0 } else { ECHO_ESCAPES };
        let mut found = self.redactor.search(&self.tail, layers, so_far);
        found.end(ending);
        for (at, _) in self.marks.iter().enumerate().filter(|(_, marked)| **marked) {
            found.mark(at..at + 1);
        }
        self.marks = found.marks;
        self.sure = found.sure;
        found.begun
    }

    /// Gives out the tail up to `end`, or all of it if the rest is overwritten anyway.
    fn give(&mut self, end: usize) -> Vec<u8> {
        let rest_is_marked =
            self.marks.get(end..).is_some_and(|rest| !rest.is_empty() && !rest.contains(&false));
        let end = if rest_is_marked { self.tail.len() } else { end.max(self.given) };
        let span = std::mem::replace(&mut self.given, end)..end;
        let mut text = self.tail.get(span.clone()).unwrap_or_default().to_vec();
        let marks = self.marks.get_mut(span).unwrap_or_default();
        let values = self.json.fit(&text, marks);
        if marks.is_empty() && !text.is_empty() {
            self.overwritten = 0;
        }
        for (byte, marked) in text.iter_mut().zip(marks) {
            if *marked {
                *byte = filler(self.overwritten);
            }
            self.overwritten = if *marked { self.overwritten + 1 } else { 0 };
        }
        for value in values {
            if let Some([open, inner @ .., close]) = text.get_mut(value) {
                inner.iter_mut().enumerate().for_each(|(at, byte)| *byte = filler(at));
                *open = b'"';
                *close = b'"';
            }
        }
        text
    }
}

/// What stands `at` bytes into an overwritten echo.
fn filler(at: usize) -> u8 {
    MARKER.as_bytes().get(at).copied().unwrap_or(b'*')
}

/// Random bytes have a zero in every 256. Text has a few too, where a WebSocket frames it.
fn is_binary(piece: &[u8]) -> bool {
    piece.len() >= BINARY_BYTES && memchr::memchr_iter(0, piece).nth(BINARY_ZEROES).is_some()
}
