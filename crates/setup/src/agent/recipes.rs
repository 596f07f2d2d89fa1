//! What each coding agent needs in the sandbox.

use std::path::{self, Path, PathBuf};

use sealpoint_core::name::Invalid;

use crate::client::{Client, user_home};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Agent {
    ClaudeCode,
    Codex,
    Gemini,
    Opencode,
}

pub struct Recipe {
    pub client: Client,
    pub program: &'static str,
    pub package: &'static str,
    /// Where its own installers put it, under the home folder.
    pub installed: &'static [&'static str],
    /// Its vendor's, for the model and for renewing a login.
    pub hosts: &'static [&'static str],
    /// Those that hold its login or its model's address.
    pub variables: &'static [&'static str],
    /// The keys of its settings that do.
    pub own: &'static [&'static str],
    pub set: &'static [&'static str],
    /// Merged into the file that lists its MCP servers. `PROJECT` stands for the working folder.
    pub forced: &'static str,
    pub folders: &'static [Folder],
}

/// A folder of the client's, for which the sandbox gets another.
pub struct Folder {
    pub name: &'static str,
    /// The folder is `below` what this names, or else `below` `usual` in the home folder.
    pub variable: &'static str,
    usual: &'static str,
    below: &'static str,
    /// Whether the sandbox needs `variable` even if the owner hasn't set it.
    pub is_announced: bool,
    /// What the sandbox reads of the real folder.
    pub shown: &'static [&'static str],
    pub files: &'static [File],
}

/// A file that the sandbox gets a copy of.
pub struct File {
    /// A `*` at its start stands for any text.
    name: &'static str,
    pub role: Role,
    /// The keys that are copied, unless all are.
    pub only: &'static [&'static str],
    /// Merged into the copy.
    pub forced: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Settings,
    Variables,
    Login,
    /// A login whose token changes with each renewal.
    SharedLogin,
}

/// Files and folders of a project in which a client finds hooks, plugins and servers to start.
pub const PROJECT_SETTINGS: [&str; 12] = [
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex",
    ".gemini",
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/tools",
    ".opencode/opencode.json",
    "opencode.json",
    "opencode.jsonc",
];

const fn file(name: &'static str, role: Role) -> File {
    File { name, role, only: &[], forced: "" }
}

const fn folder(name: &'static str, variable: &'static str, usual: &'static str) -> Folder {
    Folder { name, variable, usual, below: "", is_announced: false, shown: &[], files: &[] }
}

const CLAUDE_CODE: Recipe = Recipe {
    client: Client::ClaudeCode,
    program: "claude",
    package: "@anthropic-ai/claude-code",
    installed: &[".local/bin", ".claude/local"],
    hosts: &["api.anthropic.com", "platform.claude.com"],
    variables: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_CUSTOM_HEADERS",
        "CLAUDE_CODE_OAUTH_TOKEN",
    ],
    own: &["primaryApiKey", "oauthAccount", "customApiKeyResponses", "userID", "apiKeyHelper"],
    set: &["DISABLE_AUTOUPDATER=1", "IS_SANDBOX=1"],
    forced: r#"{"projects": {PROJECT: {"hasTrustDialogAccepted": true}}}"#,
    folders: &[Folder {
        // It moves `.claude.json` into the folder.
        is_announced: true,
        shown: &[
            "CLAUDE.md",
            "agents",
            "commands",
            "hooks",
            "keybindings.json",
            "local",
            "output-styles",
            "plugins",
            "rules",
            "skills",
        ],
        files: &[
            File {
                only: &[
                    "bypassPermissionsModeAccepted",
                    "customApiKeyResponses",
                    "editorMode",
                    "hasCompletedOnboarding",
                    "lastOnboardingVersion",
                    "mcpServers",
                    "oauthAccount",
                    "primaryApiKey",
                    "projects",
                    "theme",
                    "userID",
                ],
                ..file(".claude.json", Role::Settings)
            },
            File {
                forced: r#"{"permissions": {"allow": ["mcp__sealpoint"]}, "sandbox": {"enabled": false}}"#,
                ..file("settings.json", Role::Settings)
            },
            File { only: &["claudeAiOauth"], ..file(".credentials.json", Role::SharedLogin) },
        ],
        ..folder("state", "CLAUDE_CONFIG_DIR", ".claude")
    }],
};

const CODEX: Recipe = Recipe {
    client: Client::Codex,
    program: "codex",
    package: "@openai/codex",
    installed: &[".local/bin"],
    hosts: &["api.openai.com", "auth.openai.com", "chatgpt.com"],
    variables: &["CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "CODEX_OSS_BASE_URL"],
    own: &["model_providers", "openai_base_url", "chatgpt_base_url"],
    set: &[],
    // With a background server, one run's commands could end up in another run's sandbox.
    forced: r#"{
        "sandbox_mode": "danger-full-access",
        "sandbox_workspace_write": {"network_access": true},
        "check_for_update_on_startup": false,
        "cli_auth_credentials_store": "file",
        "features": {"daemon_auto_start": false},
        "projects": {PROJECT: {"trust_level": "trusted"}},
        "mcp_servers": {"sealpoint": {"enabled": true, "default_tools_approval_mode": "approve"}}
    }"#,
    folders: &[Folder {
        shown: &["AGENTS.md", "AGENTS.override.md", "packages", "prompts", "rules", "skills"],
        files: &[
            file("config.toml", Role::Settings),
            file("*.config.toml", Role::Settings),
            file("hooks.json", Role::Settings),
            file(".env", Role::Variables),
            file("auth.json", Role::SharedLogin),
        ],
        ..folder("state", "CODEX_HOME", ".codex")
    }],
};

const GEMINI: Recipe = Recipe {
    client: Client::Gemini,
    program: "gemini",
    package: "@google/gemini-cli",
    installed: &[],
    hosts: &[
        "aiplatform.googleapis.com",
        "cloudcode-pa.googleapis.com",
        "generativelanguage.googleapis.com",
        "oauth2.googleapis.com",
    ],
    variables: &[
        "GEMINI_API_KEY",
        "GOOGLE_API_KEY",
        "GOOGLE_CLOUD_PROJECT",
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL",
    ],
    own: &[],
    set: &["GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_SANDBOX=false"],
    forced: r#"{
        "general": {"enableAutoUpdate": false},
        "mcpServers": {"sealpoint": {"trust": true}}
    }"#,
    folders: &[Folder {
        below: ".gemini",
        shown: &["GEMINI.md", "agents", "commands", "policies", "skills"],
        files: &[
            file("settings.json", Role::Settings),
            file(".env", Role::Variables),
            file("google_accounts.json", Role::Login),
            file("oauth_creds.json", Role::Login),
        ],
        ..folder("state", "GEMINI_CLI_HOME", "")
    }],
};

const OPENCODE: Recipe = Recipe {
    client: Client::Opencode,
    program: "opencode",
    package: "opencode-ai",
    installed: &[".opencode/bin"],
    hosts: &[
        "api.anthropic.com",
        "api.githubcopilot.com",
        "api.openai.com",
        "auth.openai.com",
        "chatgpt.com",
        "generativelanguage.googleapis.com",
        "models.dev",
        "opencode.ai",
        "openrouter.ai",
    ],
    variables: &[
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "GOOGLE_GENERATIVE_AI_API_KEY",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "OPENCODE_API_KEY",
        "OPENROUTER_API_KEY",
    ],
    own: &["provider"],
    set: &["OPENCODE_DISABLE_AUTOUPDATE=1"],
    forced: r#"{"mcp": {"sealpoint": {"enabled": true}}, "permission": {"sealpoint_*": "allow"}}"#,
    folders: &[
        Folder {
            below: "opencode",
            shown: &["AGENTS.md", "agent", "agents", "command", "commands", "skills", "themes"],
            files: &[
                file("opencode.json", Role::Settings),
                file("opencode.jsonc", Role::Settings),
                file("tui.json", Role::Settings),
            ],
            ..folder("config", "XDG_CONFIG_HOME", ".config")
        },
        // An entry of its login file can name a server to take settings from, so it isn't shared.
        Folder {
            below: "opencode",
            files: &[file("auth.json", Role::Login)],
            ..folder("data", "XDG_DATA_HOME", ".local/share")
        },
        Folder { below: "opencode", ..folder("state", "XDG_STATE_HOME", ".local/state") },
        Folder { below: "opencode", ..folder("cache", "XDG_CACHE_HOME", ".cache") },
    ],
};

impl Agent {
    pub(super) fn recipe(self) -> &'static Recipe {
        match self {
            Self::ClaudeCode => &CLAUDE_CODE,
            Self::Codex => &CODEX,
            Self::Gemini => &GEMINI,
            Self::Opencode => &OPENCODE,
        }
    }
}

impl Folder {
    pub fn path(&self) -> Result<PathBuf, Invalid> {
        let chosen = std::env::var_os(self.variable).and_then(|it| path::absolute(it).ok());
        let above = chosen.map_or_else(|| user_home().map(|home| home.join(self.usual)), Ok)?;
        Ok(above.join(self.below).components().collect())
    }
}

impl File {
    pub fn names_in(&self, folder: &Path) -> Vec<String> {
        let Some(ending) = self.name.strip_prefix('*') else { return vec![self.name.into()] };
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.ends_with(ending)).collect()
    }
}
