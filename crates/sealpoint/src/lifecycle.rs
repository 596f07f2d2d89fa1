//! `sp unlock`, `lock`, `stop`, `status` and `daemon`. Each returns once its effect holds.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use sealpoint_core::limits::{LOCK_WAIT, OWNER_WAIT};
use sealpoint_os::lock::PidFile;
use sealpoint_os::process::{self, Process};
use sealpoint_store::Home;
use sealpoint_wire::owner::{Order, Reply, Request, State, Status};
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::link::{self, Daemon, Holder};
use crate::output;
use crate::owner::Owner;

/// All that a background daemon inherits, since a shell's environment often holds tokens.
const INHERITED: &[&str] = &[
    // Which certificates it trusts.
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    // Where the buses are.
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    // What the console that a notification opens needs to find a browser, and that to find a screen.
    "BROWSER",
    "DISPLAY",
    "HOME",
    "KDE_SESSION_VERSION",
    "LANG",
    "PATH",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_CONFIG_DIRS",
    "XDG_CONFIG_HOME",
    "XDG_CURRENT_DESKTOP",
    "XDG_DATA_DIRS",
    "XDG_DATA_HOME",
    "XDG_SESSION_TYPE",
];

pub fn unlock(cx: &Context) -> Done {
    let owner = Owner::prove(cx, "unlock")?;
    started(&cx.home)?.ask(Some(&owner.key), Request::Unlock)?;
    output::done(cx, "The vault is open.", json!({"state": State::Open}));
    Ok(())
}

/// The daemon, a new one if none runs.
pub fn started(home: &Home) -> Done<Daemon> {
    link::daemon(home)?.map_or_else(|| start(home), Ok)
}

fn start(home: &Home) -> Done<Daemon> {
    let failed = |cause| Failure::refused(format!("the daemon did not start: {cause}"));
    let mut child = spawn(home).map_err(|error| failed(error.to_string()))?;
    let began = Instant::now();
    while began.elapsed() < OWNER_WAIT {
        let exited = !matches!(child.try_wait(), Ok(None));
        // Another command's daemon may have won the home, and serves as well as ours.
        if PidFile::holder(&home.pid_file()).is_some()
            && let Some(daemon) = link::daemon(home)?
        {
            return Ok(daemon);
        }
        if exited {
            let said = fs::read_to_string(home.daemon_log()).unwrap_or_default();
            let last = said.lines().last().unwrap_or("run sp daemon to see why");
            return Err(failed(last.trim_start_matches("sp: ").to_owned()));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    Err(failed("it did not come up in time; run sp daemon to see why".to_owned()))
}

fn spawn(home: &Home) -> io::Result<Child> {
    let mut options = File::options();
    let log = options.write(true).create(true).truncate(true).mode(0o600).open(home.daemon_log());
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("daemon").arg("--home").arg(home.dir()).current_dir("/").env_clear();
    command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(log.map_or_else(|_| Stdio::null(), Stdio::from));
    process::detach(&mut command).spawn()
}

pub fn lock(cx: &Context) -> Done {
    let (state, sentence) = match link::holder(&cx.home)? {
        // A mistyped home must not read as the real one being locked.
        Holder::Us(_) | Holder::Nobody if !cx.home.has_vault() => {
            return Err(link::no_vault(&cx.home));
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
    output::done(cx, sentence, json!({"state": state}));
    Ok(())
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
    let (status, pid) = match link::daemon(&cx.home)? {
        None => (Status { state: State::Stopped, reason: None, sessions: 0, cards: 0 }, None),
        Some(mut daemon) => match daemon.ask(None, Request::Status)? {
            Reply::Status(status) => (status, daemon.process.as_ref().map(Process::pid)),
            _ => return Err(link::unexpected()),
        },
    };
    let (Status { state, reason, sessions, cards }, home) = (status, &cx.home);
    if cx.json {
        output::json(&json!({
            "state": state,
            "pid": pid,
            "agent_socket": home.agent_socket().to_string_lossy(),
            "home": home.dir().to_string_lossy(),
            "has_vault": home.has_vault(),
            "reason": reason,
            "sessions": sessions,
            "cards": cards,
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

pub fn daemon(cx: &Context) -> Done {
    if !cx.home.has_vault() {
        return Err(link::no_vault(&cx.home));
    }
    match link::holder(&cx.home)? {
        Holder::Us(lock) => sealpoint_daemon::run(&cx.home, lock).map_err(Failure::refused),
        Holder::Nobody => Err(link::no_vault(&cx.home)),
        Holder::Daemon(_) | Holder::Silent(_) => Err(Failure::refused(format!(
            "a daemon already serves {}; sp stop ends it",
            cx.home.dir().display()
        ))),
    }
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
