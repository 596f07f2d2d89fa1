//! The sessions of stock clients, each under its token and its id.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sealpoint_core::id::random;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Bearer, Hash};
use sealpoint_core::time::Time;

use super::Caller;
use super::body::Room;
use super::elsewhere::{Asked, Ends, Known, SESSION};
use super::link::Link;
use crate::Shared;

const NONCE_CHARS: usize = 32;
const MCP_SESSIONS: usize = 2048;
/// Under one token or workload.
const MCP_SESSIONS_PER_AGENT: usize = 1024;
/// Idle sessions of one agent whose handles no call has named yet.
const UNCLAIMED_HANDLES: usize = 32;
const MCP_SESSION_IDLE: Duration = Duration::from_secs(3600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// At least this many of the latest tokens are told from those that were never valid.
const REMEMBERED_TOKENS: usize = 8192;

/// Its owner, and its id or its handle.
pub type Key = (Hash, String);

#[derive(Default)]
pub struct Sessions {
    all: Mutex<HashMap<Key, Session>>,
    /// The newer and the older half.
    tokens: Mutex<[HashSet<Hash>; 2]>,
    pub(super) room: Room,
    pub(super) ends: Ends,
}

struct Session {
    link: Arc<Link>,
    bearer: Bearer,
    is_claimed: bool,
}

impl Session {
    /// `None` while a request or a stream uses it.
    fn idle(&self) -> Option<Duration> {
        (Arc::strong_count(&self.link) == 1).then(|| self.link.last_used().elapsed())
    }

    fn is_over(&self) -> bool {
        self.link.is_over() || self.bearer.check_expiry(Time::now()).is_err()
    }
}

impl Sessions {
    /// A session for an `initialize`, with its id.
    pub(super) fn begin(&self, caller: &Caller<'_>) -> Result<(String, Arc<Link>), Refusal> {
        let id = id_for(caller.owner(), &nonce());
        Ok((id.clone(), self.add(caller, id, true)?))
    }

    /// A session for a call that names none, with its handle.
    pub(super) fn offer(&self, caller: &Caller<'_>) -> Result<(String, Arc<Link>), Refusal> {
        let handle = nonce();
        Ok((handle.clone(), self.add(caller, handle, false)?))
    }

    pub(super) fn find(&self, key: &Key) -> Option<Arc<Link>> {
        let mut all = hold(&self.all);
        let session = all.get_mut(key).filter(|it| !it.is_over())?;
        session.is_claimed = true;
        Some(Arc::clone(&session.link))
    }

    /// The session of an id that the caller was given. If that has ended, an empty one takes the id:
    /// only a 404 would make the client ask for another, and then it would send its call again.
    pub(super) async fn resume(&self, caller: &Caller<'_>, id: &str) -> Result<Arc<Link>, Refusal> {
        let key = caller.key(id);
        if let Some(link) = self.find(&key) {
            return Ok(link);
        }
        let mut known = SESSION.ask(caller.shared, None, (key.clone(), Asked::Find)).await.given;
        known.extend(self.ends.take(shared_key(&key)).map(|_| Known::Ended));
        let has_ended = match caller.shared.hosted.engine.cluster() {
            // If nobody knows it, its replica may have died.
            Some(_) => known.iter().any(|it| matches!(it, Known::Ended)),
            // One that is still listed has only outlived a workload's previous JWT.
            None => !hold(&self.all).contains_key(&key),
        };
        let link = self.take_up(caller, key, known)?;
        if has_ended {
            link.refuse_next(ended());
        }
        Ok(link)
    }

    /// The session of a handle, unless it runs on no replica.
    pub(super) async fn by_handle(
        &self,
        caller: &Caller<'_>,
        handle: &str,
    ) -> Result<Option<Arc<Link>>, Refusal> {
        let (key, here) = (caller.key(handle), self.find(&caller.key(handle)));
        if here.is_some() || handle.len() != NONCE_CHARS {
            return Ok(here);
        }
        let known = SESSION.ask(caller.shared, None, (key.clone(), Asked::Find)).await.given;
        (!known.is_empty()).then(|| self.take_up(caller, key, known)).transpose()
    }

    fn take_up(
        &self,
        caller: &Caller<'_>,
        key: Key,
        known: Vec<Known>,
    ) -> Result<Arc<Link>, Refusal> {
        // Another request may have done so while the other replicas were asked.
        if let Some(link) = self.find(&key) {
            return Ok(link);
        }
        hold(&self.all).remove(&key);
        let link = self.add(caller, key.1, true)?;
        for known in known {
            if let Known::Running(Some(client)) = known {
                link.introduce(client);
            }
        }
        Ok(link)
    }

    pub(super) fn end(&self, key: &Key) {
        if let Some(session) = hold(&self.all).remove(key) {
            session.link.close();
        }
    }

    /// Makes room only among the agent's own idle sessions.
    fn add(&self, caller: &Caller<'_>, id: String, is_claimed: bool) -> Result<Arc<Link>, Refusal> {
        let mut all = hold(&self.all);
        let name = caller.bearer.name();
        let own = || all.iter().filter(|(_, session)| session.bearer.name() == name);
        let idle = || own().filter_map(|(key, it)| Some((!it.is_claimed, it.idle()?, key)));
        let is_full = own().count() >= MCP_SESSIONS_PER_AGENT || all.len() >= MCP_SESSIONS;
        if is_full || idle().filter(|(unclaimed, ..)| *unclaimed).count() >= UNCLAIMED_HANDLES {
            let spare = idle().max_by_key(|(unclaimed, idle, _)| (*unclaimed, *idle));
            let Some(key) = spare.map(|(.., key)| key.clone()) else {
                let message = format!("The server has no room for another MCP session of {name}.");
                return Err(Refusal::new(Code::Busy, message));
            };
            all.remove(&key);
        }
        let link = caller.connect(Some(shared_key(&caller.key(&id))))?;
        let session =
            Session { link: Arc::clone(&link), bearer: caller.bearer.clone(), is_claimed };
        all.insert((caller.owner(), id), session);
        Ok(link)
    }

    pub(super) fn remember(&self, token: Hash) {
        let [newer, older] = &mut *hold(&self.tokens);
        if newer.insert(token) && newer.len() >= REMEMBERED_TOKENS {
            *older = std::mem::take(newer);
        }
    }

    pub(super) fn remembers(&self, token: Hash) -> bool {
        hold(&self.tokens).iter().any(|half| half.contains(&token))
    }
}

/// Ends idle sessions, and forgets those of revoked tokens.
pub async fn sweep(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        hold(&shared.mcp.all).retain(|_, session| {
            let is_lapsed = matches!(session.bearer, Bearer::Token(_)) && session.is_over();
            !is_lapsed && session.idle().is_none_or(|idle| idle < MCP_SESSION_IDLE)
        });
    }
}

/// What the engines of all replicas know it by.
pub(super) fn shared_key((owner, id): &Key) -> Hash {
    Hash::of(&format!("mcp {owner} {id}"))
}

fn nonce() -> String {
    format!("{:032x}", u128::from_le_bytes(random()))
}

/// An id shows whom it was made for, also after a restart. It is no credential: rights come only from
/// the table, where the token is part of the key.
fn id_for(owner: Hash, nonce: &str) -> String {
    format!("{nonce}.{}", Hash::of(&format!("{nonce} {owner}")))
}

pub(super) fn is_for(owner: Hash, id: &str) -> bool {
    id.split_once('.')
        .is_some_and(|(nonce, _)| nonce.len() == NONCE_CHARS && id == id_for(owner, nonce))
}

pub(super) fn ended() -> Refusal {
    let message = "This client's session had ended, so the next call begins a new one.";
    Refusal::new(Code::Cancelled, message)
}

pub(super) fn foreign() -> Refusal {
    let message =
        "The server gave this token no such session. The user must reconnect the MCP client.";
    Refusal::new(Code::SessionDenied, message)
}
