//! Lists of rules in no order, in which a denial beats a question and that beats an allowance.

use super::edit::Edit;
use super::settings::Settings;
use super::{Carry, Effect, Tool, keys, texts};
use crate::ENTRY;

/// How a client names a server's tool in a rule.
pub struct Naming {
    pub spell: fn(server: &str, tool: &str) -> String,
    pub matches: fn(rule: &str, effect: Effect, server: &str, tool: &str) -> bool,
    /// Whether `*` may stand for a part of a tool's name.
    pub has_patterns: bool,
    /// The list that makes it ask, if there is one.
    pub asks: Option<&'static [&'static str]>,
}

pub struct List<'a> {
    pub file: &'a Settings,
    pub place: Vec<String>,
    pub effect: Effect,
}

/// Each of `places` in each of `files`.
pub fn lists<'a>(files: &'a [Settings], places: &[(&[&str], Effect)]) -> Vec<List<'a>> {
    let mut lists = Vec::new();
    for file in files {
        let list = |(place, effect): &(&[&str], Effect)| List {
            file,
            place: keys(place),
            effect: *effect,
        };
        lists.extend(places.iter().map(list));
    }
    lists
}

impl List<'_> {
    fn rules(&self) -> Vec<&str> {
        texts(self.file.at(&self.place))
    }

    pub fn rule_for(&self, naming: &Naming, server: &str, tool: &str) -> Option<&str> {
        self.rules().into_iter().find(|rule| (naming.matches)(rule, self.effect, server, tool))
    }

    /// Whether it applies wherever `other` does.
    fn covers(&self, other: &Self) -> bool {
        self.file.everywhere || self.file.path().parent() == other.file.path().parent()
    }
}

impl Carry<'_> {
    pub(super) fn lists(&mut self, naming: &Naming, lists: &[List]) -> Result<(), String> {
        let server = self.server;
        let spelled = (naming.spell)(&server.name, "*");
        let (prefix, suffix) = spelled.rsplit_once('*').unwrap_or_default();
        for list in lists {
            for rule in list.rules() {
                self.note(rule.strip_suffix(suffix).unwrap_or(rule), prefix);
            }
            for tool in self.tools {
                let old = list.rule_for(naming, &server.name, &tool.own);
                if old.is_some() && list.effect == Effect::Deny && list.file.everywhere {
                    self.deny(tool);
                }
                let had = |other: &List| {
                    other.covers(list) && other.rule_for(naming, &server.name, &tool.own).is_some()
                };
                match (old, list.rule_for(naming, ENTRY, &tool.new), list.effect) {
                    (Some(_), None, effect) => self.repeat(naming, list, &list.place, tool, effect),
                    // The owner has made a rule for this very action.
                    (_, Some(rule), _) if rule.contains(&format!("{}__", self.action)) => {}
                    (None, Some(_), Effect::Deny) => {
                        let file = list.file.path().display();
                        return Err(format!("{file} would deny its tools behind Sealpoint"));
                    }
                    // An allowance for all of Sealpoint must not spread to a tool that asked.
                    (None, Some(_), Effect::Allow) if !lists.iter().any(had) => match naming.asks {
                        Some(place) => self.repeat(naming, list, &keys(place), tool, Effect::Ask),
                        None => drop(self.carried.confirmed.insert(tool.own.clone())),
                    },
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// A pattern would allow more than was allowed where a tool's new name differs in its case.
    fn repeat(
        &mut self,
        naming: &Naming,
        list: &List,
        place: &[String],
        tool: &Tool,
        effect: Effect,
    ) {
        if !tool.is_pattern
            || (naming.has_patterns && effect != Effect::Allow && list.effect == effect)
        {
            let rule = (naming.spell)(ENTRY, &tool.new).into();
            self.add(Edit::item(list.file.path(), place.to_vec(), rule), tool, effect);
        }
    }
}
