//! `sp serve` on a home, with a certificate from a private authority.

use std::path::PathBuf;

use crate::home::Home;
use crate::run::{Run, Running};
use crate::wait::until;

pub struct Served<'a> {
    pub home: &'a Home,
    pub port: u16,
    pub public: u16,
    pub running: Running,
}

impl<'a> Served<'a> {
    /// Takes the place of the home's daemon, and is locked at first.
    pub fn locked(home: &'a Home) -> Self {
        Self::on_port(home, crate::free_port())
    }

    pub fn open(home: &'a Home) -> Self {
        let served = Self::locked(home);
        home.unlock();
        served
    }

    /// A home's later servers have the same certificate.
    pub fn on_port(home: &'a Home, port: u16) -> Self {
        Self::behind(home, port, port)
    }

    /// As [`Self::on_port`], for a server whose URL leads to a balancer on the port `public`.
    pub fn behind(home: &'a Home, port: u16, public: u16) -> Self {
        home.stop();
        let [_, cert, key] = home.server_files();
        let (listen, url) = (format!("127.0.0.1:{port}"), format!("https://localhost:{public}"));
        let serve = home.sp(&["serve", "--listen", &listen, "--url", &url]);
        let running = serve.arg("--tls-cert").arg(cert).arg("--tls-key").arg(key).spawn();
        until("the server to start", || {
            assert!(running.process().is_alive(), "{}", running.stderr());
            home.dir().join("owner.sock").exists()
        });
        Self { home, port, public, running }
    }

    pub fn url(&self) -> String {
        format!("https://localhost:{}", self.public)
    }

    pub fn ca_file(&self) -> PathBuf {
        self.home.scratch("server-ca.pem")
    }

    /// `sp ARGS --server URL --server-ca FILE`, in a home of its own named `machine`.
    pub fn sp(&self, machine: &str, args: &[&str]) -> Run {
        let (first, rest) =
            args.split_at(args.iter().position(|it| *it == "--").unwrap_or(args.len()));
        let run = Run::sp().arg("--home").arg(self.home.scratch(machine)).args(first);
        run.args(&["--server", &self.url(), "--server-ca"]).arg(self.ca_file()).args(rest)
    }

    /// `sp token add`, and the file that holds the token.
    pub fn token(&self, name: &str, flags: &[&str]) -> PathBuf {
        self.printed("token", name, flags, "token")
    }

    /// `sp person add`, and the file that holds the invitation.
    pub fn invitation(&self, name: &str, flags: &[&str]) -> PathBuf {
        self.printed("person", name, flags, "invitation")
    }

    fn printed(&self, command: &str, name: &str, flags: &[&str], field: &str) -> PathBuf {
        let printed = self.home.owner(&[command, "add", name, "--json"]).args(flags).ok().json();
        let file = self.home.scratch(&format!("{name}.{field}"));
        std::fs::write(&file, printed[field].as_str().unwrap()).unwrap();
        file
    }
}
