//! The call with which the owner tests an action, and what to make of its result.

use sealpoint_core::action::Target;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::ActionName;
use sealpoint_core::op::OpError;
use sealpoint_core::text;
use sealpoint_core::tool::{HTTP_REQUEST, LIST_UPSTREAM, SSH_EXEC};
use serde_json::{Map, Value, json};

use crate::Result;

/// Enough of a body to recognise an answer or an error.
const SHOWN_CHARS: usize = 2000;

/// The tool and the arguments with which an agent would make this call.
pub fn tool_call(
    vault: &Inventory,
    name: &ActionName,
    what: Option<String>,
    method: Option<String>,
    body: Option<String>,
) -> Result<(String, Value)> {
    Ok(match vault.actions.get(name).map(|action| &action.target) {
        Some(Target::Mcp(target)) => match what {
            None => (LIST_UPSTREAM.to_owned(), json!({"action": name})),
            Some(tool) => {
                let arguments = serde_json::from_str(body.as_deref().unwrap_or("{}"));
                let arguments = arguments
                    .map_err(|why| OpError::invalid(format!("--body is not JSON: {why}")))?;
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

/// A heading for the result of a call to `tool`, and what is wrong with it.
pub fn verdict(tool: &str, result: &Map<String, Value>) -> (String, Option<String>) {
    match tool {
        HTTP_REQUEST => status(result),
        SSH_EXEC => command_end(result),
        _ => tool_result(result),
    }
}

/// The first lines of its body or its output.
pub fn lines(result: &Map<String, Value>) -> Vec<String> {
    let mut lines = Vec::from_iter(redirect(result));
    for (field, value) in result {
        let said = match field.as_str() {
            "body" | "stdout" | "stderr" => value.as_str().unwrap_or_default(),
            binary if binary.ends_with("_base64") => "[binary data]",
            _ => continue,
        };
        lines.extend(text::clip(said, SHOWN_CHARS).lines().map(str::to_owned));
    }
    lines
}

/// A redirect shows that the target answers, so it is no fault. Following it would be a second call.
fn redirect(result: &Map<String, Value>) -> Option<String> {
    result.get("status")?.as_u64().filter(|status| (300..400).contains(status))?;
    let place = text::clip(result.get("headers")?.get("location")?.as_str()?, SHOWN_CHARS);
    Some(format!("It redirects to {place}. Sealpoint follows no redirect; the agent or tool can."))
}

fn status(result: &Map<String, Value>) -> (String, Option<String>) {
    let status = result.get("status").and_then(Value::as_u64).unwrap_or_default();
    let advice = match status {
        ..=399 => None,
        401 | 403 => Some("check the secret, and how the action sends it"),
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
