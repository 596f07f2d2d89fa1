//! Where a local server runs for a caller, and which folder it is told to work in.
//!
//! Programs take code from the folder that they start in: `npx` prefers `./node_modules`, and
//! `python -m` imports from there. So a folder that a sandboxed agent writes to is the start only of a
//! server that has nothing which the agent lacks: one that is confined, and holds no secret.

use std::path::{Path, PathBuf};

use sealpoint_core::mcp::{LocalServer, Project};

/// Callers with the same place share one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// The answer to `roots/list`. A confined server can write there.
    pub root: Option<PathBuf>,
    /// Without one, it starts in an empty folder of its own.
    pub start: Option<PathBuf>,
}

impl Place {
    pub fn of(server: &LocalServer, project: &Project) -> Self {
        let is_confined = server.sandbox.is_some();
        let (folder, starts_there) = match (&server.folder, project) {
            (Some(folder), _) => (Path::new(folder), true),
            (None, Project::Open(folder)) => (folder.as_path(), true),
            (None, Project::Sandboxed(folder)) if is_confined => {
                (folder.as_path(), server.secret_env.is_empty())
            }
            (None, Project::Sandboxed(_) | Project::Unknown) => return Self::default(),
        };
        let is_wide = holds_home(server, folder);
        if is_wide && is_confined {
            return Self::default();
        }
        // Such a folder is only where the action happened to be added.
        let is_root = !is_wide || server.folder.is_none();
        Self { root: is_root.then(|| folder.into()), start: starts_there.then(|| folder.into()) }
    }

    /// Whether the handshake declares roots. A server may then put them in the place of the folders
    /// that it was given, so one that was given any, by its action or its last argument, keeps those.
    pub fn offers_roots(&self, server: &LocalServer) -> bool {
        let last = server.command.last().map(Path::new);
        let names_folder =
            last.is_some_and(|it| it.starts_with("~") || it.is_absolute() && it.is_dir());
        self.root.is_some() && server.folder.is_none() && !names_folder
    }
}

fn holds_home(server: &LocalServer, folder: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = real(folder);
    let mut homes =
        server.plain_env.get("HOME").map(PathBuf::from).into_iter().chain(std::env::home_dir());
    folder.parent().is_none() || homes.any(|home| real(&home).starts_with(&folder))
}
