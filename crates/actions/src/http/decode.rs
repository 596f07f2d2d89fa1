//! Undoes a reply's compression, since a secret can't be found in compressed bytes.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use ruzstd::decoding::StreamingDecoder;
use sealpoint_core::limits::{KIB, REPLY_BYTES, REPLY_ENCODINGS};

#[derive(Debug, PartialEq, Eq)]
pub enum Undecodable {
    Unknown,
    Damaged,
    TooLarge,
}

/// The codings that are still on the body, in the order in which they were applied.
pub fn codings(headers: &HeaderMap) -> Vec<String> {
    let listed = |name| {
        let values = headers.get_all(name).iter().flat_map(|v| v.as_bytes().split(|b| *b == b','));
        values.map(|coding| String::from_utf8_lossy(coding.trim_ascii()).to_ascii_lowercase())
    };
    // Some servers name a character set here. It is no coding, and hides nothing.
    let is_none = |coding: &str| matches!(coding, "" | "identity" | "none" | "utf-8" | "utf8");
    let mut transfer: Vec<_> = listed(TRANSFER_ENCODING).collect();
    transfer.pop_if(|last| last == "chunked");
    listed(CONTENT_ENCODING).chain(transfer).filter(|coding| !is_none(coding)).collect()
}

pub fn decode(codings: &[String], body: Vec<u8>) -> Result<Vec<u8>, Undecodable> {
    if codings.len() > REPLY_ENCODINGS {
        return Err(Undecodable::Unknown);
    }
    codings.iter().rev().try_fold(body, |body, coding| undo(coding, &body))
}

fn undo(coding: &str, mut body: &[u8]) -> Result<Vec<u8>, Undecodable> {
    let mut plain = Vec::new();
    match (coding, body) {
        ("gzip" | "x-gzip", _) => append(&mut plain, MultiGzDecoder::new(body))?,
        // The standard wants a zlib header, and some servers leave it out.
        ("deflate", [a, b, ..]) if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]) % 31 == 0 => {
            append(&mut plain, ZlibDecoder::new(body))?;
        }
        ("deflate", _) => append(&mut plain, DeflateDecoder::new(body))?,
        // The large-window extension is not part of `br`, and would allocate up to a gigabyte.
        ("br", [first, ..]) if first & 0x7f == 0x11 => return Err(Undecodable::Damaged),
        ("br", _) => append(&mut plain, brotli_decompressor::Decompressor::new(body, 4 * KIB))?,
        ("zstd", _) => {
            while !body.is_empty() {
                let frame =
                    StreamingDecoder::new_with_max_window_size(&mut body, REPLY_BYTES as u64);
                append(&mut plain, frame.map_err(|_| Undecodable::Damaged)?)?;
            }
        }
        _ => return Err(Undecodable::Unknown),
    }
    Ok(plain)
}

fn append(plain: &mut Vec<u8>, decoder: impl Read) -> Result<(), Undecodable> {
    let remaining = REPLY_BYTES.saturating_sub(plain.len()) as u64;
    decoder.take(remaining + 1).read_to_end(plain).map_err(|_| Undecodable::Damaged)?;
    if plain.len() > REPLY_BYTES { Err(Undecodable::TooLarge) } else { Ok(()) }
}
