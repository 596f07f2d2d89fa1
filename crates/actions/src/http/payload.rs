//! What a SigV4 signature says of a request's body, which must be known before the head is sent.

use bytes::Bytes;
use http::Request;
use sealpoint_core::http::credential::Auth;
use sealpoint_core::limits::{MIB, STREAM_PIECE_BYTES};
use sealpoint_core::refusal::{Code, Refusal};
use sha2::{Digest, Sha256};

use super::body::Body;
use super::sigv4::{self, CONTENT_SHA256, SIGNED_CHUNKS};
use crate::senders::Job;
use crate::stream::CallStreams;

/// How much of a body is held in memory to hash it. Lambda's largest upload fits, in base64.
const HASHED_BODY_BYTES: usize = 72 * MIB;
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
/// The tool frames the upload itself and puts its checksum last.
const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

/// The body's hash, or the word that stands for it. `from_tool` is for a request from the proxy, whose
/// SDK knows what its service takes.
pub async fn describe(
    head: &Request<()>,
    body: &mut Body,
    auth: &Auth,
    from_tool: bool,
    job: &Job<'_>,
) -> Result<String, Refusal> {
    let said = head.headers().get(CONTENT_SHA256).and_then(|said| said.to_str().ok());
    let said = said.unwrap_or_default();
    let is_hash = said.len() == 64 && said.bytes().all(|byte| byte.is_ascii_hexdigit());
    if said == UNSIGNED_CHUNKS
        || SIGNED_CHUNKS.contains(&said)
        || from_tool && (said == UNSIGNED || is_hash)
    {
        return Ok(said.to_owned());
    }
    if said.starts_with("STREAMING-") {
        let message = "Of streamed signatures, Sealpoint makes only S3's chunks with HMAC-SHA256, and \
            neither SigV4a nor those of event streams.";
        return Err(Refusal::new(Code::InvalidArguments, message));
    }
    if body.rest.is_some() && sigv4::is_like_s3(auth, job.secrets)? {
        return Ok(UNSIGNED.to_owned());
    }
    let mut hash = Sha256::new_with_prefix(&body.start);
    if let Some(rest) = body.rest.take() {
        job.caller.large_reply().await;
        body.start = gather(&body.start, &rest.streams, &mut hash).await?;
    }
    Ok(hex::encode(hash.finalize()))
}

/// The whole body. The call has been allowed and recorded, and a lock ends it here as anywhere.
async fn gather(start: &[u8], rest: &CallStreams, hash: &mut Sha256) -> Result<Bytes, Refusal> {
    let broke = |_| Refusal::new(Code::Cancelled, "The request's body broke off.");
    let mut whole = Vec::with_capacity(start.len() + STREAM_PIECE_BYTES);
    whole.extend_from_slice(start);
    while let Some(piece) = rest.read().await.map_err(broke)? {
        if whole.len() + piece.len() > HASHED_BODY_BYTES {
            let message = format!(
                "This service wants the hash of the whole body signed, and Sealpoint holds at most \
                 {} MiB for that. Send less, or have the tool state the hash in X-Amz-Content-Sha256.",
                HASHED_BODY_BYTES / MIB
            );
            return Err(Refusal::new(Code::TooLarge, message));
        }
        hash.update(&piece);
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}
