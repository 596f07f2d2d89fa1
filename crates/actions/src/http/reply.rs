//! Reads a whole reply within the limits, and makes a scrubbed result of it.

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::body::Body;
use sealpoint_core::limits::{MIB, REPLY_BYTES, SMALL_REPLY_BYTES};
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::{Code, Refusal};

use super::Exchange;
use super::decode::{self, Undecodable};
use crate::refusal::failed;
use crate::senders::Caller;

/// As the target sent it, secrets and all.
pub struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    ending: Ending,
}

impl Reply {
    pub async fn read(exchange: &mut Exchange, caller: &Caller<'_>) -> Result<Self, Refusal> {
        let status = exchange.head.status.as_u16();
        if exchange.body.size_hint().lower() > REPLY_BYTES as u64 {
            return Err(too_large(status));
        }
        let mut body = Vec::new();
        while let Some(bytes) = exchange.chunk().await? {
            let length = body.len() + bytes.len();
            if length > REPLY_BYTES {
                return Err(too_large(status));
            }
            if length > SMALL_REPLY_BYTES {
                caller.large_reply().await;
                caller.yield_thread().await;
            }
            body.extend_from_slice(&bytes);
        }
        let headers = std::mem::take(&mut exchange.head.headers);
        Ok(Self { status, headers, body, ending: exchange.ending() })
    }

    pub async fn into_outcome(
        self,
        redactor: Redactor,
        caller: &Caller<'_>,
    ) -> Result<Outcome, Refusal> {
        let (status, codings) = (self.status, decode::codings(&self.headers));
        if self.body.is_empty() || self.body.len() <= SMALL_REPLY_BYTES && codings.is_empty() {
            return Ok(Outcome::http(status, &self.headers, self.body, self.ending, &redactor));
        }
        caller.large_reply().await;
        // A few compressed bytes can be megabytes.
        let work = caller.compute(REPLY_BYTES, move || {
            let Self { mut headers, body, mut ending, .. } = self;
            let body = decode::decode(&codings, body).map_err(|why| match why {
                Undecodable::TooLarge => too_large(status),
                Undecodable::Unknown => withheld(status, "has an encoding that can't be undone"),
                Undecodable::Damaged => withheld(status, "doesn't decompress"),
            })?;
            if !codings.is_empty() {
                headers.remove(CONTENT_ENCODING);
                headers.remove(CONTENT_LENGTH);
                // Compressed data marks its own end.
                ending = Ending::Whole;
            }
            Ok(Outcome::http(status, &headers, body, ending, &redactor))
        });
        work.await
    }
}

fn too_large(status: u16) -> Refusal {
    let why = format!("is larger than {} MiB", REPLY_BYTES / MIB);
    Refusal { code: Code::TooLarge, ..withheld(status, &why) }
}

pub(super) fn withheld(status: u16, why: &str) -> Refusal {
    failed(format!("The target answered HTTP {status}, but its reply is withheld: it {why}."))
}
