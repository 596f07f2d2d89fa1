//! Reads the log in the owner's own process, whatever state the daemon is in.

use std::cell::RefCell;
use std::path::Path;

use sealpoint_audit::reading::{Asker, Files, Question, Said, Stage};
use sealpoint_core::inventory::Inventory;
use sealpoint_core::op::OpError;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::secret::{DataKey, JournalKey};

use crate::{Context, Done, Failure, Owner, progress};

struct Local<'a, F> {
    cx: &'a Context,
    owner: &'a Owner,
    key: &'a DataKey,
    take: RefCell<F>,
    /// Why `take` ended the reading.
    failure: RefCell<Option<Failure>>,
}

pub fn ask(
    cx: &Context,
    archive: Option<&Path>,
    question: &Question,
    take: impl FnMut(Said) -> Done,
) -> Done {
    let owner = &Owner::prove(cx, "journal")?;
    let (take, failure) = (RefCell::new(take), RefCell::new(None));
    let local = Local { cx, owner, key: owner.key()?, take, failure };
    let files = Files {
        chains: &|| cx.home.journals(),
        recordings: cx.home.recordings(),
        indexes: cx.home.indexes(),
        archive: archive.map(Path::to_owned),
        pid_file: Some(cx.home.pid_file()),
    };
    let answered = question.answer(&files, &local);
    progress::erase();
    answered.map_err(|why| local.failure.take().unwrap_or(why.into()))
}

impl<F: FnMut(Said) -> Done> Asker for Local<'_, F> {
    fn key(&self) -> Result<JournalKey, OpError> {
        let keys = self.cx.home.audit_keys(self.key).map_err(|why| {
            OpError::refused(format!("{why}; after a change of the passphrase, run this again"))
        })?;
        Ok(keys.journal_key())
    }

    fn is_paused(&self) -> Result<bool, OpError> {
        Ok(false)
    }

    /// Limits are counted as they were typed.
    fn limits(&self) -> Result<Vec<LimitState>, OpError> {
        let Owner { vault, client, .. } = self.owner;
        let mut states =
            sealpoint_audit::limits::states(&self.cx.home.audit(), &self.key()?, vault)?;
        let masked = client.inventory()?;
        for state in &mut states {
            let texts = |vault: &Inventory| match &state.profile {
                Some(name) => vault.profiles.get(name).map(|it| it.limits_for(&state.action)),
                None => vault.actions.get(&state.action).map(|it| it.limits.clone()),
            };
            let (typed, shown) = (texts(vault), texts(&masked));
            let mut pairs = typed.into_iter().flatten().zip(shown.into_iter().flatten());
            if let Some((_, shown)) = pairs.find(|(typed, _)| *typed == state.limit) {
                state.limit = shown;
            }
        }
        Ok(states)
    }

    fn progress(&self, stage: Stage, done: u64, total: u64) {
        let doing = match stage {
            Stage::Verifying => "Verifying",
            Stage::Searching => "Searching",
        };
        progress::show(doing, done, total);
    }

    fn tell(&self, said: Said) -> Result<(), OpError> {
        progress::erase();
        (*self.take.borrow_mut())(said).map_err(|failure| {
            let why = OpError::refused(&failure);
            self.failure.replace(Some(failure));
            why
        })
    }
}
