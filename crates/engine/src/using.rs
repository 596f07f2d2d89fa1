//! Keeps the secrets' last uses for the consoles, and their sum near the log's end.
//!
//! Readers take whole segments, so the sum is written only every so many rows, and before an archive.

use sealpoint_core::inventory::Inventory;
use sealpoint_core::op::OpError;
use sealpoint_core::time::Time;
use sealpoint_core::uses::Uses;
use sealpoint_vault::Vault;

use crate::Engine;
use crate::counting::ROWS_BETWEEN_COUNTS;
use crate::ports::{Store, Writer};
use crate::unlocked::Unlocked;

pub struct Using {
    pub uses: Uses,
    /// The row of the log from which a reader has to go on.
    summed: u64,
}

impl Using {
    /// No call depends on this, so a log that can't be read only makes earlier uses unknown.
    pub fn resume(writer: &mut dyn Writer, vault: &Vault) -> Self {
        let (mut uses, summed) = writer.uses(vault).unwrap_or_default();
        uses.resume(Time::now(), |name| vault.has_secret(name));
        Self { uses, summed }
    }

    pub fn upkeep(&mut self, store: &dyn Store) {
        if store.rows() >= self.summed.saturating_add(ROWS_BETWEEN_COUNTS) {
            store.note(self.uses.event().into());
            self.summed = store.rows();
        }
    }
}

impl Engine {
    /// Does nothing while the vault is locked. Whoever has the journals' key can then read the log.
    pub(crate) fn fill_uses(&self, vault: &Vault, inventory: &mut Inventory) {
        if let Some(uses) = self.gate.if_open(|open| open.using.uses.clone()) {
            let is_shared = !vault.roster().is_empty();
            let uses = if is_shared { self.store.with_other_uses(vault, uses) } else { uses };
            uses.fill(inventory);
        }
    }

    /// Makes the sum durable at the log's end, so that the rows before may leave.
    pub(crate) fn carry_uses(&self, writer: &mut dyn Writer, vault: &Vault) -> Result<(), OpError> {
        let open = |open: &mut Unlocked| Some(open.using.uses.event());
        self.carry(writer, vault, open, |writer| {
            Ok(Some(Using::resume(writer, vault).uses.event()))
        })
    }
}
