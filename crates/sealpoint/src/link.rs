//! Reaches whoever holds the home: the daemon or, when it is stopped, this process.

use std::io;
use std::time::{Duration, Instant};

use sealpoint_core::change::{self, Change};
use sealpoint_core::limits::{LOCK_WAIT, OWNER_WAIT};
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::DataKey;
use sealpoint_os::lock::{PidFile, WriterLock};
use sealpoint_os::process::Process;
use sealpoint_os::socket::{self, Peer};
use sealpoint_store::Home;
use sealpoint_wire::owner::{Connection, Order, Reply, Request};
use serde_json::{Map, Value};

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::output;

const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub enum Holder {
    Daemon(Daemon),
    /// A daemon is running and does not answer.
    Silent(Process),
    /// No daemon runs, and none can start while this lock is held.
    Us(WriterLock),
    /// The home does not exist.
    Nobody,
}

pub struct Daemon {
    pub connection: Connection,
    /// `None` in another pid namespace.
    pub process: Option<Process>,
}

/// Finds out who holds the home, waiting out a daemon that starts or a command that writes.
pub fn holder(home: &Home) -> Done<Holder> {
    let began = Instant::now();
    loop {
        let pid = PidFile::holder(&home.pid_file());
        if let Ok(stream) = socket::connect(&home.owner_socket())
            && let Ok(peer) = Peer::of(&stream)
            // A listener that is not the daemon gets no key, and its word on a lock is worth nothing.
            && (pid.is_none() || pid == peer.pid)
        {
            match (Connection::greeted(stream, LOCK_WAIT), peer.process) {
                (Ok(connection), process) => {
                    return Ok(Holder::Daemon(Daemon { connection, process }));
                }
                (Err(error), Some(process)) if timed_out(&error) && pid.is_some() => {
                    return Ok(Holder::Silent(process));
                }
                (Err(_), _) => {}
            }
        }
        match WriterLock::try_take(home.dir()) {
            Ok(Some(lock)) => return Ok(Holder::Us(lock)),
            Ok(None) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Holder::Nobody),
            Err(error) => {
                let home = home.dir().display();
                return Err(Failure::usage(format!("{home} can't be opened: {error}")));
            }
        }
        let waited = began.elapsed();
        match pid.filter(|_| waited > LOCK_WAIT).and_then(Process::open) {
            // Asked again with the handle in hand, in case the number has passed to another process.
            Some(process) if PidFile::holder(&home.pid_file()) == pid => {
                return Ok(Holder::Silent(process));
            }
            None if waited > OWNER_WAIT => {
                return Err(Failure::refused(format!(
                    "a process that does not answer holds {}; `lslocks` names it, so end it and \
                     try again",
                    home.dir().display()
                )));
            }
            _ => std::thread::sleep(LOOK_AGAIN),
        }
    }
}

fn timed_out(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}

pub fn silent(daemon: &Process) -> Failure {
    Failure::usage(format!("the daemon (pid {}) does not answer; sp lock ends it", daemon.pid()))
}

/// The daemon, or `None` when it is stopped.
pub fn daemon(home: &Home) -> Done<Option<Daemon>> {
    match holder(home)? {
        Holder::Daemon(daemon) => Ok(Some(daemon)),
        Holder::Silent(process) => Err(silent(&process)),
        Holder::Us(_) | Holder::Nobody => Ok(None),
    }
}

impl Daemon {
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Process::pid)
    }

    pub fn ask(&mut self, key: Option<&DataKey>, request: Request) -> Done<Reply> {
        if key.is_some() && !self.connection.is_same_version() {
            return Err(unexpected());
        }
        // A call ends at its action's own timeout.
        let timeout = (!matches!(request, Request::Call { .. })).then_some(OWNER_WAIT);
        let order = order(key, request);
        let reply = self.connection.set_timeout(timeout).and_then(|()| self.connection.ask(&order));
        succeeded(reply.map_err(|error| {
            let cause = if timed_out(&error) { "it is silent".into() } else { error.to_string() };
            Failure::refused(format!("the daemon did not confirm this ({cause}); see sp status"))
        })?)
    }
}

/// Once a request may have had an effect, the exit status must tell of that and not of the output.
fn order(key: Option<&DataKey>, request: Request) -> Order {
    use Request::{Card, Cards, Checkpoint, Locks, Sessions, Status};
    if !matches!(request, Status | Locks | Cards | Card(_) | Sessions | Checkpoint) {
        output::changed();
    }
    Order::new(key, request)
}

fn succeeded(reply: Reply) -> Done<Reply> {
    match reply {
        Reply::Failed { message, bad_input: true } => Err(Failure::usage(message)),
        Reply::Failed { message, bad_input: false } => Err(Failure::refused(message)),
        reply => Ok(reply),
    }
}

pub fn unexpected() -> Failure {
    Failure::usage("the daemon is of another version; run sp stop and try again")
}

/// Has the holder of the home carry out `request`.
pub fn ask(cx: &Context, key: Option<&DataKey>, request: Request) -> Done<Reply> {
    match holder(&cx.home)? {
        Holder::Daemon(mut daemon) => daemon.ask(key, request),
        Holder::Silent(process) => Err(silent(&process)),
        Holder::Us(lock) => {
            succeeded(sealpoint_daemon::stand_in(&cx.home, lock, order(key, request)))
        }
        Holder::Nobody => Err(no_vault(&cx.home)),
    }
}

pub fn no_vault(home: &Home) -> Failure {
    Failure::usage(format!("there is no vault in {}; sp up creates one", home.dir().display()))
}

pub fn change(cx: &Context, key: &DataKey, changes: Vec<Change>) -> Done {
    let warning = change::unredacted(&changes);
    ask(cx, Some(key), Request::Change(changes))?;
    warning.iter().for_each(|warning| output::warn(warning));
    Ok(())
}

/// Journals a wrong passphrase. The command fails for that reason, whether or not this works.
pub fn failed_unlock(cx: &Context, command: &str) {
    let _ = ask(cx, None, Request::FailedUnlock { command: command.to_owned() });
}

/// Leaves quarantine. Returns the break that was accepted, if there was one.
pub fn accept(cx: &Context, key: &DataKey) -> Done<Option<String>> {
    match ask(cx, Some(key), Request::Accept)? {
        Reply::Accepted(reason) => Ok(reason),
        _ => Err(unexpected()),
    }
}

/// Has all rows so far written and signed.
pub fn checkpoint(cx: &Context, key: &DataKey) -> Done {
    ask(cx, Some(key), Request::Checkpoint).map(drop)
}

/// Makes one call as the owner, through the same checks and journal as an agent's.
pub fn call(
    cx: &Context,
    key: &DataKey,
    tool: &str,
    arguments: Value,
) -> Done<Result<Map<String, Value>, Refusal>> {
    let Some(mut daemon) = daemon(&cx.home)? else {
        return Ok(Err(Refusal::new(Code::GatewayUnavailable, "Sealpoint is not running.")));
    };
    let stamp = daemon.connection.greeting.epoch;
    let request = Request::Call { stamp, tool: tool.to_owned(), arguments: arguments.to_string() };
    match daemon.ask(Some(key), request)? {
        Reply::Called(result) => Ok(result),
        _ => Err(unexpected()),
    }
}
