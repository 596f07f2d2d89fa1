//! An upstream server's result as an object, redacted and with the call's id in its `_meta`.

use serde_json::json;

use crate::arguments::{Json, compact};
use crate::id::CallId;
use crate::redact::Redactor;
use crate::refusal::{Code, Executed, Refusal};

/// The members of the result, each as JSON on one line.
#[derive(Debug)]
pub struct ToolResult {
    members: Vec<String>,
    meta: Vec<String>,
}

impl ToolResult {
    pub fn new(result: &str, redactor: &Redactor) -> Result<Self, Refusal> {
        let withheld = |why: &str| {
            Refusal::new(Code::TargetFailed, format!("The server's result is withheld: {why}."))
                .executed(Executed::Yes)
        };
        let scrubbed =
            String::from_utf8(redactor.scrub_result(compact(result))).unwrap_or_default();
        let given = match Json::read(&scrubbed) {
            Ok(Json::Object(given)) => given,
            // Each client is given its content in blocks that it takes.
            Ok(_) if !scrubbed.is_empty() => vec![("content".to_owned(), scrubbed.as_str())],
            _ => return Err(withheld("it can't be read, or not without the secret in it")),
        };
        let member = |(name, value): (String, &str)| format!("{}:{value}", json!(name));
        let (mut members, mut meta) = (Vec::new(), Vec::new());
        for (name, value) in given {
            match name.as_str() {
                "resultType" if matches!(value, r#""complete""# | "null") => {}
                "resultType" => {
                    let why = "it asks for further input, which Sealpoint doesn't forward";
                    return Err(withheld(why).executed(Executed::Unknown));
                }
                "isError" if value == "null" => {}
                "isError" => {
                    let is_error = !matches!(value.trim_matches('"'), "false" | "False" | "0" | "");
                    members.push(format!(r#""isError":{is_error}"#));
                }
                "_meta" => {
                    let Ok(Json::Object(fields)) = Json::read(value) else { continue };
                    // The protocol's own fields describe the upstream, and the client talks to us.
                    let own = |name: &str| {
                        name.starts_with("io.modelcontextprotocol/")
                            || name.starts_with("sealpoint/")
                    };
                    meta = fields.into_iter().filter(|(name, _)| !own(name)).map(member).collect();
                }
                _ => members.push(member((name, value))),
            }
        }
        Ok(Self { members, meta })
    }

    pub fn is_error(&self) -> bool {
        self.members.iter().any(|member| member == r#""isError":true"#)
    }

    /// Without its `_meta`.
    pub fn content(&self) -> String {
        format!("{{{}}}", self.members.join(","))
    }

    pub fn json(&self, call: &CallId) -> String {
        let before = |members: &[String]| members.iter().flat_map(|m| [m, ","]).collect::<String>();
        let (members, meta) = (before(&self.members), before(&self.meta));
        format!(r#"{{{members}"_meta":{{{meta}"sealpoint/call_id":{}}}}}"#, json!(call))
    }
}
