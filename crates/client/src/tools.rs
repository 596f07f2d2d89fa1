//! The tools that an MCP server offers now, beside those that are pinned.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::mcp::pin::{self, Pin, meaning};
use sealpoint_core::name::Invalid;
use sealpoint_core::op::OpError;
use sealpoint_core::refusal::Refusal;
use sealpoint_core::tool::LIST_UPSTREAM;
use serde_json::{Value, json};

use crate::Client;
use crate::client::other_version;

pub struct Offer {
    old: Box<Action>,
    before: Vec<Pin>,
    pins: Vec<Pin>,
    pub left_out: Vec<(String, &'static str)>,
}

impl Offer {
    /// Asks through the daemon, as a call like any other.
    pub fn ask(client: &Client, action: &Action) -> crate::Result<Result<Self, Refusal>> {
        let Target::Mcp(target) = &action.target else {
            let why = format!("{} is no MCP action, and has no tools to pin", action.name);
            return Err(OpError::invalid(why));
        };
        let listed = client.call(LIST_UPSTREAM, &json!({"action": action.name}))?;
        let offered = match listed.map(|mut result| result.remove("tools")) {
            Ok(Some(Value::Array(tools))) => tools,
            Ok(_) => return Err(other_version()),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (pins, left_out) = pin::pin(&action.name, offered, &target.tools);
        Ok(Ok(Self { old: Box::new(action.clone()), before: target.tools.clone(), pins, left_out }))
    }

    /// Whether nothing is pinned yet.
    pub fn is_first(&self) -> bool {
        self.before.is_empty()
    }

    /// The action with these tools pinned.
    pub fn action(&self) -> Action {
        let mut new = Action::clone(&self.old);
        if let Target::Mcp(target) = &mut new.target {
            target.tools.clone_from(&self.pins);
        }
        new
    }

    /// Fails for a rule that these tools leave without effect.
    pub fn check_rules(&self) -> Result<(), Invalid> {
        let action = self.action();
        action.dead_rules().first().map_or(Ok(()), |dead| Err(dead.refusal(&action)))
    }

    pub fn accept(&self, client: &Client) -> crate::Result<()> {
        let (old, new) = (self.old.clone(), Box::new(self.action()));
        client.change(vec![Change::ReplaceAction { old, new }]).map(drop)
    }

    /// The tools' names as agents see them.
    pub fn names(&self) -> Vec<String> {
        self.pins.iter().map(|pin| format!("{}__{}", self.old.name, pin.name)).collect()
    }

    pub fn left_out_json(&self) -> Value {
        self.left_out.iter().map(|(tool, reason)| json!({"tool": tool, "reason": reason})).collect()
    }

    pub fn differences(&self) -> Vec<Difference<'_>> {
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
        all.filter(|difference| difference.old.map(meaning) != difference.new.map(meaning))
            .collect()
    }
}

pub struct Difference<'a> {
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

    pub fn json(&self) -> Value {
        json!({"tool": self.tool, "kind": self.kind(), "old": self.old, "new": self.new})
    }

    /// Each field whose meaning differs, whole: a description is read by a model as instructions.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{} {}", self.kind(), self.tool)];
        for (sign, this, other) in
            [('-', self.old.filter(|_| self.new.is_some()), self.new), ('+', self.new, self.old)]
        {
            let fields = this.and_then(Value::as_object).into_iter().flatten();
            let [meant, other] = [this, other].map(|it| it.map(meaning).unwrap_or_default());
            let own =
                fields.filter(|(name, _)| *name != "name" && meant.get(name) != other.get(name));
            lines.extend(own.map(|(name, value)| format!("  {sign} {name}: {value}")));
        }
        lines
    }
}
