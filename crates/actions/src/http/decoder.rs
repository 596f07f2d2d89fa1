//! Undoes one coding piece by piece, and gives out at once all that can be decoded so far.

use std::io::Write;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};
use sealpoint_core::limits::{KIB, STREAM_PIECE_BYTES};

use super::aws_chunked::{Frames, Part};
use super::decode::{AWS_CHUNKED, has_zlib_header};

/// Gzip taken at a time, which bounds what comes out at a time to about a thousand times that.
const INFLATE_BYTES: usize = KIB;

pub struct Damaged;

pub struct Decoder {
    kind: Kind,
    /// For the kinds that don't keep track of it themselves.
    ended: bool,
}

enum Kind {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    /// `None` once the body has turned out not to be framed.
    Framed(Option<Frames>),
}

impl Decoder {
    /// For a body that begins with `start`. `None` if `coding` can only be undone whole.
    pub fn new(coding: &str, start: &[u8]) -> Option<Self> {
        let kind = match coding {
            "gzip" | "x-gzip" => Kind::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Kind::Deflate(Decompress::new(start.len() < 2 || has_zlib_header(start))),
            "br" => {
                let alloc = StandardAlloc::default;
                Kind::Brotli(Box::new(BrotliState::new_strict(alloc(), alloc(), alloc())))
            }
            AWS_CHUNKED => Kind::Framed(Some(Frames::default())),
            _ => return None,
        };
        Some(Self { kind, ended: false })
    }

    /// Takes some of `input`. `None` once all of it has been taken and given out.
    pub fn step(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>, Damaged> {
        let before = input.len();
        let plain = if self.ended { Vec::new() } else { self.decode(input)? };
        match (plain.is_empty() && input.len() == before, before) {
            (false, _) => Ok(Some(plain)),
            (true, 0) => Ok(None),
            (true, _) => Err(Damaged),
        }
    }

    /// Fails unless the data has shown its own end.
    pub fn finish(&mut self) -> Result<(), Damaged> {
        match &mut self.kind {
            Kind::Gzip(decoder) => decoder.try_finish().map_err(|_| Damaged),
            Kind::Framed(_) => Ok(()),
            _ => self.ended.then_some(()).ok_or(Damaged),
        }
    }

    fn decode(&mut self, input: &mut &[u8]) -> Result<Vec<u8>, Damaged> {
        let mut plain = Vec::new();
        match &mut self.kind {
            Kind::Gzip(decoder) => {
                while !input.is_empty() && decoder.get_ref().len() < STREAM_PIECE_BYTES {
                    let piece;
                    (piece, *input) = input.split_at(input.len().min(INFLATE_BYTES));
                    decoder.write_all(piece).and_then(|()| decoder.flush()).map_err(|_| Damaged)?;
                }
                plain = std::mem::take(decoder.get_mut());
            }
            Kind::Deflate(decoder) => {
                plain.reserve(STREAM_PIECE_BYTES);
                let before = decoder.total_in();
                let status = decoder.decompress_vec(input, &mut plain, FlushDecompress::None);
                self.ended = status.map_err(|_| Damaged)? == Status::StreamEnd;
                *input = input.get((decoder.total_in() - before) as usize..).unwrap_or_default();
            }
            Kind::Brotli(state) => {
                plain.resize(STREAM_PIECE_BYTES, 0);
                let (mut left, mut used, mut room) = (input.len(), 0, plain.len());
                let (mut written, mut total) = (0, 0);
                let result = BrotliDecompressStream(
                    &mut left,
                    &mut used,
                    input,
                    &mut room,
                    &mut written,
                    &mut plain,
                    &mut total,
                    state,
                );
                if matches!(result, BrotliResult::ResultFailure) {
                    return Err(Damaged);
                }
                self.ended = matches!(result, BrotliResult::ResultSuccess);
                *input = input.get(used..).unwrap_or_default();
                plain.truncate(written);
            }
            Kind::Framed(framing) => {
                while let Some(frames) = framing {
                    match frames.take(input) {
                        Ok(Some(Part::Data(data))) => plain.extend_from_slice(data),
                        Ok(Some(_)) => {}
                        Ok(None) => break,
                        Err(line) => {
                            plain.extend(line);
                            *framing = None;
                        }
                    }
                }
                plain.extend_from_slice(std::mem::take(input));
            }
        }
        Ok(plain)
    }
}
