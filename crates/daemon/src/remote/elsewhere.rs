//! A door whose `sp run` is connected to another replica. A connection without a door stands in for that run.

use std::sync::Arc;
use std::time::Duration;

use sealpoint_core::limits::DOORS_PER_RUN;
use sealpoint_core::mcp::Project;
use sealpoint_core::profile::Scope;
use sealpoint_core::sync::hold;
use sealpoint_core::team::{Bearer, Hash};
use sealpoint_engine::Notice;
use serde_json::json;
use tokio::sync::{Semaphore, watch};

use super::{Connected, check_room};
use crate::host::Hosted;
use crate::run::{Inside, Run};

const TOPIC: &str = "run";
/// How often a stand-in that has no door asks whether its run goes on.
const RUN_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Further ones wait. Each can keep one of another replica's answering threads for seconds.
const QUESTIONS_AT_ONCE: usize = 4;

impl Hosted {
    pub(super) fn answer_for_runs(&self) {
        let Some(cluster) = self.engine.cluster() else { return };
        let hosted = self.clone();
        cluster.answer(
            TOPIC,
            Arc::new(move |_, question| {
                let key = serde_json::from_value::<Hash>(question).ok();
                let found = hosted.entrance(|door| key.is_some() && door.key == key);
                let inside = hosted.runtime().block_on(found);
                json!(inside.and_then(|inside| hosted.engine.run_around(&inside.parent)))
            }),
        );
    }

    /// As [`sealpoint_engine::Engine::run_around`], from the replica that has the connection `key`.
    async fn find_run(&self, key: Hash) -> Option<(Hash, Scope, Scope)> {
        static TURNS: Semaphore = Semaphore::const_new(QUESTIONS_AT_ONCE);
        self.engine.cluster()?;
        let (engine, turn) = (Arc::clone(&self.engine), TURNS.acquire().await);
        let ask = move || {
            let _turn = turn;
            engine.cluster().map(|cluster| cluster.ask(None, TOPIC, &json!(key)))
        };
        let answers = tokio::task::spawn_blocking(ask).await.ok()??;
        answers.into_iter().find_map(|(_, answer)| serde_json::from_value(answer?).ok())
    }

    pub(super) async fn run_elsewhere(&self, key: Hash, bearer: &Bearer) -> Option<Inside> {
        let (key, scope, within) = self.find_run(key).await?;
        let mut connected = hold(&self.daemon.remote.connected);
        if let Some(known) = connected.values().find(|door| door.key == Some(key)) {
            return known.entrance.borrow().clone().map(|inside| Inside { within, ..inside });
        }
        check_room(&connected, bearer).ok()?;
        let run = Run::new(None, &self.daemon);
        let lapsed = run.lapse.why.clone();
        let notify = move |notice: Notice<'_>| {
            if let Notice::Lapsed(why) = notice {
                lapsed.send_replace(Some(why.clone()));
            }
        };
        let id = self.engine.connect_remote(bearer.clone(), None, &scope, notify).ok()?;
        self.engine.update(&id, |connection| connection.stands_in = true);
        self.engine.share(&id, key);
        let (doors, present) = (Arc::clone(&run.doors), watch::Sender::new(()));
        let (parent, project, parent_present) = (id.clone(), Project::Unknown, present.subscribe());
        let inside = Inside { run, parent, project, parent_present, within };
        let (bearer, entrance) = (bearer.clone(), watch::channel(Some(inside.clone())).1);
        connected
            .insert(id.clone(), Connected { bearer, key: Some(key), entrance, stands_in: true });

        let hosted = self.clone();
        self.runtime().spawn(async move {
            while doors.available_permits() < DOORS_PER_RUN || hosted.find_run(key).await.is_some()
            {
                tokio::time::sleep(RUN_CHECK_INTERVAL).await;
            }
            hold(&hosted.daemon.remote.connected).remove(&id);
            hosted.engine.disconnect(&id);
            drop(present);
        });
        Some(inside)
    }
}
