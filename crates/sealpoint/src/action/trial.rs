//! `sp action test`: one real call by the owner, under the same rules and journal as an agent's.

use sealpoint_core::action::Target;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::text;
use sealpoint_core::tool::{HTTP_REQUEST, LIST_UPSTREAM, SSH_EXEC};
use serde_json::{Map, Value, json};

use crate::{Context, Done, Failure, Owner, output};

/// Enough of a body to recognise an answer or an error; `--json` has more.
const SHOWN_CHARS: usize = 2000;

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
        let (heading, fault) = match tool.as_str() {
            HTTP_REQUEST => status(&result),
            SSH_EXEC => command_end(&result),
            _ => tool_result(&result),
        };
        if cx.json {
            output::json(&output::joined(json!({"ok": fault.is_none()}), result.into()));
        } else {
            output::line(heading);
            for (field, value) in &result {
                let said = match field.as_str() {
                    "body" | "stdout" | "stderr" => value.as_str().unwrap_or_default(),
                    binary if binary.ends_with("_base64") => "[binary data]",
                    _ => continue,
                };
                text::clip(said, SHOWN_CHARS).lines().for_each(output::line);
            }
        }
        fault.map_or(Ok(()), |fault| Err(Failure::refused(fault)))
    }
}

/// The tool and the arguments with which an agent would make this call.
pub fn tool_call(
    vault: &Inventory,
    name: &ActionName,
    what: Option<String>,
    method: Option<String>,
    body: Option<String>,
) -> Done<(String, Value)> {
    Ok(match vault.actions.get(name).map(|action| &action.target) {
        Some(Target::Mcp(target)) => match what {
            None => (LIST_UPSTREAM.to_owned(), json!({"action": name})),
            Some(tool) => {
                let arguments = serde_json::from_str(body.as_deref().unwrap_or("{}"));
                let arguments = arguments.map_err(|why| usage!("--body is not JSON: {why}"))?;
                let is_own = target.tools.iter().any(|pin| pin.own_name() == tool);
                let prefixed = !is_own && tool.starts_with(&format!("{name}__"));
                (if prefixed { tool } else { format!("{name}__{tool}") }, arguments)
            }
        },
        Some(Target::Ssh(_)) => {
            let command = what.as_deref().unwrap_or("true");
            (SSH_EXEC.into(), json!({"action": name, "command": command, "stdin": body}))
        }
        _ => {
            let path = what.as_deref().unwrap_or("/");
            let call = json!({"action": name, "path": path, "method": method, "body": body});
            (HTTP_REQUEST.into(), call)
        }
    })
}

/// A heading for the result, and what is wrong with it.
fn status(result: &Map<String, Value>) -> (String, Option<String>) {
    let status = result.get("status").and_then(Value::as_u64).unwrap_or_default();
    let advice = match status {
        ..=399 => None,
        401 | 403 => Some("check the secret and the action's --auth"),
        404 | 405 => Some("name a path that it serves, as in `sp action test NAME /user`"),
        _ => Some("its answer is above"),
    };
    let fault = advice.map(|advice| format!("the target answered {status}; {advice}"));
    (format!("HTTP {status}"), fault)
}

fn tool_result(result: &Map<String, Value>) -> (String, Option<String>) {
    let said = match result.get("tools").and_then(Value::as_array) {
        Some(tools) => format!("The server answers, and offers {} tools.", tools.len()),
        None => text::clip(&json!(result.get("content")).to_string(), SHOWN_CHARS),
    };
    let failed = result.get("isError") == Some(&true.into());
    (said, failed.then(|| "the tool reported an error".into()))
}

fn command_end(result: &Map<String, Value>) -> (String, Option<String>) {
    let code = result.get("exit_code").and_then(Value::as_u64);
    let heading = match (code, result.get("signal").and_then(Value::as_str)) {
        (Some(code), _) => format!("exit code {code}"),
        (None, Some(signal)) => format!("signal {signal}"),
        (None, None) => "no exit code".to_owned(),
    };
    let error = result.get("error").and_then(|error| error.get("code")?.as_str());
    let fault =
        format!("the login worked, but the command ended with {}", error.unwrap_or(&heading));
    (heading, (code != Some(0) || error.is_some()).then_some(fault))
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
