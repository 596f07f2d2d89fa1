//! `sp action test`: one real call by the owner, under the same rules and journal as an agent's.

use sealpoint_client::trial::{self, tool_call};
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::text;
use serde_json::json;

use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Args)]
pub struct Trial {
    name: ActionName,
    /// A path under the action's first base URL, a whole URL, a command, or a tool's name
    what: Option<String>,
    /// POST with a body and GET without, unless given
    #[arg(long)]
    method: Option<String>,
    /// The request's body, the command's standard input, or the tool's arguments
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
}

impl Trial {
    /// Succeeds if the target answers with a status below 400, or the command exits with 0.
    pub fn run(self, cx: &Context) -> Done {
        let Self { name, what, method, body } = self;
        let owner = Owner::prove(cx, "action test")?;
        // Without an action there is no kind of call, so there is nothing to journal.
        if !owner.vault.actions.contains_key(&name) {
            let message = format!("There is no action {}.", text::quoted(name.as_str()));
            return Err(report_refusal(cx, &Refusal::new(Code::UnknownAction, message)));
        }
        let (tool, arguments) = tool_call(&owner.vault, &name, what, method, body)?;
        let result = owner.client.call(&tool, &arguments)?.map_err(|it| report_refusal(cx, &it))?;
        let (heading, fault) = trial::verdict(&tool, &result);
        if cx.json {
            output::json(&output::joined(json!({"ok": fault.is_none()}), result.into()));
        } else {
            output::line(heading);
            trial::lines(&result).into_iter().for_each(output::line);
        }
        fault.map_or(Ok(()), |fault| Err(Failure::refused(fault)))
    }
}

pub fn report_refusal(cx: &Context, Refusal { code, message, executed, .. }: &Refusal) -> Failure {
    if cx.json {
        let error = json!({"code": code, "message": message, "final": true, "executed": executed});
        output::json(&json!({"ok": false, "error": error}));
    }
    let advice = match (code, executed) {
        (_, Executed::Unknown) => " The target may have acted on the call.",
        (Code::VaultLocked | Code::GatewayUnavailable, _) => " Run `sp unlock` and test again.",
        (Code::UnknownAction, _) => " See `sp action list`.",
        (Code::NotAllowed, _) => {
            " See `sp action show`, and name a path or a command that the action allows."
        }
        _ => "",
    };
    refused!("{code}: {message}{advice}")
}
