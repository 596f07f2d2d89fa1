//! Where installers and version managers keep what `PATH` doesn't lead to.
//!
//! A folder that also holds a login, as `~/.cargo` does, is shown only in the parts that are listed.

use std::path::{Path, PathBuf};

use sealpoint_os::sandbox::Access;

use super::Toolchains;

/// A variable that moves a folder, if there is one, and where the folder is otherwise.
pub type Place = (&'static str, &'static [&'static str]);

pub const CARGO: Place = ("CARGO_HOME", &[".cargo"]);
pub const CONDA_ENVS: Place = ("CONDA_ENVS_PATH", &[".conda/envs"]);
pub const VIRTUALENVS: Place = ("WORKON_HOME", &[".virtualenvs", ".local/share/virtualenvs"]);
const BUN: Place = ("BUN_INSTALL", &[".bun"]);
const GO: Place = ("GOPATH", &["go"]);
const YARN: Place = ("", &[".yarn"]);
const WHOLE: &[&str] = &[""];

/// Read-only.
const INSTALLED: &[(Place, &[&str])] = &[
    (("RUSTUP_HOME", &[".rustup"]), WHOLE),
    (CARGO, &["bin", "env"]),
    (("NVM_DIR", &[".nvm", ".config/nvm"]), WHOLE),
    (("FNM_DIR", &[".fnm", ".local/share/fnm"]), WHOLE),
    (("VOLTA_HOME", &[".volta"]), WHOLE),
    (BUN, &["bin", "install/global"]),
    (("DENO_INSTALL", &[".deno"]), &["bin"]),
    (("PYENV_ROOT", &[".pyenv"]), WHOLE),
    (("PYTHONUSERBASE", &[".local"]), &["lib"]),
    (("UV_PYTHON_INSTALL_DIR", &[".local/share/uv/python"]), WHOLE),
    (("UV_TOOL_DIR", &[".local/share/uv/tools"]), WHOLE),
    (("PIPX_HOME", &[".local/pipx", ".local/share/pipx"]), &["venvs", "shared"]),
    (("CONDA_ROOT", &["miniconda3", "anaconda3", "miniforge3", "mambaforge"]), WHOLE),
    (CONDA_ENVS, WHOLE),
    (("MAMBA_ROOT_PREFIX", &["micromamba", ".local/share/mamba"]), WHOLE),
    (("RBENV_ROOT", &[".rbenv"]), WHOLE),
    (("GEM_HOME", &[".gem/ruby", ".local/share/gem/ruby"]), WHOLE),
    (("ASDF_DIR", &[]), WHOLE),
    (("ASDF_DATA_DIR", &[".asdf"]), WHOLE),
    (("MISE_DATA_DIR", &[".local/share/mise"]), WHOLE),
    (("SDKMAN_DIR", &[".sdkman"]), WHOLE),
    (GO, &["bin"]),
];

/// The sandbox gets a folder of its own in each place, with a throwaway layer over the listed parts.
/// The caches of pip and npm start empty, since they keep requests' headers.
const CACHES: &[(Place, &[&str])] = &[
    (("XDG_CACHE_HOME", &[".cache"]), &[]),
    (CARGO, &["registry", "git"]),
    (("npm_config_cache", &[".npm"]), &[]),
    (("NPM_CONFIG_CACHE", &[]), &[]),
    (("COREPACK_HOME", &[".cache/node/corepack"]), WHOLE),
    (("PNPM_HOME", &[".local/share/pnpm"]), WHOLE),
    (YARN, &["berry"]),
    (BUN, &["install/cache"]),
    (("DENO_DIR", &[".cache/deno"]), &["remote", "npm"]),
    (("PIP_CACHE_DIR", &[]), &[]),
    (("UV_CACHE_DIR", &[".cache/uv"]), WHOLE),
    (("POETRY_CACHE_DIR", &[".cache/pypoetry"]), &["virtualenvs"]),
    (VIRTUALENVS, WHOLE),
    (("MISE_STATE_DIR", &[".local/state/mise"]), &["trusted-configs"]),
    (("GRADLE_USER_HOME", &[".gradle"]), &["caches/modules-2", "wrapper", "jdks"]),
    (("", &[".m2"]), &["repository", "wrapper"]),
    (GO, &["pkg/mod"]),
    (("GOMODCACHE", &[]), WHOLE),
    (("GOCACHE", &[]), &[]),
];

const XDG: [(&str, &str); 4] = [
    (".config/", "XDG_CONFIG_HOME"),
    (".cache/", "XDG_CACHE_HOME"),
    (".local/share/", "XDG_DATA_HOME"),
    (".local/state/", "XDG_STATE_HOME"),
];

impl Toolchains<'_> {
    pub(super) fn show_usual_places(&mut self) {
        // First, so that the parts are shown inside them even where a system folder holds them.
        let folders: Vec<_> = CACHES.iter().flat_map(|(place, _)| self.folders(*place)).collect();
        for folder in folders {
            let Some(way) = self.safe_way(&folder) else { continue };
            let real = &way.end;
            let is_wide = real.components().count() < 3 || self.user.starts_with(real);
            // `GOPATH` may also be where the owner's projects are.
            let has_projects = self.view.shows(real) && real.join("src").is_dir();
            let is_given = self.view.is_writable(real) || self.view.is_named(real);
            if !is_wide && !has_projects && !is_given {
                way.links.iter().for_each(|link| self.view.keep_link(link));
                self.view.make_empty(real);
            }
        }
        for (table, access) in [(INSTALLED, Access::Read), (CACHES, Access::Overlay)] {
            for (place, parts) in table {
                for folder in self.folders(*place) {
                    parts.iter().for_each(|part| self.add(&folder.join(part), access));
                }
            }
        }
    }

    pub(super) fn folders(&self, (variable, usual): Place) -> Vec<PathBuf> {
        match std::env::var_os(variable).filter(|value| !value.is_empty()) {
            Some(moved) => std::env::split_paths(&moved).collect(),
            None => usual.iter().map(|name| self.under_home(name)).collect(),
        }
    }

    pub(super) fn under_home(&self, name: &str) -> PathBuf {
        let moved = XDG.iter().find_map(|(usual, variable)| {
            Some(Path::new(&std::env::var_os(variable)?).join(name.strip_prefix(usual)?))
        });
        moved.filter(|it| it.is_absolute()).unwrap_or_else(|| self.user.join(name))
    }
}
