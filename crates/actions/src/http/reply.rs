//! Reads a whole reply within the limits, and makes a scrubbed result of it.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::body::Body;
use sealpoint_core::limits::{LARGE_REPLIES, MIB, REPLY_BYTES, SMALL_REPLY_BYTES};
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Exchange;
use super::connection::cause;
use super::decode::{self, Undecodable};

/// Bounds the memory that the replies of all calls take together.
pub struct LargeReplies(Arc<Semaphore>);

impl Default for LargeReplies {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LARGE_REPLIES)))
    }
}

/// As the target sent it, secrets and all.
pub struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    turn: Option<OwnedSemaphorePermit>,
}

impl Reply {
    pub async fn read(exchange: &mut Exchange, large: &LargeReplies) -> Result<Self, Refusal> {
        let status = exchange.head.status.as_u16();
        if exchange.body.size_hint().lower() > REPLY_BYTES as u64 {
            return Err(too_large(status));
        }
        let mut reply = Self { status, headers: HeaderMap::new(), body: Vec::new(), turn: None };
        while let Some(bytes) = exchange.chunk().await? {
            let length = reply.body.len() + bytes.len();
            if length > REPLY_BYTES {
                return Err(too_large(status));
            }
            if length > SMALL_REPLY_BYTES {
                reply.wait_for_turn(large).await;
            }
            reply.body.extend_from_slice(&bytes);
        }
        Ok(Self { headers: std::mem::take(&mut exchange.head.headers), ..reply })
    }

    pub async fn into_outcome(
        mut self,
        redactor: Redactor,
        large: &LargeReplies,
    ) -> Result<Outcome, Refusal> {
        let (status, codings) = (self.status, decode::codings(&self.headers));
        if self.body.is_empty() || self.turn.is_none() && codings.is_empty() {
            return Ok(Outcome::http(status, &self.headers, self.body, &redactor));
        }
        self.wait_for_turn(large).await;
        // Megabytes of work must not hold up the threads that answer `sp lock`.
        let work = tokio::task::spawn_blocking(move || {
            let Self { mut headers, body, turn: _held, .. } = self;
            let body = decode::decode(&codings, body).map_err(|why| match why {
                Undecodable::TooLarge => too_large(status),
                Undecodable::Unknown => withheld(status, "has an encoding that can't be undone"),
                Undecodable::Damaged => withheld(status, "doesn't decompress"),
            })?;
            if !codings.is_empty() {
                headers.remove(CONTENT_ENCODING);
                headers.remove(CONTENT_LENGTH);
            }
            Ok(Outcome::http(status, &headers, body, &redactor))
        });
        work.await.unwrap_or_else(|_| Err(withheld(status, "could not be searched for secrets")))
    }

    async fn wait_for_turn(&mut self, large: &LargeReplies) {
        if self.turn.is_none() {
            self.turn = Arc::clone(&large.0).acquire_owned().await.ok();
        }
    }
}

/// A body of no stated length ends with the connection, and many servers close that without first
/// closing TLS.
pub(super) fn ends_with(headers: &HeaderMap, error: &hyper::Error) -> bool {
    let kind = cause(error).downcast_ref().map(io::Error::kind);
    let framed = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|h| headers.contains_key(h));
    !framed && kind == Some(ErrorKind::UnexpectedEof)
}

fn too_large(status: u16) -> Refusal {
    let why = format!("is larger than {} MiB", REPLY_BYTES / MIB);
    Refusal { code: Code::TooLarge, ..withheld(status, &why) }
}

pub(super) fn withheld(status: u16, why: &str) -> Refusal {
    let message =
        format!("The target answered HTTP {status}, but its reply is withheld: it {why}.");
    Refusal::new(Code::TargetFailed, message)
}
