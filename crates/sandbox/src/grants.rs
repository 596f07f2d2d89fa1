//! Which paths the sandbox shows: the system, the tools on `PATH`, the working folder and what the
//! owner names. Credentials that lie inside those are covered.

use std::path::{Path, PathBuf};

use sealpoint_core::name::Invalid;
use sealpoint_os::sandbox::{Access, Entry};

use crate::view::View;
use crate::{Options, SOCKET_FOLDER, failed, token_file, toolchains, walk};

const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys"];
const CREDENTIALS: [&str; 39] = [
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
    ".gradle/gradle.properties",
    ".m2/settings.xml",
    ".m2/settings-security.xml",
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
    ".local/state/sealpoint",
    ".local/share/gem/credentials",
    ".local/share/uv/credentials",
    ".config/mise/age.txt",
    ".config/pypoetry/auth.toml",
    ".yarnrc.yml",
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
    let homes = options.homes.iter().filter_map(|home| home.canonicalize().ok());
    let homes: Vec<_> =
        homes.chain(options.token_file.into_iter().flat_map(token_file::private)).collect();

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
                "it is Sealpoint's home or token, or holds the system or other programs' sockets; choose a folder of its own",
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
    for path in SYSTEM.map(PathBuf::from) {
        let Ok(real) = path.canonicalize() else { continue };
        let is_private = private.iter().any(|private| real.starts_with(private));
        if !is_private && !may_be_planted(&path, &real_writable) && !view.shows(&path) {
            let _ = view.add(&path, Access::Read);
        }
    }
    own_folders(&mut view, &user, &private, options.substitutes)?;
    toolchains::show(&mut view, &user, &private, options.command);
    // Also where they lie in a folder that can be written: the sandbox must not replace `sp`.
    for path in [options.folder, options.program] {
        view.add(path, Access::Read)
            .map_err(|why| Invalid(format!("{} is gone: {why}", path.display())))?;
    }
    private.iter().for_each(|path| view.hide(path));
    Ok((view, Private(private)))
}

/// Gives the sandbox a home folder in memory, for its tools' caches, and the owner's substitutes.
fn own_folders(
    view: &mut View,
    user: &Path,
    private: &[PathBuf],
    substitutes: &[[PathBuf; 2]],
) -> Result<(), Invalid> {
    let home = walk::resolve(user);
    if user.is_absolute() && user.is_dir() && !is_off_limits(&home.end) && !view.shows(&home.end) {
        home.links.iter().for_each(|link| view.keep_link(link));
        view.make_empty(&home.end);
    }
    for [folder, other] in substitutes {
        let wrong = |why: &str| {
            let (folder, other) = (folder.display(), other.display());
            Invalid(format!("{other} can't take the place of {folder}: {why}"))
        };
        let real = other.canonicalize().map_err(|why| wrong(&why.to_string()))?;
        let way = walk::resolve(&std::path::absolute(folder).map_err(failed)?);
        // `sp agent` keeps its folders in the one private place that is meant for a sandbox.
        let is_private = |private: &PathBuf| {
            private.starts_with(&real)
                || (real.starts_with(private) && !real.starts_with(private.join("agents")))
        };
        if !real.is_dir() || is_off_limits(&real) || private.iter().any(is_private) {
            return Err(wrong("it must be a folder that holds nothing else; make a new one"));
        }
        if is_off_limits(&way.end) || view.is_named(&way.end) {
            return Err(wrong("the sandbox has that folder itself; name a part of it instead"));
        }
        if may_be_planted(other, view.writable()) {
            return Err(wrong("a sandbox may have made a link on the way; name its real path"));
        }
        way.links.iter().for_each(|link| view.keep_link(link));
        view.substitute(&way.end, &real);
    }
    Ok(())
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
        let bases = [
            (".config/", "XDG_CONFIG_HOME"),
            (".local/share/", "XDG_DATA_HOME"),
            (".local/state/", "XDG_STATE_HOME"),
            (".cargo/", "CARGO_HOME"),
        ];
        bases.iter().find_map(|(usual, variable)| {
            Some(Path::new(&std::env::var_os(variable)?).join(name.strip_prefix(usual)?))
        })
    };
    let names = CREDENTIALS.iter().flat_map(|name| [Some(user.join(name)), moved(name)]).flatten();
    let names = names.chain(std::env::var_os("PGPASSFILE").map(PathBuf::from));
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
