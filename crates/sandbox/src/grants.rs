//! Which paths the sandbox shows: the system, the tools on `PATH`, the working folder and what the
//! owner names. Credentials that lie inside those are covered.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sealpoint_core::name::Invalid;
use sealpoint_os::sandbox::{Access, Entry};

use crate::view::View;
use crate::{Options, SOCKET_FOLDER, failed};

const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys"];
/// Under the user's home, and harmless to read.
const SETTINGS: [&str; 1] = [".rustup"];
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

/// The real paths of the credentials that the owner has not named, and of Sealpoint's homes.
#[derive(Clone, Default)]
pub struct Private(Vec<PathBuf>);

impl Private {
    pub fn holds(&self, real: &Path) -> bool {
        self.0.iter().any(|private| real.starts_with(private))
    }

    /// Whether the sandbox may get `real` without the owner naming it.
    pub fn allows(&self, real: &Path) -> bool {
        let user = std::env::home_dir().and_then(|user| user.canonicalize().ok());
        !self.holds(real) && !is_off_limits(real) && !user.is_some_and(|it| it.starts_with(real))
    }

    /// Covers those in a folder that has just been added to the view.
    pub fn hide_in(&self, view: &mut View, real: &Path) {
        self.0.iter().filter(|private| private.starts_with(real)).for_each(|it| view.hide(it));
    }
}

pub fn view(options: &Options<'_>) -> Result<(View, Private), Invalid> {
    let mut view = View::new(options.folder).map_err(failed)?;
    let user = std::env::home_dir().unwrap_or_else(|| "/nonexistent".into());
    let homes: Vec<_> = options.homes.iter().filter_map(|home| home.canonicalize().ok()).collect();

    // As the shell names it, so that `$PWD` still leads there.
    let here =
        std::env::var_os("PWD").map(PathBuf::from).filter(|named| is_same(named, Path::new(".")));
    let here = here.unwrap_or_else(|| ".".into());
    let here = (!options.read.iter().any(|path| is_same(path, &here))).then_some(&here);
    let writable: Vec<_> = here.into_iter().chain(options.write).collect();
    let real_writable: Vec<_> =
        writable.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut credentials = credentials(&user);
    let granted = writable.iter().map(|path| (*path, Access::Write));
    for (path, access) in granted.chain(options.read.iter().map(|path| (path, Access::Read))) {
        let wrong =
            |why: &str| Invalid(format!("the sandbox can't be given {}: {why}", path.display()));
        let real = view.grant(path, access).map_err(|why| wrong(&why.to_string()))?;
        let is_named = |credential: &Path| {
            credential.file_name().is_some_and(|name| path.iter().any(|part| part == name))
        };
        if is_off_limits(&real) || homes.iter().any(|home| real.starts_with(home)) {
            return Err(wrong(
                "it is Sealpoint's home, or holds the system or other programs' sockets; choose a folder of its own",
            ));
        }
        if may_be_planted(path, &real_writable)
            || credentials.iter().any(|(name, place)| real.starts_with(place) && !is_named(name))
        {
            return Err(wrong(&format!(
                "it leads to {}, by a link that a sandbox may have made; name that path if you mean it",
                real.display()
            )));
        }
        if user.canonicalize().is_ok_and(|user| user.starts_with(&real)) {
            (options.warn)(
                "the sandbox is given your whole home folder, where only known credentials are covered",
            );
        }
        credentials.retain(|(_, place)| *place != real);
    }

    let private: Vec<_> = credentials.into_iter().map(|(_, real)| real).chain(homes).collect();
    let usual = SYSTEM.map(PathBuf::from).into_iter().chain(SETTINGS.map(|name| user.join(name)));
    for path in usual.chain(tools(&user, options.command)) {
        let Ok(real) = path.canonicalize() else { continue };
        let is_private = private.iter().any(|private| real.starts_with(private));
        if !is_private && !may_be_planted(&path, &real_writable) && !view.shows(&path) {
            let _ = view.add(&path, Access::Read);
        }
    }
    // Also where they lie in a folder that can be written: the sandbox must not replace `sp`.
    for path in [options.folder, options.program] {
        view.add(path, Access::Read)
            .map_err(|why| Invalid(format!("{} is gone: {why}", path.display())))?;
    }
    private.iter().for_each(|path| view.hide(path));
    Ok((view, Private(private)))
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|real| other.canonicalize().is_ok_and(|other| other == real))
}

pub fn is_off_limits(real: &Path) -> bool {
    ["/", "/tmp", "/var/tmp", "/run", "/run/user"].map(Path::new).contains(&real)
        || real.parent() == Some(Path::new("/run/user"))
        || real.starts_with("/proc")
        || real.starts_with("/dev")
}

/// Whether the way to `path` has a link in a folder that the sandbox can write to, as an earlier one could.
pub fn may_be_planted(path: &Path, writable: &[PathBuf]) -> bool {
    let path: PathBuf = std::path::absolute(path).unwrap_or_default().components().collect();
    let links = path.ancestors().filter(|part| part.is_symlink());
    let mut holders = links.filter_map(|link| link.parent()?.canonicalize().ok());
    holders.any(|holder| writable.iter().any(|folder| holder.starts_with(folder)))
}

/// Each by its usual name and its real path.
fn credentials(user: &Path) -> Vec<(PathBuf, PathBuf)> {
    let moved = |name: &str| {
        let bases = [(".config/", "XDG_CONFIG_HOME"), (".local/share/", "XDG_DATA_HOME")];
        bases.iter().find_map(|(usual, variable)| {
            Some(Path::new(&std::env::var_os(variable)?).join(name.strip_prefix(usual)?))
        })
    };
    let names = CREDENTIALS.iter().flat_map(|name| [Some(user.join(name)), moved(name)]).flatten();
    names.filter_map(|name| Some((name.clone(), name.canonicalize().ok()?))).collect()
}

/// The folder where it has one to itself, which lets `sp mcp` follow a restart of the daemon.
pub fn agent_socket(socket: &Path) -> Option<Entry> {
    let folder = socket.parent()?.canonicalize().ok();
    let is_socket = |file: std::fs::DirEntry| file.file_name() == "agent.sock";
    let alone = |folder: &PathBuf| {
        folder.read_dir().is_ok_and(|mut files| files.all(|file| file.is_ok_and(is_socket)))
    };
    let (inside, outside) = match folder.filter(alone) {
        Some(folder) => (SOCKET_FOLDER.into(), folder),
        None => (Path::new(SOCKET_FOLDER).join("agent.sock"), socket.canonicalize().ok()?),
    };
    Some(Entry { inside, access: Access::Read, outside })
}

/// The folders on `PATH` and the command's own file, with the installations that they belong to.
fn tools(user: &Path, command: &[OsString]) -> Vec<PathBuf> {
    let personal = user.canonicalize().unwrap_or_default().join(".local");
    let is_wide = |real: PathBuf| real.components().count() < 3 || personal.starts_with(real);
    let too_wide = |folder: &Path| folder.canonicalize().is_ok_and(is_wide);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> =
        std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect();
    let mut tools = Vec::new();
    for folder in folders.iter().filter(|folder| !too_wide(folder)) {
        // `bin` is of no use without the `lib` beside it, nor a version manager's shims without it.
        let installed =
            |parent: &Path| ["lib", "libexec"].iter().any(|it| parent.join(it).is_dir());
        let own = folder.ends_with("bin") || folder.ends_with("shims");
        let parent = folder.parent().filter(|parent| own && installed(parent) && !too_wide(parent));
        tools.push(parent.unwrap_or(folder).to_owned());
    }
    tools.sort();
    // A relative folder on `PATH` may be one that a sandbox can write to.
    let absolute = std::env::join_paths(&folders).ok();
    let found =
        command.first().and_then(|name| which::which_in_global(name, absolute).ok()?.next());
    if let Some(program) = found.filter(|program| program.is_absolute()) {
        tools.extend(program.canonicalize());
        tools.push(program);
    }
    tools
}
