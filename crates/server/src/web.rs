//! The web console at the public URL. Its page and its requests are those of `sp console`; this
//! keeps the people's sign-ins, and tells them from strangers.

mod elsewhere;
mod sign_in;
mod teammate;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use sealpoint_console::web::exchange::{self, Asked};
use sealpoint_console::web::{Handled, Problem, SignIn, Tokens, for_person, inert};
use sealpoint_core::limits::{CONSOLE_REQUEST_BYTES, KIB};
use sealpoint_core::op::OpError;
use sealpoint_core::team::Member;
use sealpoint_remote::ServerUrl;
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::exchange::serves;
use self::sign_in::Ceremonies;
use crate::Shared;
use crate::exchange::{Denied, Peer, Reply, Request};

/// The body of a request that takes no sign-in.
const STRANGER_BYTES: usize = 32 * KIB;
/// Requests that one sign-in has under way. Each takes a thread.
const REQUESTS_AT_ONCE: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub struct Console {
    origin: String,
    ceremonies: Ceremonies,
    sign_ins: Tokens<Arc<SignedIn>>,
}

struct SignedIn {
    member: Member,
    sign_in: SignIn,
    requests: Arc<Semaphore>,
}

impl SignedIn {
    fn take_turn(&self) -> Handled<OwnedSemaphorePermit> {
        let busy =
            |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many requests are under way");
        Arc::clone(&self.requests).try_acquire_owned().map_err(busy)
    }
}

impl Console {
    pub fn new(url: &ServerUrl) -> Self {
        let origin = url.to_string();
        Self { ceremonies: Ceremonies::new(&origin), origin, sign_ins: Tokens::default() }
    }

    fn forget_ended(&self) {
        self.sign_ins.keep(|it| !it.sign_in.is_over());
    }
}

pub fn answer_peers(shared: &Arc<Shared>) {
    elsewhere::WHO.listen(shared);
    elsewhere::REQUEST.listen(shared);
    sign_in::PASSKEY.listen(shared);
    sign_in::ENROLMENT.listen(shared);
}

/// Frees the connections of sign-ins that have ended or fallen silent.
pub async fn sweep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        shared.console.forget_ended();
    }
}

pub async fn respond(shared: Arc<Shared>, peer: Peer, request: Request) -> Result<Reply, Denied> {
    let answer = |asked| answer(Arc::clone(&shared), peer, asked);
    let reply = exchange::respond(&shared.console.origin, request, answer).await;
    Ok(reply.map(BodyExt::boxed_unsync))
}

async fn answer(shared: Arc<Shared>, peer: Peer, asked: Asked<Incoming>) -> Handled {
    let Asked { name, token, body } = asked;
    if sign_in::REQUESTS.contains(&name.as_str()) {
        let body = exchange::read(body, STRANGER_BYTES).await?;
        return sign_in::answer(shared, &peer, &name, &body).await.map(inert);
    }
    let token = token.filter(|token| !token.is_empty()).ok_or_else(Problem::signed_out)?;
    let (token, holder) = elsewhere::split(&shared, &token);
    let token = token.to_owned();
    if let Some(holder) = holder {
        return elsewhere::answer(shared, peer, (token, holder), name, body).await;
    }
    let Some(signed_in) = find(&shared, &token) else {
        peer.guessed().await;
        return Err(Problem::signed_out());
    };
    // Read before the body, so that a request which began during a lock never runs.
    let is_open = shared.hosted.engine.epoch().is_some();
    peer.known();
    let turn = signed_in.take_turn()?;
    let body = exchange::read(body, CONSOLE_REQUEST_BYTES).await?;
    check_open(&name, is_open)?;
    exchange::blocking(move || {
        let _turn = turn;
        carry_out(&shared, &signed_in, &token, &name, &body)
    })
    .await
}

fn find(shared: &Shared, token: &str) -> Option<Arc<SignedIn>> {
    shared.console.sign_ins.get(token).filter(|it| !it.sign_in.is_over())
}

fn check_open(name: &str, is_open: bool) -> Handled<()> {
    let works = is_open || matches!(name, "sign-out" | "view" | "status" | "lock");
    if works { Ok(()) } else { Err(OpError::locked().into()) }
}

fn carry_out(
    shared: &Shared,
    signed_in: &SignedIn,
    token: &str,
    name: &str,
    body: &[u8],
) -> Handled {
    match name {
        "sign-out" => Ok(json!({"ok": shared.console.sign_ins.take(token).is_some()})),
        _ => for_person(&signed_in.sign_in, name, body).map(inert),
    }
}
