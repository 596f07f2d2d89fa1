//! Reads a whole reply within the limits, and makes a scrubbed result of it.

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use hyper::body::Body;
use sealpoint_core::http::delivery::Delivery;
use sealpoint_core::limits::{MIB, REPLY_BYTES, SMALL_REPLY_BYTES};
use sealpoint_core::outcome::Outcome;
use sealpoint_core::redact::Ending;
use sealpoint_core::refusal::{Code, Refusal};

use super::Exchange;
use super::decode::{self, Undecodable};
use crate::refusal::failed;
use crate::senders::Job;

/// The result as the call has asked for it.
pub async fn delivered(
    exchange: Exchange,
    delivery: Delivery,
    job: &Job<'_>,
) -> Result<Outcome, Refusal> {
    let outcome = outcome(exchange, job).await?;
    let Delivery::Selected(select) = delivery else { return Ok(outcome) };
    // Even on a small body a filter can use all of its budget.
    job.caller.large_reply().await;
    job.caller.compute(REPLY_BYTES, move || Ok(outcome.selected(&select))).await
}

async fn outcome(mut exchange: Exchange, job: &Job<'_>) -> Result<Outcome, Refusal> {
    let Job { caller, progress, .. } = *job;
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
    let mut ending = exchange.ending();
    let mut headers = std::mem::take(&mut exchange.head.headers);
    // A body without a length also ends when its socket is reset from this side.
    progress.overtaken().map_or(Ok(()), Err)?;
    progress.release();
    let redactor = exchange.finish();

    let codings = decode::codings(&headers);
    let unnamed = if codings.is_empty() { decode::layers(&headers, &body) } else { Vec::new() };
    let is_plain = codings.is_empty() && unnamed.is_empty();
    if body.is_empty() || body.len() <= SMALL_REPLY_BYTES && is_plain {
        return Ok(Outcome::http(status, &headers, body, ending, &redactor));
    }
    caller.large_reply().await;
    // A few compressed bytes can be megabytes.
    let work = caller.compute(REPLY_BYTES, move || {
        let undo = |codings: &[String], body| {
            decode::decode(codings, body).map_err(|why| match why {
                Undecodable::TooLarge => too_large(status),
                Undecodable::Unknown => withheld(status, "has an encoding that can't be undone"),
                Undecodable::Damaged => withheld(status, "doesn't decompress"),
            })
        };
        // Layers that the label doesn't name may be part of the file, and stay unless they hide a secret.
        let hides_secret = !unnamed.is_empty() && redactor.finds(&undo(&unnamed, body.clone())?);
        let codings = if hides_secret { unnamed } else { codings };
        let body = undo(&codings, body)?;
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

fn too_large(status: u16) -> Refusal {
    let why = format!("is larger than {} MiB, and only `save_to` takes more", REPLY_BYTES / MIB);
    Refusal { code: Code::TooLarge, ..withheld(status, &why) }
}

pub(super) fn withheld(status: u16, why: &str) -> Refusal {
    failed(format!("The target answered HTTP {status}, but its reply is withheld: it {why}."))
}
