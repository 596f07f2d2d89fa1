//! What an agent gets back, and the long results that are kept for `read_result`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use sealpoint_core::action::Action;
use sealpoint_core::id::{CallId, SessionId};
use sealpoint_core::limits::{KEPT_RESULT_BYTES, OWN_KEPT_RESULT_BYTES};
use sealpoint_core::name::ActionName;
use sealpoint_core::outcome::{Outcome, Page};
use sealpoint_core::profile::Bounds;
use sealpoint_core::rate_limit::LimitState;
use sealpoint_core::redact::Redactor;
use sealpoint_core::refusal::{Code, Executed, Refusal};
use sealpoint_vault::Vault;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

#[derive(Serialize, Deserialize)]
pub struct Answer {
    structured: Map<String, Value>,
    text: String,
    /// An upstream server's result, in place of the two above.
    whole: Option<String>,
    pub truncated: bool,
    /// For the journal.
    pub status: Option<i64>,
    pub executed: Executed,
    pub code: Option<Code>,
}

pub enum Content {
    /// An upstream server's result, as JSON.
    Upstream(String),
    Own {
        text: String,
        fields: Map<String, Value>,
        is_error: bool,
    },
}

impl Answer {
    pub(crate) fn page(id: &CallId, outcome: &Outcome, offset: usize) -> Result<Self, Refusal> {
        let whole = outcome.whole(id);
        let page = if whole.is_some() { Page::default() } else { outcome.page(offset)? };
        let mut structured = Map::with_capacity(page.structured.len() + 1);
        structured.insert("call_id".to_owned(), id.as_str().into());
        structured.extend(page.structured);
        Ok(Self {
            structured,
            text: format!("call_id: {id}\n{}", page.text),
            whole,
            truncated: page.truncated,
            status: outcome.status(),
            executed: Executed::Yes,
            code: None,
        })
    }

    /// The same page as the part that came before `failure`. After a lock, an agent gets nothing.
    pub(crate) fn despite(
        mut self,
        id: &CallId,
        failure: Option<Refusal>,
    ) -> Result<Self, Refusal> {
        let Some(failure) = failure else { return Ok(self) };
        if failure.code == Code::VaultLocked {
            return Err(failure);
        }
        let (error, text) = failure.in_result(id);
        self.structured.insert("error".into(), error);
        let text = format!("{text}\n\nWhat had come by then:\n{}", self.text);
        Ok(Self { text, executed: failure.executed, code: Some(failure.code), ..self })
    }

    /// The same page, as the answer to a call that sent nothing.
    pub(crate) fn again(self) -> Self {
        Self { status: None, executed: Executed::No, ..self }
    }

    pub(crate) fn actions(
        id: &CallId,
        vault: &Vault,
        Bounds { actions: limit, profiles }: &Bounds,
        states: &[LimitState],
        redactor: &Redactor,
    ) -> Self {
        let permitted = |name: &ActionName| limit.as_ref().is_none_or(|limit| limit.contains(name));
        let actions = vault.actions().values().filter(|action| permitted(&action.name));
        let describe = |action: &Action| {
            let mut described = action.describe();
            if !profiles.is_empty() {
                let parts = profiles.iter().map(|profile| profile.describe(action));
                described.insert("profiles".into(), parts.collect());
            }
            let holds = |state: &&LimitState| {
                let has = |name| profiles.iter().any(|profile| &profile.name == name);
                state.action == action.name && state.profile.as_ref().is_none_or(has)
            };
            let left: Vec<_> = states.iter().filter(holds).collect();
            if !left.is_empty() {
                described.insert("limits_left".into(), json!(left));
            }
            scrubbed(described, redactor)
        };
        let actions: Vec<Value> = actions.map(|action| describe(action)).collect();
        let structured =
            Map::from_iter([("call_id".into(), json!(id)), ("actions".into(), actions.into())]);
        let text = json!(structured).to_string();
        Self {
            structured,
            text,
            whole: None,
            truncated: false,
            status: None,
            executed: Executed::No,
            code: None,
        }
    }

    /// For the owner's own call.
    pub(crate) fn into_fields(self) -> Map<String, Value> {
        match self.into_content() {
            Content::Upstream(whole) => serde_json::from_str(&whole).unwrap_or_default(),
            Content::Own { fields, .. } => fields,
        }
    }

    pub fn into_content(self) -> Content {
        let (text, fields, is_error) = (self.text, self.structured, self.code.is_some());
        self.whole.map_or(Content::Own { text, fields, is_error }, Content::Upstream)
    }
}

/// An action without any secret that was typed into it. Its name stays, since calls need that.
fn scrubbed(described: Map<String, Value>, redactor: &Redactor) -> Value {
    let fields = described.into_iter().map(|(name, value)| {
        if name == "name" {
            return (name, value);
        }
        let clean = serde_json::from_slice(&redactor.scrub(value.to_string().into()));
        (name, clean.unwrap_or_default())
    });
    fields.collect()
}

/// The call and the offset that `read_result` asks for.
pub fn wanted(arguments: &str) -> Result<(CallId, usize), Refusal> {
    #[derive(Deserialize)]
    struct Arguments<'a> {
        call_id: CallId,
        #[serde(borrow)]
        offset: Option<&'a RawValue>,
    }
    let wrong = || {
        let message = "read_result takes `call_id`, a string, and `offset`, a count of bytes.";
        Refusal::new(Code::InvalidArguments, message)
    };
    let Arguments { call_id, offset } = serde_json::from_str(arguments).map_err(|_| wrong())?;
    // Models also write numbers as strings, and some clients write them as floats.
    let digits = offset.map_or("0", |offset| offset.get().trim_matches('"').trim_end_matches(".0"));
    Ok((call_id, digits.parse().map_err(|_| wrong())?))
}

/// Each session's, oldest first.
#[derive(Default)]
pub struct Results(HashMap<SessionId, Kept>);

#[derive(Default)]
struct Kept {
    results: VecDeque<(CallId, Arc<Outcome>)>,
    bytes: usize,
}

impl Kept {
    fn drop_oldest(&mut self) {
        self.bytes -= self.results.pop_front().map_or(0, |(_, oldest)| oldest.bytes());
    }
}

impl Results {
    /// Drops this session's oldest results if need be, and then those of whichever keeps the most.
    pub fn keep(&mut self, session: &SessionId, id: &CallId, outcome: Outcome) {
        let own = self.0.entry(session.clone()).or_default();
        own.bytes += outcome.bytes();
        own.results.push_back((id.clone(), Arc::new(outcome)));
        while own.bytes > OWN_KEPT_RESULT_BYTES {
            own.drop_oldest();
        }
        while self.0.values().map(|kept| kept.bytes).sum::<usize>() > KEPT_RESULT_BYTES
            && let Some(largest) = self.0.values_mut().max_by_key(|kept| kept.bytes)
        {
            largest.drop_oldest();
        }
    }

    pub fn find(&self, session: &SessionId, id: &CallId) -> Result<Arc<Outcome>, Refusal> {
        let kept =
            self.0.get(session).and_then(|own| own.results.iter().find(|(call, _)| call == id));
        kept.map(|(.., outcome)| Arc::clone(outcome)).ok_or_else(|| {
            Refusal::new(
                Code::InvalidArguments,
                "No result with that call_id is kept for this session. Only truncated results are \
                 kept, until the vault is locked or newer ones need the room.",
            )
        })
    }

    pub fn forget(&mut self, session: &SessionId) {
        self.0.remove(session);
    }
}
