//! `sp action list` and `sp action show`.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::name::ActionName;
use sealpoint_core::text::listed;
use serde_json::{Value, json};

use super::{http, mcp, policy, ssh, stored};
use crate::cli::Context;
use crate::exit::Done;
use crate::output;
use crate::owner::Owner;

pub fn list(cx: &Context) -> Done {
    let owner = Owner::prove(cx, "action list")?;
    let actions = owner.client.inventory()?.actions;
    let actions = actions.values();
    if cx.json {
        actions.for_each(|action| output::json(&in_full(action)));
    } else if actions.len() == 0 {
        output::line(
            "No actions yet. Add one with `sp action add PRESET` (see `sp action presets`), or \
             with `sp action add http NAME --url BASE`.",
        );
    } else {
        let rows = actions.map(|action| {
            vec![
                action.name.to_string(),
                action.kind().to_owned(),
                listed(action.places()),
                listed(action.secrets()),
                action.about.clone().unwrap_or_default(),
            ]
        });
        output::table(&["NAME", "KIND", "TARGET", "SECRETS", "ABOUT"], rows.collect());
    }
    Ok(())
}

pub fn show(cx: &Context, name: &ActionName) -> Done {
    let shown = Owner::prove(cx, "action show")?.client.inventory()?;
    let action = stored(&shown, name)?;
    if cx.json {
        output::json(&in_full(action));
        return Ok(());
    }
    let target = match &action.target {
        Target::Http(target) => http::lines(target),
        Target::Ssh(target) => ssh::lines(target),
        Target::Mcp(target) => mcp::lines(target),
    };
    let identity = [("name", name.to_string()), ("kind", action.kind().to_owned())];
    for (flag, value) in identity.into_iter().chain(target).chain(policy::lines(action)) {
        output::line(format!("{flag:<12}{value}"));
    }
    Ok(())
}

/// What an agent may see of the action, and the rest.
fn in_full(action: &Action) -> Value {
    let own = match &action.target {
        Target::Http(target) => {
            vec![
                ("auth", json!(target.auth)),
                ("headers", json!(target.headers)),
                ("ca", json!(target.ca)),
                ("placeholders", json!(target.placeholders)),
            ]
        }
        Target::Mcp(target) => {
            vec![("server", json!(target.server)), ("tools", json!(target.tools))]
        }
        Target::Ssh(target) => {
            vec![("host_key", json!(target.host_key)), ("via", json!(target.via))]
        }
    };
    let rest = [("secrets", json!(action.secrets())), ("timeout", json!(action.timeout))];
    let mut fields = action.describe();
    fields.extend(rest.into_iter().chain(own).map(|(field, value)| (field.to_owned(), value)));
    fields.into()
}
