//! The engine's ports, in memory.

use std::sync::{Arc, Mutex, MutexGuard};

use sealpoint_core::change::Change;
use sealpoint_core::id::{Epoch, RunId};
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::{Durable, DurableLog};
use sealpoint_core::rate_limit::History;
use sealpoint_core::record::{Entry, Event, EventRecord, RecordingSeal};
use sealpoint_core::secret::{DataKey, JournalKey};
use sealpoint_core::uses::Uses;
use sealpoint_engine::ports::{Host, Store, Writer, Written};
use sealpoint_vault::{Rekeying, Sealed, Vault};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Memory(Arc<Mutex<State>>, Handle);

#[derive(Default)]
pub struct State {
    vault: Vec<u8>,
    pub rows: Vec<Entry>,
    /// Decides whether the next row becomes durable, and when.
    pub next_append: Option<oneshot::Receiver<Result<(), String>>>,
}

impl Memory {
    pub fn new(vault: &Vault) -> Self {
        let state = State { vault: vault.encode().unwrap(), ..State::default() };
        Self(Arc::new(state.into()), Handle::current())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn write(&self, vault: Vault) -> Result<Written, OpError> {
        self.state().vault = vault.encode()?;
        Ok(Written { vault, confirmed: Ok(()) })
    }
}

impl Host for Memory {
    fn runtime(&self) -> &Handle {
        &self.1
    }
    fn is_connected(&self, _: &RunId) -> bool {
        true
    }
    fn before_unlock(&self) {}
    fn after_unlock(&self, _: Epoch) {}
    fn stop(&self) {}
}

impl DurableLog for Memory {
    fn append(&self, entry: Entry, _: bool) -> Durable {
        self.note(entry);
        let held = self.state().next_append.take();
        Box::pin(async { if let Some(held) = held { held.await.unwrap() } else { Ok(()) } })
    }
}

impl Store for Memory {
    fn open(&self, key: &DataKey) -> Result<Vault, OpError> {
        Ok(Sealed::parse(&self.state().vault)?.open(key)?)
    }
    fn note(&self, entry: Entry) {
        self.state().rows.push(entry);
    }
    fn note_inline(&self, entry: Entry) {
        self.note(entry);
    }
    fn flush(&self) -> Result<(), OpError> {
        Ok(())
    }
    fn sign_in(&self, _: &Vault, _: Event) -> Result<JournalKey, OpError> {
        Ok(JournalKey::new(Vec::new()))
    }
    fn journal_key(&self, _: &Vault) -> Result<JournalKey, OpError> {
        Ok(JournalKey::new(Vec::new()))
    }

    fn drop_signing_key(&self) {}
    fn rows(&self) -> u64 {
        0
    }
    fn is_contradicted(&self) -> bool {
        false
    }
    fn keep_recording(&self, _: &str, _: &[u8]) -> Result<RecordingSeal, String> {
        Err("no recordings are kept".into())
    }
    fn set_renewal(&self, _: &ActionName, _: Option<&[u8]>) {}
    fn renewal(&self, _: &ActionName) -> Option<Vec<u8>> {
        None
    }
}

impl Writer for Memory {
    fn quarantine(&self) -> Option<String> {
        None
    }
    fn unseal(&mut self, key: &DataKey) -> Result<Vault, OpError> {
        self.open(key)
    }
    fn begin_epoch(&mut self, _: &Vault) -> Result<(), OpError> {
        Ok(())
    }
    fn end_epoch(&mut self) {}
    fn upkeep(&mut self) {}
    fn change(&mut self, vault: &Vault, changes: &[Change]) -> Result<Written, OpError> {
        self.write(vault.changed(changes)?)
    }
    fn rekey(
        &mut self,
        key: &DataKey,
        new: &Rekeying,
        _: Vec<String>,
        _: bool,
    ) -> Result<Written, OpError> {
        self.write(self.open(key)?.rekeyed(new)?)
    }
    fn catch_up(
        &mut self,
        _: Option<&Vault>,
    ) -> Result<sealpoint_engine::ports::CaughtUp, OpError> {
        unreachable!("this is no replica")
    }

    fn checkpoint(&mut self, _: &Vault) -> Result<(), OpError> {
        Ok(())
    }
    fn record(&mut self, _: &DataKey, _: Event) -> Result<(), OpError> {
        Ok(())
    }
    fn history(&mut self, _: &Vault) -> Result<History, OpError> {
        let mut history = History::default();
        for row in &self.state().rows {
            match row {
                Entry::Call(call) => history.charges.extend(call.charge.clone()),
                Entry::Event(EventRecord { event: Event::Limits(counts), .. }) => {
                    history = History { counts: Some(counts.clone()), charges: Vec::new() };
                }
                _ => {}
            }
        }
        Ok(history)
    }
    fn recent_history(&mut self, vault: &Vault) -> Result<History, OpError> {
        self.history(vault)
    }
    fn uses(&mut self, _: &Vault) -> Result<(Uses, u64), OpError> {
        Ok(Default::default())
    }
    fn record_counts(&mut self, _: &Vault, counts: Event) -> Result<(), OpError> {
        self.note(counts.into());
        Ok(())
    }
    fn mark_archived(&mut self, _: &DataKey, _: u64) -> Result<(), OpError> {
        Ok(())
    }
    fn accept(&mut self, _: &DataKey) -> Result<Option<String>, OpError> {
        Ok(None)
    }
}
