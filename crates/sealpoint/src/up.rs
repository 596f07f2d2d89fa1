//! `sp up`: from nothing to an open vault, and then the console.

use sealpoint_console::terminal::{Console, Leave};
use sealpoint_wire::owner::{Request, State};
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::link::Daemon;
use crate::owner::Owner;
use crate::{init, lifecycle, output};

pub fn run(cx: &Context) -> Done {
    let mut daemon = open(cx)?;
    loop {
        let state = match daemon.ask(None, Request::Status)? {
            sealpoint_wire::owner::Reply::Status(status) => status.state,
            _ => State::Locked,
        };
        match Console::new(&mut daemon.connection, state).run() {
            Ok(Leave::Quit) => return lifecycle::lock(cx),
            Ok(Leave::Unlock) => {
                let unlocked = Owner::prove(cx, "up")
                    .and_then(|owner| daemon.ask(Some(&owner.key), Request::Unlock));
                match unlocked {
                    Ok(_) => output::line("The vault is open."),
                    Err(failure) => drop(failure.report()),
                }
            }
            Err(error) => {
                lifecycle::lock(cx)?;
                let ended = matches!(crate::link::daemon(&cx.home), Ok(None));
                return if ended {
                    Ok(())
                } else {
                    Err(Failure::refused(format!("the console ended: {error}")))
                };
            }
        }
    }
}

/// The key serves this step and is gone before the console starts.
fn open(cx: &Context) -> Done<Daemon> {
    let (key, actions) = if cx.home.has_vault() {
        let owner = Owner::prove(cx, "up")?;
        (owner.key, owner.vault.actions().len())
    } else {
        output::line(format!("Creating a vault in {}.", cx.home.dir().display()));
        (init::create(cx)?, 0)
    };
    let mut daemon = lifecycle::started(&cx.home)?;
    // First, so that there is no moment at which killing this process leaves the vault open.
    daemon.ask(Some(&key), Request::Console)?;
    daemon.ask(Some(&key), Request::Unlock)?;
    output::line("The vault is open.");
    if actions == 0 {
        next_steps(cx);
    }
    output::line(if sealpoint_os::terminal::available() {
        "Calls and cards appear here. Keys: l locks, q locks and leaves."
    } else {
        "Calls and cards appear here. Ending this process locks the vault."
    });
    Ok(daemon)
}

fn next_steps(cx: &Context) {
    let program = std::env::current_exe().unwrap_or_else(|_| "sp".into());
    let home = cx.home.dir().to_string_lossy();
    let server = json!({"command": program.to_string_lossy(), "args": ["mcp", "--home", home]});
    for line in [
        "",
        "1. In another terminal, add an action. It asks for the secret:",
        "     sp action add http github --url https://api.github.com --secret github",
        "2. Add this MCP server to your agent's client:",
        &format!("     {server}"),
        "3. Ask the agent to use it, and answer its card here.",
        "",
    ] {
        output::line(line);
    }
}
