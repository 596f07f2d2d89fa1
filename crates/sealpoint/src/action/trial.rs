//! `sp action test`: one real call by the owner, under the same rules and journal as an agent's.

use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_core::text;
use sealpoint_core::tool::HTTP_REQUEST;
use serde_json::{Map, Value, json};

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output};

/// Enough of a body to recognise an answer or an error; `--json` has more.
const SHOWN_CHARS: usize = 2000;

#[derive(clap::Args)]
pub struct Trial {
    name: ActionName,
    /// A path under the action's first base URL, or a whole URL
    #[arg(default_value = "/")]
    path: String,
    /// POST with a body and GET without, unless given
    #[arg(long)]
    method: Option<String>,
    /// The request's body
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
}

impl Trial {
    /// Holds if the target answers with a status below 400.
    pub fn run(self, cx: &Context) -> Done {
        let Self { name, path, method, body } = self;
        let owner = Owner::prove(cx, "action test")?;
        let arguments = json!({"action": name, "path": path, "method": method, "body": body});
        let result = match link::call(cx, &owner.key, HTTP_REQUEST, arguments)? {
            Ok(result) => result,
            Err(refusal) => return Err(report_refusal(cx, &refusal)),
        };
        let status = result.get("status").and_then(Value::as_u64).unwrap_or_default();
        let holds = status < 400;
        if cx.json {
            let verdict = ("ok".to_owned(), holds.into());
            output::json(&[verdict].into_iter().chain(result).collect::<Map<_, _>>());
        } else {
            output::line(format!("HTTP {status}"));
            let body = result.get("body").and_then(Value::as_str).unwrap_or("[a binary body]");
            text::clip(body, SHOWN_CHARS).lines().for_each(output::line);
        }
        let advice = match status {
            _ if holds => return Ok(()),
            401 | 403 => "check the secret and the action's --auth",
            404 | 405 => "name a path that it serves, as in `sp action test NAME /user`",
            _ => "its answer is above",
        };
        Err(Failure::refused(format!("the target answered {status}; {advice}")))
    }
}

fn report_refusal(cx: &Context, Refusal { code, message, executed }: &Refusal) -> Failure {
    if cx.json {
        let error = json!({"code": code, "message": message, "final": true, "executed": executed});
        output::json(&json!({"ok": false, "error": error}));
    }
    let advice = match (code, executed) {
        (_, Executed::Unknown) => " The target may have acted on the call.",
        (Code::VaultLocked | Code::GatewayUnavailable, _) => " Run `sp unlock` and test again.",
        (Code::UnknownAction, _) => " See `sp action list`.",
        (Code::NotAllowed, _) => " See `sp action show`, and name a path that the action allows.",
        _ => "",
    };
    Failure::refused(format!("{code}: {message}{advice}"))
}
