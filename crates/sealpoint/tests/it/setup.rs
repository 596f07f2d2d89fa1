//! `sp setup`, always on a throwaway user.

mod adopt;
mod agents;
mod carry;
mod files;
mod published;
mod restore;

use std::fs;
use std::path::PathBuf;

use sealpoint_testkit::{Home, Run, binary};
use serde_json::{Value, json};

/// A user with a home folder and a project, beside a Sealpoint home.
pub struct User {
    pub home: Home,
}

impl User {
    pub fn of(home: Home) -> Self {
        let user = Self { home };
        fs::create_dir_all(user.path("project")).unwrap();
        user
    }

    /// With an open vault that asks for no session card.
    pub fn with_open_vault() -> Self {
        let home = Home::initialized();
        home.configure("session-approval", "off");
        home.unlock();
        Self::of(home)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.home.scratch("user").join(file)
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    pub fn runs(&self, run: Run) -> Run {
        run.env("HOME", self.path(""))
            .env("PATH", "/usr/bin:/bin")
            .current_dir(self.path("project"))
    }

    pub fn setup(&self, args: &[&str]) -> Run {
        self.runs(self.home.sp(&["setup"]).args(args))
    }

    pub fn adopt(&self, args: &[&str]) -> Run {
        self.runs(self.home.owner(&["setup", "--adopt"]).args(args))
    }
}

#[test]
fn each_client_gets_the_absolute_binary_and_home_without_a_vault() {
    let user = User::of(Home::empty_at("a \"home\""));
    let (sp, home) = (binary(), user.home.dir());
    let plain = json!({"command": sp, "args": ["mcp", "--home", home]});
    let typed = json!({"command": sp, "args": ["mcp", "--home", home], "type": "stdio"});
    let local = json!({"command": [sp, "mcp", "--home", home], "type": "local", "timeout": 600000});
    for (client, key, entry, own, project) in [
        ("claude-code", "mcpServers", &typed, ".claude.json", ".mcp.json"),
        ("claude-desktop", "mcpServers", &plain, ".config/Claude/claude_desktop_config.json", ""),
        ("cursor", "mcpServers", &typed, ".cursor/mcp.json", ".cursor/mcp.json"),
        ("vscode", "servers", &typed, ".config/Code/User/mcp.json", ".vscode/mcp.json"),
        ("gemini", "mcpServers", &plain, ".gemini/settings.json", ".gemini/settings.json"),
        ("opencode", "mcp", &local, ".config/opencode/opencode.json", "opencode.json"),
    ] {
        let expected = json!({key: {"sealpoint": entry}});
        assert_eq!(user.setup(&[client, "--json"]).ok().json()["changed"], true);
        assert_eq!(user.json(own), expected);
        assert_eq!(user.setup(&[client, "--json"]).ok().json()["changed"], false);
        if project.is_empty() {
            user.setup(&[client, "--project"]).exits(2).says("no config per project");
        } else {
            user.setup(&[client, "--project"]).ok();
            assert_eq!(user.json(&format!("project/{project}")), expected);
        }
        user.setup(&[client, "--remove"]).ok();
        assert_eq!(user.json(own), json!({key: {}}));
    }
    user.setup(&["codex"]).ok().says("no vault yet");
    let config: toml_edit::DocumentMut = user.read(".codex/config.toml").parse().unwrap();
    let entry = &config["mcp_servers"]["sealpoint"];
    assert_eq!(entry["command"].as_str(), sp.to_str());
    assert_eq!(entry["args"][2].as_str(), home.to_str());
    assert_eq!(entry["tool_timeout_sec"].as_integer(), Some(600));
    assert!(!home.exists());
}

#[test]
fn variables_that_move_a_config_are_honoured() {
    let user = User::of(Home::empty());
    user.write("moved/opencode/opencode.jsonc", "{}");
    for (client, variable, file) in [
        ("codex", "CODEX_HOME", "config.toml"),
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("vscode", "XDG_CONFIG_HOME", "Code/User/mcp.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.jsonc"),
    ] {
        user.setup(&[client]).env(variable, user.path("moved")).ok();
        assert!(user.read(&format!("moved/{file}")).contains("sealpoint"), "{client}");
    }
    assert!(!user.path("moved/opencode/opencode.json").exists());
}

#[test]
fn a_stale_entry_is_mended_and_keeps_what_the_user_added() {
    let user = User::of(Home::empty());
    let (sp, home) = (binary(), user.home.dir());
    let args = ["--home=/old", "mcp", "--action", "mcp"];
    let entry = json!({"command": "/gone/sp", "args": args, "timeout": 5});
    user.write(".gemini/settings.json", json!({"mcpServers": {"sealpoint": entry}}).to_string());
    user.setup(&["gemini"]).ok();
    assert_eq!(
        user.json(".gemini/settings.json")["mcpServers"]["sealpoint"],
        json!({"command": sp, "args": ["mcp", "--home", home, "--action", "mcp"], "timeout": 5})
    );
    let old = "[mcp_servers.sealpoint]\n  command = 'sp' # mine\n  args = ['mcp']\n";
    user.write(".codex/config.toml", old);
    user.setup(&["codex"]).ok();
    assert_eq!(
        user.read(".codex/config.toml"),
        format!(
            "[mcp_servers.sealpoint]\n  tool_timeout_sec = 600\n  command = {sp:?} # mine\n  \
             args = [\"mcp\", \"--home\", {home:?}]\n"
        )
    );
}

#[test]
fn another_server_with_our_name_is_neither_replaced_nor_removed() {
    let user = User::of(Home::empty());
    let config = r#"{"mcpServers": {"sealpoint": {"command": "other"}}}"#;
    user.write(".cursor/mcp.json", config);
    user.setup(&["cursor"]).exits(1).says("rename");
    user.setup(&["cursor", "--remove"]).exits(1);
    assert_eq!(user.read(".cursor/mcp.json"), config);
}

#[test]
fn a_home_that_the_client_would_expand_is_refused() {
    User::of(Home::empty_at("$USER")).setup(&["gemini"]).exits(2).says("would misread");
}
