//! Bytes of a result, as text where they are text and as base64 where they are not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[derive(Debug)]
pub enum Body {
    Text(String),
    Binary(Vec<u8>),
}

impl Body {
    /// `bytes` must have been scrubbed.
    pub fn new(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text),
            Ok(text) => Self::Binary(text.into_bytes()),
            Err(other) => Self::Binary(other.into_bytes()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Binary(bytes) => bytes.len(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary(_))
    }

    /// The name under which a result carries it.
    pub fn field(&self, name: &str) -> String {
        format!("{name}{}", if self.is_binary() { "_base64" } else { "" })
    }

    /// As much from `offset` on as takes `limit` bytes in JSON, and the offset at which that ends.
    pub fn part(&self, offset: usize, limit: usize) -> (String, usize) {
        match self {
            Self::Text(body) => {
                let start = body.floor_char_boundary(offset);
                let part = fitting(body.get(start..).unwrap_or_default(), limit);
                (part.to_owned(), start + part.len())
            }
            Self::Binary(body) => {
                // Whole groups of three bytes, so that the pages' base64 can be joined as text.
                let end = body.len().min(offset + limit / 4 * 3);
                (STANDARD.encode(body.get(offset..end).unwrap_or_default()), end)
            }
        }
    }
}

/// What a byte takes in a JSON string, at most.
pub fn json_bytes(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    }
}

/// The longest start of `text` that takes at most `limit` bytes as a JSON string.
pub fn fitting(text: &str, limit: usize) -> &str {
    let mut used = 0;
    let over = text.bytes().position(|byte| {
        used += json_bytes(byte);
        used > limit
    });
    over.and_then(|end| text.get(..text.floor_char_boundary(end))).unwrap_or(text)
}
