//! A throwaway Sealpoint home, and the owner's commands on it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use crate::agent::Agent;
use crate::postgres::Postgres;
use crate::process::Process;
use crate::receiver::Receiver;
use crate::run::{Run, Running};
use crate::wait::eventually;

pub const PASSPHRASE: &str = "seven tired herons cross the weir";
/// The value of the secret `token`, which `Home::open` stores.
pub const SECRET: &str = "sp-test-4f9c1e7ab2d84c03";

/// Dropping a home ends its daemon and removes its files.
pub struct Home {
    dir: PathBuf,
    daemons: Mutex<Vec<Process>>,
    started: Mutex<Vec<Running>>,
    /// Stops the daemon once the pipe closes, which it also does when the test is killed.
    sweeper: (Option<std::io::PipeWriter>, Running),
    database: Option<Postgres>,
    root: TempDir,
}

impl Home {
    /// No vault, and not even the folder.
    pub fn empty() -> Self {
        Self::empty_at("home")
    }

    /// As `empty`, with the home at a relative path of the test's choosing.
    pub fn empty_at(name: &str) -> Self {
        let root = tempfile::Builder::new().prefix("sp-").tempdir().unwrap();
        std::fs::write(root.path().join("passphrase"), format!("{PASSPHRASE}\n")).unwrap();
        let dir = root.path().join(name);
        let (test_ended, test_alive) = std::io::pipe().unwrap();
        let sweeper = (Run::sp().arg("--home").arg(&dir).arg("stop"))
            .under_shell(r#"read -r _; exec "$@""#)
            .spawn_on(test_ended, std::process::Stdio::null());
        Self {
            dir,
            daemons: Mutex::default(),
            started: Mutex::default(),
            sweeper: (Some(test_alive), sweeper),
            database: None,
            root,
        }
    }

    /// An empty vault, with the daemon stopped. It is a copy of `home/` in this crate, which
    /// `sp init` made with one pass of Argon2 in place of three, so each command takes half as long.
    /// With `SP_TEST_STORE=postgres` it is the one replica of a cluster.
    pub fn initialized() -> Self {
        let mut home = Self::empty();
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("home");
        let private = r#"umask 077; cp -R "$1" "$2""#;
        Run::program("sh").args(&["-c", private, "sh"]).arg(sample).arg(&home.dir).ok();
        if std::env::var_os("SP_TEST_STORE").is_some_and(|store| store == "postgres") {
            let url = home.database.insert(Postgres::start()).url();
            home.join(&url);
        }
        home
    }

    /// As `initialized`, but made now and with keys of its own.
    pub fn fresh() -> Self {
        let home = Self::empty();
        home.owner(&["init"]).ok();
        home
    }

    /// An open vault that asks for no session card, with the secret `token` and the bearer action
    /// `api` on `receiver`.
    pub fn open(receiver: &Receiver) -> Self {
        Self::open_with(receiver, "session-approval", "off")
    }

    /// As `open`, but each session needs its card, and cards outlast any test.
    pub fn asking(receiver: &Receiver) -> Self {
        Self::open_with(receiver, "approval-timeout", "10m")
    }

    fn open_with(receiver: &Receiver, key: &str, value: &str) -> Self {
        let home = Self::initialized();
        home.configure(key, value);
        home.set_secret("token", SECRET);
        home.add_action("api", receiver, &["--secret", "token"]);
        home.unlock();
        home
    }

    /// Makes it the replica `a` of a new cluster, and leaves it stopped.
    #[track_caller]
    pub fn join(&self, database: &str) {
        self.owner(&["cluster", "init", "--name", "a", "--database", database]).ok();
    }

    /// A further replica, stopped. Its server has the same certificate as this one's.
    #[track_caller]
    pub fn replica(&self, name: &str) -> Self {
        let replica = Self::empty();
        self.owner(&["cluster", "add", name, "--out"]).arg(replica.dir()).ok();
        for (from, to) in self.server_files().iter().zip(replica.server_files()) {
            std::fs::copy(from, to).unwrap();
        }
        replica
    }

    /// The authority, the certificate and the key with which `sp serve` runs on it.
    pub fn server_files(&self) -> [PathBuf; 3] {
        let files = ["server-ca.pem", "server.pem", "server.key"].map(|it| self.scratch(it));
        if !files[0].exists() {
            for (file, pem) in files.iter().zip(crate::tls::pem_files()) {
                std::fs::write(file, pem).unwrap();
            }
        }
        files
    }

    /// Starts `sp daemon`, which is locked unless its cluster is open.
    #[track_caller]
    pub fn start(&self) -> Process {
        let running = self.sp(&["daemon"]).spawn();
        let daemon = running.process();
        crate::until("the daemon to start", || {
            assert!(daemon.is_alive(), "{}", running.stderr());
            let pid = std::fs::read_to_string(self.dir.join("daemon.pid")).unwrap_or_default();
            pid.trim() == daemon.pid().to_string()
        });
        self.started.lock().unwrap().push(running);
        self.daemon()
    }

    /// `$SP_HOME`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A path outside `dir` for the test's own files.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn passphrase_file(&self) -> PathBuf {
        self.scratch("passphrase")
    }

    /// `sp --home DIR ARGS`, without the passphrase.
    pub fn sp(&self, args: &[&str]) -> Run {
        Run::sp().arg("--home").arg(&self.dir).args(args)
    }

    /// `sp --home DIR --passphrase-file FILE ARGS`.
    pub fn owner(&self, args: &[&str]) -> Run {
        self.sp(&["--passphrase-file"]).arg(self.passphrase_file()).args(args)
    }

    #[track_caller]
    pub fn set_secret(&self, name: &str, value: &str) {
        self.owner(&["secret", "set", name]).stdin(value).ok();
    }

    /// `sp action add http NAME` on the receiver's URL, trusting its CA if it has one.
    #[track_caller]
    pub fn add_action(&self, name: &str, receiver: &Receiver, flags: &[&str]) {
        let add =
            self.owner(&["action", "add", "http", name, "--url", &receiver.url()]).args(flags);
        receiver.ca_file().into_iter().fold(add, |add, ca| add.arg("--ca").arg(ca)).ok();
    }

    #[track_caller]
    pub fn configure(&self, key: &str, value: &str) {
        self.owner(&["config", "set", key, value]).ok();
    }

    #[track_caller]
    pub fn unlock(&self) {
        self.owner(&["unlock"]).ok();
    }

    #[track_caller]
    pub fn lock(&self) {
        self.sp(&["lock"]).ok();
    }

    #[track_caller]
    pub fn stop(&self) {
        self.sp(&["stop"]).ok();
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.sp(&["status", "--json"]).output().json()
    }

    /// `open`, `locked`, `stopped` or `quarantined`.
    #[track_caller]
    pub fn state(&self) -> String {
        self.status()["state"].as_str().expect("a state").to_owned()
    }

    /// The running daemon. From here on the home kills it on drop, whatever was done to its files.
    #[track_caller]
    pub fn daemon(&self) -> Process {
        let pid = self.status()["pid"].as_u64().expect("a running daemon");
        let daemon = Process::find(pid.try_into().unwrap()).expect("a running daemon");
        self.daemons.lock().unwrap().push(daemon.clone());
        daemon
    }

    /// An agent that has shaken hands with a new `sp mcp`.
    #[track_caller]
    pub fn agent(&self) -> Agent {
        Agent::on_pipes(self.sp(&["mcp"])).initialized()
    }

    #[track_caller]
    pub fn cards(&self) -> Vec<Value> {
        self.sp(&["approvals", "--json"]).ok().json_lines()
    }

    /// Waits for a card of `kind` (`session` or `call`), and returns the oldest.
    #[track_caller]
    pub fn card(&self, kind: &str) -> Value {
        let what = format!("a {kind} card");
        eventually(&what, || self.cards().into_iter().find(|card| card["kind"] == kind))
    }

    #[track_caller]
    pub fn approve(&self, card: &Value) {
        self.owner(&["approve", card["id"].as_str().expect("a card")]).ok();
    }

    #[track_caller]
    pub fn deny(&self, card: &Value) {
        self.sp(&["deny", card["id"].as_str().expect("a card")]).ok();
    }

    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        self.sp(&["session", "list", "--json"]).ok().json_lines()
    }

    /// The rows of `activity`, `sessions` or `events`.
    #[track_caller]
    pub fn journal(&self, name: &str) -> Vec<Value> {
        self.owner(&["journal", name, "--json"]).ok().json_lines()
    }

    /// Waits for a row of a journal, since a refusal's row may be written after its answer.
    #[track_caller]
    pub fn row(&self, journal: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let what = format!("a row in the {journal} journal");
        eventually(&what, || self.journal(journal).into_iter().find(&wanted))
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        if let Ok(daemons) = self.daemons.get_mut() {
            daemons.iter().for_each(Process::kill);
        }
        let (test_alive, sweeper) = &mut self.sweeper;
        drop(test_alive.take());
        sweeper.wait();
    }
}
