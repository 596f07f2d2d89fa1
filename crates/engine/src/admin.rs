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

use sealpoint_core::approvals::Approval;
use sealpoint_core::authorize::authorize;
use sealpoint_core::id::{Epoch, Ticket};
use sealpoint_core::limits::{CLIENT_NAME_CHARS, RECOGNIZED_TEXTS};
use sealpoint_core::mcp::Project;
use sealpoint_core::op::{Hidden, Op, OpError, Principal, Query, Role, Touch};
use sealpoint_core::record::{Approver, EndReason, Event, LockReason};
use sealpoint_core::reply::Reply;
use sealpoint_core::secret::DataKey;
use sealpoint_core::sync::hold;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_vault::{Rekeying, Vault};

use self::draft::Draft;
pub use self::queries::{BLUEPRINT_KEYS, query};
use crate::ports::{Writer, Written};
use crate::{Answer, Engine, Incoming, SessionQuota};

impl Engine {
    /// The host vouches for the principal's role, except for the data key, which is checked here.
    pub fn admin(self: &Arc<Self>, principal: &Principal, mut op: Op) -> Result<Reply, OpError> {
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
        let deed = principal.role.person().and_then(|member| Some((&member.name, self.deed(&op)?)));
        let reply = self.without_vault(principal, op);
        if let (Some((person, did)), Ok(_)) = (deed, &reply) {
            self.note_person(person, did);
        }
        if !only_reads {
            self.feed.notify();
        }
        reply
    }

    /// An operation in words, if no row of its own would name the person who asks for it.
    fn deed(&self, op: &Op) -> Option<String> {
        let asked = |card| {
            self.card(card).map(|it| {
                format!("the {} card of session {} on {}", it.kind, it.session_id, it.action)
            })
        };
        Some(match op {
            Op::Lock if self.epoch().is_some() => "lock".to_owned(),
            Op::Approve { card, grant: None, .. } => format!("approve {}", asked(card)?),
            Op::Approve { card, .. } => format!("approve and grant {}", asked(card)?),
            Op::Deny(card) | Op::DenyWithReason { card, .. } => format!("deny {}", asked(card)?),
            Op::Revoke(session) => format!("revoke session {session}"),
            Op::EndGrant(grant) => format!("end grant {grant}"),
            _ => return None,
        })
    }

    /// The operations that work in any state. None waits for the vault's writer.
    fn without_vault(self: &Arc<Self>, principal: &Principal, op: Op) -> Result<Reply, OpError> {
        match op {
            Op::Status => return Ok(Reply::Status(self.status())),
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
            Op::Cards => return Ok(Reply::Cards(self.cards())),
            Op::Card(id) => return Ok(Reply::Card(self.card(&id).map(Box::new))),
            Op::Deny(card) => self.deny(&card, None)?,
            Op::DenyWithReason { card, reason } => self.deny(&card, Some(reason))?,
            Op::EndGrant(grant) => self.end_grant(&grant)?,
            Op::Sessions => {
                return Ok(Reply::Sessions(hold(&self.connections).sessions(&self.gate)));
            }
            Op::Revoke(session) => {
                if !hold(&self.connections).bar(&session, EndReason::Revoked, &self.gate) {
                    return Err(OpError::refused("no such session runs; see sp session list"));
                }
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
        let by = match principal.role {
            Role::Owner(_) => Approver::Passphrase,
            Role::Passkey | Role::Console(Touch::Card(_)) => Approver::Passkey,
            Role::Person { touch: Touch::Card(_), .. } => Approver::Passkey,
            Role::Person { .. } => Approver::Person,
            _ => Approver::Console,
        };
        match (op, &principal.role) {
            (Op::OpenConsole | Op::ReadJournal, _) => {}
            (Op::Detach, _) => self.store.note(Event::ConsoleDetached.into()),
            (Op::SignIn, _) => {
                let key = self.store.sign_in(vault, Event::SignIn { by })?;
                return Ok(Reply::SignedIn(Hidden(key), Box::new(queries::inventory(vault)?)));
            }
            (Op::Query(Query::Inventory), _) => {
                let mut inventory = queries::inventory(vault)?;
                self.fill_uses(&mut inventory);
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
            (Op::Approve { card, scope, grant }, _) => {
                let member = principal.role.person();
                let approval =
                    Approval { by, person: member.map(|it| it.name.clone()), scope, grant };
                return self.approve(vault, &card, approval, member).map(Reply::Approved);
            }
            (Op::FetchFailure(name), Role::Owner(_)) => {
                let failure = self.gate.if_open(|open| open.senders.fetched.failure(&name));
                let failure = failure.ok_or_else(OpError::locked)?;
                let scrubbed = |said| Some(self.redactor().ok()?.scrub_text(said));
                return Ok(Reply::Text(failure.and_then(scrubbed)));
            }
            (Op::TestNotice, _) => self.test_notice()?,
            (Op::Checkpoint, _) => self.with_writer(|writer| writer.checkpoint(vault))?,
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
