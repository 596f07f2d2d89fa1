//! Removes echoes of secrets from what a target sends back. `docs/reference/redaction.md` says what is found.
//!
//! This guards against echoes, not against a hostile target.

mod encodings;
mod escapes;
mod json;
mod matcher;
mod names;
mod ordinary;
mod parts;
mod stream;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use zeroize::Zeroizing;

use self::escapes::ESCAPES;
use self::json::Json;
use self::matcher::Hit;
pub use self::matcher::Matcher;
pub use self::ordinary::{Role, has_random_run, is_redacted, is_setting, role};
pub use self::parts::holds_weak_password;
pub use self::stream::Scrubber;
use crate::limits::ECHO_ESCAPES;
use crate::refusal::Refusal;

pub const MARKER: &str = "[REDACTED]";

type Wiped = Zeroizing<Vec<u8>>;

/// The secrets of the whole vault, which may change while a call runs.
pub trait Stored: Send + Sync {
    fn matcher(&self) -> Arc<Matcher>;
}

/// How a text ended, which decides whether its last bytes count as the start of an echo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// It may have been cut. A start that could be there by chance is left alone.
    Unsure,
    Cut,
}

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct Redactor {
    stored: Option<Arc<dyn Stored>>,
    /// The call's own secrets, and what was derived from them.
    own: Vec<Arc<Matcher>>,
}

impl Redactor {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::default().and(secrets)
    }

    pub fn of_stored(stored: Arc<dyn Stored>) -> Self {
        Self { stored: Some(stored), own: Vec::new() }
    }

    /// Also finds `secrets`.
    pub fn and<'a>(mut self, secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let matcher = Matcher::new(secrets);
        if !matcher.is_empty() {
            self.own.push(Arc::new(matcher));
        }
        self
    }

    /// Also finds what `other` was given for its call.
    pub fn with(mut self, other: &Self) -> Self {
        self.own.extend(other.own.iter().cloned());
        self
    }

    pub fn finds(&self, text: &[u8]) -> bool {
        !self.search(text, ECHO_ESCAPES, Ending::Whole).marks.is_empty()
    }

    /// `text` with each echo replaced by [`MARKER`]. JSON stays valid.
    pub fn scrub(&self, text: Vec<u8>) -> Vec<u8> {
        self.scrub_ending(text, Ending::Whole)
    }

    /// As [`Self::scrub`], for a text that may stop in the middle of an echo.
    pub fn scrub_ending(&self, text: Vec<u8>, ending: Ending) -> Vec<u8> {
        self.scrub_from(text, 0, ending)
    }

    /// As [`Self::scrub_ending`], without the bytes before `from`. They are only searched, for an
    /// echo that begins among them.
    pub fn scrub_from(&self, text: Vec<u8>, from: usize, ending: Ending) -> Vec<u8> {
        let mut found = self.search(&text, ECHO_ESCAPES, ending);
        found.end(ending);
        replace(text, found.marks, from)
    }

    pub fn scrub_text(&self, text: String) -> String {
        String::from_utf8_lossy(&self.scrub(text.into_bytes())).into_owned()
    }

    /// For a text that [`crate::text::clip`] may have cut.
    pub fn scrub_clipped(&self, text: String) -> String {
        let Some(kept) = text.strip_suffix('…') else { return self.scrub_text(text) };
        format!("{}…", String::from_utf8_lossy(&self.scrub_ending(kept.into(), Ending::Cut)))
    }

    pub fn scrub_refusal(&self, refusal: Refusal) -> Refusal {
        let rule = refusal.rule.map(|rule| self.scrub_text(rule));
        Refusal { message: self.scrub_text(refusal.message), rule, ..refusal }
    }

    fn search(&self, text: &[u8], layers: usize, ending: Ending) -> Found {
        let stored = self.stored.as_ref().map(|stored| stored.matcher());
        Search { stored: stored.as_deref(), own: &self.own, ending }.run(text, layers)
    }
}

/// `text` from `from` on, with [`MARKER`] for each run of `marks`.
fn replace(mut text: Vec<u8>, mut marks: Vec<bool>, from: usize) -> Vec<u8> {
    if marks.is_empty() {
        text.drain(..from.min(text.len()));
        return text;
    }
    let text = Zeroizing::new(text);
    let mut values = Json::default().fit(&text, &mut marks).into_iter().peekable();
    let mut clean = Vec::with_capacity(text.len());
    let mut start = 0;
    for run in marks.chunk_by(|a, b| a == b) {
        let span = start.max(from)..start + run.len();
        start = span.end;
        if run.first() == Some(&false) {
            clean.extend_from_slice(text.get(span).unwrap_or_default());
            continue;
        }
        let is_value = std::iter::from_fn(|| values.next_if(|it| it.start < span.end)).count() > 0;
        let quote = if is_value { "\"" } else { "" };
        if !span.is_empty() {
            clean.extend([quote, MARKER, quote].into_iter().flat_map(str::bytes));
        }
    }
    clean
}

struct Search<'a> {
    stored: Option<&'a Matcher>,
    own: &'a [Arc<Matcher>],
    ending: Ending,
}

impl Search<'_> {
    /// Searches `text` as it is, and under `layers` of escapes.
    fn run(&self, text: &[u8], layers: usize) -> Found {
        let length = text.len();
        let mut found = Found { length, marks: Vec::new(), begun: length, sure: length };
        let own = self.own.iter().map(|matcher| (&**matcher, true));
        for (matcher, is_own) in own.chain(self.stored.map(|matcher| (matcher, false))) {
            matcher.search(text, |hit| match hit {
                Hit::Whole(span) => found.mark(span),
                Hit::Begun(at) => {
                    found.begun = found.begun.min(at);
                    // With thousands of secrets, ordinary text often ends with the start of one.
                    if at < found.sure && (is_own || text.get(at..).is_some_and(is_redacted)) {
                        found.sure = at;
                    }
                }
            });
        }
        for escape in ESCAPES.iter().filter(|_| layers > 0) {
            let finished = if self.ending == Ending::Whole { text } else { escape.finished(text) };
            let undone = escape.undo(finished);
            let shortened = (finished.len() < text.len()).then_some(finished);
            let Some(plain) = undone.as_deref().map(Vec::as_slice).or(shortened) else { continue };
            let inner = self.run(plain, layers - 1);
            if inner.begun < plain.len() {
                found.begun = found.begun.min(escape.source_of(finished, inner.begun));
            }
            if inner.sure < plain.len() {
                found.sure = found.sure.min(escape.source_of(finished, inner.sure));
            }
            if inner.marks.is_empty() {
                continue;
            }
            let mut marks = inner.marks.into_iter();
            escape.walk(finished, |source, meaning| {
                let written_out = source.len() == meaning.len();
                for (at, marked) in (source.start..).zip(marks.by_ref().take(meaning.len())) {
                    if marked {
                        found.mark(if written_out { at..at + 1 } else { source.clone() });
                    }
                }
            });
        }
        found
    }
}

/// What a search found in a text of `length` bytes.
struct Found {
    length: usize,
    /// For each byte, whether it is part of an echo. Empty if none is.
    marks: Vec<bool>,
    /// From here to its end the text may be the start of an echo; `length` if it can't be.
    begun: usize,
    /// The same, for a start that is too distinctive to be chance.
    sure: usize,
}

impl Found {
    fn mark(&mut self, span: Range<usize>) {
        if !span.is_empty() {
            self.marks.resize(self.length, false);
            self.marks.get_mut(span).unwrap_or_default().fill(true);
        }
    }

    /// Marks the start of an echo whose rest will not come.
    fn end(&mut self, ending: Ending) {
        match ending {
            Ending::Whole => {}
            Ending::Unsure => self.mark(self.sure..self.length),
            Ending::Cut => self.mark(self.begun..self.length),
        }
    }
}
