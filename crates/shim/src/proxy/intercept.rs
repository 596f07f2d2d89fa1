//! A request for an action's host: it becomes a call, and the call's streams become its reply.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use sealpoint_core::git;
use sealpoint_core::http::base::Origin;
use sealpoint_core::http::header::is_framing;
use sealpoint_core::http::written::{Field, ReplyHead, is_about_reuse};
use sealpoint_core::id::CallId;
use sealpoint_core::limits::{
    BODY_START_WAIT, CARD_BYTES, PUSH_READ_AHEAD_BYTES, PUSHES_READ_AHEAD, REFUSED_BODY_WAIT,
    SMALL_BODY_WAIT, STREAM_PIECE_BYTES,
};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::stream::{PROXY_REQUEST, ProxyRequest, Rest};
use sealpoint_wire::spelling;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::{ActiveRequest, ToolConnection};
use super::daemon::{CallEvent, CallInput, OpenCall};
use super::rejection;
use super::reply::{self, ErrorFormat, Reply};

/// Bounds the memory of the pushes that are read ahead. A further one shows no exact size.
static READING_AHEAD: Semaphore = Semaphore::const_new(PUSHES_READ_AHEAD);

/// `rejection` is why the request can't run. It still goes to the daemon, to be recorded.
pub async fn answer(
    client: Arc<ToolConnection>,
    origin: Origin,
    request: Request<Incoming>,
    rejection: Option<Refusal>,
) -> Reply {
    let (busy, (mut head, mut body)) = (client.busy(), request.into_parts());
    let form = ErrorFormat::of(&head.headers);
    let is_push = head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == git::PUSH_TYPE);
    let ahead = if is_push { READING_AHEAD.try_acquire().ok() } else { None };
    let (start, mut rest, surplus) = match beginning(&mut body, ahead.is_some()).await {
        Ok(begun) => begun,
        Err(why) => {
            let cause =
                std::error::Error::source(&why).map_or(why.to_string(), ToString::to_string);
            let message = format!("The request's body could not be read: {cause}.");
            return reply::rejected(Code::InvalidArguments, message, form);
        }
    };
    let is_probe = is_push
        && head.method == Method::POST
        && head.uri.path().ends_with(git::PUSH_PATH)
        && (start.as_slice(), rest) == (git::PROBE, Rest::Nothing);
    // git only wants to know that it needs no login. Sent on, the probe would need a card of its
    // own: a server that ignores a path's tail takes `/job/build/git-receive-pack` for `/job/build`.
    if is_probe && rejection.is_none() && client.is_of_open_epoch() {
        return reply::plain(StatusCode::OK, String::new());
    }
    let is_websocket = |to: &HeaderValue| to.as_bytes().eq_ignore_ascii_case(b"websocket");
    let upgrades = head.headers.get(UPGRADE).is_some_and(is_websocket);
    let upgrade =
        head.extensions.remove::<OnUpgrade>().filter(|_| upgrades && rest == Rest::Nothing);
    if upgrade.is_some() {
        rest = Rest::Messages;
    }

    let url = format!("{origin}{}", head.uri.path_and_query().map_or("/", |path| path.as_str()));
    let request =
        json!({"method": head.method.as_str(), "url": url, "body_base64": STANDARD.encode(&start)});
    let read =
        (is_push && rest == Rest::Body(None)).then_some((start.len() + surplus.len()) as u64);
    let mut called = client.call(
        PROXY_REQUEST,
        &arguments(&request, fields(&head), rest, read),
        rejection.clone(),
    );
    let input = called.as_ref().ok().map(|call| call.input.clone());
    let upload = async move {
        upload(surplus, body, input).await;
        drop(ahead);
    };
    let upload = matches!(rest, Rest::Body(_)).then(move || tokio::spawn(upload));

    let first = match &mut called {
        Ok(call) => call.next().await,
        Err(refusal) => CallEvent::End(Err(refusal.clone())),
    };
    match (first, called) {
        (CallEvent::Head(head), Ok(call)) => relayed(head, call, upgrade, busy),
        (first, called) => {
            // A tool that is still writing would meet a reset and not the reply, and try again.
            if let Some(upload) = upload {
                let _ = timeout(REFUSED_BODY_WAIT, upload).await;
            }
            let refusal = match first {
                CallEvent::End(Err(refusal)) => refusal,
                _ => Refusal::new(Code::TargetFailed, "The call ended without a reply."),
            };
            // A host that is no action's has nothing to do with the vault's state.
            let id = called.map_or_else(|_| CallId::fresh(), |call| call.id.clone());
            let refusal = rejection.unwrap_or(refusal);
            let is_gits = is_push && matches!(form, ErrorFormat::Text);
            let for_git = is_gits.then(|| refused_push(&id, &refusal, &start)).flatten();
            for_git.unwrap_or_else(|| reply::refused(&id, &refusal, form))
        }
    }
}

/// git shows nothing of a 403 to a push but its status, so it gets the refusal in its own protocol.
fn refused_push(call: &CallId, refusal: &Refusal, start: &[u8]) -> Option<Reply> {
    let remark = format!("Sealpoint: {}: {}", StatusCode::FORBIDDEN, refusal.in_result(call).1);
    let report = rejection::report(start, refusal, Some(&remark))?;
    let mut reply =
        Response::new(Full::from(report).map_err(|never| match never {}).boxed_unsync());
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(rejection::MEDIA_TYPE));
    headers.insert("x-sealpoint-error", HeaderValue::from_str(&refusal.code.to_string()).ok()?);
    Some(reply)
}

fn arguments(request: &Value, fields: Vec<Field>, rest: Rest, read_ahead: Option<u64>) -> String {
    let raw = serde_json::value::to_raw_value(request);
    raw.and_then(|request| {
        serde_json::to_string(&ProxyRequest { request: &request, fields, rest, read_ahead })
    })
    .unwrap_or_default()
}

/// Records in the journal why a client got no further than its handshake.
pub async fn record_http2(client: &ToolConnection, origin: &Origin) {
    let message = "The proxy speaks HTTP/1.1, and this client only HTTP/2.";
    let rejection = Refusal::new(Code::InvalidArguments, message);
    let request = json!({"method": "HTTP/2", "url": origin.to_string()});
    let request = arguments(&request, Vec::new(), Rest::Nothing, None);
    if let Ok(mut call) = client.call(PROXY_REQUEST, &request, Some(rejection)) {
        call.next().await;
    }
}

/// Reads the start of a body: as much as a card can show and the tool writes in time. Also returns
/// what kind of rest follows, and the bytes that were read past the start.
///
/// git states no length for a large push, so with `measures` this reads on in order to learn it.
async fn beginning(body: &mut Incoming, measures: bool) -> hyper::Result<(Vec<u8>, Rest, Vec<u8>)> {
    let (mut start, mut length) = (Vec::new(), body.size_hint().exact());
    let fits = length.is_some_and(|length| length <= CARD_BYTES as u64);
    let deadline =
        Instant::now() + if fits || measures { SMALL_BODY_WAIT } else { BODY_START_WAIT };
    let most = if measures && length.is_none() { PUSH_READ_AHEAD_BYTES } else { CARD_BYTES };
    while start.len() <= most {
        match timeout_at(deadline, body.frame()).await {
            Ok(Some(frame)) => start.extend(frame?.into_data().unwrap_or_default()),
            Ok(None) if start.len() <= CARD_BYTES => return Ok((start, Rest::Nothing, Vec::new())),
            Ok(None) => {
                length = Some(start.len() as u64);
                break;
            }
            Err(_) => break,
        }
    }
    let surplus = start.split_off(start.len().min(CARD_BYTES));
    start.shrink_to_fit();
    Ok((start, Rest::Body(length), surplus))
}

/// Reads the body to its end, also when there is no call to take it.
async fn upload(surplus: Vec<u8>, mut body: Incoming, input: Option<CallInput>) {
    let mut piece = Bytes::from(surplus);
    loop {
        if let Some(input) = &input {
            input.write(&piece).await;
        }
        match body.frame().await {
            Some(Ok(frame)) => piece = frame.into_data().unwrap_or_default(),
            Some(Err(_)) => return input.iter().for_each(CallInput::abandon),
            None => return input.iter().for_each(CallInput::end),
        }
    }
}

/// The headers as the tool wrote them, but for those that were meant for the proxy.
fn fields(head: &Parts) -> Vec<Field> {
    let spelled = spelling::names(&head.headers, &head.extensions).into_iter().zip(&head.headers);
    let kept = spelled.filter(|(_, (name, _))| !name.as_str().starts_with("proxy-"));
    kept.map(|(name, (_, value))| Field::new(name, value.as_bytes().to_vec())).collect()
}

/// A reply's headers, without those that would misstate how it reaches the tool.
fn reply_headers(fields: &[Field], upgrades: bool) -> HeaderMap {
    let is_chunked = fields.iter().any(|it| it.0.eq_ignore_ascii_case(TRANSFER_ENCODING.as_str()));
    let mut headers = HeaderMap::new();
    for (name, value) in fields.iter().filter_map(Field::parsed) {
        if name == TRANSFER_ENCODING {
            headers.insert(name, HeaderValue::from_static("chunked"));
        } else if !is_framing(&name)
            || is_about_reuse(&name, &value)
            || name == TRAILER
            || name == CONTENT_LENGTH && !is_chunked
            || upgrades && [CONNECTION, UPGRADE].contains(&name)
        {
            headers.append(name, value);
        }
    }
    headers
}

fn relayed(
    ReplyHead { status, reason, fields }: ReplyHead,
    call: OpenCall,
    upgrade: Option<OnUpgrade>,
    busy: ActiveRequest,
) -> Reply {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let upgrade = upgrade.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS);
    let headers = reply_headers(&fields, upgrade.is_some());
    let mut reply = match upgrade {
        None => {
            let body = Relayed { call: Some(call), trailers: None, failure: None, _busy: busy };
            Response::new(body.boxed_unsync())
        }
        Some(upgrade) => {
            tokio::spawn(messages(upgrade, call));
            reply::plain(status, String::new())
        }
    };
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    *reply.extensions_mut() = spelling::extensions(fields.iter().map(|it| it.0.as_str()));
    if let Some(reason) = reason.and_then(|reason| ReasonPhrase::try_from(reason).ok()) {
        reply.extensions_mut().insert(reason);
    }
    reply
}

struct Relayed {
    call: Option<OpenCall>,
    /// They end the reply, so they wait for the call's own end.
    trailers: Option<HeaderMap>,
    /// Reported on the next poll.
    failure: Option<Refusal>,
    _busy: ActiveRequest,
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        // The connection breaks, so that a reply that was cut short can't pass for a whole one.
        if let Some(refusal) = self.failure.take() {
            return Poll::Ready(Some(Err(io::Error::other(refusal))));
        }
        let Some(call) = &mut self.call else { return Poll::Ready(None) };
        Poll::Ready(match ready!(call.poll_next(cx)) {
            CallEvent::Data(_, bytes) => Some(Ok(Frame::data(bytes))),
            // At an error hyper drops what it has not written yet, and a tool that gets no head sends
            // its request again. A pause makes hyper write.
            CallEvent::End(Err(refusal)) => {
                self.failure = Some(refusal);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            CallEvent::Trailers(fields) => {
                self.trailers = Some(fields.iter().filter_map(Field::parsed).collect());
                return self.poll_frame(cx);
            }
            CallEvent::End(Ok(_)) | CallEvent::Head(_) => {
                self.call = None;
                self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers)))
            }
        })
    }
}

/// Copies `from` into a call's input.
pub async fn copy_input(mut from: impl AsyncRead + Unpin, input: CallInput) {
    let mut buffer = vec![0; STREAM_PIECE_BYTES];
    loop {
        match from.read(&mut buffer).await {
            Ok(0) => return input.end(),
            Ok(count) => input.write(buffer.get(..count).unwrap_or_default()).await,
            Err(_) => return input.abandon(),
        }
    }
}

async fn messages(upgrade: OnUpgrade, mut call: OpenCall) -> Option<()> {
    let (from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
    let input = call.input.clone();
    let down = async {
        while let CallEvent::Data(_, bytes) = call.next().await {
            to.write_all(&bytes).await.ok()?;
            to.flush().await.ok()?;
        }
        to.shutdown().await.ok()
    };
    tokio::select! {
        () = copy_input(from, input) => Some(()),
        ended = down => ended,
    }
}
