//! Passes on a reply that has a `Content-Encoding`.
//!
//! Its bytes go out unchanged only after their decoded form has been searched. Its start is held back
//! first, so that one with a secret there can still go out decoded and redacted. A secret that comes
//! later ends it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG};
use sealpoint_core::limits::{EXCERPT_BYTES, MIB, REPLY_BYTES, STREAM_PIECE_BYTES};
use sealpoint_core::redact::{Ending, Redactor, Scrubber};
use sealpoint_core::refusal::Refusal;
use sealpoint_core::stream::weight;
use sealpoint_core::transcript::Stream;
use tokio::time::{Instant, timeout_at};

use super::decoder::{Damaged, Decoder};
use super::relay::{Asked, Form, begin, pass_on};
use super::reply::withheld;
use super::{Exchange, decode};
use crate::senders::Caller;
use crate::stream::{CallStreams, Output};

/// How much of a reply is held back, and for how long if it states a length and if it doesn't.
const HELD_BYTES: usize = MIB;
const HELD_WAIT: Duration = Duration::from_secs(5);
const HELD_STREAM_WAIT: Duration = Duration::from_millis(250);

pub struct Encoded<'a> {
    pub exchange: &'a mut Exchange,
    pub streams: &'a CallStreams,
    pub redactor: &'a Redactor,
    pub caller: &'a Caller<'a>,
}

struct Start {
    bytes: Bytes,
    is_all: bool,
}

enum Fault {
    Secret,
    Damaged,
}

impl From<Damaged> for Fault {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

impl Encoded<'_> {
    pub async fn relay(mut self, asked: &Asked) -> Result<Ending, Refusal> {
        let is_compressed = !decode::codings(&self.exchange.head.headers).is_empty();
        if is_compressed && self.is_part() && !self.header(CONTENT_RANGE).starts_with(b"bytes 0-") {
            return Err(self.withheld(
                "is a later part of compressed data, which can't be searched for secrets; ask for \
                 all of it, without Range",
            ));
        }
        let start = self.hold().await?;
        let headers = &self.exchange.head.headers;
        let may_keep = !is_compressed || asked.as_written && !decode::is_for_this_hop(headers);
        let layers = match start.is_all && start.bytes.is_empty() {
            true => Vec::new(),
            false => decode::layers(headers, &start.bytes),
        };
        let decoder = || match layers.as_slice() {
            [only] => Decoder::new(only, &start.bytes),
            _ => None,
        };
        if layers.is_empty() {
            let mut output = self.begin(Form::Unchanged);
            output.write(&start.bytes).await;
            return pass_on(self.exchange, output, start.is_all).await;
        }
        let Some(first) = decoder() else { return self.whole(start, layers, may_keep).await };
        if may_keep && (start.is_all || !self.is_compressed_on_the_way(asked, &layers)) {
            let mut search = Search::new(first, self.redactor);
            match search.take(&start.bytes, start.is_all.then(|| self.is_part())).await {
                Ok(()) => return self.unchanged(start, search).await,
                Err(Fault::Secret) if !self.is_part() => {}
                Err(fault) => return Err(self.refusal(&fault)),
            }
        }
        let again = decoder().ok_or_else(|| self.refusal(&Fault::Damaged))?;
        self.decoded(start, again).await
    }

    async fn hold(&mut self) -> Result<Start, Refusal> {
        let wait = match self.header(CONTENT_LENGTH) {
            [] if self.header(CONTENT_TYPE).starts_with(b"text/event-stream") => Duration::ZERO,
            [] => HELD_STREAM_WAIT,
            _ => HELD_WAIT,
        };
        let (deadline, mut bytes) = (Instant::now() + wait, Vec::new());
        while bytes.len() < HELD_BYTES {
            let Ok(piece) = timeout_at(deadline, self.exchange.chunk()).await else { break };
            let Some(piece) = piece? else {
                return Ok(Start { bytes: bytes.into(), is_all: true });
            };
            self.streams.note_movement();
            bytes.extend_from_slice(&piece);
        }
        Ok(Start { bytes: bytes.into(), is_all: false })
    }

    /// Whether the coding is only the target's answer to the tool's offer. No checksum covers such
    /// bytes, and a stream of them must go on after an echo.
    fn is_compressed_on_the_way(&self, asked: &Asked, layers: &[String]) -> bool {
        layers.iter().all(|coding| asked.offer.contains(coding.as_str()))
            && self.header(CONTENT_LENGTH).is_empty()
            && !self.header(ETAG).starts_with(b"\"")
    }

    async fn unchanged(&mut self, start: Start, mut search: Search<'_>) -> Result<Ending, Refusal> {
        let mut output = self.begin(Form::Unchanged).unrecorded();
        // Each piece waits until all that it decodes to has been cleared.
        let mut waiting = VecDeque::from([(start.bytes, search.decoded())]);
        let mut is_all = start.is_all;
        let passed = async {
            loop {
                while let Some((piece, _)) = waiting.pop_front_if(|it| it.1 <= search.cleared) {
                    output.write(&piece).await;
                }
                if is_all {
                    return Ok(Ending::Whole);
                }
                if waiting.iter().map(|it| weight(it.0.len())).sum::<usize>() > 2 * HELD_BYTES {
                    return Err(self.refusal(&Fault::Damaged));
                }
                let piece = self.exchange.chunk().await?;
                is_all = piece.is_none();
                let piece = piece.unwrap_or_default();
                let searched = search.take(&piece, is_all.then(|| self.is_part())).await;
                searched.map_err(|fault| self.refusal(&fault))?;
                waiting.push_back((piece, search.decoded()));
            }
        };
        let ended: Result<Ending, Refusal> = passed.await;
        self.streams.record(&search.start, search.cleared);
        output.finish(*ended.as_ref().unwrap_or(&Ending::Cut)).await;
        ended
    }

    async fn decoded(&mut self, start: Start, mut decoder: Decoder) -> Result<Ending, Refusal> {
        let mut output = self.begin(Form::Decoded);
        let damaged = self.refusal(&Fault::Damaged);
        let passed = async {
            let mut next = Some(start.bytes);
            while let Some(piece) = next {
                let mut input: &[u8] = &piece;
                while let Some(plain) = decoder.step(&mut input).map_err(|_| damaged.clone())? {
                    output.write(&plain).await;
                }
                next = match start.is_all {
                    true => None,
                    false => output.awaiting(self.exchange.chunk()).await?,
                };
            }
            decoder.finish().map(|()| Ending::Whole).map_err(|_| damaged.clone())
        };
        let ended: Result<Ending, Refusal> = passed.await;
        output.finish(*ended.as_ref().unwrap_or(&Ending::Cut)).await;
        ended
    }

    /// For the codings that no target is offered.
    async fn whole(
        &mut self,
        start: Start,
        layers: Vec<String>,
        may_keep: bool,
    ) -> Result<Ending, Refusal> {
        self.caller.large_reply().await;
        let (mut sent, mut is_all) = (Vec::from(start.bytes), start.is_all);
        while !is_all {
            let piece = self.exchange.chunk().await?;
            is_all = piece.is_none();
            sent.extend_from_slice(&piece.unwrap_or_default());
            if sent.len() > REPLY_BYTES {
                return Err(self.withheld("is too large to be decompressed and searched"));
            }
        }
        let (redactor, damaged) = (self.redactor.clone(), self.refusal(&Fault::Damaged));
        let searched = self.caller.compute(REPLY_BYTES, move || {
            let mut is_kept = may_keep;
            let search = |layer: &[u8]| is_kept = is_kept && !redactor.finds(layer);
            let plain = decode::decode_showing(&layers, sent.clone(), search);
            Ok((is_kept.then_some(sent), plain.map_err(|_| damaged)?))
        });
        let (kept, plain) = searched.await?;
        let form = if kept.is_some() { Form::Unchanged } else { Form::Decoded };
        let mut output = self.begin(form);
        if kept.is_some() {
            self.streams.record(&plain, plain.len() as u64);
            output = output.unrecorded();
        }
        for piece in kept.unwrap_or(plain).chunks(STREAM_PIECE_BYTES) {
            output.write(piece).await;
        }
        output.finish(Ending::Whole).await;
        Ok(Ending::Whole)
    }

    fn header(&self, name: http::HeaderName) -> &[u8] {
        self.exchange.head.headers.get(name).map(|value| value.as_bytes()).unwrap_or_default()
    }

    fn is_part(&self) -> bool {
        self.exchange.head.status == StatusCode::PARTIAL_CONTENT
    }

    fn withheld(&self, why: &str) -> Refusal {
        withheld(self.exchange.head.status.as_u16(), why)
    }

    fn refusal(&self, fault: &Fault) -> Refusal {
        self.withheld(match fault {
            Fault::Secret => "holds a secret in compressed data, where it can't be overwritten",
            Fault::Damaged => "doesn't decompress",
        })
    }
}

impl<'a> Encoded<'a> {
    fn begin(&self, form: Form) -> Output<'a> {
        begin(self.exchange, form, self.streams);
        self.streams.output(Stream::Stdout, self.redactor)
    }
}

/// Decodes a body only to see whether redaction would change it.
struct Search<'a> {
    decoder: Decoder,
    scrubber: Scrubber<'a>,
    /// Decoded, and perhaps the start of an echo.
    in_doubt: Vec<u8>,
    /// How many decoded bytes are known to hold none.
    cleared: u64,
    /// The first of those, for the journal.
    start: Vec<u8>,
}

impl<'a> Search<'a> {
    fn new(decoder: Decoder, redactor: &'a Redactor) -> Self {
        let scrubber = Scrubber::new(redactor);
        Self { decoder, scrubber, in_doubt: Vec::new(), cleared: 0, start: Vec::new() }
    }

    fn decoded(&self) -> u64 {
        self.cleared + self.in_doubt.len() as u64
    }

    /// With the last piece, `last` tells whether the body is only the first part of the data.
    async fn take(&mut self, mut piece: &[u8], last: Option<bool>) -> Result<(), Fault> {
        while let Some(plain) = self.decoder.step(&mut piece)? {
            self.in_doubt.extend_from_slice(&plain);
            let scrubbed = self.scrubber.push(&plain);
            self.clear(&scrubbed)?;
            // A few bytes can stand for gigabytes, and nothing else slows this down.
            tokio::task::yield_now().await;
        }
        let Some(is_part) = last else { return Ok(()) };
        let ending = match self.decoder.finish() {
            Ok(()) => Ending::Whole,
            Err(Damaged) if is_part => Ending::Cut,
            Err(Damaged) => return Err(Fault::Damaged),
        };
        let scrubbed = self.scrubber.finish(ending);
        self.clear(&scrubbed)
    }

    fn clear(&mut self, scrubbed: &[u8]) -> Result<(), Fault> {
        if !self.in_doubt.starts_with(scrubbed) {
            return Err(Fault::Secret);
        }
        self.in_doubt.drain(..scrubbed.len());
        self.cleared += scrubbed.len() as u64;
        self.start.extend(scrubbed.iter().take(EXCERPT_BYTES.saturating_sub(self.start.len())));
        Ok(())
    }
}
