//! Carries the case of header names across the socket.
//!
//! hyper notes how each name was spelled, in an extension of a private type, and spells a message by
//! the extension that it carries. So one is read by having hyper write a head into memory, and made
//! by having it read one.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use http::{Extensions, HeaderMap, HeaderValue, Request};
use hyper::client::conn::http1::Builder;
use hyper::rt::{Read, ReadBufCursor, Write};

/// Far more than an exchange in memory takes.
const POLLS: usize = 32;

/// The name of each value in `headers`, as the message with these `extensions` spelled it.
pub fn names(headers: &HeaderMap, extensions: &Extensions) -> Vec<String> {
    let mut request = Request::new(String::from("1"));
    request.extensions_mut().clone_from(extensions);
    for (name, _) in headers {
        request.headers_mut().append(name, HeaderValue::from_static("1"));
    }
    let mut peer = Peer { heard: Vec::new(), answer: b"HTTP/1.1 204 No Content\r\n\r\n" };
    exchange(&mut peer, request, 1);
    let head = String::from_utf8_lossy(&peer.heard);
    let mut spelled: Vec<_> =
        head.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    let mut spell = |name: &str| {
        let place = spelled.iter().position(|it| it.eq_ignore_ascii_case(name));
        place.map_or(name, |place| spelled.remove(place)).to_owned()
    };
    headers.iter().map(|(name, _)| spell(name.as_str())).collect()
}

/// The extensions with which hyper spells a message's headers as `names` does.
pub fn extensions<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Extensions {
    thread_local! {
        /// A tool or a server mostly sends the headers that it sent last.
        static LAST: RefCell<(Vec<String>, Extensions)> = RefCell::default();
    }
    LAST.with_borrow_mut(|(known, extensions)| {
        if !names.clone().eq(known.iter().map(String::as_str)) {
            *known = names.map(str::to_owned).collect();
            *extensions = spelled(known);
        }
        extensions.clone()
    })
}

fn spelled(names: &[String]) -> Extensions {
    let valid = names.iter().filter(|name| name.parse::<http::HeaderName>().is_ok());
    let lines: Vec<_> = valid.map(|name| format!("{name}: 1\r\n")).collect();
    let answer = format!("HTTP/1.1 204 No Content\r\n{}\r\n", lines.concat());
    let mut peer = Peer { heard: Vec::new(), answer: answer.as_bytes() };
    exchange(&mut peer, Request::default(), lines.len() + 1).unwrap_or_default()
}

/// Returns the extensions of the peer's answer, which has at most so many `headers`.
fn exchange(peer: &mut Peer<'_>, request: Request<String>, headers: usize) -> Option<Extensions> {
    let talk = async {
        let mut builder = Builder::new();
        builder.preserve_header_case(true).max_headers(headers);
        let (mut sender, connection) = builder.handshake(peer).await.ok()?;
        let (mut connection, mut answer) = (pin!(connection), pin!(sender.send_request(request)));
        let answered = poll_fn(|cx| {
            let has_ended = connection.as_mut().poll(cx).is_ready();
            match answer.as_mut().poll(cx) {
                Poll::Pending if has_ended => Poll::Ready(None),
                polled => polled.map(Result::ok),
            }
        });
        Some(answered.await?.into_parts().0.extensions)
    };
    // The runtime would otherwise stop hyper's channels once the calling task has used its turn.
    let mut talk = pin!(tokio::task::unconstrained(talk));
    let mut cx = Context::from_waker(Waker::noop());
    (0..POLLS).find_map(|_| match talk.as_mut().poll(&mut cx) {
        Poll::Ready(extensions) => Some(extensions),
        Poll::Pending => None,
    })?
}

/// Answers once it has heard something.
struct Peer<'a> {
    heard: Vec<u8>,
    answer: &'a [u8],
}

impl Read for Peer<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if self.heard.is_empty() || self.answer.is_empty() {
            return Poll::Pending;
        }
        let (now, later) = self.answer.split_at(self.answer.len().min(buffer.remaining()));
        buffer.put_slice(now);
        self.answer = later;
        Poll::Ready(Ok(()))
    }
}

impl Write for Peer<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.heard.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
