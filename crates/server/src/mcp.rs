//! `/mcp`: Streamable HTTP for stock MCP clients.
//!
//! A stock client can't stamp its calls, so each takes the epoch in which its connection was made.
//! Every reply closes its connection. A pool then holds none from before a lock, and none is ever
//! closed under a request, which would make a client or a proxy send that request again.

mod body;
mod elsewhere;
mod link;
mod listen;
mod post;
mod reply;
mod sessions;

use std::sync::Arc;

use http::header::{ALLOW, CACHE_CONTROL, CONNECTION, ORIGIN, USER_AGENT, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::team::{Bearer, Hash};
use sealpoint_daemon::RemoteDoor;

pub use self::elsewhere::SESSION;
use self::elsewhere::{Asked, everywhere};
use self::link::Link;
pub use self::sessions::{Sessions, sweep};
use crate::exchange::{Denied, Peer, Reply, Request, bearer_token};
use crate::{Shared, bearer};

const SESSION_HEADER: &str = "mcp-session-id";

/// An agent with a valid token, and the head of its request.
struct Caller<'a> {
    shared: &'a Shared,
    peer: &'a Peer,
    bearer: Bearer,
    head: &'a Parts,
}

/// `peer` is an error if the server has no room for the connection.
pub async fn serve(shared: &Shared, peer: Result<&Peer, Denied>, request: Request) -> Reply {
    let (head, body) = request.into_parts();
    let mut reply = respond(shared, peer, &head, body).await.unwrap_or_else(Reply::from);
    let further = match reply.status() {
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "GET, POST, DELETE")),
        _ => None,
    };
    for (name, value) in
        [(CONNECTION, "close"), (CACHE_CONTROL, "no-store")].into_iter().chain(further)
    {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

async fn respond(
    shared: &Shared,
    peer: Result<&Peer, Denied>,
    head: &Parts,
    body: Incoming,
) -> Result<Reply, Denied> {
    let headers = &head.headers;
    if headers.get_all(ORIGIN).iter().any(|origin| *origin != shared.url.to_string()) {
        return Err(Denied::new(StatusCode::FORBIDDEN, "A page of another origin can't use /mcp."));
    }
    let authenticated = match peer {
        Ok(peer) => bearer::authenticate(shared, peer, headers).await.map(|bearer| (peer, bearer)),
        Err(full) => Err(full),
    };
    let (peer, bearer) = match authenticated {
        Ok(known) => known,
        // The token may well be valid, and on a 5xx its client would send the call again later.
        Err(denied) if head.method == Method::POST && denied.status.is_server_error() => {
            let why = Refusal::new(Code::Busy, denied.reason);
            return post::turn_away(shared, headers, body, why).await;
        }
        Err(denied) if !was_known(shared, headers) => return Err(denied),
        Err(denied) if head.method == Method::POST => {
            let why = Refusal::new(Code::SessionDenied, denied.reason);
            return post::turn_away(shared, headers, body, why).await;
        }
        Err(denied) => return Err(Denied::new(StatusCode::FORBIDDEN, denied.reason)),
    };
    if let Some(secret) = bearer_token(headers) {
        shared.mcp.remember(Hash::of(secret));
    }
    let caller = Caller { shared, peer, bearer, head };
    match (&head.method, header(headers, SESSION_HEADER)) {
        (&Method::POST, _) => post::take(&caller, body).await,
        (&Method::GET | &Method::DELETE, Some(id)) if !caller.was_given(id) => {
            Err(Denied::new(StatusCode::BAD_REQUEST, sessions::foreign()))
        }
        (&Method::GET, Some(id)) => {
            // On this status a client goes on without the stream.
            let busy = |why| Denied::new(StatusCode::METHOD_NOT_ALLOWED, why);
            Ok(listen::changes(shared.mcp.resume(&caller, id).await.map_err(busy)?))
        }
        (&Method::DELETE, Some(id)) => {
            everywhere(shared, caller.key(id), Asked::End).await;
            Ok(reply::empty(StatusCode::OK))
        }
        _ => {
            let reason = "/mcp takes a POST, and with an Mcp-Session-Id also a GET or a DELETE.";
            Err(Denied::new(StatusCode::METHOD_NOT_ALLOWED, reason))
        }
    }
}

/// Whether the token is or once was valid. That grants nothing but a refusal in another form.
fn was_known(shared: &Shared, headers: &HeaderMap) -> bool {
    bearer_token(headers).is_some_and(|secret| {
        let hash = Hash::of(secret);
        shared.mcp.remembers(hash)
            || shared.hosted.engine.team().token(secret).is_some()
            || header(headers, SESSION_HEADER).is_some_and(|id| sessions::is_for(hash, id))
    })
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Caller<'_> {
    fn owner(&self) -> Hash {
        self.bearer.owner()
    }

    fn key(&self, id: &str) -> sessions::Key {
        (self.owner(), id.to_owned())
    }

    fn was_given(&self, id: &str) -> bool {
        sessions::is_for(self.owner(), id)
    }

    /// A new connection to the engine, with no rights of its own.
    fn connect(&self, session: Option<Hash>) -> Result<Arc<Link>, Refusal> {
        let stream = self.shared.hosted.serve_remote(RemoteDoor {
            bearer: self.bearer.clone(),
            address: self.peer.address.to_string(),
            claim: header(&self.head.headers, USER_AGENT.as_str()).map(str::to_owned),
            key: None,
            inside: None,
            session,
        })?;
        Ok(Link::over(stream))
    }
}
