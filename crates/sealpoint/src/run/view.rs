//! Which paths the sandbox shows: the system, the tools on `PATH`, the working folder and what the
//! owner names. Credentials that lie inside those are covered.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use sealpoint_os::sandbox::{Access, Entry};
use sealpoint_store::Home;

use super::SOCKET_FOLDER;
use crate::exit::{Done, Failure};

const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys"];
/// Under the user's home, and harmless to read.
const SETTINGS: [&str; 3] = [".gitconfig", ".config/git/config", ".rustup"];
const CREDENTIALS: [&str; 30] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".git-credentials",
    ".password-store",
    ".vault-token",
    ".terraform.d",
    ".mozilla",
    ".pki",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".config/gcloud",
    ".config/git/credentials",
    ".config/op",
    ".config/rclone",
    ".config/google-chrome",
    ".config/chromium",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/sealpoint",
];

pub struct Grants<'a> {
    pub read: &'a [PathBuf],
    pub write: &'a [PathBuf],
    pub command: &'a [OsString],
    /// The run's certificates, and `sp` itself.
    pub own: [&'a Path; 2],
    pub socket: &'a Path,
    pub home: Option<PathBuf>,
}

#[derive(Default)]
struct View(Vec<Entry>);

impl View {
    /// Under the name given and under its real one, since a link may stand for either.
    fn add(&mut self, path: &Path, access: Access) -> std::io::Result<PathBuf> {
        let (named, real) = (std::path::absolute(path)?, path.canonicalize()?);
        let plain = !named.components().any(|part| part.as_os_str() == "..");
        for inside in [Some(real.clone()), Some(named).filter(|named| plain && *named != real)]
            .into_iter()
            .flatten()
        {
            self.0.push(Entry { inside, access, outside: real.clone() });
        }
        Ok(real)
    }

    fn shows(&self, path: &Path) -> bool {
        self.0.iter().any(|entry| path.starts_with(&entry.inside))
    }

    /// Covers `path` under every name by which it shows.
    fn hide(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        let shown = self.0.iter().filter(|entry| entry.access != Access::Hidden);
        let places: Vec<_> = shown
            .filter_map(|entry| Some(entry.inside.join(real.strip_prefix(&entry.outside).ok()?)))
            .collect();
        self.0.extend(places.into_iter().map(|inside| Entry {
            inside,
            access: Access::Hidden,
            outside: real.clone(),
        }));
    }
}

pub fn plan(grants: &Grants<'_>) -> Done<Vec<Entry>> {
    let (mut view, mut named) = (View::default(), Vec::new());
    let user = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    let homes = [Home::resolve(grants.home.clone()), Home::resolve(None)].into_iter().flatten();
    let homes: Vec<_> = homes.filter_map(|home| home.dir().canonicalize().ok()).collect();

    let working = [(Path::new("."), Access::Write)].into_iter();
    let granted = grants.read.iter().map(|path| (&**path, Access::Read));
    for (path, access) in
        working.chain(granted).chain(grants.write.iter().map(|path| (&**path, Access::Write)))
    {
        let wrong = |why: String| {
            Failure::usage(format!("the sandbox can't be given {}: {why}", path.display()))
        };
        let real = view.add(path, access).map_err(|why| wrong(why.to_string()))?;
        if real.parent().is_none()
            || ["/proc", "/dev"].iter().any(|own| real.starts_with(own))
            || homes.iter().any(|home| real.starts_with(home))
        {
            return Err(wrong("that is the root, a part of /proc or /dev, or Sealpoint's home; choose another folder".into()));
        }
        if access == Access::Write && user.as_ref().is_some_and(|user| user.starts_with(&real)) {
            let _ = writeln!(
                std::io::stderr(),
                "sp: warning: the sandbox can write to your home folder, and so to files that run outside it"
            );
        }
        named.extend((path != Path::new(".")).then_some(real));
    }

    let settings = user.iter().flat_map(|user| SETTINGS.map(|name| user.join(name)));
    for path in SYSTEM
        .map(PathBuf::from)
        .into_iter()
        .chain(settings)
        .chain(tools(user.as_deref(), grants.command))
    {
        if !view.shows(&path)
            && !path
                .canonicalize()
                .is_ok_and(|real| homes.iter().any(|home| real.starts_with(home)))
        {
            let _ = view.add(&path, Access::Read);
        }
    }
    // Also where they lie in a folder that can be written: the sandbox must not replace `sp`.
    for path in grants.own {
        view.add(path, Access::Read)
            .map_err(|why| Failure::usage(format!("{} is gone: {why}", path.display())))?;
    }

    let credentials = user.iter().flat_map(|user| CREDENTIALS.map(|name| user.join(name)));
    let unnamed =
        credentials.filter(|path| !path.canonicalize().is_ok_and(|real| named.contains(&real)));
    unnamed.chain(homes).for_each(|path| view.hide(&path));
    view.0.extend(agent_socket(grants.socket));
    Ok(view.0)
}

/// The folder where it has one to itself, which lets `sp mcp` follow a restart of the daemon.
fn agent_socket(socket: &Path) -> Option<Entry> {
    let folder = socket.parent()?.canonicalize().ok();
    let alone = |folder: &PathBuf| {
        folder.read_dir().is_ok_and(|mut files| {
            files.all(|file| file.is_ok_and(|f| f.file_name() == "agent.sock"))
        })
    };
    let (inside, outside) = match folder.filter(alone) {
        Some(folder) => (SOCKET_FOLDER.into(), folder),
        None => (Path::new(SOCKET_FOLDER).join("agent.sock"), socket.canonicalize().ok()?),
    };
    Some(Entry { inside, access: Access::Read, outside })
}

/// The folders on `PATH` and the command's own file, with the installations that they belong to.
fn tools(user: Option<&Path>, command: &[OsString]) -> Vec<PathBuf> {
    let too_wide = |folder: &Path| {
        folder.components().count() < 3
            || user.is_some_and(|user| user.join(".local").starts_with(folder))
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&path).filter(|folder| folder.is_absolute() && !too_wide(folder));
    let mut tools: Vec<_> = folders
        .map(|folder| {
            // `bin` is of no use without the `lib` beside it, nor a version manager's shims without it.
            let installed =
                |parent: &&Path| ["lib", "libexec"].iter().any(|name| parent.join(name).is_dir());
            let own = folder.ends_with("bin") || folder.ends_with("shims");
            folder
                .parent()
                .filter(|parent| own && installed(parent) && !too_wide(parent))
                .unwrap_or(&folder)
                .to_owned()
        })
        .collect();
    tools.sort();
    tools.extend(
        command
            .first()
            .map(PathBuf::from)
            .filter(|program| program.is_absolute() && program.is_file()),
    );
    tools
}
