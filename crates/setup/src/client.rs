//! What is known of each client: where it keeps its servers, and how it spells one.

use std::env;
use std::path::{self, PathBuf};

use sealpoint_core::name::Invalid;
use serde_json::{Value, json};

/// How long a client is told to wait for a call. The usual 60 s don't cover a card and then the call.
pub const CLIENT_WAIT_SECONDS: u64 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Vscode,
    Gemini,
    Opencode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    User,
    Project,
}

impl Scope {
    /// What `sp setup CLIENT` needs after it to mean this scope.
    pub fn flag(self) -> &'static str {
        match self {
            Self::User => "",
            Self::Project => " --project",
        }
    }
}

impl Client {
    /// Its name on the command line, its title, and the key under which its servers are.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::ClaudeCode => ("claude-code", "Claude Code", "mcpServers"),
            Self::ClaudeDesktop => ("claude-desktop", "Claude Desktop", "mcpServers"),
            Self::Codex => ("codex", "Codex", "mcp_servers"),
            Self::Cursor => ("cursor", "Cursor", "mcpServers"),
            Self::Vscode => ("vscode", "VS Code", "servers"),
            Self::Gemini => ("gemini", "Gemini CLI", "mcpServers"),
            Self::Opencode => ("opencode", "opencode", "mcp"),
        }
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn title(self) -> &'static str {
        self.names().1
    }

    pub fn key(self) -> &'static str {
        self.names().2
    }

    /// The files that the client reads, or else the one to create. Never empty.
    pub fn files(self, scope: Scope) -> Result<Vec<PathBuf>, Invalid> {
        let file = match scope {
            Scope::User => self.user_file()?,
            Scope::Project => here()?.join(self.project_file()?),
        };
        // opencode reads both, and the one with comments wins.
        let commented = (self == Self::Opencode).then(|| file.with_extension("jsonc"));
        let all = commented.into_iter().chain([file.clone()]);
        let found: Vec<_> = all.filter(|path| path.symlink_metadata().is_ok()).collect();
        Ok(if found.is_empty() { vec![file] } else { found })
    }

    fn user_file(self) -> Result<PathBuf, Invalid> {
        let chosen_or_home = |name| chosen(name).map_or_else(user_home, Ok);
        Ok(match self {
            Self::ClaudeCode => chosen_or_home("CLAUDE_CONFIG_DIR")?.join(".claude.json"),
            Self::ClaudeDesktop => config_home()?.join("Claude/claude_desktop_config.json"),
            Self::Codex => match chosen("CODEX_HOME") {
                Some(folder) => folder.join("config.toml"),
                None => user_home()?.join(".codex/config.toml"),
            },
            Self::Cursor => user_home()?.join(".cursor/mcp.json"),
            Self::Vscode => config_home()?.join("Code/User/mcp.json"),
            Self::Gemini => chosen_or_home("GEMINI_CLI_HOME")?.join(".gemini/settings.json"),
            Self::Opencode => config_home()?.join("opencode/opencode.json"),
        })
    }

    fn project_file(self) -> Result<&'static str, Invalid> {
        match self {
            Self::ClaudeCode => Ok(".mcp.json"),
            Self::ClaudeDesktop => {
                Err(Invalid("Claude Desktop has no config per project; leave out --project".into()))
            }
            Self::Codex => Ok(".codex/config.toml"),
            Self::Cursor => Ok(".cursor/mcp.json"),
            Self::Vscode => Ok(".vscode/mcp.json"),
            Self::Gemini => Ok(".gemini/settings.json"),
            Self::Opencode => Ok("opencode.json"),
        }
    }

    /// The copies that the client itself makes of the user's config, tokens and all.
    pub fn backups(self) -> Vec<PathBuf> {
        let (Self::ClaudeCode, Ok(file)) = (self, self.user_file()) else { return Vec::new() };
        let folders = ["", "backups", ".claude/backups"].map(|name| file.with_file_name(name));
        let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten();
        let mut copies: Vec<_> = (entries.flatten())
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(".claude.json.backup"))
            .map(|entry| entry.path())
            .collect();
        copies.sort();
        copies
    }

    /// The fields that say what to start.
    pub fn launch(self, program: &str, arguments: &[String]) -> Vec<(&'static str, Value)> {
        if self == Self::Opencode {
            let words = [program].into_iter().chain(arguments.iter().map(String::as_str));
            return vec![("command", words.collect())];
        }
        vec![("command", json!(program)), ("args", json!(arguments))]
    }

    /// The further fields of Sealpoint's entry. A value that the user has set stays.
    pub fn defaults(self) -> Vec<(&'static str, Value)> {
        match self {
            Self::ClaudeCode | Self::Cursor | Self::Vscode => vec![("type", json!("stdio"))],
            Self::Codex => vec![("tool_timeout_sec", json!(CLIENT_WAIT_SECONDS))],
            Self::Opencode => {
                vec![("type", json!("local")), ("timeout", json!(CLIENT_WAIT_SECONDS * 1000))]
            }
            Self::ClaudeDesktop | Self::Gemini => Vec::new(),
        }
    }

    /// Whether the client would put something else in the place of a part of `text`.
    pub fn expands(self, text: &str) -> bool {
        let starts_name = |rest: &str| rest.starts_with(|c: char| c.is_alphabetic() || c == '_');
        match self {
            Self::ClaudeDesktop | Self::Codex => false,
            Self::ClaudeCode | Self::Cursor | Self::Vscode => text.contains("${"),
            Self::Gemini => text.contains("${") || text.split('$').skip(1).any(starts_name),
            Self::Opencode => text.contains("{env:") || text.contains("{file:"),
        }
    }
}

pub fn user_home() -> Result<PathBuf, Invalid> {
    let home = env::home_dir().filter(|home| home.is_absolute());
    home.ok_or_else(|| Invalid("this user has no home folder; set HOME".into()))
}

/// The XDG specification has an empty or relative `XDG_CONFIG_HOME` ignored.
pub fn config_home() -> Result<PathBuf, Invalid> {
    let set = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    set.map_or_else(|| Ok(user_home()?.join(".config")), Ok)
}

pub fn here() -> Result<PathBuf, Invalid> {
    env::current_dir().map_err(|why| Invalid(format!("this folder is gone: {why}")))
}

fn chosen(variable: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(variable)?).ok()
}
