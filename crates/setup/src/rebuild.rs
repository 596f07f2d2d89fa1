//! Makes a client's entry from an action, for a server whose own entry was not kept.

use sealpoint_core::action::{Action, Target};
use sealpoint_core::adoption::{Adoption, Gap};
use sealpoint_core::http::credential::Scheme;
use sealpoint_core::http::template::Template;
use sealpoint_core::mcp::{self, LocalServer, RemoteServer};
use sealpoint_core::name::SecretName;
use serde_json::{Map, Value, json};

use crate::client::{self, Client, Scope};
use crate::config::Config;
use crate::environment::{inherited, is_proxy};
use crate::gaps::pointer;

struct Builder {
    client: Client,
    entry: Map<String, Value>,
    gaps: Vec<Gap>,
    notes: Vec<String>,
}

/// The entry for `config`, and what the owner should know of it. The error is why there is none.
pub fn rebuild(action: &Action, config: &Config) -> Result<(Adoption, Vec<String>), String> {
    let Target::Mcp(target) = &action.target else { return Err("it is no MCP server".into()) };
    let client = config.client;
    let mut builder = Builder { client, entry: Map::new(), gaps: Vec::new(), notes: Vec::new() };
    match &target.server {
        mcp::Server::Local(local) => builder.local(local, config.scope),
        mcp::Server::Remote(remote) => builder.remote(remote)?,
    }
    builder.tool_lists(action);
    let adoption = Adoption {
        action: action.name.clone(),
        client: client.name().into(),
        file: config.path.to_string_lossy().into_owned(),
        place: config.place_for(action.name.as_str()),
        entry: builder.entry.into(),
        gaps: builder.gaps,
    };
    Ok((adoption, builder.notes))
}

impl Builder {
    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.entry.insert(field.into(), value.into());
    }

    fn gap(&mut self, pointer: &str, at: usize, secret: SecretName, in_url: bool) {
        let unescaped = in_url.then(String::new);
        self.gaps.push(Gap {
            pointer: pointer.into(),
            at: at as u64,
            secret,
            unescaped,
            bare: false,
        });
    }

    /// `template` with a gap for each `{secret:NAME}`.
    fn text(&mut self, pointer: &str, template: &str, in_url: bool) -> Result<String, String> {
        let (mut text, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("{secret:") {
            let named = after.split_once('}').and_then(|(name, it)| Some((name.parse().ok()?, it)));
            let (secret, after) = named.ok_or("its action names a secret wrongly")?;
            text.push_str(before);
            self.gap(pointer, text.len(), secret, in_url);
            rest = after;
        }
        Ok(text + rest)
    }

    fn local(&mut self, local: &LocalServer, scope: Scope) {
        let (field, words_field, skipped) = match self.client {
            Client::Opencode => ("environment", "command", 0),
            _ => ("env", "args", 1),
        };
        let (mut words, mut variables) = (local.command.clone(), Map::new());
        let inherited = inherited();
        let own = local.plain_env.iter().filter(|(name, it)| inherited.get(*name) != Some(it));
        variables.extend(own.map(|(name, value)| (name.clone(), json!(value))));
        for (name, secret) in &local.secret_env {
            // It most likely came from the shell, and was never in a file.
            if is_proxy(name) {
                self.notes.push(format!("it will get {name} only from the client's environment"));
                continue;
            }
            // Adoption wrote this for mcp-remote. Most clients would expand it themselves, to nothing.
            let reference = format!("${{{name}}}");
            let mut arguments = words.iter_mut().enumerate().skip(1);
            let header = arguments.find(|(_, word)| word.ends_with(&reference));
            if let Some((at, word)) = header.filter(|_| name.starts_with("MCP_HEADER_")) {
                word.truncate(word.len() - reference.len());
                self.gap(
                    &format!("/{words_field}/{}", at - skipped),
                    word.len(),
                    secret.clone(),
                    false,
                );
            } else {
                variables.insert(name.clone(), json!(""));
                self.gap(&pointer(field, name), 0, secret.clone(), false);
            }
        }
        match self.client {
            Client::ClaudeCode | Client::Cursor | Client::Vscode => self.set("type", "stdio"),
            Client::Opencode => self.set("type", "local"),
            Client::ClaudeDesktop | Client::Codex | Client::Gemini => {}
        }
        if let Some((program, arguments)) = words.split_first() {
            for (field, value) in self.client.launch(program, arguments) {
                self.set(field, value);
            }
        }
        if !variables.is_empty() {
            self.set(field, variables);
        }
        let usual = if scope == Scope::Project { client::here() } else { client::user_home() };
        if let Some(folder) = &local.folder
            && !usual.is_ok_and(|usual| usual == std::path::Path::new(folder))
        {
            match self.client {
                Client::Codex | Client::Gemini | Client::Opencode | Client::Vscode => {
                    self.set("cwd", &**folder)
                }
                _ => self.notes.push(format!("it will no longer start in {folder}")),
            }
        }
    }

    fn remote(&mut self, remote: &RemoteServer) -> Result<(), String> {
        let http = &remote.http;
        let base: String = http.urls.iter().map(ToString::to_string).collect();
        let mut url = base + &remote.suffix;
        let mut headers: Vec<_> =
            http.headers.iter().map(|it| (it.name.to_string(), it.value.to_string())).collect();
        if let Some(auth) = &http.auth {
            let key = auth.secret.as_ref().map(Template::secret).unwrap_or_default();
            match &auth.scheme {
                Scheme::Bearer => headers.push(("Authorization".into(), format!("Bearer {key}"))),
                Scheme::Header(name) => headers.push((name.to_string(), key.to_string())),
                Scheme::Basic { user } => {
                    let user = match user.secrets().next() {
                        Some(_) => user.to_string(),
                        None => escaped(&user.to_string()),
                    };
                    let colon = if auth.secret.is_some() { ":" } else { "" };
                    url = url.replacen("://", &format!("://{user}{colon}{key}@"), 1);
                }
                Scheme::Query(name) => {
                    let further = auth.params.iter().map(|param| (&param.name, &param.value));
                    for (name, value) in [(name, &key)].into_iter().chain(further) {
                        let joint = if url.contains('?') { '&' } else { '?' };
                        url = format!("{url}{joint}{}={value}", escaped(name));
                    }
                }
                _ => return Err("no client's config can hold its kind of authentication".into()),
            }
        }
        let (kind, url_field, headers_field) = match self.client {
            Client::ClaudeCode | Client::Vscode => (Some("http"), "url", "headers"),
            Client::ClaudeDesktop | Client::Cursor => (None, "url", "headers"),
            Client::Codex => (None, "url", "http_headers"),
            Client::Gemini => (None, "httpUrl", "headers"),
            Client::Opencode => (Some("remote"), "url", "headers"),
        };
        if let Some(kind) = kind {
            self.set("type", kind);
        }
        let url = self.text(&format!("/{url_field}"), &url, true)?;
        self.set(url_field, url);
        let mut written = Map::new();
        for (name, value) in headers {
            let value = self.text(&pointer(headers_field, &name), &value, false)?;
            if written.insert(name, value.into()).is_some() {
                return Err("it sends one header twice, which no client's config can say".into());
            }
        }
        if !written.is_empty() {
            self.set(headers_field, written);
        }
        Ok(())
    }

    /// Adoption made rules of these lists.
    fn tool_lists(&mut self, action: &Action) {
        let fields = match self.client {
            Client::Codex => ["enabled_tools", "disabled_tools"],
            Client::Gemini => ["includeTools", "excludeTools"],
            _ => return,
        };
        for (field, rules) in fields.into_iter().zip([&action.rules.allow, &action.rules.deny]) {
            if !rules.is_empty() && !rules.iter().any(|rule| rule.contains('*')) {
                self.set(field, rules.clone());
            }
        }
    }
}

fn escaped(text: &str) -> String {
    crate::gaps::encoded(text.as_bytes(), "")
}
