//! A request under a sign-in that another replica holds. That replica vouches for each request anew.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::body::Incoming;
use sealpoint_console::web::exchange::{self, blocking};
use sealpoint_console::web::{Handled, Problem, SignIn, for_person, inert, parse};
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::id::Epoch;
use sealpoint_core::limits::CONSOLE_REQUEST_BYTES;
use sealpoint_core::team::{Hash, Member};
use sealpoint_os::clock;
use serde_json::{Map, Value, json};

use super::teammate::Visitor;
use super::{carry_out, check_open, find};
use crate::exchange::Peer;
use crate::peers::{Answers, Topic};
use crate::{Shared, peers};

/// These need nothing that a sign-in keeps, and may outlast a question. A test is a call, and so must
/// be in no message.
const RUN_HERE: [&str; 6] = ["test", "lock", "change", "change-team", "chain", "summary"];
/// In place of waiting for the next event, for which the replicas would poll their database fast.
const VIEW_PAUSE: Duration = Duration::from_millis(250);
/// From when the sign-in's replica has vouched, by its own clock. The database can delay a message.
const APPROVAL_COUNTS_FOR: Duration = Duration::from_secs(3);

/// An answer, or a status and its reason.
type Relayed = Result<Value, (u16, String)>;
/// As `Engine::epochs`.
type Epochs = Option<(Epoch, i64)>;

pub static WHO: Topic<String, (Member, Epochs, Duration)> = Topic::new("console-who", who);
pub static REQUEST: Topic<([String; 3], Duration), Relayed> =
    Topic::new("console-request", relayed);

/// A sign-in's token as the page gets it. Without its tag, no replica is asked about it.
pub fn addressed(shared: &Shared, token: String) -> String {
    let Some(cluster) = shared.hosted.engine.cluster() else { return token };
    let address = format!("{token}@{}", cluster.id());
    format!("{address}@{}", cluster.tag(&address))
}

/// The token itself, and the replica that holds it if that is another.
pub fn split<'a>(shared: &Shared, token: &'a str) -> (&'a str, Option<ReplicaId>) {
    let parts = shared.hosted.engine.cluster().and_then(|cluster| {
        let (address, tag) = token.rsplit_once('@')?;
        // As hashes, so that the time of the comparison tells nothing.
        let is_ours = Hash::of(tag) == Hash::of(&cluster.tag(address).to_string());
        let (token, holder) = address.split_once('@').filter(|_| is_ours)?;
        Some((token, ReplicaId::try_from(holder.to_owned()).ok().filter(|id| id != cluster.id())))
    });
    parts.unwrap_or((token, None))
}

fn who(shared: &Shared, token: String) -> Option<(Member, Epochs, Duration)> {
    Some((find(shared, &token)?.member.clone(), shared.hosted.engine.epochs(), clock::since_boot()))
}

fn relayed(shared: &Shared, (request, vouched): ([String; 3], Duration)) -> Option<Relayed> {
    let [token, name, body] = request;
    let signed_in = find(shared, &token)?;
    let done = signed_in.take_turn().and_then(|_turn| {
        if name == "approve" && clock::since_boot().saturating_sub(vouched) >= APPROVAL_COUNTS_FOR {
            let late =
                "the approval reached another replica too late, and does not count; try again";
            return Err(Problem::new(StatusCode::GATEWAY_TIMEOUT, late));
        }
        check_open(&name, shared.hosted.engine.epoch().is_some())?;
        carry_out(shared, &signed_in, &token, &name, body.as_bytes())
    });
    Some(done.map_err(|Problem { status, message }| (status.as_u16(), message)))
}

pub async fn answer(
    shared: Arc<Shared>,
    peer: Peer,
    (token, holder): (String, ReplicaId),
    name: String,
    body: Incoming,
) -> Handled {
    // Read first, so that a request which began during a lock never runs.
    let ours = shared.hosted.engine.epochs();
    let asked = WHO.ask(&shared, Some(holder.clone()), token.clone()).await;
    if asked.given.is_empty() {
        peer.guessed().await;
    }
    let (member, theirs, vouched) = only(&shared, asked, "try again")?;
    peer.known();
    let mut body = exchange::read(body, CONSOLE_REQUEST_BYTES).await?;
    check_open(&name, ours.is_some())?;
    if name == "test" {
        body = restamped(parse(&body)?, theirs, ours).into_bytes().into();
    }
    if RUN_HERE.contains(&name.as_str()) {
        let (hosted, address) = (shared.hosted.clone(), peer.address.to_string());
        return blocking(move || {
            let sign_in =
                SignIn::of(Arc::new(Visitor { hosted, member, address }), shared.hosted.home())?;
            // Waits for its first event, by which it knows the vault's state.
            for_person(&sign_in, "view", b"{}")?;
            for_person(&sign_in, &name, &body).map(inert)
        })
        .await;
    }
    let mut body = String::from_utf8_lossy(&body).into_owned();
    if name == "view" {
        tokio::time::sleep(VIEW_PAUSE).await;
        body = "{}".to_owned();
    }
    let asked = REQUEST.ask(&shared, Some(holder), ([token, name, body], vouched)).await;
    only(&shared, asked, "it may yet carry this out")?.map_err(|(status, message)| {
        Problem::new(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), message)
    })
}

/// A sign-in ends with its replica.
fn only<A>(shared: &Shared, mut answers: Answers<A>, advice: &str) -> Handled<A> {
    answers.given.pop().ok_or_else(|| {
        if answers.are_all && peers::hindrance(shared).is_none() {
            return Problem::signed_out();
        }
        let silent = format!("the replica that holds this sign-in does not answer; {advice}");
        Problem::new(StatusCode::GATEWAY_TIMEOUT, silent)
    })
}

/// The page knows only the epoch of its sign-in's replica. That stands for ours if no lock lies between.
fn restamped(mut form: Map<String, Value>, theirs: Epochs, ours: Epochs) -> String {
    let stamp = match theirs.zip(ours) {
        Some(((seen, at), (own, now))) if at == now && form.get("stamp") == Some(&json!(seen)) => {
            own
        }
        _ => Epoch::fresh(),
    };
    form.insert("stamp".to_owned(), json!(stamp));
    Value::Object(form).to_string()
}
