//! OpenSSH's own `sshd` behind a port on 127.0.0.1, with a relay that a test can hold or cut.
//!
//! Each connection gets an `sshd -i` in user and mount namespaces of its own. There it is an
//! ordinary user with a private `/etc/passwd`, so no account of the machine is used or changed.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use crate::run::{Run, Running};
use crate::tools::{unpacked, with_tools};
use crate::wait::{Latch, until};

pub const SSH_USER: &str = "sp-test";
pub const SSH_PASSWORD: &str = "tide-pool lantern 4471";
/// `openssl passwd -6 -salt sealpoint` of the password.
const PASSWORD_HASH: &str = "$6$sealpoint$AFvk6MTXR9P2J5fkQcip82YlIGg0/dU.s7kqC8YJejeSBeGC6EiXFLBr.v6IXqXR2Uh1nT7UftBTFKiQMis7V.";

const START: &str = r#"mount --bind passwd /etc/passwd && mount --bind pam.d /etc/pam.d &&
    exec unshare --map-user=1000 --map-group=1000 "$(command -v sshd)" -i -f "$PWD/config" -E "$PWD/log""#;

/// A key pair from `ssh-keygen`.
pub struct SshKey {
    pub private: String,
    /// `TYPE BASE64`.
    pub public: String,
    pub fingerprint: String,
}

impl SshKey {
    pub fn ed25519() -> Self {
        Self::generate(&["-t", "ed25519"], "")
    }

    pub fn generate(flags: &[&str], passphrase: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let keygen = || with_tools(Run::program("ssh-keygen")).current_dir(dir.path());
        keygen().args(&["-q", "-a", "2", "-C", "", "-f", "key", "-N", passphrase]).args(flags).ok();
        let listed = keygen().args(&["-l", "-f", "key.pub"]).ok().stdout;
        let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
        Self {
            private: read("key"),
            public: read("key.pub").trim().to_owned(),
            fingerprint: listed.split(' ').nth(1).unwrap().to_owned(),
        }
    }
}

/// Dropping it ends its connections and removes its files.
pub struct Sshd {
    pub host_key: SshKey,
    listener: Arc<TcpListener>,
    relay: Arc<Relay>,
}

struct Relay {
    dir: TempDir,
    connections: Mutex<Vec<(TcpStream, Running)>>,
    hold: Mutex<Option<Hold>>,
}

struct Hold {
    piece: usize,
    reached: Latch,
    release: Latch,
}

impl Sshd {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `options` are lines of `sshd_config`, and win over the defaults.
    pub fn with(options: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("sshd-").tempdir().unwrap();
        let at = dir.path().display();
        let mut config = format!(
            "{options}\nHostKey {at}/host_key\nAuthorizedKeysFile {at}/authorized_keys\n\
             StrictModes no\nUsePAM no\nKbdInteractiveAuthentication no\nLogLevel VERBOSE\n"
        );
        // From version 9.8 on, sshd is several programs.
        for (option, name) in [("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")] {
            let program = unpacked().join("usr/lib/openssh").join(name);
            config.extend(program.exists().then(|| format!("{option} {}\n", program.display())));
        }
        let account = format!("{SSH_USER}:{PASSWORD_HASH}:1000:1000::{at}:/bin/sh\n");
        let pam = "auth required pam_unix.so nodelay\naccount required pam_permit.so\n\
                   session required pam_permit.so\n";
        fs::create_dir(dir.path().join("pam.d")).unwrap();
        for (name, text) in [("config", &*config), ("passwd", &account), ("pam.d/sshd", pam)] {
            fs::write(dir.path().join(name), text).unwrap();
        }

        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
        let relay = Arc::new(Relay { dir, connections: Mutex::default(), hold: Mutex::default() });
        let (accepting, serving) = (Arc::clone(&listener), Arc::downgrade(&relay));
        thread::spawn(move || {
            while let (Ok((client, _)), Some(relay)) = (accepting.accept(), serving.upgrade()) {
                relay.serve(client);
            }
        });
        let sshd = Self { host_key: SshKey::ed25519(), listener, relay };
        sshd.install("host_key", &sshd.host_key);
        sshd
    }

    /// Breaks the open connections. Later ones get `options`, in place of those of an earlier restart.
    pub fn restart_with(&self, options: &str) {
        let config = self.read("config");
        let first = config.rsplit("# As started\n").next().unwrap();
        fs::write(self.path("config"), format!("{options}\n# As started\n{first}")).unwrap();
        self.cut();
    }

    /// From the next connection on.
    pub fn change_host_key(&mut self, key: SshKey) {
        self.install("host_key", &key);
        self.host_key = key;
    }

    fn install(&self, name: &str, key: &SshKey) {
        use std::os::unix::fs::PermissionsExt;
        fs::write(self.path(name), &key.private).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o600)).unwrap();
    }

    pub fn authorize(&self, public: &str) {
        let known = self.read("authorized_keys");
        fs::write(self.path("authorized_keys"), format!("{known}{public}\n")).unwrap();
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    /// For `--to`.
    pub fn destination(&self) -> String {
        format!("{SSH_USER}@127.0.0.1:{}", self.port())
    }

    /// A file in the user's home, where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.relay.dir.path().join(name)
    }

    /// Empty if there is no such file. `log` is the server's own.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// How many there have been.
    pub fn connections(&self) -> usize {
        self.relay.connections.lock().unwrap().len()
    }

    /// Waits until every `sshd` so far has exited, after which none can start a command.
    #[track_caller]
    pub fn await_disconnection(&self) {
        until("every connection to end", || {
            let connections = self.relay.connections.lock().unwrap();
            connections.iter().all(|(_, sshd)| !sshd.process().is_alive())
        });
    }

    /// Breaks the open connections.
    pub fn cut(&self) {
        for (client, _) in self.relay.connections.lock().unwrap().iter() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Holds back what the server says on the next connection, from its `piece`th write on. Returns
    /// a latch that opens at that point, and the one that lets the server go on.
    pub fn hold(&self, piece: usize) -> (Latch, Latch) {
        let (reached, release) = (Latch::new(), Latch::new());
        let hold = Hold { piece, reached: reached.clone(), release: release.clone() };
        *self.relay.hold.lock().unwrap() = Some(hold);
        (reached, release)
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
        self.cut();
        if thread::panicking() {
            let connections = self.relay.connections.lock().unwrap();
            let said: String = connections.iter().map(|(_, sshd)| sshd.stderr()).collect();
            eprintln!("sshd said:\n{said}{}", self.read("log"));
        }
    }
}

impl Relay {
    fn serve(&self, client: TcpStream) {
        client.set_nodelay(true).unwrap();
        let (server, theirs) = UnixStream::pair().unwrap();
        let end = || OwnedFd::from(theirs.try_clone().unwrap());
        let sshd = with_tools(Run::program("unshare"))
            .args(&["--map-root-user", "--mount", "sh", "-c", START])
            .current_dir(self.dir.path())
            .spawn_on(end(), end());
        self.connections.lock().unwrap().push((client.try_clone().unwrap(), sshd));

        let (from_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        thread::spawn(move || {
            let _ = pass_on(&from_client, &to_server, None);
            to_server.shutdown(Shutdown::Both)
        });
        let hold = self.hold.lock().unwrap().take();
        thread::spawn(move || {
            let _ = pass_on(&server, &client, hold);
            client.shutdown(Shutdown::Both)
        });
    }
}

fn pass_on(mut from: impl Read, mut to: impl Write, hold: Option<Hold>) -> io::Result<()> {
    let mut bytes = vec![0; 1 << 16];
    for piece in 0.. {
        let length @ 1.. = from.read(&mut bytes)? else { break };
        if let Some(hold) = hold.as_ref().filter(|hold| hold.piece == piece) {
            hold.reached.release();
            hold.release.wait();
        }
        to.write_all(&bytes[..length])?;
    }
    Ok(())
}
