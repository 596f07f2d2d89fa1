//! What is left to record of a call once it can be answered, and on which thread rows are written.

use sealpoint_core::limits::REFUSAL_ROW_WAIT;
use sealpoint_core::permit::Durable;
use sealpoint_core::record::{Entry, OutcomeRecord};
use sealpoint_core::sync::hold;

use crate::Engine;

#[must_use]
pub struct LastRow(Left);

enum Left {
    Nothing,
    Outcome(Box<Entry>),
    /// It is queued, and the disk is slow.
    Refusal(Durable),
}

impl LastRow {
    pub(super) fn outcome(outcome: OutcomeRecord) -> Self {
        Self(Left::Outcome(Box::new(Entry::Outcome(outcome))))
    }

    /// A row that fails is counted by the log.
    pub(super) async fn refusal(mut durable: Durable) -> Self {
        match tokio::time::timeout(REFUSAL_ROW_WAIT, &mut durable).await {
            Ok(_) => Self(Left::Nothing),
            Err(_) => Self(Left::Refusal(durable)),
        }
    }

    /// The call keeps its quota until this returns, which is what slows a flood of refusals.
    pub async fn write(self, engine: &Engine) {
        match self.0 {
            Left::Nothing => {}
            Left::Refusal(durable) => drop(durable.await),
            Left::Outcome(outcome) => {
                // The answers go out meanwhile, and outcomes that end together wake the log's thread once.
                tokio::task::yield_now().await;
                match engine.writes_inline() {
                    true => engine.store.note_inline(*outcome),
                    false => engine.store.note(*outcome),
                }
            }
        }
    }
}

impl Engine {
    /// The only call of the only session writes its rows on its own thread, which saves two wake-ups.
    /// A stalled disk then holds up no other session, and never a lock.
    pub(super) fn writes_inline(&self) -> bool {
        self.quota.has_one_call() && hold(&self.connections).has_one_session()
    }
}
