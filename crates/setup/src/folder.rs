//! Where a client starts a local server, and the variables by which an entry names that place.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::client::{Client, Scope, here, user_home};
use crate::server::Server;

pub fn is_of_project(server: &Server, scope: Scope) -> bool {
    scope == Scope::Project || server.project.is_some()
}

/// `None` for a server that follows the project which is open.
pub fn folder(server: &Server, scope: Scope) -> Result<Option<PathBuf>, String> {
    let home = user_home().map_err(|why| why.0)?;
    let chosen = server.list(&["cwd"])?.pop().map(PathBuf::from).unwrap_or_default();
    let chosen = chosen.strip_prefix("~").map_or(chosen.clone(), |below| home.join(below));
    let base = if is_of_project(server, scope) {
        here().map_err(|why| why.0)?
    } else if chosen.is_absolute() || server.client == Client::ClaudeDesktop {
        home
    } else if chosen.components().all(|part| part == Component::CurDir) {
        return Ok(None);
    } else {
        return Err("its cwd is relative to whichever project is open; make it absolute".into());
    };
    Ok(Some(base.join(chosen).components().collect()))
}

/// Whether the program, or the script that is its first argument, is a file of the project.
pub fn runs_project_file(words: &[String]) -> bool {
    let is_relative = |word: &String| {
        let ending = Path::new(word).extension().unwrap_or_default();
        let is_script = "cjs jar js mjs php pl py rb sh ts".split(' ').any(|it| ending == it);
        word.starts_with("./")
            || word.starts_with("../")
            || (is_script && !word.starts_with('/') && !word.contains(' '))
    };
    let mut operands = words.iter().filter(|word| !word.starts_with('-'));
    let Some(program) = operands.next() else { return false };
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let interprets = "bash bun dash deno java node npx perl php python ruby sh tsx uv zsh"
        .split(' ')
        .any(|it| it == name);
    (program.contains('/') && !program.starts_with('/'))
        || (interprets
            && operands.find(|word| *word != "run").is_some_and(|it| is_relative(it) || it == "."))
}

/// `server` with the client's variables for the project and the home folder filled in.
pub fn resolved(server: &Server, scope: Scope) -> Server {
    let projects: &[&str] = match server.client {
        Client::Cursor | Client::Vscode => &["${workspaceFolder}", "${workspaceRoot}"],
        Client::ClaudeCode => &["${PWD}", "${CLAUDE_PROJECT_DIR}", "${CLAUDE_PROJECT_DIR:-.}"],
        Client::Gemini => &["${PWD}"],
        Client::Opencode => &["{env:PWD}"],
        Client::ClaudeDesktop | Client::Codex => return server.clone(),
    };
    let homes = ["${userHome}", "${env:HOME}", "${HOME}", "{env:HOME}"];
    let spelled = |folder: PathBuf| folder.to_string_lossy().into_owned();
    let home = user_home().ok().map(spelled);
    let project = here().ok().map(spelled).filter(|_| is_of_project(server, scope));
    let cwd = server.entry.get("cwd").and_then(Value::as_str);
    let starts_in_project = cwd.is_none_or(|cwd| cwd == "." || projects.contains(&cwd));
    let fill = |text: &mut String| {
        for variable in homes.into_iter().filter(|it| server.client.expands(it)) {
            *text = text.replace(variable, home.as_deref().unwrap_or(variable));
        }
        for variable in projects {
            if let Some(project) = &project {
                *text = text.replace(variable, project);
            } else if starts_in_project && is_path_in(text, variable) {
                *text = text.replacen(variable, ".", 1);
            }
        }
    };
    let mut server = server.clone();
    for field in ["command", "args", "cwd", "env", "environment"] {
        let values: Vec<&mut Value> = match server.entry.get_mut(field) {
            Some(Value::Array(items)) => items.iter_mut().collect(),
            Some(Value::Object(members)) => members.values_mut().collect(),
            one => one.into_iter().collect(),
        };
        for value in values {
            if let Value::String(text) = value {
                fill(text);
            }
        }
    }
    server
}

/// Whether `text` is one path that starts with `variable`, alone or as a flag's value. In a URL or
/// a container's mount, `.` would mean something else.
fn is_path_in(text: &str, variable: &str) -> bool {
    text.split_once(variable).is_some_and(|(before, after)| {
        let is_flag = before.starts_with("--") && before.find('=') == before.len().checked_sub(1);
        (before.is_empty() || is_flag)
            && (after.is_empty() || after.starts_with('/'))
            && !after.contains([':', ','])
    })
}
