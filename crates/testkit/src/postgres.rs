//! A real PostgreSQL on loopback, with its files in a temporary folder.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::TempDir;

use crate::run::{Run, Running};
use crate::tools::{free_port, unpacked, with_tools};
use crate::wait::until;

/// The tests share one disk, and none of them cuts its power.
const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "dynamic_shared_memory_type=mmap",
    "shared_buffers=32MB",
    "fsync=off",
];

pub struct Postgres {
    pub port: u16,
    settings: Vec<String>,
    running: Mutex<Option<Running>>,
    root: TempDir,
}

/// Debian keeps the server's programs off the PATH.
fn program(name: &str) -> Run {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders =
        versions.map(|it| it.path().join("bin")).chain([unpacked().join("postgres/bin")]);
    let bin =
        folders.find(|bin| bin.join("initdb").exists()).expect("PostgreSQL; run scripts/test");
    // It refuses to run as root, and must end with a test that is killed.
    let run = Run::program("unshare").args(&["--map-user=1000", "--map-group=1000"]);
    let run = run.args(&["setpriv", "--pdeathsig", "QUIT"]).env("PGDATABASE", "postgres");
    with_tools(run.arg(bin.join(name)))
}

/// `initdb` runs once for all tests.
fn template() -> PathBuf {
    let template = unpacked().join("postgres-template");
    if !template.exists() {
        let draft = tempfile::tempdir_in(unpacked()).unwrap();
        let flags =
            ["--no-sync", "--auth=trust", "--username=postgres", "--locale=C", "--encoding=UTF8"];
        program("initdb").args(&flags).arg("--wal-segsize=1").arg(draft.path().join("data")).ok();
        // Another test may have been faster.
        let _ = std::fs::rename(draft.path().join("data"), &template);
    }
    template
}

impl Postgres {
    /// It has the superuser `postgres`, and the ordinary role `sp`, which owns the database `postgres`.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Each setting is `NAME=VALUE`.
    pub fn with(settings: &[&str]) -> Self {
        let server = Self::unstarted(settings.iter().map(ToString::to_string).collect());
        Run::program("cp").arg("-a").arg(template()).arg(server.dir()).ok();
        server.resume();
        server.sql("CREATE ROLE sp LOGIN; ALTER DATABASE postgres OWNER TO sp");
        server
    }

    fn unstarted(settings: Vec<String>) -> Self {
        let root = tempfile::Builder::new().prefix("sp-pg-").tempdir().unwrap();
        Self { port: free_port(), settings, running: Mutex::default(), root }
    }

    /// Its data folder.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// For something that stands in front of it.
    pub fn url_at(port: u16) -> String {
        format!("postgres://sp@127.0.0.1:{port}/postgres")
    }

    fn client(&self, name: &str) -> Run {
        program(name).args(&["-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()])
    }

    /// What psql prints for it, as the superuser.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let run = self.client("psql").args(&["-qAtX", "-v", "ON_ERROR_STOP=1"]).stdin(sql);
        run.ok().stdout.trim_end().to_owned()
    }

    /// Runs it in the background, as the superuser.
    pub fn session(&self, sql: &str) -> Running {
        self.client("psql").args(&["-qAtXc", sql]).spawn()
    }

    /// A script that puts the schema `sealpoint` back as it is now.
    pub fn dump(&self) -> String {
        self.client("pg_dump").args(&["--clean", "--if-exists", "--schema=sealpoint"]).ok().stdout
    }

    /// Starts it again, on the same port.
    pub fn resume(&self) {
        let mut server =
            program("postgres").arg("-D").arg(self.dir()).args(&["-p", &self.port.to_string()]);
        for setting in SETTINGS.iter().copied().chain(self.settings.iter().map(String::as_str)) {
            server = server.args(&["-c", setting]);
        }
        let running = server.spawn();
        until("PostgreSQL to start", || {
            assert!(running.process().is_alive(), "{}", running.stderr());
            let status =
                std::fs::read_to_string(self.dir().join("postmaster.pid")).unwrap_or_default();
            status.starts_with(&format!("{}\n", running.process().pid()))
                && status.lines().any(|line| matches!(line.trim(), "ready" | "standby"))
        });
        *self.running.lock().unwrap() = Some(running);
    }

    pub fn stop(&self) {
        if let Some(mut running) = self.running.lock().unwrap().take() {
            running.process().interrupt();
            running.wait();
        }
    }

    /// Ends it at once. It then starts with a recovery.
    pub fn crash(&self) {
        if let Some(mut running) = self.running.lock().unwrap().take() {
            running.process().quit();
            running.wait();
        }
    }

    /// A copy that follows this server asynchronously.
    pub fn standby(&self) -> Self {
        self.standby_through(self.port)
    }

    /// Likewise, through a relay on `port`.
    pub fn standby_through(&self, port: u16) -> Self {
        let standby = Self::unstarted(self.settings.clone());
        let flags =
            ["--no-sync", "--no-manifest", "--checkpoint=fast", "--write-recovery-conf", "-D"];
        self.client("pg_basebackup")
            .args(&["-p", &port.to_string()])
            .args(&flags)
            .arg(standby.dir())
            .ok();
        standby.resume();
        standby
    }

    #[track_caller]
    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// The seconds that each of `count` runs of `sql` takes, by pgbench's log.
    pub fn time_each(&self, sql: &str, count: usize) -> Vec<f64> {
        let logs = tempfile::tempdir().unwrap();
        let flags = ["--no-vacuum", "--protocol=extended", "--log", "--file=-", "--transactions"];
        self.client("pgbench")
            .args(&flags)
            .arg(count.to_string())
            .stdin(sql)
            .current_dir(logs.path())
            .ok();
        let log = std::fs::read_dir(logs.path()).unwrap().flatten().next().expect("pgbench's log");
        let micros = |line: &str| line.split(' ').nth(2).unwrap().parse::<f64>().unwrap();
        std::fs::read_to_string(log.path()).unwrap().lines().map(|it| micros(it) / 1e6).collect()
    }

    /// The processor time of those of its processes that still run.
    pub fn cpu_seconds(&self) -> f64 {
        let pid = self.running.lock().unwrap().as_ref().expect("a running server").process().pid();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let nanos = |child: &str| {
            let times = std::fs::read_to_string(format!("/proc/{child}/schedstat")).ok()?;
            times.split(' ').next()?.parse::<f64>().ok()
        };
        children.split_whitespace().filter_map(nanos).sum::<f64>() / 1e9
    }

    pub fn scratch(&self) -> &Path {
        self.root.path()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
