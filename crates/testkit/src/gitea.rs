//! A real Gitea on 127.0.0.1, offline, with one user.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::{Run, Running};
use crate::tools::{unpacked, with_tools};
use crate::wait::until;

const SETTINGS: &str = "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = MEMORY
[security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]\nENABLED = false
[oauth2]\nENABLED = false
[actions]\nENABLED = false
[indexer]\nISSUE_INDEXER_TYPE = db
[queue]\nTYPE = channel
[log]\nLEVEL = Warn
[server]\nOFFLINE_MODE = true\nDISABLE_SSH = true\nHTTP_ADDR = 127.0.0.1";

/// Dropping it ends the server and removes its files.
pub struct Gitea {
    /// An access token of [`Self::USER`], with every scope.
    pub token: String,
    url: String,
    _server: Running,
    dir: TempDir,
}

fn gitea(dir: &Path) -> Run {
    let program = unpacked().join("servers/bin/gitea").canonicalize();
    with_tools(Run::program(program.expect("Gitea, which scripts/test installs")))
        .env("HOME", dir)
        .env("USER", "git")
        .current_dir(dir)
        .arg("--work-path")
        .arg(dir)
        .arg("--config")
        .arg(dir.join("app.ini"))
}

impl Gitea {
    pub const USER: &str = "ann";

    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("gitea-").tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("http://127.0.0.1:{port}");
        let settings = format!("{SETTINGS}\nHTTP_PORT = {port}\nROOT_URL = {url}/\n");
        fs::write(dir.path().join("app.ini"), settings).unwrap();
        gitea(dir.path()).arg("migrate").ok();
        let made = gitea(dir.path())
            .args(&["admin", "user", "create", "--username", Self::USER, "--random-password"])
            .args(&["--email", "ann@example.com", "--must-change-password=false"])
            .args(&["--access-token", "--access-token-scopes", "all"])
            .ok();
        let token = made.stdout.split_whitespace().last().unwrap().to_owned();
        // Held until now, so that no other test takes the port. Gitea can't inherit the socket: it
        // would take its parent for an older Gitea, and end it.
        drop(listener);
        let server = gitea(dir.path()).arg("web").spawn();
        until("Gitea to listen", || {
            assert!(server.process().is_alive(), "{}{}", server.stdout(), server.stderr());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { token, url, _server: server, dir }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Posts to `path` below `/api/v1` as the user, past Sealpoint.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        with_tools(Run::program("curl"))
            .args(&["-sS", "--fail-with-body", "-H", "content-type: application/json"])
            .args(&["-H", &format!("authorization: token {}", self.token)])
            .args(&["-d", &body.to_string(), &format!("{}/api/v1{path}", self.url)])
            .ok()
            .json()
    }

    /// Makes a private repository with one commit on `main`. Returns its URL and its folder.
    #[track_caller]
    pub fn repository(&self, name: &str) -> (String, PathBuf) {
        let wanted =
            json!({"name": name, "private": true, "auto_init": true, "default_branch": "main"});
        self.post("/user/repos", &wanted);
        let path = format!("{}/{name}.git", Self::USER);
        (format!("{}/{path}", self.url), self.dir.path().join("data/gitea-repositories").join(path))
    }
}
