//! From a call's row back to arguments that can be planned and judged. Nothing here can send them.

use sealpoint_audit::recordings::Recordings;
use sealpoint_core::action::{Action, Actions, Target};
use sealpoint_core::call::Call;
use sealpoint_core::excerpt::{Excerpt, Part};
use sealpoint_core::git::{self, Push};
use sealpoint_core::http::HttpTarget;
use sealpoint_core::limits::{EXCERPT_BYTES, ROW_EXCERPT_BYTES};
use sealpoint_core::name::ActionName;
use sealpoint_core::record::CallRecord;
use sealpoint_core::redact::MARKER;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::stream::{PROXY_REQUEST, Rest, SSH_STREAM};
use sealpoint_core::tool::{HTTP_REQUEST, SSH_EXEC};
use serde_json::{Map, Value, json};

use super::missing::Missing;

/// How the target of the first call of a push over SSH ends.
const LISTS_REFS: &str = " (only lists refs)";

pub struct Rebuilt {
    tool: String,
    /// The arguments, once for each way in which the row can be read.
    readings: Vec<String>,
    action: Option<String>,
    pub missing: Missing,
    /// Its text was too long to be kept, and so may be for a card.
    pub is_long: bool,
}

/// What the journal has of a request.
struct Kept {
    excerpt: Excerpt,
    /// Only a row's share of it is left.
    is_shortened: bool,
}

impl Kept {
    fn of(row: &CallRecord, recordings: &Recordings) -> Option<Self> {
        let request = row.request.as_deref()?;
        let name = Part::Request.of(&row.call_id);
        let whole = request.recording.as_ref().and_then(|seal| recordings.open(&name, seal).ok());
        let is_shortened = whole.is_none() && request.start.omitted_bytes > 0;
        Some(Self { excerpt: whole.unwrap_or_else(|| request.start.clone()), is_shortened })
    }

    /// Whether `text` may have been cut to its `share` of the row.
    fn may_be_cut(&self, text: &str, share: usize) -> bool {
        self.is_shortened && json!(text).to_string().len() > share * 3 / 4
    }

    fn has_whole(&self, text: &str) -> bool {
        self.excerpt.omitted_bytes == 0 && !self.excerpt.streamed && !text.contains(MARKER)
    }

    fn push(&self) -> Option<Push> {
        let body = &self.excerpt.body;
        let push = Push::read(body.as_bytes()).filter(|_| !body.contains(MARKER))?;
        (push.has_pack || self.excerpt.omitted_bytes == 0).then_some(push)
    }
}

impl Rebuilt {
    /// `then` stands for the actions on which it was called, and `now` are those that will judge it.
    /// `None` if the row doesn't even tell where the call went.
    pub fn of(
        row: &CallRecord,
        recordings: &Recordings,
        then: &Actions,
        now: &Actions,
    ) -> Option<Self> {
        let kept = Kept::of(row, recordings);
        let long = |text: &String| text.len() + 4 > EXCERPT_BYTES;
        let is_long = kept.as_ref().is_some_and(|Kept { excerpt, is_shortened }| {
            let is_pruned = *is_shortened
                && excerpt.body.len() + excerpt.arguments.len() > ROW_EXCERPT_BYTES / 4;
            let is_large = excerpt.omitted_bytes.saturating_add(ROW_EXCERPT_BYTES as u64)
                > EXCERPT_BYTES as u64;
            long(&excerpt.body) || long(&excerpt.arguments) || (is_pruned && is_large)
        });
        let (tool, action) = (row.tool.clone(), row.action.clone());
        let mut rebuilt =
            Self { tool, readings: Vec::new(), action, missing: Missing::default(), is_long };
        let new = row.action.as_deref().and_then(|name| now.get(name)).map(AsRef::as_ref);
        let old = row.action.as_deref().and_then(|name| then.get(name)).map(AsRef::as_ref).or(new);
        match row.tool.as_str() {
            HTTP_REQUEST | PROXY_REQUEST => {
                rebuilt.http(
                    row,
                    kept.as_ref(),
                    old.and_then(Action::http),
                    new.and_then(Action::http),
                )?;
            }
            SSH_EXEC | SSH_STREAM => rebuilt.ssh(row, kept.as_ref(), old)?,
            _ => {
                let whole = kept.filter(|it| it.has_whole(&it.excerpt.arguments));
                rebuilt.missing.body = whole.is_none();
                rebuilt.readings.push(whole.map_or_else(|| "{}".into(), |it| it.excerpt.arguments));
            }
        }
        Some(rebuilt)
    }

    /// Plans each reading as the engine would, for a session with these `only` actions.
    pub fn plan(
        &self,
        actions: &Actions,
        only: Option<&[ActionName]>,
    ) -> Vec<Result<Call, Refusal>> {
        let is_streamed = matches!(self.tool.as_str(), PROXY_REQUEST | SSH_STREAM);
        // The placeholder or the user by which it chose its action is not kept.
        let own = self.action.as_deref().and_then(|name| actions.get(name)).filter(|_| is_streamed);
        let own: Option<Vec<_>> = own.map(|action| {
            let is_permitted = only.is_none_or(|only| only.contains(&action.name));
            is_permitted.then(|| action.name.clone()).into_iter().collect()
        });
        let plan = if is_streamed { Call::plan_streamed } else { Call::plan };
        self.readings
            .iter()
            .map(|it| plan(&self.tool, it, actions, own.as_deref().or(only)))
            .collect()
    }

    fn http(
        &mut self,
        row: &CallRecord,
        kept: Option<&Kept>,
        old: Option<&HttpTarget>,
        new: Option<&HttpTarget>,
    ) -> Option<()> {
        let (method, place) = row.target.as_deref()?.split_once(' ')?;
        let is_cut = |it: &&Kept| it.may_be_cut(&it.excerpt.url, ROW_EXCERPT_BYTES / 2);
        let url = kept
            .filter(|it| !is_cut(it) && !it.excerpt.url.is_empty())
            .map(|it| it.excerpt.url.as_str());
        let (url, query) = url.map(|url| url.split_once('?').unwrap_or((url, ""))).unzip();
        let query = query.filter(|query| !query.contains(MARKER));
        let mut places = url.map_or_else(|| places(row, place, old), |url| vec![url.to_owned()]);
        // The agent may have given a path, which follows the action's first base URL when that moves.
        if let (Some(old), Some(new)) =
            (old.and_then(|it| it.urls.first()), new.and_then(|it| it.urls.first()))
            && old != new
            && self.tool == HTTP_REQUEST
        {
            let base = old.to_string();
            let paths: Vec<_> =
                places.iter().filter_map(|it| it.strip_prefix(&base)).map(str::to_owned).collect();
            places.extend(
                paths.into_iter().map(|path| if path.is_empty() { "/".into() } else { path }),
            );
        }

        let excerpt = kept.map(|it| &it.excerpt);
        let head = kept.filter(|it| !it.may_be_cut(&it.excerpt.headers, ROW_EXCERPT_BYTES / 4));
        let head = head.map(|it| it.excerpt.headers.as_str());
        let whole = kept.filter(|it| head.is_some() && it.has_whole(&it.excerpt.body));
        let body = whole.or(kept.filter(|it| head.is_some() && it.push().is_some()));
        let may_push = method == "POST" && place.to_lowercase().contains("receive-pack");
        let target = places.iter().any(|place| is_partial(place));
        self.missing = Missing {
            target,
            query: query.is_none() || target,
            headers: head
                .is_none_or(|it| it.contains([char::REPLACEMENT_CHARACTER]) || it.contains(MARKER)),
            body: whole.is_none(),
            refs: target || (may_push && body.is_none()),
        };
        if target {
            // Any path will do for the rules that hold for all, as long as the base URLs are the same.
            (was_planned(row) && old.map(|it| &it.urls) == new.map(|it| &it.urls)).then_some(())?;
            self.tool = HTTP_REQUEST.into();
            self.readings
                .push(json!({"action": self.action, "method": method, "path": "/"}).to_string());
            return Some(());
        }

        let fields: Vec<_> =
            head.unwrap_or_default().lines().filter_map(|it| it.split_once(": ")).collect();
        let query =
            query.filter(|it| !it.is_empty()).map(|it| format!("?{it}")).unwrap_or_default();
        let body = body.map(|it| it.excerpt.body.as_str()).filter(|it| !it.is_empty());
        for place in places {
            let path = format!("{place}{query}");
            if self.tool == HTTP_REQUEST {
                let headers: Map<_, _> =
                    fields.iter().map(|(name, it)| ((*name).to_owned(), json!(it))).collect();
                let call = json!({
                    "action": self.action, "method": method, "path": path, "headers": headers, "body": body,
                });
                self.readings.push(call.to_string());
                continue;
            }
            let request = json!({"method": method, "path": path, "body": body});
            for rest in rests(method, excerpt) {
                self.readings
                    .push(json!({"request": request, "fields": fields, "rest": rest}).to_string());
            }
        }
        Some(())
    }

    fn ssh(&mut self, row: &CallRecord, kept: Option<&Kept>, old: Option<&Action>) -> Option<()> {
        let target = row.target.as_deref()?;
        let is_streamed = self.tool == SSH_STREAM;
        // The target of a push has its refs after the command.
        let is_labelled = is_streamed && git::is_push_command(target);
        let bare = target.split_once(" (").filter(|_| is_labelled).map_or(target, |it| it.0);
        let command =
            kept.filter(|it| !it.may_be_cut(&it.excerpt.command, ROW_EXCERPT_BYTES * 3 / 4));
        let command = command.map_or(bare, |it| it.excerpt.command.as_str());
        let only_lists = is_labelled && target.ends_with(LISTS_REFS);
        let stdin = kept
            .filter(|it| !only_lists && (it.has_whole(&it.excerpt.body) || it.push().is_some()));
        self.missing.target = is_partial(command);
        self.missing.refs = self.missing.target
            || (git::is_push_command(command) && stdin.is_none() && !only_lists);
        let command = if self.missing.target { "true" } else { command };
        let stdin = stdin.map(|it| &it.excerpt.body);
        let call: Value = match (is_streamed, old.map(|it| &it.target)) {
            (false, _) => json!({"action": self.action, "command": command, "stdin": stdin}),
            (true, Some(Target::Ssh(old))) => json!({
                "to": old.to.to_string(), "user_is_named": false,
                "request": {"command": command, "stdin": stdin},
            }),
            (true, _) => return None,
        };
        self.readings.push(call.to_string());
        Some(())
    }
}

fn is_partial(text: &str) -> bool {
    text.ends_with('…') || text.contains(MARKER)
}

/// Whether it surely got as far as the rules.
fn was_planned(row: &CallRecord) -> bool {
    let names_rules = |reason: &String| {
        !reason.starts_with("This session")
            && (reason.contains("rule") || reason.contains("profile"))
    };
    !matches!(row.code, Some(Code::NotAllowed | Code::UnknownAction))
        || row.rule.is_some()
        || row.reason.as_ref().is_some_and(names_rules)
}

/// What the path or URL in a target may stand for. That of a planned call counts from its host, and
/// any other is as the agent wrote it.
fn places(row: &CallRecord, place: &str, action: Option<&HttpTarget>) -> Vec<String> {
    let planned = place.split(' ').next().unwrap_or_default();
    let planned = match action.and_then(|it| it.urls.first()?.origin()) {
        Some(origin) if planned.starts_with('/') => format!("{origin}{planned}"),
        _ => planned.to_owned(),
    };
    let may_be_written = !was_planned(row) && (row.tool == HTTP_REQUEST || !place.starts_with('/'));
    [planned].into_iter().chain(may_be_written.then(|| place.to_owned())).collect()
}

/// What may have followed the part of a proxied request that the rules saw.
fn rests(method: &str, excerpt: Option<&Excerpt>) -> Vec<Rest> {
    match excerpt {
        Some(it) if it.streamed && method == "GET" => vec![Rest::Messages],
        Some(it) if it.streamed => vec![Rest::Body(None)],
        Some(it) if it.omitted_bytes > 0 => {
            let length = it.omitted_bytes.saturating_add(it.body.len() as u64);
            vec![Rest::Nothing, Rest::Body(Some(length))]
        }
        _ => vec![Rest::Nothing],
    }
}
