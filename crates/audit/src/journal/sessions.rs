//! One row per session: its start, joined with its admission and its end.

use sealpoint_core::agent::{Agent, Client};
use sealpoint_core::id::SessionId;
use sealpoint_core::name::{ActionName, PersonName, ProfileName};
use sealpoint_core::record::{Approver, EndReason, Entry};
use sealpoint_core::time::Time;
use serde::Serialize;

use super::window::Window;
use super::{Journal, JournalRow, Unfinished};
use crate::reader::Item;
use crate::row::Hash;

#[derive(Clone, Debug, Serialize)]
pub struct SessionRow {
    pub session_id: SessionId,
    pub started: Time,
    /// `None` while it runs, and if its daemon died: nobody saw when.
    pub ended: Option<Time>,
    pub end_reason: Option<EndReason>,
    pub admitted_by: Option<Approver>,
    /// The person who answered its card.
    pub approver: Option<PersonName>,
    pub client: Option<Client>,
    pub agent: Agent,
    /// `None` for all.
    pub actions: Option<Vec<ActionName>>,
    /// Those that were named. A call's row also has those of the session's folder.
    pub profiles: Vec<ProfileName>,
    pub folder: Option<String>,
    /// Its start, its admission or its end was written without the key.
    pub keyless: bool,
    /// The position of the start.
    pub seq: u64,
    pub hash: Hash,
}

impl JournalRow for SessionRow {
    fn seq(&self) -> u64 {
        self.seq
    }

    fn is_running(&self) -> bool {
        self.end_reason.is_none()
    }

    fn time(&self) -> Time {
        self.started
    }

    fn is_keyless(&self) -> bool {
        self.keyless
    }

    fn session(&self) -> Option<&SessionId> {
        Some(&self.session_id)
    }
}

#[derive(Default)]
pub struct Sessions(Window<SessionId, SessionRow>);

impl Journal for Sessions {
    type Row = SessionRow;

    fn feed(&mut self, item: Item) {
        match item {
            Item::Entry { seq, hash, entry, keyless } => match *entry {
                Entry::SessionStart(start) => {
                    let row = SessionRow {
                        session_id: start.session_id.clone(),
                        started: start.time,
                        ended: None,
                        end_reason: None,
                        admitted_by: None,
                        approver: None,
                        client: start.client,
                        agent: start.agent,
                        actions: start.actions,
                        profiles: start.profiles,
                        folder: start.folder,
                        keyless,
                        seq,
                        hash,
                    };
                    self.0.begin(start.session_id, row);
                }
                Entry::SessionAdmitted(admitted) => {
                    if let Some(row) = self.0.get(&admitted.session_id) {
                        row.admitted_by = Some(admitted.admitted_by);
                        row.approver = admitted.person;
                        row.actions = admitted.actions;
                        row.profiles = admitted.profiles;
                        row.keyless |= keyless;
                    }
                }
                Entry::SessionEnd(end) => self.0.finish(&end.session_id, |row| {
                    (row.ended, row.end_reason) = (Some(end.time), Some(end.end_reason));
                    row.keyless |= keyless;
                }),
                _ => {}
            },
            Item::NewWriter => {
                self.0.finish_all(|row| row.end_reason = Some(EndReason::DaemonStopped));
            }
            Item::Unreadable => {}
        }
    }

    fn awaits_end(&self) -> bool {
        self.0.awaits_end()
    }

    fn pop(&mut self, unfinished: Unfinished) -> Option<SessionRow> {
        self.0.pop(unfinished)
    }
}
