//! Starts the daemon in the background.
//!
//! Why a start failed comes back through a pipe, since the cause may be that the home can't be written.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use sealpoint_core::limits::OWNER_WAIT;
use sealpoint_core::op::OpError;
use sealpoint_core::source::variables::is_managers;
use sealpoint_os::process;
use sealpoint_store::Home;

use crate::{Client, Local};

/// All that a background daemon inherits but for secret managers' variables and `PGPASSFILE`,
/// since a shell's environment often holds tokens.
const INHERITED: &[&str] = &[
    // Which certificates it trusts.
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    // Where the buses are.
    "DBUS_SESSION_BUS_ADDRESS",
    "DBUS_SYSTEM_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
    // For the console and the browser that a notification opens.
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

impl Local {
    /// The daemon. If none runs, this starts one, and waits until it or another serves the home.
    pub fn started(&self) -> crate::Result<Client> {
        if let Some(daemon) = self.daemon()? {
            return Ok(daemon);
        }
        let failed = |cause: String| OpError::refused(format!("the daemon did not start: {cause}"));
        let mut child = spawn(&self.home).map_err(failed)?;
        let began = Instant::now();
        while began.elapsed() < OWNER_WAIT {
            let exited = !matches!(child.try_wait(), Ok(None));
            // Another command's daemon may have won the home, and serves as well as ours.
            if self.daemon_runs()
                && let Some(daemon) = self.daemon()?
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
}

fn spawn(home: &Home) -> Result<Child, String> {
    let program = std::env::current_exe()
        .map_err(|error| format!("this binary's own path is unknown: {error}"))?;
    let mut command = Command::new(&program);
    command.args(["daemon", "--background", "--home"]).arg(home.dir()).current_dir("/").env_clear();
    command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_managers)));
    // The daemon works in another folder.
    let passwords = std::env::var_os("PGPASSFILE").and_then(|file| std::path::absolute(file).ok());
    command.envs(passwords.map(|file| ("PGPASSFILE", file)));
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
