//! The owner's operations. Each is first put to [`authorize`].

mod answers;
mod approvers;
mod certificates;
mod check;
mod draft;
mod people;
mod queries;
mod release;
mod signing_keys;
mod ssh_keys;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sealpoint_core::authorize::authorize;
use sealpoint_core::id::{Epoch, Ticket};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, RECOGNIZED_TEXTS};
use sealpoint_core::mcp::Project;
use sealpoint_core::op::{Hidden, Op, OpError, Principal, Query, Role};
use sealpoint_core::record::{Event, LockReason};
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_vault::{Rekeying, Vault};

pub(crate) use self::answers::{Asker, absence};
use self::draft::Draft;
pub use self::queries::{BLUEPRINT_KEYS, query};
use crate::ports::{Writer, Written};
use crate::{Answer, Engine, Incoming, SessionQuota};

impl Engine {
    /// The host vouches for the principal's role, except for the data key, which is checked here.
    pub fn admin(self: &Arc<Self>, principal: &Principal, op: Op) -> Result<Reply, OpError> {
        self.admin_for(principal, op, false)
    }

    /// A console waits less long for other replicas than a command does.
    pub(crate) fn admin_for(
        self: &Arc<Self>,
        principal: &Principal,
        mut op: Op,
        is_console: bool,
    ) -> Result<Reply, OpError> {
        let authorized = authorize(principal, &op, || Ok(self.open_vault()?.definitions()))?;
        match &mut op {
            // A person's name comes first, since they may remove themselves.
            Op::Change(changes) if principal.role.person().is_some() => {
                changes.splice(..0, authorized.marks);
            }
            Op::Change(changes) => changes.extend(authorized.marks),
            // Read before any wait, so that a lock which comes meanwhile wins.
            Op::Unlock { if_locks } => *if_locks = if_locks.or(Some(self.locks())),
            _ => {}
        }
        let only_reads = op.only_reads();
        let locks = matches!(op, Op::Lock) && self.epoch().is_some();
        let reply = match op {
            Op::Cards
            | Op::Card(_)
            | Op::Approve { .. }
            | Op::Sessions
            | Op::Revoke(_)
            | Op::Deny(_)
            | Op::DenyWithReason { .. }
            | Op::EndGrant(_) => self.answer_anywhere(principal, &op, is_console),
            op => self.without_vault(principal, op),
        };
        if let Some(member) = principal.role.person().filter(|_| locks && reply.is_ok()) {
            self.note_person(&member.name, "lock".to_owned());
        }
        if !only_reads {
            self.feed.notify();
        }
        reply
    }

    /// The vault that `principal` has proved a right to.
    fn vault_for(&self, principal: &Principal) -> Result<Arc<Vault>, OpError> {
        let vault = match &principal.role {
            Role::Owner(key) => Arc::new(self.store.open(key)?),
            _ => self.open_vault()?,
        };
        // Their roles may be the manifest's word, if the vault has opened since they were read.
        if let Role::Person { member, roles, .. } = &principal.role {
            let person = vault.team().current(member, Time::now());
            if !roles.is_subset(&person.ok_or(OpError::SignedOut)?.roles) {
                return Err(OpError::refused("your roles have changed; try again"));
            }
        }
        Ok(vault)
    }

    /// The operations that work in any state. None waits for the vault's writer.
    fn without_vault(self: &Arc<Self>, principal: &Principal, op: Op) -> Result<Reply, OpError> {
        match op {
            Op::Status => return Ok(Reply::Status(self.whole_status())),
            Op::Lock | Op::LockReplica => {
                let ended = self.lock_and_wait(LockReason::Owner);
                if let (Op::Lock, Some(cluster)) = (op, self.cluster()) {
                    cluster.settle()?;
                }
                let why =
                    "the vault is locked, but a local MCP server has not ended yet; lock again";
                return if ended {
                    Ok(Reply::Status(self.status()))
                } else {
                    Err(OpError::refused(why))
                };
            }
            Op::Locks => return Ok(Reply::Locks(self.locks())),
            Op::Stop => {
                self.lock(LockReason::Stop);
                self.host()?.stop();
            }
            Op::Recognize(texts) => return self.recognize(&texts).map(Reply::Matches),
            Op::FailedUnlock { command } => {
                let command = text::clip(&command, CLIENT_NAME_CHARS);
                self.store.note(Event::FailedUnlock { command }.into());
                self.store.flush()?;
            }
            // The ceremony belongs to the connection.
            Op::Challenge(_) => {}
            Op::OpenConsole | Op::Detach if principal.role.person().is_some() => {}
            op => {
                let vault = self.vault_for(principal)?;
                let reply = self.with_vault(principal, &vault, op)?;
                let is_person = principal.role.person().is_some();
                return if is_person { people::shown(&vault, reply) } else { Ok(reply) };
            }
        }
        Ok(Reply::Done)
    }

    fn with_vault(
        self: &Arc<Self>,
        principal: &Principal,
        vault: &Vault,
        op: Op,
    ) -> Result<Reply, OpError> {
        match (op, &principal.role) {
            (Op::OpenConsole | Op::ReadJournal, _) => {}
            (Op::Detach, _) => self.store.note(Event::ConsoleDetached.into()),
            (Op::SignIn, _) => {
                let by = answers::approver(&principal.role);
                let key = self.store.sign_in(vault, Event::SignIn { by })?;
                return Ok(Reply::SignedIn(Hidden(key), Box::new(queries::inventory(vault)?)));
            }
            (Op::Query(Query::Inventory), _) => {
                let mut inventory = queries::inventory(vault)?;
                self.fill_uses(vault, &mut inventory);
                return Ok(Reply::Inventory(Box::new(inventory)));
            }
            (Op::Query(question), _) => return query(vault, question),
            (Op::Change(changes), role) => {
                role.person().map_or(Ok(()), |_| people::check_edits(vault, &changes))?;
                let draft = Draft::new(vault, role, &changes);
                signing_keys::check(&draft)?;
                ssh_keys::check(vault, &changes)?;
                let mut warnings = certificates::check(&draft)?;
                warnings.extend(approvers::warnings(&draft));
                warnings.extend(vault.unredacted(&changes));
                let warning = (!warnings.is_empty()).then(|| warnings.join(" "));
                return self.change(vault, &changes).map(|()| Reply::Text(warning));
            }
            (Op::FetchFailure(name), Role::Owner(_)) => {
                let failure = self.gate.if_open(|open| open.senders.fetched.failure(&name));
                let failure = failure.ok_or_else(OpError::locked)?;
                let scrubbed = |said| Some(self.redactor().ok()?.scrub_text(said));
                return Ok(Reply::Text(failure.and_then(scrubbed)));
            }
            (Op::TestNotice, _) => self.test_notice()?,
            (Op::Checkpoint, _) => {
                self.with_writer(|writer| writer.checkpoint(vault))?;
                // The signature holds without the database, which gets it once it is back.
                let _ = self.store.commit_all();
            }
            (Op::Call { stamp, tool, arguments, folder }, role) => {
                // A person must not choose where on the server a local program runs.
                let folder = folder.filter(|_| role.person().is_none());
                let project = folder.map_or(Project::Unknown, |it| Project::Open(it.into()));
                return self.owners_call(principal, stamp, tool, arguments, project);
            }
            (Op::Unlock { if_locks: Some(locks) }, Role::Owner(key)) => {
                self.unlock(key, &principal.connection, locks)?;
            }
            (Op::PrepareSshKey { name, passphrase }, Role::Owner(key)) => {
                let passphrase = passphrase.as_ref().map(|Hidden(typed)| typed);
                return self.prepare_ssh_key(vault, key, name, passphrase).map(Reply::SshKeyReady);
            }
            (Op::Rekey { key: Hidden(new), slots, changes, recovered }, Role::Owner(key)) => {
                self.rekey(key, &Rekeying { key: new, slots }, changes, recovered)?;
            }
            (Op::Release { actions, file }, Role::Owner(key)) => {
                return self.release(vault, key, actions, &file);
            }
            (Op::Record(event), Role::Owner(key)) => {
                self.with_writer(|writer| writer.record(key, event))?;
            }
            (Op::Archive(through), Role::Owner(key)) => {
                self.with_writer(|writer| {
                    self.carry_counts(writer, vault)?;
                    self.carry_uses(writer, vault)?;
                    writer.mark_archived(key, through)
                })?;
                self.store.commit_all()?;
            }
            (Op::Accept, Role::Owner(key)) => {
                let accept = || self.with_writer(|writer| writer.accept(key));
                return self.revising(accept).map(Reply::Text);
            }
            _ => return Err(OpError::refused("this can't be done without the data key")),
        }
        Ok(Reply::Done)
    }

    /// This needs no passphrase and could serve to test guesses, so it is counted and recorded.
    fn recognize(&self, texts: &[String]) -> Result<Option<Vec<bool>>, OpError> {
        let vault = self.gate.if_open(|open| {
            open.recognized = open.recognized.saturating_add(texts.len());
            (open.recognized <= RECOGNIZED_TEXTS).then(|| Arc::clone(&open.vault))
        });
        let (Some(vault), Ok(redactor)) = (vault.flatten(), self.redactor()) else {
            return Ok(None);
        };
        self.store.note(Event::Recognize { texts: texts.len() }.into());
        Ok(Some(vault.recognize(texts, &redactor)?))
    }

    /// Afterwards no vault in memory has the old key, and no console its rights.
    fn rekey(
        &self,
        key: &DataKey,
        rekeying: &Rekeying,
        changes: Vec<String>,
        recovered: bool,
    ) -> Result<(), OpError> {
        let rekey = |writer: &mut dyn Writer| {
            let Written { vault, confirmed } =
                writer.rekey(key, rekeying, changes.clone(), recovered)?;
            self.cluster().into_iter().for_each(|cluster| cluster.rekeyed(&rekeying.key));
            self.rekeys.fetch_add(1, Ordering::SeqCst);
            self.gate.if_open(|open| std::mem::replace(&mut open.vault, Arc::new(vault)).wipe());
            Ok(confirmed)
        };
        self.revising(|| self.with_writer(rekey))?
    }

    /// It has a session of its own, and passes the same pipeline as an agent's call.
    fn owners_call(
        &self,
        principal: &Principal,
        stamp: Option<Epoch>,
        tool: String,
        arguments: String,
        project: Project,
    ) -> Result<Reply, OpError> {
        let runtime = self.host()?.runtime();
        // A host that stops waits for the calls that hold a reservation.
        let _reserved = match self.quota.call(&SessionQuota::default()) {
            Ok(reserved) => reserved,
            Err(busy) => return Ok(Reply::Called(Err(busy))),
        };
        let connection = hold(&self.connections).join(None);
        let principal = Principal { connection, ..principal.clone() };
        let ended = runtime.block_on(async {
            let id = principal.connection.call(Ticket(1));
            let incoming = Incoming { project, ..Incoming::new(id, stamp, tool, arguments) };
            let (ended, last_row) = self.call(&principal, incoming, |_| ()).await;
            last_row.write(self).await;
            ended
        });
        self.disconnect(&principal.connection);
        Ok(Reply::Called(ended.map(Answer::into_fields)))
    }
}
