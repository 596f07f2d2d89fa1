//! `sp cluster`: several replicas on one PostgreSQL.

use std::path::PathBuf;

use sealpoint_client::Holder;
use sealpoint_cluster::membership::{self, Overview};
use sealpoint_cluster::{Address, Status};
use sealpoint_core::cluster::LEASE;
use sealpoint_core::name::ReplicaName;
use sealpoint_core::op::OpError;
use sealpoint_core::time::Time;
use sealpoint_os::lock::WriterLock;
use sealpoint_store::Home;
use serde_json::json;

use crate::{Context, Done, Owner, output};

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Move this home's vault to PostgreSQL; the home becomes the first replica
    Init {
        /// As in postgres://sealpoint@db.example.com/sealpoint. A password comes from PGPASSFILE
        #[arg(long, value_name = "URL")]
        database: String,
        /// This replica's name
        #[arg(long, default_value = "first")]
        name: ReplicaName,
    },
    /// Make a further replica's home, to be moved to its machine
    Add {
        /// The name by which journals and `sp cluster status` know it
        name: ReplicaName,
        /// A new or empty folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Say whether the cluster is locked, and what each replica does
    Status,
    /// Shut a replica out. Its rows stay in the journals
    Rm { name: ReplicaName },
}

impl ClusterCommand {
    pub fn run(self, cx: &Context) -> Done {
        cx.require_vault()?;
        match self {
            // Not left to clap, whose error would repeat a password.
            Self::Init { database, name } => init(cx, database.parse()?, &name),
            _ if !cx.home.is_replica() => Err(refused!(
                "this home keeps its vault in files; `sp cluster init --database URL` makes it a replica"
            )),
            Self::Add { name, out } => add(cx, &name, &Home::resolve(Some(out))?),
            Self::Status => status(cx),
            Self::Rm { name } => {
                let owner = Owner::prove(cx, "cluster rm")?;
                membership::remove(&cx.home, &name, |it| owner.client.change(vec![it]).map(drop))?;
                let said = format!(
                    "Removed {name}, which sends nothing any more. If its machine was compromised, \
                     run `sp passphrase` and replace the secrets."
                );
                output::done(cx, &said, json!({"name": name}))
            }
        }
    }
}

/// What no agent may see of `home`: its folder, and the files that let it into its cluster's database.
pub fn private_paths(home: Home) -> Vec<PathBuf> {
    let identity = home.is_replica().then(|| sealpoint_cluster::Identity::read(&home).ok());
    let files = identity.flatten().map(|it| it.database.secret_files()).unwrap_or_default();
    [home.dir().to_owned()].into_iter().chain(files).collect()
}

/// Brings a replica's copies up to the database. A running daemon keeps the vault current by itself.
pub fn catch_up(home: &Home, reads_log: bool) -> Result<(), OpError> {
    if !home.is_replica() {
        return Ok(());
    }
    if let Ok(Some(lock)) = WriterLock::try_take(home.dir()) {
        sealpoint_daemon::refresh(home, lock)?;
    }
    if reads_log { sealpoint_cluster::fetch_chains(home) } else { Ok(()) }
}

fn init(cx: &Context, database: Address, name: &ReplicaName) -> Done {
    let owner = Owner::prove(cx, "cluster init")?;
    // Before the daemon is stopped for nothing.
    membership::prepare(&cx.home, &database)?;
    let was_running = cx.local().daemon_runs();
    cx.local().stop()?;
    let Holder::Us(lock) = cx.local().holder()? else {
        return Err(refused!("a daemon has started again; stop its service, and run this again"));
    };
    membership::init(&cx.home, lock, owner.key()?, name, database.clone())?;
    output::changed();
    // This records the change.
    if let Err(why) = catch_up(&cx.home, false).and_then(|()| owner.client.checkpoint()) {
        output::warn(&format!("the vault has moved, and this replica has yet to catch up: {why}"));
    }
    let stopped = if was_running { "Its daemon was stopped. " } else { "" };
    let said = [
        format!("This home is now the replica {name} of a cluster in {database}."),
        format!(
            "{stopped}Add another with `sp cluster add NAME --out DIR`, and start each with `sp serve`."
        ),
    ];
    output::report(cx, json!({"name": name, "database": database.to_string()}), said)
}

fn add(cx: &Context, name: &ReplicaName, out: &Home) -> Done {
    let owner = Owner::prove(cx, "cluster add")?;
    let change = |change| owner.client.change(vec![change]).map(drop);
    membership::add(&cx.home, owner.key()?, name, out, change)?;
    // Its status says that it is stopped, so that no lock waits for it.
    let _ = catch_up(out, false);
    let dir = out.dir().to_string_lossy();
    let said = [
        format!("Made the home of the replica {name} in {dir}."),
        "Move it to its machine, keep no copy, and start `sp serve` there. It opens when the \
         cluster does, so guard it as you would the passphrase."
            .to_owned(),
    ];
    output::report(cx, json!({"name": name, "home": dir}), said)
}

/// By its own clock, which is good enough to show.
fn last_seen(status: &Status) -> Option<Time> {
    jiff::Timestamp::from_microsecond(status.beat).ok().map(Time)
}

pub fn state_of(status: Option<&Status>) -> &'static str {
    match status {
        None => "new",
        Some(status) if status.is_stopped => "stopped",
        Some(status) if last_seen(status).is_none_or(|it| Time::now().since(it) > LEASE) => {
            "silent"
        }
        Some(status) if status.is_open => "open",
        Some(status) if status.problem.is_some() => "closed",
        Some(_) => "locked",
    }
}

fn status(cx: &Context) -> Done {
    let overview = membership::overview(&cx.home)?;
    if overview.is_removed() {
        output::warn("this replica was removed from its cluster, so this list may be out of date");
    }
    let Overview { own, database, lock, revision, replicas } = overview;
    let rows = replicas.iter().map(|(id, status)| {
        let (state, seen) = (state_of(status.as_ref()), status.as_ref().and_then(last_seen));
        let running = status.as_ref().filter(|_| !matches!(state, "stopped" | "silent"));
        let (sessions, cards) = running.map_or((0, 0), |it| (it.load.sessions, it.load.cards));
        let problem = running.and_then(|it| it.problem.as_ref());
        let version = status.as_ref().map(|it| &it.version);
        let cells = [
            format!("{}{}", id.name(), if *id == own { " (this)" } else { "" }),
            state.to_owned(),
            sessions.to_string(),
            cards.to_string(),
            seen.map_or("-".into(), |it| format!("{:.0}", it.0)),
            version.cloned().unwrap_or_else(|| "-".into()),
            problem.cloned().unwrap_or_default(),
        ];
        let fields = json!({
            "name": id.name(), "id": id, "this": *id == own, "state": state, "sessions": sessions,
            "cards": cards, "last_seen": seen, "version": version, "reason": problem,
        });
        (fields, cells)
    });
    let rows: Vec<_> = rows.collect();
    let has_key = |status: &Option<Status>| {
        !matches!(state_of(status.as_ref()), "silent" | "stopped")
            && status.as_ref().and_then(|it| it.held).is_some_and(|it| it.epoch == lock.epoch)
    };
    // The key lives only in replicas' memory.
    let state =
        if lock.open && replicas.iter().any(|it| has_key(&it.1)) { "open" } else { "locked" };
    if cx.json {
        let (replicas, database): (Vec<_>, _) =
            (rows.iter().map(|it| &it.0).collect(), database.to_string());
        output::json(
            &json!({"state": state, "database": database, "revision": revision, "replicas": replicas}),
        );
        return Ok(());
    }
    output::lines([format!("State:     {state}"), format!("Database:  {database}"), String::new()]);
    output::list(
        cx,
        ["REPLICA", "STATE", "SESSIONS", "CARDS", "LAST SEEN", "VERSION", ""],
        rows,
        "",
    )
}
