//! Upstream MCP servers: how one is reached, the tools that are pinned for it, and calls on them.

mod confinement;
pub mod pin;
pub(crate) mod rule;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::confinement::Confinement;
use self::pin::Pin;
use crate::action::{Action, Actions, Target, within_bounds};
use crate::arguments::{compact, invalid, unwrapped};
use crate::call::Shown;
use crate::http::HttpTarget;
use crate::limits::MCP_ACTION_NAME_CHARS;
use crate::name::{ActionName, Invalid, ProfileName, SecretName};
use crate::profile::{Profile, Profiles};
use crate::refusal::{Code, Refusal};
use crate::rules::Rules;
use crate::secret::Secrets;
use crate::text;

/// The rule of an action that was made with no `--allow`.
pub const EVERYTHING: &str = "*";
/// How flags and exports write the folder of a local server that has none of its own.
pub const PROJECT: &str = "project";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpTarget {
    pub server: Server,
    pub tools: Vec<Pin>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    Local(LocalServer),
    Remote(RemoteServer),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalServer {
    pub command: Vec<String>,
    /// Without one, it runs in the project of the agent that calls it.
    pub folder: Option<String>,
    /// These two maps are its whole environment.
    pub plain_env: BTreeMap<String, String>,
    pub secret_env: BTreeMap<String, SecretName>,
    #[serde(default)]
    pub sandbox: Option<Confinement>,
}

/// The folder in which a caller works. For an agent it comes from the kernel, never from its own word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Project {
    /// The caller is another user, or in a container.
    #[default]
    Unknown,
    /// The caller has all the user's rights.
    Open(PathBuf),
    /// Where the `sp run` around the caller's sandbox was started.
    Sandboxed(PathBuf),
}

impl Project {
    /// What this is to a caller in a sandbox that was started here.
    pub fn sandboxed(&self) -> Self {
        match self {
            Self::Open(folder) | Self::Sandboxed(folder) => Self::Sandboxed(folder.clone()),
            Self::Unknown => Self::Unknown,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteServer {
    pub http: HttpTarget,
    /// What follows the base URL in the endpoint: a last slash, a query, or nothing.
    pub suffix: String,
}

impl McpTarget {
    pub fn secrets(&self) -> BTreeSet<SecretName> {
        match &self.server {
            Server::Local(local) => local.secret_env.values().cloned().collect(),
            Server::Remote(remote) => remote.http.secrets(),
        }
    }

    /// The endpoint, or the program's name. Agents are not shown its arguments or its folder.
    pub fn place(&self) -> String {
        match &self.server {
            Server::Local(local) => {
                let program = local.command.first().and_then(|path| path.rsplit('/').next());
                format!("local: {}", program.unwrap_or_default())
            }
            Server::Remote(remote) => remote.http.urls.iter().map(ToString::to_string).collect(),
        }
    }

    pub(crate) fn check_definition(&self, action: &Action) -> Result<(), Invalid> {
        if action.name.as_str().len() > MCP_ACTION_NAME_CHARS {
            return Err(Invalid(format!(
                "an MCP action's name has at most {MCP_ACTION_NAME_CHARS} characters, to leave room for its tools' names"
            )));
        }
        if action.rules.all().any(String::is_empty) {
            return Err(Invalid("a rule is a tool's name, in which * stands for anything".into()));
        }
        match &self.server {
            Server::Remote(remote)
                if remote.http.urls.iter().filter_map(|url| url.origin()).count() != 1 =>
            {
                Err(Invalid("a remote MCP server has one --url, with no wildcard".into()))
            }
            Server::Remote(remote) => remote.http.check_definition(),
            Server::Local(local) => {
                within_bounds("words in its command", local.command.iter())?;
                let names = || local.plain_env.keys().chain(local.secret_env.keys());
                within_bounds("variables", names())?;
                let plain =
                    |name: &&String| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
                if let Some(name) = names().find(|name| name.is_empty() || !plain(name)) {
                    return Err(Invalid(format!("{} can't name a variable", text::quoted(name))));
                }
                within_bounds("folders", local.folder.iter())?;
                local.sandbox.as_ref().map_or(Ok(()), Confinement::check)
            }
        }
    }

    pub(crate) fn check_secrets(&self, secrets: &Secrets) -> Result<(), Invalid> {
        if let Server::Remote(remote) = &self.server {
            return remote.http.check_secrets(secrets);
        }
        let Some((name, _)) = secrets.iter().find(|(_, it)| it.expose().contains(&0)) else {
            return Ok(());
        };
        Err(Invalid(format!("the secret {name} holds a NUL, so it can't go in a variable")))
    }
}

/// A tool as agents are shown it. It is public: the manifest lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedTool {
    pub action: ActionName,
    pub tool: Value,
    /// The profiles under which no call of it could pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_by: Vec<ProfileName>,
}

pub fn catalog(actions: &Actions, profiles: &Profiles) -> Vec<ListedTool> {
    let mut catalog = Vec::new();
    for action in actions.values() {
        let Target::Mcp(target) = &action.target else { continue };
        for pin in &target.tools {
            let judge = |rules: &Rules| rule::judge(rules, action, pin, None);
            // A tool that no call could pass would only mislead a model.
            if judge(&action.rules).is_ok() {
                let refuses = |profile: &&Arc<Profile>| profile.ruling(action, judge).is_err();
                let refused_by =
                    profiles.values().filter(refuses).map(|it| it.name.clone()).collect();
                let (action, tool) = (action.name.clone(), pin.listed(&action.name));
                catalog.push(ListedTool { action, tool, refused_by });
            }
        }
    }
    catalog
}

pub enum Request {
    Call {
        pin: Pin,
        arguments: String,
    },
    /// The owner asks what the server offers now.
    List,
}

/// The action's and the tool's part of `ACTION__TOOL`. The tool's never starts with `_`.
pub(crate) fn split(tool: &str) -> Option<(&str, &str)> {
    let name = tool.split_once("__")?.1.trim_start_matches('_');
    Some((tool.strip_suffix(name)?.strip_suffix("__")?, name))
}

impl Request {
    pub(crate) fn plan(action: &Arc<Action>, name: &str, arguments: &str) -> Result<Self, Refusal> {
        let pins = match &action.target {
            Target::Mcp(target) => target.tools.as_slice(),
            _ => &[],
        };
        // A server's descriptions name its other tools as it does itself, and models follow them.
        let listed = pins.iter().find(|pin| pin.name == name);
        let pin = listed.or(pins.iter().find(|pin| pin.own_name() == name)).ok_or_else(|| {
            let message = format!("The action {} has no tool {}.", action.name, text::quoted(name));
            Refusal::new(Code::UnknownAction, message)
        })?;
        let arguments = String::from_utf8(compact(&unwrapped(arguments)?)).unwrap_or_default();
        if !arguments.starts_with('{') || !crate::arguments::is_structure(&arguments) {
            return Err(invalid("The arguments must be an object."));
        }
        Ok(Self::Call { pin: pin.clone(), arguments })
    }

    pub(crate) fn label(&self) -> &str {
        match self {
            Self::Call { pin, .. } => pin.own_name(),
            Self::List => "tools/list",
        }
    }

    pub(crate) fn shown(&self, action: &Action) -> Result<Shown, Refusal> {
        let server = action.places().concat();
        let mut shown = Shown::titled(&format!("the tool {} of {server}", self.label()));
        if let Self::Call { arguments, .. } = self {
            shown.add_block("arguments", arguments.as_bytes())?;
        }
        Ok(shown)
    }
}
