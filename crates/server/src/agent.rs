//! `/agent`: the WebSocket of `sp mcp --server` and `sp run --server`.

use http::StatusCode;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::team::Hash;
use sealpoint_core::text;
use sealpoint_daemon::RemoteDoor;
use sealpoint_wire::agent::remote::{CLAIM_HEADER, JOIN_HEADER, KEY_HEADER, SUBPROTOCOL};

use crate::exchange::{Denied, Peer, Reply, Request};
use crate::{Shared, bearer, peers, websocket};

pub async fn serve(shared: &Shared, peer: &Peer, request: Request) -> Result<Reply, Denied> {
    let headers = request.headers();
    let bearer = bearer::authenticate(shared, peer, headers).await?;
    // On this status the door tries again, and a load balancer gives it another replica.
    if let Some(why) = peers::hindrance(shared) {
        let why = format!("The replica that was reached can't serve: {why}.");
        return Err(Denied::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    let [claim, key, join] = [CLAIM_HEADER, KEY_HEADER, JOIN_HEADER]
        .map(|name| headers.get(name).and_then(|value| value.to_str().ok()));
    let inside = match join.map(Hash::of) {
        Some(join) => Some(shared.hosted.run_to_join(join, &bearer).await.map_err(denied)?),
        None => None,
    };
    let door = RemoteDoor {
        bearer,
        address: peer.address.to_string(),
        claim: claim.map(|said| text::percent_decoded(said).into_owned()),
        key: key.map(Hash::of),
        inside,
        session: None,
    };
    websocket::upgrade(request, SUBPROTOCOL, || shared.hosted.serve_remote(door).map_err(denied))
}

fn denied(refusal: Refusal) -> Denied {
    let status = match refusal.code {
        Code::SessionDenied => StatusCode::UNAUTHORIZED,
        Code::Busy => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::CONFLICT,
    };
    Denied::new(status, refusal.message)
}
