//! What a command prints, as it comes in and as it is recorded.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::limits::{
    RECORDED_EVENTS, RECORDED_INPUT_BYTES, RECORDING_BYTES, STDERR_BYTES, STDOUT_BYTES,
};
use crate::redact::{Ending, Redactor};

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
    /// Output past the caps.
    pub(crate) dropped: u64,
    /// Its output goes straight to a reader, and is kept only for the recording.
    streamed: bool,
    command: String,
    stdin: Vec<u8>,
    stdin_bytes: usize,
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
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Since the command went out.
    pub at_ms: u64,
    pub stream: Stream,
    pub base64: String,
}

impl Recording {
    /// With each stream as one text.
    pub fn in_full(&self) -> Value {
        let whole = |stream| {
            let pieces = self.events.iter().filter(|piece| piece.stream == stream);
            let bytes: Vec<u8> = pieces.flat_map(|piece| piece.bytes()).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        json!({
            "command": self.command,
            "exit_code": self.exit_code,
            "signal": self.signal,
            "omitted_bytes": self.omitted_bytes,
            "stdin": whole(Stream::Stdin),
            "stdout": whole(Stream::Stdout),
            "stderr": whole(Stream::Stderr),
        })
    }
}

impl Piece {
    pub fn bytes(&self) -> Vec<u8> {
        STANDARD.decode(&self.base64).unwrap_or_default()
    }
}

impl Transcript {
    pub fn begin(command: &str, stdin: &[u8], streamed: bool) -> Self {
        let kept = stdin.get(..RECORDED_INPUT_BYTES).unwrap_or(stdin).to_vec();
        Self {
            streamed,
            command: command.to_owned(),
            stdin: kept,
            stdin_bytes: stdin.len(),
            ..Self::default()
        }
    }

    fn stdout_cap(&self) -> usize {
        if self.streamed { RECORDING_BYTES } else { STDOUT_BYTES }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8], at: Duration) {
        let stdout_cap = self.stdout_cap();
        let (kept, cap) = match stream {
            Stream::Stderr => (&mut self.stderr, STDERR_BYTES),
            _ => (&mut self.stdout, stdout_cap),
        };
        let taken = bytes.get(..cap - kept.len()).unwrap_or(bytes);
        kept.extend_from_slice(taken);
        self.dropped += (bytes.len() - taken.len()) as u64;
        if !taken.is_empty() && self.pieces.len() < RECORDED_EVENTS {
            self.pieces.push((at, stream, kept.len()));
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
        let out = ending(self.dropped > 0 && self.stdout.len() == stdout_cap);
        let err = ending(self.dropped > 0 && self.stderr.len() == STDERR_BYTES);
        let input = if self.stdin_bytes > self.stdin.len() { Ending::Cut } else { Ending::Whole };
        for (bytes, cap) in [(&mut self.stdout, stdout_cap), (&mut self.stderr, STDERR_BYTES)] {
            // Text stays text though the cap fell inside a character.
            if let Err(cut) = str::from_utf8(bytes)
                && bytes.len() == cap
                && cut.error_len().is_none()
            {
                self.dropped += (cap - cut.valid_up_to()) as u64;
                bytes.truncate(cut.valid_up_to());
            }
        }
        Self {
            signal: self.signal.map(|signal| redactor.scrub_clipped(signal)),
            stdout: redactor.scrub_ending(self.stdout, out),
            stderr: redactor.scrub_ending(self.stderr, err),
            command: redactor.scrub_text(self.command),
            stdin: redactor.scrub_ending(self.stdin, input),
            ..self
        }
    }

    pub(crate) fn recording(&self) -> Recording {
        let piece = |at: Duration, stream, bytes: &[u8]| {
            let at_ms = at.as_millis().try_into().unwrap_or(u64::MAX);
            (!bytes.is_empty()).then(|| Piece { at_ms, stream, base64: STANDARD.encode(bytes) })
        };
        let mut events: Vec<_> =
            piece(Duration::ZERO, Stream::Stdin, &self.stdin).into_iter().collect();
        // Scrubbing moves the pieces' ends a little, and what lies past the last goes at the end.
        let last = self.pieces.last().map_or(Duration::ZERO, |(at, ..)| *at);
        let rest = [Stream::Stdout, Stream::Stderr].map(|stream| (last, stream, usize::MAX));
        let (mut out, mut err) = (0, 0);
        for &(at, stream, end) in self.pieces.iter().chain(&rest) {
            let remaining = RECORDING_BYTES - out - err;
            let (bytes, done) = match stream {
                Stream::Stderr => (&self.stderr, &mut err),
                _ => (&self.stdout, &mut out),
            };
            let end = end.min(bytes.len()).min(*done + remaining);
            events.extend(bytes.get(*done..end).and_then(|bytes| piece(at, stream, bytes)));
            *done = end.max(*done);
        }
        let omitted =
            self.len() - out - err + self.stdin_bytes.saturating_sub(RECORDED_INPUT_BYTES);
        Recording {
            command: self.command.clone(),
            exit_code: self.exit_code,
            signal: self.signal.clone(),
            events,
            omitted_bytes: self.dropped + omitted as u64,
        }
    }
}
