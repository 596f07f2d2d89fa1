//! What the rules would make of a call. It is planned and judged as a real one is, and then dropped.

use sealpoint_core::call::Call;
use sealpoint_core::name::ProfileName;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::Ruled;
use sealpoint_core::profile::Scope;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::rules::{Checked, Decision};
use sealpoint_core::text::listed;
use sealpoint_vault::Vault;

pub fn check(
    vault: &Vault,
    tool: &str,
    arguments: &str,
    profile: Option<ProfileName>,
) -> Result<Checked, OpError> {
    let scope = Scope::of(Vec::new(), profile);
    super::answers::check_scope(vault, &scope)?;
    let mask = vault.mask();
    let checked = match judge(vault, tool, arguments, scope) {
        Ok(checked) => checked,
        Err(Refusal { code: Code::NotAllowed | Code::TooLarge, rule, message, .. }) => {
            Checked { decision: Decision::Deny, rule, reason: message }
        }
        Err(refusal) => return Err(OpError::invalid(mask.text(&refusal.message))),
    };
    let rule = checked.rule.map(|rule| mask.text(&rule));
    Ok(Checked { decision: checked.decision, rule, reason: mask.text(&checked.reason) })
}

fn judge(vault: &Vault, tool: &str, arguments: &str, scope: Scope) -> Result<Checked, Refusal> {
    let mut call = Call::plan(tool, arguments, vault.actions(), None)?;
    call.profiles = scope.resolve(vault.profiles(), None)?.profiles;
    let ruling = call.ruling()?;
    let secrets: Vec<_> = call.secrets().iter().filter(|name| vault.confirms(name)).collect();
    let (rule, reason) = if let Some(reason) = ruling.confirm_reason {
        (None, format!("You would be asked, because {reason}."))
    } else if !ruling.confirm.is_empty() {
        let rules = listed(ruling.confirm);
        let reason = format!("The rule \"{rules}\" asks you about this call.");
        (Some(rules), reason)
    } else if !secrets.is_empty() {
        (None, format!("You would be asked, as for each use of {}.", listed(secrets)))
    } else {
        let rule = ruling.allowed_by.unwrap_or_default();
        let reason = format!("The action's rule \"{rule}\" allows this call.");
        return Ok(Checked { decision: Decision::Allow, rule: Some(rule), reason });
    };
    if let Some(profile) = call.profiles.iter().find(|profile| profile.unattended) {
        let reason =
            format!("{reason} The profile {} is unattended, so it is refused.", profile.name);
        return Ok(Checked { decision: Decision::Deny, rule, reason });
    }
    // A call that no card can show is refused.
    call.shown()?;
    Ok(Checked { decision: Decision::Confirm, rule, reason })
}
