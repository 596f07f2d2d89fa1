//! Which calls are like a given one, for a grant that is narrower than a whole rule.

use super::{Call, Request};
use crate::condition::{GRANT_INPUT_BYTES, GRANT_STEPS, split};
use crate::grant::Confirmable;
use crate::limits::GRANT_RULE_BYTES;
use crate::mcp;
use crate::rules::Rules;

impl Call {
    /// A rule for this method in this folder, for this program, or for this tool.
    pub fn similar(&self) -> Option<String> {
        let rule = match &self.request {
            Request::Http(request) => {
                let path = Some(request.path.as_str()).filter(|path| !path.contains('*'))?;
                match path.rsplit_once('/')? {
                    // What lies beside these is another kind of call altogether.
                    (folder, _) if folder.is_empty() || request.is_for_git_push() => {
                        format!("{} {path}", request.method)
                    }
                    (folder, _) => format!("{} {folder}/*", request.method),
                }
            }
            Request::Ssh(request) => {
                let program = request.command.split_whitespace().next()?;
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
                program.chars().all(is_plain).then(|| format!("{program} *"))?
            }
            Request::Mcp(mcp::Request::Call { pin, .. }) if !pin.own_name().contains('*') => {
                pin.own_name().to_owned()
            }
            _ => return None,
        };
        Some(rule).filter(|rule| rule.len() <= GRANT_RULE_BYTES && self.is_within(rule))
    }
}

impl Confirmable for Call {
    fn is_within(&self, rule: &str) -> bool {
        let rules = Rules { allow: vec![rule.to_owned()], ..Rules::default() };
        let input = match &self.request {
            Request::Http(it) => {
                it.body.as_ref().map_or(0, Vec::len) + it.query.as_ref().map_or(0, String::len)
            }
            Request::Mcp(mcp::Request::Call { arguments, .. }) => arguments.len(),
            _ => 0,
        };
        let (rule, condition) = split(rule);
        match &self.request {
            _ if condition.is_some() && input > GRANT_INPUT_BYTES => false,
            // As a rule, `DELETE /items/*` also matches `/items/`, which may be all of them.
            Request::Http(request) if rule.ends_with("/*") && request.names_a_folder() => false,
            Request::Http(_) | Request::Ssh(_) | Request::Mcp(mcp::Request::Call { .. }) => {
                self.judged_within(&rules, GRANT_STEPS).is_ok()
            }
            _ => false,
        }
    }
}
