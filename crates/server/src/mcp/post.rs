//! Takes one POST to its session. Each gets an MCP server of its own, so its replies stay apart.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;
use sealpoint_core::agent::Client;
use sealpoint_core::http::delivery::FileNames;
use sealpoint_core::id::{CallId, Ticket};
use sealpoint_core::limits::{KIB, LINE_BYTES};
use sealpoint_core::profile::Scope;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::team::Bearer;
use sealpoint_core::team::Hash;
use sealpoint_core::tool::HTTP_REQUEST;
use sealpoint_mcp::catalog::{Catalog, Transport};
use sealpoint_mcp::http::{Kind, Mirrored, Post, Subscription, UNNAMED_REVISION, handle};
use sealpoint_mcp::lines::StampedLine;
use sealpoint_mcp::message::RpcError;
use sealpoint_mcp::server::{Backend, Server, ToolCall};
use sealpoint_mcp::tools;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::body::Body;
use super::elsewhere::{Asked, everywhere, request_name};
use super::link::{Link, Listener};
use super::reply::{self, Answers};
use super::{Caller, SESSION_HEADER, header, listen, sessions};
use crate::Shared;
use crate::exchange::{Denied, Reply};

/// What is kept of a body that is turned away.
const REFUSED_BODY_BYTES: usize = 64 * KIB;

/// One request's way to its session. Dropping it cancels the calls that it has made.
pub struct Door {
    link: Arc<Link>,
    listener: Listener,
    reserved: Weak<Vec<OwnedSemaphorePermit>>,
    /// That of a session which this request has begun.
    new_handle: Option<String>,
    /// Each call's id, and whether its tool is Sealpoint's own.
    calls: HashMap<Ticket, (CallId, bool)>,
}

/// The session of a request.
struct Found {
    link: Arc<Link>,
    /// The id or the handle of a new one.
    new_name: Option<String>,
}

pub(super) async fn take(caller: &Caller<'_>, body: Incoming) -> Result<Reply, Denied> {
    let (headers, arrived) = (&caller.head.headers, Instant::now());
    let body = caller.shared.mcp.room.read(caller.owner(), body, LINE_BYTES).await?;
    let post = match Post::read(&body.text, body.rejection.is_none(), mirrored(headers)) {
        Ok(post) => post,
        Err(rejected) => return Ok(reply::rejected(rejected)),
    };
    if post.kind == Kind::Discover && should_shake_hands(caller) {
        let message = "This token's sessions need approval, so begin with initialize. A client \
                       that can't should use /mcp?stateless.";
        return Ok(reply::rejected(post.reject(400, &RpcError::invalid(message))));
    }
    let id = header(headers, SESSION_HEADER).filter(|_| !post.is_stateless());
    let Found { link, new_name } = match find(caller, &post, id).await {
        Ok(found) => found,
        Err(why) => return Ok(refuse(&post, &body, why, 200)),
    };
    link.welcomed().await;
    if let (Kind::Listen(tools), Some(id)) = (post.kind, &post.id) {
        return Ok(listen::subscription(link, Subscription::new(id, tools), tools));
    }
    let key = id.map(|id| caller.key(id));
    match &key {
        Some(key) if !post.cancels.is_empty() => {
            let ids = post.cancels.iter().map(|id| id.json().to_owned()).collect();
            everywhere(caller.shared, key.clone(), Asked::Cancel(ids)).await;
        }
        _ => post.cancels.iter().for_each(|id| link.cancel_request(id)),
    }

    let (listener, events) = mpsc::unbounded_channel();
    let repeated = (!link.claim(&post.calls, &listener)).then(|| {
        Refusal::new(Code::InvalidArguments, "Another call with this id is still in flight.")
    });
    // After the claim, so that a cancellation finds either that or this.
    let cancelled = key.and_then(|key| {
        let ends = &caller.shared.mcp.ends;
        let mut heard = post.calls.iter().filter_map(|id| ends.take(request_name(&key, id)));
        heard.any(|at| at >= arrived).then(Refusal::cancelled)
    });
    let is_call = post.kind == Kind::Call;
    let door = Door {
        link: Arc::clone(&link),
        listener,
        reserved: Arc::downgrade(&body.reserved),
        new_handle: new_name.clone().filter(|_| is_call),
        calls: HashMap::new(),
    };
    let mut server = Server::new(door, Catalog::new(None, caller.bearer.scope()));
    server.catalog.transport = Transport::Http { handles: id.is_none() };
    if !is_call || post.id.is_none() {
        server.update_tools(link.tools());
    }
    server.replies.agreed = link.revision(post.revision).or(Some(UNNAMED_REVISION));
    let rejection = body.rejection.clone().or(repeated).or(cancelled);
    server.take(StampedLine { stamp: caller.peer.epoch, text: &body.text, rejection });
    drop((body, link));

    let accept = header(headers, ACCEPT.as_str());
    let may_stream = accept.is_some_and(|it| it.contains("text/event-stream"));
    let mut reply =
        Answers::new(server, events).into_reply(may_stream, !post.calls.is_empty()).await;
    if let Some(Ok(id)) = new_name.filter(|_| !is_call).map(HeaderValue::try_from) {
        reply.headers_mut().insert(SESSION_HEADER, id);
    }
    Ok(reply)
}

/// A stateless client keeps its session only if its model passes the handle on, and each call without
/// one raises a card. So a client that speaks both eras is led to the one that has sessions.
fn should_shake_hands(caller: &Caller<'_>) -> bool {
    matches!(&caller.bearer, Bearer::Token(token) if token.session_card)
        && caller.head.uri.query() != Some("stateless")
}

async fn find(caller: &Caller<'_>, post: &Post, id: Option<&str>) -> Result<Found, Refusal> {
    let all = &caller.shared.mcp;
    let new = |(name, link)| Found { link, new_name: Some(name) };
    let link = match (post.kind, id) {
        (Kind::Initialize, _) => return all.begin(caller).map(new),
        (_, Some(id)) if caller.was_given(id) => all.resume(caller, id).await?,
        (_, Some(_)) => return Err(sessions::foreign()),
        (Kind::Call, None) => {
            let handle = post.handle.as_deref().filter(|handle| !handle.is_empty());
            let running = match handle {
                Some(handle) => all.by_handle(caller, handle).await?,
                None => None,
            };
            match running {
                Some(link) => link,
                None => {
                    let found = new(all.offer(caller)?);
                    if handle.is_some() {
                        found.link.refuse_next(sessions::ended());
                    }
                    return Ok(found);
                }
            }
        }
        (_, None) => caller.connect(None)?,
    };
    Ok(Found { link, new_name: None })
}

/// Answers a caller whose token has lapsed or can't be checked, or for whom there is no room.
pub(super) async fn turn_away(
    shared: &Shared,
    headers: &HeaderMap,
    body: Incoming,
    why: Refusal,
) -> Result<Reply, Denied> {
    let body = shared.mcp.room.read(Hash::of("turned away"), body, REFUSED_BODY_BYTES).await?;
    Ok(match Post::read(&body.text, body.rejection.is_none(), mirrored(headers)) {
        Ok(post) => refuse(&post, &body, why, 403),
        Err(rejected) => reply::rejected(rejected),
    })
}

/// Answers a POST that has no session: calls with tool results, and another request with `status`.
fn refuse(post: &Post, body: &Body, why: Refusal, status: u16) -> Reply {
    if post.calls.is_empty() {
        let status = if post.id.is_some() { status } else { status.max(400) };
        return reply::rejected(post.reject(status, &RpcError::invalid(why.message)));
    }
    let mut server = Server::new(Refusing(why.clone()), Catalog::new(None, Scope::default()));
    server.replies.agreed = post.revision;
    server.take(StampedLine { stamp: None, text: &body.text, rejection: Some(why) });
    reply::json(Vec::from(server.replies.output))
}

fn mirrored(headers: &HeaderMap) -> Mirrored<'_> {
    let [version, method, name] =
        ["mcp-protocol-version", "mcp-method", "mcp-name"].map(|name| header(headers, name));
    Mirrored { version, method, name }
}

impl Door {
    /// Takes the engine's answer to a call, and returns the client's.
    pub fn end(
        &mut self,
        ticket: Ticket,
        ended: Result<Vec<u8>, Refusal>,
    ) -> Result<Vec<u8>, Refusal> {
        let (Some((id, is_own)), Some(handle)) = (self.calls.remove(&ticket), &self.new_handle)
        else {
            return ended;
        };
        let is_own = is_own || ended.is_err();
        let result = ended.unwrap_or_else(|why| tools::refused(&id, &why));
        Ok(handle::tell(&result, handle, is_own).unwrap_or(result))
    }
}

impl Backend for Door {
    fn introduce(&mut self, client: Client) {
        self.link.introduce(client);
    }

    fn call(&mut self, call: ToolCall<'_>) -> Result<(Ticket, CallId), Refusal> {
        let without_handle = handle::take(call.arguments).map(|(_, rest)| rest);
        let arguments = without_handle.as_deref().unwrap_or(call.arguments);
        let ToolCall { stamp, tool, rejection, .. } = call;
        let rejection = rejection.or_else(|| refuse_files(&tool, arguments));
        let is_own = tools::is_own(&tool);
        let reserved = self.reserved.upgrade().map(|it| it as Arc<dyn Send + Sync>);
        let call = ToolCall { stamp, tool, arguments, rejection };
        let (ticket, id) = self.link.submit(call, &self.listener, reserved)?;
        self.calls.insert(ticket, (id.clone(), is_own));
        Ok((ticket, id))
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.link.cancel(ticket);
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.link.release(&self.listener);
    }
}

fn refuse_files(tool: &str, arguments: &str) -> Option<Refusal> {
    let message = "`save_to` and `body_file` are not offered at /mcp, since the server opens no \
                   file for an agent. Use `body`, `body_base64` or `select`.";
    let names = (tool == HTTP_REQUEST).then(|| FileNames::read(arguments))?.transpose()?;
    Some(names.err().unwrap_or_else(|| Refusal::new(Code::InvalidArguments, message)))
}

struct Refusing(Refusal);

impl Backend for Refusing {
    fn introduce(&mut self, _: Client) {}

    fn call(&mut self, _: ToolCall<'_>) -> Result<(Ticket, CallId), Refusal> {
        Err(self.0.clone())
    }

    fn cancel(&mut self, _: Ticket) {}
}
