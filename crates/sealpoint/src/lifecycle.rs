//! `sp unlock`, `lock`, `stop` and `status`. Each returns once its effect holds.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sealpoint_core::limits::LOCK_WAIT;
use sealpoint_os::keeper::Tag;
use sealpoint_os::process::Process;
use sealpoint_store::Home;
use sealpoint_wire::owner::{Order, Reply, Request, State, Status};
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::link::{self, Daemon, Holder};
use crate::owner::Owner;
use crate::{output, start};

#[derive(clap::Args)]
pub struct Unlock {
    /// Only if this daemon runs and has had no more than these `locks`, as `sp status` gave both
    #[arg(long, hide = true, value_name = "PID:LOCKS", value_parser = pid_and_locks)]
    if_locks: Option<(u32, u64)>,
}

fn pid_and_locks(text: &str) -> Result<(u32, u64), &'static str> {
    let parsed = || {
        let (pid, locks) = text.split_once(':')?;
        pid.parse().ok().zip(locks.parse().ok())
    };
    parsed().ok_or("give two numbers, as in 4711:3")
}

impl Unlock {
    pub fn run(self, cx: &Context) -> Done {
        let owner = Owner::prove(cx, "unlock")?;
        let (mut daemon, request) = match self.if_locks {
            None => (started(&cx.home)?, Request::Unlock),
            Some((pid, locks)) => {
                let same = |daemon: &Daemon| daemon.pid().is_none_or(|running| running == pid);
                let daemon = link::daemon(&cx.home)?.filter(same);
                let stopped = || Failure::refused("that daemon has stopped, so nothing was opened");
                (daemon.ok_or_else(stopped)?, Request::UnlockIfLocks(locks))
            }
        };
        daemon.ask(Some(&owner.key), request)?;
        output::done(cx, "The vault is open.", json!({"state": State::Open}));
        Ok(())
    }
}

/// The daemon, a new one if none runs.
pub fn started(home: &Home) -> Done<Daemon> {
    link::daemon(home)?.map_or_else(|| start::in_background(home), Ok)
}

pub fn lock(cx: &Context) -> Done {
    let (state, sentence) = lock_home(&cx.home)?;
    output::done(cx, sentence, json!({"state": state}));
    Ok(())
}

/// Locks without printing, and gives the state and a sentence about it.
pub fn lock_home(home: &Home) -> Done<(State, &'static str)> {
    let (state, sentence) = match link::holder(home)? {
        // A mistyped home must not read as the real one being locked.
        Holder::Us(_) | Holder::Nobody if !home.has_vault() => {
            return Err(link::no_vault(home));
        }
        Holder::Us(_) | Holder::Nobody => {
            (State::Stopped, "Sealpoint is stopped; nothing can run.")
        }
        Holder::Silent(process) => killed(Some(&process))?,
        Holder::Daemon(Daemon { mut connection, process }) => {
            match connection.ask(&Order::new(None, Request::Lock)) {
                Ok(Reply::Status(Status { state: State::Open, .. })) => {
                    return Err(Failure::refused("a later unlock has opened the vault again"));
                }
                Ok(Reply::Failed { message, bad_input: false }) => {
                    return Err(Failure::refused(message));
                }
                Ok(Reply::Status(status)) => (status.state, "The vault is locked."),
                _ => killed(process.as_ref())?,
            }
        }
    };
    if state == State::Stopped {
        end_servers(home)?;
    }
    Ok((state, sentence))
}

/// Local servers outlive a daemon that was killed together with their keepers.
fn end_servers(home: &Home) -> Done {
    let why = "Sealpoint is stopped, but a local MCP server has not ended yet; lock again";
    Tag::of(home.dir()).end_all(LOCK_WAIT).then_some(()).ok_or_else(|| Failure::refused(why))
}

pub fn stop(cx: &Context) -> Done {
    let stopped = (State::Stopped, "Sealpoint is stopped.");
    let (state, sentence) = match link::holder(&cx.home)? {
        Holder::Us(_) | Holder::Nobody => stopped,
        Holder::Silent(process) => killed(Some(&process))?,
        Holder::Daemon(Daemon { mut connection, process }) => {
            let answered = connection.ask(&Order::new(None, Request::Stop)).is_ok();
            let gone = match &process {
                Some(process) => answered && process.exits_within(LOCK_WAIT),
                None => answered && released(&cx.home),
            };
            if gone { stopped } else { killed(process.as_ref())? }
        }
    };
    end_servers(&cx.home)?;
    output::done(cx, sentence, json!({"state": state}));
    Ok(())
}

/// Waits for a daemon that we can't see to give up the home.
fn released(home: &Home) -> bool {
    let began = Instant::now();
    while began.elapsed() < LOCK_WAIT {
        if matches!(link::holder(home), Ok(Holder::Us(_) | Holder::Nobody)) {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    false
}

/// A dead daemon is a locked one.
fn killed(daemon: Option<&Process>) -> Done<(State, &'static str)> {
    let unconfirmed = |why: String| {
        Failure::refused(format!("the daemon does not answer and {why}; the vault may be OPEN"))
    };
    let daemon = daemon.ok_or_else(|| unconfirmed("can't be seen from here".into()))?;
    // Its children keep the local MCP servers, and each exits once it has ended its own.
    let keepers = daemon.children();
    let sent = daemon.kill();
    if daemon.exits_within(LOCK_WAIT) {
        if let Some(keeper) = keepers.iter().find(|keeper| !keeper.exits_within(LOCK_WAIT)) {
            return Err(Failure::refused(format!(
                "the daemon was killed, but the local MCP server under pid {} has not ended",
                keeper.pid()
            )));
        }
        return Ok((State::Stopped, "The daemon did not answer and was killed; nothing can run."));
    }
    let cause = sent.map_or_else(|error| error.to_string(), |()| "it has not died yet".into());
    Err(unconfirmed(format!("pid {} could not be killed ({cause})", daemon.pid())))
}

pub fn status(cx: &Context) -> Done {
    let mut daemon = link::daemon(&cx.home)?;
    let status =
        match daemon.as_mut().map(|daemon| daemon.ask(None, Request::Status)).transpose()? {
            None => Status { state: State::Stopped, reason: None, sessions: 0, cards: 0 },
            Some(Reply::Status(status)) => status,
            Some(_) => return Err(link::unexpected()),
        };
    let pid = daemon.as_ref().and_then(Daemon::pid);
    let (Status { state, reason, sessions, cards }, home) = (status, &cx.home);
    if cx.json {
        let locks = match daemon.map(|mut daemon| daemon.ask(None, Request::Locks)) {
            Some(Ok(Reply::Locks(locks))) => Some(locks),
            _ => None,
        };
        output::json(&json!({
            "state": state,
            "pid": pid,
            "agent_socket": home.agent_socket().to_string_lossy(),
            "home": home.dir().to_string_lossy(),
            "has_vault": home.has_vault(),
            "reason": reason,
            "sessions": sessions,
            "cards": cards,
            "locks": locks,
        }));
        return Ok(());
    }
    let meaning = match state {
        State::Open => format!("sessions: {sessions}, cards waiting: {cards}"),
        State::Locked => "every call is refused; sp up or sp unlock opens it".to_owned(),
        State::Stopped if home.has_vault() => "sp up or sp unlock starts it".to_owned(),
        State::Stopped => "there is no vault yet; sp up creates one".to_owned(),
        State::Quarantined => {
            format!(
                "{}; put the right vault or audit folder back, or record the break with sp audit accept",
                reason.unwrap_or_default()
            )
        }
    };
    output::line(format!("State:         {state} ({meaning})"));
    output::line(format!("Home:          {}", home.dir().display()));
    if let Some(pid) = pid {
        output::line(format!("Daemon:        pid {pid}"));
    }
    output::line(format!("Agent socket:  {}", home.agent_socket().display()));
    Ok(())
}

/// What the daemon runs in order to start a local MCP server.
#[derive(clap::Args)]
pub struct Keep {
    lifeline: PathBuf,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Keep {
    pub fn run(self) -> Done {
        // Its environment holds the server's secrets.
        sealpoint_os::memory::harden()
            .and_then(|()| {
                sealpoint_os::keeper::keep(&self.lifeline, &self.program, &self.arguments)
            })
            .map_err(|why| {
                Failure::refused(format!("{} can't be run: {why}", self.program.display()))
            })
    }
}
