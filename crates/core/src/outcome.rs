//! A call's result, scrubbed of its secrets, and the pages in which an agent reads it.

mod body;
mod http;
mod ssh;
mod tool;

use std::fmt::Write;

use serde_json::{Map, Value};

pub(crate) use self::body::{fitting, json_bytes};
use crate::excerpt::Unredacted;
use crate::id::CallId;
use crate::name::ActionName;
use crate::redact::{Ending, Redactor};
use crate::refusal::{Code, Refusal};
use crate::select::Select;
use crate::transcript::{Recording, Transcript};

/// Making one takes a [`Redactor`], so no result reaches an agent unscrubbed.
#[derive(Debug)]
pub struct Outcome {
    content: Content,
    /// What cut the call short. The content is then what had come by that time.
    pub failure: Option<Refusal>,
    /// What is kept beside the call's row.
    pub recording: Option<Recording>,
}

#[derive(Debug)]
enum Content {
    Http(http::Reply),
    Ssh(ssh::Ran),
    Tool(tool::ToolResult),
    Granted(ActionName),
}

/// One answer's worth of a result. `structured` and `text` carry the same facts.
#[derive(Debug, Default)]
pub struct Page {
    pub structured: Map<String, Value>,
    pub text: String,
    /// Whether a further page follows.
    pub truncated: bool,
}

impl Outcome {
    /// An HTTP reply whose body is already decompressed.
    pub fn http(
        status: u16,
        sent: &::http::HeaderMap,
        body: Vec<u8>,
        ending: Ending,
        redactor: &Redactor,
    ) -> Self {
        Self::of(Content::Http(http::Reply::new(status, sent, body, ending, redactor)))
    }

    pub fn ssh(transcript: Transcript, failure: Option<Refusal>, redactor: &Redactor) -> Self {
        let (ran, recording) = ssh::Ran::new(transcript, failure.is_some(), redactor);
        Self { content: Content::Ssh(ran), failure, recording: Some(recording) }
    }

    /// `result` is an upstream server's, as JSON.
    pub fn tool(result: &str, redactor: &Redactor) -> Result<Self, Refusal> {
        tool::ToolResult::new(result, redactor).map(Content::Tool).map(Self::of)
    }

    /// The owner has made the action that the agent proposed.
    pub fn granted(action: ActionName) -> Self {
        Self::of(Content::Granted(action))
    }

    /// Filters an HTTP reply, which has been redacted by now. The journal still gets all of it.
    pub fn selected(mut self, select: &Select) -> Self {
        if let Content::Http(reply) = &mut self.content {
            reply.select(select);
        }
        self
    }

    fn of(content: Content) -> Self {
        Self { content, failure: None, recording: None }
    }

    /// An upstream server's result, which is passed on whole and not in pages.
    pub fn whole(&self, call: &CallId) -> Option<String> {
        match &self.content {
            Content::Tool(result) => Some(result.json(call)),
            _ => None,
        }
    }

    /// The HTTP status or the exit code.
    pub fn status(&self) -> Option<i64> {
        match &self.content {
            Content::Http(reply) => Some(reply.status.into()),
            Content::Ssh(ran) => ran.exit_code.map(i64::from),
            Content::Tool(_) | Content::Granted(_) => None,
        }
    }

    /// An upstream tool's `isError`.
    pub fn tool_error(&self) -> Option<bool> {
        match &self.content {
            Content::Tool(result) => Some(result.is_error()),
            _ => None,
        }
    }

    /// The signal that ended a command.
    pub fn signal(&self) -> Option<&str> {
        match &self.content {
            Content::Ssh(ran) => ran.signal.as_deref(),
            _ => None,
        }
    }

    /// For the journal. A command's output has its own recording.
    pub fn excerpt(&self) -> Option<Unredacted> {
        match &self.content {
            Content::Http(reply) => {
                let headers = reply.headers.iter().map(|(name, it)| (name.as_str(), it.as_bytes()));
                Some(Unredacted::message(headers, reply.body.bytes(), reply.body.len() as u64))
            }
            Content::Tool(result) => {
                let json = result.content();
                Some(Unredacted::message([], json.as_bytes(), json.len() as u64))
            }
            Content::Ssh(_) | Content::Granted(_) => None,
        }
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        match &self.content {
            Content::Http(reply) => {
                reply.header_bytes() + reply.body.len() + reply.picked().map_or(0, body::Body::len)
            }
            Content::Ssh(ran) => ran.total() + crate::limits::PAGE_BYTES,
            Content::Tool(_) | Content::Granted(_) => 0,
        }
    }

    /// The part that starts `offset` bytes into the body or the output.
    pub fn page(&self, offset: usize) -> Result<Page, Refusal> {
        let total = match &self.content {
            Content::Http(reply) => reply.shown().len(),
            Content::Ssh(ran) => ran.total(),
            Content::Tool(_) | Content::Granted(_) => 0,
        };
        if offset > total {
            let message = format!("The result has only {total} bytes; `offset` is past its end.");
            return Err(Refusal::new(Code::InvalidArguments, message));
        }
        let (mut page, end) = match &self.content {
            Content::Http(reply) => reply.page(offset),
            Content::Ssh(ran) => ran.page(offset),
            Content::Tool(_) => {
                return Err(Refusal::new(Code::InvalidArguments, "That result has no pages."));
            }
            Content::Granted(action) => {
                let structured = Map::from_iter([("action".to_owned(), action.as_str().into())]);
                let text =
                    format!("The user has added the action {action}. Use it with http_request.");
                return Ok(Page { structured, text, truncated: false });
            }
        };
        page.truncated = end < total;
        let incomplete = matches!(&self.content, Content::Http(reply) if reply.incomplete);
        page.structured.insert("truncated".into(), (page.truncated || incomplete).into());
        if incomplete {
            page.structured.insert("incomplete".into(), true.into());
        }
        if page.truncated {
            page.structured.insert("next_offset".into(), end.into());
            page.structured.insert("total_bytes".into(), total.into());
            let advice = match &self.content {
                Content::Http(reply) if offset == 0 => reply.advice(),
                _ => "",
            };
            // Some clients show the model only the structured part.
            if !advice.is_empty() {
                let hint = format!("read_result gives the rest.{advice}");
                page.structured.insert("hint".into(), hint.into());
            }
            let _ = write!(
                page.text,
                "\n\n[Cut at byte {end} of {total}. For more, call read_result with this call's \
                 call_id and offset {end}; do not repeat the call for that.{advice}]"
            );
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;
    use crate::limits::PAGE_BYTES;

    fn joined(body: &[u8], field: &str) -> String {
        let outcome = Outcome::http(
            200,
            &::http::HeaderMap::new(),
            body.into(),
            Ending::Whole,
            &Redactor::new([]),
        );
        let (mut whole, mut offset) = (String::new(), 0);
        loop {
            let page = outcome.page(offset).unwrap();
            assert!(page.structured[field].to_string().len() <= PAGE_BYTES + 2);
            whole += page.structured[field].as_str().unwrap();
            if !page.truncated {
                assert!(outcome.page(body.len() + 1).is_err());
                return whole;
            }
            offset = page.structured["next_offset"].as_u64().unwrap() as usize;
        }
    }

    #[test]
    fn pages_of_text_join_to_the_body_and_split_no_character() {
        let body = "é\u{1}🙂\"x".repeat(20_000);
        assert_eq!(joined(body.as_bytes(), "body"), body);
    }

    #[test]
    fn pages_of_base64_join_to_the_body() {
        let body: Vec<u8> = (0..=255).cycle().take(100_001).collect();
        assert_eq!(STANDARD.decode(joined(&body, "body_base64")).unwrap(), body);
    }
}
