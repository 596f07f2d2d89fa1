//! A client's local server as Sealpoint would start it, with its tokens in variables.

use std::collections::BTreeMap;
use std::path::Path;

use sealpoint_core::mcp::LocalServer;
use sealpoint_core::text;

use crate::client::{self, Scope};
use crate::environment::{inherited, located_in, proxy_logins};
use crate::plan::{Place, Tokens};
use crate::server::{Server, VARIABLES};
use crate::{TOKENS, folder};

pub fn server(
    server: &Server,
    scope: Scope,
    mut words: Vec<String>,
    tokens: &mut Tokens,
) -> Result<LocalServer, String> {
    let mut variables: BTreeMap<_, _> = server.pairs(&VARIABLES)?.into_iter().collect();
    for (name, value) in take_env_prefix(&mut words) {
        if variables.insert(name.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(format!("it sets {} twice", text::quoted(&name)));
        }
    }
    let mut secret_env = BTreeMap::new();
    for at in TOKENS.in_arguments(&words) {
        // Any user can read a process's arguments, so Sealpoint puts no secret there.
        let (variable, value) = move_to_variable(&mut words, at).ok_or_else(|| {
            format!(
                "argument {at} may be a token, and every user can read a process's arguments; \
                 give it to the server in a variable, and run this again"
            )
        })?;
        if variables.contains_key(&variable) || secret_env.contains_key(&variable) {
            return Err(format!("it sets {} twice", text::quoted(&variable)));
        }
        let secret = tokens.take(&variable, Place::Argument(at, variable.clone()), &value)?;
        secret_env.insert(variable, secret);
    }
    let mut plain_env = inherited();
    for (name, value) in variables {
        if TOKENS.is_token(&name, &value) {
            let secret = tokens.take(&name, Place::Variable(name.clone()), &value)?;
            secret_env.insert(name, secret);
        } else {
            plain_env.insert(name, value);
        }
    }
    plain_env.retain(|name, _| !secret_env.contains_key(name));

    let folder = folder::folder(server, scope)?;
    let follows_project = folder.is_none() && folder::runs_project_file(&words);
    // An agent could put any program there, and would be handed the token.
    if follows_project && !secret_env.is_empty() {
        return Err(
            "it runs a file that is relative to whichever project is open, which would get \
                    its token; make the path absolute"
                .into(),
        );
    }
    for (name, url) in proxy_logins() {
        if !follows_project && !plain_env.contains_key(&name) && !secret_env.contains_key(&name) {
            let secret = tokens.take(&name, Place::Shell(name.clone()), &url)?;
            secret_env.insert(name, secret);
        }
    }
    if let Some(program) = words.first_mut() {
        let path = plain_env.get("PATH").map(String::as_str).unwrap_or_default();
        let now = folder.clone().map_or_else(client::here, Ok).map_err(|why| why.0)?;
        let found = located_in(program, path.as_ref(), &now)
            .ok_or("its program can't be found; install it, or give its whole path")?;
        if folder.is_some() || !program.contains('/') {
            *program = found;
        }
    }
    let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
    Ok(LocalServer { command: words, folder, plain_env, secret_env, sandbox: None })
}

/// Makes `env A=b program` into `program`, and returns the variables.
fn take_env_prefix(words: &mut Vec<String>) -> Vec<(String, String)> {
    let Some((_, rest)) = words.split_first().filter(|(first, _)| is_program(first, "env")) else {
        return Vec::new();
    };
    let pairs: Vec<_> = rest.iter().map_while(|word| assignment(word)).collect();
    if rest.get(pairs.len()).is_none_or(|program| program.starts_with('-')) {
        return Vec::new();
    }
    words.drain(..=pairs.len());
    pairs
}

/// Rewrites the word at `at` for the programs that can take the same from a variable.
fn move_to_variable(words: &mut [String], at: usize) -> Option<(String, String)> {
    let (before, rest) = words.split_at_mut_checked(at)?;
    let (program, flag, word) = (before.first()?, before.last()?.as_str(), rest.first_mut()?);
    if ["docker", "podman"].iter().any(|name| is_program(program, name)) {
        let joined = word.strip_prefix("--env=");
        let pair = joined.or(matches!(flag, "-e" | "--env").then_some(word))?;
        let (name, value) = assignment(pair)?;
        *word = if joined.is_some() { format!("--env={name}") } else { name.clone() };
        return Some((name, value));
    }
    let bridge =
        |word: &String| word.split('@').next().is_some_and(|it| is_program(it, "mcp-remote"));
    let (header, value) = word.split_once(':').filter(|_| flag == "--header")?;
    let (name, value) = (format!("MCP_HEADER_{at}"), value.trim().to_owned());
    before.iter().any(bridge).then_some(())?;
    *word = format!("{header}:${{{name}}}");
    Some((name, value))
}

fn is_program(word: &str, name: &str) -> bool {
    Path::new(word).ends_with(name)
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let fits = !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    fits.then(|| (name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(command: &str, at: usize) -> Option<(String, (String, String))> {
        let mut words: Vec<_> = command.split('|').map(str::to_owned).collect();
        move_to_variable(&mut words, at).map(|variable| (words.join("|"), variable))
    }

    #[test]
    fn a_token_leaves_the_arguments_only_of_programs_that_can_take_a_variable() {
        let expect = |words: &str, name: &str, value: &str| {
            Some((words.to_owned(), (name.to_owned(), value.to_owned())))
        };
        assert_eq!(
            moved("docker|run|-e|KEY=a=b|x", 3),
            expect("docker|run|-e|KEY|x", "KEY", "a=b")
        );
        assert_eq!(moved("podman|run|--env=KEY=a", 2), expect("podman|run|--env=KEY", "KEY", "a"));
        assert_eq!(
            moved("npx|mcp-remote@1|--header|Authorization: Bearer a", 3),
            expect(
                "npx|mcp-remote@1|--header|Authorization:${MCP_HEADER_3}",
                "MCP_HEADER_3",
                "Bearer a"
            )
        );
        assert_eq!(moved("npx|other|--header|Authorization: Bearer a", 3), None);
        assert_eq!(moved("docker|run|x|--token|a", 4), None);
    }
}
