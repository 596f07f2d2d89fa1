//! Passphrase files and plain tokens, which an agent that runs as this user can read.
//!
//! It looks in a few likely places, opens no passphrase file, and prints no value.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sealpoint_core::limits::{MIB, PASSPHRASE_BYTES};
use sealpoint_core::text;
use sealpoint_sandbox::env_files;
use sealpoint_setup::client::{Client, Scope, config_home, here, user_home};
use sealpoint_setup::config::Config;

use super::{Check, word};
use crate::Context;

/// A start-up file or a unit that is larger is not read.
const SCANNED_BYTES: u64 = MIB as u64;
const FLAG: &str = "--passphrase-file";
const START_UP_FILES: [&str; 6] =
    [".bash_aliases", ".bash_profile", ".bashrc", ".profile", ".zprofile", ".zshrc"];
/// File names with only their letters, and without `.txt`.
const TELLING_NAMES: [&str; 6] =
    ["passphrase", "sealpointpass", "sealpointpassphrase", "sppass", "sppassphrase", "vaultpass"];

pub fn passphrase_files(cx: &Context, configs: &[&Config]) -> Vec<Check> {
    let (user, settings) = (user_home().ok(), config_home().ok());
    let mut files: Vec<PathBuf> = cx.passphrase_file.iter().cloned().collect();
    let servers = configs.iter().flat_map(|config| config.servers()).filter(|it| it.is_sealpoint());
    files.extend(servers.filter_map(|server| server.flag(FLAG)).map(PathBuf::from));

    let own = settings.as_ref().map(|folder| folder.join("sealpoint"));
    let folders = [Some(cx.home.dir().to_owned()), own, user.clone(), here().ok()];
    files.extend(folders.iter().flatten().flat_map(|it| files_in(it)).filter(|it| is_named_so(it)));

    if let Some(user) = &user {
        let units = settings.iter().flat_map(|folder| files_in(&folder.join("systemd/user")));
        let scripts = START_UP_FILES.iter().map(|name| user.join(name)).chain(units);
        files.extend(scripts.filter_map(|it| contents(&it)).flat_map(|it| named_in(&it, user)));
    }
    let readable = |file: &PathBuf| file.is_file() && File::open(file).is_ok();
    let files = files.into_iter().filter(readable).filter_map(|file| file.canonicalize().ok());
    let found = files.collect::<BTreeSet<_>>().into_iter().map(|file| {
        Check::problem(
            "passphrase",
            format!("{} seems to hold the passphrase, and an agent can read it.", file.display()),
            "Delete it and type the passphrase, or keep agents from it with `sp run --sandbox`.",
        )
    });
    Check::all_or_ok(found.collect(), "passphrase", "No passphrase file in the usual places.")
}

fn is_named_so(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let letters = name.trim_end_matches(".txt").replace(['.', '-', '_'], "");
    TELLING_NAMES.contains(&letters.as_str())
        && file.metadata().is_ok_and(|meta| (1..=2 * PASSPHRASE_BYTES as u64).contains(&meta.len()))
}

/// The files that the `sp` commands of a script or a unit read their passphrase from.
fn named_in(script: &str, user: &Path) -> Vec<PathBuf> {
    let named = |line: &str| {
        let (command, rest) = line.split_once(FLAG)?;
        command.split([' ', '\t', '=', '\'', '"', '/']).find(|word| *word == "sp")?;
        let rest = rest.trim_start_matches([' ', '=']);
        let file = match rest.strip_prefix(['\'', '"']) {
            Some(quoted) => quoted.split(['\'', '"']).next()?,
            None => rest.split([' ', '\'', '"', ';']).next()?,
        };
        let mut homes = ["~/", "$HOME/", "${HOME}/", "%h/"].iter();
        Some(user.join(homes.find_map(|home| file.strip_prefix(home)).unwrap_or(file)))
    };
    script.lines().filter_map(named).collect()
}

pub fn tokens(configs: &[&Config]) -> Vec<Check> {
    let mut found = Vec::new();
    for config in configs {
        for server in config.servers() {
            let places = server.tokens();
            if places.is_empty() {
                continue;
            }
            let (name, file) = (text::quoted(&server.name), config.path.display());
            let there =
                server.project.map(|it| format!(" in {}", it.display())).unwrap_or_default();
            let (client, flag) = (config.client.name(), config.scope.flag());
            found.push(Check::problem(
                "tokens",
                format!("The server {name} in {file} has a plain token: {}.", places.join(", ")),
                format!("Run `sp setup {client}{flag} --adopt`{there}."),
            ));
        }
    }
    // While the config itself has tokens, reporting its backups adds nothing.
    if found.is_empty() {
        found.extend(Client::ClaudeCode.backups().into_iter().filter_map(in_backup));
    }
    found.extend(here().ok().and_then(|folder| in_env_file(&folder.join(".env"))));
    Check::all_or_ok(found, "tokens", "No plain token in the clients' servers or in ./.env.")
}

fn in_backup(file: PathBuf) -> Option<Check> {
    let backup = Config::read(Client::ClaudeCode, Scope::User, file).ok()?;
    backup.servers().iter().any(|server| !server.tokens().is_empty()).then(|| {
        let message = format!("The backup {} has a plain token.", backup.path.display());
        Check::problem("tokens", message, format!("Run `rm {}`.", word(&backup.path)))
    })
}

fn in_env_file(file: &Path) -> Option<Check> {
    let names = env_files::tokens(file).join(", ");
    (!names.is_empty()).then(|| {
        let message = format!("{} has plain tokens: {}.", file.display(), text::clip(&names, 200));
        let fix = format!("Run `sp secret import {}`, then take them out of it.", word(file));
        Check::problem("tokens", message, fix)
    })
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn contents(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|meta| meta.is_file() && meta.len() <= SCANNED_BYTES)?;
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned())
}
