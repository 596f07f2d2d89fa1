//! Gives an action the denials of a client. It only ever takes rights away.

use std::collections::BTreeSet;
use std::sync::Arc;

use sealpoint_core::action::{Action, Actions, Target};
use sealpoint_core::mcp::pin::Pin;
use sealpoint_core::mcp::{self, EVERYTHING};

use super::{Carried, glob};

pub fn pins(action: &Action) -> &[Pin] {
    match &action.target {
        Target::Mcp(target) => &target.tools,
        _ => &[],
    }
}

/// The pinned tools that its rules refuse.
pub fn refused(action: &Action) -> BTreeSet<String> {
    let listed = mcp::catalog(
        &Actions::from([(action.name.clone(), Arc::new(action.clone()))]),
        &Default::default(),
    );
    let is_listed = |pin: &&Pin| {
        let name = format!("{}__{}", action.name, pin.name);
        listed.iter().any(|it| mcp::pin::own_name(&it.tool) == name)
    };
    pins(action).iter().filter(|pin| !is_listed(pin)).map(|pin| pin.own_name().into()).collect()
}

pub fn restricted(action: &Action, carried: &Carried) -> Action {
    let mut new = action.clone();
    let tools: Vec<_> = pins(action).iter().map(Pin::own_name).collect();
    let is_denied = |tool: &str| carried.denied.contains(tool);
    // Where only listed tools were offered, one that the server gains later isn't either.
    if is_denied(EVERYTHING) && new.rules.allow == [EVERYTHING] {
        new.rules.allow =
            tools.iter().filter(|it| !is_denied(it)).map(ToString::to_string).collect();
    }
    let (patterns, names): (Vec<_>, Vec<_>) =
        carried.denied.iter().partition(|it| it.contains('*'));
    for rule in patterns.into_iter().chain(names) {
        let already = refused(&new);
        let mut covered = tools.iter().filter(|tool| glob(rule, tool));
        if covered.clone().any(|tool| !already.contains(*tool)) && covered.all(|it| is_denied(it)) {
            new.rules.allow.retain(|allowed| allowed != rule);
            new.rules.deny.push(rule.clone());
        }
    }
    let already = refused(&new);
    for tool in
        tools.into_iter().filter(|it| carried.confirmed.contains(*it) && !already.contains(*it))
    {
        if !new.rules.confirm.iter().any(|rule| glob(rule, tool)) {
            new.rules.confirm.push(tool.into());
        }
    }
    new
}
