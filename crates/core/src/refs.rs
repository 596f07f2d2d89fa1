//! The refs that a git push may touch.

mod pattern;

use serde::{Deserialize, Serialize};

use self::pattern::Pattern;
use crate::action::{Action, Target, within_bounds};
use crate::call::Request;
use crate::git::{Push, RefUpdate};
use crate::name::Invalid;
use crate::refusal::Refusal;
use crate::rules::{Reading, Ruling, refuse, unusable};
use crate::text;

const REF_NAME_BYTES: usize = 1024;
/// Gerrit and servers with AGit take a push below these as a request about the branch that follows.
const REVIEW_PREFIXES: [&str; 4] =
    ["refs/for/", "refs/for-review/", "refs/drafts/", "refs/publish/"];
/// The push options that are known to move no branch. Others merge, or make a repository public.
const HARMLESS_OPTIONS: [&str; 7] = [
    "ci.skip",
    "merge_request.create",
    "merge_request.draft",
    "merge_request.target",
    "merge_request.title",
    "title",
    "topic",
];

/// What a call may do to a repository's refs.
pub(crate) enum Effect {
    None,
    Push(Push),
    /// It may move any, for this reason.
    Unknown(&'static str),
    /// It makes or changes a branch or a tag through a forge's API.
    ByApi,
}

type Parsed<'a> = Vec<(&'a str, Pattern)>;

/// Each is `[create|update|delete] PATTERN`, as the owner wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefRules {
    /// When empty, every ref is allowed that isn't denied. Otherwise only these and those of `confirm`.
    #[serde(rename = "allow_ref")]
    pub allow: Vec<String>,
    #[serde(rename = "deny_ref")]
    pub deny: Vec<String>,
    #[serde(rename = "confirm_ref")]
    pub confirm: Vec<String>,
}

impl RefRules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Each list with the name of its flag.
    pub fn lists(&self) -> [(&'static str, &[String]); 3] {
        [("allow-ref", &self.allow), ("deny-ref", &self.deny), ("confirm-ref", &self.confirm)]
    }

    pub(crate) fn check(&self, action: &Action) -> Result<(), Invalid> {
        within_bounds("rules on refs", self.lists().into_iter().flat_map(|it| it.1))?;
        if matches!(action.target, Target::Mcp(_)) && !self.is_empty() {
            return Err(Invalid(
                "rules on refs are for HTTP and SSH actions, which git pushes through; limit an MCP \
                 tool with a condition on its arguments"
                    .into(),
            ));
        }
        self.parsed()?;
        match self.allow.iter().chain(&self.confirm).find(|rule| self.deny.contains(rule)) {
            Some(rule) => Err(Invalid(format!(
                "{} is also a deny-ref rule, and deny wins; remove one of them",
                text::quoted(rule)
            ))),
            None => Ok(()),
        }
    }

    /// In the order of [`Self::lists`].
    fn parsed(&self) -> Result<[Parsed<'_>; 3], Invalid> {
        let [allow, deny, confirm] = self.lists().map(|(flag, rules)| parse(flag, rules));
        Ok([allow?, deny?, confirm?])
    }

    pub(crate) fn ruling(&self, request: &Request) -> Result<Ruling, Refusal> {
        let effect = match request {
            _ if self.is_empty() => Effect::None,
            Request::Http(request) => request.effect_on_refs(),
            Request::Ssh(request) => request.effect_on_refs(),
            _ => Effect::None,
        };
        match effect {
            Effect::None => Ok(Ruling::default()),
            Effect::Push(push) => self.judge(&push),
            Effect::Unknown(why) => self.in_doubt(why),
            Effect::ByApi => Ok(Ruling::default().always_asking(
                "it changes a branch or a tag through the API, where the action's rules on refs \
                 can't see which"
                    .into(),
            )),
        }
    }

    fn judge(&self, push: &Push) -> Result<Ruling, Refusal> {
        let [allow, deny, confirm] = self.parsed().map_err(unusable)?;
        let (mut ruling, mut doubt) = (Ruling::default(), None);
        for update in &push.updates {
            let (verb, name) = (update.verb(), text::quoted(&update.name));
            if update.name.len() > REF_NAME_BYTES || !pattern::is_plain_name(&update.name) {
                doubt.get_or_insert_with(|| format!("{name} is no ref's whole and plain name"));
                continue;
            }
            let folded = pattern::folded(&update.name);
            let fits = |it: &Pattern, reading| it.matches(update, &folded, reading);
            if let Some((rule, _)) = deny.iter().find(|it| fits(&it.1, Reading::Possibly)) {
                let message = format!(
                    "This push would {verb} {name}, which the action's deny-ref rule \"{rule}\" denies."
                );
                return Err(Refusal { rule: Some((*rule).to_owned()), ..refuse(message) });
            }
            let covering = allow.iter().chain(&confirm).map(|it| &it.1);
            let covering: Vec<_> = covering.filter(|it| fits(it, Reading::Surely)).collect();
            if !allow.is_empty() && covering.is_empty() {
                let rules = text::listed(self.allow.iter().map(|rule| format!("\"{rule}\"")));
                return Err(refuse(format!(
                    "This push would {verb} {name}, and the action's allow-ref rules allow only \
                     {rules}."
                )));
            }
            if acts_on_another_ref(update, &folded, &covering) {
                doubt.get_or_insert_with(|| format!("a push to {name} may change another ref"));
            }
            for (rule, _) in confirm.iter().filter(|it| fits(&it.1, Reading::Possibly)) {
                if !ruling.confirm.iter().any(|known| known == rule) {
                    ruling.confirm.push((*rule).to_owned());
                }
            }
        }
        let mut options = push.options.iter().map(|it| it.split('=').next().unwrap_or_default());
        let option = options.find(|name| !HARMLESS_OPTIONS.contains(name)).map(|name| {
            format!("the server may act on the push option {}, as by merging", text::quoted(name))
        });
        doubt.or(option).map_or(Ok(ruling), |why| self.in_doubt(&why))
    }

    /// A call that may touch any ref matches every rule that restricts, and none that allows.
    fn in_doubt(&self, why: &str) -> Result<Ruling, Refusal> {
        let why = format!("action's rules on refs can't tell what this call would move: {why}");
        match self.allow.is_empty() && self.deny.is_empty() {
            true => Ok(Ruling::default().always_asking(format!("the {why}"))),
            false => Err(refuse(format!("The {why}."))),
        }
    }
}

fn parse<'a>(flag: &str, rules: &'a [String]) -> Result<Parsed<'a>, Invalid> {
    let one = |rule: &'a String| match rule.parse::<Pattern>() {
        Ok(pattern) => Ok((rule.as_str(), pattern)),
        Err(why) => Err(Invalid(format!("the {flag} rule {} {why}", text::quoted(rule)))),
    };
    rules.iter().map(one).collect()
}

/// A push for review passes only where a rule spells its prefix, and without Gerrit's `%submit`.
fn acts_on_another_ref(update: &RefUpdate, folded: &str, covering: &[&Pattern]) -> bool {
    REVIEW_PREFIXES.iter().any(|prefix| {
        folded.starts_with(prefix)
            && (update.name.contains('%') || !covering.iter().any(|it| it.spells(prefix)))
    })
}
