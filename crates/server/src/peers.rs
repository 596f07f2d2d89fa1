//! The server as one of several replicas: what it asks the others, and when it sends its agents to them.

use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::cluster::ReplicaId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{Shared, log};

/// Of one topic. Further ones wait, so that no caller can flood the database or another replica.
const QUESTIONS_AT_ONCE: usize = 8;
/// How long a replica that can't serve keeps its agents, in which it may recover.
const SHED_AFTER: Duration = Duration::from_secs(1);

/// A kind of question. A replica that knows nothing of the matter answers `None`.
pub struct Topic<Q, A> {
    name: &'static str,
    answer: fn(&Shared, Q) -> Option<A>,
    turns: Semaphore,
}

pub struct Answers<A> {
    pub given: Vec<A>,
    /// No replica that may be serving has stayed silent, or could not be asked.
    pub are_all: bool,
}

impl<Q, A> Topic<Q, A> {
    pub const fn new(name: &'static str, answer: fn(&Shared, Q) -> Option<A>) -> Self {
        Self { name, answer, turns: Semaphore::const_new(QUESTIONS_AT_ONCE) }
    }
}

impl<Q: Serialize + DeserializeOwned + 'static, A: Serialize + DeserializeOwned + 'static>
    Topic<Q, A>
{
    pub fn listen(&self, shared: &Arc<Shared>) {
        let Some(cluster) = shared.hosted.engine.cluster() else { return };
        let (shared, answer) = (Arc::clone(shared), self.answer);
        cluster.answer(
            self.name,
            Arc::new(move |_, question| {
                json!(serde_json::from_value(question).ok().and_then(|it| answer(&shared, it)))
            }),
        );
    }

    /// Asks one of the other replicas, or all. A server that is no replica has nobody to ask.
    pub async fn ask(
        &'static self,
        shared: &Shared,
        to: Option<ReplicaId>,
        question: Q,
    ) -> Answers<A> {
        if shared.hosted.engine.cluster().is_none() {
            return Answers { given: Vec::new(), are_all: true };
        }
        let (engine, name, question) =
            (Arc::clone(&shared.hosted.engine), self.name, json!(question));
        let turn = self.turns.acquire().await;
        let asked = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let cluster = engine.cluster()?;
            let mut all = cluster.ask(to.as_ref(), name, &question);
            // A replica that is cut off sees none of them run, and so asks nobody.
            for id in cluster.may_serve() {
                if to.as_ref().is_none_or(|to| *to == id) && all.iter().all(|it| it.0 != id) {
                    all.push((id, None));
                }
            }
            Some(all)
        });
        let answers = asked.await.ok().flatten();
        let are_all = answers.as_ref().is_some_and(|all| all.iter().all(|(_, it)| it.is_some()));
        let given = answers.into_iter().flatten().filter_map(|(_, answer)| answer);
        let read = |answer| serde_json::from_value::<Option<A>>(answer).ok().flatten();
        Answers { given: given.filter_map(read).collect(), are_all }
    }

    /// The answer of whichever other replica has one.
    pub async fn find(&'static self, shared: &Shared, question: Q) -> Option<A> {
        self.ask(shared, None, question).await.given.pop()
    }
}

/// Why this replica can't serve, if a lock is not the reason. Never waits.
pub fn hindrance(shared: &Shared) -> Option<String> {
    let engine = &shared.hosted.engine;
    let cluster = engine.cluster()?;
    let is_behind = engine.epoch().is_none() && cluster.is_open_elsewhere();
    cluster.problem().or_else(|| is_behind.then(|| "it has yet to catch up with the others".into()))
}

/// Agents that stayed would be told that the vault is locked, though another replica may serve them.
pub async fn shed_agents(shared: Arc<Shared>) {
    let mut checks = 0_u64;
    loop {
        tokio::time::sleep(SHED_AFTER).await;
        let is_stuck = shared.hosted.engine.epoch().is_none() && hindrance(&shared).is_some();
        checks = if is_stuck { checks.saturating_add(1) } else { 0 };
        if checks > 1 && shared.hosted.shed_remote() && checks == 2 {
            log::warn("agents_shed", "this replica can't serve, so its agents must connect again");
        }
    }
}
