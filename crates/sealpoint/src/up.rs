//! `sp up`: from nothing to an open vault, and then the console.

use std::io;
use std::sync::Arc;

use sealpoint_console::terminal::{self, Host, Leave, Lines, Link, Locked};
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_os::interrupt;
use sealpoint_wire::owner::Request;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::link::{self, Daemon};
use crate::owner::{self, Owner};
use crate::{init, lifecycle, output, prompt};

pub fn run(cx: &Context) -> Done {
    let is_new = !cx.home.has_vault();
    let (daemon, actions) = open(cx, is_new)?;
    let link = Link::new(daemon.connection)
        .map_err(|error| Failure::refused(format!("the console did not start: {error}")))?;
    let passphrase_file = cx.passphrase_file.clone();
    let prover = Prover(Context { home: cx.home.clone(), json: cx.json, passphrase_file });
    let full = !cx.json && terminal::has_full_screen();
    let mut ended = Ok(Leave::Onward(Vec::new()));
    // A full screen would cover a new vault's recovery code. Lines leave it in sight, and miss no card.
    if is_new || !full {
        introduce(actions == 0 && !full);
        ended = lines(cx, Lines::new(&link, &prover), full);
    }
    let ended = match ended {
        Ok(Leave::Onward(calls)) => terminal::full_screen(&link, Arc::new(prover), calls),
        other => other.map(drop),
    };
    lifecycle::lock(cx)?;
    match ended {
        Err(error) if !matches!(link::daemon(&cx.home), Ok(None)) => {
            Err(Failure::refused(format!("the console ended: {error}")))
        }
        _ => Ok(()),
    }
}

/// Also counts the actions. The key serves this step and is gone before the console starts.
fn open(cx: &Context, is_new: bool) -> Done<(Daemon, usize)> {
    let (key, actions) = if is_new {
        output::line(format!("Creating a vault in {}.", cx.home.dir().display()));
        (init::create(cx)?, 0)
    } else {
        let owner = Owner::prove(cx, "up")?;
        (owner.key, owner.vault.actions().len())
    };
    let mut daemon = lifecycle::started(&cx.home)?;
    // First, so that there is no moment at which killing this process leaves the vault open.
    daemon.ask(Some(&key), Request::Console)?;
    daemon.ask(Some(&key), Request::Unlock)?;
    output::line("The vault is open.");
    Ok((daemon, actions))
}

fn introduce(with_first_steps: bool) {
    if with_first_steps {
        output::line("");
        output::line("1. In another terminal, add an action:  sp action add github");
        output::line("2. Connect your agent:                  sp setup claude-code");
        output::line("3. Ask the agent to use the action. Its card appears here.");
        output::line("");
    }
    output::line(if sealpoint_os::terminal::available() {
        "Calls and cards appear here. Keys: l locks, q locks and leaves."
    } else {
        "Calls and cards appear here. Ending this process locks the vault."
    });
}

fn lines(cx: &Context, mut lines: Lines<'_>, onward: bool) -> io::Result<Leave> {
    let mut key = None;
    loop {
        match lines.run(key, onward)? {
            Leave::Unlock => {}
            leave => return Ok(leave),
        }
        let owner = Owner::prove(cx, "up");
        if interrupt::happened() {
            return Ok(Leave::Quit);
        }
        key = owner.map(|owner| owner.key).map_err(Failure::report).ok();
    }
}

/// Does the work of [`Owner::prove`] with a passphrase from the console's own form.
struct Prover(Context);

impl Host for Prover {
    fn needs_typing(&self) -> bool {
        self.0.passphrase_file.is_none()
    }

    fn key(&self, typed: Option<&Passphrase>) -> Result<DataKey, String> {
        let passphrase = match typed {
            Some(typed) => typed.clone(),
            None => prompt::passphrase(&self.0).map_err(|_| "the passphrase file can't be read")?,
        };
        owner::key_for_console(&self.0, "up", &passphrase)
    }

    fn lock(&self) -> Locked {
        lifecycle::lock_home(&self.0.home).map_err(|failure| failure.to_string())
    }
}
