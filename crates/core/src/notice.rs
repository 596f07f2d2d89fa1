//! What is sent to the `notify-url`.
//!
//! A notice goes to a third party, so none of these types has room for text that an agent chose:
//! no path, argument, program or client name. They hold the owner's names and Sealpoint's own ids.

pub mod schedule;
pub mod url;

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::card::{Card, CardKind};
use crate::id::CardId;
use crate::name::{ActionName, Invalid, ProfileName};
use crate::text;
use crate::time::Time;

/// How many cards one notice describes. It counts the rest.
pub const NOTICE_CARDS: usize = 5;
/// How much of a limit a notice quotes. ntfy makes an attachment of a message over 4 KiB.
pub const NOTICE_LIMIT_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Ntfy,
    Slack,
    Json,
}

crate::display_as_serialized!(Format);

impl FromStr for Format {
    type Err = Invalid;

    fn from_str(word: &str) -> Result<Self, Invalid> {
        match word {
            "ntfy" => Ok(Self::Ntfy),
            "slack" => Ok(Self::Slack),
            "json" => Ok(Self::Json),
            _ => Err(Invalid("notify-format is ntfy, slack or json".into())),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Notice {
    /// `count` new cards wait, of which these are the oldest.
    Cards {
        cards: Vec<WaitingCard>,
        count: usize,
    },
    /// `count` calls were refused for this cause since its last notice.
    Refused {
        cause: Cause,
        frees: Option<Time>,
        count: u64,
    },
    Test,
}

#[derive(Clone, Debug, Serialize)]
pub struct WaitingCard {
    id: CardId,
    kind: CardKind,
    /// `None` for an action that the agent proposes, and so has named.
    action: Option<ActionName>,
    expires: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Limit {
        action: ActionName,
        profile: Option<ProfileName>,
        limit: String,
    },
    /// A call needed a card, and its profile raises none. `action` is a stored one.
    Unattended {
        action: Option<ActionName>,
        profile: ProfileName,
    },
}

/// A notice as a request's headers and body.
pub struct Message {
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
}

impl WaitingCard {
    /// A session's first call may be a proposal too, so the card's kind doesn't settle `is_stored`.
    pub fn of(card: Card, is_stored: impl Fn(&ActionName) -> bool) -> Self {
        let Card { id, kind, action, expires, .. } = card;
        Self { id, kind, action: Some(action).filter(is_stored), expires }
    }

    fn line(&self) -> String {
        let what = match (self.kind, &self.action) {
            (CardKind::Session, Some(action)) => format!("A new session, first for {action},"),
            (CardKind::Session, None) => "A new session".to_owned(),
            (CardKind::Call, Some(action)) => format!("A call on {action}"),
            (CardKind::Call, None) => "A call".to_owned(),
            (CardKind::Credential, _) => "A request for a credential".to_owned(),
        };
        format!("{what} waits until {} (card {}).", readable(self.expires), self.id)
    }
}

impl Notice {
    /// `scrub` takes stored secrets out of what the owner wrote.
    pub fn message(
        mut self,
        format: Format,
        now: Time,
        scrub: impl Fn(String) -> String,
    ) -> Message {
        if let Self::Refused { cause: Cause::Limit { limit, .. }, .. } = &mut self {
            *limit = text::clip(&text::line(&scrub(std::mem::take(limit))), NOTICE_LIMIT_CHARS);
        }
        let (title, text) = (self.title(), self.text());
        let as_json = |body: Value| Message {
            headers: vec![("content-type", "application/json")],
            body: body.to_string(),
        };
        match format {
            Format::Ntfy => {
                let priority = if matches!(self, Self::Cards { .. }) { "high" } else { "default" };
                let plain = ("content-type", "text/plain; charset=utf-8");
                let headers = vec![plain, ("x-title", title), ("x-priority", priority)];
                Message { headers, body: text }
            }
            Format::Slack => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                as_json(json!({
                    "text": format!("{title}\n{text}"),
                    "mrkdwn": false,
                    "unfurl_links": false,
                    "unfurl_media": false,
                }))
            }
            Format::Json => {
                let mut fields = self.fields();
                if let Some(fields) = fields.as_object_mut() {
                    fields.insert("time".into(), json!(now));
                    fields.insert("title".into(), json!(title));
                    fields.insert("text".into(), json!(text));
                }
                as_json(fields)
            }
        }
    }

    fn title(&self) -> &'static str {
        match self {
            Self::Cards { .. } => "Sealpoint needs your approval",
            Self::Refused { cause: Cause::Limit { .. }, .. } => "Sealpoint: a limit was reached",
            Self::Refused { .. } => "Sealpoint refused an unattended agent",
            Self::Test => "Sealpoint: test notice",
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Cards { cards, count } => {
                let mut lines: Vec<_> = cards.iter().map(WaitingCard::line).collect();
                let more = count.saturating_sub(cards.len());
                lines.extend((more > 0).then(|| format!("And {more} more.")));
                lines.push("Answer with sp approvals, or in a console.".into());
                lines.join("\n")
            }
            Self::Refused { cause, frees, count } => {
                let calls = if *count == 1 { "1 call".into() } else { format!("{count} calls") };
                let frees = frees.map(|time| format!(" It frees at {}.", readable(time)));
                let (what, frees) = (cause.refused(&calls), frees.unwrap_or_default());
                format!("{what}{frees} See sp journal summary.")
            }
            Self::Test => "Cards and reached limits will be announced here.".into(),
        }
    }

    fn fields(&self) -> Value {
        match self {
            Self::Cards { cards, count } => {
                json!({"event": "card", "count": count, "cards": cards})
            }
            Self::Refused { cause: Cause::Limit { action, profile, limit }, frees, count } => {
                json!({
                    "event": "limit_reached",
                    "count": count,
                    "action": action,
                    "profile": profile,
                    "limit": limit,
                    "frees": frees,
                })
            }
            Self::Refused { cause: Cause::Unattended { action, profile }, count, .. } => {
                json!({"event": "unattended", "count": count, "action": action, "profile": profile})
            }
            Self::Test => json!({"event": "test"}),
        }
    }
}

impl Cause {
    fn refused(&self, calls: &str) -> String {
        match self {
            Self::Limit { action, profile, limit } => {
                let of = profile.as_ref().map(|name| format!(" of the profile {name}"));
                format!("The limit {limit}{} refused {calls} on {action}.", of.unwrap_or_default())
            }
            Self::Unattended { action, profile } => {
                let on = action.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
                format!("The profile {profile} refused {calls}{on} that needed your approval.")
            }
        }
    }
}

fn readable(time: Time) -> String {
    time.0.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_scrubbed_and_stays_text_in_slack() {
        let limit = "<!channel> & hunter2\n".to_owned();
        let cause = Cause::Limit { action: "api".parse().unwrap(), profile: None, limit };
        let notice = Notice::Refused { cause, frees: None, count: 2 };
        let body = notice.message(Format::Slack, Time::now(), |it| it.replace("hunter2", "x")).body;
        assert!(body.contains("&lt;!channel&gt; &amp; x") && !body.contains('<'), "{body}");
    }
}
