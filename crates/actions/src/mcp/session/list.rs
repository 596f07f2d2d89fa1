//! A server's tools, gathered from pages whose cursors can't be trusted to end.

use std::collections::BTreeMap;

use sealpoint_core::limits::{MIB, TOOL_LIST_BYTES, TOOLS};
use sealpoint_core::mcp::pin::{meaning, own_name};
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Refusal};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Session;
use crate::mcp::rpc::{self, Failure};
use crate::refusal::failed;
use crate::senders::Job;

/// Pages of one list, with or without tools.
const TOOL_PAGES: usize = 1024;
/// The cursor that is a page's to some servers, and to others the end of the list.
const EMPTY_CURSOR: &str = r#""cursor":"""#;

#[derive(Default)]
struct List {
    tools: Vec<Value>,
    bytes: usize,
    /// Each as the member of a request.
    cursors: Vec<String>,
    /// Set if a page holds a secret that is a plain word. The whole list decides where that stays.
    unfinished: Option<Redactor>,
}

impl Session {
    /// What the server offers now, over all pages. It is scrubbed, since a pinned definition is public.
    pub async fn tools(&self, job: &Job<'_>) -> Result<Vec<Value>, Refusal> {
        let (mut list, mut cursor) = (List::default(), String::new());
        for _ in 0..TOOL_PAGES {
            let reply = self.control(job, self.request("tools/list", &cursor)).await?;
            if cursor == EMPTY_CURSOR && matches!(reply.response, Some(Err(Failure::Error(_)))) {
                return Ok(list.finish());
            }
            let (page, redactor) = reply.result("tools/list")?;
            match list.add(page.get(), redactor)? {
                Some(next) => cursor = next,
                None => return Ok(list.finish()),
            }
        }
        Err(failed(format!(
            "The server's list of tools still has a cursor after {TOOL_PAGES} pages."
        )))
    }
}

impl List {
    /// Returns the cursor to ask with next.
    fn add(&mut self, page: &str, redactor: Redactor) -> Result<Option<String>, Refusal> {
        if page.len() > TOOL_LIST_BYTES {
            return Err(too_many());
        }
        let (clean, has_word) = redactor.scrub_but_plain_words(page.into());
        self.unfinished = has_word.then_some(redactor).or(self.unfinished.take());
        let mut listed = tools_of(&clean)?;
        let next = cursor_of(page);

        let earlier = |tool: &Value| self.tools.iter().find(|it| own_name(it) == own_name(tool));
        let has_new_name = listed.iter().any(|tool| earlier(tool).is_none());
        let count = listed.len();
        listed.retain(|tool| earlier(tool).is_none_or(|it| meaning(it) != meaning(tool)));
        // A server that ignores the cursor, or comes round to an earlier one, has said everything.
        let is_repeated = next.as_ref().is_some_and(|next| self.cursors.contains(next));
        if is_repeated && !has_new_name || count > 0 && listed.is_empty() {
            return Ok(None);
        }
        self.bytes += page.len();
        self.tools.extend(listed);
        if self.tools.len() > TOOLS || self.bytes > TOOL_LIST_BYTES {
            return Err(too_many());
        }
        self.cursors.extend(next.clone());
        Ok(next)
    }

    fn finish(mut self) -> Vec<Value> {
        if let Some(redactor) = self.unfinished {
            redactor.scrub_plain_words(&mut self.tools);
        }
        self.tools
    }
}

fn tools_of(page: &[u8]) -> Result<Vec<Value>, Refusal> {
    let unreadable =
        |why: &str| failed(format!("The server's list of tools can't be read: {why}."));
    let read = serde_json::from_slice(page).or_else(|_| serde_json::from_str(&rpc::mended(page)));
    let mut page: Value = read.map_err(|why| unreadable(&why.to_string()))?;
    match page.get_mut("tools").map(Value::take) {
        Some(Value::Array(tools)) if tools.len() > TOOLS => Err(too_many()),
        Some(Value::Array(tools)) => Ok(tools),
        // Go writes an empty list so.
        Some(Value::Null) => Ok(Vec::new()),
        _ => Err(unreadable("its result has no array named tools")),
    }
}

/// It is taken from the page as the server wrote it, and goes only back to the server.
fn cursor_of(page: &str) -> Option<String> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(page).ok()?;
    let next = members.get("nextCursor")?.get();
    let is_cursor = next.starts_with(|c: char| c == '"' || c.is_ascii_digit());
    is_cursor.then(|| format!(r#""cursor":{next}"#))
}

fn too_many() -> Refusal {
    let most = TOOL_LIST_BYTES / MIB;
    Refusal::new(Code::TooLarge, format!("The server lists more than {TOOLS} tools or {most} MiB."))
}
