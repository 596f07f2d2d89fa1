//! A request's body: what came with the call, and then whatever flows from its front door.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use sealpoint_core::refusal::Refusal;

use super::aws_chunked::ChunkSigner;
use crate::stream::CallStreams;

pub struct Body {
    pub start: Bytes,
    pub rest: Option<Upload>,
}

pub struct Upload {
    pub streams: CallStreams,
    signer: Option<Box<ChunkSigner>>,
}

impl Body {
    pub fn new(start: Bytes, rest: Option<&CallStreams>) -> Self {
        Self { start, rest: rest.map(|streams| Upload { streams: streams.clone(), signer: None }) }
    }

    /// Signs the start now, so that one that is malformed is refused before anything is sent.
    pub fn sign_chunks(&mut self, mut signer: ChunkSigner) -> Result<(), Refusal> {
        self.start = signer.push(&self.start)?.into();
        match &mut self.rest {
            Some(rest) => rest.signer = Some(Box::new(signer)),
            None => signer.finish()?,
        }
        Ok(())
    }
}

impl Upload {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let Some(signer) = &mut self.signer else { return self.streams.poll_read(cx) };
        loop {
            let Some(piece) = ready!(self.streams.poll_read(cx))? else {
                return Poll::Ready(signer.finish().map(|()| None).map_err(io::Error::other));
            };
            let signed = signer.push(&piece).map_err(io::Error::other)?;
            if !signed.is_empty() {
                return Poll::Ready(Ok(Some(signed.into())));
            }
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match (std::mem::take(&mut self.start), &mut self.rest) {
            (start, _) if !start.is_empty() => Poll::Ready(Some(Ok(Frame::data(start)))),
            (_, None) => Poll::Ready(None),
            (_, Some(rest)) => {
                rest.poll_piece(cx).map(|read| read.map(|piece| piece.map(Frame::data)).transpose())
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = SizeHint::with_exact(self.start.len() as u64);
        if self.rest.is_some() { SizeHint::default() } else { exact }
    }
}
