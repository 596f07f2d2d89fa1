//! The two streams between a running call and its front door. Each has a window, so a slow reader
//! slows its writer and nothing piles up in between.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use sealpoint_core::excerpt::Unredacted;
use sealpoint_core::http::written::{Field, ReplyHead};
use sealpoint_core::limits::{EXCERPT_BYTES, STREAM_PIECE_BYTES, STREAM_WINDOW_BYTES};
use sealpoint_core::redact::{Ending, Redactor, Scrubber};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::stream::weight;
use sealpoint_core::sync::hold;
use sealpoint_core::transcript::Stream;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::Instant;

/// How long bytes that may resemble a secret by chance wait for the rest of it.
const ECHO_WAIT: Duration = Duration::from_millis(100);

/// What a call tells its front door.
pub enum Flow {
    Head(ReplyHead),
    Trailers(Vec<Field>),
    Data(Stream, Vec<u8>),
    /// This much of the input has been used, and may be sent anew.
    Taken(usize),
}

/// The call's end.
#[derive(Clone)]
pub struct CallStreams(Arc<Shared>);

/// The front door's end. Dropping it ends the call's streams, and never passes for the input's end.
pub struct StreamsHandle {
    shared: Arc<Shared>,
    input: mpsc::UnboundedSender<Option<Bytes>>,
    _present: watch::Receiver<()>,
}

struct Shared {
    emit: Box<dyn Fn(Flow) + Send + Sync>,
    input: Mutex<mpsc::UnboundedReceiver<Option<Bytes>>>,
    unread: AtomicUsize,
    window: Semaphore,
    handle: watch::Sender<()>,
    last_moved: Mutex<Instant>,
    /// `None` unless the journal wants it.
    reply: Mutex<Option<ReplyStart>>,
}

/// The start of what the front door was told.
#[derive(Default)]
struct ReplyStart {
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    length: u64,
}

pub fn open(emit: impl Fn(Flow) + Send + Sync + 'static) -> (CallStreams, StreamsHandle) {
    let ((sender, input), (handle, _present)) = (mpsc::unbounded_channel(), watch::channel(()));
    let shared = Arc::new(Shared {
        emit: Box::new(emit),
        input: Mutex::new(input),
        unread: AtomicUsize::new(0),
        window: Semaphore::new(STREAM_WINDOW_BYTES),
        handle,
        last_moved: Mutex::new(Instant::now()),
        reply: Mutex::default(),
    });
    (CallStreams(Arc::clone(&shared)), StreamsHandle { shared, input: sender, _present })
}

impl StreamsHandle {
    /// `None` ends the input. False if the door has overrun its window.
    pub fn feed(&self, piece: Option<Vec<u8>>) -> bool {
        let weight = piece.as_ref().map_or(1, |piece| weight(piece.len()));
        let _ = self.input.send(piece.map(Bytes::from));
        self.shared.unread.fetch_add(weight, Ordering::Relaxed) + weight <= STREAM_WINDOW_BYTES + 1
    }

    pub fn widen(&self, taken: usize) {
        let used = STREAM_WINDOW_BYTES.saturating_sub(self.shared.window.available_permits());
        self.shared.window.add_permits(taken.min(used));
    }

    pub fn is_over(&self) -> bool {
        Arc::strong_count(&self.shared) == 1
    }
}

impl CallStreams {
    /// Keeps the start of the reply for [`Self::take_reply`].
    pub fn keep_reply(&self) {
        *hold(&self.0.reply) = Some(ReplyStart::default());
    }

    /// The reply will be the call's result after all, and is recorded as that.
    pub(crate) fn keep_no_reply(&self) {
        *hold(&self.0.reply) = None;
    }

    pub fn take_reply(&self) -> Option<Unredacted> {
        let ReplyStart { headers, body, length } = hold(&self.0.reply).take()?;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Some(Unredacted::message(headers, &body, length))
    }

    pub(crate) fn poll_read(&self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let piece =
            ready!(hold(&self.0.input).poll_recv(cx)).ok_or(io::ErrorKind::ConnectionAborted)?;
        if let Some(weight) = piece.as_ref().map(|piece| weight(piece.len())) {
            self.0.unread.fetch_sub(weight, Ordering::Relaxed);
            (self.0.emit)(Flow::Taken(weight));
        }
        self.note_movement();
        Poll::Ready(Ok(piece))
    }

    pub(crate) async fn read(&self) -> io::Result<Option<Bytes>> {
        std::future::poll_fn(|cx| self.poll_read(cx)).await
    }

    pub(crate) fn note_movement(&self) {
        *hold(&self.0.last_moved) = Instant::now();
    }

    /// Returns once nothing has moved for `span`.
    pub(crate) async fn stalled(&self, span: Duration) {
        let mut until = Instant::now() + span;
        while until > Instant::now() {
            tokio::time::sleep_until(until).await;
            until = *hold(&self.0.last_moved) + span;
        }
    }

    pub(crate) fn begin(&self, head: ReplyHead) {
        if let Some(reply) = &mut *hold(&self.0.reply) {
            reply.headers = head.shown();
        }
        (self.0.emit)(Flow::Head(head));
    }

    pub(crate) fn trail(&self, fields: Vec<Field>) {
        (self.0.emit)(Flow::Trailers(fields));
    }

    pub(crate) fn output<'a>(&'a self, stream: Stream, redactor: &'a Redactor) -> Output<'a> {
        Output { streams: self, stream, scrubber: Scrubber::new(redactor), is_recorded: true }
    }

    /// Notes `length` more bytes of the reply, which begin with `start`, for the journal.
    pub(crate) fn record(&self, start: &[u8], length: u64) {
        if let Some(reply) = &mut *hold(&self.0.reply) {
            let room = EXCERPT_BYTES.saturating_sub(reply.body.len());
            reply.body.extend_from_slice(start.get(..room).unwrap_or(start));
            reply.length += length;
        }
    }

    async fn write(&self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.chunks(STREAM_PIECE_BYTES) {
            if let Ok(permit) = self.0.window.acquire_many(weight(piece.len()) as u32).await {
                permit.forget();
                self.note_movement();
                (self.0.emit)(Flow::Data(stream, piece.to_vec()));
            }
        }
    }

    /// Lets `work` go on for as long as somebody is there to read what it writes.
    pub(crate) async fn while_wanted<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            done = work => done,
            () = self.0.handle.closed() => Err(Refusal::new(Code::Cancelled, "The client stopped reading.")),
        }
    }
}

/// The only way to write to the front door, so that nothing reaches it unscrubbed.
pub(crate) struct Output<'a> {
    streams: &'a CallStreams,
    stream: Stream,
    scrubber: Scrubber<'a>,
    is_recorded: bool,
}

impl Output<'_> {
    /// For bytes that the journal gets in another form.
    pub fn unrecorded(self) -> Self {
        Self { is_recorded: false, ..self }
    }

    pub async fn write(&mut self, piece: &[u8]) {
        let clean = self.scrubber.push(piece);
        self.give(clean).await;
    }

    async fn give(&mut self, clean: Vec<u8>) {
        if self.is_recorded {
            self.streams.record(&clean, clean.len() as u64);
        }
        self.streams.write(self.stream, &clean).await;
    }

    /// Waits for the `next` piece. If that is slow, the target may be waiting for an answer to what
    /// is held back, so as much of it as may be harmless goes out.
    pub async fn awaiting<T>(&mut self, next: impl Future<Output = T>) -> T {
        let mut next = pin!(next);
        if self.scrubber.holds_in_doubt() {
            match tokio::time::timeout(ECHO_WAIT, &mut next).await {
                Ok(piece) => return piece,
                Err(_) => {
                    let clean = self.scrubber.release();
                    self.give(clean).await;
                }
            }
        }
        next.await
    }

    pub async fn finish(mut self, ending: Ending) {
        let clean = self.scrubber.finish(ending);
        self.give(clean).await;
    }
}
