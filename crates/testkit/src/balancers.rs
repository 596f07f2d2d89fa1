//! haproxy and pgbouncer on loopback.

use std::net::TcpStream;

use tempfile::TempDir;

use crate::postgres::Postgres;
use crate::run::{Run, Running};
use crate::tools::{free_port, with_tools};
use crate::wait::until;

fn listening(run: Run, port: u16) -> Running {
    let running = with_tools(run).spawn();
    until("a proxy to listen", || {
        assert!(running.process().is_alive(), "{}", running.stderr());
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    running
}

pub struct Haproxy {
    pub port: u16,
    pub running: Running,
    _root: TempDir,
}

impl Haproxy {
    /// Gives each connection to the next of `ports` that takes it.
    pub fn tcp(ports: &[u16]) -> Self {
        Self::tcp_on(free_port(), ports)
    }

    pub fn tcp_on(port: u16, ports: &[u16]) -> Self {
        let servers: String =
            ports.iter().map(|it| format!("  server s{it} 127.0.0.1:{it}\n")).collect();
        Self::on(
            port,
            &format!(
                "listen all\n  mode tcp\n  bind 127.0.0.1:{port}\n  balance roundrobin\n  retries 3\n  \
                 option redispatch 1\n  timeout connect 1s\n  timeout client 1h\n  timeout server 1h\n{servers}"
            ),
        )
    }

    /// `config` gives the configuration that listens on a port.
    pub fn with(config: impl FnOnce(u16) -> String) -> Self {
        let port = free_port();
        Self::on(port, &config(port))
    }

    pub fn on(port: u16, config: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("haproxy.cfg");
        std::fs::write(&file, format!("global\n  maxconn 1000\n  nbthread 1\n{config}\n")).unwrap();
        let running = listening(
            Run::program("setpriv")
                .args(&["--pdeathsig", "KILL", "haproxy", "-db", "-f"])
                .arg(file),
            port,
        );
        Self { port, running, _root: root }
    }
}

/// In transaction mode, with fewer server connections than clients.
pub struct Pgbouncer {
    pub port: u16,
    pub running: Running,
    _root: TempDir,
}

impl Pgbouncer {
    pub fn start(database: &Postgres) -> Self {
        Self::before(database.port)
    }

    pub fn before(server: u16) -> Self {
        let (root, port) = (tempfile::tempdir().unwrap(), free_port());
        let file = root.path().join("pgbouncer.ini");
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server} user=sp\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 8\nserver_login_retry = 1\nlog_connections = 0\n\
             log_disconnections = 0\n"
        );
        std::fs::write(&file, config).unwrap();
        // It refuses to run as root.
        let run = Run::program("unshare")
            .args(&["--map-user=1000", "setpriv", "--pdeathsig", "KILL", "pgbouncer"])
            .arg(file);
        Self { port, running: listening(run, port), _root: root }
    }

    pub fn url(&self) -> String {
        Postgres::url_at(self.port)
    }
}
