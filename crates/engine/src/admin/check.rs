//! What the rules would make of a call. It is planned and judged as a real one is, and then dropped.

use sealpoint_core::call::Call;
use sealpoint_core::op::OpError;
use sealpoint_core::permit::Ruled;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::rules::{Checked, Decision};
use sealpoint_core::text::listed;
use sealpoint_vault::Vault;

pub fn check(vault: &Vault, tool: &str, arguments: &str) -> Result<Checked, OpError> {
    let mask = vault.mask();
    let checked = match judge(vault, tool, arguments) {
        Ok(checked) => checked,
        Err(Refusal { code: Code::NotAllowed | Code::TooLarge, rule, message, .. }) => {
            Checked { decision: Decision::Deny, rule, reason: message }
        }
        Err(refusal) => return Err(OpError::invalid(mask.text(&refusal.message))),
    };
    let rule = checked.rule.map(|rule| mask.text(&rule));
    Ok(Checked { decision: checked.decision, rule, reason: mask.text(&checked.reason) })
}

fn judge(vault: &Vault, tool: &str, arguments: &str) -> Result<Checked, Refusal> {
    let call = Call::plan(tool, arguments, vault.actions(), None)?;
    let ruling = call.ruling()?;
    let secrets: Vec<_> = call.secrets().iter().filter(|name| vault.confirms(name)).collect();
    let (rule, reason) = if let Some(reason) = ruling.confirm_reason {
        (None, format!("You would be asked, because {reason}."))
    } else if !ruling.confirm.is_empty() {
        let rules = listed(ruling.confirm);
        let reason = format!("The action's rule \"{rules}\" asks you about this call.");
        (Some(rules), reason)
    } else if !secrets.is_empty() {
        (None, format!("You would be asked, as for each use of {}.", listed(secrets)))
    } else {
        let rule = ruling.allowed_by.unwrap_or_default();
        let reason = format!("The action's rule \"{rule}\" allows this call.");
        return Ok(Checked { decision: Decision::Allow, rule: Some(rule), reason });
    };
    // A call that no card can show is refused.
    call.shown()?;
    Ok(Checked { decision: Decision::Confirm, rule, reason })
}
