//! Hides stored secrets that the owner has also typed into an action.
//!
//! The action stays as it was typed, and works. Whatever shows it goes through a [`Mask`].

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::Value;

use crate::action::{Action, Actions, Target};
use crate::http::HttpTarget;
use crate::http::base::{BaseUrl, Origin};
use crate::http::credential::Scheme;
use crate::mcp::{LocalServer, Server};
use crate::name::SecretName;
use crate::profile::Profile;
use crate::redact::{MARKER, Redactor, is_redacted};
use crate::refs::RefRules;
use crate::secret::{SecretValue, Secrets};

pub struct Mask {
    /// The longest first, since one value may hold another.
    named: Vec<(SecretName, SecretValue)>,
    redactor: Redactor,
}

impl Mask {
    /// `values` are all that the vault keeps, and `current` those that `{secret:NAME}` stands for.
    pub fn new(current: Secrets, values: &[SecretValue], actions: &Actions) -> Self {
        let addresses = Addresses::of(actions);
        let hidden = values.iter().map(|value| without_address(value.expose(), &addresses));
        let redactor = Redactor::new(hidden.filter(|part| is_redacted(part)));
        let hidden_whole = |value: &[u8]| {
            is_redacted(value) && without_address(value, &addresses).len() == value.len()
        };
        let mut named: Vec<_> =
            current.into_iter().filter(|(_, value)| hidden_whole(value.expose())).collect();
        named.sort_by_key(|(_, value)| std::cmp::Reverse(value.expose().len()));
        Self { named, redactor }
    }

    pub fn text(&self, text: &str) -> String {
        self.redactor.scrub_text(text.to_owned())
    }

    /// For what may be, or hold, the name of a server's tool.
    fn but_plain_words(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.redactor.scrub_but_plain_words(text.into()).0).into_owned()
    }

    /// An action that sends what `action` does, with `{secret:NAME}` for each value where possible.
    pub fn with_names(&self, action: &Action) -> Action {
        let mut named = action.clone();
        named.about = named.about.map(|about| self.text(&self.name_in(&about)));
        if let Some(http) = http_of(&mut named) {
            self.name_in_http(http);
        }
        if let Target::Mcp(target) = &mut named.target
            && let Server::Local(local) = &mut target.server
        {
            self.name_in_environment(local);
        }
        if named.check_definition().is_ok() { named } else { action.clone() }
    }

    /// `action` for showing only. It equals `action` unless that spells out a secret.
    pub fn shown(&self, action: &Action) -> Action {
        let mut shown = action.clone();
        let rules = &mut shown.rules;
        let rules = rules.allow.iter_mut().chain(&mut rules.deny).chain(&mut rules.confirm);
        for rule in rules {
            // An MCP action's rule begins with a tool's name.
            let name = match action.target {
                Target::Mcp(_) => crate::condition::split(rule).0.len(),
                _ => 0,
            };
            let (name, rest) = rule.split_at(name);
            *rule = self.but_plain_words(name) + self.text(rest).as_str();
        }
        let RefRules { allow, deny, confirm } = &mut shown.refs;
        let bounds = allow.iter_mut().chain(deny).chain(confirm).chain(&mut shown.limits);
        bounds.for_each(|text| *text = self.text(text));
        shown.about = shown.about.map(|about| self.text(&about));
        if let Some(http) = http_of(&mut shown) {
            self.hide_in_http(http);
        }
        match &mut shown.target {
            Target::Http(_) => {}
            Target::Ssh(target) => {
                target.to = self.hidden(&target.to).unwrap_or(target.to.clone());
                target.proxy_command = target.proxy_command.as_ref().map(|it| self.text(it));
            }
            Target::Mcp(target) => {
                let given = target.tools.iter().map(|pin| &*pin.definition);
                let masked = given.map(|tool| with_texts(tool, &|text| self.but_plain_words(text)));
                let mut tools = Vec::from_iter(masked);
                self.redactor.scrub_plain_words(&mut tools);
                for (pin, tool) in target.tools.iter_mut().zip(tools) {
                    pin.definition = Arc::new(tool);
                }
                match &mut target.server {
                    Server::Remote(remote) => remote.suffix = self.text(&remote.suffix),
                    Server::Local(local) => {
                        let texts = local.command.iter_mut().chain(local.plain_env.values_mut());
                        let granted = local.sandbox.iter_mut().flat_map(|it| it.values_mut());
                        texts
                            .chain(&mut local.folder)
                            .chain(granted)
                            .for_each(|text| *text = self.text(text));
                    }
                }
            }
        }
        shown
    }

    /// As [`Self::shown`].
    pub fn shown_profile(&self, profile: &Profile) -> Profile {
        let mut shown = profile.clone();
        for entry in shown.lists_mut().into_iter().flatten() {
            entry.text = self.text(&entry.text);
        }
        shown
    }

    /// One pass rules out all secrets for nearly every text.
    fn may_hold_named(&self, text: &str) -> bool {
        self.redactor.finds(text.as_bytes())
    }

    fn name_in(&self, text: &str) -> String {
        let mut text = text.to_owned();
        if !self.may_hold_named(&text) {
            return text;
        }
        for (name, value) in &self.named {
            if let Ok(value) = str::from_utf8(value.expose())
                && text.contains(value)
            {
                text = text.replace(value, &format!("{{secret:{name}}}"));
            }
        }
        text
    }

    fn name_in_http(&self, http: &mut HttpTarget) {
        let mut templates: Vec<_> = http.headers.iter_mut().map(|it| &mut it.value).collect();
        if let Some(auth) = &mut http.auth {
            templates.extend(auth.params.iter_mut().map(|param| &mut param.value));
            if let Scheme::Basic { user } = &mut auth.scheme {
                templates.push(user);
            }
        }
        templates.into_iter().for_each(|template| self.name_in_place(template));
        http.urls.iter_mut().for_each(|url| self.name_in_place(url));
    }

    fn name_in_place<T: Display + FromStr>(&self, item: &mut T) {
        if let Ok(named) = self.name_in(&item.to_string()).parse() {
            *item = named;
        }
    }

    fn name_in_environment(&self, local: &mut LocalServer) {
        if !local.plain_env.values().any(|value| self.may_hold_named(value)) {
            return;
        }
        for (name, value) in &self.named {
            let spelled = local.plain_env.extract_if(.., |_, it| it.as_bytes() == value.expose());
            local.secret_env.extend(spelled.map(|(variable, _)| (variable, name.clone())));
        }
    }

    fn hide_in_http(&self, http: &mut HttpTarget) {
        http.urls = http.urls.iter().filter_map(|url| self.hidden_url(url)).collect();
        http.headers = http.headers.iter().filter_map(|header| self.hidden(header)).collect();
        http.placeholders.retain(|it| !self.redactor.finds(it.to_string().as_bytes()));
        if let Some(auth) = &mut http.auth {
            auth.params = auth.params.iter().filter_map(|param| self.hidden(param)).collect();
            auth.scheme = self.hidden(&auth.scheme).unwrap_or(Scheme::Bearer);
        }
    }

    /// A label of the host that is a secret becomes a wildcard, by which `sp run` still finds the action.
    fn hidden_url(&self, url: &BaseUrl) -> Option<BaseUrl> {
        let masked = self.text(&url.origin_pattern());
        let starred = masked.rsplit_once(MARKER).and_then(|(before, after)| {
            let scheme = before.split_once("://")?.0;
            let domain = after.split_once('.')?.1;
            format!("{scheme}://*.{domain}{}", url.path()).parse().ok()
        });
        self.hidden(starred.as_ref().unwrap_or(url))
    }

    /// `None` if what is left can't be read as a `T`.
    fn hidden<T: Display + FromStr>(&self, item: &T) -> Option<T> {
        let masked = self.text(&item.to_string());
        // A host's or a header's name can't hold the marker's brackets.
        masked.parse().or_else(|_| masked.replace(MARKER, "redacted").parse()).ok()
    }
}

fn with_texts(value: &Value, map: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => map(text).into(),
        Value::Array(items) => items.iter().map(|item| with_texts(item, map)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), with_texts(value, map))).collect()
        }
        other => other.clone(),
    }
}

fn http_of(action: &mut Action) -> Option<&mut HttpTarget> {
    match &mut action.target {
        Target::Http(http) => Some(http),
        Target::Mcp(target) => match &mut target.server {
            Server::Remote(remote) => Some(&mut remote.http),
            Server::Local(_) => None,
        },
        Target::Ssh(_) => None,
    }
}

struct Addresses {
    origins: BTreeSet<String>,
    /// With their ports, and without.
    hosts: BTreeSet<String>,
}

impl Addresses {
    fn of(actions: &Actions) -> Self {
        let origins: BTreeSet<_> = actions.values().flat_map(|action| action.origins()).collect();
        let places = origins.iter().filter_map(|origin| Some(origin.split_once("://")?.1));
        let hosts = places.clone().filter_map(|place| Some(place.rsplit_once(':')?.0));
        Self { hosts: places.chain(hosts).map(str::to_owned).collect(), origins }
    }
}

/// An imported `.env` often holds an action's own address. Calls are routed by that, so it is public,
/// and only what follows it is hidden.
fn without_address<'a>(value: &'a [u8], addresses: &Addresses) -> &'a [u8] {
    let Ok(text) = str::from_utf8(value) else { return value };
    if let Ok((origin, rest)) = Origin::split(text)
        && addresses.origins.contains(&origin.to_string())
    {
        return rest.trim_matches('/').as_bytes();
    }
    if addresses.hosts.contains(text) { &[] } else { value }
}
