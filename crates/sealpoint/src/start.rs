//! `sp daemon`, and starting it in the background.
//!
//! Why a start failed comes back through a pipe, since the cause may be that the home can't be written.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use sealpoint_core::limits::OWNER_WAIT;
use sealpoint_os::lock::PidFile;
use sealpoint_os::process;
use sealpoint_store::Home;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::link::{self, Daemon, Holder};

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

#[derive(clap::Args)]
pub struct DaemonCommand {
    /// Write messages to the home's daemon.log
    #[arg(long, hide = true)]
    background: bool,
}

impl DaemonCommand {
    pub fn run(self, cx: &Context) -> Done {
        let home = &cx.home;
        if !home.has_vault() {
            return Err(link::no_vault(home));
        }
        match link::holder(home)? {
            Holder::Us(lock) => {
                let serve = || sealpoint_daemon::run(home, lock).map_err(Failure::refused);
                if self.background { logging_to(&home.daemon_log(), serve) } else { serve() }
            }
            Holder::Nobody => Err(link::no_vault(home)),
            Holder::Daemon(_) | Holder::Silent(_) => Err(Failure::refused(format!(
                "a daemon already serves {}; sp stop ends it",
                home.dir().display()
            ))),
        }
    }
}

/// Sends standard error to `log` while `work` runs, if it can. A failure goes to both.
fn logging_to(log: &Path, work: impl FnOnce() -> Done) -> Done {
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    // Opening a pipe of that name would wait for ever.
    options.custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    let (Ok(starter), Ok(mut log)) = (io::stderr().as_fd().try_clone_to_owned(), options.open(log))
    else {
        return work();
    };
    let _ = rustix::stdio::dup2_stderr(&log);
    work().inspect_err(|failure| {
        let _ = writeln!(log, "sp: {failure}");
        let _ = rustix::stdio::dup2_stderr(starter);
    })
}

/// Starts a daemon, and waits until it or another one serves `home`.
pub fn in_background(home: &Home) -> Done<Daemon> {
    let failed = |cause: String| Failure::refused(format!("the daemon did not start: {cause}"));
    let mut child = spawn(home).map_err(failed)?;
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
            return Err(failed(why_it_ended(child)));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    Err(failed("it did not come up in time; run sp daemon to see why".to_owned()))
}

fn spawn(home: &Home) -> Result<Child, String> {
    let program = std::env::current_exe()
        .map_err(|error| format!("this binary's own path is unknown: {error}"))?;
    let mut command = Command::new(&program);
    command.args(["daemon", "--background", "--home"]).arg(home.dir()).current_dir("/").env_clear();
    command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let spawned = process::detach(&mut command).spawn();
    spawned.map_err(|error| format!("{} can't be run: {error}", program.display()))
}

fn why_it_ended(child: Child) -> String {
    let ended = match child.wait_with_output() {
        Ok(ended) => ended,
        Err(error) => return format!("it ended unseen ({error}); run sp daemon to see why"),
    };
    let said = String::from_utf8_lossy(&ended.stderr);
    // What it said before a signal or a clean stop ended it is not the cause.
    let failed = ended.status.code().is_some_and(|code| code != 0);
    match said.lines().last().filter(|_| failed) {
        Some(cause) => cause.trim_start_matches("sp: ").to_owned(),
        None => format!("it ended with {}; run sp daemon to see why", ended.status),
    }
}
