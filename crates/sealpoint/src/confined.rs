//! `sp status` in a sandbox or a container, which has the agent socket and nothing else of a home.

use std::path::{Path, PathBuf};

use sealpoint_core::reply::State;
use sealpoint_sandbox::SOCKET_FOLDER;
use serde_json::json;

use crate::{Done, output};

/// The socket that the front doors would use, if it is the one that a sandbox is given.
pub fn agent_socket(home: Option<PathBuf>) -> Option<PathBuf> {
    let (socket, _) = crate::run::front_door(None, home).ok()?;
    socket.starts_with(SOCKET_FOLDER).then_some(socket)
}

pub fn status(socket: &Path, json: bool) -> Done {
    let state = sealpoint_shim::state::state(socket).map_err(|why| usage!("{}", why.message))?;
    if json {
        let socket = socket.to_string_lossy();
        output::json(&json!({"state": state, "confined": true, "agent_socket": socket}));
        return Ok(());
    }
    let meaning = match state {
        State::Open => "calls go through the owner's rules and cards",
        State::Locked => "every call is refused; the owner opens it outside, with sp unlock",
        State::Stopped => "the owner starts it outside, with sp up or sp unlock",
        State::Quarantined => "every call is refused; sp status outside says why",
    };
    output::line(format!("State:         {state} ({meaning})"));
    output::line("Home:          out of reach from this sandbox");
    output::line(format!("Agent socket:  {}", socket.display()));
    Ok(())
}
