//! What a command prints, as it comes in and as it is recorded.

use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::limits::{
    ERROR_CONTEXT_BYTES, RECORDED_ERROR_BYTES, RECORDED_EVENTS, RECORDED_INPUT_BYTES,
    RECORDING_BYTES, STDERR_BYTES, STDOUT_BYTES,
};
use crate::redact::{Ending, Redactor};

/// The end of `stderr` that is searched for secrets.
const WINDOW_BYTES: usize = ERROR_CONTEXT_BYTES + RECORDED_ERROR_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

crate::display_as_serialized!(Stream);

/// As the server sent it, secrets and all, and within the caps however much that was.
#[derive(Default)]
pub struct Transcript {
    pub exit_code: Option<u32>,
    pub signal: Option<String>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
    /// What came past the caps.
    pub(crate) dropped: Omitted,
    /// The latest of `stderr` past its cap. Once scrubbed, the end that is recorded.
    stderr_end: VecDeque<u8>,
    /// When the last of `stderr` came.
    stderr_at: Duration,
    /// Its output goes straight to a reader, and is kept only for the recording.
    streamed: bool,
    command: String,
    stdin: Vec<u8>,
    stdin_omitted: u64,
    /// When each piece came, and the length of its stream with it.
    pieces: Vec<(Duration, Stream, usize)>,
}

/// The plaintext of a recording's file, and so a stored format: fields may be added, never changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub command: String,
    pub exit_code: Option<u32>,
    pub signal: Option<String>,
    pub events: Vec<Piece>,
    /// Input and output that exceeded the recording's limits.
    pub omitted_bytes: u64,
    /// The same by stream. Older recordings lack it.
    #[serde(default)]
    pub omitted: Option<Omitted>,
}

/// Bytes of each stream that were not kept.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Omitted {
    pub stdin: u64,
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Since the command went out.
    pub at_ms: u64,
    pub stream: Stream,
    pub base64: String,
    /// How much of its stream is missing just before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<u64>,
}

impl Omitted {
    pub(crate) fn total(self) -> u64 {
        self.stdin + self.stdout + self.stderr
    }
}

impl Recording {
    /// With each stream as one text.
    pub fn in_full(&self) -> Value {
        let whole = |stream| {
            let pieces = self.events.iter().filter(|piece| piece.stream == stream);
            let bytes: Vec<u8> = pieces.flat_map(Piece::shown).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        json!({
            "command": self.command,
            "exit_code": self.exit_code,
            "signal": self.signal,
            "omitted_bytes": self.omitted_bytes,
            "omitted": self.omitted,
            "stdin": whole(Stream::Stdin),
            "stdout": whole(Stream::Stdout),
            "stderr": whole(Stream::Stderr),
        })
    }
}

impl Piece {
    fn new(at: Duration, stream: Stream, bytes: &[u8]) -> Option<Self> {
        let at_ms = at.as_millis().try_into().unwrap_or(u64::MAX);
        (!bytes.is_empty()).then(|| Self {
            at_ms,
            stream,
            base64: STANDARD.encode(bytes),
            gap: None,
        })
    }

    /// Its bytes. A line before them marks a gap, so that its two sides don't read as one text.
    pub fn shown(&self) -> Vec<u8> {
        let mark = self.gap.map(|bytes| format!("\n[{bytes} bytes were not recorded]\n"));
        let bytes = STANDARD.decode(&self.base64).unwrap_or_default();
        [mark.unwrap_or_default().into_bytes(), bytes].concat()
    }
}

impl Transcript {
    pub fn begin(command: &str, stdin: &[u8], streamed: bool) -> Self {
        let kept = stdin.get(..RECORDED_INPUT_BYTES).unwrap_or(stdin).to_vec();
        Self {
            streamed,
            command: command.to_owned(),
            stdin_omitted: (stdin.len() - kept.len()) as u64,
            stdin: kept,
            ..Self::default()
        }
    }

    fn stdout_cap(&self) -> usize {
        if self.streamed { RECORDING_BYTES } else { STDOUT_BYTES }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8], at: Duration) {
        let stdout_cap = self.stdout_cap();
        let (kept, cap, dropped) = match stream {
            Stream::Stderr => (&mut self.stderr, STDERR_BYTES, &mut self.dropped.stderr),
            _ => (&mut self.stdout, stdout_cap, &mut self.dropped.stdout),
        };
        let (taken, rest) = bytes.split_at_checked(cap - kept.len()).unwrap_or((bytes, &[]));
        kept.extend_from_slice(taken);
        *dropped += rest.len() as u64;
        if !taken.is_empty() && self.pieces.len() < RECORDED_EVENTS {
            self.pieces.push((at, stream, kept.len()));
        }
        if stream == Stream::Stderr {
            self.stderr_at = at;
            self.stderr_end.extend(rest);
            self.stderr_end.drain(..self.stderr_end.len().saturating_sub(WINDOW_BYTES));
        }
    }

    pub fn len(&self) -> usize {
        self.stdout.len() + self.stderr.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A command that failed may have been ended in the middle of a write.
    pub fn ending(&self) -> Ending {
        if self.exit_code == Some(0) { Ending::Whole } else { Ending::Unsure }
    }

    /// Each stream is scrubbed whole, since a secret may straddle two pieces.
    pub(crate) fn scrubbed(mut self, cut_short: bool, redactor: &Redactor) -> Self {
        let stdout_cap = self.stdout_cap();
        let ending = |capped: bool| if capped || cut_short { Ending::Cut } else { self.ending() };
        let out = ending(self.dropped.stdout > 0);
        let err = ending(self.dropped.stderr > 0);
        let input = if self.stdin_omitted > 0 { Ending::Cut } else { Ending::Whole };
        let stderr_end = self.scrubbed_end(ending(false), redactor).into();
        for (bytes, cap, dropped) in [
            (&mut self.stdout, stdout_cap, &mut self.dropped.stdout),
            (&mut self.stderr, STDERR_BYTES, &mut self.dropped.stderr),
        ] {
            // Text stays text though the cap fell inside a character.
            if let Err(cut) = str::from_utf8(bytes)
                && bytes.len() == cap
                && cut.error_len().is_none()
            {
                *dropped += (cap - cut.valid_up_to()) as u64;
                bytes.truncate(cut.valid_up_to());
            }
        }
        Self {
            signal: self.signal.map(|signal| redactor.scrub_clipped(signal)),
            stdout: redactor.scrub_ending(self.stdout, out),
            stderr: redactor.scrub_ending(self.stderr, err),
            stderr_end,
            command: redactor.scrub_text(self.command),
            stdin: redactor.scrub_ending(self.stdin, input),
            ..self
        }
    }

    /// The end of a `stderr` that passed its cap, and nothing for any other.
    fn scrubbed_end(&self, ending: Ending, redactor: &Redactor) -> Vec<u8> {
        if self.stderr_end.is_empty() {
            return Vec::new();
        }
        // Until the window is full, nothing is missing between the capped part and the rest.
        let before = last(&self.stderr, WINDOW_BYTES - self.stderr_end.len());
        let window = before.iter().chain(&self.stderr_end).copied().collect();
        redactor.scrub_from(window, ERROR_CONTEXT_BYTES, ending)
    }

    /// Of a scrubbed transcript: output as it came, up to the limit, and then the end of `stderr`.
    pub(crate) fn recording(&self) -> Recording {
        let past_cap = Vec::from(self.stderr_end.clone());
        // That end may reach back before the cap, and must not be recorded twice.
        let overlap = if past_cap.is_empty() { 0 } else { RECORDED_ERROR_BYTES };
        let stderr =
            self.stderr.get(..self.stderr.len().saturating_sub(overlap)).unwrap_or_default();
        let mut events = Vec::from_iter(Piece::new(Duration::ZERO, Stream::Stdin, &self.stdin));
        // Scrubbing moves the pieces' ends a little, and what lies past the last goes at the end.
        let latest = self.pieces.last().map_or(Duration::ZERO, |(at, ..)| *at);
        let rest = [Stream::Stdout, Stream::Stderr].map(|stream| (latest, stream, usize::MAX));
        let (mut out, mut err) = (0, 0);
        for &(at, stream, end) in self.pieces.iter().chain(&rest) {
            let remaining = RECORDING_BYTES - out - err;
            let (bytes, done) = match stream {
                Stream::Stderr => (stderr, &mut err),
                _ => (self.stdout.as_slice(), &mut out),
            };
            let end = end.min(bytes.len()).min(*done + remaining);
            events.extend(bytes.get(*done..end).and_then(|bytes| Piece::new(at, stream, bytes)));
            *done = end.max(*done);
        }
        let unrecorded = self.stderr.get(err..).unwrap_or_default();
        let end =
            if past_cap.is_empty() { last(unrecorded, RECORDED_ERROR_BYTES) } else { &past_cap };
        let omitted = Omitted {
            stdin: self.stdin_omitted,
            stdout: self.dropped.stdout + (self.stdout.len() - out) as u64,
            stderr: (self.dropped.stderr + unrecorded.len() as u64)
                .saturating_sub(end.len() as u64),
        };
        let gap = Some(omitted.stderr).filter(|bytes| *bytes > 0);
        let piece = Piece::new(latest.max(self.stderr_at), Stream::Stderr, end);
        events.extend(piece.map(|piece| Piece { gap, ..piece }));
        Recording {
            command: self.command.clone(),
            exit_code: self.exit_code,
            signal: self.signal.clone(),
            events,
            omitted_bytes: omitted.total(),
            omitted: Some(omitted),
        }
    }
}

/// At most `count` bytes from the end.
fn last(bytes: &[u8], count: usize) -> &[u8] {
    bytes.get(bytes.len().saturating_sub(count)..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "Zq81-Xv73-Jk64-Wp55-Hb46";

    fn recorded(stdout: usize, stderr: &str) -> Value {
        let mut transcript = Transcript { exit_code: Some(0), ..Transcript::default() };
        transcript.push(Stream::Stdout, &vec![b'o'; stdout], Duration::ZERO);
        for piece in stderr.as_bytes().chunks(30_000) {
            transcript.push(Stream::Stderr, piece, Duration::ZERO);
        }
        transcript.scrubbed(false, &Redactor::new([SECRET.as_bytes()])).recording().in_full()
    }

    #[test]
    fn every_byte_of_stderr_is_kept_once_or_counted() {
        let sizes = [9, RECORDED_ERROR_BYTES + 1, STDERR_BYTES, STDERR_BYTES + 1, 2 * STDERR_BYTES];
        for (stdout, size) in
            sizes.into_iter().flat_map(|size| [(0, size), (RECORDING_BYTES, size)])
        {
            let shown = recorded(stdout, &format!("{}!", "#".repeat(size - 1)));
            let stderr = shown["stderr"].as_str().unwrap();
            let omitted = shown["omitted"]["stderr"].as_u64().unwrap();
            assert!(stderr.ends_with("########!"), "{stdout} {size}");
            assert_eq!(stderr.matches(['#', '!']).count() as u64 + omitted, size as u64);
            assert_eq!(stderr.contains("not recorded"), omitted > 0);
        }
    }

    #[test]
    fn an_echo_that_the_cut_divides_is_redacted() {
        for before in [1_000, STDERR_BYTES - 100, 2 * STDERR_BYTES] {
            let after = ".".repeat(RECORDED_ERROR_BYTES - 7);
            let shown =
                recorded(RECORDING_BYTES, &format!("{}{SECRET}{after}", ".".repeat(before)));
            let stderr = shown["stderr"].as_str().unwrap();
            assert!(stderr.contains("ACTED]") && !stderr.contains("Hb46"), "{before}");
        }
    }
}
