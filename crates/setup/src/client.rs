//! What is known of each client: where it keeps its servers, and how it spells one.

use std::env;
use std::path::{self, PathBuf};

use sealpoint_core::name::Invalid;
use serde_json::{Value, json};

/// How long a client is told to wait for a call. The usual 60 s don't cover a card and then the call.
pub const CLIENT_WAIT_SECONDS: u64 = 600;

/// opencode's files in a project. A later one outranks an earlier one.
pub(crate) const OPENCODE_PROJECT: [&str; 4] =
    ["opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"];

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

    /// The client's main file, whether or not it exists, and then the others that it reads.
    pub fn files(self, scope: Scope) -> Result<Vec<PathBuf>, Invalid> {
        let file = match scope {
            Scope::User => self.user_file()?,
            Scope::Project => here()?.join(self.project_file()?),
        };
        let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
        // opencode reads both, and the one with comments wins.
        let commented = (self == Self::Opencode).then(|| file.with_extension("jsonc"));
        let mut files: Vec<_> =
            commented.into_iter().chain([file.clone()]).filter(exists).collect();
        if files.is_empty() {
            files.push(file);
        }
        for other in self.other_files(scope)?.into_iter().filter(exists) {
            if !files.contains(&other) {
                files.push(other);
            }
        }
        Ok(files)
    }

    fn other_files(self, scope: Scope) -> Result<Vec<PathBuf>, Invalid> {
        let below = |folder: PathBuf, names: &[&str]| -> Vec<PathBuf> {
            names.iter().map(|name| folder.join(name)).collect()
        };
        Ok(match (self, scope) {
            (Self::Vscode, Scope::Project) => below(here()?, &[".mcp.json", ".github/mcp.json"]),
            (Self::Vscode, Scope::User) => {
                let mut files = vec![copilot_folder()?.join("mcp-config.json")];
                for folder in [self.folder()?, config_home()?.join("Code - Insiders/User")] {
                    let profiles =
                        folder.join("profiles").read_dir().into_iter().flatten().flatten();
                    let folders = [folder].into_iter().chain(profiles.map(|it| it.path()));
                    files.extend(folders.map(|folder| folder.join("mcp.json")));
                }
                files
            }
            (Self::Opencode, Scope::Project) => below(here()?, &OPENCODE_PROJECT),
            (Self::Opencode, Scope::User) => {
                let mut files = below(self.folder()?, &["config.json"]);
                files.extend(chosen("OPENCODE_CONFIG"));
                let folders = [user_home()?.join(".opencode")]
                    .into_iter()
                    .chain(chosen("OPENCODE_CONFIG_DIR"));
                files
                    .extend(folders.flat_map(|it| below(it, &["opencode.jsonc", "opencode.json"])));
                files
            }
            _ => Vec::new(),
        })
    }

    /// Where it keeps the user's settings.
    pub(crate) fn folder(self) -> Result<PathBuf, Invalid> {
        let home = user_home()?;
        Ok(match self {
            Self::ClaudeCode => chosen("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude")),
            Self::ClaudeDesktop => config_home()?.join("Claude"),
            Self::Codex => chosen("CODEX_HOME").unwrap_or(home.join(".codex")),
            Self::Cursor => home.join(".cursor"),
            Self::Vscode => config_home()?.join("Code/User"),
            Self::Gemini => chosen("GEMINI_CLI_HOME").unwrap_or(home).join(".gemini"),
            Self::Opencode => config_home()?.join("opencode"),
        })
    }

    pub(crate) fn user_file(self) -> Result<PathBuf, Invalid> {
        let name = match self {
            Self::ClaudeCode => {
                return Ok(chosen("CLAUDE_CONFIG_DIR")
                    .map_or_else(user_home, Ok)?
                    .join(".claude.json"));
            }
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::Codex => "config.toml",
            Self::Cursor | Self::Vscode => "mcp.json",
            Self::Gemini => "settings.json",
            Self::Opencode => "opencode.json",
        };
        Ok(self.folder()?.join(name))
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

pub(crate) fn copilot_folder() -> Result<PathBuf, Invalid> {
    chosen("COPILOT_HOME").map_or_else(|| Ok(user_home()?.join(".copilot")), Ok)
}

pub fn here() -> Result<PathBuf, Invalid> {
    env::current_dir().map_err(|why| Invalid(format!("this folder is gone: {why}")))
}

fn chosen(variable: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(variable)?).ok()
}
