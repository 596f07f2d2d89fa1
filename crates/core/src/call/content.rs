//! How a card shows a body or an input: text whole, and binary data by size, type and digest.

use sha2::{Digest, Sha256};

use super::Shown;
use crate::limits::{CARD_BYTES, SPELLED_BINARY_BYTES};
use crate::refusal::Refusal;
use crate::text;

impl Shown {
    /// `kind` is the media type that the call declares.
    pub(crate) fn add_content(
        &mut self,
        name: &str,
        kind: Option<&str>,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        // Otherwise some padding would hide the fields of a JSON body or a form.
        if kind.is_some_and(is_text_type) || !is_binary(bytes) {
            return self.add_block(name, bytes);
        }
        let kind = kind.map(|kind| format!(" ({})", text::line(kind))).unwrap_or_default();
        let size = text::size(bytes.len() as u64);
        self.lines.push(format!("{name}, {size} of binary data{kind}, with the SHA-256"));
        self.lines.push(hex::encode(Sha256::digest(bytes)));
        if bytes.len() <= SPELLED_BINARY_BYTES {
            self.lines.push(format!("| {}", text::bytes(bytes)));
        }
        Ok(())
    }

    /// Shows a multipart body with files in it part by part, so that its fields stay readable.
    pub(crate) fn add_parts(&mut self, name: &str, bytes: &[u8]) -> Result<(), Refusal> {
        let first_line = memchr::memmem::find(bytes, b"\r\n").and_then(|end| bytes.get(..end));
        let boundary = first_line.filter(|line| line.starts_with(b"--"));
        let Some(boundary) = boundary.filter(|_| bytes.len() <= CARD_BYTES && is_binary(bytes))
        else {
            return self.add_content(name, Some("multipart"), bytes);
        };
        self.lines.push(format!("{name}, {} in parts:", text::size(bytes.len() as u64)));
        let delimiter = [b"\r\n", boundary].concat();
        let ends = memchr::memmem::find_iter(bytes, &delimiter).chain([bytes.len()]);
        let mut start = 0;
        for end in ends {
            let part = bytes.get(start..end).unwrap_or_default();
            let blank = memchr::memmem::find(part, b"\r\n\r\n");
            let (head, rest) =
                blank.and_then(|at| part.split_at_checked(at)).unwrap_or((part, &[]));
            for line in head.split(|byte| *byte == b'\n') {
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                self.lines.push(format!("| {}", text::bytes(line)));
            }
            if let Some(content) = rest.strip_prefix(b"\r\n\r\n") {
                self.add_content("content", None, content)?;
            }
            start = end + "\r\n".len();
        }
        Ok(())
    }
}

fn is_text_type(kind: &str) -> bool {
    let kind = kind.split(';').next().unwrap_or_default();
    kind.starts_with("text/")
        || ["json", "xml", "graphql", "urlencoded"].iter().any(|end| kind.ends_with(end))
}

/// Whether over a tenth of it is not text. A few stray bytes are spelled out instead.
fn is_binary(bytes: &[u8]) -> bool {
    let start = bytes.get(..CARD_BYTES).unwrap_or(bytes);
    let invalid: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    let zeros = memchr::memchr_iter(0, start).count();
    (invalid + zeros) * 10 > start.len()
}
