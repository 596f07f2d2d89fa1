//! A request's body: what came with the call, and then whatever flows from its front door.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use crate::stream::CallStreams;

pub struct Body {
    pub start: Bytes,
    pub rest: Option<CallStreams>,
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match (std::mem::take(&mut self.start), &self.rest) {
            (start, _) if !start.is_empty() => Poll::Ready(Some(Ok(Frame::data(start)))),
            (_, None) => Poll::Ready(None),
            (_, Some(streams)) => streams
                .poll_read(cx)
                .map(|read| read.map(|piece| piece.map(Frame::data)).transpose()),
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
