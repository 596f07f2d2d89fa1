//! Asks the other replicas about their cards and sessions, and answers them.
//!
//! A call never leaves the memory of the replica that received it. The others see its card, and pass
//! the answer to that replica, which decides.

mod lists;
mod mirror;
mod passing;

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use sealpoint_core::cluster::{BEAT, LEASE_WAIT, ReplicaId};
use sealpoint_core::id::RunId;
use sealpoint_core::op::{Op, OpError};
use sealpoint_core::reply::{Reply, State, Status};
use sealpoint_core::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::mirror::Mirror;
pub(crate) use self::passing::Permit;
use crate::Engine;
use crate::admin::Asker;
use crate::ports::Cluster;

const TOPIC: &str = "cards";
/// How long a command waits for the others: until the lease of a silent one has lapsed.
const COMMAND_WAIT: Duration = LEASE_WAIT.saturating_add(Duration::from_millis(2500));
/// A console gets no view while it waits: for the outcome of an answer, or for a card that it has not seen.
const CONSOLE_WAIT: Duration = Duration::from_secs(4);
const CONSOLE_READ_WAIT: Duration = Duration::from_millis(500);
/// A question can be lost. One that only reads is soon asked again, and any other once its answer is overdue.
const READ_AGAIN: Duration = Duration::from_millis(750);
const ACT_AGAIN: Duration = Duration::from_millis(3500);
/// How often a wait looks at the leases and at its own connection.
const STEP: Duration = Duration::from_millis(25);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question<O> {
    Cards,
    Sessions,
    Look(mirror::Look),
    /// The asking replica has authorised it.
    Op {
        asker: Asker,
        op: O,
        permit: Option<Permit>,
    },
}

/// One operation's dealings with the other replicas.
pub(crate) struct Asking<'a> {
    engine: &'a Engine,
    cluster: &'a Arc<dyn Cluster>,
    /// The connection that waits for the outcome.
    connection: Option<&'a RunId>,
    is_console: bool,
    wait: Duration,
}

struct Heard<T> {
    answers: Vec<(ReplicaId, T)>,
    /// Those that gave no answer, and have no session any more.
    lapsed: Vec<ReplicaId>,
    /// Those that gave none, and may still serve.
    silent: Vec<ReplicaId>,
}

impl Engine {
    pub(crate) fn answer_peers(self: &Arc<Self>, cluster: &dyn Cluster) {
        let engine = Arc::downgrade(self);
        let answer = move |_: &ReplicaId, question: Value| {
            let (Some(engine), Ok(question)) =
                (engine.upgrade(), serde_json::from_value::<Question<Op>>(question))
            else {
                // No asker takes this for an answer.
                return json!("unknown");
            };
            match question {
                Question::Cards => json!(engine.dated_cards()),
                Question::Sessions => json!(engine.sessions()),
                Question::Look(look) => json!(engine.show(&look)),
                Question::Op { asker, op, permit } => {
                    json!(engine.take_over(&asker, &op, permit.as_ref()))
                }
            }
        };
        cluster.answer(TOPIC, Arc::new(answer));
    }

    /// `None` without a cluster.
    pub(crate) fn asking<'a>(
        &'a self,
        connection: Option<&'a RunId>,
        is_console: bool,
    ) -> Option<Asking<'a>> {
        let wait = if is_console { CONSOLE_WAIT } else { COMMAND_WAIT };
        Some(Asking { engine: self, cluster: self.cluster.get()?, connection, is_console, wait })
    }

    pub(crate) fn replica_name(&self) -> Option<String> {
        self.cluster().map(|cluster| cluster.id().name().to_owned())
    }

    /// As [`Self::status`], with what the other replicas last said of themselves. Never waits.
    pub(crate) fn whole_status(&self) -> Status {
        let mut status = self.status();
        let Some(cluster) = self.cluster() else { return status };
        let peers = cluster.peers();
        status.sessions += peers.iter().map(|peer| peer.load.sessions).sum::<usize>();
        status.cards += peers.iter().map(|peer| peer.load.cards).sum::<usize>();
        status.replica = self.replica_name();
        status.problem = cluster.problem().filter(|_| status.state != State::Quarantined);
        let silent = cluster.may_serve().into_iter();
        let silent = silent.filter(|id| peers.iter().all(|peer| peer.id != *id));
        status.silent = silent.map(|id| id.name().to_owned()).collect();
        status
    }
}

impl Asking<'_> {
    /// Carries out an authorised operation on cards or sessions, on whichever replicas have them.
    pub fn carry_out(&self, asker: &Asker, op: &Op) -> Result<Reply, OpError> {
        match op {
            Op::Cards => Ok(self.cards()),
            Op::Sessions => Ok(self.sessions()),
            Op::Card(id) => self.card(asker, id),
            Op::Approve { card, .. } => self.approve(asker, card, op),
            _ => self.take_away(asker, op),
        }
    }

    /// Waits until one answer is `enough`, or each of `awaited` has answered or lost its lease.
    ///
    /// Each is asked on a thread of its own, so that neither a silent one nor the database holds this up.
    fn gather<T: DeserializeOwned>(
        &self,
        mut awaited: Vec<ReplicaId>,
        question: &Question<&Op>,
        again: Duration,
        enough: impl Fn(&T) -> bool,
    ) -> Heard<T> {
        let (question, began) = (json!(question), Instant::now());
        let (sender, arrivals) = mpsc::channel();
        let (mut answers, mut lapsed, mut asked) = (Vec::new(), Vec::new(), HashMap::new());
        loop {
            let serving = self.cluster.may_serve();
            lapsed.extend(awaited.extract_if(.., |id| !serving.contains(id)));
            let is_cut_off = began.elapsed() > BEAT && self.cluster.problem().is_some();
            if awaited.is_empty() || is_cut_off || began.elapsed() > self.wait || self.has_left() {
                break;
            }
            for peer in self.cluster.peers().into_iter().filter(|it| awaited.contains(&it.id)) {
                if asked.get(&peer.id).is_some_and(|at: &Instant| at.elapsed() < again) {
                    continue;
                }
                asked.insert(peer.id.clone(), Instant::now());
                let (cluster, question, sender) =
                    (Arc::clone(self.cluster), question.clone(), sender.clone());
                let _ = std::thread::Builder::new().name("ask".into()).spawn(move || {
                    if let Some((from, Some(answer))) =
                        cluster.ask(Some(&peer.id), TOPIC, &question).pop()
                    {
                        let _ = sender.send((from, answer));
                    }
                });
            }
            if let Ok((from, answer)) = arrivals.recv_timeout(STEP)
                && awaited.contains(&from)
                && let Ok(answer) = serde_json::from_value::<T>(answer)
            {
                awaited.retain(|id| *id != from);
                let is_enough = enough(&answer);
                answers.push((from, answer));
                if is_enough {
                    break;
                }
            }
        }
        Heard { answers, lapsed, silent: awaited }
    }

    /// A terminal console's leaving locks the vault, and must not wait for another replica.
    fn has_left(&self) -> bool {
        let waiter = self.engine.host.as_ref().zip(self.connection);
        waiter.is_some_and(|(host, connection)| !host.is_connected(connection))
    }

    /// `None` if no replica was `silent`.
    fn unheard(&self, silent: &[ReplicaId], consequence: &str) -> Option<String> {
        let cause = self.cluster.problem().map(|why| format!(" (this replica can't serve: {why})"));
        let (who, cause) = (named(silent), cause.unwrap_or_default());
        (!silent.is_empty()).then(|| {
            format!("{who} did not answer{cause}, so {consequence}; see `sp cluster status`")
        })
    }
}

fn named(replicas: &[ReplicaId]) -> String {
    let noun = if replicas.len() == 1 { "replica" } else { "replicas" };
    format!("{noun} {}", text::listed(replicas.iter().map(ReplicaId::name)))
}
