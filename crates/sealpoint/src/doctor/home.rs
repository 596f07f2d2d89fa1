//! Whether the daemon serves the home, its disk has space, and other users are kept out.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sealpoint_client::Holder;
use sealpoint_core::limits::MIB;
use sealpoint_core::reply::State;
use sealpoint_os::socket;
use sealpoint_store::{Home, LOW_DISK_BYTES};
use sealpoint_vault::Sealed;

use super::{Check, word};
use crate::serve;

const STICKY: u32 = 0o1000;

pub fn daemon(home: &Home) -> Check {
    let problem = |message: String, fix: &str| Check::problem("daemon", message, fix);
    let dir = home.dir().display();
    if let Err(why) = home.dir().read_dir()
        && why.kind() != std::io::ErrorKind::NotFound
    {
        return problem(format!("{dir} can't be opened: {why}."), "Check --home, and who owns it.");
    }
    if !home.has_vault() {
        return problem(format!("There is no vault in {dir}."), "Run `sp up` to create one.");
    }
    if let Err(why) = Sealed::read(&home.vault()) {
        let fix = "Mend the file, or bring back a backup with `sp restore`.";
        return problem(format!("The vault can't be read: {why}."), fix);
    }
    let restart = "Run `sp stop`, then `sp up`.";
    let status = match crate::cli::local(home.clone()).holder() {
        Ok(Holder::Daemon(daemon)) if !daemon.is_same_version() => {
            return problem("The daemon is of another version.".into(), restart);
        }
        Ok(Holder::Daemon(daemon)) => daemon.status(),
        Ok(Holder::Us(_) | Holder::Nobody) => {
            let message = "The daemon is stopped, so every call is refused.";
            let fix = match serve::last_url(home) {
                Some(_) => "Start `sp serve`, then run `sp unlock`.",
                None => "Run `sp up` or `sp unlock`.",
            };
            return problem(message.into(), fix);
        }
        Ok(Holder::Silent(process)) => {
            let message = format!("The daemon (pid {}) does not answer.", process.pid());
            return problem(message, restart);
        }
        Err(_) => {
            let fix = "`lslocks` names it; end it, then run `sp up`.";
            return problem(format!("A process that does not answer holds {dir}."), fix);
        }
    };
    let Ok(status) = status else {
        return problem("The daemon gives no status; it may be another version.".into(), restart);
    };
    match (status.state, socket::connect(&home.agent_socket())) {
        (State::Quarantined, _) => problem(
            format!("The vault is in quarantine: {}.", status.reason.unwrap_or_default()),
            "Put the right vault or audit folder back, or record the break with `sp audit accept`.",
        ),
        (_, Err(why)) => problem(format!("Agents can't reach the daemon: {why}."), restart),
        (State::Open, _) => Check::ok("daemon", "It runs, and the vault is open."),
        _ => Check::ok("daemon", "It runs, and the vault is locked; `sp up` opens it."),
    }
}

/// `None` for a home that was never served.
pub fn server(home: &Home) -> Option<Check> {
    let status = crate::cli::local(home.clone()).daemon().ok()??.status().ok()?;
    if let Some(url) = status.url {
        return Some(Check::ok("server", format!("It serves {url}.")));
    }
    let message = format!("The daemon runs, but nothing serves {}.", serve::last_url(home)?);
    let fix = format!("Start `sp serve`, which takes its place. {}", serve::how_to_forget(home));
    Some(Check::problem("server", message, fix))
}

pub fn disk(home: &Home) -> Option<Check> {
    let free = sealpoint_store::free_bytes(home).ok()?;
    if free >= LOW_DISK_BYTES {
        return Some(Check::ok("disk", "The home's disk has room."));
    }
    let mib = |bytes: u64| format!("{:.1} MiB", bytes as f64 / MIB as f64);
    let size = |folder: &Path| {
        let files = folder.read_dir().into_iter().flatten().flatten();
        mib(files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum())
    };
    let message = format!(
        "The home's disk has {} free, and a full one refuses every call. The log takes {}, and the \
         recordings {}.",
        mib(free),
        size(&home.audit()),
        size(&home.recordings())
    );
    let fix = "Free some space, move old rows to another disk with `sp audit archive DIR --until 1h`, \
               or run `sp journal prune --until 7d`. If those fail for lack of space, delete 1 MiB of \
               other files first.";
    Some(Check::problem("disk", message, fix))
}

pub fn permissions(home: &Home) -> Vec<Check> {
    let Ok(real) = home.dir().canonicalize() else { return Vec::new() };
    let dir = home.dir().to_owned();
    let private =
        [dir, home.vault(), home.audit(), home.recordings(), home.replica(), home.owner_socket()];
    let mut found: Vec<_> = private.iter().filter_map(|path| not_private(path)).collect();
    found.extend(real.ancestors().skip(1).filter_map(replaceable));
    found.extend(std::env::current_exe().iter().filter_map(|program| replaceable(program)));
    Check::all_or_ok(found, "permissions", "Only you can open the home.")
}

fn not_private(path: &Path) -> Option<Check> {
    let (meta, user) = (path.metadata().ok()?, rustix::process::geteuid().as_raw());
    let (mode, shown) = (meta.mode() & 0o777, path.display());
    if meta.uid() != user {
        let message = format!("{shown} belongs to another user ({}).", meta.uid());
        let fix = format!("Run sp as that user, or run `sudo chown -R {user} {}`.", word(path));
        return Some(Check::problem("permissions", message, fix));
    }
    let wanted = if meta.is_dir() { 0o700 } else { 0o600 };
    (mode & 0o077 != 0).then(|| {
        let message = format!("{shown} is open to other users (mode {mode:o}).");
        Check::problem("permissions", message, format!("Run `chmod {wanted:o} {}`.", word(path)))
    })
}

fn replaceable(path: &Path) -> Option<Check> {
    let mode = path.metadata().ok()?.mode();
    (mode & 0o002 != 0 && mode & STICKY == 0).then(|| {
        let message = format!("Any user can replace what is in {}.", path.display());
        Check::problem("permissions", message, format!("Run `chmod o-w {}`.", word(path)))
    })
}
