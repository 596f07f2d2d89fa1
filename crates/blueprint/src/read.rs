//! From TOML to a blueprint. Each key reads as the flag of its name does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sealpoint_core::action::{Action, Target};
use sealpoint_core::http::credential::{Auth, Scheme};
use sealpoint_core::http::{self, ClientCert, HttpTarget};
use sealpoint_core::limits::{CALL_TIMEOUT, TOOL_NAME_CHARS, TOOLS};
use sealpoint_core::mcp::pin::{self, Pin};
use sealpoint_core::mcp::{Confinement, LocalServer, McpTarget, PROJECT, RemoteServer, Server};
use sealpoint_core::name::{ActionName, Invalid, ProfileName, SecretName};
use sealpoint_core::pasted;
use sealpoint_core::refs::RefRules;
use sealpoint_core::rules::{Rules, evenly_spaced};
use sealpoint_core::settings::{KEYS, Settings};
use sealpoint_core::ssh::{self, SshTarget};
use sealpoint_core::text;
use sealpoint_core::time::Span;
use toml_edit::{Document, Item};

use crate::section::{File, Section};
use crate::{Blueprint, Roster, Secret, VERSION};

const POLICY: [&str; 14] = [
    "kind",
    "about",
    "preset",
    "allow",
    "deny",
    "confirm",
    "otherwise",
    "allow-ref",
    "deny-ref",
    "confirm-ref",
    "limit",
    "approvers",
    "record",
    "timeout",
];
const HTTP: [&str; 10] = [
    "url",
    "auth",
    "secret",
    "auth-param",
    "header",
    "ca",
    "client-cert",
    "client-key",
    "placeholder",
    "inject",
];
const SSH: [&str; 7] =
    ["to", "secret", "certificate", "host-key", "via", "proxy-command", "allow-all"];
const LOCAL: [&str; 6] = ["command", "folder", "env", "plain-env", "sandbox", "tools"];
const CONFINEMENT: [&str; 4] = ["read", "write", "pass-host", "pass-port"];

/// Check public keys and give their normal form, which takes the TLS and SSH libraries.
pub struct Keys {
    pub ca: fn(&str) -> Result<String, Invalid>,
    pub client_cert: fn(&str) -> Result<String, Invalid>,
    pub certificate: fn(&str) -> Result<String, Invalid>,
    pub host_key: fn(&str) -> Result<String, Invalid>,
}

impl Blueprint {
    /// Each error starts with its line.
    pub fn read(file: &str, keys: &Keys) -> Result<Self, Invalid> {
        let tidy =
            pasted::toml(file).map_err(|(line, why)| Invalid(format!("line {line}: {why}")))?;
        let file = &File::new(&tidy);
        // The library's own rendering would repeat the line, which may hold a pasted token.
        let document = Document::parse(tidy.as_str()).map_err(|error| {
            let why = format!("this is not valid TOML: {}", error.message());
            file.wrong_at(error.span().map_or(0, |span| span.start), why)
        })?;
        let root = Section::root(file, document.as_table());
        let version = root
            .get("version")
            .and_then(|it| it.as_integer().or_else(|| it.as_str()?.parse().ok()));
        if version != Some(VERSION) {
            let why = match version.filter(|later| *later > VERSION) {
                Some(later) => format!(
                    "the file has version {later}, and this sp reads version {VERSION}; update sp"
                ),
                None => format!("the file must start with `version = {VERSION}`; see `sp export`"),
            };
            return Err(root.wrong("version", why));
        }
        root.only(
            "the file",
            &["version", "settings", "secrets", "actions", "profiles", "people", "workloads"],
        )?;

        let (mut blueprint, mut settings) = (Self::default(), Settings::default());
        if let Some(section) = root.section("settings")? {
            section.only("[settings]", &KEYS)?;
            for key in KEYS.into_iter().filter(|key| section.get(key).is_some()) {
                match section.get(key).and_then(Item::as_bool) {
                    Some(on) => (settings.set(key, if on { "on" } else { "off" }))
                        .map_err(|why| section.wrong(key, why))?,
                    None => drop(section.with(key, |value| settings.set(key, value))?),
                }
                blueprint.settings.push((key, settings.get(key)?));
            }
        }
        for (name, section) in named(root, "secrets")? {
            blueprint.secrets.insert(name, Secret::read(section)?);
        }
        for (name, section) in named::<ActionName>(root, "actions")? {
            let mut action = action(name.clone(), section, keys)?;
            // An export also lists the default rule, so only this flag shows that it was chosen.
            ssh::jump::set_chosen(&mut action, section.flag("allow-all")? == Some(true));
            if matches!(action.target, Target::Mcp(_)) && section.get("tools").is_none() {
                blueprint.unpinned.insert(name.clone());
            }
            blueprint.lines.note_action(&action, section);
            blueprint.actions.insert(name, action);
        }
        for (name, section) in named::<ProfileName>(root, "profiles")? {
            let profile = crate::profile::read(name.clone(), section)?;
            blueprint.lines.note_profile(&profile, section);
            blueprint.profiles.insert(name, profile);
        }
        blueprint.team = Roster::read(root, keys, &mut blueprint.lines)?;
        blueprint.name_secrets(&settings);
        Ok(blueprint)
    }
}

/// The tables below `key`, each with its name.
pub(crate) fn named<'a, Name: std::str::FromStr<Err = Invalid>>(
    root: Section<'a>,
    key: &str,
) -> Result<Vec<(Name, Section<'a>)>, Invalid> {
    let Some(parent) = root.section(key)? else { return Ok(Vec::new()) };
    let one = |name: &str| match parent.section(name) {
        Ok(Some(section)) => Ok((name.parse().map_err(|why| parent.wrong(name, why))?, section)),
        _ if key == "secrets" => Err(parent.wrong(
            name,
            "write a secret as NAME = { confirm = true }; its value goes in with `sp secret set`",
        )),
        _ => Err(parent.wrong(name, format!("put each under a heading like [{key}.NAME]"))),
    };
    parent.keys().map(one).collect()
}

fn action(name: ActionName, section: Section<'_>, keys: &Keys) -> Result<Action, Invalid> {
    let only = |what: &str, own: &[&str]| section.only(what, &[&POLICY, own].concat());
    let server = |server| -> Result<Target, Invalid> {
        Ok(Target::Mcp(Box::new(McpTarget { server, tools: tools(&name, section)? })))
    };
    let target = match section.text("kind")?.map(|kind| kind.to_ascii_lowercase()).as_deref() {
        Some("http") => {
            only("an HTTP action", &HTTP)?;
            let target = HttpTarget { urls: section.list("url")?, ..http(section, keys)? };
            Target::Http(Box::new(target))
        }
        Some("ssh") => {
            only("an SSH action", &SSH)?;
            Target::Ssh(Box::new(ssh(section, keys)?))
        }
        Some("mcp") if section.get("command").is_some() => {
            only("a local MCP server", &[&LOCAL[..], &CONFINEMENT].concat())?;
            server(Server::Local(local(section)?))?
        }
        Some("mcp") => {
            only("a remote MCP server", &[&HTTP[..], &["oauth", "tools"]].concat())?;
            server(Server::Remote(remote(section, keys)?))?
        }
        _ => return Err(section.wrong("kind", r#"an action needs kind = "http", "ssh" or "mcp""#)),
    };
    let rule = |rule: &str| {
        match target {
            Target::Http(_) => drop(rule.parse::<http::rule::Rule>()?),
            Target::Ssh(_) => drop(rule.parse::<ssh::rule::Rule>()?),
            Target::Mcp(_) => {}
        }
        Ok(rule.to_owned())
    };
    let rules = Rules {
        allow: section.each("allow", rule)?,
        deny: section.each("deny", rule)?,
        confirm: section.each("confirm", rule)?,
        otherwise: section.one("otherwise")?.unwrap_or_default(),
    };
    let texts = |key| section.each(key, |text| Ok(evenly_spaced(text)));
    let (allow, deny, confirm) = (texts("allow-ref")?, texts("deny-ref")?, texts("confirm-ref")?);
    let (refs, limits) = (RefRules { allow, deny, confirm }, texts("limit")?);
    let timeout = section.one("timeout")?.unwrap_or(Span(CALL_TIMEOUT));
    let count = |item: &Item| u8::try_from(item.as_integer()?).ok();
    let not_a_count = || section.wrong("approvers", "approvers is a number, without quotes");
    let approvers = section.get("approvers").map(|item| count(item).ok_or_else(not_a_count));
    let approvers = approvers.transpose()?.filter(|count| *count != 1);
    let record = section.one("record")?.unwrap_or_default();
    let (about, preset) = (section.text("about")?, section.text("preset")?);
    let mut action =
        Action { name, about, timeout, rules, refs, limits, approvers, record, preset, target };
    // An empty list allows nothing, unlike a missing one.
    if section.get("allow").is_none() && action.rules.otherwise.is_deny() {
        action.rules.allow.push(action.everything().into());
    }
    action.check_definition().map_err(|why| placed(&action, section, why))?;
    Ok(action)
}

/// `why` on the line of the rule or limit that alone gives it, or else on the action's heading.
fn placed(action: &Action, section: Section<'_>, why: Invalid) -> Invalid {
    type List = fn(&mut Action) -> &mut Vec<String>;
    let lists: [(&str, List); 7] = [
        ("allow", |it| &mut it.rules.allow),
        ("deny", |it| &mut it.rules.deny),
        ("confirm", |it| &mut it.rules.confirm),
        ("allow-ref", |it| &mut it.refs.allow),
        ("deny-ref", |it| &mut it.refs.deny),
        ("confirm-ref", |it| &mut it.refs.confirm),
        ("limit", |it| &mut it.limits),
    ];
    let gives_it = |it: &Action| it.check_definition().is_err_and(|own| own.0 == why.0);
    let mut bare = action.clone();
    let entries = lists.map(|(_, list)| std::mem::take(list(&mut bare)));
    if gives_it(&bare) {
        return section.wrong_as_a_whole(why);
    }
    for ((key, list), entries) in lists.into_iter().zip(entries) {
        for (entry, line) in entries.into_iter().zip(section.lines(key)) {
            let mut alone = bare.clone();
            list(&mut alone).push(entry);
            if gives_it(&alone) {
                return Invalid(format!("line {line}: {why}"));
            }
        }
    }
    section.wrong_as_a_whole(why)
}

/// All but the URLs.
fn http(section: Section<'_>, keys: &Keys) -> Result<HttpTarget, Invalid> {
    let scheme = match (section.flag("oauth")?, section.one("auth")?) {
        (Some(true), Some(_)) => return Err(section.wrong("auth", "give oauth or auth, not both")),
        (Some(true), None) => Some(Scheme::Login),
        (_, scheme) => scheme,
    };
    let client_key = section.with("client-key", SecretName::read_quietly)?;
    let client_cert = match (section.with("client-cert", keys.client_cert)?, client_key) {
        (Some(chain), Some(key)) => Some(ClientCert { chain, key }),
        (None, None) => None,
        _ => return Err(section.wrong_as_a_whole("give client-cert and client-key together")),
    };
    let mut target = HttpTarget {
        urls: Vec::new(),
        auth: None,
        headers: section.list("header")?,
        ca: section.with("ca", keys.ca)?,
        client_cert,
        placeholders: section.list("placeholder")?,
        inject: section.one("inject")?.unwrap_or_default(),
    };
    let (secret, params) =
        (section.with("secret", SecretName::read_quietly)?, section.list("auth-param")?);
    // As with the flags, a secret that a template already places is not also a bearer token.
    let urls = section.each("url", |url| Ok(url.to_owned()))?;
    let unplaced = secret.as_ref().is_some_and(|name| {
        let template = format!("{{secret:{name}}}");
        !target.secrets().contains(name) && !urls.iter().any(|url| url.contains(&template))
    });
    if unplaced || scheme.is_some() || !params.is_empty() {
        target.auth = Some(Auth { scheme: scheme.unwrap_or(Scheme::Bearer), secret, params });
    }
    Ok(target)
}

fn ssh(section: Section<'_>, keys: &Keys) -> Result<SshTarget, Invalid> {
    let needs = |what: &str| section.wrong_as_a_whole(format!("an SSH action needs {what}"));
    Ok(SshTarget {
        to: section.one("to")?.ok_or_else(|| needs(r#"to = "USER@HOST""#))?,
        secret: section
            .with("secret", SecretName::read_quietly)?
            .ok_or_else(|| needs(r#"secret = "NAME""#))?,
        certificate: section.with("certificate", keys.certificate)?,
        host_key: section.with("host-key", keys.host_key)?.ok_or_else(|| {
            needs(r#"host-key = "TYPE BASE64", as in the server's /etc/ssh/ssh_host_*_key.pub"#)
        })?,
        via: section.one("via")?,
        proxy_command: section.text("proxy-command")?,
        allows_all: false,
    })
}

fn remote(section: Section<'_>, keys: &Keys) -> Result<RemoteServer, Invalid> {
    let url = section.with("url", |url| {
        let base = url.split('?').next().unwrap_or_default().trim_end_matches('/');
        Ok((base.parse()?, url.strip_prefix(base).unwrap_or_default().to_owned()))
    })?;
    let (base, suffix) =
        url.ok_or_else(|| section.wrong_as_a_whole("an MCP action needs a url or a command"))?;
    Ok(RemoteServer { http: HttpTarget { urls: vec![base], ..http(section, keys)? }, suffix })
}

fn local(section: Section<'_>) -> Result<LocalServer, Invalid> {
    // The daemon has its own PATH and folder, and a file must mean the same wherever it is read.
    let command = section.each("command", |word| Ok(word.to_owned()))?;
    let is_list = section.get("command").is_some_and(Item::is_array);
    if !is_list || !command.first().is_some_and(|program| program.starts_with('/')) {
        let example = r#"["/usr/bin/npx", "-y", "server"]"#;
        let why = format!("command is a list that starts with a whole path, as in {example}");
        return Err(section.wrong("command", why));
    }
    let folder = section.text("folder")?.unwrap_or_else(|| "/".into());
    let folder = Some(folder).filter(|folder| folder != PROJECT);
    if folder.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
        let why = format!("folder is a whole path, with '/' at its start, or \"{PROJECT}\"");
        return Err(section.wrong("folder", why));
    }
    let secret_env = section.each("env", |pair| {
        let wrong = || Invalid(r#"write env as "VAR=SECRET""#.into());
        let (variable, name) = pair.split_once('=').ok_or_else(wrong)?;
        Ok((variable.to_owned(), SecretName::read_quietly(name)?))
    })?;
    let plain_env = section.each("plain-env", |pair| {
        let pair = pair.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| Invalid(r#"write plain-env as "VAR=VALUE""#.into()))
    })?;
    let mut seen = BTreeSet::new();
    let plain = plain_env.iter().map(|(name, _)| ("plain-env", name));
    let mut variables = secret_env.iter().map(|(name, _)| ("env", name)).chain(plain);
    if let Some((key, name)) = variables.find(|(_, name)| !seen.insert(*name)) {
        return Err(section.wrong(key, format!("the variable {} is set twice", text::quoted(name))));
    }
    let (plain_env, secret_env) = (BTreeMap::from_iter(plain_env), BTreeMap::from_iter(secret_env));
    Ok(LocalServer { command, folder, plain_env, secret_env, sandbox: confinement(section)? })
}

fn confinement(section: Section<'_>) -> Result<Option<Confinement>, Invalid> {
    if section.flag("sandbox")? != Some(true) {
        let stray = CONFINEMENT.into_iter().find(|key| section.get(key).is_some());
        let needs = |key| Err(section.wrong(key, format!("{key} needs sandbox = true")));
        return stray.map_or(Ok(None), needs);
    }
    let list = |key| section.each(key, |item| Ok(item.to_owned()));
    Ok(Some(Confinement {
        read: list("read")?,
        write: list("write")?,
        pass_host: list("pass-host")?,
        pass_port: list("pass-port")?,
    }))
}

/// Checks the pins as a server's own list of tools is checked.
fn tools(action: &ActionName, section: Section<'_>) -> Result<Vec<Pin>, Invalid> {
    let Some(tools) = section.section("tools")? else { return Ok(Vec::new()) };
    let longest = TOOL_NAME_CHARS.saturating_sub(action.as_str().len() + "__".len());
    let mut pins: Vec<Pin> = Vec::new();
    for name in tools.keys() {
        let wrong = |why: &str| {
            let name = text::quoted(name);
            Invalid(format!("the tool {name} can't be pinned: {why}; export the action again"))
        };
        let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let pin = tools.with(name, |json| {
            if !(1..=longest).contains(&name.len())
                || name.starts_with('_')
                || !name.bytes().all(plain)
            {
                return Err(wrong(&format!("a name is up to {longest} of a-z, 0-9, '-' and '_'")));
            }
            if pins.len() >= TOOLS {
                return Err(wrong(&format!("an action has at most {TOOLS} tools")));
            }
            let definition = serde_json::from_str(json).map_err(|_| wrong("it is not JSON"))?;
            let (usable, left_out) = pin::pin(action, vec![definition], &[]);
            let unusable = || wrong(left_out.first().map_or("it is unusable", |(_, why)| why));
            let pin = usable.first().ok_or_else(unusable)?;
            if pins.iter().any(|earlier| earlier.own_name() == pin.own_name()) {
                return Err(wrong("an earlier tool has its name"));
            }
            Ok(Pin { name: name.to_owned(), definition: Arc::clone(&pin.definition) })
        })?;
        pins.extend(pin);
    }
    Ok(pins)
}
