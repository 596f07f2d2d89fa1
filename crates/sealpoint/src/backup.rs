//! `sp backup` and `sp restore`.

use std::fs::File;
use std::io;
use std::path::{self, Path, PathBuf};

use sealpoint_blueprint::{Blueprint, Roster};
use sealpoint_client::Holder;
use sealpoint_core::reply::State;
use sealpoint_core::secret::DataKey;
use sealpoint_core::team::Team;
use sealpoint_os::file::{Draft, start_of};
use sealpoint_store::{Contents, Snapshot, StoreError};
use sealpoint_vault::VaultError;
use sealpoint_vault::backup::MAGIC;
use serde_json::json;

use crate::output::{joined, warn};
use crate::passphrase::Recovery;
use crate::{Context, Done, Failure, Owner, key, output, progress, prompt};

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write
    file: PathBuf,
    /// Replace an earlier backup of that name
    #[arg(long)]
    force: bool,
    /// On a replica: take this home's copies of the vault and the chains as they are
    #[arg(long)]
    pub without_database: bool,
}

impl Backup {
    pub fn run(self, cx: &Context) -> Done {
        let unwritable = |cause: io::Error| {
            let file = self.file.display();
            usage!("can't write {file}: {cause}; choose another path")
        };
        let path = path::absolute(&self.file).map_err(unwritable)?;
        self.check_vacant()?;
        let folder = path.parent().unwrap_or(&path);
        // Nobody should type a passphrase for a file that can't be written.
        drop(Draft::new_in(folder).map_err(unwritable)?);

        let owner = Owner::prove(cx, "backup")?;
        let (key, client) = (owner.key()?, &owner.client);
        // A home in quarantine or on a full disk is the one that most needs a backup.
        if let Err(failure) = client.checkpoint() {
            warn("the log's latest rows go into the backup unsigned, for this reason:");
            Failure::from(failure).report();
        }
        let draft = Draft::new_in(folder).map_err(unwritable)?;
        let snapshot = match self.without_database {
            true => Snapshot::take(&cx.home, key)?,
            false => sealpoint_cluster::snapshot(&cx.home, key)?,
        };
        for missing in snapshot.missing_chains() {
            warn(&format!("the backup lacks the chain of replica {}", missing.name()));
        }
        let show = |done, total| progress::show("Writing", done, total);
        let contents = snapshot.write(key, draft.file(), &path, show);
        progress::erase();
        let contents = contents?;
        // It keeps an archiving waiting.
        drop(snapshot);
        let unwritten = |cause| StoreError::Unwritten { path: path.clone(), cause };
        draft.file().sync_all().map_err(unwritten)?;
        let bytes = draft.file().metadata().map(|file| file.len()).ok();
        self.check_vacant()?;
        let placed = if self.force { draft.replace(&path) } else { draft.create(&path) };
        placed.map_err(unwritten)?;
        // The folder may be one that this user can write but not read.
        if let Ok(folder) = File::open(folder) {
            folder.sync_all().map_err(|cause| {
                refused!("the disk did not confirm the backup: {cause}; check it")
            })?;
        }

        let said = format!(
            "Wrote {}: {}. It opens with today's passphrase or recovery code.",
            path.display(),
            described(&contents)
        );
        let fields = json!({"ok": true, "file": path.to_string_lossy(), "bytes": bytes});
        output::done(cx, &said, joined(fields, json!(contents)))
    }

    /// Even `--force` replaces only a backup: a slip could name the vault itself.
    fn check_vacant(&self) -> Done {
        let file = self.file.display();
        match (self.file.symlink_metadata().is_ok(), is_backup(&self.file)) {
            (false, _) => Ok(()),
            (true, true) if self.force => Ok(()),
            (true, true) => Err(refused!(
                "{file} exists already; choose another name, or replace it with --force"
            )),
            (true, false) => {
                Err(refused!("{file} exists already and is not a backup; name a new file"))
            }
        }
    }
}

fn is_backup(path: &Path) -> bool {
    path.is_file() && start_of(path, MAGIC.len()).is_ok_and(|start| start == MAGIC.as_bytes())
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `sp backup`
    file: PathBuf,
    #[command(flatten)]
    recovery: Recovery,
    /// Restore although the home has a vault; its files move to a folder inside the home
    #[arg(long)]
    force: bool,
    /// Let the backup's tokens, logins and workloads in again, also any that were revoked since
    #[arg(long, conflicts_with = "check")]
    keep_access: bool,
    /// Only check that the backup opens and is whole
    #[arg(long, conflicts_with = "force")]
    check: bool,
}

impl Restore {
    pub fn run(self, cx: &Context) -> Done {
        let mut backup = sealpoint_store::Backup::open(&self.file)?;
        backup.progress = |done, total| progress::show("Reading", done, total);
        if !self.check {
            self.check_home(cx)?;
        }
        let key = self.key(cx, &backup)?;
        if self.check {
            let contents = backup.check(&key);
            progress::erase();
            let contents = contents?;
            let said =
                format!("The backup of {} is whole: {}.", contents.time, described(&contents));
            return output::done(cx, &said, joined(json!({"ok": true}), json!(contents)));
        }

        let opened_with = match cx.key_name() {
            _ if self.recovery.wanted() => "recovery_code",
            Some(_) => "key",
            None => "passphrase",
        };
        let was_replica = cx.home.is_replica();
        let restored = backup.restore(&cx.home, &key, opened_with, self.force, self.keep_access);
        progress::erase();
        let restored = restored?;
        output::changed();
        if let Some(reason) = &restored.accepted_break {
            warn(&format!("the backup's log had a break, which is now on record: {reason}"));
        }
        let home = cx.home.dir().to_string_lossy();
        let aside = restored.set_aside.as_deref().map(Path::to_string_lossy);
        let (time, holds) = (restored.contents.time, described(&restored.contents));
        let mut said = vec![format!("Restored the backup of {time} to {home}: {holds}.")];
        said.extend(aside.iter().map(|aside| format!("What was there before is now in {aside}.")));
        if was_replica || restored.left_cluster {
            said.push(
                "This home is on files and in no cluster. The other replicas go on as they are: \
                 stop them, or remove there with `sp cluster rm` the one that this replaces."
                    .into(),
            );
        }
        said.extend(restored.shut_out.iter().flat_map(|team| readmission(cx, team)));
        let next = match self.recovery.wanted() {
            true => "The vault is locked. Choose a new passphrase with `sp passphrase --recover`.",
            false => "The vault is locked; `sp up` opens it with the backup's passphrase.",
        };
        said.push(next.into());
        let fields = json!({"ok": true, "home": home, "state": State::Stopped, "set_aside": aside, "access_ended": restored.shut_out.is_some()});
        output::report(cx, joined(fields, json!(restored)), said)
    }

    /// Fails before the passphrase is typed. The restore checks again under the home's lock.
    fn check_home(&self, cx: &Context) -> Done {
        let home = cx.home.dir().display();
        if cx.home.has_vault() && !self.force {
            return Err(refused!(
                "there is a vault in {home} already; choose another --home, or give --force, which \
                 sets that vault and its log aside"
            ));
        }
        match cx.local().holder()? {
            Holder::Us(_) | Holder::Nobody => Ok(()),
            Holder::Daemon(_) | Holder::Silent(_) => {
                Err(refused!("a daemon serves {home}; run `sp stop` first"))
            }
        }
    }

    fn key(&self, cx: &Context, backup: &sealpoint_store::Backup) -> Done<DataKey> {
        let key = if self.recovery.wanted() {
            backup.sealed.recover_key(&self.recovery.code()?)
        } else if let Some(name) = cx.key_name() {
            let named = backup.sealed.key(&name)?;
            key::refuse_unattended(&named)?;
            backup.sealed.unwrap_with(&name, &key::seed(cx, &named, || ())?)
        } else {
            backup.sealed.unwrap_key(&prompt::passphrase(cx)?)
        };
        let time = backup.sealed.time();
        key.map_err(|error| match error {
            VaultError::WrongPassphrase => refused!(
                "wrong passphrase; the backup takes the one of {time}, or its code with --recover"
            ),
            VaultError::WrongCode => refused!(
                "wrong recovery code; the backup takes the one that its vault had at {time}"
            ),
            error => error.into(),
        })
    }
}

/// Saves the backup's people and workloads for `sp apply`, and says how the team gets back in.
fn readmission(cx: &Context, team: &Team) -> Vec<String> {
    let mut said = vec![
        "The backup can't know what was revoked since, so the team's tokens, logins, passkeys, \
         addresses and workloads were left out."
            .to_owned(),
    ];
    let (file, team) = (cx.home.dir().join("restored-team.toml"), Roster::of(team));
    if team != Roster::default() {
        let toml = Blueprint { team, ..Blueprint::default() }.to_string();
        match sealpoint_store::replace(&file, toml.as_bytes()) {
            Ok(()) => said.push(format!(
                "Delete from {} whoever and whatever is gone, and `sp apply` it.",
                file.display()
            )),
            Err(why) => warn(&format!("the backup's people and workloads were not saved: {why}")),
        }
    }
    said.push(
        "Check `sp person list`, invite with `sp person edit NAME --invite`, and add new tokens."
            .into(),
    );
    said
}

fn described(contents: &Contents) -> String {
    let count = |n: u64, what: &str| format!("{n} {what}{}", if n == 1 { "" } else { "s" });
    format!(
        "{}, {}, {} and {}",
        count(contents.secrets as u64, "secret"),
        count(contents.actions as u64, "action"),
        contents.chains.map_or("the audit log".into(), |all| count(all as u64, "audit chain")),
        count(contents.recordings, "recording")
    )
}
