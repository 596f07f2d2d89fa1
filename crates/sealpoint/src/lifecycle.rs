//! `sp unlock`, `lock`, `stop` and `status`. Each returns once its effect holds.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sealpoint_client::{Client, Locked};
use sealpoint_cluster::Identity;
use sealpoint_core::reply::{State, Status};
use sealpoint_core::text::listed;
use serde_json::{Value, json};

use crate::login::Login;
use crate::{Context, Done, Owner, output, serve};

/// For a daemon that a service manager has just started.
const DAEMON_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Unlock {
    /// Only if this daemon runs and has had no more than these `locks`, as `sp status` gave both
    #[arg(long, hide = true, value_name = "PID:LOCKS", value_parser = pid_and_locks)]
    if_locks: Option<(u32, u64)>,
    /// Wait for that daemon to come up
    #[arg(long, hide = true, requires = "if_locks")]
    wait: bool,
}

fn pid_and_locks(text: &str) -> Result<(u32, u64), &'static str> {
    let numbers = |(pid, locks): (&str, &str)| pid.parse().ok().zip(locks.parse().ok());
    text.split_once(':').and_then(numbers).ok_or("give two numbers, as in 4711:3")
}

impl Unlock {
    pub fn run(self, cx: &Context) -> Done {
        let began = Instant::now();
        // Asking for the daemon any sooner would take the home's lock from under it.
        while self.wait && !cx.local().daemon_runs() && began.elapsed() < DAEMON_WAIT {
            std::thread::sleep(Duration::from_millis(10));
        }
        let owner = Owner::with_key(cx, Owner::key_to_unlock(cx)?)?;
        let daemon = match self.if_locks {
            None => cx.local().started()?,
            Some((pid, _)) => {
                let same = |daemon: &Client| daemon.pid().is_none_or(|running| running == pid);
                let stopped = || refused!("that daemon has stopped, so nothing was opened");
                cx.local().daemon()?.filter(same).ok_or_else(stopped)?
            }
        };
        let daemon = daemon.with_key(Some(owner.key()?));
        daemon.unlock(self.if_locks.map(|(_, locks)| locks))?;
        if let Some(absence) = serve::absence(&cx.home)
            && daemon.status().is_ok_and(|status| status.url.is_none())
        {
            output::warn(&format!("the vault is open to this machine only: {absence}"));
        }
        output::done(cx, "The vault is open.", json!({"state": State::Open}))
    }
}

pub fn lock(cx: &Context) -> Done {
    if cx.is_remote() {
        return report(cx, Login::open(cx)?.client().lock_server()?);
    }
    report(cx, cx.local().lock()?)
}

pub fn stop(cx: &Context) -> Done {
    report(cx, cx.local().stop()?)
}

fn report(cx: &Context, (state, sentence): Locked) -> Done {
    output::done(cx, sentence, json!({"state": state}))
}

const CLOSED: &str = "this replica refuses every call";

/// What a replica adds to a status, as fields and as lines whose labels are `width` wide.
fn of_replica(status: &Status, width: usize) -> (Value, Vec<String>) {
    let Status { replica: Some(replica), problem, silent, .. } = status else {
        return (Value::Null, Vec::new());
    };
    let facts = [("Replica:", Some(replica.clone())), ("Cluster:", status.trouble())];
    let lines =
        facts.into_iter().filter_map(|(label, fact)| Some(format!("{label:width$}{}", fact?)));
    (json!({"replica": replica, "problem": problem, "silent": silent}), lines.collect())
}

fn server_status(cx: &Context) -> Done {
    let login = Login::open(cx)?;
    let (client, url) = (login.client().connected()?, login.server.url.to_string());
    let (status, person) = (client.status()?, client.person()?);
    let (more_fields, more_lines) = of_replica(&status, 9);
    let Status { state, reason, sessions, cards, problem, .. } = status;
    let vault = (state == State::Open).then(|| client.inventory().ok()).flatten();
    let roles = vault.as_ref().and_then(|it| it.team.person(&person)).map(|it| &it.roles);
    let meaning = match state {
        State::Open => format!("sessions: {sessions}, cards waiting: {cards}"),
        State::Quarantined => reason.clone().unwrap_or_default(),
        _ if problem.is_some() => CLOSED.to_owned(),
        _ => "every call is refused; sp unlock on the server's machine opens it".to_owned(),
    };
    let held = roles.map(|roles| format!(" ({})", listed(roles))).unwrap_or_default();
    let said = [
        format!("State:   {state} ({meaning})"),
        format!("Server:  {url}"),
        format!("You:     {person}{held}"),
    ];
    let fields = json!({
        "state": state, "server": url, "person": person, "roles": roles, "reason": reason,
        "sessions": sessions, "cards": cards,
    });
    output::report(cx, output::joined(fields, more_fields), said.into_iter().chain(more_lines))
}

pub fn status(cx: &Context) -> Done {
    if cx.is_remote() {
        return server_status(cx);
    }
    let daemon = cx.local().daemon()?;
    let mut status = daemon.as_ref().map(Client::status).transpose()?.unwrap_or_default();
    if daemon.is_none() && cx.home.is_replica() {
        status.replica = Some(Identity::read(&cx.home)?.id.name().to_owned());
    }
    let (more_fields, more_lines) = of_replica(&status, 15);
    let pid = daemon.as_ref().and_then(Client::pid);
    let (Status { state, reason, sessions, cards, url, problem, .. }, home) = (status, &cx.home);
    if cx.json {
        let locks = daemon.and_then(|daemon| daemon.locks().ok());
        let fields = json!({
            "state": state,
            "pid": pid,
            "agent_socket": home.agent_socket().to_string_lossy(),
            "home": home.dir().to_string_lossy(),
            "has_vault": home.has_vault(),
            "reason": reason,
            "sessions": sessions,
            "cards": cards,
            "locks": locks,
            "url": url,
        });
        output::json(&output::joined(fields, more_fields));
        return Ok(());
    }
    let meaning = match state {
        State::Open => format!("sessions: {sessions}, cards waiting: {cards}"),
        State::Locked if problem.is_some() => CLOSED.to_owned(),
        State::Locked => "every call is refused; sp up or sp unlock opens it".to_owned(),
        State::Stopped if home.is_replica() => {
            "other replicas may be open; see sp cluster status".to_owned()
        }
        State::Stopped if serve::last_url(home).is_some() => "sp serve starts it".to_owned(),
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
    output::lines(more_lines);
    if let Some(pid) = pid {
        output::line(format!("Daemon:        pid {pid}"));
    }
    output::line(format!("Agent socket:  {}", home.agent_socket().display()));
    if let Some(server) = url.or_else(|| serve::absence(home)) {
        output::line(format!("Server:        {server}"));
    }
    Ok(())
}

/// What the daemon runs in order to start a local MCP server.
#[derive(clap::Args)]
pub struct Keep {
    lifeline: PathBuf,
    #[arg(long)]
    hide: bool,
    #[arg(long)]
    confined: bool,
    /// Exit with the program's status.
    #[arg(long)]
    status: bool,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Keep {
    pub fn run(self) -> Done {
        let failed = |why| refused!("{} can't be run: {why}", self.program.display());
        // Its environment holds the server's secrets.
        sealpoint_os::memory::harden().map_err(failed)?;
        let options = sealpoint_os::keeper::Options { hide: self.hide, confined: self.confined };
        let status =
            sealpoint_os::keeper::keep(&self.lifeline, &self.program, &self.arguments, options)
                .map_err(failed)?;
        match status.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX) {
            code @ 1.. if self.status => Err(crate::Failure::silent(code)),
            _ => Ok(()),
        }
    }
}
