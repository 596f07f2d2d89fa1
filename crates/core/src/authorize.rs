//! Who may do what. Every operation passes [`authorize`], and nothing else decides it.

mod people;

pub use self::people::runs_a_program;
use crate::action::{Action, Target};
use crate::change::Change;
use crate::inventory::Inventory;
use crate::name::SecretName;
use crate::op::{Op, OpError, Principal, Query, Role, Touch};
use crate::settings::SessionApproval;
use crate::text::listed;

/// The operation may go ahead, if these changes are made with it.
#[derive(Debug, Default)]
pub struct Authorized {
    pub marks: Vec<Change>,
}

/// `inventory` gives the open vault's definitions. Only a console's change asks for them.
pub fn authorize(
    principal: &Principal,
    op: &Op,
    inventory: impl FnOnce() -> Result<Inventory, OpError>,
) -> Result<Authorized, OpError> {
    let allowed = match (&principal.role, op) {
        (Role::Agent, _) => false,
        (Role::Owner(_), _) => true,
        (Role::Person { member, roles, touch }, _) => {
            return people::authorize(member, roles, touch, op);
        }
        // The one operation that gives out secrets. No sign-in and no touch stands in for the data key.
        (_, Op::Release { .. }) => false,
        // These grant nothing. Anyone may take rights away.
        (_, Op::Lock | Op::LockReplica | Op::Stop | Op::Deny(_) | Op::Revoke(_)) => true,
        (_, Op::DenyWithReason { .. } | Op::EndGrant(_)) => true,
        (_, Op::Status | Op::Locks | Op::Cards | Op::Card(_) | Op::Sessions) => true,
        (_, Op::Recognize(_) | Op::FailedUnlock { .. } | Op::Challenge(_)) => true,
        (Role::Passkey, Op::SignIn) => true,
        (Role::Console(_), Op::Query(Query::Inventory) | Op::Checkpoint | Op::Detach) => true,
        (Role::Console(Touch::None), Op::Approve { .. }) => true,
        (Role::Console(Touch::Card(touched)), Op::Approve { card, .. }) if touched == card => true,
        (Role::Console(_), Op::Change(changes)) if changes.iter().any(needs_passphrase) => {
            return Err(OpError::refused(
                "that would stand in for a passkey's touch, so it takes the passphrase; use the \
                 command line",
            ));
        }
        (Role::Console(Touch::Identity), Op::Change(_)) => true,
        (Role::Console(Touch::None), Op::Change(changes)) => {
            return without_proof(&inventory()?, changes).map_err(OpError::NeedsProof);
        }
        (Role::Console(_), Op::Approve { .. } | Op::Change(_)) => {
            return Err(OpError::refused("that touch was asked for something else; try again"));
        }
        _ => false,
    };
    let unproved = || OpError::refused("this needs the owner's passphrase");
    allowed.then(Authorized::default).ok_or_else(unproved)
}

/// Whether a change could get around a passkey's touch.
pub fn needs_passphrase(change: &Change) -> bool {
    match change {
        Change::Configure { .. }
        | Change::Team(_)
        | Change::By(_)
        | Change::AddReplica(_)
        | Change::RemoveReplica(..)
        | Change::Adopt(_)
        | Change::Trust(_)
        | Change::AddPasskey(_)
        | Change::RemovePasskey(_)
        | Change::ReplaceAction { .. }
        | Change::SetProfile { .. }
        | Change::RemoveProfile(_)
        | Change::RollBackSecret(_)
        | Change::SetExpiry { .. }
        | Change::RememberToken { .. }
        | Change::SetLogin { .. } => true,
        Change::MarkSecret { verify: asks, .. } | Change::SetConfirm { confirm: asks, .. } => !asks,
        Change::SetSecret { confirm, .. } => *confirm == Some(false),
        // Each command would run as the owner.
        Change::SetSource { .. } => true,
        Change::AddAction(Action { target: Target::Ssh(ssh), .. }) => ssh.proxy_command.is_some(),
        Change::NewSecret { .. }
        | Change::RemoveSecret(_)
        | Change::MarkUnproved { .. }
        | Change::ConfirmTargets { .. }
        | Change::AddAction(_)
        | Change::RemoveAction(_)
        | Change::Distrust(_) => false,
    }
}

/// An unattended console may not send a stored secret anywhere new, or widen its use. The error
/// describes the change that needs proof of the owner.
fn without_proof(vault: &Inventory, changes: &[Change]) -> Result<Authorized, String> {
    // Storing one fails if the name has been taken since, so its value is surely the console's own.
    let is_new = |name: &SecretName| {
        let stores =
            |change: &Change| matches!(change, Change::NewSecret { name: new, .. } if new == name);
        !vault.has_secret(name)
            && vault.binding(name).targets.is_empty()
            && changes.iter().any(stores)
    };
    let mut marks = Vec::new();
    for change in changes {
        match change {
            Change::ConfirmTargets { name, targets } => {
                return Err(format!("The new value of {name} would go to {}.", listed(targets)));
            }
            Change::AddAction(action) if !matches!(action.target, Target::Http(_)) => {
                return Err(format!("Agents would reach {}.", listed(action.targets())));
            }
            Change::AddAction(action) if action.secrets().iter().all(is_new) => {
                let mark = |name| Change::MarkUnproved { name, action: action.name.clone() };
                marks.extend(action.secrets().into_iter().map(mark));
            }
            Change::AddAction(action) if !is_covered(vault, action) => {
                let (secrets, targets) = (listed(action.secrets()), listed(action.targets()));
                let name = &action.name;
                return Err(format!("The action {name} would send {secrets} to {targets}."));
            }
            _ => {}
        }
    }
    Ok(Authorized { marks })
}

/// Whether an action that the owner has proved allows all that `new` does.
fn is_covered(vault: &Inventory, new: &Action) -> bool {
    let is_proved = |action: &Action| {
        action.secrets().iter().all(|secret| !vault.unproved(secret).contains(&action.name))
    };
    // A profile's rules and limits would not hold for the copy.
    let is_narrowed =
        |it: &Action| vault.profiles.values().any(|profile| profile.speaks_of(&it.name));
    vault.settings.session_approval != SessionApproval::Verify
        && vault
            .actions
            .values()
            .any(|action| action.covers(new) && is_proved(action) && !is_narrowed(action))
}
