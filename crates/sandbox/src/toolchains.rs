//! Shows the sandbox the programs that the owner's shell would run, with what each needs.
//!
//! The general rule follows `PATH`, its links and `#!` lines, and variables such as `JAVA_HOME`, each
//! to its installation. What a tool finds by itself, with no such trace, is listed in [`places`].

mod places;
mod settings;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealpoint_core::text;
use sealpoint_os::file::start_of_regular;
use sealpoint_os::sandbox::Access;

use crate::view::View;
use crate::walk;

/// These hold thousands of programs, which lead nowhere but into the system.
const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
const INSTALLATION_VARIABLES: [&str; 4] = ["HOME", "ROOT", "PREFIX", "VIRTUAL_ENV"];
/// The home folder, and those in it where every program keeps its data.
const MIXED: [&str; 6] = ["", ".local/", ".local/share/", ".local/state/", ".config/", ".cache/"];
/// As much of a `#!` line as the kernel reads.
const SHEBANG_BYTES: usize = 256;

struct Toolchains<'a> {
    view: &'a mut View,
    user: &'a Path,
    /// The real paths of credentials and of Sealpoint's homes.
    private: &'a [PathBuf],
    /// The real paths of [`MIXED`], in their usual places and where they were moved.
    mixed: Vec<PathBuf>,
    /// The real folders that were added, which may have settings of their own.
    added: Vec<PathBuf>,
}

pub fn show(view: &mut View, user: &Path, private: &[PathBuf], command: &[OsString]) {
    let mut tools = Toolchains { view, user, private, mixed: Vec::new(), added: Vec::new() };
    let mixed = MIXED.iter().flat_map(|name| [user.join(name), tools.under_home(name)]);
    tools.mixed = mixed.map(|folder| walk::resolve(&folder).end).collect();
    tools.show_usual_places();
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A relative folder may be one that a sandbox can write to.
    let folders: Vec<_> = std::env::split_paths(&path).filter(|it| it.is_absolute()).collect();
    for folder in &folders {
        if tools.leads_to_programs(folder) {
            tools.show_installation(folder);
        }
    }
    for (name, value) in std::env::vars_os() {
        let names_one = |end: &&str| name.as_bytes().ends_with(end.as_bytes());
        let programs = Path::new(&value).join("bin");
        if INSTALLATION_VARIABLES.iter().any(names_one) && installation(&programs).is_some() {
            tools.show_installation(&programs);
        }
    }
    let own = folders.iter().filter(|it| !SYSTEM_PROGRAMS.map(Path::new).contains(&it.as_path()));
    let mut missing: Vec<_> = own.flat_map(|folder| tools.follow_programs(folder)).collect();

    let absolute = std::env::join_paths(&folders).ok();
    let found = command.first().and_then(|it| which::which_in_global(it, absolute).ok()?.next());
    if let Some(program) = found.filter(|program| program.is_absolute()) {
        tools.show_program(&program);
    }
    tools.show_settings();
    missing.retain(|program| !tools.is_there(program));
    tools.name_missing(&missing);
}

impl Toolchains<'_> {
    /// Shows `path` and the links that lead to it, unless that would show too much.
    fn add(&mut self, path: &Path, access: Access) {
        let Some(way) = self.safe_way(path).filter(|way| !self.is_wide(&way.end)) else { return };
        way.links.iter().for_each(|link| self.view.keep_link(link));
        let is_settled = match access {
            Access::Overlay => self.view.is_writable(&way.end) || self.view.is_named(&way.end),
            _ => self.view.shows(&way.end),
        };
        if !is_settled && self.view.add(&way.end, access).is_ok() {
            self.added.push(way.end);
        }
    }

    /// `None` if `path` leads to a credential, or through a link that an earlier sandbox could make.
    fn safe_way(&self, path: &Path) -> Option<walk::Resolved> {
        let way = Some(path).filter(|it| it.is_absolute() && it.exists()).map(walk::resolve)?;
        let is_private = self.private.iter().any(|private| way.end.starts_with(private));
        let may_be_planted = way.links.iter().any(|link| self.view.was_writable(link));
        (!is_private && !may_be_planted).then_some(way)
    }

    /// Another project's sandbox may have swapped its folder on `PATH` for a link to any folder at all.
    fn leads_to_programs(&self, folder: &Path) -> bool {
        let real = walk::resolve(folder).end;
        real.file_name() == folder.file_name()
            || real.ends_with("bin")
            || folder.parent().is_some_and(|it| it == self.user || it == self.user.join(".local"))
    }

    /// Whether `real` is a folder that holds all manner of things.
    fn is_wide(&self, real: &Path) -> bool {
        real.components().count() < 3 || self.mixed.iter().any(|it| it.starts_with(real))
    }

    /// Shows a folder of programs, and the installation that it belongs to.
    fn show_installation(&mut self, programs: &Path) {
        let real = programs.canonicalize().unwrap_or_default();
        match installation(&real) {
            // A checkout is somebody's project, and may hold their secrets.
            Some(root) if root.join(".git").exists() && !real.ends_with("shims") => {
                ["lib", "libexec"].iter().for_each(|it| self.add(&root.join(it), Access::Read));
            }
            Some(root) if self.safe_way(programs).is_some() => self.add(root, Access::Read),
            _ => {}
        }
        self.add(programs, Access::Read);
    }

    /// Shows what the programs in `folder` lead to. Returns those that may be missing even so.
    fn follow_programs(&mut self, folder: &Path) -> Vec<PathBuf> {
        let real = folder.canonicalize().unwrap_or_default();
        let is_shown = self.is_there(folder);
        // An installation has its interpreters with it, and a sandbox may have written a `#!` line.
        let is_loose = installation(&real).is_none_or(|root| self.is_wide(root));
        let reads_scripts = is_loose && !self.view.was_writable(&real);
        let mut doubtful = Vec::new();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let program = entry.path();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if (is_link || reads_scripts || !is_shown) && is_program(&program) {
                if is_shown {
                    self.show_program(&program);
                }
                doubtful.push(program);
            }
        }
        doubtful
    }

    fn show_program(&mut self, program: &Path) {
        let Some(real) = self.show_file(program).filter(|it| !self.view.was_writable(it)) else {
            return;
        };
        if let Some(interpreter) = interpreter(&real).filter(|it| is_program(it)) {
            self.show_file(&interpreter);
        }
    }

    /// Shows a program with its installation, and that of each link to it, as a virtual environment is.
    fn show_file(&mut self, program: &Path) -> Option<PathBuf> {
        let way = self.safe_way(program)?;
        for file in way.links.iter().chain([&way.end]) {
            if self.view.shows(file) {
                continue;
            }
            // A package needs its neighbours.
            if let Some(packages) =
                file.ancestors().filter(|it| it.ends_with("node_modules")).last()
            {
                self.add(packages, Access::Read);
            } else if let Some(programs) = file.parent().filter(|it| installation(it).is_some()) {
                self.show_installation(programs);
            }
        }
        self.add(program, Access::Read);
        Some(way.end)
    }

    fn is_there(&self, path: &Path) -> bool {
        let way = walk::resolve(path);
        self.view.shows(&way.end)
            && !self.private.iter().any(|private| way.end.starts_with(private))
            && way.links.iter().all(|link| self.view.has_link(link))
    }

    /// A shell passes over a program that isn't there, and would run the next one of that name.
    fn name_missing(&mut self, missing: &[PathBuf]) {
        let Some(first) = missing.first() else { return };
        let real = walk::resolve(first).end;
        let root = real.parent().and_then(installation).filter(|root| !self.is_wide(root));
        let wanted = root.unwrap_or(&real);
        let names = text::listed(missing.iter().map(|program| self.view.name(program)));
        self.view.note(format!(
            "not in the sandbox, so others on PATH may run in their place: {} (--read {} shows the first)",
            text::clip(&names, 400),
            wanted.display()
        ));
    }
}

/// `bin` is of no use without the `lib` beside it, nor are a version manager's shims without the rest.
fn installation(programs: &Path) -> Option<&Path> {
    let root = programs.parent()?;
    let has = |names: &[&str]| names.iter().any(|name| root.join(name).is_dir());
    let is_one = match programs.file_name()?.to_str()? {
        "bin" => has(&["lib", "libexec"]),
        "shims" => has(&["libexec", "versions", "installs"]),
        _ => false,
    };
    is_one.then_some(root)
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = start_of_regular(script, SHEBANG_BYTES)?;
    let mut words = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace);
    Some(OsStr::from_bytes(words.next()?).into())
}
