//! A command's end and output as a result.

use std::fmt::Write;

use serde_json::{Map, json};

use super::Page;
use super::body::Body;
use crate::limits::PAGE_BYTES;
use crate::redact::Redactor;
use crate::transcript::{Recording, Stream, Transcript};

/// Offsets run through `stdout` and then through the part of `stderr` that the first page lacks.
#[derive(Debug)]
pub struct Ran {
    pub exit_code: Option<u32>,
    pub signal: Option<String>,
    stdout: Body,
    stderr: Body,
    dropped: u64,
    /// The first page shows how `stderr` begins, however long `stdout` is.
    stderr_head: (String, usize),
}

impl Ran {
    pub fn new(transcript: Transcript, cut_short: bool, redactor: &Redactor) -> (Self, Recording) {
        let transcript = transcript.scrubbed(cut_short, redactor);
        let recording = transcript.recording();
        let dropped = transcript.dropped.total();
        let Transcript { exit_code, signal, stdout, stderr, .. } = transcript;
        let (stdout, stderr) = (Body::new(stdout), Body::new(stderr));
        let stderr_head =
            stderr.part(0, PAGE_BYTES.saturating_sub(stdout.len()).max(PAGE_BYTES / 4));
        (Self { exit_code, signal, stdout, stderr, dropped, stderr_head }, recording)
    }

    pub fn total(&self) -> usize {
        self.stdout.len() + self.stderr.len() - self.stderr_head.1
    }

    /// The page from `offset` on, and where it ends.
    pub fn page(&self, offset: usize) -> (Page, usize) {
        let (head, head_end) = &self.stderr_head;
        let (out, err, end) = match offset.checked_sub(self.stdout.len()) {
            Some(past) if offset > 0 || self.stdout.len() == 0 && *head_end == 0 => {
                let (err, end) = self.stderr.part(head_end + past, PAGE_BYTES);
                (String::new(), err, self.stdout.len() + end.saturating_sub(*head_end))
            }
            // With no `stdout` to move the offset on, the first page takes some more of `stderr`.
            Some(_) => {
                let (more, end) = self.stderr.part(*head_end, 64);
                (String::new(), format!("{head}{more}"), end - head_end)
            }
            None => {
                let err = if offset == 0 { head.clone() } else { String::new() };
                let (out, end) =
                    self.stdout.part(offset, PAGE_BYTES.saturating_sub(err.len()).max(64));
                (out, err, end)
            }
        };
        let mut text = match (self.exit_code, &self.signal) {
            (Some(code), _) => format!("exit_code: {code}"),
            (None, Some(signal)) => format!("signal: {signal}"),
            (None, None) => "The command reported no exit code.".to_owned(),
        };
        let mut structured = Map::from_iter([
            ("exit_code".to_owned(), json!(self.exit_code)),
            ("signal".to_owned(), json!(self.signal)),
        ]);
        for (stream, body, part) in
            [(Stream::Stdout, &self.stdout, out), (Stream::Stderr, &self.stderr, err)]
        {
            let field = body.field(&stream.to_string());
            if !part.is_empty() {
                let _ = write!(text, "\n--- {field} ---\n{part}");
            }
            structured.insert(field, part.into());
        }
        if self.dropped > 0 {
            structured.insert("dropped_bytes".into(), self.dropped.into());
            let _ = write!(text, "\n[{} further bytes of output were not kept.]", self.dropped);
        }
        (Page { structured, text, truncated: false }, end)
    }
}
