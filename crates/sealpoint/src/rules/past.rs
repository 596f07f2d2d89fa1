//! The log's calls on actions, oldest first, each with its session and what the rules made of it.

use std::collections::{HashMap, VecDeque};

use sealpoint_audit::journal::{Chains, archived_rows, each_item};
use sealpoint_audit::recordings::Recordings;
use sealpoint_audit::{Expected, Item, verify};
use sealpoint_core::id::SessionId;
use sealpoint_core::mask::Mask;
use sealpoint_core::profile::Scope;
use sealpoint_core::record::{self, CallRecord, Entry};
use sealpoint_core::refusal::Code;
use sealpoint_core::rules::Decision;
use sealpoint_core::stream::{PROXY_REQUEST, SSH_STREAM};
use sealpoint_core::tool::{HTTP_REQUEST, SSH_EXEC};

use crate::{Context, Done, Owner, output};

/// How many calls of each sort a report names. Its counts are of all.
pub const LISTED_CALLS: usize = 1000;
/// A call's row may follow its session's end, so the latest sessions are kept beyond that.
const ENDED_SESSIONS: usize = 1024;
const KNOWN_SESSIONS: usize = 16 * ENDED_SESSIONS;

pub struct History<'a> {
    cx: &'a Context,
    owner: &'a Owner,
    chains: Chains,
    pub recordings: Recordings,
    /// An old row may hold what has been stored as a secret since.
    pub mask: Mask,
}

pub struct Session {
    pub scope: Scope,
    pub folder: Option<String>,
    is_admitted: bool,
}

/// A chain's sessions, and the latest of them to have ended.
type Known = (HashMap<SessionId, Session>, VecDeque<SessionId>);

pub struct Past<'a> {
    pub row: &'a CallRecord,
    /// `None` if its start is not in the log.
    pub session: Option<&'a Session>,
    /// `None` if something other than the rules ended it, such as a lock.
    pub was: Option<Decision>,
}

impl<'a> History<'a> {
    pub fn open(cx: &'a Context, owner: &'a Owner) -> Done<Self> {
        let chains = cx.home.journals()?;
        chains.warnings().iter().for_each(|warning| output::warn(warning));
        for chain in &chains.all {
            let log = chain.title();
            if let Some(fault) = verify(&chain.dir, &Expected::default(), |_, _| {})?.fault {
                output::warn(&format!(
                    "{log} fails verification, so calls may be missing or false: {fault}; see `sp \
                     audit verify`"
                ));
            }
            if let archived @ 1.. = archived_rows(&chain.dir)? {
                let whose = if chain.is_shared { format!(" of {log}") } else { String::new() };
                output::warn(&format!(
                    "the first {archived} rows{whose} are archived, and left out"
                ));
            }
        }
        let mask = cx.local().sealed()?.open(owner.key()?)?.mask();
        Ok(Self { cx, owner, chains, recordings: Recordings::new(cx.home.recordings()), mask })
    }

    pub fn each(&self, mut visit: impl FnMut(Past<'_>)) -> Done {
        let key = self.cx.home.audit_keys(self.owner.key()?)?.journal_key();
        each_item(&self.chains.all, &key, |(sessions, ended): &mut Known, item| {
            let (entry, keyless) = match item {
                Item::Entry { entry, keyless, .. } => (entry, keyless),
                Item::NewWriter => {
                    sessions.clear();
                    return;
                }
                Item::Unreadable => return,
            };
            match *entry {
                Entry::Call(row) if is_on_an_action(&row.tool) => {
                    let session = sessions.get(&row.session_id);
                    // Rules judge only while the vault is open, and anyone can add a keyless row.
                    let was = decision(&row, session).filter(|_| !keyless);
                    visit(Past { row: &row, session, was });
                }
                Entry::SessionStart(start) if sessions.len() < KNOWN_SESSIONS => {
                    let (scope, folder) = (start.scope(), start.folder);
                    sessions
                        .insert(start.session_id, Session { scope, folder, is_admitted: false });
                }
                Entry::SessionAdmitted(it) => {
                    if let Some(session) = sessions.get_mut(&it.session_id) {
                        session.scope = Scope { actions: it.actions, profiles: it.profiles };
                        session.is_admitted = true;
                    }
                }
                Entry::SessionEnd(end) => {
                    ended.push_back(end.session_id);
                    if ended.len() > ENDED_SESSIONS
                        && let Some(oldest) = ended.pop_front()
                    {
                        sessions.remove(&oldest);
                    }
                }
                _ => {}
            }
        })?;
        Ok(())
    }

    /// The call's target, safe to show.
    pub fn target(&self, row: &CallRecord) -> String {
        self.mask.text(row.target.as_deref().unwrap_or(&row.tool))
    }
}

fn is_on_an_action(tool: &str) -> bool {
    matches!(tool, HTTP_REQUEST | PROXY_REQUEST | SSH_EXEC | SSH_STREAM) || tool.contains("__")
}

fn decision(row: &CallRecord, session: Option<&Session>) -> Option<Decision> {
    if row.decision == record::Decision::Allowed {
        return Some(if row.approved_by.is_some() { Decision::Confirm } else { Decision::Allow });
    }
    let reason = row.reason.as_deref().unwrap_or_default();
    // These two share their code with the rules' refusals.
    let is_about_rules =
        !["The user changed", "This session needs"].iter().any(|it| reason.starts_with(it));
    match row.code? {
        Code::NotAllowed | Code::UnknownAction if is_about_rules => Some(Decision::Deny),
        Code::CallDenied => Some(Decision::Confirm),
        Code::ApprovalTimeout if session.is_some_and(|it| it.is_admitted) => {
            Some(Decision::Confirm)
        }
        _ => None,
    }
}
