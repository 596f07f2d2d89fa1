//! `sp action refresh`: shows how a server's tools differ from the pinned ones, and pins them anew.

use sealpoint_client::tools::{Difference, Offer};
use sealpoint_core::action::Action;
use sealpoint_core::name::ActionName;
use sealpoint_os::terminal;
use serde_json::json;

use super::trial::report_refusal;
use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Args)]
pub struct Refresh {
    name: ActionName,
    /// Accept the difference without being asked
    #[arg(long)]
    yes: bool,
}

impl Refresh {
    pub fn run(self, cx: &Context) -> Done {
        let owner = Owner::prove(cx, "action refresh")?;
        let action = super::stored(&owner.vault, &self.name)?;
        let offer = fetch(cx, &owner, action)?;
        let (differences, name) = (offer.differences(), &self.name);
        output::notes(cx, differences.iter().flat_map(Difference::lines));
        let asks = !cx.json && !self.yes && !differences.is_empty() && terminal::available();
        let agreed = asks && crate::prompt::agreed("Accept these tools?");
        let ok = differences.is_empty() || self.yes || agreed;
        if ok && !differences.is_empty() {
            offer.accept(&owner.client)?;
            super::policy::warn_of_dead_rules(&owner, action, &offer.action());
        }
        let said = match (ok, differences.len()) {
            (true, 0) => format!("The tools of {name} are as pinned."),
            (true, 1) => format!("Accepted 1 difference in the tools of {name}."),
            (true, count) => format!("Accepted {count} differences in the tools of {name}."),
            (false, _) => {
                "Nothing was accepted, so these tools stay withheld. To accept them, add --yes."
                    .into()
            }
        };
        report_left_out(cx, &offer);
        let differences: Vec<_> = differences.iter().map(Difference::json).collect();
        let left_out = offer.left_out_json();
        let facts =
            json!({"ok": ok, "name": name, "differences": differences, "left_out": left_out});
        output::done(cx, &said, facts)?;
        if ok { Ok(()) } else { Err(Failure::silent(1)) }
    }
}

/// Asks for the server's tools. A refusal ends the command.
pub fn fetch(cx: &Context, owner: &Owner, action: &Action) -> Done<Offer> {
    Offer::ask(&owner.client, action)?.map_err(|refusal| report_refusal(cx, &refusal))
}

pub fn report_left_out(cx: &Context, offer: &Offer) {
    for (tool, reason) in &offer.left_out {
        output::note(cx, format!("Left out {tool}: {reason}."));
    }
}
