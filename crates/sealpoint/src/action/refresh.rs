//! `sp action refresh`: shows how a server's tools differ from the pinned ones, and pins them anew.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::mcp::pin::{self, Pin};
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::tool::LIST_UPSTREAM;
use sealpoint_os::terminal;
use serde_json::{Value, json};

use super::trial::report_refusal;
use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output};

#[derive(clap::Args)]
pub struct Refresh {
    name: ActionName,
    /// Accept the difference without being asked
    #[arg(long)]
    yes: bool,
}

/// What a server offers now, beside what is pinned.
pub struct Offer {
    old: Box<Action>,
    before: Vec<Pin>,
    pins: Vec<Pin>,
    left_out: Vec<(String, &'static str)>,
}

impl Refresh {
    pub fn run(self, cx: &Context) -> Done {
        let owner = Owner::prove(cx, "action refresh")?;
        let offer = Offer::fetch(cx, &owner, super::stored(&owner, &self.name)?)?;
        let (differences, name) = (offer.differences(), &self.name);
        if !cx.json {
            differences.iter().flat_map(Difference::lines).for_each(output::line);
        }
        let asks = !cx.json && !self.yes && !differences.is_empty() && terminal::available();
        let agreed = asks && crate::prompt::agreed("Accept these tools?");
        let ok = differences.is_empty() || self.yes || agreed;
        if ok && !differences.is_empty() {
            offer.accept(cx, &owner)?;
        }
        let said = match (ok, differences.len()) {
            (true, 0) => format!("The tools of {name} are as pinned."),
            (true, count) => format!("Accepted {count} differences in the tools of {name}."),
            (false, _) => {
                "Nothing was accepted, so these tools stay withheld. To accept them, add --yes."
                    .into()
            }
        };
        offer.report_left_out(cx);
        let differences: Vec<_> = differences.iter().map(Difference::json).collect();
        output::done(
            cx,
            &said,
            json!({"ok": ok, "name": name, "differences": differences, "left_out": offer.left_out()}),
        );
        if ok { Ok(()) } else { Err(Failure::silent(1)) }
    }
}

impl Offer {
    /// As [`Self::ask`], where a refusal ends the command.
    pub fn fetch(cx: &Context, owner: &Owner, action: &Action) -> Done<Self> {
        Self::ask(cx, owner, action)?.map_err(|refusal| report_refusal(cx, &refusal))
    }

    /// Asks through the daemon, as a call like any other.
    pub fn ask(cx: &Context, owner: &Owner, action: &Action) -> Done<Result<Self, Refusal>> {
        let Target::Mcp(target) = &action.target else {
            return Err(Failure::usage(format!(
                "{} is no MCP action, and has no tools to pin",
                action.name
            )));
        };
        let listed = link::call(cx, &owner.key, LIST_UPSTREAM, json!({"action": action.name}))?;
        let offered = match listed.map(|mut result| result.remove("tools")) {
            Ok(Some(Value::Array(tools))) => tools,
            Ok(_) => return Err(link::unexpected()),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (pins, left_out) = pin::pin(&action.name, offered, &target.tools);
        Ok(Ok(Self { old: Box::new(action.clone()), before: target.tools.clone(), pins, left_out }))
    }

    /// Whether nothing is pinned yet.
    pub fn is_first(&self) -> bool {
        self.before.is_empty()
    }

    pub fn differs(&self) -> bool {
        !self.differences().is_empty()
    }

    pub fn accept(&self, cx: &Context, owner: &Owner) -> Done {
        let (old, mut new) = (self.old.clone(), self.old.clone());
        if let Target::Mcp(target) = &mut new.target {
            target.tools.clone_from(&self.pins);
        }
        link::change(cx, &owner.key, vec![Change::ReplaceAction { old, new }])
    }

    /// The tools' names as agents see them.
    pub fn names(&self) -> Vec<String> {
        self.pins.iter().map(|pin| format!("{}__{}", self.old.name, pin.name)).collect()
    }

    pub fn left_out(&self) -> Value {
        self.left_out.iter().map(|(tool, reason)| json!({"tool": tool, "reason": reason})).collect()
    }

    pub fn report_left_out(&self, cx: &Context) {
        for (tool, reason) in self.left_out.iter().filter(|_| !cx.json) {
            output::line(format!("Left out {tool}: {reason}."));
        }
    }

    fn differences(&self) -> Vec<Difference<'_>> {
        fn find<'a>(pins: &'a [Pin], tool: &str) -> Option<&'a Value> {
            pins.iter().find(|pin| pin.own_name() == tool).map(|pin| &*pin.definition)
        }
        let gone = self.before.iter().filter(|pin| find(&self.pins, pin.own_name()).is_none());
        let tools = self.pins.iter().chain(gone).map(Pin::own_name);
        let all = tools.map(|tool| Difference {
            tool,
            old: find(&self.before, tool),
            new: find(&self.pins, tool),
        });
        all.filter(|difference| difference.old != difference.new).collect()
    }
}

struct Difference<'a> {
    tool: &'a str,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
}

impl Difference<'_> {
    fn kind(&self) -> &'static str {
        match (self.old, self.new) {
            (None, _) => "new",
            (_, None) => "removed",
            _ => "changed",
        }
    }

    fn json(&self) -> Value {
        json!({"tool": self.tool, "kind": self.kind(), "old": self.old, "new": self.new})
    }

    /// Each field that differs, whole: a description is read by a model as instructions.
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{} {}", self.kind(), self.tool)];
        for (sign, this, other) in
            [('-', self.old.filter(|_| self.new.is_some()), self.new), ('+', self.new, self.old)]
        {
            let fields = this.and_then(Value::as_object).into_iter().flatten();
            let own = fields.filter(|(name, value)| {
                *name != "name" && other.and_then(|o| o.get(name)) != Some(value)
            });
            lines.extend(own.map(|(name, value)| format!("  {sign} {name}: {value}")));
        }
        lines
    }
}
