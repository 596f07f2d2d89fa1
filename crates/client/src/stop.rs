//! Locks and stops a home. Each returns once its effect holds, and kills a daemon that does not answer.

use std::time::Instant;

use sealpoint_core::limits::LOCK_WAIT;
use sealpoint_core::op::{Op, OpError};
use sealpoint_core::reply::{Reply, State, Status};
use sealpoint_os::keeper::Tag;
use sealpoint_os::process::Process;
use sealpoint_wire::owner::OwnerRequest;

use crate::local::RETRY_PAUSE;
use crate::{Client, Holder, Local, Result};

/// The state afterwards, and a sentence about it.
pub type Locked = (State, &'static str);

impl Local {
    pub fn lock(&self) -> Result<Locked> {
        let is_replica = self.home.is_replica();
        let op = if is_replica { Op::LockReplica } else { Op::Lock };
        let locked = self.lock_here(op);
        // The other replicas may take longer than a daemon that is then killed. Whatever became of this
        // one, they must hear of the lock.
        let all = is_replica.then(|| self.client(None).lock()).transpose();
        match (locked?, all?) {
            (_, Some(Status { state: State::Open, .. })) => Err(opened_again()),
            ((state, _), Some(_)) => Ok((state, "The vault is locked on every replica.")),
            (locked, None) => Ok(locked),
        }
    }

    fn lock_here(&self, op: Op) -> Result<Locked> {
        let locked = match self.holder()? {
            // A mistyped home must not read as the real one being locked.
            Holder::Us(_) | Holder::Nobody if !self.home.has_vault() => return Err(self.no_vault()),
            Holder::Us(_) | Holder::Nobody => {
                (State::Stopped, "Sealpoint is stopped; nothing can run.")
            }
            Holder::Silent(process) => killed(Some(&process))?,
            Holder::Daemon(daemon) => match promptly(&daemon, op) {
                (Some(Reply::Status(Status { state: State::Open, .. })), _) => {
                    return Err(opened_again());
                }
                (Some(Reply::Failed(error @ OpError::Refused(_))), _) => return Err(error),
                (Some(Reply::Status(status)), _) => (status.state, "The vault is locked."),
                (_, process) => killed(process)?,
            },
        };
        if locked.0 == State::Stopped {
            self.end_servers()?;
        }
        Ok(locked)
    }

    pub fn stop(&self) -> Result<Locked> {
        let done = (State::Stopped, "Sealpoint is stopped.");
        let stopped = match self.holder()? {
            Holder::Us(_) | Holder::Nobody => done,
            Holder::Silent(process) => killed(Some(&process))?,
            Holder::Daemon(daemon) => match promptly(&daemon, Op::Stop) {
                (Some(_), Some(process)) if process.exits_within(LOCK_WAIT) => done,
                (Some(_), None) if self.is_released() => done,
                (_, process) => killed(process)?,
            },
        };
        self.end_servers().map(|()| stopped)
    }

    /// Local servers outlive a daemon that was killed together with their keepers.
    fn end_servers(&self) -> Result<()> {
        let why = "Sealpoint is stopped, but a local MCP server has not ended yet; lock again";
        let ended = Tag::of(self.home.dir()).end_all(LOCK_WAIT);
        if ended { Ok(()) } else { Err(OpError::refused(why)) }
    }

    /// Waits for a daemon in another pid namespace to give up the home.
    fn is_released(&self) -> bool {
        let began = Instant::now();
        while began.elapsed() < LOCK_WAIT {
            if matches!(self.holder(), Ok(Holder::Us(_) | Holder::Nobody)) {
                return true;
            }
            std::thread::sleep(RETRY_PAUSE);
        }
        false
    }
}

impl Client {
    /// Locks a server's vault. Nothing here can end a server that does not answer.
    pub fn lock_server(&self) -> Result<Locked> {
        match self.lock()?.state {
            State::Open => Err(opened_again()),
            state => Ok((state, "The vault is locked. Only the server's own machine can open it.")),
        }
    }
}

fn opened_again() -> OpError {
    OpError::refused("a later unlock has opened the vault again")
}

/// The reply, if one comes in time, and the daemon's process.
fn promptly(daemon: &Client, op: Op) -> (Option<Reply>, Option<&Process>) {
    let Some(socket) = &daemon.socket else { return (None, None) };
    (socket.exchange(&OwnerRequest::new(None, op), Some(LOCK_WAIT)).ok(), socket.process.as_ref())
}

/// Kills the daemon, which locks the vault just as well.
fn killed(daemon: Option<&Process>) -> Result<Locked> {
    let unconfirmed = |why: String| {
        OpError::refused(format!("the daemon does not answer and {why}; the vault may be OPEN"))
    };
    let daemon = daemon.ok_or_else(|| unconfirmed("can't be seen from here".into()))?;
    // Its children keep the local MCP servers, and each exits once it has ended its own.
    let keepers = daemon.children();
    let sent = daemon.kill();
    if daemon.exits_within(LOCK_WAIT) {
        if let Some(keeper) = keepers.iter().find(|keeper| !keeper.exits_within(LOCK_WAIT)) {
            return Err(OpError::refused(format!(
                "the daemon was killed, but the local MCP server under pid {} has not ended",
                keeper.pid()
            )));
        }
        return Ok((State::Stopped, "The daemon did not answer and was killed; nothing can run."));
    }
    let cause = sent.map_or_else(|error| error.to_string(), |()| "it has not died yet".into());
    Err(unconfirmed(format!("pid {} could not be killed ({cause})", daemon.pid())))
}
