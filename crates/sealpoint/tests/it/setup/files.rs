//! What becomes of the rest of a config file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use sealpoint_testkit::Home;

use super::User;

const VSCODE: &str = ".config/Code/User/mcp.json";
const CODEX: &str = ".codex/config.toml";

fn comes_back(client: &str, file: &str, texts: &[&str]) {
    let user = User::of(Home::empty());
    let windows = texts.iter().map(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")));
    for text in texts.iter().map(ToString::to_string).chain(windows) {
        user.write(file, &text);
        user.setup(&[client]).ok();
        let edited = user.read(file);
        let mut rest = edited.chars();
        assert!(text.chars().all(|c| rest.any(|kept| kept == c)), "{text}\n{edited}");
        assert!(edited.contains("sealpoint"), "{edited}");
        if text.contains('\r') {
            assert_eq!(edited.matches('\n').count(), edited.matches("\r\n").count(), "{edited}");
        }
        user.setup(&[client]).ok().says("nothing changed");
        user.setup(&[client, "--remove"]).ok();
        assert_eq!(user.read(file), text, "{edited}");
    }
}

#[test]
fn json_is_the_same_byte_for_byte_after_setup_and_removal() {
    comes_back(
        "vscode",
        VSCODE,
        &[
            "{\n  \"servers\": {}\n}\n",
            r#"{"n":1.50,"big":123456789012345678901234567890,"servers":{"a":{"url":"\u00e9"}}}"#,
            "// top\n{\n\t\"servers\": { // mine\n\t\t\"a\": {} // why, and so on\n\t},\n}",
            "{\n    \"servers\": {\n        \"a\": {} /* , */ ,\n\n        // \"b\": {}\n    }\n}\n",
            "{ \"servers\": { \"a\": {}, } }",
            "{\"servers\": {\n  // none yet\n}}",
        ],
    );
}

#[test]
fn toml_is_the_same_byte_for_byte_after_setup_and_removal() {
    comes_back(
        "codex",
        CODEX,
        &[
            "model = 'x' # mine\n",
            "model = 'x'\n# no last line end",
            "a.x = 1\nb = 2\na.y = 3\n\n[mcp_servers.a]\ncommand = \"a\"\n\n[tui]\n# end\n",
            "mcp_servers.a.command = 'a'\n",
            "mcp_servers = { a = { command = 'a' } }\n",
            "[mcp_servers]\na = { command = 'a' }\n\n",
        ],
    );
}

#[test]
fn a_file_that_does_not_parse_is_left_alone_and_not_quoted() {
    let user = User::of(Home::empty());
    for (client, file, text, cause) in [
        ("vscode", VSCODE, &b"{\n\"a\": \"hunter2\" \"b\": 1}"[..], "line 2"),
        ("vscode", VSCODE, b"[\"hunter2\"]", "not a JSON object"),
        ("vscode", VSCODE, b"{\"servers\": [\"hunter2\"]}", "no servers by name"),
        ("vscode", VSCODE, b"\xff\xfe{\0}\0", "UTF-8"),
        ("codex", CODEX, b"a = 1\nkey = hunter2\n", "line 2"),
    ] {
        user.write(file, text);
        for flags in [&[client][..], &[client, "--remove"]] {
            assert!(!user.setup(flags).exits(2).says(cause).text().contains("hunter2"));
            assert_eq!(fs::read(user.path(file)).unwrap(), text);
        }
    }
}

#[test]
fn a_link_stays_a_link_and_its_target_is_replaced_whole_with_its_mode() {
    let user = User::of(Home::empty());
    let target = user.path("dotfiles/claude.json");
    user.write("dotfiles/claude.json", "{}");
    fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
    symlink("dotfiles/claude.json", user.path(".claude.json")).unwrap();
    let before = target.metadata().unwrap();
    user.setup(&["claude-code"]).ok();
    assert!(user.path(".claude.json").is_symlink());
    assert!(user.read("dotfiles/claude.json").contains("sealpoint"));
    assert_eq!(target.metadata().unwrap().mode(), before.mode());
    assert_ne!(target.metadata().unwrap().ino(), before.ino());
    assert_eq!(user.path("dotfiles").read_dir().unwrap().count(), 1);

    fs::set_permissions(&target, Permissions::from_mode(0o444)).unwrap();
    user.setup(&["claude-code", "--remove"]).exits(2).says("read-only");
}

#[test]
fn a_failed_write_leaves_the_old_file_and_no_draft() {
    let user = User::of(Home::empty());
    let text = format!("# {}\n", "x".repeat(4096));
    user.write(CODEX, &text);
    user.setup(&["codex"]).under_shell(r#"ulimit -f 2; exec "$@""#).exits(2).says("be written");
    assert_eq!(user.read(CODEX), text);
    assert_eq!(user.path(".codex").read_dir().unwrap().count(), 1);
}

#[test]
fn removal_creates_no_file() {
    let user = User::of(Home::empty());
    user.setup(&["codex", "--remove"]).ok().says("nothing changed");
    assert!(!user.path(".codex").exists());
}
