//! Undoes a reply's compression, since a secret can't be found in compressed bytes.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName};
use ruzstd::decoding::StreamingDecoder;
use sealpoint_core::limits::{KIB, REPLY_BYTES, REPLY_ENCODINGS};

use super::aws_chunked::Frames;
use super::decoder::Decoder;

pub const AWS_CHUNKED: &str = "aws-chunked";
/// Labels that name no compression. Some servers put a character set there, and S3 leaves the framing
/// of an upload on the stored object.
const ODD_LABELS: [&str; 6] = [AWS_CHUNKED, "none", "utf-8", "utf8", "binary", "8bit"];
const GZIP_START: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, PartialEq, Eq)]
pub enum Undecodable {
    Unknown,
    Damaged,
    TooLarge,
}

fn labels(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let values = headers.get_all(name).iter().flat_map(|v| v.as_bytes().split(|b| *b == b','));
    let labels =
        values.map(|label| String::from_utf8_lossy(label.trim_ascii()).to_ascii_lowercase());
    labels.filter(|label| !matches!(label.as_str(), "" | "identity")).collect()
}

fn transfer_codings(headers: &HeaderMap) -> Vec<String> {
    let mut codings = labels(headers, TRANSFER_ENCODING);
    codings.pop_if(|last| last == "chunked");
    codings
}

/// Whether a coding belongs to the connection, and so can't be passed on.
pub fn is_for_this_hop(headers: &HeaderMap) -> bool {
    !transfer_codings(headers).is_empty()
}

pub fn is_labelled(headers: &HeaderMap) -> bool {
    !labels(headers, CONTENT_ENCODING).is_empty() || is_for_this_hop(headers)
}

/// The compressions that are declared, in the order in which they were applied.
pub fn codings(headers: &HeaderMap) -> Vec<String> {
    let all = labels(headers, CONTENT_ENCODING).into_iter().chain(transfer_codings(headers));
    all.filter(|label| !ODD_LABELS.contains(&label.as_str())).collect()
}

/// What must be undone to search a body with this `start`. Whoever stored it chose its label, so that
/// may be wrong.
pub fn layers(headers: &HeaderMap, start: &[u8]) -> Vec<String> {
    let (mut layers, labels) = (codings(headers), labels(headers, CONTENT_ENCODING));
    if labels.iter().any(|label| label == AWS_CHUNKED) && Frames::are_in(start) {
        layers.push(AWS_CHUNKED.into());
    } else if layers.is_empty() && !labels.is_empty() && start.starts_with(&GZIP_START) {
        layers.push("gzip".into());
    } else if layers == ["gzip"] && is_text(start) {
        layers.clear();
    }
    layers
}

fn is_text(start: &[u8]) -> bool {
    let start = start.get(..KIB).unwrap_or(start);
    !start.is_empty()
        && start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
        && !str::from_utf8(start).is_err_and(|why| why.error_len().is_some())
}

/// The standard wants one on `deflate`, and some servers leave it out.
pub fn has_zlib_header(body: &[u8]) -> bool {
    matches!(body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([*a, *b]).is_multiple_of(31))
}

pub fn decode(codings: &[String], body: Vec<u8>) -> Result<Vec<u8>, Undecodable> {
    decode_showing(codings, body, |_| ())
}

/// Shows what comes out of each layer, since the next may drop some of it, such as gzip's file name.
pub fn decode_showing(
    codings: &[String],
    body: Vec<u8>,
    mut show: impl FnMut(&[u8]),
) -> Result<Vec<u8>, Undecodable> {
    if codings.len() > REPLY_ENCODINGS {
        return Err(Undecodable::Unknown);
    }
    codings.iter().rev().try_fold(body, |body, coding| undo(coding, &body).inspect(|it| show(it)))
}

fn undo(coding: &str, mut body: &[u8]) -> Result<Vec<u8>, Undecodable> {
    let mut plain = Vec::new();
    match (coding, body) {
        ("gzip" | "x-gzip", _) => append(&mut plain, MultiGzDecoder::new(body))?,
        ("deflate", _) if has_zlib_header(body) => append(&mut plain, ZlibDecoder::new(body))?,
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
        (AWS_CHUNKED, _) => {
            let mut decoder = Decoder::new(coding, body).ok_or(Undecodable::Unknown)?;
            plain = decoder.step(&mut body).map_err(|_| Undecodable::Damaged)?.unwrap_or_default();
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
