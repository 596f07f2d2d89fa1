//! S3's `aws-chunked` framing, and the chain of signatures that an upload can carry in it.

use aws_sigv4::sign::v4::calculate_signature;
use sealpoint_core::limits::{KIB, MIB};
use sealpoint_core::refusal::{Code, Refusal};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

/// A chunk's signature goes ahead of it, so each is held whole. SDKs send 64 KiB to 1 MiB.
const SIGNED_CHUNK_BYTES: usize = 2 * MIB;
/// A chunk's first line, or a trailer.
const LINE_BYTES: usize = KIB;
const CHUNK_SIGNATURE: &str = ";chunk-signature=";
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature";
const SIGNATURE_CHARS: usize = 64;

pub enum Part<'a> {
    /// A chunk's first line, and the size that it states.
    Size(Vec<u8>, usize),
    Data(&'a [u8]),
    /// A blank line or a trailer.
    Line(Vec<u8>),
}

#[derive(Clone, Default)]
pub struct Frames {
    line: Vec<u8>,
    /// Of the current chunk's data.
    left: usize,
    /// The empty chunk has come, which is the last.
    ended: bool,
}

impl Frames {
    /// Whether a body with this `start` is framed. S3 also leaves the label on objects that are not.
    pub fn are_in(mut start: &[u8]) -> bool {
        matches!(Self::default().take(&mut start), Ok(Some(Part::Size(..))))
    }

    /// Takes the next part off `input`; `None` once that is used up. Fails with a line that is no frame's.
    pub fn take<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Part<'a>>, Vec<u8>> {
        if self.left > 0 {
            let data;
            (data, *input) = input.split_at(self.left.min(input.len()));
            self.left -= data.len();
            return Ok((!data.is_empty()).then_some(Part::Data(data)));
        }
        let end = input.iter().position(|byte| *byte == b'\n');
        let taken;
        (taken, *input) = input.split_at(end.map_or(input.len(), |end| end + 1));
        self.line.extend_from_slice(taken);
        if end.is_none() && self.line.len() <= LINE_BYTES {
            return Ok(None);
        }
        let line = std::mem::take(&mut self.line);
        if line.len() > LINE_BYTES {
            return Err(line);
        }
        if self.ended || line == b"\r\n" {
            return Ok(Some(Part::Line(line)));
        }
        let text = str::from_utf8(&line).ok().and_then(|text| text.strip_suffix("\r\n"));
        let size = text.and_then(|text| usize::from_str_radix(text.split(';').next()?, 16).ok());
        let Some(size) = size else { return Err(line) };
        (self.left, self.ended) = (size, size == 0);
        Ok(Some(Part::Size(line, size)))
    }
}

/// Puts the action's signatures in the place of those that a tool made with a placeholder. They have
/// the same length, so the request's `Content-Length` holds.
#[derive(Clone)]
pub struct ChunkSigner {
    key: Zeroizing<Vec<u8>>,
    /// The request's time and scope, on two lines.
    context: String,
    /// Each signature covers the one before it, and the first covers the request's.
    previous: String,
    frames: Frames,
    /// The size of the chunk that is being gathered, as the tool wrote it.
    size: String,
    data: Vec<u8>,
    trailers: Sha256,
}

impl ChunkSigner {
    pub fn new(key: &[u8], context: String, seed: String) -> Self {
        let (frames, size, data, trailers) = Default::default();
        let key = Zeroizing::new(key.to_vec());
        Self { key, context, previous: seed, frames, size, data, trailers }
    }

    /// What can go out now that `input` has come.
    pub fn push(&mut self, mut input: &[u8]) -> Result<Vec<u8>, Refusal> {
        let mut out = Vec::new();
        while let Some(part) = self.frames.take(&mut input).map_err(|_| malformed())? {
            match part {
                Part::Size(_, size) if size > SIGNED_CHUNK_BYTES => {
                    let most = SIGNED_CHUNK_BYTES / MIB;
                    let message =
                        format!("A signed chunk has at most {most} MiB; send smaller ones.");
                    return Err(Refusal::new(Code::TooLarge, message));
                }
                Part::Size(line, _) => {
                    let line = String::from_utf8_lossy(line.trim_ascii_end());
                    let signed = line.split_once(CHUNK_SIGNATURE);
                    let signed = signed.filter(|(_, old)| old.len() == SIGNATURE_CHARS);
                    self.size = signed.ok_or_else(malformed)?.0.to_owned();
                }
                Part::Data(data) => self.data.extend_from_slice(data),
                Part::Line(line) => {
                    out.extend(self.trailer(line)?);
                    continue;
                }
            }
            if self.frames.left == 0 {
                let hashes = [Sha256::digest(b""), Sha256::digest(&self.data)].map(hex::encode);
                let signature = self.sign("PAYLOAD", &hashes.join("\n"));
                out.extend(format!("{}{CHUNK_SIGNATURE}{signature}\r\n", self.size).into_bytes());
                out.append(&mut self.data);
            }
        }
        Ok(out)
    }

    /// Fails if the body has ended before its last chunk.
    pub fn finish(&self) -> Result<(), Refusal> {
        (self.frames.ended && self.frames.line.is_empty()).then_some(()).ok_or_else(malformed)
    }

    fn trailer(&mut self, line: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let text = String::from_utf8_lossy(&line).into_owned();
        let Some((name, value)) = text.split_once(':') else { return Ok(line) };
        let (name, value) = (name.to_ascii_lowercase(), value.trim());
        if name != TRAILER_SIGNATURE {
            self.trailers.update(format!("{name}:{value}\n"));
            return Ok(line);
        }
        if value.len() != SIGNATURE_CHARS {
            return Err(malformed());
        }
        let hash = hex::encode(std::mem::take(&mut self.trailers).finalize());
        Ok(text.replacen(value, &self.sign("TRAILER", &hash), 1).into_bytes())
    }

    fn sign(&mut self, kind: &str, hashes: &str) -> String {
        let text =
            format!("AWS4-HMAC-SHA256-{kind}\n{}\n{}\n{hashes}", self.context, self.previous);
        self.previous = calculate_signature(self.key.as_slice(), text.as_bytes());
        self.previous.clone()
    }
}

fn malformed() -> Refusal {
    let message = "The body is not in the signed chunks that X-Amz-Content-Sha256 announces.";
    Refusal::new(Code::InvalidArguments, message)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use aws_sigv4::sign::v4::generate_signing_key;

    use super::*;

    /// The key, the time and the signatures are those of the example in S3's API reference.
    #[test]
    fn chunks_get_the_published_signatures_however_they_are_split() {
        let (secret, time) = ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", 1_369_353_600);
        let key =
            generate_signing_key(secret, UNIX_EPOCH + Duration::from_secs(time), "us-east-1", "s3");
        let context = "20130524T000000Z\n20130524/us-east-1/s3/aws4_request";
        let seed = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e";
        let body = |[first, second, last, trailer]: [&str; 4]| {
            format!(
                "10000{CHUNK_SIGNATURE}{first}\r\n{}\r\n400{CHUNK_SIGNATURE}{second}\r\n{}\r\n\
                 0{CHUNK_SIGNATURE}{last}\r\nx-amz-checksum-crc32c:sOO8/Q==\r\n\
                 {TRAILER_SIGNATURE}:{trailer}\r\n\r\n",
                "a".repeat(0x10000),
                "a".repeat(0x400)
            )
        };
        let published = body([
            "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
            "d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435",
        ]);
        for size in [1, 7, MIB] {
            let mut signer = ChunkSigner::new(key.as_ref(), context.into(), seed.into());
            assert!(signer.finish().is_err());
            let sent = body([seed; 4]).into_bytes();
            let signed: Vec<_> =
                sent.chunks(size).flat_map(|it| signer.push(it).unwrap()).collect();
            assert!(signed == published.as_bytes() && signer.finish().is_ok());
        }
    }
}
