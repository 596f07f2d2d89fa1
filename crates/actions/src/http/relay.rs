//! Passes a reply on as it comes, scrubbed, for a request from the proxy.

use std::io::Write;

use flate2::write::MultiGzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, Method, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sealpoint_core::limits::{KIB, REPLY_BYTES, STREAM_PIECE_BYTES};
use sealpoint_core::redact::{Ending, Redactor};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::transcript::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::reply::withheld;
use super::{Exchange, decode};
use crate::refusal::failed;
use crate::stream::{CallStreams, Output};

/// Compressed input taken at a time, which bounds what comes out at a time to about a thousand times that.
const INFLATE_BYTES: usize = KIB;

pub async fn relay(
    exchange: &mut Exchange,
    method: &Method,
    streams: &CallStreams,
) -> Result<(), Refusal> {
    let (status, redactor) = (exchange.head.status, exchange.redactor.clone());
    let mut headers = exchange.head.headers.clone();
    if status == StatusCode::SWITCHING_PROTOCOLS {
        streams.begin(status.as_u16(), scrubbed(&headers, &redactor));
        return messages(exchange, &redactor, streams).await;
    }
    let has_body = method != Method::HEAD && !hyper::body::Body::is_end_stream(&exchange.body);
    let codings = if has_body { decode::codings(&headers) } else { Vec::new() };
    if !codings.is_empty() {
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }
    let (status, headers) = (status.as_u16(), scrubbed(&headers, &redactor));
    let mut output = streams.output(Stream::Stdout, &redactor);
    let ended = match codings.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        [] => {
            streams.begin(status, headers);
            pass_on(exchange, &mut output).await
        }
        ["gzip" | "x-gzip"] => {
            streams.begin(status, headers);
            inflate(exchange, &mut output).await.map(|()| Ending::Whole)
        }
        // Nobody asked for these, so they are rare, and are undone whole.
        _ => {
            let plain = decoded(exchange, codings).await?;
            streams.begin(status, headers);
            for piece in plain.chunks(STREAM_PIECE_BYTES) {
                output.write(piece).await;
            }
            Ok(Ending::Whole)
        }
    };
    output.finish(*ended.as_ref().unwrap_or(&Ending::Cut)).await;
    match ended? {
        Ending::Cut => Err(failed(format!(
            "The target answered HTTP {status}, but its reply states no length and broke off."
        ))),
        _ => Ok(()),
    }
}

async fn pass_on(exchange: &mut Exchange, output: &mut Output<'_>) -> Result<Ending, Refusal> {
    while let Some(piece) = output.awaiting(exchange.chunk()).await? {
        output.write(&piece).await;
    }
    Ok(exchange.ending())
}

async fn inflate(exchange: &mut Exchange, output: &mut Output<'_>) -> Result<(), Refusal> {
    let status = exchange.head.status.as_u16();
    let mut decoder = MultiGzDecoder::new(Vec::new());
    while let Some(piece) = output.awaiting(exchange.chunk()).await? {
        for piece in piece.chunks(INFLATE_BYTES) {
            decoder.write_all(piece).and_then(|()| decoder.flush()).map_err(|_| damaged(status))?;
            output.write(&std::mem::take(decoder.get_mut())).await;
        }
    }
    output.write(&decoder.finish().map_err(|_| damaged(status))?).await;
    Ok(())
}

async fn decoded(exchange: &mut Exchange, codings: Vec<String>) -> Result<Vec<u8>, Refusal> {
    let status = exchange.head.status.as_u16();
    let mut whole = Vec::new();
    while let Some(piece) = exchange.chunk().await? {
        whole.extend_from_slice(&piece);
        if whole.len() > REPLY_BYTES {
            return Err(withheld(status, "is too large to be decompressed and searched"));
        }
    }
    let plain = tokio::task::spawn_blocking(move || decode::decode(&codings, whole).ok()).await;
    plain.ok().flatten().ok_or_else(|| damaged(status))
}

fn damaged(status: u16) -> Refusal {
    withheld(status, "doesn't decompress")
}

fn scrubbed(headers: &HeaderMap, redactor: &Redactor) -> Vec<(String, String)> {
    let scrub =
        |bytes: &[u8]| String::from_utf8_lossy(&redactor.scrub(bytes.to_vec())).into_owned();
    headers.iter().map(|(name, value)| (scrub(name.as_ref()), scrub(value.as_bytes()))).collect()
}

/// A WebSocket, until the target ends it. It still runs over the gated socket.
async fn messages(
    exchange: &mut Exchange,
    redactor: &Redactor,
    streams: &CallStreams,
) -> Result<(), Refusal> {
    let broke = || withheld(101, "broke off");
    let upgrade = exchange.head.extensions.remove::<OnUpgrade>().ok_or_else(broke)?;
    let upgraded = exchange.connection.drive(upgrade).await.map_err(|_| broke())?;
    let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded));
    let up = async {
        while let Ok(Some(piece)) = streams.read().await {
            to.write_all(&piece).await.ok()?;
            to.flush().await.ok()?;
        }
        to.shutdown().await.ok()
    };
    let down = async {
        let mut output = streams.output(Stream::Stdout, redactor);
        let mut buffer = vec![0; STREAM_PIECE_BYTES];
        while let Ok(count @ 1..) = output.awaiting(from.read(&mut buffer)).await {
            output.write(buffer.get(..count).unwrap_or_default()).await;
        }
        // A WebSocket that ends in good order ends with a closing frame, not with a message.
        output.finish(Ending::Cut).await;
    };
    tokio::select! {
        never = async { up.await; std::future::pending().await } => never,
        () = down => Ok(()),
    }
}
