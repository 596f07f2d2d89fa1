//! `sp trust`: programs that are admitted without a card.

mod program;

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use sealpoint_core::card::listed;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::reply::{Session, SessionState};
use sealpoint_core::settings::SessionApproval;
use sealpoint_core::text;
use sealpoint_core::time::Time;
use sealpoint_core::trust::{Hashed, Trusted};
use sealpoint_os::identity::Digests;
use serde_json::{Value, json};

use self::program::Program;
use crate::{Context, Done, Owner, output};

#[derive(Subcommand)]
pub enum TrustCommand {
    /// Admit a program without a card, for as long as its files stay as they are
    Add(Add),
    /// List the trusted programs, and mark those whose files have changed
    List,
    /// Stop trusting a program. Its running sessions need a card again
    Rm {
        /// A path or a file name from `sp trust list`, or a name on PATH
        program: PathBuf,
    },
}

#[derive(Args)]
pub struct Add {
    /// A name on PATH, or the path of a program or of a script that starts with #!
    #[arg(required_unless_present = "session")]
    program: Option<PathBuf>,
    /// The script, where PROGRAM is an interpreter
    script: Option<PathBuf>,
    /// Trust what this session runs (see `sp session list`); exact where a launcher is in between
    #[arg(long, value_name = "ID", conflicts_with_all = ["program", "script"])]
    session: Option<String>,
    /// Limit its sessions to this action (repeatable)
    #[arg(long = "action", value_name = "NAME")]
    actions: Vec<ActionName>,
    /// Narrow its sessions by this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

impl TrustCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Add(add) => add.run(cx),
            Self::List => list(cx),
            Self::Rm { program } => remove(cx, &program),
        }
    }
}

impl Add {
    fn run(mut self, cx: &Context) -> Done {
        let session = self.session.map(|id| session(cx, &id)).transpose()?;
        let Program { exe, script } = match &session {
            Some(session) => Program::running(&session.agent)?,
            None => Program::named(&self.program.unwrap_or_default(), self.script.as_deref())?,
        };
        self.actions.sort();
        self.actions.dedup();
        let actions = (!self.actions.is_empty()).then_some(self.actions);
        let new = Trusted { exe, script, actions, profile: self.profile, added: Time::now() };
        // An agent may have suggested this very command, so show what the passphrase is for.
        for (label, file) in [("Program", Some(&new.exe)), ("Script", new.script.as_ref())] {
            let Some(Hashed { path, sha256 }) = file else { continue };
            output::notes(cx, [format!("{label:<8} {path}"), format!("SHA-256  {sha256}")]);
        }
        let owner = Owner::prove(cx, "trust add")?;
        let vault = &owner.vault;
        let mut named = new.actions.iter().flatten();
        if let Some(name) = named.find(|name| !vault.actions.contains_key(*name)) {
            return Err(usage!("there is no action {name}; see `sp action list`"));
        }
        if let Some(name) = new.profile.as_ref().filter(|it| !vault.profiles.contains_key(*it)) {
            return Err(usage!("there is no profile {name}; see `sp profile list`"));
        }
        // Replacing an entry ends admissions, which a repeated command should not.
        let same = |old: &&Trusted| Trusted { added: old.added, ..new.clone() } == **old;
        let stored = vault.trusted.iter().find(same);
        if stored.is_none() {
            owner.change(changes(vault, &new))?;
        }
        let actions = scope(&new, "all actions");
        let said = format!("Trusted {} for {actions}.", new.path());
        output::done(cx, &said, row(stored.unwrap_or(&new), state(&new, &Digests::default())))?;
        if session.is_some_and(|session| session.state == SessionState::Waiting) {
            output::note(cx, "The card that is waiting still needs an answer; see sp approvals.");
        }
        note_setting(cx, vault);
        Ok(())
    }
}

/// Only digests decide, so an entry for a copy elsewhere would override this one's actions.
fn changes(vault: &Inventory, new: &Trusted) -> Vec<Change> {
    let digests = |entry: &Trusted| {
        (entry.exe.sha256.clone(), entry.script.as_ref().map(|script| script.sha256.clone()))
    };
    let twins = vault.trusted.iter().filter(|old| digests(old) == digests(new));
    let twins = twins.filter(|old| old.path() != new.path());
    let removals = twins.map(|old| Change::Distrust(old.path().to_owned()));
    removals.chain([Change::Trust(new.clone())]).collect()
}

fn session(cx: &Context, id: &str) -> Done<Session> {
    let sessions =
        cx.local().daemon()?.map(|daemon| daemon.sessions()).transpose()?.unwrap_or_default();
    sessions
        .items
        .into_iter()
        .find(|session| session.session_id.to_string() == id)
        .ok_or_else(|| refused!("no session {} runs; see sp session list", text::quoted(id)))
}

fn note_setting(cx: &Context, vault: &Inventory) {
    let approval = vault.settings.session_approval;
    if approval != SessionApproval::Ask {
        output::note(cx, format!("Trust has no effect while session-approval is {approval}."));
    }
}

fn list(cx: &Context) -> Done {
    let (vault, digests) = (Owner::prove(cx, "trust list")?.vault, Digests::default());
    let mut any_changed = false;
    let rows = vault.trusted.iter().map(|entry| {
        let files = state(entry, &digests);
        any_changed |= files == CHANGED;
        let interpreter = entry.script.as_ref().map_or("-", |_| &entry.exe.path);
        let actions = scope(entry, "all");
        (row(entry, files), [entry.path(), interpreter, &actions, files].map(String::from))
    });
    let none = "No program is trusted; sp trust add PROGRAM admits one without a card.";
    output::list(cx, ["PROGRAM", "INTERPRETER", "ACTIONS", "FILES"], rows, none)?;
    if any_changed {
        output::note(cx, "A changed program asks again; sp trust add trusts it as it is now.");
    }
    if !vault.trusted.is_empty() {
        note_setting(cx, &vault);
    }
    Ok(())
}

fn scope(entry: &Trusted, all: &str) -> String {
    let profile = entry.profile.as_ref().map(|name| format!(", under the profile {name}"));
    listed(entry.actions.as_deref(), all) + &profile.unwrap_or_default()
}

const CHANGED: &str = "changed";

fn state(entry: &Trusted, digests: &Digests) -> &'static str {
    let differs = |file: &Hashed| match digests.of_file(Path::new(&file.path)) {
        None => Some("missing"),
        Some(now) => (now != file.sha256).then_some(CHANGED),
    };
    entry.script.iter().chain([&entry.exe]).find_map(differs).unwrap_or("unchanged")
}

fn row(entry: &Trusted, files: &str) -> Value {
    let Trusted { exe, script, actions, profile, added } = entry;
    json!({
        "path": entry.path(),
        "exe": exe,
        "script": script,
        "actions": actions,
        "profile": profile,
        "added": added,
        "files": files,
    })
}

fn remove(cx: &Context, program: &Path) -> Done {
    let owner = Owner::prove(cx, "trust rm")?;
    let vault = &owner.vault;
    let path = entry_for(program, &vault.trusted)?;
    owner.change(vec![Change::Distrust(path.to_owned())])?;
    output::done(cx, &format!("{path} is no longer trusted."), json!({"removed": path}))
}

/// The path of the entry that the owner means. Its files may be gone.
fn entry_for<'a>(program: &Path, trusted: &'a [Trusted]) -> Done<&'a str> {
    let paths = || trusted.iter().map(Trusted::path);
    let meant = [std::path::absolute(program).ok(), program::locate(program).ok()];
    let exact = |meant: &PathBuf| paths().find(|path| Path::new(path) == meant);
    if let Some(path) = meant.iter().flatten().find_map(exact) {
        return Ok(path);
    }
    let named = paths().filter(|path| Path::new(path).file_name() == Some(program.as_os_str()));
    let program = program.display();
    match named.collect::<Vec<_>>().as_slice() {
        [path] => Ok(path),
        [] => Err(usage!("{program} is not trusted; see `sp trust list`")),
        several => Err(usage!("{program} could be {}; give the whole path", several.join(" or "))),
    }
}
