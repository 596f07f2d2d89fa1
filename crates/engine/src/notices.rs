//! Announces cards and refusals at the `notify-url`.
//!
//! One notice is under way at a time, in a task that nothing waits for. It writes through the gated
//! socket, so a lock ends it as it ends a call. One that fails is not sent again.

use std::sync::{Arc, Mutex};

use sealpoint_actions::Senders;
use sealpoint_core::cluster::ReplicaId;
use sealpoint_core::gate::Right;
use sealpoint_core::id::Epoch;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::notice::schedule::{Due, REFUSAL_PAUSE, Schedule};
use sealpoint_core::notice::{Cause, NOTICE_CARDS, Notice, WaitingCard};
use sealpoint_core::op::OpError;
use sealpoint_core::permit::SendLease;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::record::CallRecord;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_os::clock;
use sealpoint_os::process::say;
use sealpoint_vault::Vault;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::Engine;
use crate::ports::Cluster;
use crate::unlocked::{Unlocked, changed};

/// How much is told of a failure, which may quote a server's certificate.
const FAILURE_CHARS: usize = 300;

/// When the latest notice failed, and why. It outlasts a lock, for `sp doctor`.
pub type LastFailure = Arc<Mutex<Option<(Time, String)>>>;

/// What is kept for one `notify-url` in one epoch.
pub struct Notices {
    schedule: Schedule,
    turn: Arc<Semaphore>,
    wanted: Right,
}

impl Notices {
    pub fn new() -> Self {
        Self {
            schedule: Schedule::default(),
            turn: Arc::new(Semaphore::new(1)),
            wanted: Right::default(),
        }
    }

    /// Stops what was meant for the URL so far.
    pub fn start_over(&mut self) {
        std::mem::replace(self, Self::new()).wanted.end(&changed());
    }
}

/// All that one notice needs outside the gate's mutex.
struct Delivery {
    lease: SendLease,
    vault: Arc<Vault>,
    senders: Arc<Senders>,
    last_failure: LastFailure,
}

impl Engine {
    /// Sends the notice that is due, if any. Waits for nothing.
    pub(crate) fn announce(&self) {
        let (Ok(host), epoch) = (self.host(), self.epoch()) else { return };
        let due = self.gate.if_open(|open| {
            open.vault.settings().notify_url.as_ref()?;
            let turn = Arc::clone(&open.notices.turn).try_acquire_owned().ok()?;
            Some((due(open)?, turn))
        });
        if let Some((notice, turn)) = due.flatten()
            && let Ok(delivery) = self.delivery(epoch)
        {
            let cluster = self.cluster.get().cloned();
            host.runtime().spawn(async move {
                if !is_another_replicas(cluster, &notice).await {
                    let _ = delivery.send(notice).await;
                }
                drop(turn);
            });
        }
    }

    /// `frees` is when a limit has room again.
    fn announce_refusal(&self, cause: Cause, frees: Option<Time>) {
        let frees = frees.map(|time| (time, time.since(Time::now())));
        self.gate.if_open(|open| {
            if open.vault.settings().notify_url.is_some() {
                open.notices.schedule.refused(cause, frees, clock::since_boot());
            }
        });
        // Not left to the next tick, since a job's vault locks as soon as its command has ended.
        self.announce();
    }

    /// For the call of `row`, if a limit refused it.
    pub(crate) fn announce_limit(&self, row: &CallRecord, why: &Refusal) {
        let is_on = |open: &mut Unlocked| open.vault.settings().notify_url.is_some();
        if why.code != Code::LimitReached || self.gate.if_open(is_on) != Some(true) {
            return;
        }
        let profiles = || row.profile.iter().flat_map(|names| names.split(", "));
        let same = self.limit_states().into_iter().filter(|it| {
            row.action.as_deref() == Some(it.action.as_str())
                && why.rule.as_ref() == Some(&it.limit)
                && it.profile.as_ref().is_none_or(|own| profiles().any(|name| name == own.as_str()))
        });
        // An action and a profile may spell their limits alike.
        let fullest = same.min_by(|one, other| one.left.total_cmp(&other.left));
        if let Some(LimitState { action, profile, limit, frees, .. }) = fullest {
            self.announce_refusal(Cause::Limit { action, profile, limit }, frees);
        }
    }

    /// For a call of an unattended `profile` that was refused in place of its card.
    pub(crate) fn announce_unattended(
        &self,
        action: ActionName,
        profile: ProfileName,
        why: &Refusal,
    ) {
        if why.code == Code::NotAllowed && *why != changed() {
            let is_stored = self.open_vault().is_ok_and(|it| it.actions().contains_key(&action));
            let action = is_stored.then_some(action);
            self.announce_refusal(Cause::Unattended { action, profile }, None);
        }
    }

    /// Sends a notice now, and waits for the server's answer.
    pub(crate) fn test_notice(&self) -> Result<(), OpError> {
        let locked = |_| OpError::refused("no notice leaves a locked vault; run sp unlock first");
        let delivery = self.delivery(self.epoch()).map_err(locked)?;
        let sent = self.host()?.runtime().block_on(delivery.send(Notice::Test));
        sent.map_err(|why| OpError::refused(format!("the test notice failed. {why}")))
    }

    fn delivery(&self, epoch: Option<Epoch>) -> Result<Delivery, Refusal> {
        let lease = self.gate.admit(epoch)?.for_notice();
        let (vault, senders, wanted) = self.gate.enter(&lease, |open| {
            (Arc::clone(&open.vault), Arc::clone(&open.senders), open.notices.wanted.clone())
        })?;
        lease.rest_on(&wanted)?;
        Ok(Delivery { lease, vault, senders, last_failure: Arc::clone(&self.notice_failure) })
    }
}

/// A card is announced by the replica that holds it, and a cause of refusals by the first that claims it.
/// While the database fails, each announces its own.
async fn is_another_replicas(cluster: Option<Arc<dyn Cluster>>, notice: &Notice) -> bool {
    let (Some(cluster), Notice::Refused { cause, frees, .. }) = (cluster, notice) else {
        return false;
    };
    let name = match cause {
        Cause::Limit { action, profile, limit } => json!(["limit", action, profile, limit]),
        Cause::Unattended { action, profile } => json!(["unattended", action, profile]),
    };
    let name = format!("notice {name}");
    let pause = frees.map_or(REFUSAL_PAUSE, |frees| frees.since(Time::now()));
    let claim = move || {
        let cell = cluster.cell(&name).ok()?;
        let claimed: Option<(ReplicaId, Time)> =
            cell.value.as_deref().and_then(|json| serde_json::from_slice(json).ok());
        if claimed.is_some_and(|(by, until)| by != *cluster.id() && cell.now < until) {
            return Some(false);
        }
        let own = json!([cluster.id(), cell.now.plus(pause)]).to_string();
        cluster.swap(&name, &cell, own.as_bytes()).ok()
    };
    matches!(tokio::task::spawn_blocking(claim).await, Ok(Some(false)))
}

fn due(open: &mut Unlocked) -> Option<Notice> {
    match open.notices.schedule.take(open.approvals.card_ids(), clock::since_boot())? {
        Due::Refused(notice) => Some(notice),
        Due::Cards(new) => {
            let is_stored = |name: &ActionName| open.vault.actions().contains_key(name);
            let cards = new.iter().take(NOTICE_CARDS).filter_map(|id| open.approvals.card(id));
            let cards = cards.map(|card| WaitingCard::of(card, is_stored)).collect();
            Some(Notice::Cards { cards, count: new.len() })
        }
    }
}

impl Delivery {
    /// Writes to the daemon's log when notices begin to fail, fail in a new way, or work again.
    async fn send(self, notice: Notice) -> Result<(), String> {
        let sent = self.post(notice).await;
        let sent = sent.map_err(|why| text::line(&text::clip(&why.message, FAILURE_CHARS)));
        // A lock or a new URL has ended it, which says nothing about the server.
        if self.lease.check().is_err() {
            return sent;
        }
        let failure = sent.clone().err().map(|why| (Time::now(), why));
        let before = std::mem::replace(&mut *hold(&self.last_failure), failure);
        let news = match (&sent, before.map(|(_, why)| why)) {
            (Err(why), before) if before.as_ref() != Some(why) => format!("a notice failed. {why}"),
            (Ok(()), Some(_)) => "notices arrive again".to_owned(),
            _ => return sent,
        };
        // The log may be a full pipe or on a slow disk, and this is the thread of all calls.
        let written =
            tokio::task::spawn_blocking(move || say(format_args!("{}: {news}", Time::now())));
        let _ = written.await;
        sent
    }

    async fn post(&self, notice: Notice) -> Result<(), Refusal> {
        let unusable = |why: String| Refusal::new(Code::AuthorizationNeeded, why);
        let address = self.vault.notify_address(&self.lease);
        let address = address.map_err(|why| unusable(format!("The URL can't be used: {why}.")))?;
        let address = address.ok_or_else(|| unusable("The notify-url is off.".to_owned()))?;
        let redactor = self.senders.redactor()?;
        let format = self.vault.settings().notify_format.unwrap_or_default();
        let message = notice.message(format, Time::now(), |text| redactor.scrub_text(text));
        let sent = self.senders.send_notice(address, message, &self.lease).await;
        sent.map_err(|why| redactor.scrub_refusal(why))
    }
}
