//! `sp rules`: what an action's rules would decide.

use sealpoint_client::trial::tool_call;
use sealpoint_core::action::Target;
use sealpoint_core::name::ActionName;
use sealpoint_core::rules::{Checked, Decision};
use serde_json::json;

use crate::action::stored;
use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Subcommand)]
pub enum RulesCommand {
    /// Say whether a call would be allowed, confirmed or denied, and by which rule; sends nothing
    Check(Check),
}

#[derive(clap::Args)]
pub struct Check {
    action: ActionName,
    /// A path under the action's first base URL, a whole URL, a command, or a tool's name
    what: String,
    /// POST with a body and GET without, unless given here or before the path
    #[arg(long)]
    method: Option<String>,
    /// The request's body, the command's standard input, or the tool's arguments
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
}

impl RulesCommand {
    pub fn run(self, cx: &Context) -> Done {
        let Self::Check(check) = self;
        let checked = check.ask(cx).map_err(Failure::could_not_run)?;
        let line = format!("{}: {}", checked.decision, checked.reason);
        output::report(cx, json!(checked), [line])?;
        if checked.decision == Decision::Deny { Err(Failure::silent(1)) } else { Ok(()) }
    }
}

impl Check {
    fn ask(self, cx: &Context) -> Done<Checked> {
        let Self { action, mut what, mut method, body } = self;
        let owner = Owner::prove(cx, "rules check")?;
        if !matches!(stored(&owner.vault, &action)?.target, Target::Http(_)) {
            if method.is_some() {
                return Err(usage!("--method is for an HTTP action; leave it out"));
            }
        } else if let Some((first, rest)) = what.split_once(' ')
            && first.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        {
            // Cards, the journal and rules all write a call as `METHOD PATH`.
            if method.replace(first.to_owned()).is_some() {
                return Err(usage!("give the method once: before the path, or with --method"));
            }
            what = rest.trim().to_owned();
        }
        let (tool, arguments) = tool_call(&owner.vault, &action, Some(what), method, body)?;
        Ok(owner.client.check(tool, &arguments)?)
    }
}
